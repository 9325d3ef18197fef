package rollout

import (
	"slices"

	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
)

// nextInBatch writes the tasks whose turn it is, stage by stage. It returns nil once all are dealt with.
func (b *Board) nextInBatch() *Move {
	b.batch = list.Where(b.batch, (*Task).IsPending)
	if len(b.batch) == 0 {
		return nil
	}
	if move := b.start(list.Where(b.batch, inState(Claimed))); move != nil {
		return move
	}
	if move := b.vacate(list.Where(b.batch, inState(Vacating))); move != nil {
		return move
	}
	if move := b.markNow(list.Where(b.batch, (*Task).needsMark), nil); move != nil {
		return move
	}
	if move := b.validateUnblocked(); move != nil {
		return move
	}
	stage := firstStage(list.Where(b.batch, func(t *Task) bool { return !b.isWaiting(t) }))
	if len(stage) == 0 {
		return b.writeLast(list.Where(b.batch, (*Task).isLast), b.batch)
	}
	if stage[0].Stage == object.StageAdmission { // A new webhook waits for the service behind it.
		return b.writeLast(list.Where(b.batch, func(t *Task) bool { return t.isLast() && t.Served }), stage)
	}
	return b.writeStage(stage)
}

func firstStage(tasks []*Task) []*Task {
	if len(tasks) == 0 {
		return nil
	}
	first := slices.MinFunc(tasks, func(a, b *Task) int { return int(a.Stage - b.Stage) }).Stage
	return list.Where(tasks, func(t *Task) bool { return t.Stage == first })
}

func (t *Task) isLast() bool { return t.State == Blocked && t.Prerequisite.Last }

// isWaiting reports whether the task's prerequisite has yet to be written.
func (b *Board) isWaiting(t *Task) bool {
	if t.State != Blocked {
		return false
	}
	needed := b.byID[t.Prerequisite.ID]
	return t.Prerequisite.Last || (needed != nil && needed.IsPending())
}

// validateUnblocked plans the deployments whose prerequisites are met. If the server refuses one, the others stop there.
func (b *Board) validateUnblocked() *Move {
	if b.settings.DryRun || !b.isWriting() {
		return nil
	}
	unblocked := list.Where(b.batch, func(t *Task) bool { return t.State == Blocked && t.Deployment && !b.isWaiting(t) })
	return on(unblocked, Move{Do: Validate, then: func(Results) {
		if slices.ContainsFunc(unblocked, func(t *Task) bool { return t.Refusal == Invalid }) {
			b.progress = b.progress.Stop()
		}
	}})
}

// writeLast tries again the objects that --partial has put off. Without any, it writes the others.
func (b *Board) writeLast(last, others []*Task) *Move {
	switch {
	case len(last) == 0:
		return b.writeStage(others)
	case b.settings.DryRun || !b.isWriting():
		return b.writeStage(last)
	}
	return on(last, Move{Do: Retry})
}

func (b *Board) writeStage(tasks []*Task) *Move {
	if reason := b.progress.Withholds(); reason != "" {
		return b.write(tasks, reason)
	}
	if webhooks := list.Where(tasks, (*Task).isNewAdmission); len(webhooks) > 0 && b.anyFailed() {
		return b.withhold(webhooks, "not created, as the service behind it may be among the objects that failed")
	}
	if b.settings.DryRun {
		return b.write(tasks, "")
	}
	if move := b.claim(list.Where(tasks, (*Task).needsClaim)); move != nil {
		return move
	}
	if others := list.Where(tasks, func(t *Task) bool { return !t.needsClaim() }); len(others) > 0 {
		return b.write(others, "")
	}
	return b.yield(tasks)
}

func (t *Task) isNewAdmission() bool {
	return t.Deployment && t.Seen == nil && t.Stage == object.StageAdmission
}

// write has these tasks' plans carried out. With a reason, deployments are withheld.
func (b *Board) write(tasks []*Task, reason string) *Move {
	return on(tasks, Move{Do: Write, Reason: reason, then: func(results Results) { takeOutcomes(tasks, results, reason != "") }})
}

func (b *Board) withhold(tasks []*Task, reason string) *Move {
	return on(tasks, Move{Do: Withhold, Reason: reason, then: func(results Results) { takeOutcomes(tasks, results, true) }})
}

func takeOutcomes(tasks []*Task, results Results, withheld bool) {
	for i, t := range tasks {
		t.outcome = results.Outcomes[i]
		switch ending := t.outcome.Ending; {
		case ending == Errored:
			t.State = Failed
		case ending == Lingering:
			t.State = Vacating
		case ending == LeftPaused:
			t.State = Paused
		case withheld && t.Deployment:
			t.State = Withheld
		case t.Role == Hook:
			t.State = Running
			t.uid = t.liveUID()
		default:
			t.State = Written
		}
	}
}
