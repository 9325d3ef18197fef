package pass

import (
	"context"
	"maps"
	"slices"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/watch"
)

// This file has the lists and watches by which a pass sees its objects.

// ownWatch is the watch of a single pass. It starts only if there is something to wait for.
type ownWatch struct {
	watcher   *watch.Watcher
	life      context.Context
	stop      context.CancelFunc
	manifests map[object.ID]*object.Manifest
}

// watchRuns starts a single pass's watch of the Jobs among these items, as a Job may be gone before it can be read.
func (p *pass) watchRuns(ctx context.Context, items []*item) {
	var runs []*object.Manifest
	for _, it := range list.Where(items, func(it *item) bool { return object.RunsOnce(it.id.GroupKind()) }) {
		runs = append(runs, it.Manifest())
	}
	if len(runs) > 0 && p.set.Daemon == nil && !p.set.Settings.DryRun {
		p.watchHealth(ctx, runs)
	}
}

// watchHealth has the kinds of these manifests watched too, and returns the watcher.
func (p *pass) watchHealth(ctx context.Context, manifests []*object.Manifest) *watch.Watcher {
	s := p.set
	if s.Daemon != nil {
		p.Watch(ctx, p.inForce.Snapshots()...) // Some kinds may be served only now.
		return s.Daemon.Watcher()
	}
	own := &p.ownWatch
	if own.watcher == nil {
		own.watcher = &watch.Watcher{Cluster: s.Cluster, View: s.Identity.View, Judge: s.Engine.Judge, Log: zap.NewNop()}
		own.watcher.HealthChanged = p.HealthChanged
		own.watcher.Changed = func(object.ID, *live.Sighting, *unstructured.Unstructured) {}
		own.life, own.stop = context.WithCancel(own.life)
		own.manifests = map[object.ID]*object.Manifest{}
	}
	for _, m := range manifests {
		own.manifests[m.ID] = m
	}
	own.watcher.Want(ctx, own.life, "", watch.KindsOf(s.Cluster.Kinds, slices.Collect(maps.Values(own.manifests))))
	return own.watcher
}

func (w *ownWatch) close() {
	if w.watcher != nil {
		w.stop()
		w.watcher.Wait()
	}
}

// manyReads is the number of objects of a kind from which a list is cheaper than reading each.
const manyReads = 50

// list finds the set's objects: in the watch cache, or else with a list for each kind.
func (p *pass) list(ctx context.Context) {
	s := p.set
	// A new set of a group lists nothing, as there may be a thousand of those. The dry runs show what exists.
	if s.Sibling != nil && s.Daemon == nil && s.Inventory.Revision() == "" {
		return
	}
	unwatched, toRead := map[cluster.Resource]bool{}, map[cluster.Resource]int{}
	manifests := make([]*object.Manifest, len(p.items))
	for i, it := range p.items {
		manifests[i] = it.Manifest()
		if s.Daemon == nil { // A daemon leaves that to its hourly check.
			it.DoubtMutation(ctx)
		}
		resource, err := s.Cluster.Resource(it.Manifest().GVK())
		switch {
		case err != nil:
		case !it.LookUp():
			unwatched[resource] = true
		case it.Seen() != nil && !it.isHook && it.NeedsPlan():
			toRead[resource]++
		}
	}
	kinds := watch.KindsOf(s.Cluster.Kinds, manifests)
	maps.DeleteFunc(kinds, func(resource cluster.Resource, _ []string) bool {
		return !unwatched[resource] && toRead[resource] < manyReads
	})
	watch.List(ctx, p.snap.Planner.Cluster, kinds, s.Identity.Selector, func(u *unstructured.Unstructured, listed cluster.Item) {
		if it := p.byID[object.IDOf(u)]; it != nil && it.Manifest().GVK() == u.GroupVersionKind() {
			it.Listed(u, listed)
		}
	})
}

// Watch has the daemon watch the kinds of these snapshots for the set, and no others.
func (r *Runner) Watch(ctx context.Context, snapshots ...*desired.Snapshot) {
	if r.set.Daemon == nil {
		return
	}
	var manifests []*object.Manifest
	for _, snap := range snapshots {
		manifests = append(manifests, snap.Manifests...)
	}
	r.set.Daemon.Watch(ctx, watch.KindsOf(r.set.Cluster.Kinds, manifests))
}
