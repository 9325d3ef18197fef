package decide

import (
	"fmt"
	"strings"
	"time"

	"github.com/trueup-gitops/trueup/drift"
)

// Verb is what to do with an object.
type Verb int

const (
	// AskOwner and AskPolicy fetch a fact, and call for another decision.
	AskOwner Verb = iota + 1
	AskPolicy
	// Annotate writes the pause's edit, Replan makes the plan anew, and Reread reads the object before that.
	// Each starts over.
	Annotate
	Replan
	Reread

	// Skip leaves an object that is not to be judged, and Doubt one whose difference may be no drift at all.
	Skip
	Doubt
	Fail
	// Converge remembers that the object matches. Rest leaves one whose values match, and does not remember it.
	Converge
	Rest
	LeaveDrifted
	LeavePaused
	// Preview says what Write would do.
	Preview
	Write
	// HandOver gives the overridden managers' fields to the owner, and asks it to run.
	HandOver
)

// IsFinal reports whether the verb ends the work on the object.
func (v Verb) IsFinal() bool {
	switch v {
	case AskOwner, AskPolicy, Annotate, Replan, Reread:
		return false
	}
	return true
}

// Outcome is one decision.
type Outcome struct {
	Do      Verb
	Reason  string
	Err     error
	Warning string
	// Detection is the decision to put on record with the drift, or "" if no drift is established.
	Detection string
	Hold      Hold
	// PauseEnds is set if a pause is about to end on edits that the source lacks.
	PauseEnds time.Time
	// WakeAt is when to look at the object again, though nothing has changed. Retry asks for that with back-off.
	WakeAt time.Time
	Retry  bool
	// Memory replaces the one that was passed in.
	Memory Memory

	// dueAt is when drift that is let stand will be corrected.
	dueAt time.Time
}

// VerdictLife is how old the owner's answer may be when a correction is written. An older one is asked for again.
const VerdictLife = 100 * time.Millisecond

// Object decides what happens to one object.
func Object(facts Facts, memory Memory, now time.Time) Outcome {
	outcome := fate(facts, memory, now)
	outcome.Memory = memory
	if outcome.Do == Annotate {
		outcome.Memory.Paused = true // So that the next decision notices if this edit ends the pause.
	}
	if !outcome.Do.IsFinal() || facts.Screening.Reach == Untouchable {
		return outcome
	}
	outcome = withHold(outcome, facts, now)
	outcome.Memory.Paused = facts.covering().Active()
	outcome.WakeAt = Earliest(outcome.WakeAt, facts.Pause.Until)
	if outcome.Do == Converge {
		outcome.Memory.Fight = memory.Fight.afterMatching(now)
		outcome.WakeAt = Earliest(outcome.WakeAt, outcome.Memory.Fight.CalmAt())
	}
	return outcome
}

func fate(facts Facts, memory Memory, now time.Time) Outcome {
	untouchable := facts.Screening.Reach == Untouchable
	switch {
	case untouchable && facts.Err != nil:
		return Outcome{Do: Fail, Err: facts.Err}
	case !untouchable && facts.Pause.Edit != nil && facts.MayAnnotate:
		return Outcome{Do: Annotate}
	case facts.Screening.Reach != Open:
		return Outcome{Do: Skip, Reason: facts.Screening.Reason}
	case facts.covering().Active():
		return whilePaused(facts, now)
	case facts.Withheld != "":
		return Withhold(facts, facts.Withheld)
	case facts.Err != nil:
		return Outcome{Do: Fail, Err: facts.Err}
	case facts.Unguarded != "":
		return Outcome{Do: Skip, Reason: facts.Unguarded}
	case facts.Difference == Same:
		return Outcome{Do: Converge}
	case facts.Deployment:
		return write(facts)
	case facts.Ahead && !facts.Committed:
		return Outcome{Do: Doubt, Reason: AnotherRun}
	}
	return onDrift(facts, memory, now)
}

// Withhold decides what is said of an object that its rollout does not write.
func Withhold(facts Facts, reason string) Outcome {
	switch {
	case facts.Screening.Reason != "":
		return Outcome{Do: Skip, Reason: facts.Screening.Reason}
	case facts.Err != nil:
		return Outcome{Do: Fail, Err: facts.Err}
	case facts.Difference != Same, facts.Deployment && facts.Screening.Reach != Open:
		return Outcome{Do: Skip, Reason: reason}
	}
	return Outcome{Do: Rest}
}

// warningTime is how long before the end of a pause its edits are warned of.
const warningTime = 10 * time.Minute

func whilePaused(facts Facts, now time.Time) Outcome {
	pause := facts.covering()
	outcome := Outcome{Do: LeavePaused, Reason: pause.String()}
	valuesMatch := facts.Difference != InValues
	switch {
	case facts.Err != nil && facts.Deployment:
		outcome.Warning = "as the object is now, its deployment will fail when the pause ends: " + facts.Err.Error()
	case facts.Err != nil:
	case valuesMatch && pause.OfSet:
		outcome = Outcome{Do: Rest}
	case valuesMatch:
		outcome.Do = Rest
	case !facts.Deployment:
		outcome.Detection = pause.String()
	}
	// A removal has no manager, so it is told from a change of the source only where there is none of those.
	isFix := facts.Edited || (!facts.Deployment && !facts.LastVerdict.HasFailed())
	switch warnAt := pause.Until.Add(-warningTime); {
	case outcome.Do != LeavePaused || facts.Err != nil || !facts.Exists || !isFix:
	case warnAt.After(now):
		outcome.WakeAt = warnAt
	default:
		outcome.PauseEnds = pause.Until
	}
	return outcome
}

// onDrift asks the owner whether this is drift at all, and then the policy what to do about it.
func onDrift(facts Facts, memory Memory, now time.Time) Outcome {
	var verdict Verdict
	switch {
	case facts.Cached && (facts.LastVerdict.Status == Blocked || facts.LastVerdict.Status == ReportOnly):
		verdict = facts.LastVerdict
	case facts.Cached: // Drift that is known and stays needs no new check. It is planned anew before any write.
	case facts.Owner == nil:
		return Outcome{Do: AskOwner}
	case facts.Owner.Err != nil:
		return Outcome{Do: Fail, Err: facts.Owner.Err}
	default:
		verdict = facts.Owner.Value
	}
	switch {
	case verdict.Status == Busy && !facts.Continuous:
		return Outcome{Do: LeaveDrifted, Reason: verdict.Reason}
	case verdict.Halts():
		return Outcome{Do: Doubt, Reason: verdict.Reason, Retry: verdict.Status == Busy}
	case verdict.HasFailed() && !facts.Edited && !facts.Cached:
		return Outcome{Do: Doubt, Reason: verdict.Reason + ", and the difference may be a change that it has yet to deploy"}
	case verdict.Status == ReportOnly:
		return leave(facts, strings.TrimSuffix("reported, not corrected ("+verdict.Reason+"); "+facts.Advice, "; "), time.Time{})
	case facts.Obstacle != "":
		return leave(facts, facts.Obstacle, time.Time{})
	case facts.Committed:
		return correct(facts, verdict, drift.Decision{Action: drift.Correct}, now)
	case facts.Policy == nil:
		return Outcome{Do: AskPolicy}
	case facts.Policy.Err != nil:
		return Outcome{Do: Fail, Err: fmt.Errorf("drift is left as it is: %w", facts.Policy.Err), Detection: "no decision"}
	}
	return byPolicy(facts, verdict, memory.Fight, now)
}

func byPolicy(facts Facts, verdict Verdict, fight Fight, now time.Time) Outcome {
	decision := facts.Policy.Value
	due := facts.DriftedSince.Add(decision.After)
	switch {
	case decision.Action == drift.Report:
		return leave(facts, because("reported, not corrected", decision), time.Time{})
	case due.After(now):
		reason := because("to be corrected at "+Timestamp(due), decision)
		if facts.Hold.Holding == HoldsForPauses {
			reason += ", or by its owner's next run, as a hold would take it out of a health check"
		}
		outcome := leave(facts, reason, due)
		outcome.dueAt = due
		return outcome
	case verdict.Status != Blocked && fight.Wait(now) > 0:
		return leave(facts, "fight: another writer keeps changing it back, so corrections are spaced out", now.Add(fight.Wait(now)))
	}
	return correct(facts, verdict, decision, now)
}

// leave leaves drift as it is.
func leave(facts Facts, reason string, wakeAt time.Time) Outcome {
	if facts.Difference == InOwnership {
		return Outcome{Do: Rest, WakeAt: wakeAt}
	}
	return Outcome{Do: LeaveDrifted, Reason: reason, Detection: reason, WakeAt: wakeAt}
}

func correct(facts Facts, verdict Verdict, decision drift.Decision, now time.Time) Outcome {
	outcome := write(facts)
	switch {
	case verdict.Status == Blocked:
		return leave(facts, verdict.Reason+" and applies nothing, so the drift stands until that is mended", time.Time{})
	case facts.Cached && !facts.DryRun:
		return Outcome{Do: Reread} // A plan that has waited is made and checked anew.
	case facts.Owner != nil && isOutdated(facts, now):
		return Outcome{Do: AskOwner}
	case verdict.Status != Clear:
		outcome = Outcome{Do: HandOver, Reason: verdict.Reason}
	}
	outcome.Detection = because("correct", decision)
	return outcome
}

func isOutdated(facts Facts, now time.Time) bool {
	if facts.Policy != nil && facts.Policy.At.After(now) {
		now = facts.Policy.At
	}
	return now.Sub(facts.Owner.At) > VerdictLife
}

func write(facts Facts) Outcome {
	outcome := Outcome{Do: Write}
	if facts.DryRun {
		outcome.Do = Preview
	}
	switch {
	case facts.Awaits != "" && facts.DryRun:
		outcome.Reason = "not validated by the server, as it depends on " + facts.Awaits
	case facts.Awaits != "":
		outcome.Do = Replan
	case facts.Replaces && !facts.JustPlanned && !facts.DryRun:
		outcome.Do = Reread // The server may have begun to refuse the replacement since.
	case facts.Difference == InOwnership && !facts.Committed:
		outcome.Reason = "only the ownership of fields changes"
	}
	return outcome
}

func because(what string, decision drift.Decision) string {
	if decision.Reason == "" {
		return what
	}
	return what + " (" + decision.Reason + ")"
}

// Timestamp writes a time as annotations and messages have it.
func Timestamp(t time.Time) string { return t.UTC().Format(time.RFC3339) }

// Earliest returns the earlier of two times, of which a zero one means never.
func Earliest(a, b time.Time) time.Time {
	if a.IsZero() || (!b.IsZero() && b.Before(a)) {
		return b
	}
	return a
}
