package flux

import (
	"context"
	"fmt"
	"slices"

	"github.com/fluxcd/pkg/apis/meta"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/owner"
)

// beforeApplying are the reasons for which a run of Flux fails before it has applied anything.
var beforeApplying = []string{
	meta.BuildFailedReason, meta.ArtifactFailedReason, meta.DependencyNotReadyReason, meta.InvalidCELExpressionReason,
	meta.FeatureGateDisabledReason, "AccessDenied",
}

// phase judges the Kustomization's own status: the first two clauses of the write rule.
func (k *Kustomization) phase() decide.Verdict {
	ready := apimeta.FindStatusCondition(k.Status.Conditions, meta.ReadyCondition)
	reconciling := apimeta.FindStatusCondition(k.Status.Conditions, meta.ReconcilingCondition)
	// After a failure Flux keeps the Reconciling condition, with another reason, and does not advance observedGeneration.
	failed := ready != nil && ready.Status == metav1.ConditionFalse && (reconciling == nil || reconciling.Reason != meta.ProgressingReason)
	switch {
	case k.Spec.KubeConfig != nil:
		return decide.Withdrawn.Because("the Kustomization applies to a remote cluster (spec.kubeConfig)")
	case k.DeletionTimestamp != nil:
		return decide.Withdrawn.Because("the Kustomization is being deleted")
	case k.Spec.Suspend:
		return decide.Suspended.Because("the Kustomization is suspended")
	case ready == nil:
		return decide.Busy.Because("Flux has not run yet")
	case k.checking() != nil, failed && k.awaitsDependency(): // Flux writes nothing until its next run.
		return decide.Verdict{}
	case k.anyCheck() != nil:
		return decide.Blocked.Because("Flux is not ready (it still runs the health checks of an earlier spec)")
	case failed && slices.Contains(beforeApplying, ready.Reason): // A hand-over would only hide who made an edit.
		return decide.Blocked.Because("Flux is not ready (" + ready.Reason + ")")
	case failed:
		return decide.Failing.Because("Flux is not ready (" + ready.Reason + ")")
	case ready.Status != metav1.ConditionTrue || reconciling != nil:
		return decide.Busy.Because("Flux is mid-run")
	case k.Generation != k.Status.ObservedGeneration:
		return decide.Busy.Because("Flux has not applied the Kustomization's latest spec yet")
	}
	return decide.Verdict{}
}

// Clear applies the write rule, uncached.
func (g *Guard) Clear(ctx context.Context, intent owner.Intent) (decide.Verdict, error) {
	if g.AwaitsDelivery(ctx) {
		return decide.Busy.Because(gotk.Undelivered), nil
	}
	k, err := g.Get(ctx)
	if err != nil {
		return decide.Verdict{}, err
	}
	render, _ := intent.Snapshot.Basis.(*Render) // The guard made the snapshot.
	return k.clear(render, intent, func() (artifact, error) { return k.artifact(ctx, g.Cluster) })
}

// clear is the write rule. offered reads the source's artifact, and is called only if that matters.
func (k *Kustomization) clear(render *Render, intent owner.Intent, offered func() (artifact, error)) (decide.Verdict, error) {
	if !k.phase().Halts() && !k.lists(intent.Manifest.ID) {
		return decide.Withdrawn.Because("it is not in Flux's inventory"), nil
	}
	verdict, err := k.judge(render, offered)
	switch {
	case err != nil || verdict.Status != decide.Clear:
		return verdict, err
	case k.waits() && (intent.Creates || intent.Manifest.IsOpaque()):
		return decide.Blocked.Because("only Flux can restore it, and Flux waits for a health check or a dependency"), nil
	case intent.Creates:
		return decide.Reserved.Because("only Flux creates objects"), nil
	case intent.Manifest.IsOpaque():
		return decide.Reserved.Because("its manifest is encrypted"), nil
	}
	return verdict, nil
}

// judge applies the clauses of the write rule that hold for all of the Kustomization's objects alike.
func (k *Kustomization) judge(render *Render, offered func() (artifact, error)) (decide.Verdict, error) {
	switch phase := k.phase(); {
	case phase.Halts():
		return phase, nil
	case !render.isOf(k):
		return decide.Busy.Because("Flux has just deployed something else"), nil
	case render.Fault != nil: // The manifest, once it can be read, may allow this drift.
		return decide.Busy.Because(render.Unverified), nil
	case phase.Status != decide.Clear:
		return phase, nil
	// In these two states the source may have moved on, as Flux is not about to follow it.
	case k.awaitsDependency() && render.Unverified != "":
		return decide.Blocked.Because("Flux is not ready (" + meta.DependencyNotReadyReason + ")"), nil
	case k.checking() != nil && render.Unverified != "":
		return decide.Blocked.Because("Flux waits for a health check, and " + render.Unverified), nil
	case k.waits():
		return phase, nil
	}
	artifact, err := offered()
	if err != nil {
		return decide.Verdict{}, err
	}
	_, succeeded := k.lastRun()
	switch {
	case artifact.Revision != k.Status.LastAttemptedRevision || artifact.Revision != k.Status.LastAppliedRevision:
		return decide.Busy.Because(fmt.Sprintf("Flux has not applied revision %s yet", artifact.Revision)), nil
	case render.Unverified != "":
		return decide.Reserved.Because(render.Unverified), nil
	case !succeeded:
		return decide.Failing.Because("Flux's last run did not succeed"), nil
	case render.Revision != artifact.Revision:
		return decide.Busy.Because("Flux has just deployed something else"), nil
	}
	return decide.Verdict{}, nil
}
