package health

import (
	"cmp"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/object"
)

// condition is one of status.conditions. The zero value stands for one that is missing.
type condition struct {
	kind, status, reason, message string
	generation                    int64
}

// conditions reads what it can, as a custom resource's status may have any shape.
func conditions(u *unstructured.Unstructured) []condition {
	value, _, _ := unstructured.NestedFieldNoCopy(u.Object, "status", "conditions")
	items, _ := value.([]any)
	var all []condition
	for _, item := range items {
		fields, _ := item.(map[string]any)
		c := &unstructured.Unstructured{Object: fields}
		all = append(all, condition{
			kind: object.StringAt(c, "type"), status: object.StringAt(c, "status"), generation: object.IntAt(c, "observedGeneration"),
			reason: object.StringAt(c, "reason"), message: object.StringAt(c, "message"),
		})
	}
	return all
}

func conditionOf(u *unstructured.Unstructured, kind string) condition {
	for _, c := range conditions(u) {
		if c.kind == kind {
			return c
		}
	}
	return condition{kind: kind}
}

func (c condition) holds() bool { return c.status == "True" }

func (c condition) why() string { return strings.Trim(c.reason+": "+c.message, ": ") }

func (c condition) asHealth() Health {
	if c.holds() {
		return Health{}
	}
	return Progressing.Because(cmp.Or(c.why(), "it is not "+c.kind))
}
