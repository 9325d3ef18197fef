package proposal

import (
	"context"
	"errors"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/flux"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
	"github.com/trueup-gitops/trueup/internal/render"
	"github.com/trueup-gitops/trueup/internal/sops"
)

// kustomization is the preview of one Kustomization.
type kustomization struct {
	*preview
	id  object.ID
	set *Set
	// was is nil if it is new, and will if it is deleted.
	was, will *flux.Kustomization
	in        flux.Inputs
}

// foreseeKustomization works out a Kustomization's set. It returns the known set if the inputs are the same.
func (p *preview) foreseeKustomization(ctx context.Context, id object.ID) *Set {
	k := &kustomization{preview: p, id: id, set: &Set{Name: id.Namespace + "/" + id.Name}}
	err := k.read(ctx)
	if err != nil {
		k.set.inputs = err.Error()
	}
	if known := p.sets[id]; known != nil && known.inputs == k.set.inputs {
		return known
	}
	if err == nil {
		err = k.foresee(ctx)
	}
	if err != nil {
		return k.set.giveUp(err)
	}
	return k.set
}

func parsed[T any](u *unstructured.Unstructured, err error, parse func(*unstructured.Unstructured) (*T, error)) (*T, error) {
	if u == nil || err != nil {
		return nil, err
	}
	return parse(u)
}

func (k *kustomization) read(ctx context.Context) error {
	before, _, err := k.before(ctx, k.id)
	if k.was, err = parsed(before, err, flux.Parse); err != nil {
		return err
	}
	after, _, err := k.after(ctx, k.id)
	if k.will, err = parsed(after, err, flux.Parse); err != nil || k.will == nil {
		return err
	}
	// Without its keys all but the encrypted objects can still be built.
	if k.in.ReadKeys(ctx, k.will, k.after, k.AgeKeyFile) != nil {
		if err := k.in.ReadKeyFile(k.AgeKeyFile); err != nil {
			return err
		}
	}
	if err := k.in.ReadVariables(ctx, k.will, k.after, k.secretTexts(after)); err != nil {
		return err
	}
	k.set.Secrets = k.in.Secrets()
	source, _, err := k.after(ctx, k.will.SourceID())
	k.set.inputs = object.Digest([]any{k.will.Spec, k.in.Digest(), specOf(source)})
	return err
}

func (k *kustomization) foresee(ctx context.Context) error {
	switch {
	case k.will == nil && k.was == nil:
		return nil
	case k.will == nil:
		return k.foreseeDeletion(ctx)
	case !k.isTouched(ctx):
		k.set.keepsObjects = true
		return nil
	case k.will.Spec.Suspend:
		k.set.keepsObjects = true
		k.set.Warnings = []string{"it is suspended, so Flux applies nothing until it is resumed"}
		return nil
	case k.will.Spec.KubeConfig != nil:
		return errRemote
	}
	return k.foreseeApply(ctx)
}

var errRemote = errors.New("it applies to another cluster (spec.kubeConfig)")

// isTouched reports whether the merge gives Flux anything else to build.
func (k *kustomization) isTouched(ctx context.Context) bool {
	source := k.will.SourceID()
	if k.folders.isProposed(ctx, source) || k.changes(ctx, k.id) || k.changes(ctx, source) {
		return true
	}
	var was flux.Inputs
	_ = was.ReadKeys(ctx, k.will, k.before, k.AgeKeyFile) // An input that cannot be read counts as changed.
	_ = was.ReadVariables(ctx, k.will, k.before, nil)
	return was.Digest() != k.in.Digest()
}

func (k *kustomization) foreseeDeletion(ctx context.Context) error {
	if k.was.Spec.KubeConfig != nil {
		return errRemote
	}
	k.set.Objects = k.pruned(ctx, k.was.PrunesOnDeletion())
	return nil
}

func (k *kustomization) foreseeApply(ctx context.Context) error {
	built, err := k.build(ctx)
	if err != nil {
		return err
	}
	a := k.newApplier("Flux", ownership.NewRules(flux.Manager, k.OverrideManagers), k.id.Namespace, k.will.Spec.ServiceAccountName)
	a.planner.Recreate = k.will.Spec.Force
	a.leaves = leftByFlux
	for _, rule := range k.will.Spec.Ignore {
		if err := a.ignores.Add(rule.Paths, rule.Target); err != nil {
			return fluxFault{fmt.Errorf("spec.ignore: %w", err)}
		}
	}
	if k.set.Objects, err = a.objectsOf(built.Manifests, ""); err != nil {
		return err
	}
	// The digest does not cover spec.commonMetadata.
	unchanged := built.IsApplied && !k.changes(ctx, k.id)
	for _, o := range k.set.Objects {
		o.Unchanged = unchanged
		o.Will = secrecyOf(o.Manifest, built)
	}
	k.plan(ctx, k.set, a)
	k.set.Objects = append(k.set.Objects, k.pruned(ctx, k.will.Spec.Prune)...)
	return nil
}

func (k *kustomization) build(ctx context.Context) (built flux.Proposed, err error) {
	from, err := k.folders.of(ctx, k.will.SourceID(), k.isSensitive(k.id))
	if err != nil {
		return built, err
	}
	k.set.Revision = from.revision
	from.Lock()
	defer from.Unlock()
	built, err = k.will.Propose(ctx, from.dir, k.in)
	if err != nil && !from.lacksIncludes && ctx.Err() == nil && !onlyFluxCan(err) {
		err = fluxFault{err}
	}
	return built, err
}

// onlyFluxCan reports whether a build failed for lack of what Flux has: its keys, and the right to fetch remote bases.
func onlyFluxCan(err error) bool {
	return errors.As(err, new(sops.Error)) || errors.Is(err, render.ErrRemote)
}

func leftByFlux(o *Object) string {
	var live object.Meta
	if o.Live != nil {
		live = object.MetaOf(o.Live)
	}
	switch {
	case o.Manifest.OptOut() != "":
		return "the manifest has " + o.Manifest.OptOut()
	case live.OptOut() != "":
		return "the live object has " + live.OptOut()
	case o.Live != nil && o.Manifest.Is(object.FluxSSAKey, "ifnotpresent"):
		return "it exists, and the manifest has " + object.FluxSSAKey + ": IfNotPresent"
	case o.Manifest.IsOpaque():
		return notVerified + "it cannot be decrypted"
	}
	return ""
}

// pruned returns the objects that Flux has applied, and that the set no longer has.
func (k *kustomization) pruned(ctx context.Context, prunes bool) []*Object {
	if k.was == nil {
		return nil
	}
	return k.departed(ctx, without(k.was.Inventory(), k.set.Objects), flux.Manager, func(o *Object) string {
		if !prunes {
			return "it leaves the Kustomization, which does not prune it"
		}
		if why := k.was.WhyKept(o.Live); why != "" {
			return "it leaves the Kustomization, and is kept: " + why
		}
		return ""
	})
}
