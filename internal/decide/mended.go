package decide

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/object"
)

// Unmended returns the fields in which newest still has what bad changed after good. Nothing shows which of those
// changes did the harm, so a rollback ends only once each is undone or replaced.
func Unmended(good, bad, newest []*object.Manifest) (fields []string) {
	before, after, now := byStem(good), byStem(bad), byStem(newest)
	ids := slices.AppendSeq(slices.Collect(maps.Keys(before)), maps.Keys(after))
	slices.SortFunc(ids, object.Compare)
	var versionLabels []string
	hasOtherChanges := false
	for _, id := range slices.Compact(ids) {
		isSame := before[id] != nil && after[id] != nil && before[id].Digest == after[id].Digest
		if isSame || (before[id] == nil && outlastsRollback(id.GroupKind())) {
			continue
		}
		was, became, is := wordsOf(before[id]), wordsOf(after[id]), wordsOf(now[id])
		paths := slices.AppendSeq(slices.Collect(maps.Keys(was)), maps.Keys(became))
		for _, path := range slices.Compact(slices.Sorted(slices.Values(paths))) {
			if slices.Equal(was[path], became[path]) {
				continue
			}
			into := &versionLabels
			if !versionLabel.MatchString(path) {
				into = &fields
				hasOtherChanges = true
			}
			if stillHas(was[path], became[path], is[path]) {
				*into = append(*into, nameOfField(cmp.Or(after[id], before[id]), path))
			}
		}
	}
	if !hasOtherChanges {
		return versionLabels
	}
	return slices.Compact(fields)
}

// versionLabel matches what comes with every release, whichever change has done the harm.
var versionLabel = regexp.MustCompile(`\.metadata\.labels\.(app\.kubernetes\.io/version|helm\.sh/chart)$`)

func nameOfField(m *object.Manifest, path string) string {
	if m.Sensitive {
		return m.String()
	}
	return strings.TrimSpace(m.String() + " " + path)
}

// stillHas compares the words of one field.
func stillHas(was, became, is []string) bool {
	before, after, now := countWords(was), countWords(became), countWords(is)
	hasGained, hasLost, lacks := false, false, false
	for word, count := range after {
		if count > before[word] && now[word] > before[word] {
			return true
		}
		hasGained = hasGained || count > before[word]
	}
	for word, count := range before {
		hasLost = hasLost || count > after[word]
		lacks = lacks || (count > after[word] && count > now[word])
	}
	switch {
	case hasGained:
		return false
	case !hasLost: // Only the order has changed.
		return !slices.Equal(is, was)
	}
	return lacks && (len(became) > 0 || len(is) == 0)
}

func countWords(words []string) map[string]int {
	counts := map[string]int{}
	for _, word := range words {
		counts[word]++
	}
	return counts
}

// byStem takes the generations of a ConfigMap for one object, and leaves out what a rollback does not restore.
func byStem(manifests []*object.Manifest) map[object.ID]*object.Manifest {
	found := map[object.ID]*object.Manifest{}
	for _, m := range manifests {
		id := m.ID
		if stem, generated := object.Stem(id); generated && found[stem] == nil {
			id = stem
		}
		if m.IsLasting() && m.GroupKind() != object.CRD {
			found[id] = m
		}
	}
	return found
}

// words has the content of an object by path. A text is split, as a later commit may change another part of it.
type words map[string][]string

func wordsOf(m *object.Manifest) words {
	found := words{}
	if m == nil {
		return found
	}
	u := m.Object()
	if m.GroupKind() == object.Secret {
		found.add(".data", toAny(object.SecretData(u.Object)))
		delete(u.Object, "data")
	}
	for _, path := range [][]string{{"apiVersion"}, {"kind"}, {"metadata", "name"}, {"metadata", "namespace"}} {
		unstructured.RemoveNestedField(u.Object, path...)
	}
	if metadata, _ := u.Object["metadata"].(map[string]any); len(metadata) == 0 {
		delete(u.Object, "metadata")
	}
	found.add("", u.Object)
	return found
}

func toAny(texts map[string]string) map[string]any {
	values := make(map[string]any, len(texts))
	for key, text := range texts {
		values[key] = text
	}
	return values
}

func (w words) add(path string, node any) {
	switch node := node.(type) {
	case map[string]any:
		if len(node) == 0 {
			w[path] = append(w[path], "{}")
		}
		for key, child := range node {
			w.add(path+"."+key, child)
		}
	case []any:
		for _, item := range node {
			fields, _ := item.(map[string]any)
			if name, isNamed := fields["name"].(string); isNamed && len(fields) > 1 {
				fields = maps.Clone(fields)
				delete(fields, "name")
				w.add(path+"["+name+"]", fields)
			} else {
				w.add(path+"[]", item)
			}
		}
	case string:
		hasLines := strings.Contains(strings.TrimSpace(node), "\n")
		isBreak := func(r rune) bool { return r == '\n' || (!hasLines && (r == ' ' || r == ',')) }
		w[path] = append(w[path], strings.FieldsFunc(cmp.Or(node, `""`), isBreak)...)
	default:
		w[path] = append(w[path], fmt.Sprint(node))
	}
}
