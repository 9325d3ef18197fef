package rollout

import (
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
)

// This file takes a revision from its first plan to being in force, or refused.

func (b *Board) withholdDeployments() *Move {
	return b.withhold(list.Where(b.tasks, func(t *Task) bool { return t.Deployment }), b.withheld)
}

func (b *Board) assess() *Move { return plan(Assess, list.Where(b.tasks, inState(Unassessed))) }

func plan(verb Verb, tasks []*Task) *Move {
	return on(tasks, Move{Do: verb, then: func(Results) {
		for _, t := range tasks {
			t.takePlan()
		}
	}})
}

func (b *Board) diagnose() *Move {
	b.restIdleHooks()
	return on(list.Where(b.tasks, (*Task).IsPending), Move{Do: Diagnose, then: func(Results) { b.restIdleHooks() }})
}

func (b *Board) check() *Move {
	return &Move{Do: Check, then: func(results Results) {
		refused := func(t *Task) bool { return t.IsPending() && t.Deployment && t.Refusal > Excused }
		if results.Err != nil || slices.ContainsFunc(b.tasks, refused) {
			b.refuse()
			b.doNext((*Board).giveUp)
		}
	}}
}

// refuse ends the pass before any of the revision is written.
func (b *Board) refuse() {
	b.progress = b.progress.Refuse()
	b.agenda = []part{func(b *Board) *Move {
		return b.withhold(list.Where(b.tasks, (*Task).IsPending), b.progress.Withholds())
	}}
}

// giveUp is for a revision that a run began before it died, and that is now refused.
// The objects which that run never reached lose their marks, so that they are guarded again.
func (b *Board) giveUp() *Move {
	if b.settings.DryRun {
		return nil
	}
	return &Move{Do: Store, Change: func(draft *inventory.Draft, _ time.Time) error {
		if draft.Revisions().Earlier == "" || !b.isInForce(draft) {
			return nil
		}
		for _, t := range list.Where(b.tasks, func(t *Task) bool { return t.Intact && !t.IsPaused }) {
			unmark(draft, t.Manifest.ID)
		}
		return nil
	}}
}

// createHome writes the Namespace of the inventory, which is the one object that cannot be recorded first.
func (b *Board) createHome() *Move {
	home := b.byID[b.settings.Home]
	if home == nil || home.Seen != nil || !home.IsPending() || b.settings.DryRun {
		return nil
	}
	if home.Role == Hook { // It is started in its wave all the same.
		return &Move{Do: Write, Tasks: []*Task{home}}
	}
	return b.write([]*Task{home}, "")
}

// remember has a chart's generated values stored before any object uses them.
func (b *Board) remember() *Move {
	if !b.revision.Release.Generated || b.settings.DryRun {
		return nil
	}
	return &Move{Do: Remember, then: func(results Results) {
		if results.Err != nil {
			b.refuse()
		}
	}}
}

// begin puts the revision in force in the inventory, schedules its hooks, and marks what is about to be written.
// With those marks a crash orphans no object, and no other process takes the deployment for drift.
func (b *Board) begin() *Move {
	var begun Progress
	var scheduled schedule
	atOnce, stale := b.markedAtBegin()
	change := func(draft *inventory.Draft, now time.Time) error {
		before := draft.Revisions()
		if draft.Pin().Key() != b.revision.Pin {
			return inventory.ErrRepinned
		}
		if b.revision.Release.Number > 0 && before.Basis() != b.revision.Basis && !b.isInForce(draft) {
			return inventory.ErrOutdated
		}
		scheduled = b.schedule(draft)
		begun = b.progress.Begin(before, b.Size(draft), scheduled.installing, now)
		if b.settings.DryRun { // Its marks would stay in memory, with no deployment to clear them.
			return nil
		}
		// A run that is about to prune what is marked must learn that its revision is no longer in force.
		if !b.isInForce(draft) && b.anyMarked(draft) {
			draft.StoreNow()
		}
		if before.Release.Number != b.revision.Release.Number { // Two runs must not take one number.
			draft.StoreNow()
		}
		if !b.revision.Pinned {
			draft.SetPin(inventory.Pin{}, b.endOf(draft.Pin(), now))
		}
		draft.SetRevisions(begun.Stored())
		begun = begun.Marking(mark(draft, atOnce, stale))
		b.storeSchedule(draft, scheduled)
		b.notePlaces(draft, b.tasks)
		return nil
	}
	return &Move{Do: Store, Change: change, then: func(results Results) {
		if results.Err != nil {
			b.refuse()
			return
		}
		b.progress = begun
		if !b.revision.Pinned && !b.settings.DryRun {
			b.revision.Pin = ""
		}
		b.takeSchedule(scheduled)
		for _, t := range atOnce {
			t.marked = true
		}
	}}
}

// endOf returns the entry for a pin that the revision ends.
func (b *Board) endOf(pin inventory.Pin, now time.Time) inventory.PinChange {
	if !pin.Rollback.IsSet() {
		return inventory.PinChange{Kind: inventory.Ended, Order: inventory.Order{Since: pin.Freeze.Until}}
	}
	name := inventory.Rendering{Revision: b.revision.Name, Origin: b.revision.Origin, Recipe: b.revision.Recipe}.Name()
	return inventory.PinChange{Kind: inventory.Ended, Order: inventory.Order{Since: now.UTC().Truncate(time.Millisecond)}, Revision: name}
}

// markedAtBegin leaves out what must wait, so that it stays guarded until its turn comes.
func (b *Board) markedAtBegin() (tasks []*Task, stale []object.ID) {
	plain := b.revision.Order.IsPlain()
	if plain {
		tasks = list.Where(b.tasks, (*Task).needsMark)
	}
	if !b.settings.Prune || (plain && !b.settings.Wait) {
		stale = b.stale
	}
	return tasks, stale
}

func (b *Board) putInForce() *Move { return &Move{Do: PutInForce} }

func (b *Board) isInForce(records Records) bool {
	return records.Revisions().Has(b.revision.Name, b.revision.Identity)
}

// Size returns how many objects the set has applied.
func (b *Board) Size(records Records) int {
	applied := list.Where(b.tasks, func(t *Task) bool { return recordOf(records, t.Manifest.ID).UID != "" })
	return len(applied) + len(b.stale)
}

func (b *Board) anyMarked(records Records) bool {
	isMarked := func(id object.ID) bool { return recordOf(records, id).Deploying }
	return slices.ContainsFunc(b.stale, isMarked) || slices.ContainsFunc(b.tasks, func(t *Task) bool { return isMarked(t.Manifest.ID) })
}

func recordOf(records Records, id object.ID) inventory.Record {
	record, _ := records.Get(id)
	return record
}
