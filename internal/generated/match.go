package generated

import "github.com/trueup-gitops/trueup/internal/list"

// likeness returns what two mentions must share to be taken for the same, or false if it does not apply.
type likeness func(*mention) (shared mentionKey, applies bool)

type mentionKey struct {
	// sort is a family, or a generator with its arguments.
	sort  string
	place Place
}

// likenesses are tried in order, from the same text around a value to only the same field.
var likenesses = []likeness{
	func(c *mention) (mentionKey, bool) {
		return mentionKey{c.family, Place{Object: c.place.Object, Field: c.place.Field, Near: c.place.Near, Block: c.place.Block}}, true
	},
	func(c *mention) (mentionKey, bool) {
		return mentionKey{c.family, Place{Object: c.place.Object, Field: c.place.Field, Near: c.place.Near, Path: c.place.Path}}, c.place.Path != ""
	},
	func(c *mention) (mentionKey, bool) {
		return mentionKey{c.family, Place{Object: c.place.Object, Field: c.place.Field, Near: c.place.Near}}, c.place.Near != ""
	},
	func(c *mention) (mentionKey, bool) {
		return mentionKey{c.family, Place{Object: c.place.Object, Field: c.place.Field, Next: c.place.Next}}, c.place.Next != ""
	},
	// An argument of a container moves when another is put before it.
	func(c *mention) (mentionKey, bool) {
		return mentionKey{c.family, Place{Object: c.place.Object, Near: c.place.Near}}, c.place.Near != ""
	},
	func(c *mention) (mentionKey, bool) {
		return mentionKey{c.args, Place{Object: c.place.Object, Field: c.place.Field}}, c.args != ""
	},
	func(c *mention) (mentionKey, bool) {
		return mentionKey{c.family, Place{Object: c.place.Object, Field: c.place.Field}}, true
	},
}

// mention is one place of a value or of a call, which index names.
type mention struct {
	index        int
	family, args string
	place        Place
	paired       bool
}

func mentionsOf(values []Value, checksums bool) []*mention {
	var mentions []*mention
	for index, value := range values {
		for _, place := range value.Places {
			if place.Checksum == checksums {
				mentions = append(mentions, &mention{index: index, family: string(families[value.Func]), args: value.Args, place: place})
			}
		}
	}
	return mentions
}

// match returns, for each call that had one, the index of its recorded value. Calls are given as values with places.
// One value may go to several calls, as a chart may come to generate apart what it once shared.
// The recorded values from the index unused on were not in the last rendering. Such a value returns only to its own place, as
// a new user must not get the password of one who has left.
func match(calls, recorded []Value, unused int) map[int]int {
	matched := map[int]int{}
	for _, checksums := range []bool{false, true} {
		ours, theirs := mentionsOf(calls, checksums), mentionsOf(recorded, checksums)
		for rank, alike := range likenesses {
			candidates := groupMentions(list.Where(theirs, func(c *mention) bool { return c.index < unused || rank == 0 }), alike)
			pairs := map[*mention]*mention{}
			for key, group := range groupMentions(ours, alike) {
				// Unless the places are the very same, a different number of them leaves open which is which.
				for i := 0; i < min(len(group), len(candidates[key])) && (rank == 0 || len(group) == len(candidates[key])); i++ {
					pairs[group[i]] = candidates[key][i]
				}
			}
			for _, our := range list.Where(ours, func(c *mention) bool { return pairs[c] != nil }) {
				our.paired = true
				pairs[our].paired = true
				if _, known := matched[our.index]; !known {
					matched[our.index] = pairs[our].index
				}
			}
		}
	}
	matchPlaceless(calls, recorded, matched)
	return matched
}

func groupMentions(mentions []*mention, alike likeness) map[mentionKey][]*mention {
	groups := map[mentionKey][]*mention{}
	for _, c := range mentions {
		if key, applies := alike(c); applies && !c.paired {
			groups[key] = append(groups[key], c)
		}
	}
	return groups
}

// matchPlaceless pairs, in order, the values that seem to land nowhere. One may yet decide a condition.
func matchPlaceless(calls, recorded []Value, matched map[int]int) {
	waiting := map[string][]int{}
	for index, value := range recorded {
		if len(value.Places) == 0 {
			waiting[value.Func] = append(waiting[value.Func], index)
		}
	}
	for index, value := range calls {
		if next := waiting[value.Func]; len(value.Places) == 0 && len(next) > 0 {
			matched[index] = next[0]
			waiting[value.Func] = next[1:]
		}
	}
}
