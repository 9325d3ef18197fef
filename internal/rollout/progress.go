package rollout

import (
	"cmp"
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Status is where a pass has taken its revision.
type Status int

const (
	// Validating means that nothing is written yet.
	Validating Status = iota
	// Guarding means that the pass only corrects drift.
	Guarding
	// Refused means that the revision did not come into force, as some deployment could be foreseen to fail.
	Refused
	// Writing means that the revision is in force, and its objects are being written.
	Writing
	// Stopping means that the server has refused an object that could not be validated before. No more are deployed.
	Stopping
	// Gated means that the revision waits for objects that are not ready, have failed or are paused. A later pass goes on.
	Gated
	// Halfway means that the server refused part of the revision.
	Halfway
	// Interrupted means that some write failed for a reason that may pass.
	Interrupted
	// Complete means that every object was deployed, or is paused or exempt.
	Complete
)

// Progress is one pass's account of its revision. Its methods return the next value.
type Progress struct {
	Status Status
	// target is what the inventory is to say once the revision is complete.
	target inventory.Revisions
	before inventory.Revisions
	// marked has the objects that this pass, and none before it, marked as being deployed or pruned.
	marked []object.ID
	// installing is set in a set's first rollout, and gate says why the revision is Gated.
	installing bool
	gate       string
}

// Of returns the progress of a revision that is to be deployed.
func Of(target inventory.Revisions) Progress { return Progress{Status: Validating, target: target} }

// Begin puts the revision in force in place of before, when the set has size objects.
func (p Progress) Begin(before inventory.Revisions, size int, installing bool, now time.Time) Progress {
	if p.Status != Validating {
		return p
	}
	target := p.target
	target.Time = before.Time
	target.Former = before.Former
	moved := target.Replaces(before.Origin)
	if moved || target.Revision != before.Revision || target.Time.IsZero() {
		target.Time = now.UTC().Truncate(time.Second)
	}
	if moved && target.Former == (inventory.Former{}) {
		target.Former = inventory.Former{Origin: before.Origin, Objects: size}
	}
	return Progress{Status: Writing, target: target, before: before, installing: installing}
}

// Marking notes that more objects are marked.
func (p Progress) Marking(more []object.ID) Progress {
	p.marked = slices.Concat(p.marked, more)
	return p
}

// Shut withholds the deployments that remain, for this reason.
func (p Progress) Shut(reason string) Progress {
	if p.Status == Writing {
		p.Status = Gated
		p.gate = reason
	}
	return p
}

// IsShort reports whether the revision is in force, and has ended short of some objects.
func (p Progress) IsShort() bool {
	return p.Status == Gated || p.Status == Halfway || p.Status == Interrupted
}

// Pruned notes that what a former source left is pruned, or within a limit that the user has set.
func (p Progress) Pruned() Progress {
	p.target.Former = inventory.Former{}
	return p
}

// Refuse gives the revision up before any of it is written.
func (p Progress) Refuse() Progress {
	p.Status = Refused
	return p
}

// Stop withholds the deployments that remain.
func (p Progress) Stop() Progress {
	if p.Status == Writing {
		p.Status = Stopping
	}
	return p
}

// Result is what came of one object's deployment.
type Result int

const (
	// Untried objects were withheld or exempt, or await pruning.
	Untried Result = iota
	Reached
	// Held objects are not to go back to what was last applied: they are paused, or have left for good.
	Held
	// Deferred objects were not written, for a reason that may pass. Unknown ones may have been.
	Deferred
	Unknown
	// Rejected objects were refused by the server. Intact ones are, moreover, just as they were last applied, and
	// Broken ones were deleted to be recreated.
	Rejected
	Intact
	Broken
)

// Tally has the objects whose manifest was to be deployed, and those that are held.
type Tally map[object.ID]Result

// End concludes the writing.
func (p Progress) End(tally Tally) Progress {
	if p.Status != Writing && p.Status != Stopping && p.Status != Gated {
		return p
	}
	came := map[Result]bool{}
	for _, result := range tally {
		came[result] = true
	}
	switch {
	case p.Status == Stopping, came[Rejected], came[Intact], came[Broken]:
		p.Status = Halfway
	case p.Status == Gated:
	case came[Unknown], came[Deferred]:
		p.Status = Interrupted
	default:
		p.Status = Complete
	}
	return p
}

// Withholds says why a deployment is not made now, or "".
func (p Progress) Withholds() string {
	switch p.Status {
	case Refused:
		return "nothing is written, because of the errors in this pass"
	case Gated:
		return p.gate
	case Stopping:
		return "not applied, as another object of this revision is invalid"
	}
	return ""
}

// Stored returns what the inventory is to say, once the revision has begun.
func (p Progress) Stored() inventory.Revisions {
	unfinished := p.target
	unfinished.Earlier = cmp.Or(p.before.Earlier, p.before.Revision)
	unfinished.Installing = p.installing
	switch p.Status {
	case Complete:
		return p.target
	case Halfway:
		return unfinished
	}
	// Another try at a revision that stands halfway does not make it any likelier to succeed.
	unfinished.Underway = !p.before.Has(p.target.Revision, p.target.Identity) || !StandsHalfway(p.before)
	return unfinished
}

// StoredOver is Stored for an inventory that has this revision's content in force. Another run may have begun the same
// content under a newer name, which then stays.
func (p Progress) StoredOver(current inventory.Revisions) inventory.Revisions {
	stored := p.Stored()
	stored.Revision, stored.Identity, stored.Origin, stored.Time = current.Revision, current.Identity, current.Origin, current.Time
	stored.Release, stored.Recipe, stored.Restored = current.Release, current.Recipe, current.Restored
	return stored
}

// Unmarks returns the objects that the revision has not reached, and that are to be guarded as last applied.
// The mark of an earlier run stays unless the object shows that this run never wrote it either.
func (p Progress) Unmarks(tally Tally) []object.ID {
	if p.Status == Complete {
		return nil
	}
	var unreached []object.ID
	for _, id := range p.marked {
		if result := tally[id]; result == Untried || result == Deferred || result == Rejected {
			unreached = append(unreached, id)
		}
	}
	for id, result := range tally {
		if result == Intact {
			unreached = append(unreached, id)
		}
	}
	return unreached
}

// StandsHalfway reports whether the server refused part of the revision in force. Such a revision is tried again
// only while it is the newest.
func StandsHalfway(stored inventory.Revisions) bool { return stored.Earlier != "" && !stored.Underway }
