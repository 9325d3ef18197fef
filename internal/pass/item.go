package pass

import (
	"context"
	"errors"

	"github.com/trueup-gitops/trueup/internal/apierror"
	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/engine"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/rollout"
)

// item is one object of a pass: its step, and what the pass has worked out about its place in the revision.
type item struct {
	*engine.Step
	// id is the object's identity in the snapshot, which may have lacked or had a namespace wrongly.
	id     object.ID
	isHook bool
	stage  object.Stage
	// prerequisite counts only while the step's plan is an estimate.
	prerequisite prerequisite
	// invalid is set if a paused object's error is its manifest's own fault, which the pause does not excuse.
	invalid     bool
	predecessor predecessor
}

// prerequisite is what must happen before the server can validate an object.
type prerequisite struct {
	name string
	// item is nil if that is no one object, but an earlier wave or the rest of the revision.
	item *item
	// refusal is what the server says today, if nothing shows that it will change its mind.
	refusal error
	// last is set under --partial: the object is tried again when all else is written.
	last bool
}

func writingOf(it *item) prerequisite { return prerequisite{name: it.Manifest().String(), item: it} }

func (it *item) await(ctx context.Context, prerequisite prerequisite) {
	it.prerequisite = prerequisite
	it.Await(ctx, prerequisite.name, prerequisite.refusal)
}

func (p *pass) itemsOf(tasks []*rollout.Task) []*item {
	items := make([]*item, len(tasks))
	for i, task := range tasks {
		items[i] = p.byID[task.ID]
	}
	return items
}

func (p *pass) isPending(it *item) bool {
	task := p.board.Task(it.id)
	return task != nil && task.IsPending()
}

func (p *pass) pending() []*item { return list.Where(p.items, p.isPending) }

func (p *pass) findings(items []*item) []rollout.Finding {
	found := make([]rollout.Finding, len(items))
	for i, it := range items {
		found[i] = p.finding(it)
	}
	return found
}

var changeOf = map[apply.Action]rollout.Change{
	apply.Reassign: rollout.OwnershipChange, apply.Update: rollout.ValueChange, apply.Create: rollout.Creation, apply.Recreate: rollout.Creation,
}

// finding tells the board what is known of an object.
func (p *pass) finding(it *item) rollout.Finding {
	f := rollout.Finding{ID: it.id, Manifest: it.Manifest(), Stage: it.stage, Seen: it.Seen(), Deployment: it.IsDeployment(), Change: changeOf[it.Planned()]}
	if it.IsEstimate() {
		f.Prerequisite = &rollout.Prerequisite{Last: it.prerequisite.last}
		if needed := it.prerequisite.item; needed != nil {
			f.Prerequisite.ID = needed.id
		}
	}
	if object.RunsOnce(it.id.GroupKind()) && it.LastEnded() != nil {
		f.Ended = it.LastEnded().UID
	}
	if !f.Deployment && !it.isHook {
		return f // The rest matters only for a deployment, and most objects are none.
	}
	f.Served = it.IsServed()
	f.Defined = p.snap.Defines(f.Manifest)
	f.Intact = it.IsIntact()
	f.IsPaused = it.IsPaused()
	f.NewManifest = f.Deployment && it.IsUndeployed()
	f.Circumstantial = it.Err() != nil && it.IsRefusedByCluster()
	switch err := it.Err(); {
	case err == nil:
	case errors.Is(err, decide.ErrDeleting), f.IsPaused && !it.invalid:
		f.Refusal = rollout.Excused
	case apierror.Is(err, apierror.Overloaded, apierror.WebhookDown):
		f.Refusal = rollout.Unanswered
	default:
		f.Refusal = rollout.Invalid
	}
	return f
}

// outcome tells the board what came of a step that has ended.
func (it *item) outcome() rollout.Outcome {
	switch it.Action() {
	case report.Skipped:
		return rollout.Outcome{Ending: rollout.Exempt, Result: rollout.Untried}
	case report.Drifted:
		return rollout.Outcome{Ending: rollout.LeftDrifted, Result: rollout.Untried}
	case report.Paused:
		return rollout.Outcome{Ending: rollout.LeftPaused, Result: rollout.Held}
	case report.Failed:
		return rollout.Outcome{Ending: rollout.Errored, Result: it.failure()}
	case report.Unchanged:
		if it.IsDeployment() && it.IsUndeployed() { // Its values match, but a pause or a gate has kept that from being recorded.
			return rollout.Outcome{Ending: rollout.Matched, Result: rollout.Held}
		}
		return rollout.Outcome{Ending: rollout.Matched, Result: rollout.Reached}
	}
	return rollout.Outcome{Ending: rollout.Applied, Result: rollout.Reached}
}

func (it *item) failure() rollout.Result {
	switch err := it.Err(); {
	case it.MayHaveWritten():
		return rollout.Unknown
	case it.WasDeleted():
		return rollout.Broken
	case apierror.MayPass(err), errors.Is(err, decide.ErrDeleting):
		return rollout.Deferred
	case it.IsIntact():
		return rollout.Intact
	}
	return rollout.Rejected
}
