package chart

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/trueup-gitops/trueup/internal/generated"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Many charts keep what they generate by looking up their own Secret. So what they render depends on what they rendered
// before. This file makes that stable, also when the Secret is deleted.

// pinReadingBack returns the run that counts.
func (r *rendering) pinReadingBack(input generated.Input) (pinned, error) {
	v := variant{assumed: r.assumedAnswers(), hides: r.regenerates}
	if len(r.Past.Regenerate) > 0 { // They may hold a checksum of the old value.
		input.Record.Swaps = list.Where(input.Record.Swaps, func(swap generated.Swap) bool { return swap.Release == 0 || swap.Field == generated.NameField })
	}
	run, err := r.pin(input, v)
	if err != nil && len(r.Past.Regenerate) > 0 && r.Release.Upgrade {
		return r.regenerateAsInstall(input, v)
	} else if err != nil {
		return run, err
	}
	if absent := r.assumedYetUnrendered(run); len(absent) > 0 { // The chart renders such an object only while it is missing.
		for _, id := range absent {
			v.assumed[id] = map[string]any{}
		}
		if run, err = r.pin(input, v); err != nil {
			return run, err
		}
	}
	if run.Record.Output != input.Record.Output || len(r.Past.Regenerate) > 0 {
		r.swapAsReadBack(input, &run)
	}
	return run, r.checkRegenerated(run.Record)
}

func (r *rendering) pin(input generated.Input, v variant) (pinned, error) {
	input.Render = r.templates(v)
	outcome, err := generated.Pin(input)
	return pinned{Outcome: outcome, variant: v}, err
}

// assumedAnswers has an object seem absent for as long as the revision lasts that first missed it, unless somebody has changed
// it since. And it has an object or a key that was deleted seem to be there, so that the same values return.
func (r *rendering) assumedAnswers() map[object.ID]map[string]any {
	assumed := map[object.ID]map[string]any{}
	for _, back := range r.Past.Memory.ReadBack {
		switch live := r.cluster.live("v1", back.ID); {
		case r.regenerates(back.ID):
		case back.AbsentIn == r.Release.Number && (live == nil || back.has(generated.DataOf(live))):
			assumed[back.ID] = map[string]any{}
		case live == nil && r.Past.Objects[back.ID]:
			assumed[back.ID] = back.asFound()
		case live != nil && r.Past.Objects[back.ID]:
			if completed, lacked := back.complete(live); lacked {
				assumed[back.ID] = completed
			}
		}
	}
	return assumed
}

func (r *rendering) assumedYetUnrendered(run pinned) (ids []object.ID) {
	for id, answer := range run.variant.assumed {
		isRendered := slices.ContainsFunc(run.Objects, func(o generated.Object) bool { return o.ID == id })
		if len(answer) > 0 && !isRendered && r.cluster.live("v1", id) == nil {
			ids = append(ids, id)
		}
	}
	return ids
}

// own returns the objects of a run that the chart reads back, in their final form.
func (r *rendering) own(run pinned) []generated.Object {
	return run.Record.Swapped(list.Where(run.Objects, func(o generated.Object) bool { return generated.HasDataKeys(o.ID) && r.cluster.named[o.ID] }))
}

// wasFound reports whether the run's lookup of an object had an answer.
func (r *rendering) wasFound(run pinned, id object.ID) bool {
	if answer, isAssumed := run.variant.assumed[id]; isAssumed {
		return len(answer) > 0
	}
	return !r.regenerates(id) && r.cluster.live("v1", id) != nil
}

// swapAsReadBack gives each generated field the text that it is going to have once the chart finds its own objects.
// Until then a helper that is included twice makes two passwords, and a checksum is that of neither.
func (r *rendering) swapAsReadBack(input generated.Input, run *pinned) {
	later := variant{assumed: maps.Clone(run.variant.assumed)}
	fills := false
	for _, o := range r.own(*run) {
		fills = fills || run.Record.LandsIn(o.ID)
		later.assumed[o.ID] = readBackOf(o).asFound()
	}
	if !fills {
		return
	}
	input.Record = run.Record
	input.Regenerate = func(object.ID) bool { return false }
	input.Trust = func(object.ID) generated.Trust { return generated.RecordOnly }
	// What these runs look up must not count, as the next rendering does without them.
	found, secrets := maps.Clone(r.cluster.found), maps.Clone(r.cluster.secrets)
	next, err := r.pin(input, later)
	r.cluster.found, r.cluster.secrets = found, secrets
	if err != nil { // The next upgrade is going to report it.
		r.cluster.failed = false
		return
	}
	fieldsOf := func(objects []generated.Object) map[object.ID]map[string]string {
		fields := map[object.ID]map[string]string{}
		for _, o := range objects {
			fields[o.ID] = generated.Fields(o.Content)
		}
		return fields
	}
	now, swapped, then := fieldsOf(run.Objects), fieldsOf(run.Record.Swapped(run.Objects)), fieldsOf(next.Record.Swapped(next.Objects))
	for _, value := range run.Record.Values {
		for _, at := range value.Places {
			from, to := now[at.Object][at.Field], then[at.Object][at.Field]
			if from != "" && to != "" && from != to && from == swapped[at.Object][at.Field] {
				swap := generated.Swap{Object: at.Object, Field: at.Field, From: []byte(from), To: []byte(to), Release: r.Release.Number}
				run.Record.Swaps = append(run.Record.Swaps, swap)
				swapped[at.Object][at.Field] = to
			}
		}
	}
}

func (r *rendering) readBack(run pinned) (all []ReadBack) {
	for _, o := range r.own(run) {
		back := readBackOf(o)
		if !r.wasFound(run, o.ID) {
			back.AbsentIn = r.Release.Number
		}
		all = append(all, back)
	}
	return all
}

func (r *rendering) versionsReadBack() map[object.ID]string {
	versions := map[object.ID]string{}
	for id := range r.cluster.named {
		if !generated.HasDataKeys(id) {
			continue
		}
		versions[id] = ""
		if live := r.cluster.live("v1", id); live != nil {
			versions[id] = live.GetResourceVersion()
		}
	}
	return versions
}

func (r *rendering) regenerates(id object.ID) bool {
	return slices.ContainsFunc(r.Past.Regenerate, func(address string) bool { return addresses(address, id) })
}

// addresses takes KIND/NAME, or KIND/NAMESPACE/NAME as reports have it.
func addresses(address string, id object.ID) bool {
	kind, rest, _ := strings.Cut(address, "/")
	return strings.EqualFold(kind, id.Kind) && (rest == id.Name || rest == id.Namespace+"/"+id.Name)
}

// regenerateAsInstall is for a chart that refuses an upgrade in which it misses its Secret. The new values come from the
// rendering of an installation, and the upgrade then finds them.
func (r *rendering) regenerateAsInstall(input generated.Input, v variant) (pinned, error) {
	install := v
	install.asInstall = true
	fresh, err := r.pin(input, install)
	if err != nil {
		return fresh, err
	}
	if err := r.checkRegenerated(fresh.Record); err != nil {
		return fresh, err
	}
	for _, o := range list.Where(r.own(fresh), func(o generated.Object) bool { return r.regenerates(o.ID) }) {
		v.assumed[o.ID] = readBackOf(o).asFound()
	}
	input.Record = fresh.Record
	input.Regenerate = func(object.ID) bool { return false }
	return r.pin(input, v)
}

func (r *rendering) checkRegenerated(record generated.Record) error {
	having := map[object.ID]bool{}
	var names []string
	for _, value := range record.Values {
		for _, place := range list.Where(value.Places, func(place generated.Place) bool { return !place.Checksum }) {
			having[place.Object] = true
			names = append(names, place.Object.Kind+"/"+place.Object.Name)
		}
	}
	for id := range r.cluster.named {
		if generated.HasDataKeys(id) && r.Past.Objects[id] && !r.regenerates(id) {
			names = append(names, id.Kind+"/"+id.Name)
		}
	}
	for _, address := range r.Past.Regenerate {
		if slices.ContainsFunc(slices.Collect(maps.Keys(having)), func(id object.ID) bool { return addresses(address, id) }) {
			continue
		}
		if len(names) == 0 {
			return fmt.Errorf("--regenerate %s: the chart generates no value; drop the flag", address)
		}
		return fmt.Errorf("--regenerate %s: the chart generates no value for that object; name one such as %s",
			address, object.Few(slices.Compact(slices.Sorted(slices.Values(names)))))
	}
	return nil
}
