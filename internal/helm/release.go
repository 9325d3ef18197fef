package helm

import (
	"cmp"
	"slices"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/gotk"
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
	secretValues       bool
	detection          helmv2.DriftDetection
}

func parseRelease(u *unstructured.Unstructured) (*release, error) {
	hr, err := ParseSpec(u)
	if err != nil {
		return nil, err
	}
	r := &release{
		account: hr.Spec.ServiceAccountName, detection: hr.GetDriftDetection(),
		remote: hr.Spec.KubeConfig != nil, deleting: hr.DeletionTimestamp != nil, suspended: hr.Spec.Suspend,
		secretValues: slices.ContainsFunc(hr.Spec.ValuesFrom, func(from helmv2.ValuesReference) bool { return from.Kind == "Secret" }),
	}
	if ready := apimeta.FindStatusCondition(hr.Status.Conditions, meta.ReadyCondition); ready != nil {
		r.stuck = ready.Reason == "StateError"
	}
	if reconciling := apimeta.FindStatusCondition(hr.Status.Conditions, meta.ReconcilingCondition); reconciling != nil {
		r.reconciling = reconciling.Reason == meta.ProgressingReason && !r.stuck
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
