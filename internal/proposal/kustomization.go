package proposal

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/flux"
	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/live"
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

func (p *preview) foreseeKustomization(ctx context.Context, id object.ID) *Set {
	k := &kustomization{preview: p, id: id, set: &Set{id: id, Name: id.Namespace + "/" + id.Name}}
	return p.workOut(ctx, k.set, k.read, k.foresee)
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
	k.set.source = k.will.SourceID()
	k.set.takesFrom = k.will.VariablesFrom()
	// Without its keys all but the encrypted objects can still be built.
	if k.in.ReadKeys(ctx, k.will, k.after, k.Keys) != nil {
		if err := k.in.ReadKeyFile(k.Keys.AgeFile); err != nil {
			return err
		}
	}
	var inline []string
	if k.will.Spec.PostBuild != nil && len(k.will.Spec.PostBuild.Substitute) > 0 {
		inline = k.secrecyAfter(ctx, after).SecretsIn(after)
	}
	err = k.in.ReadVariables(ctx, k.will, k.inputsAfter(ctx), inline)
	if errors.Is(err, gotk.ErrAbsent) && !k.lacksSecret(ctx, k.set.takesFrom) { // A Secret may be made by an operator.
		return fluxFault{err}
	} else if err != nil {
		return err
	}
	k.set.Secrets = slices.Sorted(slices.Values(k.in.Secrets()))
	k.set.inputs = object.Digest([]any{k.in.Digest(), k.set.Secrets, k.contentAfter(ctx, k.id), k.folders.inputsOf(ctx, k.set.source)})
	return nil
}

func (k *kustomization) foresee(ctx context.Context) error {
	switch {
	case k.will == nil && k.was == nil:
		return nil
	case k.will == nil:
		k.set.source = k.was.SourceID()
		return k.foreseeDeletion(ctx)
	case !k.isTouched(ctx):
		k.set.keepsObjects = true
		return nil
	case k.will.Spec.Suspend && k.Renders == nil:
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
	if k.folders.isNew(ctx, source) || k.changes(ctx, k.id) || k.defined[k.id].isRecreated() {
		return true
	}
	var was flux.Inputs
	_ = was.ReadKeys(ctx, k.will, k.before, k.Keys) // An input that cannot be read counts as changed.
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
	if err := checkReference(k.kustomizer, k.id, k.set.source); err != nil {
		return err
	}
	built, err := k.build(ctx)
	if err != nil {
		return err
	}
	if err := k.checkVariables(built); err != nil {
		return err
	}
	if k.folders.isProposed(ctx, k.set.source) {
		k.set.Path = render.Options{Path: k.will.Spec.Path}.Start()
	}
	k.set.Warnings = append(k.set.Warnings, built.Warnings...)
	rules := ownership.NewRules(flux.Manager, slices.Concat(k.OverrideManagers, k.kustomizer.Values("override-manager")))
	a := k.newApplier("Flux", k.kustomizer, rules, k.id.Namespace, k.will.Spec.ServiceAccountName)
	a.planner.Recreate = k.will.Spec.Force
	obscured := object.NamingOpaque(built.Manifests)
	a.leaves = func(o *Object) string { return leftByFlux(o, obscured) }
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
	if k.defined[k.id].isRecreated() {
		k.foreseeRecreation(ctx)
		return nil
	}
	k.set.Objects = append(k.set.Objects, k.pruned(ctx, k.will.Spec.Prune)...)
	return nil
}

// foreseeRecreation adds what it does that the Kustomization itself is deleted first.
func (k *kustomization) foreseeRecreation(ctx context.Context) {
	for _, o := range k.set.Objects {
		if o.Live != nil && k.was.PrunesOnDeletion() && k.was.WhyKept(o.Live) == "" {
			o.replaced = "it goes with its Kustomization, which is deleted and created again"
		}
	}
	k.set.Objects = append(k.set.Objects, k.pruned(ctx, k.was.PrunesOnDeletion())...)
}

// checkVariables fails on an undefined variable if Flux does. It does not if it has just applied the same build.
func (k *kustomization) checkVariables(built flux.Proposed) error {
	switch {
	case len(built.Undefined) == 0 || built.IsApplied:
	case k.kustomizer.Gate("StrictPostBuildSubstitutions", !k.kustomizer.IsBefore(9)):
		return fluxFault{fmt.Errorf("no value for %s; define it in spec.postBuild, give it a default as in ${NAME:=x}, or write $${NAME} if it is no variable",
			object.Few(built.Undefined))}
	default:
		k.set.Warnings = append(k.set.Warnings, "no value for "+object.Few(built.Undefined)+", so Flux leaves it empty")
	}
	return nil
}

func (k *kustomization) build(ctx context.Context) (built flux.Proposed, err error) {
	from, err := k.folders.of(ctx, k.will.SourceID(), k.isSensitive(k.id))
	if err != nil {
		return built, err
	}
	k.set.Revision = from.revision
	k.set.Commit = from.commit
	if from.lacks != "" {
		return built, errors.New(from.lacks) // What it holds would be shown as deleted.
	}
	from.Lock()
	defer from.Unlock()
	built, err = k.will.Propose(ctx, from.dir, k.in)
	switch {
	case err == nil || ctx.Err() != nil:
	case errors.Is(err, render.ErrRemote) && k.kustomizer.Has("no-remote-bases"):
		err = fluxFault{errors.New("it has a remote base, and Flux runs with --no-remote-bases")}
	case errors.Is(err, render.ErrRemote):
		err = errors.New("it has a remote base, which a preview does not fetch")
	case !onlyFluxCan(err) || k.will.Spec.Decryption == nil:
		err = fluxFault{err}
	}
	return built, err
}

// onlyFluxCan reports whether a build failed for lack of what Flux has: its keys, and the right to fetch remote bases.
func onlyFluxCan(err error) bool {
	return errors.As(err, new(sops.Error)) || errors.Is(err, render.ErrRemote)
}

// leftByFlux says why Flux does not apply an object, or why that cannot be judged. A hold of trueup's only puts it off.
func leftByFlux(o *Object, obscured map[object.ID]object.ID) string {
	var marks object.Meta
	if o.Live != nil {
		marks = live.Sight(o.Live, live.View{}).WithoutOwn(object.FluxReconcileKey)
	}
	unknown, namesUnknown := obscured[o.ID]
	switch {
	case o.Manifest.OptOut() != "":
		return "the manifest has " + o.Manifest.OptOut()
	case marks.OptOut() != "":
		return "the live object has " + marks.OptOut()
	case o.Live != nil && o.Manifest.Is(object.FluxSSAKey, "ifnotpresent"):
		return "it exists, and the manifest has " + object.FluxSSAKey + ": IfNotPresent"
	case o.Manifest.IsOpaque():
		return notVerified + "it cannot be decrypted"
	case namesUnknown:
		return notVerified + "it names " + unknown.String() + ", whose true name depends on what cannot be decrypted"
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
		if slices.ContainsFunc(k.set.Objects, func(next *Object) bool { return next.Manifest.IsOpaque() && object.Succeeds(next.ID, o.ID) }) {
			return notVerified + "it may be what the Secret that cannot be decrypted comes to"
		}
		if why := k.was.WhyKept(o.Live); why != "" {
			return "it leaves the Kustomization, and is kept: " + why
		}
		return ""
	})
}
