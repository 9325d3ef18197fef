package engine

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/report"
)

// resolution takes an assessed step to its end: it has the decision made, and carries it out.
type resolution struct {
	step *Step
	// withheld says why a deployment is not to be made, or is "".
	withheld string
	// committed is the entry of a correction whose takeover has been written, so that its apply must follow.
	// It is kept because the takeover removes the managers that it names from the object.
	committed *report.Entry
	// corrected is the entry of a correction that left the changes of tolerated managers to a second plan.
	corrected *report.Entry
	again     Again
}

// Again says when to look at an object once more, though nothing has changed.
type Again struct {
	At          time.Time
	WithBackoff bool
}

// errReplan means that the plan is out of date, though the object need not be read again.
var errReplan = errors.New("the object changed")

// resolve decides about the object and acts, until that is final. The caller holds the object's lock.
func (st *Step) resolve(ctx context.Context, withheld string) Again {
	s := &resolution{step: st, withheld: withheld}
	st.entry = nil
	err := apply.ErrStale // A correction may have come between the assessment and the lock.
	if st.writes == st.state.writes.Load() || st.ref.Plural == "" {
		err = s.attempt(ctx)
	}
	for attempt := 1; attempt < MaxAttempts && (errors.Is(err, apply.ErrStale) || errors.Is(err, errReplan)); attempt++ {
		st.state.cached.Store(nil)
		if errors.Is(err, apply.ErrStale) {
			if err = st.Reread(ctx); err != nil {
				break
			}
		}
		st.Assess(ctx)
		err = s.attempt(ctx)
	}
	st.object = nil
	st.err = err
	if st.entry == nil {
		st.describe()
	}
	if err != nil {
		st.conclude(report.Failed, st.ExplainFailure(ctx))
	}
	s.addCorrected()
	return s.again
}

// attempt decides about the object as it was assessed, and acts.
func (s *resolution) attempt(ctx context.Context) error {
	st := s.step
	st.describe()
	st.noteOverwritten()
	facts, outcome := s.decide(ctx)
	st.remember(outcome.Memory)
	if !outcome.Do.IsFinal() {
		return s.act(ctx, outcome, facts)
	}
	s.again = Again{At: outcome.WakeAt, WithBackoff: outcome.Retry}
	if outcome.Hold == decide.SetHold {
		if err := st.tendHold(ctx, decide.SetHold); err != nil {
			return err
		}
	}
	st.announcePause(ctx, facts)
	err := s.act(ctx, outcome, facts)
	if outcome.Hold == decide.LiftHold && !errors.Is(err, apply.ErrStale) {
		err = cmp.Or(err, st.tendHold(ctx, decide.LiftHold))
	}
	return err
}

// decide fetches the costly facts as the decision asks for them.
func (s *resolution) decide(ctx context.Context) (decide.Facts, decide.Outcome) {
	st := s.step
	facts := st.facts()
	facts.Committed = s.committed != nil
	if st.deployment {
		facts.Withheld = s.withheld
	}
	for {
		now := time.Now()
		facts.Pause, facts.SetPause = st.pauses(now) // An answer may have brought news of a pause.
		switch outcome := decide.Object(facts, st.state.past.memory, now); outcome.Do {
		case decide.AskOwner:
			facts.Owner = st.askOwner(ctx)
		case decide.AskPolicy:
			facts.Policy = answered(st.set.Engine.Policy.decide(ctx, st.drift(), facts.Advice, st.set.Settings.Drift))
		default:
			return facts, outcome
		}
	}
}

func answered[T any](value T, err error) *decide.Answer[T] {
	return &decide.Answer[T]{Value: value, Err: err, At: time.Now()}
}

func (st *Step) facts() decide.Facts {
	facts := decide.Facts{
		Settings: st.set.Settings.Settings, Screening: st.screening, Exists: st.seen != nil, Deployment: st.deployment, Err: st.err,
		Awaits: st.awaits, JustPlanned: st.justPlanned,
		Cached: st.cachedPlan() != nil, DriftedSince: st.driftedSince(), LastVerdict: st.set.Owner.LastVerdict(), Hold: st.holdFacts(),
	}
	if st.plan != nil {
		facts.Obstacle = st.plan.Obstacle
		facts.Unguarded = st.plan.Unguarded
		facts.Advice = st.advice()
	}
	if !st.Changes() {
		return facts
	}
	facts.Replaces = st.plan.Action == apply.Recreate
	facts.Difference = decide.InValues
	if st.plan.Action == apply.Reassign {
		facts.Difference = decide.InOwnership
	}
	byAnother := func(c apply.Change) bool { return c.Manager != "" && c.Manager != st.plan.Manager }
	facts.Edited = st.plan.Action == apply.Create || st.plan.TakesOver() || slices.ContainsFunc(st.plan.Changes, byAnother)
	byOwn := func(c apply.Change) bool { return !c.Incidental && c.Manager == st.plan.Manager }
	facts.Ahead = st.IsBehind() && slices.ContainsFunc(st.plan.Changes, byOwn)
	return facts
}

// act carries one outcome out.
func (s *resolution) act(ctx context.Context, outcome decide.Outcome, facts decide.Facts) error {
	st := s.step
	st.Warn(outcome.Warning)
	switch outcome.Do {
	case decide.Annotate:
		return cmp.Or(st.editPause(ctx, facts.Pause), errReplan)
	case decide.Replan:
		return errReplan
	case decide.Reread:
		return apply.ErrStale
	case decide.Skip:
		st.conclude(report.Skipped, outcome.Reason)
		st.cachePlan()
	case decide.Doubt:
		*st.entry = st.entry.WithoutDifference()
		st.conclude(report.Skipped, outcome.Reason)
	case decide.Fail:
		st.leaveDrift(report.Failed, "", outcome.Detection)
		return outcome.Err
	case decide.Converge:
		s.matches()
	case decide.Rest:
		st.rest(st.noteFix(outcome.Reason))
	case decide.LeaveDrifted:
		st.leaveDrift(report.Drifted, outcome.Reason, outcome.Detection)
	case decide.LeavePaused:
		st.leaveDrift(report.Paused, outcome.Reason, outcome.Detection)
		st.noteUnmerged(outcome.PauseEnds)
		st.cachePlan()
	case decide.Preview:
		st.announceDetection(outcome.Detection, "")
		st.conclude(report.ActionOf(st.plan.Action), outcome.Reason)
		if len(st.plan.Leaves) > 0 {
			st.Warn("it also has changes by " + object.Few(st.plan.Leaves) + ", which are judged after this correction")
		}
		st.cachePlan()
	case decide.Write:
		st.announceDetection(outcome.Detection, "")
		return s.write(ctx, outcome.Reason)
	case decide.HandOver:
		st.announceDetection(outcome.Detection, "")
		return s.handOver(ctx, outcome.Reason)
	default:
		return fmt.Errorf("no action is known for the decision %d", outcome.Do)
	}
	return nil
}
