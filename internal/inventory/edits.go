package inventory

import (
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/internal/object"
)

const (
	keptEdits = 50
	// repeatTime is how long after an edit the same one counts as a repeat of it.
	repeatTime = 10 * time.Minute
)

// Edit is a change that something other than a deployment has made to an object. It has no values.
type Edit struct {
	Object object.ID `json:"object"`
	// Time is when a run first dealt with it. If it came again, Repeats says how often, and Last when.
	Time    time.Time `json:"time"`
	Last    time.Time `json:"last,omitzero"`
	Repeats int       `json:"repeats,omitempty"`
	Fate    Fate      `json:"fate"`
	// Settled is when it met that fate, if it was Left at first.
	Settled time.Time `json:"settled,omitzero"`
	Deleted bool      `json:"deleted,omitempty"`
	// User is the person, if that is known.
	User string `json:"user,omitempty"`
	// Fields has the first few, and MoreFields counts the others.
	Fields     []EditedField `json:"fields,omitempty"`
	MoreFields int           `json:"moreFields,omitempty"`
}

// EditedField has no Manager if it was removed.
type EditedField struct {
	Path    string `json:"path"`
	Manager string `json:"manager,omitempty"`
}

// Fate is what became of an edit.
type Fate string

// The fates. An edit is Overwritten by a deployment, and HandedOver to Flux or Helm.
const (
	Corrected   Fate = "corrected"
	Left        Fate = "left"
	Overwritten Fate = "overwritten"
	HandedOver  Fate = "handed over"
)

// Latest returns when the edit was last made.
func (e Edit) Latest() time.Time {
	if e.Last.IsZero() {
		return e.Time
	}
	return e.Last
}

// Managers returns those that wrote its fields.
func (e Edit) Managers() (managers []string) {
	for _, f := range e.Fields {
		if f.Manager != "" && !slices.Contains(managers, f.Manager) {
			managers = append(managers, f.Manager)
		}
	}
	return managers
}

func (e Edit) isLike(other Edit) bool {
	return e.Object == other.Object && e.Fate == other.Fate && e.Deleted == other.Deleted && e.User == other.User && slices.Equal(e.Fields, other.Fields)
}

// Edits returns the last edits, the oldest first.
func (inv *Inventory) Edits() []Edit {
	inv.mu.RLock()
	defer inv.mu.RUnlock()
	return inv.current.Edits
}

// NoteEdit adds an edit to the history, and reports whether that is more than a repeat. Every run finds an edit that is
// Left again, so knownSince says when an earlier look first found the object drifted. It is zero if none has.
func (inv *Inventory) NoteEdit(edit Edit, knownSince time.Time) (isNew bool) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	edits := slices.Clone(inv.current.Edits)
	mayBeKnown := edit.Fate == Left && !knownSince.IsZero()
	if mayBeKnown && len(edits) == keptEdits && !slices.ContainsFunc(edits, func(known Edit) bool { return known.Object == edit.Object }) {
		return false // It has had to make room.
	}
	if edit.Fate != Left && !knownSince.IsZero() && settle(edits, edit, knownSince) {
		inv.current.Edits = edits
		return true
	}
	for i, known := range slices.Backward(edits) {
		switch {
		case !known.isLike(edit), !known.Settled.IsZero():
		case mayBeKnown && !known.Latest().Before(knownSince):
			return false
		case edit.Time.Sub(known.Latest()) < repeatTime:
			edits[i].Last = edit.Time
			edits[i].Repeats++
			inv.current.Edits = edits
			return false
		}
	}
	inv.current.Edits = fairestOf(append(edits, edit))
	return true
}

// settle gives the edits that were left in an object the fate of this one, and reports whether one of them is the same.
func settle(edits []Edit, edit Edit, since time.Time) (isKnown bool) {
	for i, known := range edits {
		if known.Object == edit.Object && known.Fate == Left && !known.Latest().Before(since) {
			edits[i].Fate = edit.Fate
			edits[i].Settled = edit.Time
			isKnown = isKnown || slices.Equal(known.Fields, edit.Fields)
		}
	}
	return isKnown
}

// fairestOf drops the oldest edits of whoever has the most, so that a busy controller cannot push a person's edit out.
func fairestOf(edits []Edit) []Edit {
	for len(edits) > keptEdits {
		authors, counts, busiest := make([]string, len(edits)), map[string]int{}, 0
		for i, edit := range edits {
			authors[i] = edit.User + " " + object.Few(edit.Managers())
			counts[authors[i]]++
			busiest = max(busiest, counts[authors[i]])
		}
		oldest := slices.IndexFunc(authors, func(author string) bool { return counts[author] == busiest })
		edits = slices.Delete(edits, oldest, oldest+1)
	}
	return edits
}

func mergeEdits(base, ours, theirs []Edit) []Edit {
	merged := mergeLog(base, ours, theirs, func(a, b Edit) bool { return a.Object == b.Object && a.Time.Equal(b.Time) })
	slices.SortStableFunc(merged, func(a, b Edit) int { return a.Time.Compare(b.Time) })
	return fairestOf(merged)
}
