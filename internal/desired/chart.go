package desired

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/trueup-gitops/trueup/internal/chart"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/render"
)

// openChart is a chart that has been read. Rendering it takes the cluster.
type openChart struct {
	*chart.Chart
	values   chart.Values
	options  render.Options
	warnings []string
	// last is its latest rendering, unless that has become outdated.
	last *chartRendering
}

// read fills in a rendering from the files of its revision.
func (s *Source) read(ctx context.Context, options render.Options, into *rendering) (err error) {
	isChart := options.IsChart()
	switch {
	case !isChart && s.Chart.FlagGiven() != "" && !s.SpareValues:
		return fmt.Errorf("%s is for a chart, and --path %s has no Chart.yaml, or a kustomization beside it", s.Chart.FlagGiven(), options.Path)
	case !isChart:
		into.result, err = render.Render(ctx, options)
		into.inputs = s.digestOfInputs(options, into.result.Inputs)
		return s.unlessEmpty(into.result, err)
	case s.SpareVars:
		options.Vars = nil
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
	into.origin.ReleaseName = s.Chart.ReleaseName
	into.origin.Chart = opened.Name
	into.origin.ChartVersion = opened.Version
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
	if err == nil && len(result.Manifests)+len(result.Unopened) == 0 && !s.AllowEmpty {
		return errEmpty(result.Damage)
	}
	return err
}

// valuesFiles says of each of the chart's values files whether it has content.
func (c *openChart) valuesFiles() map[string]bool {
	files := maps.Clone(c.Defaults)
	maps.Copy(files, c.values.Files)
	if len(files) == 0 {
		return nil // That is how the inventory reads it back.
	}
	return files
}

// checkValuesFiles refuses a values file that has lost its content. Of an empty one that the set has not had before, nothing
// shows whether it is meant. That is returned as damage, which forbids pruning.
func (c *openChart) checkValuesFiles(stored inventory.Release) (damage []object.Damage, err error) {
	files := c.valuesFiles()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		switch hadContent, known := stored.Values[name]; {
		case files[name]:
		case hadContent:
			return nil, fmt.Errorf("%s is empty, though it had values when the set was last deployed; restore it or, if that is meant, write {} in it", name)
		case !known:
			damage = append(damage, object.Damage{Name: name, Why: "is empty", Suspects: object.AnyKind})
		}
	}
	return damage, nil
}
