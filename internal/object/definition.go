package object

import (
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// Definition is what a CRD defines.
type Definition struct {
	CRD        ID
	Namespaced bool
	Versions   []string
}

// DefinedBy reads a CRD.
func DefinedBy(crd *unstructured.Unstructured) (kind schema.GroupKind, defined Definition) {
	kind = schema.GroupKind{Group: StringAt(crd, "spec", "group"), Kind: StringAt(crd, "spec", "names", "kind")}
	defined = Definition{CRD: IDOf(crd), Namespaced: StringAt(crd, "spec", "scope") != "Cluster"}
	versions, _, _ := unstructured.NestedSlice(crd.Object, "spec", "versions")
	for _, version := range versions {
		if fields, ok := version.(map[string]any); ok && fields["served"] == true {
			defined.Versions = append(defined.Versions, fmt.Sprint(fields["name"]))
		}
	}
	return kind, defined
}
