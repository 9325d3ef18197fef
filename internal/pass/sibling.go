package pass

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/owner"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/rollout"
)

// This file has what a pass does only for a set of a group.

// findMoves takes those stale objects out of the pruning that another set wants.
func (p *pass) findMoves(ctx context.Context) {
	if p.set.Sibling == nil || !p.deploys || len(p.stale) == 0 {
		return
	}
	p.whereabouts = p.set.Sibling.Whereabouts(ctx, p.staleIDs())
	p.stale = list.Where(p.stale, func(record inventory.Record) bool { return p.whereabouts.Moving[record.ID] == "" })
	if p.whereabouts.Doubt != "" {
		p.nextAt = decide.Earliest(p.nextAt, time.Now().Add(p.set.Settings.Interval))
	}
}

func (p *pass) reportMoves() {
	for _, id := range slices.SortedFunc(maps.Keys(p.whereabouts.Moving), object.Compare) {
		ref, _ := p.set.Cluster.Ref(id, "") // A kind that is gone has no version.
		p.report.Add(report.Entry{ID: id, Version: ref.GVK.Version, Action: report.Skipped, Reason: "it moves to the set " + p.whereabouts.Moving[id]})
	}
}

// outcome is for a pass over the revision that was offered.
func (p *pass) outcome(ctx context.Context) owner.Outcome {
	if p.set.Sibling == nil || p.wasRefused() {
		return owner.Outcome{}
	}
	isRecorded := func(id object.ID) bool { _, recorded := p.set.Inventory.Get(id); return recorded }
	outcome := owner.Outcome{Deployed: p.board.Progress().Status == rollout.Complete && p.set.Inventory.Delivery().HeldCount == 0}
	if p.pinned.IsSet() {
		outcome = owner.Outcome{Pinned: outcome.Deployed || !p.pinned.Rollback.IsSet() || !p.deploys}
	}
	outcome.Tidy = !p.pinned.IsSet() && !slices.ContainsFunc(slices.AppendSeq(p.staleIDs(), maps.Keys(p.whereabouts.Moving)), isRecorded)
	if p.set.Settings.DryRun {
		outcome.Deployed = outcome.Deployed && !slices.ContainsFunc(p.items, func(it *item) bool { return it.IsDeployment() && it.Action().Applies() })
	}
	if p.set.Daemon != nil {
		return outcome // Its health is in the ledger.
	}
	for _, it := range list.Where(p.items, func(it *item) bool { return !it.isHook && it.Seen() != nil }) {
		p.learnClass(ctx, it.Seen().Health.Class)
		if p.circumstances.now(it.id, it.Seen().Health).IsUnready() {
			outcome.Unready = it.id.String()
			break
		}
	}
	return outcome
}

func (r *Runner) tellGroup(result Result) {
	outcome := result.outcome
	outcome.Waiting = result.Report.Waiting
	outcome.Fault = object.Few(result.Report.Causes())
	r.health.mu.Lock() // So that no older word of its health comes after this.
	defer r.health.mu.Unlock()
	if r.set.Daemon != nil && (outcome.Deployed || outcome.Pinned) {
		outcome.Unready = r.firstUnready()
	}
	r.set.Sibling.NotePass(outcome)
}
