package generated

import (
	"fmt"
	"slices"
	"strings"

	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
)

// choice is the values for the calls of a run. A call that has none gets a new one.
type choice struct {
	values   map[int]Value
	landings map[int][]landing
	// unrecovered has the calls that have no value, though a live object may hold one.
	unrecovered map[int]bool
	unused      []Value
}

func (p *pinning) choose(base *run) (choice, error) {
	all := make([]int, len(base.calls))
	for index := range all {
		all[index] = index
	}
	traced, err := p.trace(base, all, func(varying map[int]bool) (*run, error) { return p.run(p.varying(base, varying, true)) })
	if err != nil {
		return choice{}, err
	}
	c := choice{values: map[int]Value{}, landings: p.landingsOf(base, traced), unrecovered: map[int]bool{}}
	calls := make([]Value, len(all))
	for index := range all {
		calls[index] = Value{Func: base.calls[index].name, Args: base.calls[index].digest(), Places: placesOf(c.landings[index])}
	}
	lasts := func(value Value) bool { return p.lasts(value.Release) }
	current := list.Where(p.Record.Values, lasts)
	recorded := slices.Concat(current, list.Where(p.Record.Unused, lasts))
	matched := match(calls, recorded, len(current))
	for _, index := range all {
		if from, found := matched[index]; found {
			c.values[index] = recorded[from]
		}
		p.reconsider(base, index, c)
	}
	p.renewChecksums(base, c)
	c.markUncheckable()
	used := map[int]bool{}
	for _, from := range matched {
		used[from] = true
	}
	if err := checkUnambiguous(calls, current, matched, used); err != nil && !slices.ContainsFunc(base.objects, p.regeneratesObject) {
		return c, err
	}
	for index, value := range recorded {
		if !used[index] && len(value.Places) > 0 && !value.StandIn && !value.landsIn(p.Regenerate) {
			c.unused = append(c.unused, value)
		}
	}
	return c, nil
}

// checkUnambiguous fails if a field would both lose a value and get a new one. The new one may be in the place of the old.
func checkUnambiguous(calls, recorded []Value, matched map[int]int, used map[int]bool) error {
	losing := map[mentionKey]bool{}
	keyOf := func(m *mention) mentionKey {
		return mentionKey{m.family, Place{Object: m.place.Object, Field: m.place.Field}}
	}
	for _, m := range mentionsOf(recorded, false) {
		losing[keyOf(m)] = losing[keyOf(m)] || !used[m.index]
	}
	for _, m := range mentionsOf(calls, false) {
		if _, found := matched[m.index]; !found && losing[keyOf(m)] {
			id := m.place.Object
			return fmt.Errorf("%s/%s: %s both loses and gains generated values, so it is not clear which is which; "+
				"remove in one change and add in the next, or have all made anew with %s", id.Kind, id.Name, m.place.Field, regenerateFlag(id))
		}
	}
	return nil
}

func (p *pinning) regeneratesObject(o Object) bool { return p.Regenerate(o.ID) }

// reconsider drops a call's recorded value if a new one is asked for, and takes the live one where that counts.
func (p *pinning) reconsider(base *run, index int, c choice) {
	landings := c.landings[index]
	if p.regenerates(base, landings) {
		delete(c.values, index)
		return
	}
	known, isRecorded := c.values[index]
	if isRecorded {
		landings = list.Where(landings, func(l landing) bool { return p.Trust(base.bySlot[l.slot].ID) == LiveFirst })
	}
	liveText := func(l landing) string { return p.liveText(base, l) }
	value, recovered := recoverValue(base.values[index], landings, liveText)
	switch {
	case recovered && value.Text != known.Text:
		value.Args = unchecked
		c.values[index] = value
	case !isRecorded:
		// Half of a certificate's pair is of no use, so that is made anew.
		showsCertificate := base.calls[index].family().isCertificate() && slices.ContainsFunc(landings, func(l landing) bool { return l.spelling != nil })
		c.unrecovered[index] = !showsCertificate && slices.ContainsFunc(landings, func(l landing) bool { return liveText(l) != "" })
	}
}

func (p *pinning) regenerates(base *run, landings []landing) bool {
	return slices.ContainsFunc(landings, func(l landing) bool { return !l.place.Checksum && p.Regenerate(base.bySlot[l.slot].ID) })
}

// renewChecksums has Pods restart for a value that is made anew. A checksum is mostly taken of another run of the Secret's
// template, which makes the same calls again, and so has values of its own.
func (p *pinning) renewChecksums(base *run, c choice) {
	renewed := map[string]bool{}
	for index, landings := range c.landings {
		if p.regenerates(base, landings) {
			renewed[base.calls[index].digest()] = true
		}
	}
	for index, landings := range c.landings {
		if renewed[base.calls[index].digest()] && !slices.ContainsFunc(landings, func(l landing) bool { return !l.place.Checksum }) {
			delete(c.values, index)
			delete(c.unrecovered, index)
		}
	}
}

// liveText returns a landing's field as the cluster has it, if that may be trusted.
func (p *pinning) liveText(r *run, l landing) string {
	o := r.bySlot[l.slot]
	if p.Trust(o.ID) == RecordOnly {
		return ""
	}
	if strings.Contains(l.place.Object.Name, "*") && !object.RunsOnce(o.ID.GroupKind()) {
		if o.ID.Name = p.LiveName(l.place.Object); o.ID.Name == "" {
			return ""
		}
	} else if l.field == NameField {
		return ""
	}
	if live := p.Live(o); live != nil {
		return p.fieldsOf(live)[l.field]
	}
	return ""
}

// markUncheckable finds the recovered values that are made from one that no object shows, as a hash is from its password.
func (c choice) markUncheckable() {
	hidden := map[spot]bool{}
	for index, landings := range c.landings {
		if c.unrecovered[index] && !slices.ContainsFunc(landings, func(l landing) bool { return l.spelling != nil }) {
			for _, l := range landings {
				hidden[l.spot] = true
			}
		}
	}
	for index, value := range c.values {
		if value.Args == unchecked && slices.ContainsFunc(c.landings[index], func(l landing) bool { return l.spelling != nil && hidden[l.spot] }) {
			value.Args = uncheckable
			c.values[index] = value
		}
	}
}
