package health

import (
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/object"
)

// Binding is when a StorageClass binds a claim.
type Binding int

const (
	// BindsAtOnce is also taken for a class that does not exist.
	BindsAtOnce Binding = iota
	// BindsForAPod is WaitForFirstConsumer.
	BindsForAPod
	// BindingUnread means that the class may not be read.
	BindingUnread
)

// ClassID names a StorageClass.
func ClassID(name string) object.ID {
	return object.ID{Group: object.StorageClass.Group, Kind: object.StorageClass.Kind, Name: name}
}

// BindingOf takes the result of reading a StorageClass.
func BindingOf(class *unstructured.Unstructured, err error) Binding {
	switch {
	case apierrors.IsForbidden(err):
		return BindingUnread
	case class != nil && object.StringAt(class, "volumeBindingMode") == "WaitForFirstConsumer":
		return BindsForAPod
	}
	return BindsAtOnce
}

// Under counts a claim as ready that only lacks a Pod. Where the class is not known, the claim itself tells:
// under a class that binds at once, Kubernetes names a provisioner on it straight away.
func (h Health) Under(class Binding) Health {
	switch {
	case h.Class == "":
	case class == BindsForAPod:
		return Health{}
	case class == BindingUnread && h.Untouched:
		return Health{Untouched: true}
	}
	return h
}
