package gotk

import (
	"context"
	"errors"
	"time"

	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

// Undelivered is the reason for waiting while AwaitsDelivery holds.
const Undelivered = "its pause has just ended, and Flux has yet to deliver what was merged meanwhile"

// deliveryGrace bounds that wait, as the Kustomization may fail or not run at all.
const deliveryGrace = time.Minute

// isHeldByPause reports whether the object is paused, and trueup keeps the Kustomization that manages it from changing it.
func (p *parsed[T]) isHeldByPause() bool {
	if p == nil {
		return false
	}
	annotations := p.metadata.GetAnnotations()
	return annotations[object.PauseKey] != "" && annotations[object.HeldSinceKey] != ""
}

// AwaitsDelivery reports whether the object's spec may lack a fix that was merged during its pause. Correcting its
// objects to the old spec would bring the outage back. The wait ends when the Kustomization that manages the object
// has handled the request that comes with the lifting of a hold.
func (g *Guard[T]) AwaitsDelivery(ctx context.Context) bool {
	latest, released := g.latest.Load(), g.releasedAt.Load()
	if latest.isHeldByPause() { // No correction is asked about during a pause, so it has ended just now.
		return time.Since(ownership.LastEdited(latest.metadata)) < deliveryGrace || hasJustRunOut(latest.metadata)
	}
	if latest == nil || released == nil || time.Since(*released) > deliveryGrace {
		return false
	}
	kustomizations := Kind{GVK: kustomizev1.GroupVersion.WithKind(kustomizev1.KustomizationKind)}
	manager, err := kustomizations.Get(ctx, g.Cluster, object.MetaOf(latest.metadata).Kustomization())
	if err != nil {
		return !errors.Is(err, ErrAbsent)
	}
	// The request may be a moment older than the watch's news of the pause.
	handled, _ := time.Parse(time.RFC3339Nano, object.StringAt(manager, "status", "lastHandledReconcileAt"))
	return handled.Before(released.Add(-time.Second)) && !object.BoolAt(manager, "spec", "suspend")
}

func hasJustRunOut(u *unstructured.Unstructured) bool {
	until, _ := time.Parse(time.RFC3339, u.GetAnnotations()[object.PauseKey]) // A duration has not been written out yet.
	return time.Since(until).Abs() < deliveryGrace
}
