package desired

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/trueup-gitops/trueup/internal/chart"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
)

// HelmRelease is what Helm has on record of a release that a set is to take over.
type HelmRelease struct {
	Revision int
	Objects  []object.ID
	Values   map[string]any
}

// renderFirst renders the chart of a set that has no inventory. That is an installation, or the next upgrade of Helm's release.
func (s *Source) renderFirst(ctx context.Context, c *openChart, renderAs func(inventory.Release) (*chartRendering, error)) (*chartRendering, error) {
	var found *HelmRelease
	var err error
	if s.FindRelease != nil {
		if found, err = s.FindRelease(ctx); err != nil {
			return nil, err
		}
	}
	if found == nil {
		return renderAs(inventory.Release{Number: 1})
	}
	made, err := renderAs(inventory.Release{Number: found.Revision + 1, Upgrade: true})
	if err == nil {
		made.result.Warnings = append(found.warnings(made, c.values), made.result.Warnings...)
	}
	return made, err
}

// mostNamed is how many objects or values a warning names.
const mostNamed = 30

func named(names []string) string {
	if len(names) > mostNamed {
		names = append(names[:mostNamed], fmt.Sprint(len(names)-mostNamed, " more"))
	}
	return strings.Join(names, ", ")
}

func (h *HelmRelease) warnings(made *chartRendering, values chart.Values) (warnings []string) {
	rendered := map[object.ID]bool{}
	for _, m := range made.result.Manifests {
		rendered[made.as.Locate(m.ID)] = true
	}
	var left []string
	for _, id := range h.Objects {
		if !rendered[made.as.Locate(id)] {
			left = append(left, id.Kind+"/"+id.Name)
		}
	}
	slices.Sort(left)
	if len(left) > 0 {
		warnings = append(warnings, fmt.Sprintf("the Helm release %s has objects that the chart does not render now, and that stay outside the set: %s",
			made.as.Name, named(left)))
	}
	if paths := differingValues("", h.Values, values.Tree); len(paths) > 0 {
		warnings = append(warnings, fmt.Sprintf("the values differ from those of the Helm release %s at %s; see helm get values %[1]s -n %[3]s",
			made.as.Name, named(paths), made.as.Namespace))
	}
	return warnings
}

// differingValues names the paths at which two trees of values differ, to the second level, as a deeper key may be secret.
func differingValues(above string, ours, theirs map[string]any) (paths []string) {
	keys := slices.Concat(slices.Collect(maps.Keys(ours)), slices.Collect(maps.Keys(theirs)))
	slices.Sort(keys)
	for _, key := range slices.Compact(keys) {
		our, weHaveMap := ours[key].(map[string]any)
		their, theyHaveMap := theirs[key].(map[string]any)
		switch {
		case field.Equal(ours[key], theirs[key]):
		case above == "" && weHaveMap && theyHaveMap:
			paths = append(paths, differingValues(key+".", our, their)...)
		default:
			paths = append(paths, above+key)
		}
	}
	return paths
}
