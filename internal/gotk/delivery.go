package gotk

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"time"

	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

// Undelivered is the reason for waiting while AwaitsDelivery holds.
const Undelivered = "its pause has just ended, and Flux has yet to deliver what was merged meanwhile"

// deliveryGrace bounds that wait, as the Kustomization may not run at all. maxDelivery bounds it while that is held up or fails.
const deliveryGrace, maxDelivery = time.Minute, time.Hour

// release is the end of a hold. generation is that of the spec which was held.
type release struct {
	at         time.Time
	generation int64
	passIsDue  atomic.Bool
}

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
// has handled the request that comes with the lifting of a hold, and has applied its revision.
func (g *Guard[T]) AwaitsDelivery(ctx context.Context) bool {
	latest, released := g.latest.Load(), g.released.Load()
	if latest.isHeldByPause() { // No correction is asked about during a pause, so it has ended just now.
		return time.Since(ownership.LastEdited(latest.metadata)) < deliveryGrace || hasJustRunOut(latest.metadata)
	}
	if latest == nil || released == nil {
		return false
	}
	kustomizations := Kind{GVK: kustomizev1.GroupVersion.WithKind(kustomizev1.KustomizationKind)}
	manager, err := kustomizations.Get(ctx, g.Cluster, object.MetaOf(latest.metadata).Kustomization())
	switch {
	case time.Since(released.at) > maxDelivery, errors.Is(err, ErrAbsent), err != nil && time.Since(released.at) > deliveryGrace:
	case err == nil && object.BoolAt(manager, "spec", "suspend"):
	case err != nil, released.isUnhandledBy(manager), latest.metadata.GetGeneration() == released.generation && hasYetToApply(manager):
		g.lookAgain(released)
		return true
	}
	g.released.CompareAndSwap(released, nil)
	return false
}

// lookAgain asks for a later pass, as a delivery that changes nothing wakes nobody. The longer the wait, the rarer those are.
func (g *Guard[T]) lookAgain(released *release) {
	if released.passIsDue.Swap(true) {
		return
	}
	time.AfterFunc(max(time.Second, time.Since(released.at)/4), func() {
		released.passIsDue.Store(false)
		g.AskForPass()
	})
}

func (r *release) isUnhandledBy(kustomization *unstructured.Unstructured) bool {
	// The request may be a moment older than the watch's news of the pause.
	handled, _ := time.Parse(time.RFC3339Nano, object.StringAt(kustomization, "status", "lastHandledReconcileAt"))
	return handled.Before(r.at.Add(-time.Second)) && time.Since(r.at) < deliveryGrace
}

// hasYetToApply reports whether a Kustomization is at work, waits for another, or fails before its health checks.
func hasYetToApply(kustomization *unstructured.Unstructured) bool {
	conditions, _, _ := unstructured.NestedSlice(kustomization.Object, "status", "conditions")
	return slices.ContainsFunc(conditions, func(condition any) bool {
		fields, _ := condition.(map[string]any)
		return fields["type"] == "Ready" && fields["status"] != "True" && fields["reason"] != "HealthCheckFailed"
	})
}

func hasJustRunOut(u *unstructured.Unstructured) bool {
	until, _ := time.Parse(time.RFC3339, u.GetAnnotations()[object.PauseKey]) // A duration has not been written out yet.
	return time.Since(until).Abs() < deliveryGrace
}
