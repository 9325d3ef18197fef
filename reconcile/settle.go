package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/decide"
)

// settling takes an assessed step to its end: it has the decision made, and carries it out.
type settling struct {
	step *step
	// committed is the entry of a correction whose takeover has been written. Its apply must follow, and the
	// managers that it names are by then gone from the object.
	committed *Object
	// corrected is the entry of a correction that left the changes of tolerated managers to a second plan.
	corrected *Object
	again     again
}

// again says when to look at an object once more, though nothing has changed.
type again struct {
	at          time.Time
	withBackoff bool
}

// errReplan means that the plan is out of date, though the object need not be read again.
var errReplan = errors.New("the object changed")

// settle fills in the step's entry. The caller holds the track's lock.
func (st *step) settle(ctx context.Context) again {
	s := &settling{step: st}
	err := apply.ErrStale // Unless no correction came between the assessment and the lock.
	if st.writes == st.track.writes.Load() || st.ref.Plural == "" {
		err = s.attempt(ctx)
	}
	for attempt := 1; attempt < maxAttempts && (errors.Is(err, apply.ErrStale) || errors.Is(err, errReplan)); attempt++ {
		st.track.memo.Store(nil)
		if errors.Is(err, apply.ErrStale) {
			if err = st.reread(ctx); err != nil {
				break
			}
		}
		st.assess(ctx)
		err = s.attempt(ctx)
	}
	st.object = nil
	st.err = err
	if st.entry.Kind == "" {
		st.describe()
	}
	if err != nil {
		st.conclude(Failed, st.explainFailure(ctx, err))
	}
	s.addCorrected()
	return s.again
}

// attempt decides about the object as it was assessed, and acts.
func (s *settling) attempt(ctx context.Context) error {
	st := s.step
	st.describe()
	st.noteOverwritten()
	facts, outcome := s.decide(ctx)
	st.remember(outcome.Memory)
	if !outcome.Do.IsFinal() {
		return s.act(ctx, outcome, facts)
	}
	s.again = again{at: outcome.WakeAt, withBackoff: outcome.Retry}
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
func (s *settling) decide(ctx context.Context) (decide.Facts, decide.Outcome) {
	st := s.step
	facts := st.facts()
	facts.Committed = s.committed != nil
	for {
		now := time.Now()
		facts.Pause, facts.SetPause = st.pauses(now) // An answer may have brought news of a pause.
		switch outcome := decide.Object(facts, st.track.memory, now); outcome.Do {
		case decide.AskOwner:
			facts.Owner = st.askOwner(ctx)
		case decide.AskPolicy:
			facts.Policy = answered(st.set.engine.policy.decide(ctx, st.drift(), st.plan.Foreign))
		default:
			return facts, outcome
		}
	}
}

func answered[T any](value T, err error) *decide.Answer[T] {
	return &decide.Answer[T]{Value: value, Err: err, At: time.Now()}
}

func (st *step) facts() decide.Facts {
	facts := decide.Facts{
		Settings: st.set.settings.Settings, Screening: st.screening, Exists: st.seen != nil, Deployment: st.deployment, Err: st.err,
		Remembered: st.remembered() != nil, DriftedSince: st.driftedSince(), LastVerdict: st.set.owner.LastVerdict(), Hold: st.holdFacts(),
	}
	if st.awaits != nil {
		facts.Awaits = st.awaits.name
	}
	if st.plan != nil {
		facts.Obstacle = st.plan.Obstacle
		facts.Unguarded = st.plan.Unguarded
	}
	if !st.changes() {
		return facts
	}
	facts.Difference = decide.InValues
	if st.plan.Action == apply.Reassign {
		facts.Difference = decide.InOwnership
	}
	byAnother := func(c apply.Change) bool { return c.Manager != "" && c.Manager != st.plan.Manager }
	facts.Edited = st.plan.Action == apply.Create || st.plan.TakesOver() || slices.ContainsFunc(st.plan.Changes, byAnother)
	byOwn := func(c apply.Change) bool { return !c.Incidental && c.Manager == st.plan.Manager }
	facts.Ahead = st.isBehind() && slices.ContainsFunc(st.plan.Changes, byOwn)
	return facts
}

// act carries one outcome out.
func (s *settling) act(ctx context.Context, outcome decide.Outcome, facts decide.Facts) error {
	st := s.step
	st.warn(outcome.Warning)
	switch outcome.Do {
	case decide.Annotate:
		return cmp.Or(st.editPause(ctx, facts.Pause), errReplan)
	case decide.Replan:
		return errReplan
	case decide.Reread:
		return apply.ErrStale
	case decide.Skip:
		st.conclude(Skipped, outcome.Reason)
		st.keepPlan()
	case decide.Doubt:
		st.entry = st.entry.withoutDifference()
		st.conclude(Skipped, outcome.Reason)
	case decide.Fail:
		st.leaveDrift(Failed, "", outcome.Detection)
		return outcome.Err
	case decide.Converge:
		s.matches()
	case decide.Rest:
		st.rest(outcome.Reason)
	case decide.LeaveDrifted:
		st.leaveDrift(Drifted, outcome.Reason, outcome.Detection)
	case decide.LeavePaused:
		st.leaveDrift(Paused, outcome.Reason, outcome.Detection)
		st.keepPlan()
	case decide.Preview:
		st.announceDetection(outcome.Detection, false)
		st.conclude(actionOf[st.plan.Action], outcome.Reason)
		if len(st.plan.Leaves) > 0 {
			st.warn("it also has changes that are judged after this correction; " + takeBackWith(st.plan.Leaves))
		}
		st.keepPlan()
	case decide.Write:
		st.announceDetection(outcome.Detection, false)
		return s.write(ctx, outcome.Reason)
	case decide.HandOver:
		st.announceDetection(outcome.Detection, false)
		return s.handOver(ctx, outcome.Reason)
	default:
		return fmt.Errorf("no action is known for the decision %d", outcome.Do)
	}
	return nil
}

var actionOf = map[apply.Action]Action{apply.Create: Created, apply.Update: Configured, apply.Reassign: Configured, apply.Recreate: Recreated}

func (s *settling) write(ctx context.Context, reason string) error {
	st := s.step
	st.attempted = true
	result, err := st.snap.Planner.Execute(ctx, st.plan)
	st.deleted = st.deleted || result.Deleted
	s.wrote(result)
	if result.TookOver && s.committed == nil {
		s.committed = new(st.entry)
	}
	if err != nil {
		if result.TookOver {
			st.set.requestRun() // The fields are the owner's now, and so its business.
		}
		return err
	}
	if s.committed != nil && len(s.committed.Fields) > 0 {
		st.entry.Fields = mergeFields(s.committed.Fields, st.entry.Fields)
		st.entry.RestorePatch = s.committed.RestorePatch
		st.entry.User = s.committed.User
	}
	if result.Memory.Unstable {
		st.warn(apply.UnstableWarning)
	}
	if undone, err := st.undoLostCreate(ctx); undone || err != nil {
		return err
	}
	st.conclude(actionOf[st.plan.Action], reason)
	st.announceWrite()
	if st.set.delegate != nil {
		st.set.delegate.Corrected()
	}
	if len(st.plan.Leaves) > 0 {
		s.corrected = new(st.entry)
		s.committed = nil
		st.object = result.Object
		return errReplan
	}
	st.converge(result.Memory)
	return nil
}

// undoLostCreate deletes an object that its owner began to drop while trueup created it.
func (st *step) undoLostCreate(ctx context.Context) (undone bool, err error) {
	if st.set.dropper == nil || st.plan.Action != apply.Create {
		return false, nil
	}
	// Not even a shutdown may leave it behind.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), saveGrace)
	defer cancel()
	wanted, err := st.set.dropper.StillWants(ctx, st.intent())
	if err == nil && !wanted {
		err = st.snap.Planner.Cluster.Delete(ctx, st.ref, st.seen.UID, "", cluster.Deletion{})
	}
	if err != nil {
		return false, fmt.Errorf("it was created again, but %s may have dropped it meanwhile: %w", st.set.identity.Program, err)
	}
	if !wanted {
		st.entry = st.entry.withoutDifference()
		st.conclude(Skipped, st.set.identity.Program+" has just dropped it")
	}
	return !wanted, nil
}

// addCorrected puts the first of two corrections into the entry of the second.
func (s *settling) addCorrected() {
	entry := &s.step.entry
	if s.corrected == nil {
		return
	}
	if entry.Action == Drifted {
		entry.Reason = "corrected in part, and the rest is " + entry.Reason
	} else if entry.Action != Configured && entry.Action != Failed {
		*entry = *s.corrected
	}
	entry.Fields = mergeFields(s.corrected.Fields, entry.Fields)
	entry.RestorePatch = s.corrected.RestorePatch
}

// wrote notes the writes of a plan, whether or not all succeeded.
func (s *settling) wrote(result apply.Result) {
	st := s.step
	if result.Object != nil {
		st.noteWrite(result.Object)
	}
	if result.Writes > 0 && !st.deployment && st.set.settings.Continuous {
		memory := st.track.memory
		memory.Fight = memory.Fight.AfterWrites(time.Now(), result.Writes)
		st.remember(memory)
		s.again.at = decide.Earliest(s.again.at, memory.Fight.CalmAt())
	}
}

// matches concludes an object that needs no write.
func (s *settling) matches() {
	st := s.step
	st.conclude(Unchanged, "")
	if s.committed != nil {
		st.entry = *s.committed // The write went through, though its answer was lost.
		st.conclude(Configured, "")
	}
	admission := st.record().Admission
	if st.plan != nil {
		admission = st.plan.Memory
	}
	st.rememberOwned()
	st.converge(admission)
}

// mergeFields returns first, and of later the fields that first lacks.
func mergeFields(first, later []drift.Field) []drift.Field {
	return slices.Concat(first, where(later, func(f drift.Field) bool {
		return !slices.ContainsFunc(first, func(known drift.Field) bool { return known.Path == f.Path })
	}))
}
