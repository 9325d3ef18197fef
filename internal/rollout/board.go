// Package rollout decides what a pass does next: which objects it plans, marks, writes, waits for and deletes.
// It does no I/O and reads no clock.
package rollout

import (
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Revision is what a pass deploys.
type Revision struct {
	Name string
	inventory.Identity
	Origin inventory.Origin
	// Release is zero unless the revision is a chart's. Basis is then the inventory that it was rendered on.
	Release inventory.Release
	Basis   inventory.Basis
	Order   Order
	Damage  []object.Damage
	Recipe  inventory.Recipe
	// Pin is the key of the pin that the set had when the revision was chosen. Pinned is set if that pin has chosen it, and
	// Restored if as a rollback. Any other revision ends the pin.
	Pin              string
	Pinned, Restored bool
}

// Settings say how a pass deploys.
type Settings struct {
	DryRun, Wait bool
	// Prune is set if what has left the source is dealt with, and Orphan if it is then never deleted.
	Prune, Orphan bool
	// AcceptsMove is set if the user has given a limit on pruning, and so accepts a change of source.
	AcceptsMove bool
	// Daemon is set if there will be more passes. BacksOff is set if what has failed must wait for its next try.
	Daemon, BacksOff bool
	// Home is the Namespace that is to hold the inventory. It is zero if the inventory exists.
	Home object.ID
	// Claimant is the name under which this process claims hooks.
	Claimant string
}

// Records is the inventory, or a draft of it.
type Records interface {
	Revisions() inventory.Revisions
	Get(object.ID) (inventory.Record, bool)
}

// Board is the state of one pass. The pass makes the move that Next returns, and gives the results to After.
type Board struct {
	revision Revision
	settings Settings
	stored   Records
	progress Progress

	tasks []*Task
	byID  map[object.ID]*Task
	// runners has the tasks of hooks and Jobs.
	runners []*Task
	// stale has the objects that have left the source.
	stale []object.ID

	// withheld is that of Guard.
	withheld string

	next Move
	// agenda has the parts of the pass that are yet to come.
	agenda []part
	// batch has the tasks whose turn it is.
	batch []*Task
	// events has what has happened to hooks and Jobs, and is not yet stored.
	events []event
	waves  waveCursor

	// resumes is set if an earlier pass left the rollout unfinished. rollsOut is set if so, or if this pass has work.
	resumes, rollsOut bool
	// erred is set after an error that is no one object's.
	erred, gateFailed, cancelled bool
}

// part is one part of a pass. It returns a move, or else fills the batch, or does nothing.
type part func(*Board) *Move

// Deploy returns the board of a pass that deploys a revision. found has its objects in the order of writing.
func Deploy(revision Revision, found []Finding, stale []object.ID, stored Records, settings Settings) *Board {
	b := &Board{revision: revision, settings: settings, stored: stored, stale: stale}
	b.progress = Of(inventory.Revisions{
		Revision: revision.Name, Identity: revision.Identity, Release: revision.Release, Origin: revision.Origin,
		Recipe: revision.Recipe, Restored: revision.Restored,
	})
	b.resumes = stored.Revisions().Underway
	b.addTasks(found)
	for _, t := range b.tasks {
		b.assignRole(t)
	}
	b.agenda = []part{
		(*Board).assess, (*Board).observeRuns, (*Board).assessRuns, (*Board).diagnose, (*Board).check,
		(*Board).createHome, (*Board).remember, (*Board).begin, (*Board).putInForce,
		(*Board).writeAtOnce, (*Board).writeWaves, (*Board).awaitJobs, (*Board).writeTheRest,
		(*Board).tidyHooks, (*Board).awaitReadiness, (*Board).markStale, (*Board).claimFailureHooks,
		(*Board).conclude, (*Board).prune,
	}
	b.next = b.decide()
	return b
}

// Guard returns the board of a pass that only corrects drift. withheld says why it deploys nothing.
func Guard(found []Finding, withheld string) *Board {
	b := &Board{progress: Progress{Status: Guarding}, withheld: withheld}
	b.addTasks(found)
	b.agenda = []part{(*Board).withholdDeployments, (*Board).assess, (*Board).diagnose, (*Board).putInForce, (*Board).writeTheRest}
	b.next = b.decide()
	return b
}

func (b *Board) addTasks(found []Finding) {
	b.byID = make(map[object.ID]*Task, len(found))
	for _, finding := range found {
		t := &Task{Finding: finding, State: Unassessed}
		b.tasks = append(b.tasks, t)
		b.byID[t.ID] = t
	}
}

func (b *Board) assignRole(t *Task) {
	switch hook := t.Manifest.ActiveHook(); {
	case hook != nil:
		t.Role = Hook
		t.State = Resting
		t.runner = &runner{hook: hook, pinned: b.revision.Pinned}
	case t.ID.GroupKind() != object.Job:
		return
	case b.revision.Order.IsAwaited(t.ID) && !b.revision.Pinned:
		t.Role = AwaitedJob
		t.runner = &runner{}
	default: // Its failure is remembered, as it may delete itself.
		t.runner = &runner{}
	}
	b.runners = append(b.runners, t)
}

// Next returns the move to make.
func (b *Board) Next() Move { return b.next }

// After takes the results of the move that Next returned.
func (b *Board) After(results Results) {
	b.erred = b.erred || results.Err != nil
	b.cancelled = results.Cancelled
	for _, finding := range results.Found {
		b.learn(finding)
	}
	if b.next.then != nil {
		b.next.then(results)
	}
	b.next = b.decide()
}

// decide stores news first, then finishes the batch, and only then goes on with the agenda.
func (b *Board) decide() Move {
	for {
		move := b.storeEvents()
		if move == nil {
			move = b.nextInBatch()
		}
		if move == nil && len(b.agenda) == 0 {
			return Move{Do: End}
		}
		if move == nil {
			next := b.agenda[0]
			b.agenda = b.agenda[1:]
			move = next(b)
		}
		if move != nil {
			return *move
		}
	}
}

// doNext puts parts at the head of the agenda.
func (b *Board) doNext(parts ...part) { b.agenda = append(parts, b.agenda...) }

func (b *Board) learn(finding Finding) {
	t := b.byID[finding.ID]
	t.Finding = finding
	if placed := finding.Manifest.ID; placed != t.ID {
		b.stale = slices.DeleteFunc(b.stale, func(id object.ID) bool { return id == placed })
	}
	if t.State == Due || t.State == Blocked {
		t.takePlan()
	}
}

func (t *Task) takePlan() {
	t.State = Due
	if t.Prerequisite != nil {
		t.State = Blocked
	}
}

// on returns a move on these tasks, or nil if there are none.
func on(tasks []*Task, move Move) *Move {
	if len(tasks) == 0 {
		return nil
	}
	move.Tasks = tasks
	return &move
}

// Task returns the task of an object, or nil if the revision lacks it. Only the board may change it.
func (b *Board) Task(id object.ID) *Task { return b.byID[id] }

// Progress returns how far the revision has come.
func (b *Board) Progress() Progress { return b.progress }

// RollsOut reports whether the revision is on its way: the pass has a manifest to write, or goes on where another ended.
func (b *Board) RollsOut() bool { return b.rollsOut }

// GateFailed reports whether a gate has failed, or was overdue.
func (b *Board) GateFailed() bool { return b.gateFailed }

// RetryAt returns when the first hook or Job that has failed is to be started again, or the zero time.
func (b *Board) RetryAt() (at time.Time) {
	for _, t := range b.runners {
		at = decide.Earliest(at, t.RetryAt)
	}
	return at
}

// IsLater reports whether an object comes after another that has yet to have its effect.
func (b *Board) IsLater(id object.ID) bool {
	return b.revision.Order.HasPredecessor(id, func(id object.ID) bool {
		earlier := b.byID[id]
		return earlier != nil && (b.resumes || earlier.HasWork() || (earlier.Seen != nil && earlier.Seen.Health.IsUnready()))
	})
}

func (b *Board) isWriting() bool { return b.progress.Status == Writing }

func (b *Board) anyFailed() bool {
	return slices.ContainsFunc(b.tasks, func(t *Task) bool { return t.Deployment && t.State == Failed })
}
