package reconcile

import (
	"context"
	"maps"
	"runtime/debug"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/util/workqueue"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/engine"
	"github.com/trueup-gitops/trueup/internal/group"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/owner"
	"github.com/trueup-gitops/trueup/internal/pace"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/watch"
)

// daemon is one term of Run: the sets, their shared watches, and the queue of objects to look at.
type daemon struct {
	engine    *engine.Engine
	options   Options
	life      context.Context
	began     time.Time
	observers []owner.Observer
	index     index
	queue     workqueue.TypedRateLimitingInterface[correction]
	turns     turns
	// group is nil without a sets file. groupReport is the latest on that file and its source.
	group       *group.Group
	groupReport atomic.Pointer[report.Report]
	// freeing gives memory back once the deployments have ended.
	freeing   *time.Timer
	reporting sync.Mutex
	// serving counts the goroutines of the sets.
	serving sync.WaitGroup
	// statusDue says that a set may stand otherwise. statusPending is set until the first attempt to store that.
	statusDue     pace.Signal
	statusPending atomic.Bool

	mu       sync.RWMutex
	services map[string]*service
	watchers map[live.View]*watch.Watcher
	// unlisted has the fleets whose first sets are not yet known.
	unlisted map[fleet]bool
}

// fleet is as much of an owner.Fleet as a daemon needs.
type fleet interface {
	Serve(ctx context.Context, roster owner.Roster)
	Close()
}

// lead works until ctx ends, and returns when nothing writes any more.
func (r *Reconciler) lead(ctx context.Context, client *cluster.Client) {
	backoff := workqueue.NewTypedItemExponentialFailureRateLimiter[correction](250*time.Millisecond, 30*time.Second)
	d := &daemon{
		engine: r.newEngine(client), options: r.options, life: ctx, began: time.Now(), turns: newTurns(r.options.Sets.File != ""),
		queue: workqueue.NewTypedRateLimitingQueue(backoff), statusDue: pace.NewSignal(),
		services: map[string]*service{}, watchers: map[live.View]*watch.Watcher{}, unlisted: map[fleet]bool{},
	}
	defer d.engine.Events.Close()
	d.freeing = time.AfterFunc(time.Hour, debug.FreeOSMemory)
	defer d.freeing.Stop()
	var fleets []fleet
	for _, named := range r.options.fleets(client) {
		fleets = append(fleets, named)
	}
	if r.options.Sets.File != "" {
		d.group = r.options.group(d.engine, func(made report.Report) {
			d.groupReport.Store(&made)
			d.deliver(made)
		})
		fleets = append(fleets, d.group)
	}
	for _, fleet := range fleets {
		d.unlisted[fleet] = true
		if observer, ok := fleet.(owner.Observer); ok {
			d.observers = append(d.observers, observer)
		}
	}
	var workers sync.WaitGroup
	if r.options.Source == nil && !r.options.DryRun {
		d.statusPending.Store(true)
		workers.Go(d.keepStatus)
	}
	r.daemon.Store(d)
	defer r.daemon.Store(nil)
	workers.Go(d.dispatch)
	for _, fleet := range fleets {
		defer fleet.Close()
		workers.Go(func() { fleet.Serve(ctx, roster{d, fleet}) })
	}
	<-ctx.Done()
	d.queue.ShutDown()
	workers.Wait()
	d.serving.Wait()
	for _, watcher := range d.watchers {
		watcher.Wait()
	}
}

// roster is the daemon as one fleet sees it.
type roster struct {
	daemon *daemon
	fleet  fleet
}

func (r roster) Add(member owner.Set)    { r.daemon.add(member) }
func (r roster) Remove(member owner.Set) { r.daemon.remove(member) }
func (r roster) Listed()                 { r.daemon.listed(r.fleet) }

// add serves a set until it is removed or the term ends.
func (d *daemon) add(member owner.Set) {
	name := member.Identity().Name
	d.mu.Lock()
	defer d.mu.Unlock()
	s := d.newService(member)
	d.services[name] = s
	d.serving.Go(func() {
		s.serve()
		d.mu.RLock()
		defer d.mu.RUnlock()
		if successor := d.services[name]; successor == nil || successor == s {
			d.engine.Metrics.Forget(name)
		}
	})
}

// watcherOf returns the watcher that all sets of a view share. The caller holds mu.
func (d *daemon) watcherOf(view live.View) *watch.Watcher {
	if d.watchers[view] != nil {
		return d.watchers[view]
	}
	watcher := &watch.Watcher{Cluster: d.engine.Cluster, View: view, Judge: d.engine.Judge, Log: d.options.Logger}
	watcher.Changed = func(id object.ID, seen *live.Sighting, whole *unstructured.Unstructured) {
		d.changed(view, id, engine.Change{Seen: seen, Whole: whole})
	}
	watcher.HealthChanged = func(id object.ID, seen *live.Sighting, gone bool) {
		for _, s := range d.index.setsOf(id) {
			if s.set.Identity.View == view && s.set.AsOwn(seen) != nil {
				s.runner.HealthChanged(id, seen, gone)
			}
		}
	}
	d.watchers[view] = watcher
	return watcher
}

func (d *daemon) remove(member owner.Set) {
	name := member.Identity().Name
	d.mu.Lock()
	defer d.mu.Unlock()
	if s := d.services[name]; s != nil && s.set.Owner == member {
		if s.set.Sibling == nil { // A set of a group may only have a new entry. If it has left, its report says so.
			s.set.Log.Info("no longer guarded")
		}
		delete(d.services, name)
		s.stop()
		d.statusDue.Raise()
	}
}

func (d *daemon) listed(fleet fleet) {
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.unlisted, fleet)
	d.statusDue.Raise()
}

func (d *daemon) allServices() []*service {
	if d == nil {
		return nil
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	return slices.Collect(maps.Values(d.services))
}

// hasPassed reports whether all sets are known, and each has had its first pass.
func (d *daemon) hasPassed() bool {
	d.mu.RLock()
	defer d.mu.RUnlock()
	for _, s := range d.services {
		if !s.passed.Load() {
			return false
		}
	}
	return len(d.unlisted) == 0
}

// isReady reports whether the daemon has done all that comes with its start, and every watch is live that can be.
func (d *daemon) isReady() bool {
	unsynced := func(s *service) bool { return !s.watcher.Synced() }
	return d.hasPassed() && !d.statusPending.Load() && !slices.ContainsFunc(d.allServices(), unsynced) && d.engine.Cluster.Discovered()
}

func (d *daemon) deliver(made report.Report) {
	if d.options.OnReport != nil {
		d.reporting.Lock()
		defer d.reporting.Unlock()
		d.options.OnReport(d.options.publish(made))
	}
}
