package generated

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Swapped returns the objects with the record's swaps carried out. Each keeps the ID that it was rendered with.
func (r Record) Swapped(objects []Object) []Object {
	byObject := map[object.ID][]Swap{}
	for _, swap := range r.Swaps {
		byObject[swap.Object] = append(byObject[swap.Object], swap)
	}
	swapped := slices.Clone(objects)
	for i, o := range swapped {
		if len(byObject[o.ID]) == 0 {
			continue
		}
		swapped[i].Content = o.Content.DeepCopy()
		editFields(swapped[i].Content, func(field, text string) string {
			for _, swap := range list.Where(byObject[o.ID], func(swap Swap) bool { return swap.Field == field }) {
				text = strings.ReplaceAll(text, string(swap.From), string(swap.To))
			}
			return text
		})
	}
	return swapped
}

// swapsInForce returns the recorded swaps whose text the templates still render.
func (p *pinning) swapsInForce(final *run) []Swap {
	byID := map[object.ID]Object{}
	for _, o := range final.objects {
		byID[o.ID] = o
	}
	return list.Where(p.Record.Swaps, func(swap Swap) bool {
		o, exists := byID[swap.Object]
		return exists && p.lasts(swap.Release) && !p.Regenerate(o.ID) && strings.Contains(p.fieldsOf(o.Content)[swap.Field], string(swap.From))
	})
}

// swapStandIns keeps the live text wherever a stand-in lands. unrecovered has the calls whose value was neither on record nor
// recovered, though a live field may have it. Those become stand-ins if a field does.
func (p *pinning) swapStandIns(final *run, unrecovered map[int]bool, into *Record) error {
	var calls []int
	for index, value := range into.Values {
		if value.StandIn || unrecovered[index] {
			calls = append(calls, index)
		}
	}
	if len(calls) == 0 {
		return nil
	}
	// What is made from a stand-in has been recovered or recorded by itself, so it must not vary with it.
	traced, err := p.trace(final, calls, func(varying map[int]bool) (*run, error) { return p.run(p.varying(final, varying, false)) })
	if err != nil {
		return err
	}
	landings := p.landingsOf(final, traced)
	for _, checksums := range []bool{false, true} { // Whether a checksum stays depends on the other swaps.
		soFar := Outcome{Objects: final.objects, Record: *into, hashed: final.hashed}
		for _, index := range list.Where(calls, func(index int) bool { return unrecovered[index] }) {
			staying := list.Where(landings[index], func(l landing) bool {
				return l.place.Checksum == checksums && (!checksums || !p.CoversAChange(soFar, l.text()))
			})
			into.Swaps = append(into.Swaps, p.liveSwaps(final, staying, into.Values[index].Release)...)
		}
	}
	for _, index := range calls {
		if err := p.spreadSwaps(final, landings[index], unrecovered[index], &into.Values[index], into); err != nil {
			return err
		}
	}
	return nil
}

func (p *pinning) liveSwaps(final *run, landings []landing, release int) (swaps []Swap) {
	for _, l := range landings {
		if live := counterpart(l, p.liveText(final, l)); live != "" && l.text() != "" {
			swaps = append(swaps, Swap{Object: final.bySlot[l.slot].ID, Field: l.field, From: []byte(l.text()), To: []byte(live), Release: release})
		}
	}
	return swaps
}

// spreadSwaps gives every landing of a stand-in the live text that one of them has. It fails where that cannot be done.
func (p *pinning) spreadSwaps(final *run, landings []landing, unrecovered bool, value *Value, into *Record) error {
	var unswapped []landing
	for _, l := range landings {
		id := final.bySlot[l.slot].ID
		isOwn := func(swap Swap) bool {
			return swap.Object == id && swap.Field == l.field && string(swap.From) == l.text()
		}
		if !slices.ContainsFunc(into.Swaps, isOwn) {
			unswapped = append(unswapped, l)
		}
	}
	value.StandIn = value.StandIn || len(unswapped) < len(landings)
	known := slices.Concat(into.Swaps, p.Record.Swaps)
	for _, l := range unswapped {
		o := final.bySlot[l.slot]
		twin := slices.IndexFunc(known, func(swap Swap) bool { return string(swap.From) == l.text() })
		// A value is plainly new only if the field loses nothing. Else what it loses may be this very value.
		mayBeLive := func() bool {
			return losesWord(p.liveText(final, l), Fields(into.Swapped([]Object{o})[0].Content)[l.field])
		}
		switch {
		case twin >= 0 && value.StandIn:
			into.Swaps = append(into.Swaps, Swap{Object: o.ID, Field: l.field, From: known[twin].From, To: known[twin].To, Release: value.Release})
		case l.place.Checksum || isMetadata(l.field):
		case families[value.Func] != clock && (value.StandIn || (unrecovered && mayBeLive())):
			return fmt.Errorf("%s/%s: %s cannot be changed: the chart makes it from a generated value that is not on record, and cannot be read from "+
				"the live objects; give that value in --values, or have a new one made with %s", o.ID.Kind, o.ID.Name, l.field, regenerateFlag(o.ID))
		}
	}
	return nil
}

// CoversAChange reports whether a checksum, whose live value cannot be made again, must change. It must if a Secret or a
// ConfigMap that it covers differs from the live one. If it plainly covers none, it may cover any that has a generated value.
func (in Input) CoversAChange(outcome Outcome, checksum string) bool {
	holders := outcome.Record.Swapped(list.Where(outcome.Objects, func(o Object) bool { return HasDataKeys(o.ID) }))
	covered := list.Where(holders, func(o Object) bool {
		keys := slices.Collect(maps.Keys(DataOf(o.Content)))
		return len(keys) > 0 && !slices.ContainsFunc(keys, func(key string) bool { return !strings.Contains(outcome.hashed[checksum], key) })
	})
	if len(covered) == 0 {
		covered = list.Where(holders, func(o Object) bool { return outcome.Record.LandsIn(o.ID) })
	}
	return slices.ContainsFunc(covered, func(o Object) bool {
		live := in.Live(o)
		return live != nil && !maps.Equal(DataOf(o.Content), DataOf(live))
	})
}
