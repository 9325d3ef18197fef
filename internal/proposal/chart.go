package proposal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/chart"
	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/helm"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/render"
	"github.com/trueup-gitops/trueup/internal/tree"
	"github.com/trueup-gitops/trueup/internal/web"
	"github.com/trueup-gitops/trueup/sources"
)

// wantedChart is a HelmRelease's chart, by spec.chart or spec.chartRef.
type wantedChart struct {
	// definedBy is the HelmChart that a chartRef names.
	definedBy, source object.ID
	// name is the chart's path if the source is no Helm repository, and "" if the source is the chart itself.
	name, version string
	// byRevision is set if each revision of the source is a new version.
	byRevision         bool
	valuesFiles        []string
	ignoreMissingFiles bool
}

func sourceID(kind, namespace, name string) object.ID {
	return object.ID{Group: gotk.SourceGroup, Kind: kind, Namespace: namespace, Name: name}
}

func (p *preview) chartOf(ctx context.Context, spec *helm.Spec) (wantedChart, error) {
	ref, template := spec.Spec.ChartRef, spec.Spec.Chart
	switch {
	case ref == nil && template == nil:
		return wantedChart{}, fluxFault{errors.New("it has neither spec.chart nor spec.chartRef")}
	case ref != nil && template != nil:
		return wantedChart{}, fluxFault{errors.New("it has both spec.chart and spec.chartRef")}
	case ref == nil:
		t := template.Spec
		return wantedChart{
			source: sourceID(t.SourceRef.Kind, template.GetNamespace(spec.Namespace), t.SourceRef.Name), name: t.Chart, version: cmp.Or(t.Version, "*"),
			byRevision: t.ReconcileStrategy == "Revision", valuesFiles: t.ValuesFiles, ignoreMissingFiles: t.IgnoreMissingValuesFiles,
		}, nil
	case ref.Kind != "HelmChart":
		return wantedChart{source: sourceID(ref.Kind, cmp.Or(ref.Namespace, spec.Namespace), ref.Name), byRevision: true}, nil
	}
	wanted := wantedChart{definedBy: sourceID(ref.Kind, cmp.Or(ref.Namespace, spec.Namespace), ref.Name)}
	u, _, err := gotk.Reader(p.after).Required(ctx, wanted.definedBy)
	if err != nil {
		return wanted, err
	}
	wanted.source = sourceID(object.StringAt(u, "spec", "sourceRef", "kind"), u.GetNamespace(), object.StringAt(u, "spec", "sourceRef", "name"))
	wanted.name = object.StringAt(u, "spec", "chart")
	wanted.version = cmp.Or(object.StringAt(u, "spec", "version"), "*")
	wanted.byRevision = object.StringAt(u, "spec", "reconcileStrategy") == "Revision"
	wanted.valuesFiles, _, _ = unstructured.NestedStringSlice(u.Object, "spec", "valuesFiles")
	wanted.ignoreMissingFiles = object.BoolAt(u, "spec", "ignoreMissingValuesFiles")
	return wanted, nil
}

// openChart returns the chart as source-controller would package it.
func (r *release) openChart(ctx context.Context) (*chart.Chart, error) {
	from, err := r.chartFolder(ctx)
	if err != nil {
		return nil, err
	}
	c, err := r.chartIn(ctx, from)
	if err != nil {
		return nil, err
	}
	return c, r.addBuildToVersion(ctx, c, from)
}

// packagedChart returns the chart that the release was made with, if the source has that at the revision that Flux has.
func (r *release) packagedChart(ctx context.Context) (*chart.Chart, error) {
	if from, err := r.folders.deployed(ctx, r.wanted.source); err == nil {
		if c, err := r.chartIn(ctx, from); err == nil && r.current.HasContent(c) {
			c.Version = r.current.ChartVersion
			return c, nil
		}
	}
	return nil, errors.New("it would be upgraded with the chart that Flux has, and not the one in the source")
}

func (r *release) chartIn(ctx context.Context, from *folder) (*chart.Chart, error) {
	from.Lock()
	defer from.Unlock()
	source := render.Options{Files: os.DirFS(from.dir)}
	if r.wanted.source.Kind != helmRepository {
		source.Path = strings.TrimPrefix(path.Clean("/"+r.wanted.name), "/")
	}
	if entries, _ := os.ReadDir(from.dir); source.Path == "" && len(entries) == 1 && entries[0].IsDir() { // A package has a top folder.
		source.Path = entries[0].Name()
	}
	at := source
	if packed, err := source.Files.Open(source.Start()); err == nil {
		defer packed.Close()
		if info, err := packed.Stat(); err == nil && !info.IsDir() {
			unpacked := tree.NewWriter(r.MaxSize, r.ScratchDir)
			defer unpacked.Files.Close()
			if err := unpacked.Chart(packed); err != nil {
				return nil, fluxFault{fmt.Errorf("%s: %w", source.Path, err)}
			}
			at = render.Options{Files: unpacked.Files}
		}
	}
	c, err := chart.Open(ctx, at, chart.Dependencies{Source: r.dependency, ScratchDir: r.ScratchDir, AsFlux: true})
	switch {
	case err == nil:
		return c, r.mergeValuesFiles(c, source)
	case ctx.Err() != nil, errors.Is(err, chart.ErrFetch) && !errors.As(err, new(web.NoMatch)):
		return nil, err
	}
	return nil, from.blame(err)
}

// addBuildToVersion adds what Flux adds to a chart's version: its source's revision, and the generation of its HelmChart.
func (r *release) addBuildToVersion(ctx context.Context, c *chart.Chart, from *folder) error {
	var build []string
	switch kind := r.wanted.source.Kind; {
	case kind == ociRepository && !from.fitsTag(c.Version):
		return fluxFault{fmt.Errorf("the artifact %s holds version %s of the chart, which Flux refuses; correct the tag", from.revision, c.Version)}
	case kind == ociRepository && r.helmer.Gate("DisableChartDigestTracking", false):
	case r.wanted.byRevision && kind != helmRepository:
		build = append(build, from.shortRevision())
	}
	if files := r.wanted.valuesFiles; len(files) > 1 || (len(files) == 1 && path.Clean(files[0]) != "values.yaml") {
		build = append(build, r.chartGeneration(ctx))
	}
	if len(build) > 0 {
		base, _, _ := strings.Cut(c.Version, "+")
		c.Version = base + "+" + strings.Join(build, ".")
	}
	return nil
}

// chartGeneration returns the generation that the release's HelmChart would have.
func (r *release) chartGeneration(ctx context.Context) string {
	var generation int64
	if r.current != nil { // The HelmChart may be out of reach.
		_, build, _ := strings.Cut(r.current.ChartVersion, "+")
		generation, _ = strconv.ParseInt(build[strings.LastIndex(build, ".")+1:], 10, 64)
	}
	if u, _, _ := r.before(ctx, r.helmChart()); u != nil {
		generation = u.GetGeneration()
	}
	if !r.keepsPackage() || r.changes(ctx, r.wanted.definedBy) {
		generation++
	}
	return fmt.Sprint(generation)
}

// helmChart names the HelmChart that the release has today, if any.
func (r *release) helmChart() object.ID {
	if r.was == nil {
		return r.wanted.definedBy
	}
	namespace, name, _ := strings.Cut(r.was.Status.HelmChart, "/")
	return cmp.Or(r.wanted.definedBy, sourceID("HelmChart", namespace, name))
}

// keepsPackage reports whether the chart is asked for as before, so that source-controller packages a version only once.
func (r *release) keepsPackage() bool {
	asked := func(s *helm.Spec) string {
		if s.Spec.Chart == nil {
			return object.Digest(s.Spec.ChartRef)
		}
		return object.Digest([]any{s.Spec.Chart.Spec, s.Spec.Chart.GetInterval(s.Spec.Interval)})
	}
	return r.was != nil && asked(r.was) == asked(r.will)
}

func (r *release) chartFolder(ctx context.Context) (*folder, error) {
	secret := r.isSensitive(r.id) || r.isSensitive(r.wanted.definedBy)
	if r.wanted.source.Kind != helmRepository {
		return r.folders.of(ctx, r.wanted.source, secret)
	}
	if r.keepsChart(ctx) { // The pull request does not cause an upgrade to a newer version within the range.
		return r.folders.ofChart(ctx, r.wanted.source, r.wanted.name, r.current.ChartVersion, r.helmChart(), secret)
	}
	return r.folders.ofChart(ctx, r.wanted.source, r.wanted.name, r.wanted.version, object.ID{}, secret)
}

func (r *release) keepsChart(ctx context.Context) bool {
	if r.current == nil || !r.current.IsDeployed() || len(r.wanted.valuesFiles) > 0 || !r.keepsPackage() {
		return false
	}
	// After a rollback the deployed version is not the one that Flux has.
	attempted := cmp.Or(r.was.Status.LastAttemptedRevision, r.current.ChartVersion)
	return attempted == r.current.ChartVersion && !r.changes(ctx, r.wanted.source) && !r.changes(ctx, r.wanted.definedBy)
}

// dependency fetches with no credentials, as the chart alone names the repository.
func (r *release) dependency(repository, name, version string) (sources.Source, error) {
	return sources.New(sources.Options{URL: repository, Chart: name, SemVer: version, Auth: map[string]string{}, MaxSize: r.MaxSize})
}

func (r *release) mergeValuesFiles(c *chart.Chart, at render.Options) error {
	if len(r.wanted.valuesFiles) == 0 {
		return nil
	}
	within := ""
	if r.wanted.source.Kind == helmRepository {
		within = at.Path
	}
	var defaults chart.Values
	for _, name := range r.wanted.valuesFiles {
		text, err := at.ReadText(path.Join(within, name))
		if errors.Is(err, fs.ErrNotExist) && r.wanted.ignoreMissingFiles {
			continue
		}
		if err == nil {
			err = defaults.Merge(name, text, at.Keys)
		}
		if err != nil {
			return fluxFault{fmt.Errorf("valuesFiles: %w", err)}
		}
	}
	if len(defaults.Tree) == 0 { // Flux then leaves the chart's own.
		return nil
	}
	return c.SetDefaults(defaults)
}
