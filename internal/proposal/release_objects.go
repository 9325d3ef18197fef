package proposal

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/helm"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

// planRelease plans the objects of an installation or an upgrade. ignores are for a correction of drift, and else nil.
func (r *release) planRelease(ctx context.Context, proposed helm.Proposed, ignores gotk.Ignores) (err error) {
	r.set.action = proposed.Action
	r.set.Warnings = append(r.set.Warnings, proposed.Warnings...)
	namespace, former := r.will.GetReleaseNamespace(), r.formerObjects()
	a := r.applier()
	a.ignores = ignores
	a.leaves = func(o *Object) string {
		switch {
		case o.Manifest.CreateOnly && o.Live != nil:
			return "it exists, and crds/ is only for creating"
		case ignores.Exempts(o.Manifest):
			return "spec.driftDetection.ignore exempts it"
		}
		return ""
	}
	a.plan = func(ctx context.Context, request apply.Request) (*apply.Plan, error) {
		return r.planAsHelm(ctx, a.planner, request, former[request.Manifest.ID])
	}
	if r.set.Objects, err = a.objectsOf(append(proposed.Manifests, r.newNamespace(ctx)...), namespace); err != nil {
		return err
	}
	r.plan(ctx, r.set, a)
	failsMidway := slices.ContainsFunc(r.set.Objects, (*Object).isRefused) && !slices.ContainsFunc(r.set.Objects, (*Object).failsReleaseAtOnce)
	if failsMidway && !proposed.Installs && proposed.OnFailure == helm.Uninstall {
		r.set.reinstalled = "its upgrade fails, and spec.upgrade.remediation.strategy is uninstall"
		r.set.action.OnFailure = r.will.Action(nil, r.helmer).OnFailure
		r.uninstallsAttempt = true
	}
	for _, o := range r.set.Objects {
		placed := o.ID
		placed.Namespace = cmp.Or(placed.Namespace, namespace)
		r.judgeSecrecy(o, former[o.ID], proposed.Public[placed])
		r.addCaveats(o, former[o.ID])
	}
	r.set.Objects = append(r.set.Objects, r.pruned(ctx)...)
	if r.set.reinstalled != "" {
		err = r.addUninstallHooks(ctx)
	}
	return cmp.Or(err, r.addHooks(ctx, proposed.Hooks, namespace))
}

var errNotOwned = errors.New("it exists and is not the release's, and the HelmRelease has disableTakeOwnership")

// planAsHelm plans one object. former is the manifest that it was deployed from, or nil.
func (r *release) planAsHelm(ctx context.Context, planner *apply.Planner, request apply.Request, former *object.Manifest) (*apply.Plan, error) {
	m, action := request.Manifest, r.set.action
	if request.Live != nil && former == nil && !action.TakesOwnership && !m.InChartCRDs {
		if object.MetaOf(request.Live).Claimant(m.ID, object.ByHelm) != m.Claimant(m.ID, object.ByHelm) {
			return nil, errNotOwned
		}
	}
	if action.ServerSide {
		return planner.Plan(ctx, request)
	}
	return planner.PlanClientSide(ctx, request, apply.ClientSide{Former: former, Replaces: action.Replaces || m.InChartCRDs, Installs: action.Installs})
}

func (r *release) applier() *applier {
	spec := cmp.Or(r.will, r.was)
	// Helm cleans nothing up, but what it once wrote by Update goes when the chart drops it.
	return r.newApplier("Helm", r.helmer, ownership.Rules{Self: helm.Manager}.With(helm.Manager), r.id.Namespace, spec.Spec.ServiceAccountName)
}

func (r *release) addUninstallHooks(ctx context.Context) error {
	if r.current == nil {
		return nil
	}
	return r.addHooks(ctx, r.current.UninstallHooks(cmp.Or(r.was, r.will)), r.current.Namespace())
}

func (r *release) addHooks(ctx context.Context, manifests []*object.Manifest, namespace string) error {
	hooks, err := r.applier().objectsOf(manifests, namespace)
	for _, hook := range hooks {
		hook.Hook = hook.Manifest.Annotations[object.HelmHookKey]
		hook.Live, _ = r.live.get(ctx, hook.ID, hook.Version) // If it cannot be read, it is shown as new.
		hook.Was = allHidden
		hook.estimate("it runs; the server has not validated it")
	}
	r.set.Objects = append(r.set.Objects, hooks...)
	return err
}

// newNamespace returns the Namespace that spec.install.createNamespace would make.
func (r *release) newNamespace(ctx context.Context) []*object.Manifest {
	name := r.will.GetReleaseNamespace()
	if !r.set.action.CreatesNamespace {
		return nil
	}
	if found, _, err := r.after(ctx, object.NamespaceID(name)); found != nil || err != nil {
		return nil
	}
	u := &unstructured.Unstructured{}
	u.SetGroupVersionKind(object.Namespace.WithVersion("v1"))
	u.SetName(name)
	u.SetLabels(map[string]string{"name": name})
	manifest, _ := object.NewManifest(u, "", object.Public) // It has only text.
	return []*object.Manifest{manifest}
}

// addCaveats adds what the plan alone does not show. former is the manifest that the object was deployed from, or nil.
func (r *release) addCaveats(o *Object, former *object.Manifest) {
	uninstalled := former
	if r.uninstallsAttempt && !o.Manifest.InChartCRDs {
		uninstalled = o.Manifest
	}
	if r.set.reinstalled != "" && uninstalled != nil && uninstalled.Annotations[object.HelmPolicyKey] != "keep" {
		o.replaced = "the release is uninstalled first"
	}
	if len(o.Manifest.Volatile) > 0 && o.Action() != apply.None {
		o.Warnings = append(o.Warnings, object.Few(o.Manifest.Volatile)+" differs from one render to the next")
	}
	if o.Action() != apply.None {
		r.doubtNested(o.ID)
	}
}

func (r *release) doubtNested(id object.ID) {
	if kind := id.GroupKind(); kind == object.Kustomization || kind == object.HelmRelease {
		r.set.doubt("what " + id.String() + " deploys is not previewed, as a chart defines it")
	}
}

func (r *release) formerObjects() map[object.ID]*object.Manifest {
	former := map[object.ID]*object.Manifest{}
	if r.current == nil {
		return former
	}
	for _, m := range r.current.Manifests {
		id := m.ID
		if resource, err := r.Cluster.Resource(m.GroupKind().WithVersion("")); err == nil && !resource.Namespaced {
			id.Namespace = ""
		} else if id.Namespace == "" {
			id.Namespace = r.current.Namespace()
		}
		former[id] = m.InNamespace(id.Namespace)
	}
	return former
}

func (r *release) pruned(ctx context.Context) []*Object {
	former := r.formerObjects()
	ids := slices.SortedFunc(maps.Keys(former), object.Compare)
	departed := r.departed(ctx, without(ids, r.set.Objects), helm.Manager, func(o *Object) string {
		if r.uninstallsAttempt {
			return "it leaves the release, and is orphaned: the failed upgrade does not delete it, and the uninstall does not know of it"
		}
		// An uninstall goes by the manifest, and an upgrade by the live object.
		keys := o.Live.GetAnnotations()
		if r.will == nil || r.set.reinstalled != "" {
			keys = former[o.ID].Annotations
		}
		if keys[object.HelmPolicyKey] == "keep" {
			return "it leaves the release, and is kept: it has " + object.HelmPolicyKey + ": keep"
		}
		return ""
	})
	for _, o := range departed {
		r.doubtNested(o.ID)
	}
	return departed
}
