package decide

import (
	"fmt"

	"k8s.io/apimachinery/pkg/types"

	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Purpose is why an object is to be deleted.
type Purpose int

const (
	// Pruning is for an object that has left the source.
	Pruning Purpose = iota + 1
	// Tidying is for a hook whose delete policy asks for it.
	Tidying
	// Rerunning is for a hook or a Job that makes way for its next run.
	Rerunning
	// Recreating is for an object with an immutable field that has changed.
	Recreating
	// Undoing is for an object that trueup created just as its owner dropped it.
	Undoing
)

// Replaces reports whether another object of the same name is created after the delete.
func (p Purpose) Replaces() bool { return p == Rerunning || p == Recreating }

// Consent says who has allowed an object to be recreated.
type Consent int

const (
	// NoConsent is the default.
	NoConsent Consent = iota
	// ByFlag is --recreate, which does not cover data.
	ByFlag
	// ByManifest is an annotation on this very object.
	ByManifest
	// ByOwner is for a preview of what Flux does, which heeds none of trueup's protections.
	ByOwner
)

// Deletion is the evidence on one object. It must have been gathered just before the delete.
type Deletion struct {
	Purpose Purpose
	ID      object.ID
	// UID is the object that is meant, or "" for whichever has the name.
	UID types.UID
	// Seen is nil if the object is gone.
	Seen *live.Sighting
	// Manifest has the labels and annotations in the source, if the object is there.
	Manifest object.Meta
	Consent  Consent
	// Pinned is set if the set is rolled back or frozen.
	Pinned bool
	Pause  Pause
	// Dependents is nil until a ruling has asked for it.
	Dependents *Answer[Dependents]
}

// Dependents is what Kubernetes would delete along with an object. Each list has the objects' names.
type Dependents struct {
	// Held has the objects in a Namespace, or of a CRD, that somebody would miss.
	Held []string
	// Owned has the data that would go through ownerReferences. Precious is the part that is wanted, protected or paused.
	Owned, Precious []string
	// DeletesClaims is set for a StatefulSet that asks for its claims to go with it.
	DeletesClaims bool
	// Forbidden is the error of a kind that may not be listed. The other kinds were searched all the same.
	Forbidden error
}

// DeleteVerb is what to do with an object that is to be deleted.
type DeleteVerb int

const (
	// AskDependents fetches that fact, and calls for another decision.
	AskDependents DeleteVerb = iota + 1
	// Forget is for an object that is gone, and Release for one that stays for good and loses the set's labels.
	Forget
	Release
	// Keep and KeepPaused leave the object for a later pass. So does KeepInDoubt, which is a failure.
	Keep
	KeepPaused
	KeepInDoubt
	// Remove comes with a Permit.
	Remove
)

// Ruling is one decision about a delete.
type Ruling struct {
	Do      DeleteVerb
	Reason  string
	Warning string
	Permit  Permit
}

// Permit allows one version of one object to be deleted. Only Delete makes one, and cascade.Delete needs one.
type Permit struct {
	uid types.UID
	// ResourceVersion may be moved on past changes of the status alone.
	ResourceVersion string
	orphans         bool
}

// UID returns "" for the zero Permit, which allows nothing.
func (p Permit) UID() types.UID { return p.uid }

// Orphans reports whether what the object owns must be left in place.
func (p Permit) Orphans() bool { return p.orphans }

// Delete is the guard that every delete of a user's object passes.
func Delete(d Deletion) Ruling {
	if d.Seen == nil || (d.UID != "" && d.Seen.UID != d.UID) {
		return Ruling{Do: Forget}
	}
	switch protection := Protection(d); {
	case protection != "":
		return Ruling{Do: Keep, Reason: protection}
	case d.Pause.Active():
		return Ruling{Do: KeepPaused, Reason: d.Pause.String()}
	case d.Seen.OptOut() != "" && (d.Purpose == Pruning || d.Purpose == Tidying):
		return Ruling{Do: Keep, Reason: "kept for now: it has " + d.Seen.OptOut()}
	case d.Dependents == nil:
		return Ruling{Do: AskDependents}
	case d.Purpose.Replaces():
		return replace(d)
	}
	return remove(d)
}

// Protection says why the object's kind or keys rule the delete out, or "". It needs no dependents.
func Protection(d Deletion) string {
	kind := d.ID.GroupKind()
	switch {
	case d.Purpose == Undoing, d.Purpose == Rerunning && object.RunsOnce(kind):
		return ""
	case d.Purpose == Recreating:
		return recreateProtection(d)
	case d.Purpose != Pruning && object.HoldsData(kind):
		return "no delete policy deletes a " + d.ID.Kind
	case d.Seen.Protection() != "":
		return "it has " + d.Seen.Protection() + ": " + d.Seen.Value(d.Seen.Protection())
	case d.Manifest.Protection() != "":
		return "its manifest has " + d.Manifest.Protection()
	}
	return ""
}

// recreateProtection says what to do about the immutable field in place of recreating the object.
func recreateProtection(d Deletion) string {
	switch {
	case d.Consent == ByOwner:
		return ""
	case d.Pinned && outlastsRollback(d.ID.GroupKind()):
		return "a rollback deletes no " + d.ID.Kind + ", even to recreate it"
	case d.Consent != ByManifest && object.HoldsData(d.ID.GroupKind()):
		return fmt.Sprintf("change the manifest back, or add a %s of another name and move the data there; "+
			"--recreate does not cover it, and only %s: enabled in its manifest would, at the cost of all that it holds", d.ID.Kind, object.RecreateKey)
	case d.Consent == NoConsent:
		return fmt.Sprintf("pass --recreate, or annotate its manifest with %s: enabled, to delete and create it", object.RecreateKey)
	case d.Seen.Protection() == object.PruneKey, d.Manifest.Protection() == object.PruneKey:
		return object.PruneKey + ": disabled forbids deleting it, even to recreate it"
	}
	return ""
}

// replace leaves the data that the object owns to its replacement.
func replace(d Deletion) Ruling {
	const inDoubt = "it must be recreated, but is kept because trueup cannot find out what would be deleted with it: "
	const leftInPlace = "what it owns is left in place for its replacement, as "
	switch found := d.Dependents.Value; {
	case d.Dependents.Err != nil:
		return Ruling{Do: KeepInDoubt, Reason: inDoubt + d.Dependents.Err.Error()}
	case len(found.Owned) > 0:
		return permit(d, true, leftInPlace+object.Few(found.Owned)+" would be deleted otherwise")
	case found.DeletesClaims: // Its controller may be about to mark the claims.
		return permit(d, true, leftInPlace+"its claims would be deleted otherwise")
	case found.Forbidden != nil && usuallyOwnsData(d.ID):
		return Ruling{Do: KeepInDoubt, Reason: inDoubt + found.Forbidden.Error()}
	}
	return permit(d, false, "")
}

// remove lets an owner take its data along, as that is what an owner is for, unless the data is precious.
func remove(d Deletion) Ruling {
	const wouldDelete = "kept for now: deleting it would also delete "
	found := d.Dependents.Value
	var warning string
	switch {
	case d.Dependents.Err != nil:
		return Ruling{Do: KeepInDoubt, Reason: "it is kept, as trueup cannot find out what depends on it: " + d.Dependents.Err.Error()}
	case len(found.Held) > 0:
		return Ruling{Do: Keep, Reason: wouldDelete + object.Few(found.Held)}
	case len(found.Precious) > 0:
		return Ruling{Do: Keep, Reason: wouldDelete + object.Few(found.Precious), Warning: unlisted(d)}
	case d.Pinned && (len(found.Owned) > 0 || found.DeletesClaims || unlisted(d) != ""):
		return Ruling{Do: Keep, Reason: "kept for now: a rollback deletes no claim or Secret, and this object may own some"}
	case len(found.Owned) > 0:
		warning = "deleting it also deletes " + object.Few(found.Owned) + ", which it owns"
	case found.DeletesClaims:
		warning = "deleting it also deletes its claims, as it has whenDeleted: Delete"
	}
	if gap := unlisted(d); gap != "" && warning != "" {
		warning += "; "
	}
	return permit(d, false, warning+unlisted(d))
}

// unlisted returns the warning about a kind that could not be searched, or "".
func unlisted(d Deletion) string {
	found := d.Dependents.Value
	if found.Forbidden == nil || (!usuallyOwnsData(d.ID) && !found.DeletesClaims) {
		return ""
	}
	return "what it owns is deleted with it, and trueup cannot find out what that is: " + found.Forbidden.Error()
}

// usuallyOwnsData holds for custom resources, as operators make claims and Secrets for them.
func usuallyOwnsData(id object.ID) bool { return !object.IsBuiltIn(id.Group) }

func permit(d Deletion, orphans bool, warning string) Ruling {
	return Ruling{Do: Remove, Warning: warning, Permit: Permit{uid: d.Seen.UID, ResourceVersion: d.Seen.ResourceVersion, orphans: orphans}}
}
