package generated

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/trueup-gitops/trueup/internal/object"
)

// landing is one span of a run, with the place that it is known by in other runs.
type landing struct {
	spot
	span
	layout *layout
	place  Place
}

func (l landing) text() string { return l.layout.textOf(l.span) }

// landingsOf returns where each traced call lands, Secrets first.
func (p *pinning) landingsOf(base *run, traced map[int]changes) map[int][]landing {
	layouts := map[spot]*layout{}
	for index, changed := range traced {
		for at, varied := range changed {
			if layouts[at] == nil {
				layouts[at] = &layout{text: p.fieldsOf(base.bySlot[at.slot].Content)[at.field]}
			}
			spans := spansOf(index, base.values[index], layouts[at].text, varied)
			if len(spans) == 0 {
				spans = []span{{call: index}}
			}
			layouts[at].spans = append(layouts[at].spans, spans...)
		}
	}
	for _, l := range layouts {
		l.widenToCarriers()
		slices.SortFunc(l.spans, func(a, b span) int { return cmp.Or(a.start-b.start, a.call-b.call) })
	}
	landings := map[int][]landing{}
	rank := func(at spot) int {
		if base.bySlot[at.slot].ID.GroupKind() == object.Secret {
			return 0
		}
		return 1
	}
	for _, at := range slices.SortedFunc(maps.Keys(layouts), func(a, b spot) int {
		return cmp.Or(rank(a)-rank(b), cmp.Compare(a.slot, b.slot), cmp.Compare(a.field, b.field))
	}) {
		id := base.bySlot[at.slot].ID
		if name := layouts[spot{at.slot, NameField}]; name != nil {
			id.Name = name.masked(len(name.text))
		}
		for _, s := range layouts[at].spans {
			landings[s.call] = append(landings[s.call], landing{spot: at, span: s, layout: layouts[at], place: placeOf(id, at.field, layouts[at], s)})
		}
	}
	return landings
}

func placeOf(id object.ID, field string, l *layout, s span) Place {
	place := Place{Object: id, Field: field, Checksum: s.spelling == nil && IsChecksum(id, field, l.textOf(s))}
	if s.end-s.start == len(l.text) {
		return place
	}
	short := func(text string) string {
		if text == "" {
			return ""
		}
		return object.Digest(text)[:8]
	}
	before, after := l.around(s)
	path, block := l.context(s)
	place.Near = short(lastWord(before))
	place.Next = short(leadingWord.FindString(after))
	if item, inBraces := l.braces(s); inBraces { // What is outside them changes with the item's position in its list.
		before, after = "", ""
		block = []string{item}
	}
	place.Path = short(fmt.Sprint(before, "*", leadingWord.FindString(after), path, block[:1]))
	if before != "" { // The line may have other values, which come and go.
		place.Path = short(fmt.Sprint(before, "*", leadingWord.FindString(after), path))
	}
	place.Block = short(fmt.Sprint(before, path, block))
	return place
}

func placesOf(landings []landing) []Place {
	var places []Place
	for _, l := range landings {
		places = append(places, l.place)
	}
	return places
}

// namesARun reports whether a value is part of the name of a Job or a Pod, and is in no claim and no Secret's data. A chart does
// that to have the Job run again at each upgrade.
func namesARun(places []Place) bool {
	isName := func(place Place) bool { return place.Field == NameField && object.RunsOnce(place.Object.GroupKind()) }
	isKept := func(place Place) bool { return place.isSecretData() || place.Object.GroupKind() == object.Claim }
	return slices.ContainsFunc(places, isName) && !slices.ContainsFunc(places, isKept)
}
