package proposal

import (
	"context"
	"strings"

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
