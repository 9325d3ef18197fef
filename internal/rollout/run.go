package rollout

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
)

// This file has the life of one run of a hook or a Job, as its record tells it: due, claimed, started, ended.

const (
	// startTime is how long the holder of a claim has to start the run. The claim lasts longer, as clocks differ.
	startTime = 35 * time.Second
	claimLife = startTime + 10*time.Second
	// resultGrace is how long a Job that has vanished is not started again. Another process may be about to record its success.
	resultGrace = 5 * time.Second

	firstRetry = 10 * time.Second
	lastRetry  = time.Hour
)

// claimResult is what a process finds when it is its turn to start a run.
type claimResult int

const (
	// won means that this process is to start it.
	won claimResult = iota
	// running means that it has been started, and done that it has succeeded.
	running
	done
	// taken means that another process is about to start it, or to record its end.
	taken
	// backingOff means that it has failed, and that its next try is not yet due.
	backingOff
	// outdated means that its record has changed since its object was read.
	outdated
)

// claim returns the record after an attempt to claim the run. t must have been observed after run was read.
func claim(run inventory.Run, t *Task, settings Settings, now time.Time) (inventory.Run, claimResult) {
	now = stamp(now)
	isSpent := t.Seen == nil || t.Seen.UID == run.Spent
	switch uid := runningUID(run, t); {
	case !isDueIn(run, t.phase):
		return run, done
	case uid != "":
		run.Started = uid
		run.Claim = inventory.Claim{}
		return run, running
	case run.Claim.By != settings.Claimant && now.Before(run.Claim.Until):
		return run, taken
	case run.Started != "" && run.Claim == inventory.Claim{}:
		run.Claim.Until = now.Add(resultGrace)
		return run, taken
	case settings.BacksOff && isSpent && !isUnderWay(run) && now.Before(retryAt(run)):
		return run, backingOff
	}
	if !isSpent {
		run.Spent = t.Seen.UID
		run.Failure = ""
		run.FailedAt = time.Time{}
	}
	run.Started = ""
	run.Claim = inventory.Claim{By: settings.Claimant, Until: now.Add(claimLife)}
	return run, won
}

// runningUID returns the object that is the run which is due, or "". That may be an object which is gone, if the watch saw how it ended.
func runningUID(run inventory.Run, t *Task) types.UID {
	switch {
	case len(run.Due) == 0:
		return ""
	case run.Started != "" && (run.Started == t.liveUID() || run.Started == t.Ended):
		return run.Started
	case isClaimedFor(run, t.liveUID()):
		return t.liveUID()
	}
	return ""
}

// isClaimedFor reports whether the holder of the claim has made this object, and has yet to record that.
func isClaimedFor(run inventory.Run, uid types.UID) bool {
	return run.Started == "" && run.Claim.By != "" && !run.Claim.Void && uid != "" && uid != run.Spent
}

// isUnderWay reports whether the run that is due may have been started.
func isUnderWay(run inventory.Run) bool {
	return len(run.Due) > 0 && (run.Started != "" || (run.Claim.By != "" && !run.Claim.Void))
}

func isDueIn(run inventory.Run, phase object.Phase) bool {
	return len(run.Due) > 0 && run.Due[0] == phase
}

// voided keeps a claim from an earlier rollout only to wait for its holder, who may be just about to create the object.
func voided(claim inventory.Claim) inventory.Claim {
	if claim.By == "" || claim.Until.IsZero() {
		return inventory.Claim{}
	}
	claim.Void = true
	return claim
}

// retryAt returns when a run that has failed may be started again. The wait doubles with each failure.
func retryAt(run inventory.Run) time.Time {
	if run.FailedAt.IsZero() {
		return time.Time{}
	}
	const mostDoublings = 10
	return run.FailedAt.Add(min(firstRetry<<min(max(run.Failures-1, 0), mostDoublings), lastRetry))
}

// afterStart returns the record once the holder of the claim has tried to write the object. uid is what exists then.
func afterStart(run inventory.Run, claimant string, outcome Outcome, uid types.UID) inventory.Run {
	switch {
	case run.Claim.By != claimant:
		return run
	case run.Claim.Void:
	case outcome.Ending == Applied, outcome.Ending == Matched:
		run.Started = uid
	case outcome.Ending == Exempt:
		return succeeded(run)
	case outcome.Result == Unknown: // The object may have been created all the same.
		run.Claim.Until = time.Time{}
		return run
	}
	run.Claim = inventory.Claim{}
	return run
}

// RecordEnds notes how hooks and Jobs have ended, unless another revision is in force by now.
// It may be called again with the same ends, by this process or another.
func RecordEnds(draft *inventory.Draft, revision Revision, ends []RunEnd, now time.Time) {
	if !draft.Revisions().Has(revision.Name, revision.Identity) {
		return
	}
	for _, end := range ends {
		record, recorded := draft.Get(end.ID)
		if !recorded {
			continue
		}
		wasRunning := record.Run.Started == end.UID || isClaimedFor(record.Run, end.UID)
		setRun(draft, end.ID, afterEnd(record, end, now))
		if wasRunning {
			noteObject(draft, record, end.UID)
		}
	}
}

// noteObject records a run's object, for where the process that created it has not.
func noteObject(draft *inventory.Draft, record inventory.Record, uid types.UID) {
	manifest := record.Manifest
	if !record.Hook {
		manifest = record.Run.Rollout
	}
	if record.UID != uid || record.Manifest != manifest || record.Deploying {
		draft.Update(record.ID, func(record *inventory.Record) {
			record.UID = uid
			record.Manifest = manifest
			record.Deploying = false
		})
	}
}

func afterEnd(record inventory.Record, end RunEnd, now time.Time) inventory.Run {
	run := record.Run
	idle := run.Started == "" && run.Claim == inventory.Claim{}
	failedBefore := idle && run.Failure != "" && run.Spent == end.UID
	// A Job that is no hook may have been written without a claim.
	unclaimed := idle && !record.Hook && record.UID == end.UID && run.Spent != end.UID
	isDueRun := run.Started == end.UID || isClaimedFor(run, end.UID)
	switch {
	case end.Failure == "" && (isDueRun || failedBefore || (unclaimed && run.Failure != "")):
		run.Spent = end.UID
		return succeeded(run)
	case end.Failure == "", !isDueRun && !unclaimed:
		return run
	case !isDueRun:
		run.Rollout = record.Manifest
		run.Due = []object.Phase{object.Sync}
	}
	run.Claim = inventory.Claim{}
	run.Started = ""
	run.Spent = end.UID
	run.Failure = end.Failure
	run.Failures++
	run.FailedAt = stamp(now)
	return run
}

func succeeded(run inventory.Run) inventory.Run {
	next := inventory.Run{Rollout: run.Rollout, Spent: run.Spent, FailedRollout: run.FailedRollout}
	if len(run.Due) > 1 {
		next.Due = run.Due[1:]
	}
	return next
}

// stamp returns a time that is the same after it has been stored and read again.
func stamp(t time.Time) time.Time { return t.UTC().Truncate(time.Millisecond) }
