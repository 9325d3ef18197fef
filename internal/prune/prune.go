// Package prune deletes the objects that have left a set's source, in the reverse order of their writing.
package prune

import (
	"context"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/trueup-gitops/trueup/internal/cascade"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/engine"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/rollout"
)

// Pruning is the removal of what one revision lacks.
type Pruning struct {
	Set  *engine.Set
	Snap *desired.Snapshot
	// Stale has the records of the objects that have left the source.
	Stale []inventory.Record
	// Wanted has the UIDs of the revision's objects, as some objects can be read under two API groups.
	Wanted map[types.UID]bool
	// PausedDeployment names an object whose live version may still use what its new manifest does not.
	PausedDeployment string
	// Unready has, for a generated object, the workloads that are not yet ready with its successor.
	Unready map[object.ID][]string
	// InUse is that of decide.Whereabouts.
	InUse []object.ID
	// Pinned is set if the set is rolled back or frozen.
	Pinned bool
	// Blockers outlasts the pruning.
	Blockers *cascade.Blockers
}

// Removal is what became of one object.
type Removal struct {
	// Entry has no action if the object was gone already.
	Entry report.Entry
	// PausedUntil is when the pause ends that keeps it.
	PausedUntil time.Time
	paused      bool

	record inventory.Record
	// deleted is set if the object is deleted, or in a dry run would be.
	deleted *unstructured.Unstructured
}

func (r *Removal) conclude(action report.Action, reason string) {
	r.Entry.Action = action
	r.Entry.Reason = reason
}

// Skip leaves every object, for this reason.
func (p *Pruning) Skip(reason string) []*Removal {
	removals := make([]*Removal, len(p.Stale))
	for i, record := range p.Stale {
		removals[i] = &Removal{record: record, Entry: p.entryFor(record.ID)}
		removals[i].conclude(report.Skipped, reason)
	}
	return removals
}

func (p *Pruning) entryFor(id object.ID) report.Entry {
	ref, _ := p.Set.Cluster.Ref(id, "") // A kind that is gone has no version.
	return report.Entry{ID: id, Version: ref.GVK.Version, Cause: report.CauseSource}
}

// ForgetGone drops the records of those objects that no longer exist.
func (p *Pruning) ForgetGone(ctx context.Context, removals []*Removal) {
	engine.Each(p.Set, "pruning", removals, func(r *Removal) {
		// Without an address its kind is unknown, and an old discovery does not prove that the kind is gone.
		if found, ref, err := p.Set.Cluster.Find(ctx, r.record.ID); err == nil && found == nil && ref.Plural != "" {
			p.forget(r.record.ID)
			r.conclude("", "")
		}
	})
}

// forget leaves the record to a run that has begun another revision meanwhile, as that revision may have the object.
func (p *Pruning) forget(id object.ID) {
	if !p.Set.Settings.DryRun && p.Snap.IsInForce(p.Set.Inventory.Revisions()) {
		p.Set.Inventory.Drop(id)
	}
}

// manyNamespaces is the number from which one list of a kind in the whole cluster is cheaper than one in each.
const manyNamespaces = 3

// Remove prunes round by round. After an error, the objects that it has not reached stay as they were concluded before.
func (p *Pruning) Remove(ctx context.Context, removals []*Removal) error {
	client := p.Set.Cluster
	if p.Set.Daemon != nil { // A kind that seems gone must really be gone.
		if err := client.Discover(ctx); err != nil {
			return err
		}
	}
	finder := &cascade.Finder{Cluster: client, Wanted: p.Snap.Catalog, Labelled: p.Set.Deployer.Labelled, Blockers: p.Blockers}
	var finalizing []*Removal
	for _, round := range rounds(removals) {
		p.awaitFinalizers(ctx, finalizing)
		if err := p.Set.CheckInForce(ctx, p.Snap); err != nil {
			return err
		}
		finder.ManyNamespaces = len(round) >= manyNamespaces && round[0].record.GroupKind() == object.Namespace
		engine.Each(p.Set, "pruning", round, func(r *Removal) { p.lockAndRemove(ctx, finder, r) })
		deleted := list.Where(round, func(r *Removal) bool { return r.deleted != nil })
		for _, r := range deleted {
			finder.NoteDeleted(r.deleted)
		}
		finalizing = list.Where(deleted, func(r *Removal) bool {
			return len(r.deleted.GetFinalizers()) > 0 && !p.Set.Settings.DryRun && !object.IsBuiltIn(r.record.Group)
		})
	}
	return nil
}

// rounds sorts the removals into those that may go together, first to last.
func rounds(removals []*Removal) [][]*Removal {
	compare := func(a, b *Removal) int { return rollout.ComparePruning(a.record, b.record) }
	var all [][]*Removal
	for _, r := range slices.SortedStableFunc(slices.Values(removals), compare) {
		if last := len(all) - 1; last >= 0 && compare(all[last][0], r) == 0 {
			all[last] = append(all[last], r)
		} else {
			all = append(all, []*Removal{r})
		}
	}
	return all
}

// finalizerGrace is how long an operator gets to finalize its objects before it may be pruned itself.
const finalizerGrace = 15 * time.Second

func (p *Pruning) awaitFinalizers(ctx context.Context, removals []*Removal) {
	deadline := time.Now().Add(min(finalizerGrace, cluster.TimeLeft(ctx)/2))
	engine.Each(p.Set, "pruning", removals, func(r *Removal) {
		for {
			if found, _, err := p.Set.Cluster.Find(ctx, r.record.ID); err == nil && found == nil {
				return
			}
			if time.Now().After(deadline) || cluster.Sleep(ctx, 200*time.Millisecond) != nil {
				r.Entry.Warnings = append(r.Entry.Warnings, fmt.Sprintf("it is still held by the finalizers %v", r.deleted.GetFinalizers()))
				return
			}
		}
	})
}
