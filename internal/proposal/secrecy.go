package proposal

import (
	"context"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/chart"
	"github.com/trueup-gitops/trueup/internal/flux"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Secrecy says which values of one version of an object may be shown. The zero value hides none.
type Secrecy struct {
	Sensitive bool
	// public is the manifest before decryption and substitution, if that is known.
	public map[string]any
}

// Shows reports whether all of a value was there for anybody to read.
func (s Secrecy) Shows(value any) bool {
	if !s.Sensitive {
		return true
	}
	public := wordsOf(s.public)
	for word := range wordsOf(value) {
		if !public[word] {
			return false
		}
	}
	return s.public != nil
}

func (s Secrecy) secretTexts(u *unstructured.Unstructured) []string {
	if !s.Sensitive {
		return nil
	}
	return chart.TextsNotIn(u.Object["spec"], s.public)
}

// wordsOf returns every key and every leaf at or below root, as text.
func wordsOf(root any) map[string]bool {
	words := map[string]bool{}
	for steps, node := range object.Walk(root) {
		if len(steps) > 0 {
			words[steps[len(steps)-1].Key] = true
		}
		if object.IsLeaf(node) {
			words[fmt.Sprint(node)] = true
		}
	}
	return words
}

func secrecyOf(m *object.Manifest, built flux.Proposed) Secrecy {
	if m.GroupKind() == object.Secret {
		return Secrecy{Sensitive: true}
	}
	return Secrecy{Sensitive: m.Sensitive, public: built.Public[m.ID]}
}

// formerSecrecy returns the Secrecy of an object that one Kustomization has deployed. If it is nil, all values are hidden.
type formerSecrecy func(object.ID) Secrecy

// noteFormerSecrets works out what may be shown of the live values that the merge replaces. The pull request may have
// moved the object, or dropped the variable or the encryption that made it sensitive.
func (p *preview) noteFormerSecrets(ctx context.Context) {
	byOwner := map[string]formerSecrecy{}
	for _, set := range p.sets {
		for _, o := range set.Objects {
			if o.Live == nil || (o.Manifest != nil && o.Plan != nil && len(o.Plan.Changes) == 0) {
				o.Was = o.Will
				continue
			}
			owner := object.Meta{Labels: o.Live.GetLabels()}.Kustomization()
			if _, known := byOwner[owner]; !known {
				byOwner[owner] = p.buildFormer(ctx, owner)
			}
			o.Was = Secrecy{Sensitive: true}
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
	open := func(object.ID) Secrecy { return Secrecy{} }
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
	secrecies := map[object.ID]Secrecy{}
	for _, m := range built.Manifests {
		secrecies[m.ID] = secrecyOf(m, built)
		if id := (object.ID{Group: m.Group, Kind: m.Kind, Name: m.Name}); !hasKey(secrecies, id) { // Its kind may have no namespace.
			secrecies[id] = secrecies[m.ID]
		}
	}
	return func(id object.ID) Secrecy {
		if !hasKey(secrecies, id) {
			return Secrecy{Sensitive: true}
		}
		return secrecies[id]
	}
}

func hasKey(secrecies map[object.ID]Secrecy, id object.ID) bool {
	_, has := secrecies[id]
	return has
}
