package helm

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/trueup-gitops/trueup/internal/chart"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/secrecy"
)

// Current is the version of a release that the next upgrade starts from: the last that was deployed, or else the
// one that failed.
type Current struct {
	Manifests               []*object.Manifest
	ChartName, ChartVersion string

	at     place
	record record
	// newest may be a later version, and serverSide is how that was applied.
	newest     version
	serverSide bool
}

// Current returns nil if the release has no record. Its objects are sensitive if they repeat one of secrets.
func (s *Spec) Current(ctx context.Context, client *cluster.Client, secrets []string) (*Current, error) {
	at := place{s.GetStorageNamespace(), s.ReleaseName()}
	if latest := s.Status.History.Latest(); latest != nil {
		at = place{cmp.Or(s.Status.StorageNamespace, at.namespace), latest.Name}
	}
	all, err := at.versions(ctx, client)
	if err != nil || len(all) == 0 {
		return nil, err
	}
	number := cmp.Or(all.lastDeployed().number, all.newest().number)
	stored, err := readRecord(ctx, client, at.secret(number))
	newest := stored
	if err == nil && number != all.newest().number {
		newest, err = readRecord(ctx, client, at.secret(all.newest().number))
	}
	if err != nil {
		return nil, err
	}
	c := &Current{
		ChartName: stored.Chart.Metadata.Name, ChartVersion: stored.Chart.Metadata.Version,
		at: at, record: stored, newest: all.newest(), serverSide: newest.serverSide(),
	}
	if c.Manifests, err = stored.manifests(at.name, false); err != nil {
		return nil, err
	}
	for _, m := range c.Manifests {
		m.Secrecy = m.Or(secrecy.Judge(m.Object(), secrets))
	}
	return c, nil
}

// Namespace returns the namespace for the objects that name none.
func (c *Current) Namespace() string { return c.record.Namespace }

// IsDeployed reports whether it is the newest version, and has been deployed in full.
func (c *Current) IsDeployed() bool { return c.newest.status == deployed }

// IsUninstalled reports whether only the release's history is left.
func (c *Current) IsUninstalled() bool { return c.newest.status == uninstalled }

// IsStoredAs reports whether the spec's release has the same records.
func (c *Current) IsStoredAs(s *Spec) bool {
	return c.at == place{s.GetStorageNamespace(), s.ReleaseName()}
}

// WhyReinstalled says what makes helm-controller uninstall the release before it deploys a spec and its chart, or "".
func (c *Current) WhyReinstalled(s *Spec, chartName string) string {
	switch {
	case !c.IsStoredAs(s) || c.record.Namespace != s.GetReleaseNamespace():
		return "its name or a namespace changes"
	case chartName != c.ChartName && s.GetUpgrade().GetChartNameChangeStrategy() == helmv2.ChartNameChangeStrategyReinstall:
		return fmt.Sprintf("its chart's name changes from %s to %s", c.ChartName, chartName)
	}
	return ""
}

// HasValues reports whether the release was made with these values.
func (c *Current) HasValues(values chart.Values) bool {
	return len(c.record.Values)+len(values.Tree) == 0 || object.Digest(c.record.Values) == object.Digest(values.Tree)
}

// Values returns the values that the release was made with.
func (c *Current) Values() map[string]any { return c.record.Values }

// Chart returns the name, the version, the default values and the files of the release's chart.
func (c *Current) Chart() []any {
	content := []any{c.ChartName, c.ChartVersion, c.record.Chart.Metadata.AppVersion, c.record.Chart.Values}
	for _, file := range slices.Concat(c.record.Chart.Templates, c.record.Chart.Files) {
		content = append(content, string(file.Data))
	}
	return content
}

// HasContent reports whether the release was made with the files of a chart, as far as the record tells. The record
// has no subcharts.
func (c *Current) HasContent(other *chart.Chart) bool {
	stored := map[string][]byte{}
	for _, file := range slices.Concat(c.record.Chart.Templates, c.record.Chart.Files) {
		stored[file.Name] = file.Data
	}
	return other.Matches(stored, c.record.Chart.Values)
}

// UninstallHooks returns the hooks that an uninstall would run.
func (c *Current) UninstallHooks(s *Spec) []*object.Manifest {
	if s.GetUninstall().DisableHooks {
		return nil
	}
	var hooks []chart.Object
	for _, hook := range c.record.Hooks {
		made, _ := chart.Parse(hook.Manifest) // Helm has read it.
		for _, o := range made {
			o.Sensitive = true // The values that it was made with are not known.
			if hasEvent(o, "pre-delete", "post-delete") {
				hooks = append(hooks, o)
			}
		}
	}
	manifests, _ := asSent(hooks, c.at.name, c.record.Namespace) // They were decoded from JSON.
	return manifests
}
