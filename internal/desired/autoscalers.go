package desired

import (
	"cmp"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/object"
)

func (snap *Snapshot) noteAutoscalers() {
	snap.Autoscaled = map[object.ID]bool{}
	snap.Targeted = map[object.ID]bool{}
	// Targets are found without their group, which a reference may leave out.
	scalers := map[object.ID]*object.Manifest{}
	for _, m := range snap.Manifests {
		if target, scales := scaleTarget(m); scales {
			scalers[target] = m
		}
	}
	for _, target := range snap.Manifests {
		scaler := scalers[object.ID{Kind: target.Kind, Namespace: target.Namespace, Name: target.Name}]
		if scaler == nil {
			continue
		}
		snap.Targeted[target.ID] = true
		if _, fixed, _ := unstructured.NestedFieldNoCopy(target.Object().Object, "spec", "replicas"); fixed {
			snap.Warnings = append(snap.Warnings, fmt.Sprintf("%s: %s sets replicas, and so does the autoscaler %s; "+
				"remove replicas from the manifest, or ignore .spec.replicas",
				target.Origin, target.ID, scaler.ID))
		} else {
			snap.Autoscaled[target.ID] = true
		}
	}
}

// scaleTarget returns the object whose replicas m sets. Autoscalers name it as the built-in one does, whatever their
// kind. A few use targetRef, as do the vertical one and many kinds that scale nothing.
func scaleTarget(m *object.Manifest) (target object.ID, scales bool) {
	if !m.Mentions("scaleTargetRef") && !m.Mentions("targetRef") {
		return target, false
	}
	content := m.Object().Object
	ref, _, _ := unstructured.NestedMap(content, "spec", "scaleTargetRef")
	if kind := strings.ToLower(m.Kind); ref == nil && strings.Contains(kind, "scaler") && !strings.Contains(kind, "vertical") {
		ref, _, _ = unstructured.NestedMap(content, "spec", "targetRef")
	}
	kind, _ := ref["kind"].(string)
	name, _ := ref["name"].(string)
	return object.ID{Kind: cmp.Or(kind, "Deployment"), Namespace: m.Namespace, Name: name}, name != ""
}
