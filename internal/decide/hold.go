package decide

import (
	"time"

	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Hold is what becomes of the annotation that keeps the owner off an object.
type Hold int

// A hold is set before anything else is done, and lifted after.
const (
	KeepHold Hold = iota
	SetHold
	LiftHold
)

// Holding is what the owner is held back for.
type Holding int

const (
	// HoldsNever is for an owner that cannot be held back, or corrects nothing anyway.
	HoldsNever Holding = iota
	// HoldsForPauses is for an object whose hold has a price that only a person may decide to pay.
	HoldsForPauses
	HoldsAlways
)

// HoldFacts are the facts that only the hold depends on.
type HoldFacts struct {
	Holding Holding
	// Ours is set if trueup holds the owner back.
	Ours bool
	// Departed is set if the object has left the set.
	Departed bool
	// Unverified is set while the desired state is out of reach.
	Unverified bool
	// MayDelay is set if a policy could want an edit to stand beyond its pause.
	MayDelay bool
	// NewOwners is set if another manager owns a field that it did not when last all was well.
	NewOwners bool
}

// unknownHold is the least time for which a hold whose end is unknown waits to be judged.
const unknownHold = time.Hour

// withHold holds the owner back while a pause or a delay lets an edit stand, and no longer. If the object cannot
// be judged, the hold stays until the end that it was set for.
func withHold(outcome Outcome, facts Facts, now time.Time) Outcome {
	if (facts.Hold.Holding == HoldsNever && !facts.Hold.Ours) || !facts.Exists {
		return outcome
	}
	pause := facts.covering()
	// Under the pause of a whole set, only what was edited is held. While the owner fails, a difference may be its own change.
	failing := facts.LastVerdict.HasFailed()
	edited := outcome.Do == LeavePaused && (!failing || facts.Edited)
	edited = edited || (facts.Hold.NewOwners && (facts.Screening.Reach == Postponed || facts.Err != nil))
	var end time.Time
	switch {
	case facts.Pause.Active(), pause.Active() && edited:
		outcome.Hold = SetHold
		end = pause.Until
		if outcome.Memory.HoldEnd.Before(now) {
			outcome.Memory.HoldEnd = time.Time{} // It is an earlier hold's.
		}
	case outcome.Do == LeaveDrifted && !outcome.dueAt.IsZero() && facts.Hold.Holding == HoldsAlways:
		outcome.Hold = SetHold
		end = outcome.dueAt
		outcome.Memory.HoldEnd = end
	case pause.Active() && outcome.Do != Rest:
		if facts.Hold.Ours {
			end = pause.Until
		}
	case isJudged(outcome, facts), facts.Hold.Ours && !holdEnd(facts, outcome.Memory, now).After(now):
		outcome.Hold = LiftHold
		outcome.Memory.HoldEnd = now // In case the write fails.
	case facts.Hold.Ours:
		end = holdEnd(facts, outcome.Memory, now)
		outcome.Memory.HoldEnd = end
	}
	outcome.WakeAt = Earliest(outcome.WakeAt, end)
	return outcome
}

// isJudged reports whether it is known that nothing in the object is to stand.
func isJudged(outcome Outcome, facts Facts) bool {
	switch {
	case facts.Hold.Departed, outcome.Do == Rest:
		return true
	case facts.Hold.Unverified, outcome.Do == Skip, outcome.Do == Fail:
		return false
	}
	return facts.Owner == nil || !facts.Owner.Value.Halts()
}

func holdEnd(facts Facts, memory Memory, now time.Time) time.Time {
	switch {
	case !memory.HoldEnd.IsZero():
		return memory.HoldEnd
	case memory.Paused && !facts.Hold.MayDelay: // The pause has just ended.
		return now
	// Its end is unknown. An object that cannot be planned may stay so, but the owner's state will pass.
	case facts.Err != nil:
		return facts.DriftedSince.Add(facts.MaxPause)
	}
	return now.Add(max(facts.MaxPause, unknownHold))
}

// Edit returns the change that the hold needs, or nil. A hold that someone else set is never touched.
func (h Hold) Edit(key string, seen *live.Sighting, since time.Time) Annotations {
	_, marked := seen.Annotations[object.HeldSinceKey]
	switch {
	case h == SetHold && !seen.Is(key, object.Disabled):
		return Annotations{key: new(object.Disabled), object.HeldSinceKey: new(since.Format(time.RFC3339Nano))}
	case h == LiftHold && seen.Owns(key):
		return Annotations{key: nil, object.HeldSinceKey: nil}
	case h == LiftHold && marked:
		return Annotations{object.HeldSinceKey: nil}
	}
	return nil
}
