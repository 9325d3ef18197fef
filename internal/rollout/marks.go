package rollout

import (
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
)

// needsMark reports whether the inventory has yet to be told that the object is about to be written.
// A paused object is marked too: when its pause ends, it must get this revision and not go back to the last.
func (t *Task) needsMark() bool {
	// Until its kind is known, it is not known whether the object has a namespace.
	placed := t.Served || t.Defined
	return !t.marked && t.IsPending() && t.Deployment && placed && !t.needsClaim() && (t.IsPaused || t.Change != NoChange)
}

// mark marks what is to be deployed or pruned, and returns those objects that had no mark yet.
func mark(draft *inventory.Draft, tasks []*Task, stale []object.ID) []object.ID {
	var ids []object.ID
	for _, t := range tasks {
		if !t.IsPaused || recordOf(draft, t.Manifest.ID).Manifest != "" {
			ids = append(ids, t.Manifest.ID)
			noteSecrecy(draft, t.Manifest)
		}
	}
	for _, id := range stale {
		if _, recorded := draft.Get(id); recorded { // Another run may have pruned it.
			ids = append(ids, id)
		}
	}
	ids = slices.DeleteFunc(ids, func(id object.ID) bool { return recordOf(draft, id).Deploying })
	for _, id := range ids {
		draft.Update(id, func(record *inventory.Record) { record.Deploying = true })
		draft.StoreNow()
	}
	return ids
}

// noteSecrecy records that an object is about to hold a secret, as the process may die just after the write.
func noteSecrecy(draft *inventory.Draft, manifest *object.Manifest) {
	if known := recordOf(draft, manifest.ID).Secrecy; known.Or(manifest.Secrecy) != known {
		draft.Update(manifest.ID, func(record *inventory.Record) { record.Secrecy = record.Or(manifest.Secrecy) })
		draft.StoreNow()
	}
}

func unmark(draft *inventory.Draft, id object.ID) {
	if recordOf(draft, id).Deploying {
		draft.Update(id, func(record *inventory.Record) { record.Deploying = false })
	}
}

// markNow marks objects that had to wait for their turn.
func (b *Board) markNow(tasks []*Task, stale []object.ID) *Move {
	if len(tasks)+len(stale) == 0 || b.settings.DryRun || !b.isWriting() {
		return nil
	}
	var marked []object.ID
	return b.storeWhileInForce(func(draft *inventory.Draft, _ time.Time) {
		marked = mark(draft, tasks, stale)
		b.notePlaces(draft, tasks)
	}, func() {
		b.progress = b.progress.Marking(marked)
		for _, t := range tasks {
			t.marked = true
		}
	})
}

// storeWhileInForce changes the inventory and then calls stored. If the inventory cannot be written, or another run
// has begun another revision, or the pin has changed, it ends the writing.
func (b *Board) storeWhileInForce(change func(*inventory.Draft, time.Time), stored func()) *Move {
	reason := unstorable
	checked := func(draft *inventory.Draft, now time.Time) error {
		if !b.isInForce(draft) {
			reason = "not applied, as another run has begun another revision"
			return inventory.Superseded(draft.Revisions())
		}
		if draft.Pin().Key() != b.revision.Pin {
			reason = "not applied, as the set has been pinned or resumed"
			return inventory.ErrRepinned
		}
		change(draft, now)
		return nil
	}
	return &Move{Do: Store, Change: checked, then: func(results Results) {
		if results.Err != nil {
			b.progress = b.progress.Shut(reason)
			return
		}
		stored()
	}}
}

const unstorable = "not applied, as the inventory cannot be written"

// notePlaces records where each manifest is, which inputs rendered it, and whether it disables pruning.
// That counts even for an object that is skipped or paused.
func (b *Board) notePlaces(draft *inventory.Draft, tasks []*Task) {
	for _, t := range tasks {
		record, recorded := draft.Get(t.Manifest.ID)
		if !recorded {
			continue
		}
		protected, place := t.Manifest.IsProtected(), b.placeOf(t)
		if record.Protected != protected {
			draft.StoreNow()
		}
		if record.Protected != protected || record.Place != place {
			draft.Update(record.ID, func(record *inventory.Record) {
				record.Protected = protected
				record.Place = place
			})
		}
	}
}

func (b *Board) placeOf(t *Task) inventory.Place {
	place := inventory.Place{File: t.Manifest.File(), Inputs: b.revision.Inputs, Hook: t.Manifest.Hook() != nil}
	place.Cluttered = slices.ContainsFunc(b.revision.Damage, func(d object.Damage) bool { return d.Name == place.File })
	place.Rank = b.revision.Order.RankOf(t.ID)
	return place
}
