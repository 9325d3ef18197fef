package helm

import (
	"cmp"
	"slices"
	"strings"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

var kind = gotk.Kind{GVK: helmv2.GroupVersion.WithKind(helmv2.HelmReleaseKind), Program: "helm-controller", SelectorFlag: "--flux-helmrelease-selector"}

// release is what trueup needs of a HelmRelease at one moment. It is immutable.
type release struct {
	// at and version are the newest entry of its history. version is 0 if there is none.
	at      place
	version int
	account string

	remote, deleting, suspended bool
	// reconciling is set from the start of a run. stuck is set if helm-controller cannot compare the objects.
	reconciling, stuck bool
	// waitsFor is the reason for which it cannot start on the release, or "".
	waitsFor string
	// specChangedAt is zero once helm-controller has dealt with the spec, or has been kept from that.
	specChangedAt time.Time
	secretValues  bool
	detection     helmv2.DriftDetection
	healthChecks  []health.Spec
}

// beforeReleasing are the reasons for which a run of helm-controller ends before it has looked at the release. The
// Reconciling condition then stays.
var beforeReleasing = []string{
	"SourceNotReady", helmv2.ArtifactFailedReason, helmv2.DependencyNotReadyReason, "ValuesError", "AccessDenied", "ChartMutateError",
	"RESTClientError", "FactoryError", meta.InvalidCELExpressionReason,
}

// isKeptFromSpec reports whether a run has ended short of the present spec, and not just because its chart is on the way.
func (s *Spec) isKeptFromSpec() bool {
	ready := apimeta.FindStatusCondition(s.Status.Conditions, meta.ReadyCondition)
	return ready != nil && ready.Status == metav1.ConditionFalse && ready.ObservedGeneration == s.Generation &&
		!strings.Contains(ready.Message, "latest generation of object has not been reconciled")
}

func parseRelease(u *unstructured.Unstructured) (*release, error) {
	hr, err := ParseSpec(u)
	if err != nil {
		return nil, err
	}
	r := &release{
		account: hr.Spec.ServiceAccountName, detection: hr.GetDriftDetection(), healthChecks: gotk.HealthSpecs(hr.Spec.HealthCheckExprs),
		remote: hr.Spec.KubeConfig != nil, deleting: hr.DeletionTimestamp != nil, suspended: hr.Spec.Suspend,
		secretValues: slices.ContainsFunc(hr.Spec.ValuesFrom, func(from helmv2.ValuesReference) bool { return from.Kind == "Secret" }),
	}
	if ready := apimeta.FindStatusCondition(hr.Status.Conditions, meta.ReadyCondition); ready != nil {
		r.stuck = ready.Reason == "StateError"
		if ready.Status == metav1.ConditionFalse && slices.Contains(beforeReleasing, ready.Reason) {
			r.waitsFor = ready.Reason
		}
	}
	if observed := hr.Status.ObservedGeneration; observed > 0 && observed != hr.Generation && !hr.isKeptFromSpec() {
		r.specChangedAt = ownership.LastEdited(u)
	}
	if reconciling := apimeta.FindStatusCondition(hr.Status.Conditions, meta.ReconcilingCondition); reconciling != nil {
		r.reconciling = reconciling.Reason == meta.ProgressingReason && !r.stuck && r.waitsFor == ""
	}
	// Long names are shortened, so the release's name cannot be derived from the spec.
	if latest := hr.Status.History.Latest(); latest != nil {
		r.at = place{cmp.Or(hr.Status.StorageNamespace, hr.GetStorageNamespace()), latest.Name}
		r.version = latest.Version
		// The record may be from an earlier spec, which may have taken values from a Secret.
		attempted := hr.Status.LastAttemptedGeneration
		r.secretValues = r.secretValues || (attempted != 0 && (attempted != hr.Generation || hr.Status.LastAttemptedConfigDigest != latest.ConfigDigest))
	}
	return r, nil
}

// corrects reports whether helm-controller corrects drift itself. r may be nil.
func (r *release) corrects() bool {
	return r != nil && r.detection.GetMode() == helmv2.DriftDetectionEnabled
}
