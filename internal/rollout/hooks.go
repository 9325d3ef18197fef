package rollout

import (
	"reflect"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
)

// This file has the moves that take a hook or an awaited Job from its turn to its end: claim, start, record, tidy.
// writeStage and nextInBatch ask for the first two when its wave has come, and await tells noteEnds and noteReady how it ended.

// enter reports whether a hook runs in a wave of this phase, and readies it for that.
func (t *Task) enter(phase object.Phase) bool {
	if !isDueIn(t.run, phase) {
		return false
	}
	if t.State == Ready { // It has run in an earlier phase.
		t.State = Unassessed
	}
	t.phase = phase
	return true
}

// needsClaim reports whether writing the object starts a run, which only one process may do.
func (t *Task) needsClaim() bool {
	return t.Role == Hook || (t.Role == AwaitedJob && t.Deployment && t.Change == Creation)
}

func observe(tasks []*Task) *Move {
	return on(tasks, Move{Do: Observe, then: func(results Results) {
		for _, t := range tasks {
			t.observed = results.Err == nil
		}
	}})
}

// claim reads the objects, and then claims their runs in one transaction. It returns nil if others have claimed them all.
func (b *Board) claim(tasks []*Task) *Move {
	if paused := list.Where(tasks, func(t *Task) bool { return t.IsPaused }); len(paused) > 0 {
		return b.leavePaused(paused)
	}
	tasks = list.Where(tasks, func(t *Task) bool { return !t.taken })
	if unread := list.Where(tasks, func(t *Task) bool { return !t.observed }); len(unread) > 0 {
		return b.observeForClaim(unread)
	}
	if len(tasks) == 0 {
		return nil
	}
	runs, results := make([]inventory.Run, len(tasks)), make([]claimResult, len(tasks))
	var marked []object.ID
	return b.storeWhileInForce(func(draft *inventory.Draft, now time.Time) {
		var jobs []*Task
		for i, t := range tasks {
			runs[i], results[i] = b.claimIn(draft, t, now)
			if results[i] == won && t.Role != Hook {
				jobs = append(jobs, t)
			}
		}
		marked = mark(draft, jobs, nil)
		b.notePlaces(draft, tasks)
	}, func() {
		b.progress = b.progress.Marking(marked)
		for i, t := range tasks {
			t.takeClaim(runs[i], results[i])
		}
	})
}

// leavePaused does not claim a hook or a Job that is paused, and only records its pause. If a pause has just ended, the next pass starts the run.
func (b *Board) leavePaused(tasks []*Task) *Move {
	return on(tasks, Move{Do: Write, Reason: "its pause has just ended", then: func(results Results) {
		takeOutcomes(tasks, results, true)
		b.shutByUnwritten(list.Where(tasks, inState(Withheld)))
	}})
}

func (b *Board) observeForClaim(tasks []*Task) *Move {
	for _, t := range tasks {
		t.run = b.storedRun(b.stored, t)
		if t.Role != Hook {
			t.phase = object.Sync
		}
	}
	return on(tasks, Move{Do: Observe, then: func(results Results) {
		for _, t := range tasks {
			t.observed = true
		}
		if results.Err != nil {
			b.shut(results)
		}
	}})
}

func (b *Board) claimIn(draft *inventory.Draft, t *Task, now time.Time) (inventory.Run, claimResult) {
	stored := b.storedRun(draft, t)
	if !reflect.DeepEqual(stored, t.run) {
		return stored, outdated
	}
	if t.Role != Hook && stored.Rollout != t.Manifest.Digest { // When the revision began, the Job did not yet need creating.
		stored = scheduleJob(stored, t, recordOf(draft, t.Manifest.ID))
	}
	run, result := claim(stored, t, b.settings, now)
	setRun(draft, t.Manifest.ID, run)
	if result == won {
		draft.StoreNow() // Only the store shows that no other run has won.
	}
	if result == running {
		noteObject(draft, recordOf(draft, t.Manifest.ID), run.Started)
	}
	return run, result
}

func (t *Task) takeClaim(run inventory.Run, result claimResult) {
	t.run = run
	t.observed = false
	switch result {
	case won:
		t.State = Claimed
	case taken:
		t.taken = true
	case running:
		t.follow(run.Started)
	case backingOff: // Its gate reports the failure, and opens if the object recovers.
		t.RetryAt = retryAt(run)
		t.follow(run.Spent)
	case done:
		t.State = Ready
	}
}

// follow has a run waited for that this pass has not started.
func (t *Task) follow(uid types.UID) {
	t.uid = uid
	t.State = Written
	if t.Role == Hook {
		t.State = Running
	}
}

// yield waits a moment for the processes that have claimed these runs.
func (b *Board) yield(tasks []*Task) *Move {
	return on(tasks, Move{Do: Yield, then: func(results Results) {
		for _, t := range tasks {
			t.taken = false
		}
		if results.Err != nil || results.Shut != "" {
			b.shut(results)
		}
	}})
}

// start writes the runs that this process has claimed.
func (b *Board) start(tasks []*Task) *Move {
	if len(tasks) == 0 {
		return nil
	}
	deadline := tasks[0].run.Claim.Until.Add(startTime - claimLife)
	return on(tasks, Move{Do: Start, Deadline: deadline, then: func(results Results) {
		takeOutcomes(tasks, results, false)
		for _, t := range tasks {
			b.events = append(b.events, event{t, func(draft *inventory.Draft, _ time.Time) {
				run := recordOf(draft, t.Manifest.ID).Run
				setRun(draft, t.Manifest.ID, afterStart(run, b.settings.Claimant, t.outcome, t.liveUID()))
			}})
		}
	}})
}

// vacate waits for as long as the pass may last. No claim is held meanwhile, as a killed run's claim must soon end.
func (b *Board) vacate(tasks []*Task) *Move {
	return on(tasks, Move{Do: Vacate, then: func(results Results) {
		for _, t := range tasks {
			t.State = Due
		}
		if results.Err != nil {
			b.shut(results)
		}
	}})
}

// event is news of a hook or a Job. It is stored before anything else is done, as other runs go by it.
type event struct {
	task  *Task
	store func(*inventory.Draft, time.Time)
}

// noteEnds takes the ends that a gate has seen.
func (b *Board) noteEnds(ends []RunEnd) {
	for _, end := range ends {
		t := b.runners[slices.IndexFunc(b.runners, func(t *Task) bool { return t.Manifest.ID == end.ID })]
		b.events = append(b.events, event{t, func(draft *inventory.Draft, now time.Time) { RecordEnds(draft, b.revision, []RunEnd{end}, now) }})
	}
}

// noteReady takes an object that has passed a gate. A hook is Unassessed until its success is stored, and takeRun then makes it Ready.
func (b *Board) noteReady(t *Task) {
	switch {
	case t.State == Written:
		t.State = Ready
	case t.State != Running:
	case b.settings.DryRun:
		t.run = succeeded(t.run)
		t.State = Ready
	default:
		t.State = Unassessed
		b.noteEnds([]RunEnd{{ID: t.Manifest.ID, UID: t.uid}})
	}
}

func (b *Board) storeEvents() *Move {
	events := b.events
	if len(events) == 0 {
		return nil
	}
	b.events = nil
	runs := map[*Task]inventory.Run{}
	change := func(draft *inventory.Draft, now time.Time) error {
		for _, e := range events {
			e.store(draft, now)
			runs[e.task] = recordOf(draft, e.task.Manifest.ID).Run
		}
		return nil
	}
	return &Move{Do: Store, Change: change, then: func(results Results) {
		if results.Err != nil {
			b.progress = b.progress.Shut(unstorable)
			return
		}
		for t, run := range runs {
			t.takeRun(run, b.settings)
		}
	}}
}

func (t *Task) takeRun(run inventory.Run, settings Settings) {
	t.run = run
	t.RetryAt = time.Time{}
	if settings.Daemon && t.Role != Ordinary {
		t.RetryAt = retryAt(run)
	}
	if t.Role == Hook && (t.State == Running || t.State == Unassessed) && !isDueIn(run, t.phase) {
		t.State = Ready
	}
}

// tidyHooks carries out the delete policies. A hook that succeeded stays until the last has run, which may need it.
func (b *Board) tidyHooks() *Move {
	if b.settings.DryRun {
		return nil
	}
	through := b.isWriting() && !b.anyFailed()
	return on(list.Where(b.runners, func(t *Task) bool { return b.hasEnded(t) && t.asksForDeletion(through) }), Move{Do: Tidy})
}

// hasEnded reports whether the object under a hook's name is this set's own run, and that run is over.
func (b *Board) hasEnded(t *Task) bool {
	if t.Role != Hook || t.Seen == nil || t.Manifest.Is(object.WaitKey, object.Disabled) { // Nothing has seen such a hook end.
		return false
	}
	record := recordOf(b.stored, t.Manifest.ID)
	return t.Seen.UID == record.Run.Spent && t.Seen.UID == record.UID && !isUnderWay(record.Run)
}

func (t *Task) asksForDeletion(through bool) bool {
	if t.Seen.Health.State == health.Failed {
		return t.hook.DeleteFailed
	}
	return t.hook.DeleteSucceeded && !t.Seen.Health.IsUnready() && len(t.run.Due) == 0 && (through || t.hook.OnFailure)
}

// claimFailureHooks claims the SyncFail hooks, once for each rollout. They are started, and not waited for.
func (b *Board) claimFailureHooks() *Move {
	failed := b.rollsOut && (b.gateFailed || b.anyFailed()) && !b.cancelled
	hooks := list.Where(b.runners, func(t *Task) bool { return t.isWantedHook() && t.hook.OnFailure && !t.IsPaused })
	if !failed || len(hooks) == 0 || b.settings.DryRun {
		return nil
	}
	var claimed []*Task
	return b.storeWhileInForce(func(draft *inventory.Draft, _ time.Time) {
		claimed = list.Where(hooks, func(t *Task) bool { return b.storedRun(draft, t).FailedRollout != b.revision.Content })
		for _, t := range claimed {
			run := b.storedRun(draft, t)
			run.FailedRollout = b.revision.Content
			setRun(draft, t.Manifest.ID, run)
		}
	}, func() {
		b.doNext(
			func(*Board) *Move { return on(claimed, Move{Do: Observe, Late: true}) },
			func(b *Board) *Move { return b.startFailureHooks(claimed) },
		)
	})
}

func (b *Board) startFailureHooks(hooks []*Task) *Move {
	return on(hooks, Move{Do: Start, Late: true, then: func(results Results) {
		takeOutcomes(hooks, results, false)
		for _, t := range hooks {
			started := t.State == Running
			if started {
				t.State = Written
			}
			b.events = append(b.events, event{t, func(draft *inventory.Draft, _ time.Time) {
				run := recordOf(draft, t.Manifest.ID).Run
				if started {
					run.Spent = t.uid
					run.Started = ""
				} else if t.outcome.Result != Unknown { // It has certainly not run, so the next failure starts it.
					run.FailedRollout = ""
				}
				setRun(draft, t.Manifest.ID, run)
			}})
		}
	}})
}
