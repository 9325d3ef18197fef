package decide

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
)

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

// stillHas compares the words of one field.
func stillHas(was, became, is []string) bool {
	gained, lost := without(became, was), without(was, became)
	isStillLost := shareAWord(without(was, is), lost)
	switch {
	case hasGainOf(was, became, is):
		return true
	case len(gained) > 0: // A new word takes the place of one that was lost, but not of several.
		return isStillLost && len(lost) > len(gained) && len(is) < len(was)
	case len(lost) == 0: // Only the order has changed.
		return !slices.Equal(is, was)
	case len(became) == 0: // A field that was removed is mended by any value.
		return len(is) == 0
	}
	return isStillLost
}

// hasGainOf reports whether is has a word that became had gained.
func hasGainOf(was, became, is []string) bool {
	return shareAWord(without(is, was), without(became, was))
}

func shareAWord(a, b []string) bool { return len(without(a, b)) < len(a) }

// without takes each word out as often as others has it.
func without(words, others []string) []string {
	counts := countWords(others)
	return list.Where(words, func(word string) bool {
		counts[word]--
		return counts[word] < 0
	})
}

func countWords(words []string) map[string]int {
	counts := map[string]int{}
	for _, word := range words {
		counts[word]++
	}
	return counts
}
