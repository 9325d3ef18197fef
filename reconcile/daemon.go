package reconcile

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/client-go/util/workqueue"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/flux"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
)

// daemon is one term of Run: the sets, their shared watches, and the queue of objects to look at.
type daemon struct {
	*engine
	life    context.Context
	watcher *live.Watcher
	queue   workqueue.TypedRateLimitingInterface[task]
	// listed is set once the first sets are known.
	listed atomic.Bool
	// passSlots bounds the sets that make a pass at once.
	passSlots chan struct{}
	reporting sync.Mutex

	mu   sync.RWMutex
	sets map[string]*set
	// holds has the objects that trueup holds Flux back from, with their Kustomizations.
	holds map[object.ID]string
	// serving counts the goroutines of the sets.
	serving sync.WaitGroup
}

type task struct {
	set *set
	id  object.ID
}

// lead works until ctx ends, and returns when nothing writes any more.
func (r *Reconciler) lead(ctx context.Context, client *cluster.Client) {
	e := r.newEngine(client)
	defer e.events.Close()
	d := &daemon{
		engine: e, life: ctx, sets: map[string]*set{}, holds: map[object.ID]string{}, passSlots: make(chan struct{}, parallelSets),
		queue: workqueue.NewTypedRateLimitingQueue(workqueue.NewTypedItemExponentialFailureRateLimiter[task](250*time.Millisecond, 30*time.Second)),
	}
	d.watcher = &live.Watcher{Cluster: client, Selector: sourceSelector(r.options), Self: r.options.FieldManager, Log: r.options.Logger, Changed: d.changed}
	if r.options.Flux.enabled() {
		d.watcher.Selector, d.watcher.Self = r.options.Flux.objectSelector(), flux.Manager
	}
	e.daemon = d
	r.daemon.Store(d)
	defer r.daemon.Store(nil)

	var workers sync.WaitGroup
	for range r.options.Concurrency {
		workers.Go(d.work)
	}
	if r.options.Source != nil {
		d.start(e.newSourceSet())
		d.listed.Store(true)
	} else {
		d.followKustomizations(ctx)
	}
	<-ctx.Done()
	d.queue.ShutDown()
	workers.Wait()
	d.serving.Wait()
	d.watcher.Wait()
}

// start runs a set until it is stopped or the term ends.
func (d *daemon) start(s *set) {
	s.life, s.stop = context.WithCancel(d.life)
	s.triggered, s.unsaved = make(chan struct{}, 1), make(chan time.Duration, 1)
	d.mu.Lock()
	d.sets[s.name] = s
	d.mu.Unlock()
	d.serving.Go(func() {
		s.serve()
		d.mu.RLock()
		defer d.mu.RUnlock()
		if successor := d.sets[s.name]; successor == nil || successor == s {
			d.metrics.Forget(s.name)
		}
	})
}

func (d *daemon) remove(s *set) {
	d.mu.Lock()
	delete(d.sets, s.name)
	d.mu.Unlock()
	s.stop()
}

func (d *daemon) allSets() []*set {
	if d == nil {
		return nil
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.Collect(maps.Values(d.sets))
}

func (d *daemon) settled() bool {
	return d.listed.Load() && d.cluster.Discovered() && !slices.ContainsFunc(d.allSets(), func(s *set) bool { return !s.passed.Load() }) && d.watcher.Settled()
}

// changed queues an object that the watch saw change.
func (d *daemon) changed(id object.ID, seen *live.Sighting) {
	if d.options.Flux.enabled() {
		d.noteHold(id, seen)
	}
	for _, s := range d.allSets() {
		snap := s.inForce.Load()
		if _, recorded := s.inventory.Get(id); snap == nil || (snap.byID[id] == nil && !recorded) {
			continue
		}
		// Noted here, because the object may be deleted before a worker reads it.
		if seen != nil && seen.Annotations[object.PauseKey] != "" {
			s.rememberPause(id, s.ownPause(id, seen))
		}
		s.track(id).events.Add(1)
		d.queue.Add(task{s, id})
	}
}

func (d *daemon) work() {
	for {
		next, shutDown := d.queue.Get()
		if shutDown {
			return
		}
		if next.set.life.Err() == nil && next.set.correct(next.id) {
			d.queue.AddRateLimited(next)
		} else {
			d.queue.Forget(next)
		}
		d.queue.Done(next)
	}
}

func (d *daemon) publish(report Report) {
	if d.options.OnReport != nil {
		d.reporting.Lock()
		defer d.reporting.Unlock()
		d.options.OnReport(report)
	}
}
