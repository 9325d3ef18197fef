package chart

import (
	"maps"
	"slices"
	"strconv"

	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/generated"
	"github.com/trueup-gitops/trueup/internal/object"
)

// volatile returns, by slot, the JSON pointers of the values that Helm would make up anew. For an installation those
// include the values that the chart made up at first, and looks up now.
func (r *rendering) volatile(run pinned) (map[string][]string, error) {
	pointers := map[string][]string{}
	note := func(one, other []generated.Object) {
		twins := slotsOf(other)
		for _, o := range one {
			if twin, found := twins[o.Slot]; found && twin.Content != o.Content {
				all := slices.Concat(pointers[o.Slot], differences("", o.Content.Object, twin.Content.Object))
				pointers[o.Slot] = slices.Compact(slices.Sorted(slices.Values(all)))
			}
		}
	}
	if len(run.Record.Values) > 0 {
		varied, err := run.Record.Probe(r.templates(run.variant), true)
		if err != nil {
			return nil, err
		}
		note(run.Objects, varied)
	}
	if !r.Release.Upgrade || run.variant.asInstall {
		note(r.runsBeforeInstall(run))
	}
	return pointers, nil
}

// runsBeforeInstall returns two runs with other generated values, in which the chart finds none of its own objects.
// It returns none if the chart has not found any as it is, or would have other objects.
func (r *rendering) runsBeforeInstall(run pinned) (one, other []generated.Object) {
	before := variant{asInstall: true, formerEnds: run.variant.formerEnds, assumed: map[object.ID]map[string]any{}}
	for _, o := range run.Objects {
		if r.cluster.named[o.ID] && r.cluster.found[o.ID] {
			before.assumed[o.ID] = map[string]any{}
		}
	}
	if len(before.assumed) == 0 {
		return nil, nil
	}
	one, record, err := generated.Draw(r.templates(before))
	if err != nil || !slices.EqualFunc(run.Objects, one, func(a, b generated.Object) bool { return a.Slot == b.Slot && a.ID.Kind == b.ID.Kind }) {
		return nil, nil
	}
	other, _ = record.Probe(r.templates(before), true) // After an error it has no objects.
	return one, other
}

// differences returns the JSON pointers at which a and b differ. Lists are compared item by item, so that one random
// variable does not count for a whole container.
func differences(at string, a, b any) (pointers []string) {
	aFields, aIsMap := a.(map[string]any)
	bFields, bIsMap := b.(map[string]any)
	aItems, aIsList := a.([]any)
	bItems, bIsList := b.([]any)
	switch {
	case aIsMap && bIsMap:
		names := slices.AppendSeq(slices.Collect(maps.Keys(aFields)), maps.Keys(bFields))
		slices.Sort(names)
		for _, name := range slices.Compact(names) {
			pointers = append(pointers, differences(at+"/"+field.PointerEscape.Replace(name), aFields[name], bFields[name])...)
		}
	case aIsList && bIsList && len(aItems) == len(bItems):
		for i := range aItems {
			pointers = append(pointers, differences(at+"/"+strconv.Itoa(i), aItems[i], bItems[i])...)
		}
	case !field.Equal(a, b):
		pointers = []string{at}
	}
	return pointers
}
