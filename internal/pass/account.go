package pass

import (
	"cmp"
	"context"
	"time"

	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/rollout"
)

// This file notes in the inventory what status is to say of a pass.

// maxHeldReason bounds why an object is held back, which may be a server's error.
const maxHeldReason = 300

// manyChanges is how many of a deploy's changes are held at once, of which the history keeps only a few.
const manyChanges = 1000

// noteDelivery notes which objects the revision has yet to reach. A single pass that is about to wait says for what.
func (p *pass) noteDelivery(waitsFor string) {
	s := p.set
	if !p.deploys || s.Settings.DryRun {
		return
	}
	var held []inventory.Held
	hold := func(id object.ID, reason string) {
		held = append(held, inventory.Held{ID: id, Reason: redact.Shorten(reason, maxHeldReason), Rank: p.revision.Order.RankOf(id)})
	}
	for _, it := range list.Where(p.items, func(it *item) bool { return it.IsDeployment() && !it.isHook }) {
		switch task := p.board.Task(it.id); {
		case task.State == rollout.Paused && it.Seen() != nil && len(it.Entry().Fields) == 0: // It has the revision's values.
		case task.State == rollout.Withheld, task.State == rollout.Paused, task.State == rollout.Failed:
			entry := it.Entry()
			hold(it.id, cmp.Or(entry.Shareable, entry.Reason))
		case task.IsPending() && task.HasWork():
			hold(it.id, waitsFor)
		}
	}
	for _, entry := range p.pruned {
		switch entry.Action {
		case report.Deleted:
			p.changedAt = time.Now()
		case report.Paused:
			hold(entry.ID, "it is to be pruned, and "+entry.Reason)
		}
	}
	s.Inventory.NoteDelivery(p.snap.Revision, p.snap.Identity, held, p.changedAt.UTC().Truncate(time.Second))
	// A run without rules that only looks, as CI may beside a daemon, leaves the daemon's.
	if s.Engine.HealthRules.Value() != nil || !p.changedAt.IsZero() {
		s.Inventory.SetHealthRules(health.SpecsOf(p.rules))
	}
}

// noteDeploy puts the pass in the set's history, as far as it has come. It returns the deploy if that has just become complete.
func (p *pass) noteDeploy(ctx context.Context) *inventory.Deploy {
	if !p.deploys || p.set.Settings.DryRun {
		return nil
	}
	deploy := inventory.Deploy{Revision: p.snap.Revision, Result: inventory.Complete, Objects: map[string]int{}}
	deploy.Time = time.Now().UTC().Truncate(time.Millisecond)
	deploy.Authorship = p.snap.Authorship
	deploy.Rendering = p.snap.Rendering()
	deploy.Restored = p.pinned.Rollback.IsSet()
	counts := map[report.Action]int{}
	for _, entry := range p.pruned {
		counts[entry.Action]++
		if entry.Action == report.Deleted {
			deploy.Changes = append(deploy.Changes, inventory.Change{ID: entry.ID, Action: string(entry.Action)})
		}
	}
	for _, it := range list.Where(p.items, (*item).IsDeployment) {
		counts[it.Action()]++
		if it.Action().Applies() {
			change := inventory.Change{ID: it.Manifest().ID, Action: string(it.Action()), Hook: it.isHook}
			change.FormerImages, change.Images = it.Entry().Images()
			deploy.Changes = append(deploy.Changes, change)
		}
		if len(deploy.Changes) > manyChanges {
			deploy.Changes = inventory.MostTelling(deploy.Changes)
		}
	}
	deploy.Changes = inventory.MostTelling(deploy.Changes)
	for action, count := range counts {
		if (action.Applies() || action == report.Deleted) && count > p.counted[action] {
			deploy.Objects[string(action)] = count - p.counted[action]
		}
	}
	p.counted = counts
	switch {
	case counts[report.Failed] > 0 || (p.board.GateFailed() && p.board.RollsOut()):
		deploy.Result = inventory.Failed
		deploy.Failure = p.firstFailure()
	case counts[report.Paused] > 0 || p.board.Progress().Status != rollout.Complete:
		deploy.Result = inventory.Waiting
	}
	// A single pass notes how the last deploy fared only now, so that one with nothing to do writes nothing.
	if last := p.set.Inventory.LastDeploy(); len(deploy.Objects) > 0 && last.Result == inventory.Complete {
		p.set.Inventory.NoteReadiness(p.readinessOf(ctx, p.unreadyBefore))
	}
	deploy, news := p.set.Inventory.NoteDeploy(deploy)
	switch {
	case !news, p.board.Progress().Status == rollout.Writing:
		return nil
	case len(p.unready) > 0:
		p.set.Inventory.NoteReadiness(inventory.NotReady)
	case len(p.unreadyHealth()) == 0 && time.Now().After(p.circumstances.grownUpAt()), p.set.Settings.Wait:
		p.set.Inventory.NoteReadiness(inventory.BecameReady)
	}
	if deploy.Result != inventory.Complete {
		return nil
	}
	return &deploy
}

// firstFailure says why the pass has failed, without values.
func (p *pass) firstFailure() string {
	for _, it := range list.Where(p.items, func(it *item) bool { return it.Action() == report.Failed }) {
		return it.id.String() + ": " + it.Entry().Shareable
	}
	for _, entry := range list.Where(p.pruned, func(entry report.Entry) bool { return entry.Action == report.Failed }) {
		return entry.String() + ": " + report.Shareable(entry.Reason, nil)
	}
	for _, message := range p.unready {
		return report.Shareable(message, nil)
	}
	return ""
}

// unreadyHealth leaves out hooks, and objects that do not exist.
func (p *pass) unreadyHealth() (unready []health.Health) {
	for _, it := range p.items {
		if !it.isHook && it.Seen() != nil && it.Seen().Health.IsUnready() {
			unready = append(unready, it.Seen().Health)
		}
	}
	return unready
}

func (p *pass) readinessOf(ctx context.Context, unready []health.Health) inventory.Readiness {
	for _, h := range unready {
		p.learnClass(ctx, h.Class)
		if p.circumstances.lasting(h).IsUnready() {
			return inventory.NotReady
		}
	}
	return inventory.BecameReady
}
