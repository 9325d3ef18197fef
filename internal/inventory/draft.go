package inventory

import (
	"context"
	"reflect"

	"github.com/trueup-gitops/trueup/internal/object"
)

// Draft is the inventory as a transaction sees it, with that transaction's changes on top.
type Draft struct {
	inventory *Inventory
	revisions Revisions
	pinning   pinning
	records   records
	edits     []edit
	urgent    bool
}

// edit is kept as a function, so that it leaves alone what a correction changes in the same record meanwhile.
type edit struct {
	id     object.ID
	change func(*Record)
}

// Revisions returns where the set stands.
func (d *Draft) Revisions() Revisions { return d.revisions }

// SetRevisions changes where the set stands.
func (d *Draft) SetRevisions(revisions Revisions) { d.revisions = revisions }

// Get is as Inventory.Get.
func (d *Draft) Get(id object.ID) (Record, bool) {
	if record, changed := d.records[id]; changed {
		return *record, true
	}
	return d.inventory.Get(id)
}

// Update changes a record, and makes one if there is none. change is called several times, and must only set fields.
func (d *Draft) Update(id object.ID, change func(*Record)) {
	record, _ := d.Get(id)
	change(&record)
	d.records[id] = &record
	d.edits = append(d.edits, edit{id, change})
}

// StoreNow makes the changes count only once they are stored. Without it they wait in memory for the next Save.
func (d *Draft) StoreNow() { d.urgent = true }

func (d *Draft) applyTo(c *contents) {
	c.Revisions = d.revisions
	c.pinning = d.pinning
	for _, e := range d.edits {
		record, _ := c.records.get(e.id)
		e.change(&record)
		c.records[e.id] = &record
	}
}

// share lets current use the stored copy of each record that the draft has left the same in both.
func (d *Draft) share(stored, current records) {
	for id := range d.records {
		if reflect.DeepEqual(stored[id], current[id]) {
			current[id] = stored[id]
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
		draft := &Draft{inventory: inv, revisions: inv.Revisions(), pinning: inv.pinning(), records: records{}}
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
