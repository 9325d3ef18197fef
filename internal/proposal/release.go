package proposal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	fluxvalues "github.com/fluxcd/pkg/chartutil"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/apierror"
	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/chart"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/helm"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
	"github.com/trueup-gitops/trueup/internal/secrecy"
)

// release is the preview of one HelmRelease.
type release struct {
	*preview
	id  object.ID
	set *Set
	// was is nil if it is new, and will if it is deleted.
	was, will *helm.Spec
	wanted    wantedChart
	// deployed is nil if nothing is installed, and formerSecrets are those that it was made with.
	deployed      *helm.Deployed
	formerSecrets []string
	// inlineSecrets are those in the HelmRelease itself.
	inlineSecrets []string
	// dropsSecret is set if a former secret is no longer among the values. Any live value may then have been made from it.
	dropsSecret bool
}

// foreseeRelease returns nil if helm-controller would do nothing. It upgrades only after a change, so it would
// not revert edits by hand.
func (p *preview) foreseeRelease(ctx context.Context, id object.ID) *Set {
	r := &release{preview: p, id: id, set: &Set{Name: id.Kind + "/" + id.Namespace + "/" + id.Name}}
	if err := r.foresee(ctx); err != nil {
		return r.set.giveUp(err)
	}
	if len(r.set.Objects)+len(r.set.Warnings) == 0 {
		return nil
	}
	return r.set
}

func (r *release) foresee(ctx context.Context) error {
	if err := r.read(ctx); err != nil || !r.isTouched(ctx) {
		return err
	}
	switch spec := cmp.Or(r.will, r.was); {
	case spec.Spec.Suspend:
		r.set.Warnings = []string{"it is suspended, so Flux leaves its objects as they are"}
		return nil
	case spec.Spec.KubeConfig != nil:
		return errRemote
	}
	if err := r.readDeployed(ctx); err != nil {
		return err
	}
	if r.will == nil {
		r.set.Objects = r.pruned(ctx)
		return r.addHooks(r.deployed.UninstallHooks(r.was), r.was.GetReleaseNamespace())
	}
	return r.foreseeUpgrade(ctx)
}

func (r *release) read(ctx context.Context) error {
	before, _, err := r.before(ctx, r.id)
	if r.was, err = parsed(before, err, helm.ParseSpec); err != nil {
		return err
	}
	if o := r.defined[r.id]; before != nil && o != nil {
		r.formerSecrets = o.Was.SecretsIn(before)
	}
	after, _, err := r.after(ctx, r.id)
	if r.will, err = parsed(after, err, helm.ParseSpec); err != nil || r.will == nil {
		return err
	}
	r.inlineSecrets = r.secretTexts(after)
	r.wanted, err = r.chartOf(ctx, r.will)
	return err
}

func (r *release) isTouched(ctx context.Context) bool {
	if r.will == nil {
		return r.was != nil
	}
	inputs := append(r.will.ValuesFrom(), r.id, r.wanted.source, r.wanted.definedBy)
	return r.folders.isProposed(ctx, r.wanted.source) || slices.ContainsFunc(inputs, func(id object.ID) bool { return r.changes(ctx, id) })
}

func (r *release) readDeployed(ctx context.Context) (err error) {
	spec := r.will // It may take over a release that is there.
	if r.was != nil {
		spec = r.was
		former, _ := r.was.Values(ctx, r.before) // If they cannot be read, neither can the new ones.
		r.formerSecrets = append(r.formerSecrets, former.Secrets...)
	}
	r.deployed, err = spec.Deployed(ctx, r.Cluster, r.formerSecrets)
	return err
}

func (r *release) values(ctx context.Context, upgrades *helm.Deployed) (chart.Values, error) {
	for _, id := range r.will.ValuesFrom() {
		if o := r.defined[id]; o != nil && o.Manifest != nil && o.Manifest.IsOpaque() {
			r.set.Unverified = fmt.Sprintf("%s cannot be decrypted, so its values are taken as they are today", id)
		}
	}
	values, err := r.will.Values(ctx, r.after)
	// What is missing may be made by an operator.
	if err != nil && !errors.Is(err, fluxvalues.ErrResourceNotFound) && !apierror.Is(err, apierror.Denied) && !apierror.MayPass(err) {
		err = fluxFault{err}
	}
	values.Secrets = append(values.Secrets, r.inlineSecrets...)
	if upgrades != nil && r.will.GetUpgrade().PreserveValues {
		values.Tree = loader.MergeMaps(upgrades.Values(), values.Tree)
		values.Secrets = append(values.Secrets, r.formerSecrets...)
	}
	return values, err
}

func (r *release) foreseeUpgrade(ctx context.Context) error {
	upgrades := r.deployed
	if upgrades != nil && !upgrades.IsAt(r.will) {
		upgrades = nil
		r.set.Warnings = append(r.set.Warnings, "its name or a namespace changes, so Flux uninstalls the release before it installs it again")
	}
	values, err := r.values(ctx, upgrades)
	if err != nil {
		return err
	}
	r.dropsSecret = slices.ContainsFunc(r.formerSecrets, func(secret string) bool { return !slices.Contains(values.Secrets, secret) })
	c, err := r.openChart(ctx)
	if err != nil {
		return err
	}
	r.set.Revision = c.Name + "@" + c.Version
	sameChart := upgrades != nil && upgrades.ChartName == c.Name && upgrades.ChartVersion == c.Version
	ignored := sameChart && !upgrades.HasContent(c)
	if ignored {
		r.set.Warnings = append(r.set.Warnings, "its chart has other files but the same version, so Flux keeps the old ones; raise the version in Chart.yaml")
	}
	same := sameChart && upgrades.HasValues(values) && r.postRendersAlike()
	switch {
	case same && r.will.Corrects() && !r.was.Corrects():
		return r.planRelease(ctx, helm.Proposed{Manifests: upgrades.Manifests, Ignores: r.will.Ignores()}, upgrades)
	case same:
		return nil
	case ignored:
		return errors.New("it would be upgraded with the chart that Flux has, and not the one in the source")
	}
	proposed, err := r.will.Propose(ctx, r.Cluster, c, values, upgrades)
	if err != nil {
		return asFluxFault(ctx, err)
	}
	return r.planRelease(ctx, proposed, upgrades)
}

// asFluxFault marks err as one that Flux would meet too, unless a download failed or the time ran out.
func asFluxFault(ctx context.Context, err error) error {
	if errors.Is(err, chart.ErrFetch) || ctx.Err() != nil {
		return err
	}
	return fluxFault{err}
}

func (r *release) postRendersAlike() bool {
	of := func(s *helm.Spec) string { return object.Digest([]any{s.Spec.PostRenderers, s.Spec.CommonMetadata}) }
	return r.was != nil && of(r.was) == of(r.will)
}

func (r *release) planRelease(ctx context.Context, proposed helm.Proposed, upgrades *helm.Deployed) (err error) {
	a := r.applier()
	a.ignores = proposed.Ignores
	a.leaves = func(o *Object) string {
		if o.Manifest.CreateOnly && o.Live != nil {
			return "it exists, and crds/ is only for creating"
		}
		return ""
	}
	namespace := r.will.GetReleaseNamespace()
	if r.set.Objects, err = a.objectsOf(append(proposed.Manifests, r.newNamespace(ctx, upgrades)...), namespace); err != nil {
		return err
	}
	r.plan(ctx, r.set, a)
	former := r.formerObjects()
	for _, o := range r.set.Objects {
		r.addCaveats(o, former[o.ID], upgrades == nil)
	}
	r.set.Objects = append(r.set.Objects, r.pruned(ctx)...)
	return r.addHooks(proposed.Hooks, namespace)
}

func (r *release) applier() *applier {
	spec := cmp.Or(r.will, r.was)
	// Helm cleans nothing up, but what it once wrote by Update goes when the chart drops it.
	return r.newApplier("Helm", ownership.Rules{Self: helm.Manager}.With(helm.Manager), r.id.Namespace, spec.Spec.ServiceAccountName)
}

func (r *release) addHooks(manifests []*object.Manifest, namespace string) error {
	hooks, err := r.applier().objectsOf(manifests, namespace)
	for _, hook := range hooks {
		hook.Hook = hook.Manifest.Hook().Events
		hook.estimate("it runs; the server has not validated it")
	}
	r.set.Objects = append(r.set.Objects, hooks...)
	return err
}

// newNamespace returns the Namespace that spec.install.createNamespace would make.
func (r *release) newNamespace(ctx context.Context, upgrades *helm.Deployed) []*object.Manifest {
	name := r.will.GetReleaseNamespace()
	if upgrades != nil || !r.will.GetInstall().CreateNamespace {
		return nil
	}
	if found, _, err := r.after(ctx, object.ID{Kind: object.Namespace.Kind, Name: name}); found != nil || err != nil {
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
func (r *release) addCaveats(o *Object, former *object.Manifest, installs bool) {
	if o.Plan == nil {
		return
	}
	o.Was.Secrecy = o.Will.Or(object.Secrecy{Sensitive: r.dropsSecret || losesAny(o, r.formerSecrets)})
	if former != nil {
		o.Was.Secrecy = o.Was.Or(former.Secrecy)
	}
	if installs && former != nil && o.Live != nil && !former.Is(object.HelmPolicyKey, "keep") {
		o.Plan.Action = apply.Recreate
	}
	if len(o.Manifest.Volatile) > 0 && o.Action() != apply.None {
		o.Warnings = append(o.Warnings, object.Few(o.Manifest.Volatile)+" differs from one render to the next")
	}
	if kind := o.ID.GroupKind(); (kind == object.Kustomization || kind == object.HelmRelease) && o.Action() != apply.None {
		r.set.Unverified = "what " + o.ID.String() + " deploys is not followed, as a chart defines it"
	}
}

// losesAny reports whether the plan shows one of the secrets as a live value.
func losesAny(o *Object, secrets []string) bool {
	shown := &unstructured.Unstructured{Object: map[string]any{}}
	for i, change := range o.Plan.Changes {
		field.Set(shown.Object, field.Named(fmt.Sprint(i)), change.Before)
	}
	return secrecy.Judge(shown, secrets).Sensitive
}

func (r *release) formerObjects() map[object.ID]*object.Manifest {
	former := map[object.ID]*object.Manifest{}
	if r.deployed == nil {
		return former
	}
	for _, m := range r.deployed.Manifests {
		id := m.ID
		if resource, err := r.Cluster.Resource(m.GroupKind().WithVersion("")); err == nil && !resource.Namespaced {
			id.Namespace = ""
		} else if id.Namespace == "" {
			id.Namespace = r.deployed.Namespace()
		}
		former[id] = m
	}
	return former
}

func (r *release) pruned(ctx context.Context) []*Object {
	former := r.formerObjects()
	ids := slices.SortedFunc(maps.Keys(former), object.Compare)
	return r.departed(ctx, without(ids, r.set.Objects), helm.Manager, func(o *Object) string {
		// An uninstall goes by the manifest, and an upgrade by the live object.
		keys := o.Live.GetAnnotations()
		if r.will == nil {
			keys = former[o.ID].Annotations
		}
		if keys[object.HelmPolicyKey] == "keep" {
			return "it leaves the release, and is kept: it has " + object.HelmPolicyKey + ": keep"
		}
		return ""
	})
}
