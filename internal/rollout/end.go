package rollout

import (
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/list"
)

// This file ends a pass: it records how far the revision has come, and prunes.

// AwaitsCleanPass is the reason for not pruning after an error.
const AwaitsCleanPass = "it awaits pruning, which needs a pass without errors"

// Pruning without --prune has this reason.
const pruningIsOff = "it has left the source, and --prune would delete it"

func (b *Board) markStale() *Move {
	if b.anyFailed() {
		return nil
	}
	return b.markNow(nil, b.stale)
}

// conclude ends the writing. Whatever the revision has not reached goes back to being guarded as last applied.
func (b *Board) conclude() *Move {
	deployments := list.Where(b.tasks, func(t *Task) bool { return t.Deployment })
	tally := Tally{}
	for _, t := range deployments {
		tally[t.Manifest.ID] = t.outcome.Result
	}
	if !b.settings.Prune || b.settings.Orphan {
		for _, id := range b.stale {
			tally[id] = Held
		}
	}
	b.progress = b.progress.End(tally)
	return b.storeProgress(func(draft *inventory.Draft) {
		for _, id := range b.progress.Unmarks(tally) {
			unmark(draft, id)
		}
		b.notePlaces(draft, deployments) // An object that needed no write has only now got its record.
	})
}

// storeProgress leaves the inventory alone if another run has begun another revision, as that run relies on the marks.
func (b *Board) storeProgress(more func(*inventory.Draft)) *Move {
	if b.settings.DryRun {
		return nil
	}
	return &Move{Do: Store, Change: func(draft *inventory.Draft, _ time.Time) error {
		if b.isInForce(draft) {
			draft.SetRevisions(b.progress.StoredOver(draft.Revisions()))
			more(draft)
		}
		return nil
	}}
}

// prune names in its move the objects that were written and not waited for. Their old Pods may still need what is pruned.
func (b *Board) prune() *Move {
	move := &Move{Do: Prune, Reason: b.whyNotPrune()}
	move.Tasks = list.Where(b.tasks, func(t *Task) bool { return t.State == Written && t.outcome.Ending == Applied })
	move.then = func(results Results) {
		if b.progress.Status == Complete && (!results.Unpruned || b.settings.AcceptsMove) {
			b.progress = b.progress.Pruned()
			b.doNext(func(b *Board) *Move { return b.storeProgress(func(*inventory.Draft) {}) })
		}
	}
	return move
}

func (b *Board) whyNotPrune() string {
	failed := b.erred || b.gateFailed || slices.ContainsFunc(b.tasks, inState(Failed))
	switch {
	case !b.settings.Prune:
		return pruningIsOff
	case !failed && b.progress.Status == Gated:
		return "it is pruned once the rollout is complete"
	case failed || b.progress.Status != Complete:
		return AwaitsCleanPass
	}
	return ""
}
