package rollout

import (
	"reflect"
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
)

// schedule says which hooks and Jobs a revision runs.
type schedule struct {
	runs map[*Task]inventory.Run
	// installing is set until the set's first rollout is complete.
	installing bool
	// writes is set if the pass is to write a manifest that is new or has changed. Only then do hooks become due.
	writes bool
}

// schedule is worked out twice: first to know what to plan, and again in the transaction that begins the revision.
// So a run that was slow to plan finds what another has done meanwhile.
func (b *Board) schedule(records Records) schedule {
	stored := records.Revisions()
	firstContact := stored.Revision == ""
	existed := func(t *Task) bool { return t.Role != Hook && t.Seen != nil && t.Stage != object.StageDefinitions }
	s := schedule{runs: map[*Task]inventory.Run{}}
	s.installing = stored.Installing || (firstContact && !b.revision.Release.Upgrade && !slices.ContainsFunc(b.tasks, existed))
	changedHooks := list.Where(b.runners, func(t *Task) bool {
		runs := t.isWantedHook() && len(t.hook.PhasesOf(s.installing)) > 0
		knowable := s.installing || !firstContact // Without an inventory nothing shows that a hook has changed.
		return runs && knowable && recordOf(records, t.Manifest.ID).Manifest != t.Manifest.Digest
	})
	s.writes = len(changedHooks) > 0 || slices.ContainsFunc(b.tasks, (*Task).writesManifest)
	for _, t := range b.runners {
		run := b.storedRun(records, t)
		if !b.isInForce(records) { // A changed rendering is tried at once.
			run.Failures, run.FailedAt, run.FailedRollout = 0, time.Time{}, ""
		}
		switch {
		case t.isWantedHook():
			precedes := func(changed *Task) bool {
				return b.revision.Order.Compare(changed.ID, t.ID) <= 0 || b.sameWave(changed, t)
			}
			s.runs[t] = scheduleHook(run, t, b.revision.Content, s, slices.ContainsFunc(changedHooks, precedes))
		case t.Role != Hook:
			s.runs[t] = scheduleJob(run, t, recordOf(records, t.Manifest.ID))
		}
	}
	b.restoreHelpers(s)
	return s
}

func (b *Board) sameWave(one, other *Task) bool {
	return b.revision.Order.first[one.ID] == b.revision.Order.first[other.ID]
}

func (t *Task) isWantedHook() bool {
	return t.Role == Hook && decide.Unwanted(decide.Subject{Manifest: t.Manifest, Deploys: true, Pinned: t.pinned}) == ""
}

// scheduleHook returns a hook's record as a pass begins. outdated is set if it has changed, or a hook that it may read has.
func scheduleHook(run inventory.Run, t *Task, content string, s schedule, outdated bool) inventory.Run {
	phases := t.hook.PhasesOf(s.installing)
	if run.Rollout == content || !s.writes {
		if run.Rollout != content {
			run.Rollout = "" // If that earlier content comes back, it is a new rollout.
		}
		run.Due = slices.DeleteFunc(slices.Clone(run.Due), func(phase object.Phase) bool { return !slices.Contains(phases, phase) })
		if len(run.Due) == 0 {
			run.Due = nil
		}
		return run
	}
	next := inventory.Run{Rollout: content, Spent: run.Spent, Claim: voided(run.Claim), FailedRollout: run.FailedRollout}
	if len(phases) > 0 {
		next.Due = phases
	}
	// A migration is not cut off only to be started again.
	migrating := t.runsOnce() && isDueIn(run, object.PreSync) && isDueIn(next, object.PreSync) && isUnderWay(run)
	over := t.Seen != nil && t.Seen.UID != run.Spent && t.Seen.Health.State != health.Progressing
	if migrating && !over && !outdated {
		next.Started = run.Started
		next.Claim = run.Claim
	}
	return next
}

// scheduleJob returns the record of a Job that is no hook, as a pass begins.
func scheduleJob(run inventory.Run, t *Task, record inventory.Record) inventory.Run {
	failed := run.Failure != "" && run.Spent == record.UID
	unfinished := len(run.Due) > 0 && (failed || isUnderWay(run))
	creates := t.Deployment && t.Change == Creation
	starts := creates && t.Role == AwaitedJob
	if run.Rollout == t.Manifest.Digest && (len(run.Due) == 0 || unfinished || starts) {
		return run
	}
	next := inventory.Run{Rollout: t.Manifest.Digest, Due: []object.Phase{object.Sync}, Spent: run.Spent}
	if failed {
		next.Failure = run.Failure
	}
	switch {
	case starts:
		next.Claim = voided(run.Claim)
	case unfinished && !creates:
		next.Started = run.Started
		next.Claim = run.Claim
	default:
		return inventory.Run{}
	}
	return next
}

// restoreHelpers makes a hook such as a ConfigMap due again if it is gone, as a hook that is still due may need it.
func (b *Board) restoreHelpers(s schedule) {
	if !slices.ContainsFunc(b.runners, func(t *Task) bool { return t.Role == Hook && len(s.runs[t].Due) > 0 }) {
		return
	}
	for _, t := range b.runners {
		if run := s.runs[t]; b.isMissingHelper(t, run) && run.Spent == t.missing {
			run.Due = slices.Clone(t.hook.PhasesOf(s.installing))
			s.runs[t] = run
		}
	}
}

func (b *Board) isMissingHelper(t *Task, run inventory.Run) bool {
	return t.Role == Hook && !t.runsOnce() && t.Seen == nil && run.Rollout == b.revision.Content && len(run.Due) == 0 && run.Spent != ""
}

// storedRun returns the record of a hook or a Job, in today's form.
func (b *Board) storedRun(records Records, t *Task) inventory.Run {
	record := recordOf(records, t.Manifest.ID)
	run := record.Run
	if run.Rollout == "" && t.Manifest.ID != t.ID { // It was scheduled before the scope of its kind was known.
		run = recordOf(records, t.ID).Run
	}
	if records.Revisions().Content != "" {
		return run
	}
	// An earlier release had another digest for the content, and no claims: any object but the spent one was the run.
	if run.Rollout != "" && run.Rollout == b.revision.Order.formerContent {
		run.Rollout = b.revision.Content
	}
	switch {
	case len(run.Due) == 0:
	case t.Role == Hook:
		run.Claim = inventory.Claim{By: "an earlier release"}
	case record.StandsAt(t.Manifest) && record.UID != run.Spent:
		run.Started = record.UID
	}
	return run
}

// observeRuns reads the hooks and Jobs about which the list at the start of the pass does not tell enough.
func (b *Board) observeRuns() *Move {
	for _, t := range b.runners {
		t.run = b.storedRun(b.stored, t)
	}
	anyDue := slices.ContainsFunc(b.runners, func(t *Task) bool { return t.Role == Hook && len(t.run.Due) > 0 })
	return observe(list.Where(b.runners, func(t *Task) bool {
		return (t.Role != Ordinary && isUnderWay(t.run)) || (anyDue && b.isMissingHelper(t, t.run))
	}))
}

// assessRuns plans the hooks and Jobs that are to be started. SyncFail hooks are planned too, to find their faults early.
func (b *Board) assessRuns() *Move {
	for _, t := range list.Where(b.runners, func(t *Task) bool { return t.observed && b.isMissingHelper(t, t.run) }) {
		t.missing = t.run.Spent
	}
	s := b.schedule(b.stored)
	var starting []*Task
	for _, t := range b.runners {
		known := t.observed && reflect.DeepEqual(t.run, b.storedRun(b.stored, t))
		t.run = s.runs[t]
		t.observed = false
		switch running := runningUID(t.run, t); {
		case t.Role == Hook && running != "" && known:
			t.State = Running
			t.uid = running
			t.phase = t.run.Due[0]
		case t.Role == Hook && (len(t.run.Due) > 0 || (t.hook.OnFailure && s.writes && t.isWantedHook())), t.mustRunAgain():
			starting = append(starting, t)
		}
	}
	return plan(AssessRuns, starting)
}

// mustRunAgain reports whether an awaited Job has failed, or is gone with its result unknown.
func (t *Task) mustRunAgain() bool {
	failed := t.run.Failure != "" && t.liveUID() == t.run.Spent
	return t.Role == AwaitedJob && len(t.run.Due) > 0 && t.Change != Creation && (t.Seen == nil || failed)
}

// restIdleHooks ends the work on the hooks that were planned only to find faults, and have none.
func (b *Board) restIdleHooks() {
	for _, t := range b.runners {
		if t.Role == Hook && len(t.run.Due) == 0 && (t.Refusal <= Excused || t.Circumstantial) {
			t.State = Resting
		}
	}
}

func (b *Board) storeSchedule(draft *inventory.Draft, s schedule) {
	for _, t := range b.tasks {
		if t.Role == Hook {
			noteHookManifest(draft, t.Manifest)
		} else {
			forgetDueHook(draft, t.Manifest.ID)
		}
		setRun(draft, t.Manifest.ID, s.runs[t])
	}
	for _, id := range b.stale {
		forgetDueHook(draft, id)
		setRun(draft, id, inventory.Run{})
	}
}

// noteHookManifest records a hook's manifest when it is scheduled, as only a later change of it is a reason to run.
func noteHookManifest(draft *inventory.Draft, manifest *object.Manifest) {
	noteSecrecy(draft, manifest)
	if recordOf(draft, manifest.ID).Manifest != manifest.Digest {
		draft.Update(manifest.ID, func(record *inventory.Record) { record.Manifest = manifest.Digest })
		draft.StoreNow()
	}
}

// forgetDueHook is for an object that is no hook now. If it was one and has yet to succeed, it is new if it comes back.
func forgetDueHook(draft *inventory.Draft, id object.ID) {
	if record := recordOf(draft, id); record.Hook && len(record.Run.Due) > 0 {
		draft.Update(id, func(record *inventory.Record) { record.Manifest = "" })
	}
}

func setRun(draft *inventory.Draft, id object.ID, run inventory.Run) {
	if stored := recordOf(draft, id).Run; !stored.IsZero() || !run.IsZero() {
		changeRun(draft, id, stored, run)
	}
}

// changeRun is apart from setRun because it allocates, and most objects have no run.
func changeRun(draft *inventory.Draft, id object.ID, stored, run inventory.Run) {
	if !reflect.DeepEqual(stored, run) {
		draft.Update(id, func(record *inventory.Record) { record.Run = run })
		draft.StoreNow()
	}
}

// takeSchedule brings the tasks in line with the schedule that was stored.
func (b *Board) takeSchedule(s schedule) {
	b.rollsOut = b.resumes || s.writes
	for _, t := range b.runners {
		planned := t.run
		t.run = s.runs[t]
		due := len(t.run.Due) > 0
		b.rollsOut = b.rollsOut || (due && t.Role != Ordinary && !t.isSuspended())
		switch {
		case t.Role != Hook:
		case !due:
			t.State = Resting
		case t.State == Resting, t.State == Running && !reflect.DeepEqual(planned, t.run):
			t.State = Unassessed
		}
	}
}
