package pass

import (
	"cmp"
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/trueup-gitops/trueup/internal/cascade"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/prune"
	"github.com/trueup-gitops/trueup/internal/rollout"
)

func (p *pass) newPruning() *prune.Pruning {
	pruning := &prune.Pruning{Set: p.set, Snap: p.snap, Stale: p.stale, Wanted: map[types.UID]bool{}, InUse: p.whereabouts.InUse, Blockers: p.blockers}
	pruning.Pinned = p.pinned.IsSet()
	for _, it := range p.items {
		if it.Seen() != nil {
			pruning.Wanted[it.Seen().UID] = true
		}
		if task := p.board.Task(it.id); task.Deployment && task.State == rollout.Paused {
			pruning.PausedDeployment = it.Manifest().String()
		}
	}
	return pruning
}

func (p *pass) checkPruning(ctx context.Context) error {
	if len(p.stale) == 0 {
		return nil
	}
	return p.newPruning().Check(ctx, p.board.Size(p.set.Inventory))
}

// prune deals with what has left the source. With a reason it deletes nothing.
// unproven has the objects that were written, and not waited for.
func (p *pass) prune(ctx context.Context, unproven []*item, reason string) (results rollout.Results) {
	if len(p.stale) == 0 {
		return results
	}
	if p.checkedStale != p.snap.Identity {
		p.blockers = &cascade.Blockers{}
	}
	reason = cmp.Or(reason, p.whereabouts.Doubt)
	generations := p.staleGenerations()
	p.findPredecessors(ctx, generations)
	pruning := p.newPruning()
	removals := pruning.Skip(cmp.Or(reason, rollout.AwaitsCleanPass))
	switch {
	case reason == "":
		pruning.Unready = p.unreadyUsers(ctx, generations, unproven)
		results.Err = pruning.Remove(ctx, removals)
	case !p.set.Settings.Prune && p.checkedStale != p.snap.Identity:
		pruning.ForgetGone(ctx, removals)
	}
	p.checkedStale = p.snap.Identity
	for _, removal := range removals {
		p.nextAt = decide.Earliest(p.nextAt, removal.PausedUntil)
		if removal.Entry.Action != "" {
			p.pruned = append(p.pruned, removal.Entry)
		}
	}
	results.Unpruned = slices.ContainsFunc(p.stale, func(record inventory.Record) bool {
		_, recorded := p.set.Inventory.Get(record.ID)
		return recorded
	})
	return results
}
