package health

import (
	"cmp"
	"fmt"
	"strings"

	kstatus "github.com/fluxcd/cli-utils/pkg/kstatus/status"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/trueup-gitops/trueup/internal/object"
)

// This file judges Kubernetes' own kinds.

var (
	deployment  = schema.GroupKind{Group: "apps", Kind: "Deployment"}
	daemonSet   = schema.GroupKind{Group: "apps", Kind: "DaemonSet"}
	statefulSet = schema.GroupKind{Group: "apps", Kind: "StatefulSet"}
	apiService  = schema.GroupKind{Group: "apiregistration.k8s.io", Kind: "APIService"}
)

func isOfKubernetes(kind schema.GroupKind) bool {
	return object.IsBuiltIn(kind.Group) || kind == object.CRD || kind == apiService
}

// runsToAnEnd reports whether the object is ready only once it has completed.
func runsToAnEnd(u *unstructured.Unstructured) bool {
	kind := u.GroupVersionKind().GroupKind()
	if kind != object.Pod {
		return object.RunsOnce(kind)
	}
	isOneOff := object.MetaOf(u).Hook() != nil && object.StringAt(u, "spec", "restartPolicy") != "Always"
	return isOneOff || object.StringAt(u, "status", "phase") == "Failed"
}

func ofRun(u *unstructured.Unstructured) Health {
	if u.GroupVersionKind().GroupKind() == object.Job {
		return ofJob(u)
	}
	return ofPhase(u)
}

// ofJob differs from kstatus, which counts a running Job as ready, and does not say why one failed.
func ofJob(job *unstructured.Unstructured) Health {
	if conditionsOf(job).named("Complete").holds() {
		return Health{}
	}
	if failed := conditionsOf(job).named("Failed"); failed.holds() {
		return Failed.Because(cmp.Or(failed.why(), "its Pods have failed"))
	}
	if object.BoolAt(job, "spec", "suspend") {
		return Suspended.Because("the Job is suspended")
	}
	active, failed := object.IntAt(job, "status", "active"), object.IntAt(job, "status", "failed")
	return Progressing.Because(fmt.Sprintf("the Job has not completed (%d active, %d failed)", active, failed))
}

// ofPhase is for a Pod or a Workflow that is to run to its end. kstatus counts a failed one as ready.
func ofPhase(u *unstructured.Unstructured) Health {
	switch phase := object.StringAt(u, "status", "phase"); phase {
	case "Succeeded":
		return Health{}
	case "Failed", "Error":
		return Failed.Because(cmp.Or(object.StringAt(u, "status", "message"), object.StringAt(u, "status", "reason"), "its phase is "+phase))
	default:
		return Progressing.Because("it has not completed (" + cmp.Or(phase, "Pending") + ")")
	}
}

func ofKubernetes(u *unstructured.Unstructured) Health {
	kind := u.GroupVersionKind().GroupKind()
	switch {
	case kind == apiService:
		return conditionsOf(u).named("Available").asHealth()
	case u.Object["status"] == nil:
		return Health{} // The kind never gets a status.
	case kind == statefulSet && isUpdatedOnDelete(u):
		return ofPodCount(u, object.IntAt(u, "status", "readyReplicas"), object.IntAt(u, "spec", "replicas"))
	case kind == daemonSet && isUpdatedOnDelete(u):
		return ofPodCount(u, object.IntAt(u, "status", "numberAvailable"), object.IntAt(u, "status", "desiredNumberScheduled"))
	}
	health := byKstatus(u)
	switch {
	case !health.IsUnready():
	case kind == deployment && object.BoolAt(u, "spec", "paused"):
		return Dormant.Because("its rollout is paused")
	case kind == deployment && strings.HasPrefix(health.Reason, "Pending termination"): // They are not terminating.
		health.Reason = "its new Pods have yet to replace the old ones"
	case kind == object.Claim && object.StringAt(u, "status", "phase") == "Pending" && u.GetAnnotations()["volume.kubernetes.io/selected-node"] == "":
		health.Class = object.StringAt(u, "spec", "storageClassName")
		health.Untouched = u.GetAnnotations()["volume.kubernetes.io/storage-provisioner"] == ""
	}
	return health
}

func isUpdatedOnDelete(u *unstructured.Unstructured) bool {
	return object.StringAt(u, "spec", "updateStrategy", "type") == "OnDelete"
}

// ofPodCount is for a workload whose Pods nobody replaces, so that it does not matter whether they are up to date.
func ofPodCount(u *unstructured.Unstructured, ready, wanted int64) Health {
	switch {
	case object.IntAt(u, "status", "observedGeneration") != u.GetGeneration():
		return Progressing.Because(fmt.Sprintf("its controller has yet to see generation %d", u.GetGeneration()))
	case ready < wanted:
		return Progressing.Because(fmt.Sprintf("Ready: %d/%d", ready, wanted))
	}
	return Health{}
}

func byKstatus(u *unstructured.Unstructured) Health {
	result, err := kstatus.Compute(u)
	switch {
	case err != nil:
		return Unknown.Because("its status cannot be read")
	case result.Status == kstatus.CurrentStatus:
		return Health{}
	case result.Status == kstatus.FailedStatus:
		return Failed.Because(cmp.Or(result.Message, "it is stalled"))
	default:
		return Progressing.Because(cmp.Or(result.Message, "its controller is at work"))
	}
}
