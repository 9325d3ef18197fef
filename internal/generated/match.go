package generated

import "github.com/trueup-gitops/trueup/internal/list"

// likeness says which places are taken for the same. It returns what they must share, or false if it does not apply.
type likeness func(Place) (shared Place, applies bool)

// likenesses are tried in order, from the same text around a value to only the same field.
var likenesses = []likeness{
	func(p Place) (Place, bool) { return p, true },
	func(p Place) (Place, bool) {
		return Place{Object: p.Object, Field: p.Field, Path: p.Path}, p.Path != ""
	},
	func(p Place) (Place, bool) {
		return Place{Object: p.Object, Field: p.Field, Near: p.Near}, p.Near != ""
	},
	// An argument of a container moves when another is put before it.
	func(p Place) (Place, bool) { return Place{Object: p.Object, Near: p.Near}, p.Near != "" },
	func(p Place) (Place, bool) { return Place{Object: p.Object, Field: p.Field}, true },
}

// claim is one place of a value or of a call, which index names.
type claim struct {
	index  int
	family family
	place  Place
	paired bool
}

func claimsOf(values []Value, checksums bool) []*claim {
	var claims []*claim
	for index, value := range values {
		for _, place := range value.Places {
			if place.Checksum == checksums {
				claims = append(claims, &claim{index: index, family: families[value.Func], place: place})
			}
		}
	}
	return claims
}

// match returns, for each call that had one, the index of its recorded value. Calls are given as values with places.
// One value may go to several calls, as a chart may come to generate apart what it once shared.
func match(calls, recorded []Value) map[int]int {
	matched := map[int]int{}
	for _, checksums := range []bool{false, true} {
		ours, theirs := claimsOf(calls, checksums), claimsOf(recorded, checksums)
		for rank, alike := range likenesses {
			candidates := groupClaims(theirs, alike)
			pairs := map[*claim]*claim{}
			for key, group := range groupClaims(ours, alike) {
				// Unless the places are the very same, a different number of them leaves open which is which.
				for i := 0; i < min(len(group), len(candidates[key])) && (rank == 0 || len(group) == len(candidates[key])); i++ {
					pairs[group[i]] = candidates[key][i]
				}
			}
			for _, our := range list.Where(ours, func(c *claim) bool { return pairs[c] != nil }) {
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

type claimKey struct {
	family
	Place
}

func groupClaims(claims []*claim, alike likeness) map[claimKey][]*claim {
	groups := map[claimKey][]*claim{}
	for _, c := range claims {
		if shared, applies := alike(c.place); applies && !c.paired {
			key := claimKey{c.family, shared}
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
