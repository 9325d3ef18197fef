package inventory

import (
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/internal/object"
)

const keptPauses = 30

// PauseSpan is one pause in a set's history. One that is extended stays the same span.
type PauseSpan struct {
	// Object is zero for the pause of the whole set.
	Object object.ID `json:"object,omitzero"`
	Since  time.Time `json:"since"`
	// Until is when it runs out. Lifted is when a run saw that somebody had ended it before, or zero.
	Until  time.Time `json:"until"`
	Lifted time.Time `json:"lifted,omitzero"`
	Reason string    `json:"reason,omitempty"`
	// Manager has set it, and User is the person. Either may be unknown.
	Manager string `json:"manager,omitempty"`
	User    string `json:"user,omitempty"`
}

// Pauses returns the last pauses, the oldest first.
func (inv *Inventory) Pauses() []PauseSpan {
	inv.mu.RLock()
	defer inv.mu.RUnlock()
	return inv.current.Pauses
}

// NotePause takes the pause that an object or the set has now. Its Until is zero if there is none.
func (inv *Inventory) NotePause(pause PauseSpan, now time.Time) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	pauses := slices.Clone(inv.current.Pauses)
	open := slices.IndexFunc(pauses, func(known PauseSpan) bool {
		return known.Object == pause.Object && known.Lifted.IsZero() && known.Until.After(now)
	})
	switch {
	case open < 0 && pause.Until.IsZero():
		return
	case open < 0:
		pauses = append(pauses, pause)
	case pause.Until.IsZero():
		pauses[open].Lifted = now.UTC().Truncate(time.Millisecond)
	default:
		pauses[open].Until = pause.Until
		pauses[open].Reason = pause.Reason
	}
	inv.current.Pauses = lastOf(pauses, keptPauses)
}

func mergePauses(base, ours, theirs []PauseSpan) []PauseSpan {
	merged := mergeLog(base, ours, theirs, func(a, b PauseSpan) bool {
		return a.Object == b.Object && (a.Since.Equal(b.Since) || a.Until.Equal(b.Until)) // Two runs may have seen it at different times.
	})
	slices.SortStableFunc(merged, func(a, b PauseSpan) int { return a.Since.Compare(b.Since) })
	return lastOf(merged, keptPauses)
}
