// Package health says whether an object is ready. It follows kstatus, except where that would report success too
// early or wait for ever. It does no I/O.
package health

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	kstatus "github.com/fluxcd/cli-utils/pkg/kstatus/status"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/trueup-gitops/trueup/internal/object"
)

// State is how an object fares.
type State int

const (
	// Ready objects are available, or if they run to an end, have completed.
	Ready State = iota
	// Dormant objects will not become ready by themselves, and are not waited for.
	Dormant
	// Suspended objects wait for somebody to start them. Only what must come after them waits too.
	Suspended
	// Progressing objects may yet become ready.
	Progressing
	// Failed objects will not become ready.
	Failed
)

// Health is a State and the reason for it.
type Health struct {
	State  State
	Reason string
	// Class is the StorageClass of a claim that no Pod has asked for yet. The class may bind it only for a Pod.
	Class string
}

// Because returns the health of this state.
func (s State) Because(reason string) Health { return Health{State: s, Reason: reason} }

// IsUnready reports whether the object should be ready, and is not.
func (h Health) IsUnready() bool { return h.State >= Progressing }

var (
	deployment = schema.GroupKind{Group: "apps", Kind: "Deployment"}
	daemonSet  = schema.GroupKind{Group: "apps", Kind: "DaemonSet"}
	apiService = schema.GroupKind{Group: "apiregistration.k8s.io", Kind: "APIService"}
)

// Of judges an object.
func Of(u *unstructured.Unstructured) Health {
	kind := u.GroupVersionKind().GroupKind()
	meta := object.MetaOf(u)
	switch {
	case meta.Is(object.WaitKey, object.Disabled):
		return Health{}
	case kind == object.Job:
		return ofJob(u)
	case kind == object.Workflow:
		return ofPhase(u)
	case kind == object.Pod && (object.StringAt(u, "status", "phase") == "Failed" || isOneOff(u, meta)):
		return ofPhase(u)
	case u.GetDeletionTimestamp() != nil:
		return Progressing.Because("it is being deleted")
	case kind == apiService:
		return conditionOf(u, "Available").asHealth()
	case u.Object["status"] == nil:
		return Health{} // The kind may never get a status.
	}
	health := byKstatus(u)
	if health.IsUnready() {
		return unlessDormant(u, health)
	}
	return health
}

// isOneOff reports whether a Pod is a hook that comes to an end.
func isOneOff(pod *unstructured.Unstructured, meta object.Meta) bool {
	return meta.Hook() != nil && object.StringAt(pod, "spec", "restartPolicy") != "Always"
}

// ofJob differs from kstatus, which counts a running Job as ready, and does not say why one failed.
func ofJob(job *unstructured.Unstructured) Health {
	if conditionOf(job, "Complete").holds() {
		return Health{}
	}
	if failed := conditionOf(job, "Failed"); failed.holds() {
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

func byKstatus(u *unstructured.Unstructured) Health {
	if stale, isStale := staleCondition(u); isStale {
		return Progressing.Because(fmt.Sprintf("its %s condition is about generation %d, not %d", stale.kind, stale.generation, u.GetGeneration()))
	}
	result, err := kstatus.Compute(u)
	switch ready := conditionOf(u, "Ready"); {
	case err != nil && ready.status != "":
		return ready.asHealth()
	case err != nil:
		return Dormant.Because("its status cannot be read")
	case result.Status == kstatus.CurrentStatus:
		return Health{}
	case result.Status == kstatus.FailedStatus:
		return Failed.Because(cmp.Or(result.Message, "it is stalled"))
	default:
		return Progressing.Because(cmp.Or(result.Message, ready.why(), "its controller is at work"))
	}
}

// staleCondition returns a condition that shows that the controller has not looked at the object since it changed.
// Built-in kinds have status.observedGeneration for that, which kstatus reads.
func staleCondition(u *unstructured.Unstructured) (condition, bool) {
	if scheme.Scheme.IsGroupRegistered(u.GroupVersionKind().Group) {
		return condition{}, false
	}
	dated := slices.DeleteFunc(conditions(u), func(c condition) bool { return c.generation == 0 })
	if len(dated) == 0 {
		return condition{}, false
	}
	// Other conditions may be written only when they change.
	if ready := conditionOf(u, "Ready"); ready.generation != 0 {
		return ready, ready.generation < u.GetGeneration()
	}
	newest := slices.MaxFunc(dated, func(a, b condition) int { return cmp.Compare(a.generation, b.generation) })
	return newest, newest.generation < u.GetGeneration() && object.IntAt(u, "status", "observedGeneration") != u.GetGeneration()
}

// unlessDormant recognises the unready objects that no controller is working on.
func unlessDormant(u *unstructured.Unstructured, health Health) Health {
	observed := object.IntAt(u, "status", "observedGeneration") == u.GetGeneration()
	switch kind := u.GroupVersionKind().GroupKind(); {
	case kind == deployment && object.BoolAt(u, "spec", "paused"):
		return Dormant.Because("its rollout is paused")
	case kind == daemonSet && object.StringAt(u, "spec", "updateStrategy", "type") == "OnDelete":
		if observed && object.IntAt(u, "status", "numberAvailable") >= object.IntAt(u, "status", "desiredNumberScheduled") {
			return Health{}
		}
	case kind == object.Claim && object.StringAt(u, "status", "phase") == "Pending" && u.GetAnnotations()["volume.kubernetes.io/selected-node"] == "":
		health.Class = object.StringAt(u, "spec", "storageClassName")
	case strings.HasSuffix(kind.Group, ".toolkit.fluxcd.io") && object.BoolAt(u, "spec", "suspend"):
		return Dormant.Because("it is suspended")
	}
	return health
}

// ClassID names a StorageClass.
func ClassID(name string) object.ID {
	return object.ID{Group: object.StorageClass.Group, Kind: object.StorageClass.Kind, Name: name}
}

// BindsLate reports whether a StorageClass, which may be nil, binds a claim only for a Pod.
func BindsLate(class *unstructured.Unstructured) bool {
	return class != nil && object.StringAt(class, "volumeBindingMode") == "WaitForFirstConsumer"
}
