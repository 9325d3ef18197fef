package decide

import (
	"cmp"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Unmended returns the fields in which newest still has what bad changed after good. Nothing shows which of those
// changes did the harm, so a rollback ends only once each is undone or replaced.
func Unmended(good, bad, newest []*object.Manifest) []string {
	isRestored := func(m *object.Manifest) bool { return m.IsLasting() && m.GroupKind() != object.CRD }
	changes := changesOf(byStem(good, isRestored), byStem(bad, isRestored), byStem(newest, isRestored))
	telling := list.Where(changes, func(c badChange) bool { return !versionLabel.MatchString(c.path) })
	if len(telling) == 0 { // What comes with every release counts only if nothing else can have done the harm.
		isRun := func(m *object.Manifest) bool { return !m.IsLasting() }
		telling = append(changes, changesOf(byStem(good, isRun), byStem(bad, isRun), byStem(newest, isRun))...)
	}
	var fields []string
	for _, change := range list.Where(telling, func(c badChange) bool { return c.isLeft }) {
		fields = append(fields, nameOfField(change.in, change.path))
	}
	return slices.Compact(fields)
}

// badChange is a field that the bad revision has changed. isLeft is set if the newest still has that.
type badChange struct {
	in     *object.Manifest
	path   string
	isLeft bool
}

type stems map[object.ID]*object.Manifest

func changesOf(good, bad, newest stems) (changes []badChange) {
	ids := slices.AppendSeq(slices.Collect(maps.Keys(good)), maps.Keys(bad))
	slices.SortFunc(ids, object.Compare)
	moved := wordsInNewPlaces(bad, newest)
	for _, id := range slices.Compact(ids) {
		isSame := good[id] != nil && bad[id] != nil && good[id].Digest == bad[id].Digest
		if isSame || (good[id] == nil && outlastsRollback(id.GroupKind())) {
			continue
		}
		in, found := cmp.Or(bad[id], good[id]), len(changes)
		was, became, is := wordsOf(good[id]), wordsOf(bad[id]), wordsOf(newest[id])
		paths := slices.AppendSeq(slices.Collect(maps.Keys(was)), maps.Keys(became))
		for _, path := range slices.Compact(slices.Sorted(slices.Values(paths))) {
			if !slices.Equal(was[path], became[path]) {
				hasMoved := len(is[path]) == 0 && hasGainOf(was[path], became[path], slices.Concat(was[path], moved[lastKey(path)]))
				changes = append(changes, badChange{in: in, path: path, isLeft: hasMoved || stillHas(was[path], became[path], is[path])})
			}
		}
		if len(changes) == found { // The words do not show the change, as when named items have another order.
			changes = append(changes, badChange{in: in, isLeft: newest[id] == nil || good[id] == nil || newest[id].Digest != good[id].Digest})
		}
	}
	return changes
}

// wordsInNewPlaces finds what a renamed object or container has, by the last key of each path.
func wordsInNewPlaces(bad, newest stems) words {
	found := words{}
	for id, m := range newest {
		if bad[id] != nil && bad[id].Digest == m.Digest {
			continue
		}
		known := wordsOf(bad[id])
		for path, texts := range wordsOf(m) {
			if known[path] == nil {
				found[lastKey(path)] = append(found[lastKey(path)], texts...)
			}
		}
	}
	return found
}

func lastKey(path string) string { return path[strings.LastIndex(path, ".")+1:] }

// versionLabel matches what comes with every release, whichever change has done the harm.
var versionLabel = regexp.MustCompile(`\.metadata\.labels\.(app\.kubernetes\.io/version|helm\.sh/chart)$`)

func nameOfField(m *object.Manifest, path string) string {
	if m.Sensitive {
		return m.String()
	}
	return strings.TrimSpace(m.String() + " " + path)
}

// byStem takes the generations of a ConfigMap for one object.
func byStem(manifests []*object.Manifest, counts func(*object.Manifest) bool) stems {
	found := stems{}
	for _, m := range list.Where(manifests, counts) {
		id := m.ID
		if stem, generated := object.Stem(id); generated && found[stem] == nil {
			id = stem
		}
		found[id] = m
	}
	return found
}
