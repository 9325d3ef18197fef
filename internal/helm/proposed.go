package helm

import (
	"cmp"
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/trueup-gitops/trueup/internal/chart"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/secrecy"
)

// Manager is the field manager of helm-controller.
const Manager = controllerManager

// Spec is a HelmRelease, whole.
type Spec struct{ helmv2.HelmRelease }

// ParseSpec reads a HelmRelease.
func ParseSpec(u *unstructured.Unstructured) (*Spec, error) {
	spec := &Spec{}
	if runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, &spec.HelmRelease) != nil { // The message may quote a value.
		return nil, fmt.Errorf("cannot read HelmRelease %s/%s", u.GetNamespace(), u.GetName())
	}
	return spec, nil
}

// ReleaseName is shortened as helm-controller does it.
func (s *Spec) ReleaseName() string {
	const longest = 53
	name := s.GetReleaseName()
	if len(name) <= longest {
		return name
	}
	suffix := fmt.Sprintf("-%.6x", sha256.Sum256([]byte(name)))
	return name[:longest-len(suffix)] + suffix
}

// Deployed is the version of a release that is in the cluster.
type Deployed struct {
	Manifests               []*object.Manifest
	Revision                int
	ChartName, ChartVersion string

	at     place
	record record
}

// Deployed returns nil if the release is not installed. Its objects are sensitive if they repeat one of secrets.
func (s *Spec) Deployed(ctx context.Context, client *cluster.Client, secrets []string) (*Deployed, error) {
	at := place{s.GetStorageNamespace(), s.ReleaseName()}
	if latest := s.Status.History.Latest(); latest != nil {
		at = place{cmp.Or(s.Status.StorageNamespace, at.namespace), latest.Name}
	}
	all, err := at.versions(ctx, client)
	if err != nil || all.lastDeployed().number == 0 {
		return nil, err
	}
	stored, err := readRecord(ctx, client, at.secret(all.lastDeployed().number))
	if err != nil {
		return nil, err
	}
	d := &Deployed{Revision: all.newest().number, ChartName: stored.Chart.Metadata.Name, ChartVersion: stored.Chart.Metadata.Version, at: at, record: stored}
	if d.Manifests, err = stored.manifests(at.name, false); err != nil {
		return nil, err
	}
	for _, m := range d.Manifests {
		m.Secrecy = m.Or(secrecy.Judge(m.Object(), secrets))
	}
	return d, nil
}

// Namespace returns the namespace for the objects that name none.
func (d *Deployed) Namespace() string { return d.record.Namespace }

// IsAt reports whether the spec is for this release. Else helm-controller uninstalls it first.
func (d *Deployed) IsAt(s *Spec) bool {
	return d.at == place{s.GetStorageNamespace(), s.ReleaseName()} && d.record.Namespace == s.GetReleaseNamespace()
}

// HasValues reports whether the release was made with these values.
func (d *Deployed) HasValues(values chart.Values) bool {
	return len(d.record.Values)+len(values.Tree) == 0 || object.Digest(d.record.Values) == object.Digest(values.Tree)
}

// Values returns the values that the release was made with.
func (d *Deployed) Values() map[string]any { return d.record.Values }

// HasContent reports whether the release was made with the files of c, as far as the record tells. The record
// has no subcharts.
func (d *Deployed) HasContent(c *chart.Chart) bool {
	stored := map[string][]byte{}
	for _, file := range slices.Concat(d.record.Chart.Templates, d.record.Chart.Files) {
		stored[file.Name] = file.Data
	}
	return c.Matches(stored, d.record.Chart.Values)
}

// UninstallHooks returns the hooks that an uninstall would run. d may be nil.
func (d *Deployed) UninstallHooks(s *Spec) []*object.Manifest {
	if d == nil || s.GetUninstall().DisableHooks {
		return nil
	}
	var hooks []chart.Object
	for _, hook := range d.record.Hooks {
		made, _ := chart.Parse(hook.Manifest) // Helm has read it.
		for _, o := range made {
			o.Sensitive = true // The values that it was made with are not known.
			if strings.Contains(o.GetAnnotations()[object.HelmHookKey], "-delete") {
				hooks = append(hooks, o)
			}
		}
	}
	manifests, _ := asSent(hooks, d.at.name, d.record.Namespace) // They were decoded from JSON.
	return manifests
}

// Corrects reports whether helm-controller corrects drift.
func (s *Spec) Corrects() bool {
	return s.GetDriftDetection().GetMode() == helmv2.DriftDetectionEnabled
}

// Ignores returns the paths that helm-controller's drift correction leaves alone.
func (s *Spec) Ignores() (ignores gotk.Ignores) {
	for _, rule := range s.GetDriftDetection().Ignore {
		_ = ignores.Add(rule.Paths, rule.Target) // A rule that cannot be read ignores nothing.
	}
	return ignores
}

// Proposed is what helm-controller would apply.
type Proposed struct {
	Manifests []*object.Manifest
	// Hooks are those that would run.
	Hooks   []*object.Manifest
	Ignores gotk.Ignores
}

// Propose renders the release. upgrades is nil for an installation.
func (s *Spec) Propose(ctx context.Context, client *cluster.Client, c *chart.Chart, values chart.Values, upgrades *Deployed) (Proposed, error) {
	release := chart.Release{Name: s.ReleaseName(), Namespace: s.GetReleaseNamespace(), Number: 1, SkipSchema: s.GetInstall().DisableSchemaValidation}
	crds, noHooks := cmp.Or(s.GetInstall().CRDs, helmv2.Create), s.GetInstall().DisableHooks
	if upgrades != nil {
		release.Number = upgrades.Revision + 1
		release.Upgrade = true
		release.SkipSchema = s.GetUpgrade().DisableSchemaValidation
		crds = cmp.Or(s.GetUpgrade().CRDs, helmv2.Skip)
		noHooks = s.GetUpgrade().DisableHooks
	}
	rendered, err := c.Render(ctx, client, release, values, nil)
	if err != nil {
		return Proposed{}, err
	}
	objects := slices.DeleteFunc(rendered.Objects, func(o chart.Object) bool { return o.Meta().IdleHook() != "" })
	definitions := slices.DeleteFunc(slices.Clone(objects), func(o chart.Object) bool { return !o.InCRDs || crds == helmv2.Skip })
	if objects, err = s.postRender(slices.DeleteFunc(objects, func(o chart.Object) bool { return o.InCRDs }), values.Secrets); err != nil {
		return Proposed{}, err
	}
	var proposed Proposed
	hooks := slices.DeleteFunc(slices.Clone(objects), func(o chart.Object) bool {
		return !isHook(o) || noHooks || len(o.Meta().Hook().PhasesOf(upgrades == nil)) == 0
	})
	if proposed.Hooks, err = asSent(hooks, release.Name, release.Namespace); err != nil {
		return Proposed{}, err
	}
	if proposed.Manifests, err = asSent(slices.DeleteFunc(objects, isHook), release.Name, release.Namespace); err != nil {
		return Proposed{}, err
	}
	for _, o := range definitions {
		s.addOrigin(o.Unstructured)
		manifest, err := object.NewManifest(o.Unstructured, o.File, object.Public)
		if err != nil {
			return Proposed{}, err
		}
		manifest.CreateOnly = crds == helmv2.Create
		proposed.Manifests = append(proposed.Manifests, manifest)
	}
	return proposed, nil
}

func isHook(o chart.Object) bool {
	return o.GetAnnotations()[object.HelmHookKey] != "" && o.Meta().Hook() != nil
}
