package object

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"
)

// Catalog is the manifests of one revision.
type Catalog struct {
	// Manifests are in the order of writing.
	Manifests []*Manifest
	ByID      map[ID]*Manifest
	// Defined has the kinds that the revision's own CRDs define.
	Defined map[schema.GroupKind]Definition
}

// Defines reports whether one of the revision's CRDs serves the manifest's kind in its version.
func (c Catalog) Defines(m *Manifest) bool {
	return slices.Contains(c.Defined[m.GroupKind()].Versions, m.Version)
}

// HomesOf returns the CRD and the Namespace that must exist before an object can. The revision may have neither.
func (c Catalog) HomesOf(m *Manifest) []ID {
	return []ID{c.Defined[m.GroupKind()].CRD, NamespaceID(m.Namespace)}
}

// NamespaceID names a Namespace.
func NamespaceID(name string) ID { return ID{Kind: Namespace.Kind, Name: name} }

// IsBuiltIn reports whether an API group is one of Kubernetes' own, to which no operator adds a kind.
func IsBuiltIn(group string) bool { return scheme.Scheme.IsGroupRegistered(group) }
