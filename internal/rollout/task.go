package rollout

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Role is the part that an object plays in a rollout.
type Role int

const (
	// Ordinary objects are written in their wave, and guarded afterwards.
	Ordinary Role = iota
	// AwaitedJob is an ordinary Job that other objects come after. It runs again until it has succeeded.
	AwaitedJob
	// Hook objects run once in each of their phases of a rollout, and are not guarded.
	Hook
)

// State is how far one object has come in a pass.
type State int

const (
	// Resting is a hook that has nothing to do.
	Resting State = iota
	// Unassessed objects need a plan.
	Unassessed
	// Due objects have a plan, and wait for their turn.
	Due
	// Blocked objects have only an estimate, as the server cannot validate them before their prerequisite is written.
	Blocked
	// Claimed is a hook or a Job that this run, and no other, may start now.
	Claimed
	// Vacating is a hook or a Job whose earlier object is slow to go. It is claimed again afterwards.
	Vacating
	// Running is a hook that has been started, by this run or another, and has not been seen to succeed.
	Running
	// Written objects have been dealt with, whether or not that took a write.
	Written
	// Ready objects have also passed a gate.
	Ready
	// Paused objects were left as they are.
	Paused
	// Failed objects could not be written.
	Failed
	// Withheld objects were not written, because the rollout stopped before them.
	Withheld
)

// Task is one object in one pass.
type Task struct {
	Finding
	Role  Role
	State State
	// RetryAt is when a hook or a Job that has failed is started again.
	RetryAt time.Time

	outcome Outcome
	// marked is set once the inventory has been told that the object is about to be written.
	marked bool
	// runner is nil unless the object is a hook or a Job.
	*runner
}

// runner is the part of a task that only a hook or a Job has.
type runner struct {
	// hook is nil for a Job that is none.
	hook *object.Hook
	// run is its record, as the board last read or stored it.
	run inventory.Run
	// phase is the one that it is running in, or is to be started for.
	phase object.Phase
	// uid is the object that runs.
	uid types.UID
	// missing is the object of a finished hook that was looked for, and is gone.
	missing types.UID
	// pinned is set for a hook that does not run, as a pin has chosen the revision.
	pinned bool
	// observed is set if the object has been read since run was. taken is set if another run has claimed it.
	observed, taken bool
}

// Finding is what a pass knows of one object.
type Finding struct {
	// ID is the object's identity in the revision. Manifest has another once the cluster has told the scope of a new kind.
	ID       object.ID
	Manifest *object.Manifest
	Stage    object.Stage
	// Served is set if the cluster serves the kind, and Defined if the revision has its CRD.
	Served, Defined bool
	// Seen is nil if the object is absent. Ended is the last object of that name that the watch saw go.
	Seen  *live.Sighting
	Ended types.UID
	// Intact is set if nobody has written the object since it last matched a manifest.
	Intact bool
	// IsPaused is set for a deployment or a hook that a pause covers.
	IsPaused bool
	// Deployment is set if the plan applies a manifest, and NewManifest if that differs from the one last applied.
	Deployment, NewManifest bool
	Change                  Change
	Refusal                 Refusal
	// Circumstantial is set if the refusal is about the cluster's state, and is no fault of the manifest.
	Circumstantial bool
	// Prerequisite is nil unless the plan is an estimate.
	Prerequisite *Prerequisite
}

// Change is what an object's plan does.
type Change int

// The changes. Creation includes a recreation.
const (
	NoChange Change = iota
	OwnershipChange
	ValueChange
	Creation
)

// Refusal says whether an object could be planned.
type Refusal int

const (
	// Accepted objects could.
	Accepted Refusal = iota
	// Excused objects could not, but are paused or being deleted, so that the others go on.
	Excused
	// Unanswered objects could not, because the server or a webhook is down.
	Unanswered
	// Invalid objects were refused.
	Invalid
)

// Prerequisite is what must happen before the server can validate an object.
type Prerequisite struct {
	// ID is the object that must be written first. It is zero if that is an earlier wave, or the rest of the revision.
	ID object.ID
	// Last is set under --partial: the object is tried again when all else is written.
	Last bool
}

// Outcome is what came of writing an object.
type Outcome struct {
	Ending Ending
	Result Result
}

// Ending is how the work on an object ended.
type Ending int

// The endings. Exempt objects have opted out, or are otherwise not to be judged.
const (
	Exempt Ending = iota
	Applied
	Matched
	LeftDrifted
	LeftPaused
	Errored
	// Lingering means that the object of an earlier try was deleted, and was still there when the claim ran out.
	Lingering
)

// IsPending reports whether the object has yet to be dealt with.
func (t *Task) IsPending() bool { return t.State >= Unassessed && t.State <= Vacating }

// HasWork reports whether the object must wait for its wave. Any other is dealt with at once.
func (t *Task) HasWork() bool {
	if t.Role == Hook {
		return t.State != Resting
	}
	return t.Prerequisite != nil || (t.Deployment && (t.Change != NoChange || t.Refusal != Accepted))
}

// isUnwritten reports whether the object has not come to this revision, so that its health says nothing.
func (t *Task) isUnwritten() bool {
	return t.IsPending() || (t.Deployment && (t.State == Paused || t.State == Failed || t.State == Withheld))
}

// writesManifest reports whether the task is to write a manifest that is new or has changed.
func (t *Task) writesManifest() bool {
	return t.Role != Hook && t.NewManifest && !t.IsPaused && (t.Refusal != Accepted || t.Change >= ValueChange)
}

func (t *Task) runsOnce() bool { return object.RunsOnce(t.ID.GroupKind()) }

func (t *Task) liveUID() types.UID {
	if t.Seen == nil {
		return ""
	}
	return t.Seen.UID
}

// Replaces reports whether an object that has the name of a hook or a Job must make way for the run that is due.
func (t *Task) Replaces(seen *live.Sighting) bool {
	switch {
	case t.State == Claimed && seen.UID != t.run.Spent:
		return false // It was made after the claim, so it is that run.
	case t.Role != Hook:
		return t.run.Failure != "" && seen.UID == t.run.Spent
	case !t.runsOnce() && !t.hook.DeleteBefore:
		return false
	}
	return decide.Protection(decide.Deletion{Purpose: decide.Rerunning, ID: t.ID, Seen: seen, Manifest: t.Manifest.Meta}) == ""
}

func inState(state State) func(*Task) bool { return func(t *Task) bool { return t.State == state } }

func idsOf(tasks []*Task) []object.ID {
	ids := make([]object.ID, len(tasks))
	for i, t := range tasks {
		ids[i] = t.ID
	}
	return ids
}
