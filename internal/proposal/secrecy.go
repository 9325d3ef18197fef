package proposal

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/flux"
	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/secrecy"
)

// allHidden shows no value of an object.
var allHidden = secrecy.Partial{Secrecy: object.SecretValues}

func secrecyOf(m *object.Manifest, built flux.Proposed) secrecy.Partial {
	if m.GroupKind() == object.Secret {
		return secrecy.Partial{Secrecy: m.Secrecy}
	}
	return secrecy.Partial{Secrecy: m.Secrecy, Public: built.Public[m.ID]}
}

// judging returns a reader that calls an object sensitive if judge does.
func judging(read gotk.Reader, judge func(*unstructured.Unstructured) secrecy.Partial) gotk.Reader {
	return func(ctx context.Context, id object.ID) (*unstructured.Unstructured, bool, error) {
		u, sensitive, err := read(ctx, id)
		return u, sensitive || (u != nil && judge(u).Sensitive), err
	}
}

// inputsBefore reads variables and values as they are, and inputsAfter as they would be.
func (p *preview) inputsBefore(ctx context.Context) gotk.Reader {
	return judging(p.before, func(u *unstructured.Unstructured) secrecy.Partial { return p.secrecyOfLive(ctx, u) })
}

func (p *preview) inputsAfter(ctx context.Context) gotk.Reader {
	return judging(p.after, func(u *unstructured.Unstructured) secrecy.Partial { return p.secrecyAfter(ctx, u) })
}

// secrecyAfter returns what may be shown of an object as it would be.
func (p *preview) secrecyAfter(ctx context.Context, u *unstructured.Unstructured) secrecy.Partial {
	if o := p.defined[object.IDOf(u)]; o != nil && o.Manifest != nil && (o.Changes() || o.Live == nil || o.lost) {
		return o.Will
	}
	return p.secrecyOfLive(ctx, u)
}

// noteFormerSecrets works out what may be shown of the live values that the merge replaces. The pull request may have
// moved the object, or dropped the variable or the encryption that made it sensitive.
func (p *preview) noteFormerSecrets(ctx context.Context) {
	for id, set := range p.sets {
		if id.GroupKind() != object.Kustomization {
			continue
		}
		for _, o := range set.Objects {
			if o.Live == nil || o.staysAsItIs() {
				o.Was = o.Will
				continue
			}
			o.Was = p.secrecyOfLive(ctx, o.Live)
			// Where a secret is to go, somebody may have put one by hand.
			if o.Will.Sensitive && !o.Was.Sensitive {
				o.Was = o.Will
			}
		}
	}
}

// judgeSecrecy works out what may be shown of one of a release's objects. former is the manifest that it was deployed from, or nil.
// The former chart cannot be rendered again, as its record lacks the subcharts. So a live value that a secret may have
// made is shown only if all of its words were there for anybody to read.
func (r *release) judgeSecrecy(o *Object, former *object.Manifest, public map[string]any) {
	o.Will.Public = public
	if o.Plan == nil {
		return
	}
	o.Was.Secrecy = o.Will.Secrecy
	if former != nil {
		o.Was.Secrecy = o.Was.Or(former.Secrecy)
	}
	mayHaveSecrets := o.Was.Sensitive || (len(r.formerSecrets) > 0 && !o.Manifest.InChartCRDs)
	if !mayHaveSecrets || len(o.Plan.Changes) == 0 || (o.Will.Sensitive && public == nil) || o.ID.GroupKind() == object.Secret {
		return
	}
	shown := []any{}
	for _, change := range o.Plan.Changes {
		if r.publicWords().Covers(change.Before) && !secrecy.Repeats(change.Before, r.formerSecrets) {
			shown = append(shown, change.Before)
		} else {
			o.Was.Sensitive = true
		}
	}
	o.Was.Public = map[string]any{"": shown}
}

// publicWords returns those of the former chart, and of the former values that are no secrets.
func (r *release) publicWords() secrecy.Vocabulary {
	if r.vocabulary != nil {
		return r.vocabulary
	}
	r.vocabulary = secrecy.Vocabulary{}
	r.vocabulary.Learn([]any{true, false, r.will.ReleaseName(), r.will.GetReleaseNamespace()}, nil)
	r.vocabulary.Learn(r.formerValues, slices.Concat(r.formerSecrets, secrecy.Likely(nil, r.formerValues)))
	if r.current != nil {
		r.vocabulary.Learn(r.current.Chart(), nil)
	}
	return r.vocabulary
}
