package gotk

import (
	"context"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

// PauseCarrier returns the metadata of the Kustomization or HelmRelease, or nil if that is not known.
func (g *Guard[T]) PauseCarrier() (cluster.Ref, *unstructured.Unstructured) {
	ref, err := g.kind.Ref(g.Cluster, g.Name)
	if latest := g.latest.Load(); latest != nil && err == nil {
		return ref, latest.metadata
	}
	return ref, nil
}

// ShareInPause makes trueup an owner of the carrier's pause annotations. While kubectl alone owns them, the next run
// of the Kustomization that manages the carrier removes them.
func (g *Guard[T]) ShareInPause(ctx context.Context) error {
	ref, carrier := g.PauseCarrier()
	if carrier == nil {
		return nil
	}
	owners, err := ownership.Of(carrier)
	annotations, shared := map[string]string{}, true
	for _, key := range []string{object.PauseKey, object.PauseReasonKey} {
		if value, ok := carrier.GetAnnotations()[key]; ok {
			annotations[key] = value
			shared = shared && slices.ContainsFunc(owners.At(field.Annotation(key)), isPauseManager)
		}
	}
	if err != nil || shared {
		return err
	}
	share := &unstructured.Unstructured{}
	share.SetGroupVersionKind(ref.GVK)
	share.SetName(ref.Name)
	share.SetUID(carrier.GetUID())
	share.SetResourceVersion(carrier.GetResourceVersion())
	share.SetAnnotations(annotations)
	_, err = g.Cluster.Patch(ctx, ref, types.ApplyPatchType, share.Object, cluster.Write{Manager: object.PauseManager})
	if apierrors.IsConflict(err) {
		return nil // The carrier has changed, which starts another pass.
	}
	return err
}

func isPauseManager(o ownership.Owner) bool { return o.Manager == object.PauseManager }
