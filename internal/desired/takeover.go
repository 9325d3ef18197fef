package desired

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/trueup-gitops/trueup/internal/apply"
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

// Adoption is how a set takes a chart over from Helm.
type Adoption struct {
	// FindRelease returns nil if Helm has no such release.
	FindRelease func(context.Context) (*HelmRelease, error)
	// Planner overrides Helm's fields too. Else those would stay when the chart drops them.
	Planner *apply.Planner
}

// renderFirst renders the chart of a set that has no inventory. That is an installation, or the next upgrade of Helm's release.
func (s *Source) renderFirst(ctx context.Context, c *openChart, h *history) (*chartRendering, error) {
	var found *HelmRelease
	var err error
	if s.Adoption != nil {
		if found, err = s.Adoption.FindRelease(ctx); err != nil {
			return nil, err
		}
	}
	if found == nil {
		return s.renderAs(ctx, c, inventory.Release{Number: 1}, h)
	}
	h.Inherited = found.Objects
	release := inventory.Release{Number: found.Revision + 1, Upgrade: true}
	if len(differingValues("", found.Values, c.values.Tree)) > 0 {
		asDeployed := *c
		asDeployed.values = chart.Values{Tree: found.Values}
		s.recoverBy(ctx, &asDeployed, release, h)
	}
	made, err := s.renderAs(ctx, c, release, h)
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
