package generated

import (
	"maps"
	"slices"
)

// run is one run of the templates.
type run struct {
	*tape
	objects []Object
	bySlot  map[string]Object
}

// spot is one field of a run. Its field is "" for a difference that is not one of a value, such as a missing key.
type spot struct{ slot, field string }

// changes has the spots at which another run differs from a first one, each with its text in that other run.
type changes map[spot]string

func (p *pinning) changesBetween(base, other *run) changes {
	found := changes{}
	for _, o := range base.objects {
		twin, exists := other.bySlot[o.Slot]
		if !exists {
			found[spot{slot: o.Slot}] = ""
			continue
		}
		if twin.Content == o.Content {
			continue
		}
		theirs := p.fieldsOf(twin.Content)
		for field, text := range p.fieldsOf(o.Content) {
			if their, exists := theirs[field]; !exists {
				found[spot{slot: o.Slot}] = ""
			} else if their != text {
				found[spot{o.Slot, field}] = their
			}
		}
	}
	return found
}

// suspects are calls of which at least one lands in each of the spots. The spots are nil while that is not known.
type suspects struct {
	calls []int
	spots changes
}

// ways is the number of parts into which suspects are split.
const ways = 4

// trace returns what changes when each of these calls alone returns another value. It splits the calls again and again.
// Suspects that share no spot are split in the same runs, so a thousand calls with a spot each take some twenty runs.
func (p *pinning) trace(base *run, calls []int, runVarying func(map[int]bool) (*run, error)) (map[int]changes, error) {
	traced := map[int]changes{}
	for open := []suspects{{calls: calls}}; len(open) > 0; {
		var batch []suspects
		batch, open = takeDisjoint(open)
		for part := range ways {
			varying := map[int]bool{}
			for _, s := range batch {
				for _, index := range s.part(part) {
					varying[index] = true
				}
			}
			if len(varying) == 0 {
				continue
			}
			varied, err := runVarying(varying)
			if err != nil {
				return nil, err
			}
			changed := p.changesBetween(base, varied)
			for _, s := range batch {
				switch next := (suspects{calls: s.part(part), spots: s.within(changed)}); {
				case len(next.calls) == 0 || len(next.spots) == 0:
				case len(next.calls) == 1:
					traced[next.calls[0]] = next.spots
				default:
					open = append(open, next)
				}
			}
		}
	}
	return traced, nil
}

func (s suspects) part(number int) []int {
	return s.calls[len(s.calls)*number/ways : len(s.calls)*(number+1)/ways]
}

func (s suspects) within(changed changes) changes {
	if s.spots == nil {
		return changed
	}
	own := changes{}
	for at := range s.spots {
		if text, isChanged := changed[at]; isChanged {
			own[at] = text
		}
	}
	return own
}

// takeDisjoint returns suspects that share no spot, and the rest.
func takeDisjoint(all []suspects) (taken, rest []suspects) {
	used := changes{}
	isUsed := func(at spot) bool {
		_, found := used[at]
		return found
	}
	for _, s := range all {
		if slices.ContainsFunc(slices.Collect(maps.Keys(s.spots)), isUsed) {
			rest = append(rest, s)
			continue
		}
		maps.Copy(used, s.spots)
		taken = append(taken, s)
	}
	return taken, rest
}
