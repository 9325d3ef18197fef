// Package flux is all that is particular to a Flux Kustomization as the owner of a set: its desired state, the rule
// for writing beside it, and how it is held back and asked to run.
package flux

import (
	"context"
	"fmt"
	"slices"

	cliobject "github.com/fluxcd/cli-utils/pkg/object"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"github.com/fluxcd/pkg/apis/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Manager is the field manager that Flux applies as, and so the sidecar too.
const Manager = "kustomize-controller"

// Kustomization is a Flux Kustomization at one moment. It is immutable.
type Kustomization struct{ kustomizev1.Kustomization }

// Parse reads a Kustomization.
func Parse(u *unstructured.Unstructured) (*Kustomization, error) {
	k := &Kustomization{}
	if err := runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, &k.Kustomization); err != nil {
		return nil, fmt.Errorf("cannot read Kustomization %s/%s: %w", u.GetNamespace(), u.GetName(), err)
	}
	k.ManagedFields = nil
	return k, nil
}

var kind = gotk.Kind{GVK: kustomizev1.GroupVersion.WithKind(kustomizev1.KustomizationKind), Program: "Flux", SelectorFlag: "--flux-selector"}

// Get reads a Kustomization, uncached.
func Get(ctx context.Context, client *cluster.Client, name string) (*Kustomization, error) {
	u, err := kind.Get(ctx, client, name)
	if err != nil {
		return nil, err
	}
	return Parse(u)
}

// FullName returns namespace/name.
func (k *Kustomization) FullName() string { return k.Namespace + "/" + k.Name }

func inventoryID(id object.ID) string {
	return cliobject.ObjMetadata{Namespace: id.Namespace, Name: id.Name, GroupKind: id.GroupKind()}.String()
}

func (k *Kustomization) inventory() []kustomizev1.ResourceRef {
	if k.Status.Inventory == nil {
		return nil
	}
	return k.Status.Inventory.Entries
}

// lists reports whether the object is in Flux's inventory.
func (k *Kustomization) lists(id object.ID) bool {
	wanted := inventoryID(id)
	return slices.ContainsFunc(k.inventory(), func(entry kustomizev1.ResourceRef) bool { return entry.ID == wanted })
}

// opaqueInventory returns the objects of Flux's inventory, without content.
func (k *Kustomization) opaqueInventory() []*object.Manifest {
	var manifests []*object.Manifest
	for _, entry := range k.inventory() {
		if listed, err := cliobject.ParseObjMetadata(entry.ID); err == nil {
			id := object.ID{Group: listed.GroupKind.Group, Kind: listed.GroupKind.Kind, Namespace: listed.Namespace, Name: listed.Name}
			manifests = append(manifests, object.Opaque(id, entry.Version))
		}
	}
	return manifests
}

// lastRun returns the digest of what Flux last built, and whether that run succeeded.
func (k *Kustomization) lastRun() (digest string, succeeded bool) {
	if len(k.Status.History) == 0 {
		return "", false
	}
	return k.Status.History[0].Digest, k.Status.History[0].LastReconciledStatus == meta.ReconciliationSucceededReason
}

// OwnerLabels returns the labels that Flux puts on the Kustomization's objects.
func (k *Kustomization) OwnerLabels() map[string]string {
	return map[string]string{object.FluxNameLabel: k.Name, object.FluxNamespaceLabel: k.Namespace}
}
