// Package watch lists and watches the objects of sets, and keeps a live.Sighting of each.
package watch

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Kinds says in which namespaces a set has objects of each kind.
type Kinds map[cluster.Resource][]string

// Watcher keeps a Sighting of every object in one View, for the kinds that any set wants.
// It watches a kind across the cluster, or where that is forbidden, namespace by namespace.
type Watcher struct {
	Cluster *cluster.Client
	View    live.View
	Judge   *health.Judge
	Log     *zap.Logger
	// Changed is called when an object appears, goes, or changes in more than its status. It must not block.
	// The Sighting is nil if the object is gone. The whole object is given only if it was seen before.
	Changed func(id object.ID, seen *live.Sighting, whole *unstructured.Unstructured)
	// HealthChanged is called when an object appears or its health changes, and when it is gone, with how it was last.
	// It must not block.
	HealthChanged func(id object.ID, seen *live.Sighting, gone bool)

	epoch   atomic.Int64
	running sync.WaitGroup
	mu      sync.RWMutex
	wanted  map[string]Kinds
	// demand counts the sets that want each kind in each namespace.
	demand  map[cluster.Resource]map[string]int
	streams map[scope]*stream
}

type scope struct {
	resource  cluster.Resource
	namespace string
}

type stream struct {
	stop context.CancelFunc
	// tried is closed once the first attempt to list and watch has ended, either way.
	tried chan struct{}

	// The rest is guarded by the Watcher's mu.
	live, refused bool
	// relist ends the current list and watch, and another begins.
	relist context.CancelFunc
	// synced is set unless the stream has failed for a reason that may pass.
	synced  bool
	objects map[object.ID]*live.Sighting
}

// Want replaces the kinds that a set needs. The watches last as long as life, and Want returns once each has been
// tried or ctx ends.
func (w *Watcher) Want(ctx, life context.Context, set string, kinds Kinds) {
	w.mu.Lock()
	if w.wanted == nil {
		w.wanted = map[string]Kinds{}
		w.streams = map[scope]*stream{}
		w.demand = map[cluster.Resource]map[string]int{}
	}
	w.count(kinds, 1)
	w.count(w.wanted[set], -1)
	w.wanted[set] = kinds
	if len(kinds) == 0 {
		delete(w.wanted, set)
	}
	w.mu.Unlock()
	// The second round starts the namespaced watches for kinds that the first found forbidden.
	for range 2 {
		for _, s := range w.arrange(life, kinds) {
			select {
			case <-s.tried:
			case <-ctx.Done():
				return
			}
		}
	}
}

// count is called with the lock held.
func (w *Watcher) count(kinds Kinds, change int) {
	for resource, namespaces := range kinds {
		if w.demand[resource] == nil {
			w.demand[resource] = map[string]int{}
		}
		sets := w.demand[resource]
		for _, namespace := range namespaces {
			sets[namespace] += change
			if sets[namespace] == 0 {
				delete(sets, namespace)
			}
		}
		if len(sets) == 0 {
			delete(w.demand, resource)
		}
	}
}

// arrange starts and stops streams to fit all that is wanted, and returns those that serve kinds.
func (w *Watcher) arrange(life context.Context, kinds Kinds) []*stream {
	w.mu.Lock()
	defer w.mu.Unlock()
	needed := map[scope]bool{}
	for resource, namespaces := range w.demand {
		everywhere := scope{resource: resource}
		needed[everywhere] = true
		if s := w.streams[everywhere]; s != nil && s.refused {
			for namespace := range namespaces {
				needed[scope{resource, namespace}] = true
			}
		}
	}
	for at, s := range w.streams {
		if !needed[at] {
			s.stop()
			delete(w.streams, at)
		}
	}
	var serving []*stream
	for at := range needed {
		if w.streams[at] == nil {
			w.streams[at] = w.start(life, at)
		}
		if _, ok := kinds[at.resource]; ok {
			serving = append(serving, w.streams[at])
		}
	}
	return serving
}

func (w *Watcher) start(life context.Context, at scope) *stream {
	ctx, stop := context.WithCancel(life)
	s := &stream{stop: stop, tried: make(chan struct{}), objects: map[object.ID]*live.Sighting{}}
	markTried := sync.OnceFunc(func() { close(s.tried) })
	var listed map[object.ID]bool
	follower := cluster.Follower{
		Listing: func() {
			listed = map[object.ID]bool{}
			w.epoch.Add(1)
		},
		Changed: func(u *unstructured.Unstructured, deleted bool) {
			id := object.IDOf(u)
			if listed != nil {
				listed[id] = true
			}
			if deleted {
				w.forget(s, id, live.SightWith(w.Judge, u, w.View))
			} else {
				w.record(s, id, u)
			}
		},
		Live: func(err error) {
			if err == nil && listed != nil {
				w.forgetUnlisted(s, listed)
			}
			listed = nil
			w.setLive(s, at, err)
			markTried()
		},
	}
	w.running.Go(func() {
		defer markTried()
		for ctx.Err() == nil {
			round, relist := context.WithCancel(ctx)
			w.mu.Lock()
			s.relist = relist
			w.mu.Unlock()
			w.Cluster.Follow(round, cluster.Query{Ref: cluster.Ref{Resource: at.resource, Namespace: at.namespace}, Labels: w.View.Selector}, follower)
		}
	})
	return s
}

// Rejudge lists the kinds of these objects again, as their health rules have changed and no whole object is kept.
func (w *Watcher) Rejudge(ids []object.ID) {
	if len(ids) == 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, s := range w.streams {
		if slices.ContainsFunc(ids, func(id object.ID) bool { return s.objects[id] != nil }) {
			s.live = false
			s.relist()
		}
	}
}

func (w *Watcher) record(s *stream, id object.ID, u *unstructured.Unstructured) {
	now := live.SightWith(w.Judge, u, w.View)
	w.mu.Lock()
	before := s.objects[id]
	s.objects[id] = now
	w.mu.Unlock()
	isNew := before == nil || before.UID != now.UID
	if isNew {
		w.Changed(id, now, nil)
	} else if before.State != now.State {
		w.Changed(id, now, u)
	}
	if isNew || before.Health != now.Health {
		w.HealthChanged(id, now, false)
	}
}

func (w *Watcher) forget(s *stream, id object.ID, last *live.Sighting) {
	w.HealthChanged(id, last, true) // First, so that whoever misses the object finds how it ended.
	w.mu.Lock()
	delete(s.objects, id)
	w.mu.Unlock()
	w.Changed(id, nil, nil)
}

// forgetUnlisted drops the objects that were deleted while the watch was down.
func (w *Watcher) forgetUnlisted(s *stream, listed map[object.ID]bool) {
	w.mu.RLock()
	gone := maps.Clone(s.objects)
	w.mu.RUnlock()
	for id, last := range gone {
		if !listed[id] {
			w.forget(s, id, last)
		}
	}
}

func (w *Watcher) setLive(s *stream, at scope, err error) {
	refused := apierrors.IsForbidden(err) || apierrors.IsMethodNotSupported(err)
	w.mu.Lock()
	wasLive, wasRefused := s.live, s.refused
	s.live = err == nil
	s.refused = refused
	s.synced = err == nil || refused || apierrors.IsNotFound(err)
	w.mu.Unlock()
	log := w.Log.With(zap.String("kind", at.resource.GVK.Kind), zap.String("namespace", at.namespace), zap.Error(err))
	switch {
	case refused && !wasRefused && (at.namespace != "" || !at.resource.Namespaced):
		log.Warn("watching is forbidden; drift in this kind is found only at each interval")
	case err != nil && wasLive:
		log.Debug("watch ended; listing again")
	}
}

// Lookup returns the latest Sighting, which is nil if no such object matches the selector.
// watched is false if no live watch covers the object.
func (w *Watcher) Lookup(resource cluster.Resource, id object.ID) (sighting *live.Sighting, watched bool) {
	w.mu.RLock()
	defer w.mu.RUnlock()
	for _, namespace := range []string{"", id.Namespace} {
		if s := w.streams[scope{resource, namespace}]; s != nil && s.live {
			return s.objects[id], true
		}
	}
	return nil, false
}

// Epoch changes with each list. Across one, resourceVersions may have fallen, as they do when etcd is restored.
func (w *Watcher) Epoch() int64 { return w.epoch.Load() }

// Covers reports whether no watch is refused, so that nothing needs polling.
func (w *Watcher) Covers() bool {
	w.mu.RLock()
	defer w.mu.RUnlock()
	for at, s := range w.streams {
		if s.refused && (at.namespace != "" || !at.resource.Namespaced) {
			return false
		}
	}
	return true
}

// Synced reports whether every watch is live that can be.
func (w *Watcher) Synced() bool {
	w.mu.RLock()
	defer w.mu.RUnlock()
	for _, s := range w.streams {
		if !s.synced {
			return false
		}
	}
	return true
}

// Wait returns once every watch has ended.
func (w *Watcher) Wait() { w.running.Wait() }
