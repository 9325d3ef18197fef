package proposal

import (
	"context"
	"slices"
	"strings"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/flux"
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

// formerSecrecy returns what may be shown of an object that one Kustomization has deployed. If it is nil, all values are hidden.
type formerSecrecy func(object.ID) secrecy.Partial

// noteFormerSecrets works out what may be shown of the live values that the merge replaces. The pull request may have
// moved the object, or dropped the variable or the encryption that made it sensitive.
func (p *preview) noteFormerSecrets(ctx context.Context) {
	byOwner := p.formerSecrets
	for id, set := range p.sets {
		if id.GroupKind() != object.Kustomization {
			continue
		}
		for _, o := range set.Objects {
			if o.Live == nil || (o.Manifest != nil && o.Plan != nil && len(o.Plan.Changes) == 0) {
				o.Was = o.Will
				continue
			}
			owner := object.Meta{Labels: o.Live.GetLabels()}.Kustomization()
			if _, known := byOwner[owner]; !known {
				byOwner[owner] = p.buildFormer(ctx, owner)
			}
			o.Was = allHidden
			if former := byOwner[owner]; former != nil && o.ID.GroupKind() != object.Secret {
				o.Was = former(o.ID)
			}
			// Where a secret is to go, somebody may have put one by hand.
			if o.Will.Sensitive && !o.Was.Sensitive {
				o.Was = o.Will
			}
		}
	}
}

// buildFormer builds what a Kustomization has applied, if that may have had secrets.
func (p *preview) buildFormer(ctx context.Context, name string) formerSecrecy {
	open := func(object.ID) secrecy.Partial { return secrecy.Partial{} }
	namespace, short, owned := strings.Cut(name, "/")
	if !owned {
		return open
	}
	u, _, err := p.before(ctx, object.ID{Group: object.Kustomization.Group, Kind: object.Kustomization.Kind, Namespace: namespace, Name: short})
	k, err := parsed(u, err, flux.Parse)
	var in flux.Inputs
	if err != nil || k == nil || in.ReadVariables(ctx, k, p.before, p.secretTexts(u)) != nil {
		return nil
	}
	if k.Spec.Decryption == nil && len(in.Secrets()) == 0 {
		return open
	}
	_ = in.ReadKeys(ctx, k, p.before, p.AgeKeyFile) // What stays encrypted is sensitive all the same.
	from, err := p.folders.deployed(ctx, k.SourceID())
	if err != nil || from.revision == "" || !strings.HasSuffix(k.Status.LastAppliedRevision, from.revision[strings.LastIndex(from.revision, "@")+1:]) {
		return nil
	}
	from.Lock()
	defer from.Unlock()
	built, err := k.Propose(ctx, from.dir, in)
	if err != nil {
		return nil
	}
	secrecies := map[object.ID]secrecy.Partial{}
	for _, m := range built.Manifests {
		secrecies[m.ID] = secrecyOf(m, built)
		if id := (object.ID{Group: m.Group, Kind: m.Kind, Name: m.Name}); !hasKey(secrecies, id) { // Its kind may have no namespace.
			secrecies[id] = secrecies[m.ID]
		}
	}
	return func(id object.ID) secrecy.Partial {
		if !hasKey(secrecies, id) {
			return allHidden
		}
		return secrecies[id]
	}
}

func hasKey(secrecies map[object.ID]secrecy.Partial, id object.ID) bool {
	_, has := secrecies[id]
	return has
}

// judgeSecrecy works out what may be shown of one of a release's objects. former is the manifest that it was deployed from, or nil.
func (r *release) judgeSecrecy(o *Object, former *object.Manifest, public map[string]any) {
	o.Will.Public = public
	if o.Plan == nil {
		return
	}
	losesSecret := func(change apply.Change) bool { return secrecy.Repeats(change.Before, r.formerSecrets) }
	o.Was.Secrecy = o.Will.Or(object.Secrecy{Sensitive: r.dropsSecret || slices.ContainsFunc(o.Plan.Changes, losesSecret)})
	if former != nil {
		o.Was.Secrecy = o.Was.Or(former.Secrecy)
	}
	if r.dropsSecret || public == nil {
		return
	}
	// With the same secrets, a field that none of them makes now was not made by one before.
	var shown []any
	for _, change := range o.Plan.Changes {
		if change.After != nil && o.Will.Shows(change.After) && !losesSecret(change) {
			shown = append(shown, change.Before)
		}
	}
	o.Was.Public = map[string]any{"": shown}
}
