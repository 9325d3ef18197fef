package proposal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	fluxvalues "github.com/fluxcd/pkg/chartutil"
	"helm.sh/helm/v4/pkg/chart/v2/loader"

	"github.com/trueup-gitops/trueup/internal/apierror"
	"github.com/trueup-gitops/trueup/internal/chart"
	"github.com/trueup-gitops/trueup/internal/helm"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/report"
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
	// current is nil if nothing is installed, and formerSecrets are those that it was made with.
	current       *helm.Current
	formerSecrets []string
	// keepsHistory is set if the records of an uninstalled release are left.
	keepsHistory bool
	// uninstallsAttempt is set if what is uninstalled is the new version, once the upgrade to it has failed.
	uninstallsAttempt bool
	// formerValues are those that the HelmRelease gives today. vocabulary is nil until publicWords is called.
	formerValues map[string]any
	vocabulary   secrecy.Vocabulary
}

// foreseeRelease returns an empty set if helm-controller would do nothing. It upgrades only after a change, so it would
// not revert edits by hand.
func (p *preview) foreseeRelease(ctx context.Context, id object.ID) *Set {
	r := &release{preview: p, id: id, set: &Set{id: id, Name: id.Kind + "/" + id.Namespace + "/" + id.Name}}
	return p.workOut(ctx, r.set, r.read, r.foresee)
}

func (r *release) read(ctx context.Context) error {
	before, _, err := r.before(ctx, r.id)
	if r.was, err = parsed(before, err, helm.ParseSpec); err != nil {
		return err
	}
	after, _, err := r.after(ctx, r.id)
	if r.will, err = parsed(after, err, helm.ParseSpec); err != nil || r.will == nil {
		return err
	}
	if r.wanted, err = r.chartOf(ctx, r.will); err != nil {
		return err
	}
	r.set.source = r.wanted.source
	r.set.helmChart = r.wanted.definedBy
	r.set.takesFrom = r.will.ValuesFrom()
	r.set.inputs = object.Digest([]any{r.contentAfter(ctx, r.ownInputs()...), r.folders.inputsOf(ctx, r.wanted.source)})
	return nil
}

// ownInputs returns the objects that shape the release, apart from its source.
func (r *release) ownInputs() []object.ID {
	return append(r.will.ValuesFrom(), r.id, r.wanted.definedBy)
}

func (r *release) ownInputsChange(ctx context.Context) bool {
	return r.defined[r.id].isRecreated() || slices.ContainsFunc(r.ownInputs(), func(id object.ID) bool { return r.changes(ctx, id) })
}

func (r *release) isTouched(ctx context.Context) bool {
	if r.Renders != nil {
		return r.will != nil && r.Renders(r.set.Name)
	}
	if r.will == nil {
		return r.was != nil
	}
	return r.folders.isNew(ctx, r.wanted.source) || r.ownInputsChange(ctx)
}

func (r *release) foresee(ctx context.Context) error {
	switch spec := cmp.Or(r.will, r.was); {
	case !r.isTouched(ctx):
		return nil
	case spec.Spec.Suspend && r.Renders == nil:
		r.set.Warnings = []string{"it is suspended, so Flux leaves its objects as they are"}
		return nil
	case spec.Spec.KubeConfig != nil:
		return errRemote
	}
	if err := r.readCurrent(ctx); err != nil {
		return err
	}
	if r.will == nil {
		r.set.Objects = r.pruned(ctx)
		return r.addUninstallHooks(ctx)
	}
	if err := checkReference(r.helmer, r.id, cmp.Or(r.wanted.definedBy, r.wanted.source)); err != nil {
		return err
	}
	return r.foreseeAction(ctx)
}

func (r *release) readCurrent(ctx context.Context) (err error) {
	spec := r.will // It may take over a release that is there.
	if r.was != nil {
		spec = r.was
		before, _, _ := r.before(ctx, r.id)                 // It has been read.
		former, _ := r.was.Values(ctx, r.inputsBefore(ctx)) // If they cannot be read, neither can the new ones.
		r.formerValues = former.Tree
		r.formerSecrets = append(r.secrecyOfLive(ctx, before).SecretsIn(before), former.Secrets...)
	}
	r.current, err = spec.Current(ctx, r.Cluster, r.formerSecrets)
	if r.current != nil && r.current.IsUninstalled() {
		r.keepsHistory = r.will != nil && r.current.IsStoredAs(r.will)
		r.current = nil
	}
	return err
}

func (r *release) values(ctx context.Context, upgrades *helm.Current) (chart.Values, error) {
	for _, id := range r.will.ValuesFrom() {
		if o := r.defined[id]; o != nil && o.Manifest != nil && o.Manifest.IsOpaque() {
			r.set.doubt(fmt.Sprintf("%s cannot be decrypted, so its values are taken as they are today", id))
		}
	}
	values, err := r.will.Values(ctx, r.inputsAfter(ctx))
	// A Secret that is missing may be made by an operator.
	mayCome := errors.Is(err, fluxvalues.ErrResourceNotFound) && r.lacksSecret(ctx, r.will.ValuesFrom())
	if err != nil && !mayCome && !apierror.Is(err, apierror.Denied) && !apierror.MayPass(err) {
		err = fluxFault{err}
	}
	after, _, _ := r.after(ctx, r.id) // It has been read.
	values.Secrets = append(values.Secrets, r.secrecyAfter(ctx, after).SecretsIn(after)...)
	if upgrades != nil && r.will.GetUpgrade().PreserveValues {
		values.Tree = loader.MergeMaps(upgrades.Values(), values.Tree)
		values.Secrets = append(values.Secrets, r.formerSecrets...)
	}
	return values, err
}

// upgraded returns the release that helm-controller upgrades, or nil if it installs.
func (r *release) upgraded(c *chart.Chart) *helm.Current {
	switch {
	case r.current == nil || r.was == nil:
	case r.defined[r.id].isRecreated() && !r.was.Spec.Suspend:
		r.set.reinstalled = "its HelmRelease is deleted and created again"
	default:
		r.set.reinstalled = r.current.WhyReinstalled(r.will, c.Name)
	}
	if r.set.reinstalled == "" {
		return r.current
	}
	r.keepsHistory = r.was.GetUninstall().KeepHistory && r.current.IsStoredAs(r.will)
	return nil
}

// foreseeAction works out whether helm-controller installs, upgrades or does nothing, and what comes of that.
func (r *release) foreseeAction(ctx context.Context) error {
	c, err := r.openChart(ctx)
	if err != nil {
		return err
	}
	if r.was != nil && r.was.HasGivenUp(c.Version) && !r.ownInputsChange(ctx) && r.Renders == nil {
		return nil
	}
	upgrades := r.upgraded(c)
	r.noteChart(c)
	values, err := r.values(ctx, upgrades)
	if err != nil {
		return err
	}
	r.set.SecretValues = values.Secrets
	sameChart := upgrades != nil && upgrades.ChartName == c.Name && upgrades.ChartVersion == c.Version
	ignored := sameChart && r.keepsPackage() && !upgrades.HasContent(c)
	if ignored {
		r.set.Warnings = append(r.set.Warnings, "its chart has other files but the same version, so Flux keeps the old ones; raise the version in Chart.yaml")
	}
	action := r.will.Action(upgrades, r.helmer)
	r.set.IsDeployed = sameChart && upgrades.IsDeployed() && upgrades.HasValues(values) && r.postRendersAlike()
	if r.set.IsDeployed && r.Renders == nil {
		return r.foreseeCorrection(ctx, action)
	}
	if ignored {
		if c, err = r.packagedChart(ctx); err != nil {
			return err
		}
	}
	if upgrades != nil && !sameChart && r.will.GetUpgrade().PreserveValues {
		r.set.doubt("with spec.upgrade.preserveValues Helm also keeps the former chart's defaults, which the preview does not support")
	}
	proposed, err := r.will.Propose(ctx, r.Cluster, c, values, action)
	if err != nil {
		return asFluxFault(ctx, err)
	}
	if action.Installs && r.keepsHistory && !r.will.GetInstall().Replace {
		return r.failAfterUninstall(ctx)
	}
	return r.planRelease(ctx, proposed, nil)
}

func (r *release) noteChart(c *chart.Chart) {
	r.set.Revision = c.Name + "@" + c.Version
	r.set.Chart = report.Chart{Name: c.Name, Version: c.Version}
	if r.current != nil {
		r.set.Chart.FormerVersion = r.current.ChartVersion
	}
}

// foreseeCorrection is for a release that is not upgraded. Turning drift detection on still changes its objects.
func (r *release) foreseeCorrection(ctx context.Context, action helm.Action) error {
	if !r.will.Corrects() || (r.was.Corrects() && object.Digest(r.was.Spec.DriftDetection) == object.Digest(r.will.Spec.DriftDetection)) {
		return nil
	}
	action.ServerSide = true
	return r.planRelease(ctx, helm.Proposed{Action: action, Manifests: r.current.Manifests}, r.will.Ignores())
}

func (r *release) failAfterUninstall(ctx context.Context) error {
	r.set.Objects = r.pruned(ctx)
	r.set.Fault = errors.New("the history of the uninstalled release is kept, so Helm refuses to install it again; set spec.install.replace")
	return r.addUninstallHooks(ctx)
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
