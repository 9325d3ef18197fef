package inventory

import (
	"cmp"
	"reflect"
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/internal/object"
)

// maxHeld bounds the objects that a Delivery names.
const maxHeld = 200

// Delivery says what the set's objects have. That lags behind the revision in force while a pause or a gate holds it back.
type Delivery struct {
	// Revision is the last one that reached every object. It is "" until one has.
	Revision string `json:"revision,omitempty"`
	Content  string `json:"content,omitempty"`
	Origin
	// Changed is when a deployment last wrote or pruned an object other than a hook.
	Changed time.Time `json:"changed,omitzero"`
	// Held has the first objects that the revision in force has not reached, and HeldCount counts them all.
	Held      []Held `json:"held,omitempty"`
	HeldCount int    `json:"heldCount,omitempty"`
}

// Held is an object that waits for its deployment, or to be pruned.
type Held struct {
	object.ID
	Reason string `json:"reason"`
	Rank
}

// Lags reports whether some object has yet to get the revision in force.
func (d Delivery) Lags(inForce Revisions) bool {
	return d.HeldCount > 0 || (inForce.Revision != "" && cmp.Or(d.Content, d.Revision) != inForce.rollout())
}

// deliveryOf is for an inventory of an earlier release, which has only the revision in force.
func deliveryOf(r Revisions) Delivery {
	if r.IsUnfinished() {
		return Delivery{Revision: r.Earlier, Changed: r.Time}
	}
	return Delivery{Revision: r.Revision, Content: r.Content, Origin: r.Origin, Changed: r.Time}
}

// Delivery returns what the set's objects have.
func (inv *Inventory) Delivery() Delivery {
	inv.mu.RLock()
	defer inv.mu.RUnlock()
	return inv.current.Delivery
}

// NoteDelivery takes how far a pass has come with a revision. changed is zero if it has changed no object.
func (inv *Inventory) NoteDelivery(revision string, identity Identity, held []Held, changed time.Time) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	d, inForce := &inv.current.Delivery, inv.current.Revisions
	if changed.After(d.Changed) {
		d.Changed = changed
	}
	if !inForce.Has(revision, identity) {
		return // Another run has moved on.
	}
	d.Held, d.HeldCount = held[:min(len(held), maxHeld)], len(held)
	if len(held) == 0 {
		*d = Delivery{Revision: inForce.Revision, Content: inForce.Content, Origin: inForce.Origin, Changed: d.Changed}
	}
}

// mergeDelivery is as mergeRecord.
func mergeDelivery(base, ours, theirs Delivery, overtaken bool) Delivery {
	merged := theirs
	if !overtaken && !reflect.DeepEqual(base, ours) {
		merged = ours
	}
	merged.Changed = slices.MaxFunc([]time.Time{ours.Changed, theirs.Changed}, time.Time.Compare)
	return merged
}
