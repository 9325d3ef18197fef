package pass

import (
	"context"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/engine"
	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/rollout"
)

// Kustomize gives a generated ConfigMap or Secret a new name for each change. The old names are its generations.

// generations has, for each generated object of the revision, its earlier generations that have yet to be pruned.
type generations map[*item][]inventory.Record

// predecessor is the generation that a new object replaces.
type predecessor struct {
	object *unstructured.Unstructured
	hidden object.Secrecy
}

func (p *pass) staleGenerations() generations {
	byStem := map[object.ID][]inventory.Record{}
	for _, record := range p.stale {
		if stem, generated := object.Stem(record.ID); generated {
			byStem[stem] = append(byStem[stem], record)
		}
	}
	if len(byStem) == 0 {
		return nil
	}
	found := generations{}
	for _, it := range p.items {
		if stem, generated := object.Stem(it.id); generated && len(byStem[stem]) > 0 {
			found[it] = byStem[stem]
		}
	}
	return found
}

// findPredecessors reads the latest generation before each one that was created, so that the report can compare them.
func (p *pass) findPredecessors(ctx context.Context, all generations) {
	created := list.Where(slices.Collect(maps.Keys(all)), func(it *item) bool { return it.Action() == report.Created })
	engine.EachObject(p.set, "planning", created, func(it *item) {
		latest := predecessor{hidden: it.Manifest().Secrecy}
		for _, record := range all[it] {
			found, _, _ := p.set.Cluster.Find(ctx, record.ID) // Pruning reports what cannot be read.
			if found != nil && (latest.object == nil || latest.object.GetCreationTimestamp().Time.Before(found.GetCreationTimestamp().Time)) {
				latest.object = found
			}
			latest.hidden = latest.hidden.Or(record.Secrecy)
		}
		it.predecessor = latest
	})
}

// unreadyUsers returns, for each old generation, the workloads that are not yet ready with its successor.
// Their old Pods cannot restart without it, nor can their rollout be undone. A daemon makes a pass once they are ready.
func (p *pass) unreadyUsers(ctx context.Context, all generations, unproven []*item) map[object.ID][]string {
	if len(all) == 0 {
		return nil
	}
	workloads := map[string][]*item{}
	for _, it := range list.Where(p.items, func(it *item) bool { return !it.isHook && object.ReplacesPods(it.id.GroupKind()) }) {
		workloads[it.id.Namespace] = append(workloads[it.id.Namespace], it)
	}
	users := map[*item][]object.ID{}
	for successor, records := range all {
		for _, it := range workloads[successor.id.Namespace] {
			for _, record := range records {
				if it.Manifest().Mentions(successor.id.Name) {
					users[it] = append(users[it], record.ID)
				}
			}
		}
	}
	unready := map[object.ID][]string{}
	var awaited []object.ID
	for _, it := range list.Where(p.items, func(it *item) bool { return users[it] != nil }) {
		if slices.Contains(unproven, it) || !p.isReady(ctx, it) {
			awaited = append(awaited, it.id)
			for _, id := range users[it] {
				unready[id] = append(unready[id], it.id.String())
			}
		}
	}
	if len(awaited) > 0 && p.set.Daemon != nil && !p.set.Settings.DryRun {
		p.passWhenReady(ctx, awaited)
	}
	return unready
}

// isReady reads a workload, unless it has just passed a gate. One that cannot be read is not ready.
func (p *pass) isReady(ctx context.Context, it *item) bool {
	if p.board.Task(it.id).State == rollout.Ready {
		return true
	}
	return it.Read(ctx) == nil && (it.Seen() == nil || it.Seen().Health.State == health.Ready)
}
