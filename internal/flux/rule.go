package flux

import (
	"context"
	"fmt"
	"slices"

	"github.com/fluxcd/pkg/apis/meta"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Course is what the sidecar may do.
type Course int

const (
	// Write means that a direct write is safe.
	Write Course = iota
	// HandOff means that only ownership may move, and Flux is to do the rest.
	HandOff
	// Wait means that Flux is mid-run or about to run.
	Wait
	// Abstain means that nothing is to be done.
	Abstain
)

// Verdict is a Course and the reason for it.
type Verdict struct {
	Course Course
	Reason string
	// Failing is set if Flux's last run failed, so that the render may hold changes that Flux has not deployed.
	Failing bool
	// Blocked is set if that run failed before it came to apply. A hand-over would then only hide who made an edit.
	Blocked bool
	// Suspended is set for a suspended Kustomization.
	Suspended bool
}

var beforeApplying = []string{
	meta.BuildFailedReason, meta.ArtifactFailedReason, meta.DependencyNotReadyReason, meta.InvalidCELExpressionReason,
	meta.FeatureGateDisabledReason, "AccessDenied",
}

// Phase judges the Kustomization's own status: the first two clauses of the write rule.
func (k *Kustomization) Phase() Verdict {
	ready := apimeta.FindStatusCondition(k.Status.Conditions, meta.ReadyCondition)
	reconciling := apimeta.FindStatusCondition(k.Status.Conditions, meta.ReconcilingCondition)
	switch {
	case k.Spec.KubeConfig != nil:
		return Verdict{Course: Abstain, Reason: "the Kustomization applies to a remote cluster (spec.kubeConfig)"}
	case k.DeletionTimestamp != nil:
		return Verdict{Course: Abstain, Reason: "the Kustomization is being deleted"}
	case k.Spec.Suspend:
		return Verdict{Course: Abstain, Reason: "the Kustomization is suspended", Suspended: true}
	case ready == nil:
		return Verdict{Course: Wait, Reason: "Flux has not run yet"}
	// After a failure Flux keeps the Reconciling condition, with another reason, and does not advance observedGeneration.
	case ready.Status == metav1.ConditionFalse && (reconciling == nil || reconciling.Reason != meta.ProgressingReason):
		return Verdict{Course: HandOff, Reason: "Flux is not ready (" + ready.Reason + ")", Failing: true, Blocked: slices.Contains(beforeApplying, ready.Reason)}
	case ready.Status != metav1.ConditionTrue || reconciling != nil:
		return Verdict{Course: Wait, Reason: "Flux is mid-run"}
	case k.Generation != k.Status.ObservedGeneration:
		return Verdict{Course: Wait, Reason: "Flux has not applied the Kustomization's latest spec yet"}
	}
	return Verdict{}
}

// Check applies the write rule, uncached. The object must have been read before, and must be written with the
// UID and resourceVersion of that read: then either the check sees Flux's run, or the write fails.
func Check(ctx context.Context, client *cluster.Client, name string, render *Render, id object.ID) (Verdict, error) {
	k, err := Get(ctx, client, name)
	if err != nil {
		return Verdict{}, err
	}
	if verdict := k.Phase(); verdict.Course >= Wait {
		return verdict, nil
	}
	if !k.Lists(id) {
		return Verdict{Course: Abstain, Reason: "it is not in Flux's inventory"}, nil
	}
	return k.Judge(ctx, client, render)
}

// Judge applies the clauses of the write rule that hold for all of the Kustomization's objects alike.
func (k *Kustomization) Judge(ctx context.Context, client *cluster.Client, render *Render) (Verdict, error) {
	verdict := k.Phase()
	if verdict.Course >= Wait {
		return verdict, nil
	}
	if !render.isOf(k) {
		return Verdict{Course: Wait, Reason: "Flux has just deployed something else"}, nil
	}
	if render.Fault != nil { // The manifest may yet say that this drift is to stand.
		return Verdict{Course: Wait, Reason: render.Blind}, nil
	}
	if verdict.Course == HandOff {
		return verdict, nil
	}
	artifact, err := k.artifact(ctx, client)
	if err != nil {
		return Verdict{}, err
	}
	_, succeeded := k.lastRun()
	switch {
	case artifact.Revision != k.Status.LastAttemptedRevision || artifact.Revision != k.Status.LastAppliedRevision:
		return Verdict{Course: Wait, Reason: fmt.Sprintf("Flux has not applied revision %s yet", artifact.Revision)}, nil
	case render.Blind != "":
		return Verdict{Course: HandOff, Reason: render.Blind}, nil
	case !succeeded:
		return Verdict{Course: HandOff, Reason: "Flux's last run did not succeed", Failing: true}, nil
	case render.Revision != artifact.Revision:
		return Verdict{Course: Wait, Reason: "Flux has just deployed something else"}, nil
	}
	return Verdict{}, nil
}
