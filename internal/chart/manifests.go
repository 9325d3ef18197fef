package chart

import (
	"errors"
	"fmt"
	"slices"

	releaseutil "helm.sh/helm/v4/pkg/release/v1/util"

	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/render"
)

// HookOrder is the order of kinds in which Helm runs the hooks of one weight and name.
var HookOrder = []string(releaseutil.InstallOrder)

// Manifests makes a source's manifests of a rendering. It completes the rendering's Memory and Kept.
func (r *Rendered) Manifests(release Release, options render.Options, aliases map[string]string, crds CRDPolicy) (render.Result, error) {
	result := render.Result{Warnings: r.Warnings}
	var faults []error
	var all []*object.Manifest
	for _, o := range r.Objects {
		if hook := o.Meta().Hook(); o.Meta().IdleHook() != "" && hook.Helm {
			r.Kept[release.Locate(object.IDOf(o.Unstructured))] = "kept, as the chart now has it as a hook for " + hook.Events
			continue
		}
		manifest, warnings, err := options.Object(o.Unstructured, o.File, o.Secrecy)
		result.Warnings = append(result.Warnings, warnings...)
		if manifest == nil {
			faults = append(faults, err)
			continue
		}
		manifest.Unforeseeable = o.Unforeseeable
		manifest.InChartCRDs = o.InCRDs
		manifest.NeverPruned = o.InCRDs
		manifest.CreateOnly = o.InCRDs && crds != UpdateCRDs
		r.alias(manifest, o.FormerDigest, aliases)
		all = append(all, manifest)
	}
	byID := map[object.ID][]*object.Manifest{}
	for _, m := range all {
		byID[release.Locate(m.ID)] = append(byID[release.Locate(m.ID)], m)
	}
	for _, m := range all {
		if twins := byID[release.Locate(m.ID)]; twins[0] == m {
			chosen, warning, err := oneOf(twins, release)
			result.Manifests = append(result.Manifests, chosen)
			result.Warnings = append(result.Warnings, warning...)
			faults = append(faults, err)
		}
	}
	return result, errors.Join(faults...)
}

// alias gives a manifest the digest that the inventory has had for it, for as long as the manifest stays the same.
func (r *Rendered) alias(manifest *object.Manifest, former string, aliases map[string]string) {
	if former == "" {
		former = aliases[manifest.Digest]
	}
	if former == "" {
		return
	}
	if r.Memory.Aliases == nil {
		r.Memory.Aliases = map[string]string{}
	}
	r.Memory.Aliases[manifest.Digest] = former
	manifest.Digest = former
}

// oneOf returns the manifest that counts, of those that a chart has for one object. Under Helm the last one wins.
func oneOf(twins []*object.Manifest, release Release) (chosen *object.Manifest, warnings []string, err error) {
	if len(twins) == 1 {
		return twins[0], nil, nil
	}
	phases := func(m *object.Manifest) []object.Phase { return m.Hook().PhasesOf(!release.Upgrade) }
	ordinary := list.Where(twins, func(m *object.Manifest) bool { return m.Hook() == nil })
	running := list.Where(twins, func(m *object.Manifest) bool { return m.Hook() != nil && len(phases(m)) > 0 })
	candidates := twins
	if len(ordinary) > 0 {
		candidates = ordinary
	} else if len(running) > 0 {
		candidates = running
	}
	chosen = candidates[len(candidates)-1]
	others := list.Where(candidates, func(m *object.Manifest) bool { return m.Digest != chosen.Digest && !m.InChartCRDs })
	if len(others) > 0 && len(ordinary)+len(running) > 0 {
		warnings = []string{fmt.Sprintf("%s: %s is also defined in %s; as in Helm, the last one counts", chosen.Origin, chosen.ID, others[0].Origin)}
	}
	for _, hook := range running {
		switch {
		case hook.Digest == chosen.Digest:
		case object.RunsOnce(hook.GroupKind()):
			err = fmt.Errorf("%s: %s is defined twice, also at %s, and both would have to run; give one another name", chosen.Origin, chosen.ID, hook.Origin)
		case len(ordinary) > 0 && slices.Contains(phases(hook), object.PreSync):
			chosen.Early = hook.Hook() // The hook stands in for the object, so that another hook can use it.
		}
	}
	return chosen, warnings, err
}
