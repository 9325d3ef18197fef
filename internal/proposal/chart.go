package proposal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/chart"
	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/helm"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/render"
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
	from, within, err := r.chartFolder(ctx)
	if err != nil {
		return nil, err
	}
	from.Lock()
	defer from.Unlock()
	at := render.Options{Files: os.DirFS(from.dir), Path: within}
	if entries, _ := os.ReadDir(from.dir); within == "" && len(entries) == 1 && entries[0].IsDir() { // A package has a top folder.
		at.Path = entries[0].Name()
	}
	c, err := chart.Open(ctx, at, chart.Dependencies{Source: r.dependency, ScratchDir: r.ScratchDir, Unpinned: true})
	if err != nil && from.lacksIncludes {
		return nil, err
	} else if err != nil {
		return nil, asFluxFault(ctx, err)
	}
	if r.wanted.byRevision && r.wanted.source.Kind != helmRepository {
		base, _, _ := strings.Cut(c.Version, "+")
		c.Version = base + "+" + from.shortRevision()
	}
	return c, r.mergeValuesFiles(c, at)
}

func (r *release) chartFolder(ctx context.Context) (from *folder, within string, err error) {
	secret := r.isSensitive(r.id) || r.isSensitive(r.wanted.definedBy)
	if r.wanted.source.Kind != helmRepository {
		from, err = r.folders.of(ctx, r.wanted.source, secret)
		return from, strings.TrimPrefix(path.Clean("/"+r.wanted.name), "/"), err
	}
	version, packaged := r.wanted.version, object.ID{}
	if r.keepsChart(ctx) {
		// The pull request does not cause an upgrade to a newer version within the range.
		version = r.deployed.ChartVersion
		namespace, name, _ := strings.Cut(r.was.Status.HelmChart, "/")
		packaged = cmp.Or(r.wanted.definedBy, sourceID("HelmChart", namespace, name))
	}
	from, err = r.folders.ofChart(ctx, r.wanted.source, r.wanted.name, version, packaged, secret)
	return from, "", err
}

func (r *release) keepsChart(ctx context.Context) bool {
	return r.was != nil && r.deployed != nil && len(r.wanted.valuesFiles) == 0 && !r.changes(ctx, r.wanted.source) && !r.changes(ctx, r.wanted.definedBy) &&
		object.Digest([]any{r.was.Spec.Chart, r.was.Spec.ChartRef}) == object.Digest([]any{r.will.Spec.Chart, r.will.Spec.ChartRef})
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
	// Flux adds the generation of its HelmChart to the version.
	sameChartSpec := r.was != nil && object.Digest(r.was.Spec.Chart) == object.Digest(r.will.Spec.Chart)
	if sameChartSpec && r.deployed != nil && strings.HasPrefix(r.deployed.ChartVersion, c.Version+"+") {
		c.Version = r.deployed.ChartVersion
	}
	return c.SetDefaults(defaults)
}
