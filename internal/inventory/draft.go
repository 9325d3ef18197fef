package inventory

import (
	"context"

	"github.com/trueup-gitops/trueup/internal/object"
)

// Draft is the inventory as a transaction sees it, with that transaction's changes on top.
type Draft struct {
	inventory *Inventory
	revisions Revisions
	pinning   pinning
	records   map[object.ID]*drafted
	urgent    bool
}

// drafted is one record before and after the transaction's changes. Those are kept too, so that they can be made again
// on what a correction has changed in the same record meanwhile.
type drafted struct {
	before, after *compact
	changes       []func(*Record)
}

// Revisions returns where the set stands.
func (d *Draft) Revisions() Revisions { return d.revisions }

// SetRevisions changes where the set stands.
func (d *Draft) SetRevisions(revisions Revisions) { d.revisions = revisions }

// Get is as Inventory.Get.
func (d *Draft) Get(id object.ID) (Record, bool) {
	if record, changed := d.records[id]; changed {
		return record.after.expand(id), true
	}
	return d.inventory.Get(id)
}

// Update changes a record, and makes one if there is none. change is called several times, and must only set fields.
func (d *Draft) Update(id object.ID, change func(*Record)) {
	r := d.records[id]
	if r == nil {
		found := d.inventory.find(id)
		r = &drafted{before: found, after: found}
		d.records[id] = r
	}
	r.after = r.after.changed(id, change)
	r.changes = append(r.changes, change)
}

// StoreNow makes the changes count only once they are stored. Without it they wait in memory for the next Save.
func (d *Draft) StoreNow() { d.urgent = true }

func (d *Draft) applyTo(c *contents) {
	c.Revisions = d.revisions
	c.pinning = d.pinning
	for id, r := range d.records {
		if found := c.records[id]; found == r.before {
			c.records[id] = r.after
		} else {
			c.records[id] = found.changed(id, r.changes...)
		}
	}
}

// Transact makes all of the changes that change drafts, or none. If they are to be stored now and another run has
// stored the inventory first, change is called again on what that run stored. So of two runs that draft the same
// claim, only one makes it.
func (inv *Inventory) Transact(ctx context.Context, change func(*Draft) error) error {
	inv.io.Lock()
	defer inv.io.Unlock()
	return inv.despiteConflicts(ctx, func() error {
		draft := &Draft{inventory: inv, revisions: inv.Revisions(), pinning: inv.pinning(), records: map[object.ID]*drafted{}}
		if err := change(draft); err != nil {
			return err
		}
		if draft.urgent && !inv.readOnly {
			return inv.write(ctx, draft)
		}
		inv.mu.Lock()
		defer inv.mu.Unlock()
		draft.applyTo(&inv.current)
		for id := range draft.records {
			inv.modified[id] = struct{}{}
		}
		return nil
	})
}
