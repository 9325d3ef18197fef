package health

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/object"
)

// condition is one of status.conditions. One that is missing has no status.
type condition struct {
	kind, status, reason, message, changed string
	generation                             int64
}

// conditions has one condition of each type.
type conditions []condition

func conditionsOf(u *unstructured.Unstructured) conditions {
	return conditionsAt(u, "status", "conditions")
}

// conditionsAt reads what it can, as a custom resource's status may have any shape.
// Some controllers append to the list as to a log, so the latest condition of each type counts.
func conditionsAt(u *unstructured.Unstructured, path ...string) conditions {
	var all conditions
	indexOf := map[string]int{}
	for _, item := range itemsAt(u, path...) {
		c := condition{
			kind: object.StringAt(item, "type"), status: object.StringAt(item, "status"), generation: object.IntAt(item, "observedGeneration"),
			reason: object.StringAt(item, "reason"), message: object.StringAt(item, "message"), changed: object.StringAt(item, "lastTransitionTime"),
		}
		if holds, isBoolean := item.Object["status"].(bool); isBoolean {
			c.status = strconv.FormatBool(holds)
		}
		if index, listed := indexOf[c.kind]; !listed {
			indexOf[c.kind] = len(all)
			all = append(all, c)
		} else if c.changed >= all[index].changed {
			all[index] = c
		}
	}
	return all
}

// itemsAt returns the mappings in a list.
func itemsAt(u *unstructured.Unstructured, path ...string) []*unstructured.Unstructured {
	value, _, _ := unstructured.NestedFieldNoCopy(u.Object, path...)
	items, _ := value.([]any)
	var mappings []*unstructured.Unstructured
	for _, item := range items {
		if fields, isMapping := item.(map[string]any); isMapping {
			mappings = append(mappings, &unstructured.Unstructured{Object: fields})
		}
	}
	return mappings
}

func (all conditions) named(kind string) condition {
	return cmp.Or(all.first(func(c condition) bool { return c.kind == kind }), condition{kind: kind})
}

// first returns the zero condition if none matches.
func (all conditions) first(matches func(condition) bool) condition {
	if index := slices.IndexFunc(all, matches); index >= 0 {
		return all[index]
	}
	return condition{}
}

// kindsWhere returns the types of the conditions that match.
func (all conditions) kindsWhere(matches func(condition) bool) []string {
	kinds := []string{}
	for _, c := range all {
		if matches(c) {
			kinds = append(kinds, c.kind)
		}
	}
	return kinds
}

// newestGeneration is 0 if no condition names one.
func (all conditions) newestGeneration() (newest int64) {
	for _, c := range all {
		newest = max(newest, c.generation)
	}
	return newest
}

func (c condition) exists() bool { return c.status != "" }

func (c condition) holds() bool { return strings.EqualFold(c.status, "True") }

func (c condition) fails() bool { return strings.EqualFold(c.status, "False") }

func (c condition) why() string { return strings.Trim(c.reason+": "+c.message, ": ") }

func (c condition) String() string {
	return strings.TrimSuffix(fmt.Sprintf("%s is %s: %s", c.kind, c.status, c.why()), ": ")
}

func (c condition) asHealth() Health {
	if c.holds() {
		return Health{}
	}
	return Progressing.Because(cmp.Or(c.why(), "it is not "+c.kind))
}
