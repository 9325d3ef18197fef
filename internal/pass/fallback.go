package pass

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"go.uber.org/zap"

	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/rollout"
)

// fallBack goes on with the revision in force when the newest cannot be had, or the cluster refuses it.
func (r *Runner) fallBack(failed Result, refused *desired.Snapshot, request Request) Result {
	s := r.set
	// A source that hung has used up the pass's time.
	ctx, cancel := context.WithTimeout(s.Daemon.Life(), s.Settings.Timeout)
	defer cancel()
	stored := s.Inventory.Revisions()
	snap := r.lastGood(ctx, stored, refused)
	if snap == nil {
		return failed
	}
	var p *pass
	var result Result
	// A pass over what a rollback has restored would now run its hooks, and prune what that has spared.
	if !snap.Is(refused) && isStored(snap, stored) && !rollout.StandsHalfway(stored) && !stored.Restored {
		p = r.passOver(snap, inventory.Pin{}, request)
		result = p.run(ctx)
	}
	if p == nil || p.wasRefused() {
		failed.Report.Errors = append(failed.Report.Errors, result.Report.Errors...)
		p = r.passGuarding(r.withEarlier(ctx, r.succeed(snap)), inventory.Pin{}, request)
		result = p.run(ctx)
	}
	guarded := &result.Report
	if behind := len(list.Where(p.items, (*item).IsBehind)); behind > 0 {
		warning := fmt.Sprintf("revision %s is only partly deployed: %d objects are still guarded at the revision before it", snap.Revision, behind)
		guarded.Warnings = append(guarded.Warnings, warning)
	}
	guarded.Overlay(failed.Report, p.actionOn)
	guarded.Revision = cmp.Or(stored.Revision, snap.Revision)
	if newest := failed.Report.Revision; newest != "" && newest != guarded.Revision {
		guarded.Warnings = append(guarded.Warnings, fmt.Sprintf("revision %s is not applied; %s stays in force", newest, guarded.Revision))
	}
	return result
}

// actionOn takes a nil pass for one that has done nothing.
func (p *pass) actionOn(id object.ID) report.Action {
	if p != nil && p.byID[id] != nil {
		return p.byID[id].Action()
	}
	if p != nil && p.kept[id] != "" {
		return report.Unchanged
	}
	return ""
}

// lastGood returns the snapshot of the revision in force, or else the nearest to it that can be had, or nil.
func (r *Runner) lastGood(ctx context.Context, stored inventory.Revisions, refused *desired.Snapshot) *desired.Snapshot {
	target := r.set.Target()
	switch {
	case isStored(refused, stored):
		return refused
	case stored.Revision == "" || isStored(target, stored):
		return target
	}
	ctx, cancel := withHalfTheTime(ctx)
	defer cancel()
	if stored.Recipe.Digest != "" {
		if snap, err := r.set.Deployer.Recall(ctx, stored.Rendering()); err == nil {
			return snap
		}
	}
	// The manifests that a refused revision did not change are still the ones in force.
	return cmp.Or(r.revisit(ctx, stored.Revision), target, refused)
}

// withHalfTheTime is for fetching an earlier revision. If the source hangs, there must be time left to guard.
func withHalfTheTime(ctx context.Context) (context.Context, context.CancelFunc) {
	if deadline, limited := ctx.Deadline(); limited {
		return context.WithTimeout(ctx, time.Until(deadline)/2)
	}
	return context.WithCancel(ctx)
}

// isStored reports whether snap, which may be nil, is the revision in force and comes from the same path.
func isStored(snap *desired.Snapshot, stored inventory.Revisions) bool {
	return snap.IsInForce(stored) && (stored.Path == "" || snap.Origin.Path == stored.Path)
}

// revisit returns the snapshot of an earlier revision, or nil if it cannot be had.
func (r *Runner) revisit(ctx context.Context, revision string) *desired.Snapshot {
	snap, err := r.set.Deployer.Revisit(ctx, revision)
	if err != nil {
		r.set.Log.Warn("cannot get the last good revision again", zap.String("revision", revision), zap.Error(err))
	}
	return snap
}

// withEarlier adds the last revision that was applied in full, if objects still stand at it and it is not at hand.
func (r *Runner) withEarlier(ctx context.Context, inForce *desired.InForce) *desired.InForce {
	earlier := r.set.Inventory.Revisions().Earlier
	if earlier == "" || earlier == r.revisited {
		return inForce
	}
	records := r.set.Inventory.Where(inForce.Lacks)
	if len(records) == 0 {
		return inForce
	}
	ctx, cancel := withHalfTheTime(ctx)
	defer cancel()
	snap := r.revisit(ctx, earlier)
	if snap == nil {
		return inForce
	}
	r.revisited = earlier
	return inForce.With(records, snap)
}
