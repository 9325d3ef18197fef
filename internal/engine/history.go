package engine

import (
	"cmp"
	"time"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
)

// This file puts edits and pauses in the set's history. That is done in memory, so no correction waits for it.

// noteEdit takes the fields that somebody has changed. A repeat is stored with whatever is stored next.
func (st *Step) noteEdit(fate inventory.Fate, fields []drift.Field) {
	edit := st.entry.Edit(fields)
	edit.Fate = fate
	edit.Deleted = st.plan != nil && st.plan.Action == apply.Create
	edit.Time = time.Now().UTC().Truncate(time.Millisecond)
	knownSince := st.driftedSince()
	if !knownSince.Before(st.began.Truncate(time.Millisecond)) {
		knownSince = time.Time{}
	}
	if st.set.Inventory.NoteEdit(edit, knownSince) {
		st.set.saveSoon(false)
	}
}

// notePause takes the pause of an object, or with a zero id that of the set. seen carries it, and may be nil.
func (s *Set) notePause(id object.ID, pause decide.Pause, seen *live.Sighting, now time.Time) {
	span := inventory.PauseSpan{Object: id, Since: now.UTC().Truncate(time.Millisecond), Until: pause.Until.UTC(), Reason: pause.Reason}
	if seen != nil && seen.PauseSetBy != object.PauseManager {
		span.Manager = seen.PauseSetBy
		if now.Sub(seen.PauseSetAt) > 2*time.Second { // The server keeps only whole seconds, which would put it before what it follows.
			span.Since = cmp.Or(seen.PauseSetAt.UTC(), span.Since)
		}
		if seen.Stamp.Manager == seen.PauseSetBy {
			span.User = seen.Stamp.User
		}
	}
	s.Inventory.NotePause(span, now)
}
