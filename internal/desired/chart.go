package desired

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"github.com/trueup-gitops/trueup/internal/chart"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/render"
)

// openChart is a chart that has been read. Rendering it takes the cluster.
type openChart struct {
	*chart.Chart
	values   chart.Values
	options  render.Options
	warnings []string
}

// read fills in a rendering from the files of its revision.
func (s *Source) read(ctx context.Context, options render.Options, into *rendering) (err error) {
	isChart := options.IsChart()
	switch {
	case !isChart && len(s.Chart.ValuesFiles)+len(s.Chart.Set) > 0:
		return fmt.Errorf("--values and --set are for a chart, and --path %s has no Chart.yaml, or a kustomization beside it", options.Path)
	case !isChart:
		into.result, err = render.Render(ctx, options)
		into.inputs = s.digestOfInputs(options, into.result.Inputs)
		return s.unlessEmpty(into.result, err)
	case len(options.Vars) > 0:
		return errors.New("--var is not for a chart; use --set")
	}
	opened := &openChart{options: options}
	if opened.Chart, err = chart.Open(ctx, options, s.Dependencies); err != nil {
		return err
	}
	if opened.values, opened.warnings, err = s.Chart.Values(options); err != nil {
		return err
	}
	opened.options.Files = nil // The chart has been read, and the files are about to be closed.
	into.chart = opened
	into.inputs = s.digestOfInputs(options, opened.Digest(), opened.values.Tree, s.Chart.ReleaseName)
	return nil
}

// digestOfInputs covers what was read, and the flags that shape every rendering.
func (s *Source) digestOfInputs(options render.Options, read ...any) string {
	vars := map[string]string{} // No variables must give one digest, whether the map is nil or empty.
	maps.Copy(vars, options.Vars)
	return object.Digest([]any{options.Start(), vars, s.Namespace, read})
}

func (s *Source) unlessEmpty(result render.Result, err error) error {
	if err == nil && len(result.Manifests) == 0 && !s.AllowEmpty {
		return errEmpty(result.Damage)
	}
	return err
}

// renderChart renders a revision's chart, once. It is always an installation, so that a second run changes nothing.
func (s *Source) renderChart(ctx context.Context, r *rendering) error {
	if r.chart == nil {
		return nil
	}
	release := chart.Release{Name: s.Chart.ReleaseName, Namespace: s.Namespace}
	objects, lookedUp, err := r.chart.Render(ctx, s.Planner.Cluster, release, r.chart.values)
	if err != nil {
		return err
	}
	result, err := r.chart.Manifests(objects, r.chart.options)
	if err := s.unlessEmpty(result, err); err != nil {
		return err
	}
	result.Warnings = append(result.Warnings, r.chart.warnings...)
	r.result = result
	r.lookedUp = lookedUp
	r.chart = nil
	return nil
}
