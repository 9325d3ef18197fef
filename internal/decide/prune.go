package decide

import (
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Stale is what is known of an object that has left the source.
type Stale struct {
	Record inventory.Record
	// Inputs are those of the revision that lacks the object.
	Inputs string
	// Seen is nil if the object is gone.
	Seen *live.Sighting
	// Wanted is set if the source has this very object under another API group.
	Wanted bool
	// Rival names who else has marked it as theirs, and Labelled is set if it has the set's labels.
	Rival      string
	Labelled   bool
	Controller *metav1.OwnerReference
	// Orphan is set if nothing is to be deleted.
	Orphan bool
	Pinned bool
	// Home is set for the Namespace that holds the inventory, and Ending if the source is empty.
	Home, Ending bool
	Pause        Pause
	// PausedDeployment names an object whose live version may still use what the new one does not.
	PausedDeployment string
	// Unready names the workloads that have yet to become ready with the successor of a generated object.
	Unready []string
	// InUse is set for a generated object that an object on its way to another set may use.
	InUse bool
	// Dependents is nil until a ruling has asked for it.
	Dependents *Answer[Dependents]
}

func (s Stale) deletion() Deletion {
	return Deletion{Purpose: Pruning, ID: s.Record.ID, Seen: s.Seen, Pinned: s.Pinned, Pause: s.Pause, Dependents: s.Dependents}
}

// Prune decides whether an object that has left the source is still the set's to delete. If so, Delete rules on it.
func Prune(s Stale) Ruling {
	if s.Seen == nil || s.Seen.Deleting || s.Wanted {
		return Ruling{Do: Forget}
	}
	switch reason := neverDeleted(s); {
	case reason != "" && (!s.Labelled || !s.Pause.Active()):
		return Ruling{Do: Release, Reason: "kept, and dropped from the inventory: " + reason}
	case s.Pause.Active():
		return Ruling{Do: KeepPaused, Reason: s.Pause.String()}
	case IsUnexplained(s.Record, s.Inputs):
		return Ruling{Do: KeepInDoubt, Reason: Unexplained([]object.ID{s.Record.ID}).Error()}
	case s.PausedDeployment != "":
		return Ruling{Do: KeepPaused, Reason: s.PausedDeployment + " may still need it, and its deployment is paused"}
	case len(s.Unready) > 0:
		return Ruling{Do: Keep, Reason: "kept for now: old Pods need it until its successor is in use and ready in " + object.Few(s.Unready)}
	case s.InUse:
		return Ruling{Do: Keep, Reason: "not pruned until the objects that move have been applied, as they may still use a generated ConfigMap or Secret"}
	case s.Home:
		return Ruling{Do: Keep, Reason: "kept for now: it holds this set's inventory"}
	}
	return Delete(s.deletion())
}

// IsDoomed reports whether the object is to be deleted, once nothing holds it back.
func IsDoomed(s Stale) bool { return Prune(s).Do != Forget && neverDeleted(s) == "" }

// IsUnexplained reports whether the very inputs that now lack an object have rendered it before.
func IsUnexplained(record inventory.Record, inputs string) bool {
	return inputs != "" && record.Inputs == inputs
}

// Unexplained returns the error for such objects.
func Unexplained(ids []object.ID) error {
	return fmt.Errorf("the rendering lacks %s, though no file, value or flag has changed, and the same inputs never prune; "+
		"check what the chart asks of the cluster; if the loss is meant, change an input or delete the object by hand", object.Few(names(ids)))
}

var systemNamespaces = []string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic, corev1.NamespaceNodeLease}

// neverDeleted says why the object is not this set's to delete, or "".
func neverDeleted(s Stale) string {
	switch protection := Protection(s.deletion()); {
	case s.Rival != "":
		return "it now belongs to " + s.Rival
	case !s.Labelled:
		return "it does not carry this set's labels"
	case s.Controller != nil && s.Seen.UID != s.Record.UID:
		return fmt.Sprintf("it was made anew by %s %s", s.Controller.Kind, s.Controller.Name)
	case protection != "":
		return protection
	case s.Orphan:
		return "--orphan deletes nothing"
	case s.Home && s.Ending:
		return "it is the namespace of the set's inventory, which trueup does not delete along with the set"
	case s.Record.Protected:
		return "its manifest disabled pruning"
	case s.Record.GroupKind() == object.Namespace && slices.Contains(systemNamespaces, s.Record.Name):
		return "Kubernetes needs it"
	}
	return ""
}

func names(ids []object.ID) []string {
	all := make([]string, len(ids))
	for i, id := range ids {
		all[i] = id.String()
	}
	return all
}
