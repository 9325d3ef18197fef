package engine

import (
	"context"
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/report"
)

func (s *resolution) write(ctx context.Context, reason string) error {
	st := s.step
	st.attempted = true
	result, err := st.snap.Planner.Execute(ctx, st.plan)
	st.deleted = st.deleted || result.Deleted
	s.wrote(result)
	if result.TookOver && s.committed == nil {
		s.committed = new(*st.entry)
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
		st.Warn(apply.UnstableWarning)
	}
	if undone, err := st.undoLostCreate(ctx, result.Object); undone || err != nil {
		return err
	}
	st.conclude(report.ActionOf(st.plan.Action), reason)
	st.announceWrite()
	if st.set.delegate != nil {
		st.set.delegate.Corrected()
	}
	if len(st.plan.Leaves) > 0 {
		s.corrected = new(*st.entry)
		s.committed = nil
		st.object = result.Object
		return errReplan
	}
	st.converge(result.Memory)
	return nil
}

// addCorrected puts the first of two corrections into the entry of the second.
func (s *resolution) addCorrected() {
	entry := s.step.entry
	if s.corrected == nil {
		return
	}
	if action := s.step.action; action == report.Drifted {
		entry.Reason = "corrected in part, and the rest is " + entry.Reason
	} else if action != report.Configured && action != report.Failed {
		*entry = *s.corrected
		s.step.action = report.Configured
	}
	entry.Fields = mergeFields(s.corrected.Fields, entry.Fields)
	entry.RestorePatch = s.corrected.RestorePatch
}

// wrote notes the writes of a plan, whether or not all succeeded.
func (s *resolution) wrote(result apply.Result) {
	st := s.step
	if result.Object != nil {
		st.noteWrite(result.Object)
	}
	if result.Writes > 0 && !st.deployment && st.set.Settings.Continuous {
		memory := st.state.past.memory
		memory.Fight = memory.Fight.AfterWrites(time.Now(), result.Writes)
		st.remember(memory)
		s.again.At = decide.Earliest(s.again.At, memory.Fight.CalmAt())
	}
}

// matches concludes an object that needs no write.
func (s *resolution) matches() {
	st := s.step
	st.conclude(report.Unchanged, "")
	if s.committed != nil {
		*st.entry = *s.committed // The write went through, though its answer was lost.
		st.conclude(report.Configured, "")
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
	return slices.Concat(first, list.Where(later, func(f drift.Field) bool {
		return !slices.ContainsFunc(first, func(known drift.Field) bool { return known.Path == f.Path })
	}))
}
