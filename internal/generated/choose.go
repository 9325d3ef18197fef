package generated

import (
	"slices"

	"github.com/trueup-gitops/trueup/internal/list"
)

// choice is the values for the calls of a run. A call that has none gets a new one.
type choice struct {
	values   map[int]Value
	landings map[int][]landing
	// doubtful has the calls that have no value, though a live object may hold one.
	doubtful map[int]bool
	unused   []Value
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
	c := choice{values: map[int]Value{}, landings: p.landingsOf(base, traced), doubtful: map[int]bool{}}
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
	for index, value := range recorded {
		if !used[index] && len(value.Places) > 0 && !value.StandIn && !value.landsIn(p.Regenerate) {
			c.unused = append(c.unused, value)
		}
	}
	return c, nil
}

// reconsider drops a call's recorded value if a new one is asked for, and takes the live one where that counts.
func (p *pinning) reconsider(base *run, index int, c choice) {
	landings := c.landings[index]
	if p.regenerates(base, landings) {
		delete(c.values, index)
		return
	}
	known, isRecorded := c.values[index]
	if isRecorded {
		landings = list.Where(landings, func(l landing) bool { return p.Trust(base.bySlot[l.slot].ID) == Always })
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
		c.doubtful[index] = !showsCertificate && slices.ContainsFunc(landings, func(l landing) bool { return liveText(l) != "" })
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
			delete(c.doubtful, index)
		}
	}
}

// liveText returns a landing's field as the cluster has it, if that may be trusted.
func (p *pinning) liveText(r *run, l landing) string {
	o := r.bySlot[l.slot]
	if l.field == NameField || p.Trust(o.ID) == Never {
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
		if c.doubtful[index] && !slices.ContainsFunc(landings, func(l landing) bool { return l.spelling != nil }) {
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
