package decide

import (
	"errors"
	"fmt"

	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Subject is what is known of an object before it is planned.
type Subject struct {
	Manifest *object.Manifest
	// Seen is nil if the object is absent.
	Seen *live.Sighting
	// Deploys is set if trueup itself is the owner, and Adopt if it may take another's objects.
	Deploys, Adopt bool
	// Creates is set if trueup may create what is missing.
	Creates    bool
	Deployment bool
	// Overtaken is set if a deployment has begun since the object was taken up as drift.
	Overtaken   bool
	LastVerdict Verdict
	// Rival names who else has marked the object as theirs.
	Rival string
	// Transfer says more if that is another set of the same group.
	Transfer Transfer
	// HoldKey is the annotation that holds the owner back, if there is one.
	HoldKey string
	// Exemption says why the owner takes nothing in the object for drift.
	Exemption string
	// Departed says that the object has left the set, and stays only to have its hold lifted.
	Departed string
	// Pinned is set if a pin has chosen the revision.
	Pinned bool
	// NeedsPlan is set unless digests tell what the plan would be.
	NeedsPlan bool
}

// Reach is how far trueup may go with an object.
type Reach int

const (
	// Untouchable objects do not even get a pause annotation.
	Untouchable Reach = iota
	// Exempt objects are not planned, but their pauses are kept up.
	Exempt
	// Postponed objects are exempt for as long as the owner's state lasts.
	Postponed
	// Open objects are planned.
	Open
)

// Screening is a Reach and the reason for it.
type Screening struct {
	Reach  Reach
	Reason string
}

// ErrDeleting is the error of an object that is wanted, and is being deleted.
var ErrDeleting = errors.New("it is being deleted, and can be created again only once its finalizers have let it go")

// AnotherRun is the reason for leaving an object to a deployment that has begun meanwhile.
const AnotherRun = "another run is deploying it"

// Unwanted says why the object need not even be read, or "".
func Unwanted(s Subject) string {
	switch key := s.optOut(s.Manifest.Meta); {
	case key != "":
		return "the manifest has " + key
	case s.Exemption != "":
		return s.Exemption
	case s.Deploys && s.Manifest.IdleHook() != "":
		return s.Manifest.IdleHook()
	case s.Pinned && !s.Manifest.IsLasting():
		return "a pinned set runs no hooks or Jobs"
	case s.LastVerdict.Status == Withdrawn:
		return s.LastVerdict.Reason
	}
	return ""
}

// optOut returns the key and value by which an object asks to be left alone, or "".
func (s Subject) optOut(meta object.Meta) string {
	if s.HoldKey != "" && meta.Is(s.HoldKey, object.Disabled) {
		return s.HoldKey + ": " + object.Disabled
	}
	return meta.OptOut()
}

// Screen picks out what needs no plan: objects that opt out, are another's, are going away, or must wait.
func Screen(s Subject) (Screening, error) {
	screening, err := screenLive(s)
	switch {
	case screening.Reach != Open || err != nil:
		return screening, err
	case s.Overtaken:
		return Screening{Exempt, AnotherRun}, nil
	case s.LastVerdict.Status == Suspended, s.LastVerdict.Status == Busy && s.NeedsPlan:
		return Screening{Postponed, s.LastVerdict.Reason}, nil
	}
	return screening, nil
}

func screenLive(s Subject) (Screening, error) {
	if s.Seen == nil {
		return screenAbsent(s), nil
	}
	optOut := s.optOut(s.Seen.WithoutOwn(s.HoldKey))
	switch {
	case s.Manifest.Is(object.FluxSSAKey, "ifnotpresent"):
		return Screening{Untouchable, "it exists, and the manifest has " + object.FluxSSAKey + ": IfNotPresent"}, nil
	case s.Manifest.CreateOnly:
		return Screening{Untouchable, "it exists, and as in Helm, crds/ is only for creating"}, nil
	case s.Pinned && s.Deployment && s.Manifest.GroupKind() == object.CRD:
		return Screening{Untouchable, "a rollback leaves a CRD as it is"}, nil
	case s.Rival != "" && (!s.Deploys || s.Pinned):
		return Screening{Untouchable, "it belongs to " + s.Rival}, nil
	case s.Transfer.Is == Taken:
		return Screening{Untouchable, s.Transfer.Reason}, nil
	case s.Transfer.Is == Contested && s.Manifest.NeverPruned: // Several sets may ask for one Namespace or CRD.
		return Screening{Untouchable, "it exists, and belongs to " + s.Rival}, nil
	case s.Transfer.Is == Contested && optOut == "":
		return Screening{Reach: Untouchable}, errors.New(s.Transfer.Reason)
	case s.Rival != "" && !s.Adopt && s.Transfer.Is != Yielded && optOut == "":
		return Screening{Reach: Untouchable}, fmt.Errorf("it belongs to %s; to move it here, run with --adopt first, and take it out there only after that, "+
			"as it may be deleted there otherwise", s.Rival)
	case optOut != "":
		return Screening{Exempt, "the live object has " + optOut}, nil
	case s.Departed != "":
		return Screening{Exempt, s.Departed}, nil
	case s.Seen.Deleting && !s.Deploys:
		return Screening{Exempt, "it is being deleted"}, nil // Most often by its owner, which prunes it.
	case s.Seen.Deleting:
		return Screening{Reach: Open}, ErrDeleting
	}
	return Screening{Reach: Open}, nil
}

func screenAbsent(s Subject) Screening {
	// Creating a Job that deleted itself would run it in a loop.
	cleanedUp := s.Manifest.GroupKind() == object.Job && !s.Deployment && (s.Manifest.IsOpaque() || s.Manifest.DeletesItself())
	switch {
	case s.Departed != "":
		return Screening{Exempt, s.Departed}
	case s.Creates && !s.Deploys && (s.Manifest.GroupKind() == object.Job || s.Manifest.GroupKind() == object.Pod):
		return Screening{Exempt, "it is gone, and trueup does not start another program's " + s.Manifest.Kind + " again"}
	case cleanedUp:
		return Screening{Exempt, "the Job is gone, as its ttlSecondsAfterFinished asks; it runs again when its manifest changes"}
	}
	return Screening{Reach: Open}
}
