package rollout

import (
	"fmt"
	"slices"

	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
)

// waveCursor is how far the waves have come.
type waveCursor struct {
	// index is that of the next wave to enter.
	index int
	// name is that of the current wave, members its tasks, and hooks those of them that run in its phase.
	name           string
	members, hooks []*Task
	eager          bool
	// unchecked has the objects of earlier waves that have not been waited for.
	unchecked []*Task
}

// writeAtOnce deals with all that need not wait for a wave: corrections, and the objects that match.
func (b *Board) writeAtOnce() *Move {
	b.batch = list.Where(b.tasks, func(t *Task) bool { return b.revision.Order.IsPlain() || !t.HasWork() })
	return nil
}

// writeWaves enters the next wave, and puts the rest of that wave on the agenda.
func (b *Board) writeWaves() *Move {
	cursor, waves := &b.waves, b.revision.Order.Waves
	cursor.unchecked = append(cursor.unchecked, list.Where(cursor.members, func(t *Task) bool { return t.Role != Hook })...)
	if cursor.index == len(waves) || !b.isWriting() {
		return nil
	}
	wave := waves[cursor.index]
	cursor.name = fmt.Sprint("wave ", cursor.index)
	cursor.eager = wave.IsEager() && !b.settings.Wait
	cursor.index++
	cursor.members = list.Where(b.tasksOf(wave.Members), func(t *Task) bool { return t.Role != Hook || t.enter(wave.Phase) })
	cursor.hooks = list.Where(cursor.members, func(t *Task) bool { return t.Role == Hook })
	b.doNext((*Board).assessWave, (*Board).awaitEarlierWaves, (*Board).writeWave, (*Board).awaitHooks, (*Board).writeWaves)
	return nil
}

// assessWave plans the hooks that have no plan for this phase.
func (b *Board) assessWave() *Move {
	return plan(AssessRuns, list.Where(b.waves.hooks, inState(Unassessed)))
}

// awaitEarlierWaves lets a wave with work begin only once those before it are ready.
func (b *Board) awaitEarlierWaves() *Move {
	cursor := &b.waves
	if !slices.ContainsFunc(cursor.members, (*Task).IsPending) || b.shutByUnwritten(cursor.unchecked) || cursor.eager {
		return nil
	}
	earlier := cursor.unchecked
	cursor.unchecked = nil
	return b.awaitAll(cursor.name, earlier)
}

// writeWave gives their turn to those objects of the wave whose dependencies are ready, until none is left.
func (b *Board) writeWave() *Move {
	work := list.Where(b.waves.members, (*Task).IsPending)
	if len(work) == 0 || !b.isWriting() {
		return nil
	}
	b.doNext((*Board).writeWave)
	var next []*Task
	var gate Gate
	for _, t := range work {
		if needs := b.needsOf(t); !slices.ContainsFunc(b.tasksOf(needs), (*Task).isUnwritten) {
			next = append(next, t)
			gate = append(gate, needs)
		}
	}
	if len(next) == 0 {
		b.shutByUnwritten(b.tasksOf(b.needsOf(work[0])))
		return nil
	}
	return b.await(fmt.Sprint(b.waves.name, " ", next[0].ID), gate, func(way int) { b.batch = append(b.batch, next[way]) })
}

// awaitHooks waits for the wave's hooks. If another run has started one anew meanwhile, the wave goes round again.
func (b *Board) awaitHooks() *Move {
	hooks := b.waves.hooks
	if !b.isWriting() {
		return nil
	}
	if slices.ContainsFunc(hooks, (*Task).IsPending) {
		b.doNext((*Board).assessWave, (*Board).writeWave, (*Board).awaitHooks)
		return nil
	}
	running := list.Where(hooks, inState(Running))
	if b.shutByUnwritten(hooks) || len(running) == 0 {
		return nil
	}
	b.doNext((*Board).awaitHooks)
	return b.awaitAll(b.waves.name+" hooks", running)
}

// needsOf returns what an object depends on, and what its prerequisite depends on.
func (b *Board) needsOf(t *Task) []object.ID {
	needs := b.revision.Order.Needs
	if t.Prerequisite == nil || slices.Contains(needs[t.Prerequisite.ID], t.ID) {
		return needs[t.ID]
	}
	return slices.Concat(needs[t.ID], needs[t.Prerequisite.ID])
}

// tasksOf leaves out the objects that are not in the source.
func (b *Board) tasksOf(ids []object.ID) []*Task {
	var tasks []*Task
	for _, id := range ids {
		if t := b.byID[id]; t != nil {
			tasks = append(tasks, t)
		}
	}
	return tasks
}

// shutByUnwritten ends the writing if one of these objects is unwritten, and reports whether it has.
func (b *Board) shutByUnwritten(tasks []*Task) bool {
	first := slices.IndexFunc(tasks, (*Task).isUnwritten)
	if first < 0 {
		return false
	}
	why := "which is held back itself"
	switch tasks[first].State {
	case Paused:
		why = "whose deployment is paused"
	case Failed:
		why = "which has failed"
	}
	b.progress = b.progress.Shut(fmt.Sprintf("it waits for %s, %s", tasks[first].Manifest.ID, why))
	return true
}

// awaitJobs waits for the Jobs that others come after, even if none of those others has changed.
// The next revision may change one of them, and by then the Job may be gone with its result.
func (b *Board) awaitJobs() *Move {
	if !b.rollsOut {
		return nil
	}
	jobs := list.Where(b.waves.unchecked, func(t *Task) bool { return t.Role == AwaitedJob && !t.isUnwritten() && !t.isSuspended() })
	return b.awaitAll("the last Jobs", jobs)
}

func (t *Task) isSuspended() bool { return t.Seen != nil && t.Seen.Health.State == health.Suspended }

// writeTheRest deals with what the waves have not reached. A hook that has no plan has nothing to report.
func (b *Board) writeTheRest() *Move {
	for _, t := range list.Where(b.runners, inState(Unassessed)) {
		t.State = Resting
	}
	b.batch = b.tasks
	return nil
}

// awaitReadiness is --wait. A daemon waits only while a revision is on its way, or has objects to prune.
func (b *Board) awaitReadiness() *Move {
	matters := !b.settings.Daemon || b.rollsOut || (b.settings.Prune && len(b.stale) > 0)
	if !b.settings.Wait || !matters || b.erred || b.anyFailed() {
		return nil
	}
	return b.awaitAll("the end", list.Where(b.tasks, func(t *Task) bool {
		return (t.State == Written || t.State == Ready) && t.outcome.Ending != LeftDrifted && !t.isSuspended()
	}))
}

func (b *Board) awaitAll(name string, tasks []*Task) *Move {
	return b.await(name, Gate{idsOf(tasks)}, func(int) {})
}

// await waits at a gate, and calls open for each way that opens. A dry run takes every way for open.
func (b *Board) await(name string, gate Gate, open func(way int)) *Move {
	if !b.isWriting() {
		return nil
	}
	gate = b.withoutIdleHooks(gate)
	pass := func(way int) {
		for _, t := range b.tasksOf(gate[way]) {
			b.noteReady(t)
		}
		open(way)
	}
	if b.settings.DryRun || len(slices.Concat(gate...)) == 0 {
		for way := range gate {
			pass(way)
		}
		return nil
	}
	return &Move{Do: Wait, Name: name, Gate: gate, then: func(results Results) {
		b.noteEnds(results.Ends)
		for _, way := range results.Open {
			pass(way)
		}
		if len(results.Open) == 0 {
			b.shut(results)
		}
	}}
}

// withoutIdleHooks leaves out the hooks that are not running, as their objects say nothing of this rollout.
func (b *Board) withoutIdleHooks(gate Gate) Gate {
	ways := make(Gate, len(gate))
	for i, way := range gate {
		ways[i] = slices.DeleteFunc(slices.Clone(way), func(id object.ID) bool {
			t := b.byID[id]
			return t != nil && t.Role == Hook && t.State != Running
		})
	}
	return ways
}

func (b *Board) shut(results Results) {
	b.gateFailed = b.gateFailed || results.GateFailed
	if results.Err != nil {
		b.progress = b.progress.Shut("not applied, because of the errors in this pass")
	} else {
		b.progress = b.progress.Shut("it waits for " + results.Shut)
	}
}
