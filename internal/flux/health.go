package flux

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/fluxcd/pkg/apis/meta"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/object"
)

// healthCheck is a wait for readiness that Flux is in. It has then applied and pruned all of its revision.
type healthCheck struct {
	revision string
	since    metav1.Time
	// runBegan is before Flux read the variables.
	runBegan time.Time
	// outdated is set if the spec has changed since. Flux ends the check before it reads the new spec.
	outdated bool
}

// checking returns the health check of the current spec that is running, or nil.
func (k *Kustomization) checking() *healthCheck {
	if check := k.anyCheck(); check != nil && !check.outdated {
		return check
	}
	return nil
}

// IsChecking reports whether Flux has applied its latest spec, and waits for the objects to become ready.
func (k *Kustomization) IsChecking() bool { return k.checking() != nil }

// anyCheck returns the health check that is running, or nil. It does not go by the Healthy condition, which stays
// Unknown when a check is cancelled, and all through the next apply.
func (k *Kustomization) anyCheck() *healthCheck {
	ready := apimeta.FindStatusCondition(k.Status.Conditions, meta.ReadyCondition)
	reconciling := apimeta.FindStatusCondition(k.Status.Conditions, meta.ReconcilingCondition)
	if reconciling == nil || reconciling.Reason != meta.ProgressingReason || ready == nil || ready.Status != metav1.ConditionUnknown {
		return nil
	}
	rest, running := strings.CutPrefix(reconciling.Message, "Running health checks for revision ")
	revision, _, _ := strings.Cut(rest, " ")
	if !running || revision != k.Status.LastAttemptedRevision {
		return nil
	}
	return &healthCheck{
		revision: revision, since: reconciling.LastTransitionTime, runBegan: ready.LastTransitionTime.Time,
		outdated: reconciling.ObservedGeneration != k.Generation,
	}
}

// waits reports whether Flux has applied all that it is going to, and cannot be asked to run for now.
func (k *Kustomization) waits() bool { return k.checking() != nil || k.awaitsDependency() }

// awaitsDependency reports whether Flux waits for another Kustomization, with its last run applied in full.
func (k *Kustomization) awaitsDependency() bool {
	ready := apimeta.FindStatusCondition(k.Status.Conditions, meta.ReadyCondition)
	_, succeeded := k.lastRun()
	return ready != nil && ready.Status == metav1.ConditionFalse && ready.Reason == meta.DependencyNotReadyReason && succeeded &&
		k.Generation == k.Status.ObservedGeneration && k.Status.LastAttemptedRevision == k.Status.LastAppliedRevision
}

// mayBeUnready are the built-in kinds that can fail a health check.
var mayBeUnready = []string{"Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Pod", "Job", "PersistentVolumeClaim", "Service", "PodDisruptionBudget"}

// awaits reports whether a hold would take the object out of a health check that it could fail. Flux leaves held
// objects out under spec.wait, but not those that spec.healthChecks names.
func (k *Kustomization) awaits(id object.ID) bool {
	return k.Spec.Wait && (!object.IsBuiltIn(id.Group) || slices.Contains(mayBeUnready, id.Kind))
}

// HealthChecks implements owner.HealthChecker.
func (g *Guard) HealthChecks() []health.Spec {
	if k := g.Latest(); k != nil {
		return gotk.HealthSpecs(k.Spec.HealthCheckExprs)
	}
	return nil
}

// healthWarning says what follows when an object is left out of the health check.
func (g *Guard) healthWarning(ctx context.Context, subject string) string {
	warning := "Flux leaves " + subject + " out of its health checks, so " + g.Name + " may turn Ready though that is not"
	all, _ := kind.Ref(g.Cluster, "") // The kind is served, as the guard has read a Kustomization.
	var dependents []string
	_, err := g.Cluster.List(ctx, cluster.Query{Ref: all}, func(u *unstructured.Unstructured, _ cluster.Item) {
		if other, err := Parse(u); err == nil && other.dependsOn(g.Name) {
			dependents = append(dependents, other.FullName())
		}
	})
	switch {
	case err != nil:
		return warning + "; suspend what depends on it, or that is then deployed"
	case len(dependents) > 0:
		return warning + "; suspend what depends on it, or that is then deployed: " + strings.Join(dependents, ", ")
	}
	return warning
}

func (k *Kustomization) dependsOn(name string) bool {
	for _, dependency := range k.Spec.DependsOn {
		if cmp.Or(dependency.Namespace, k.Namespace)+"/"+dependency.Name == name {
			return true
		}
	}
	return false
}
