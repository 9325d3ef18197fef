package reconcile

import (
	"context"
	"sync"

	"go.uber.org/zap"

	"github.com/trueup-gitops/trueup/internal/engine"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/pace"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/report"
)

// correction is one object to look at.
type correction struct {
	service *service
	id      object.ID
}

// changed queues an object that a watch saw change.
func (d *daemon) changed(view live.View, id object.ID, change engine.Change) {
	for _, observer := range d.observers {
		observer.Saw(view, id, change.Seen)
	}
	for _, s := range d.index.setsOf(id) {
		if s.set.Identity.View != view {
			continue
		}
		if s.set.AsOwn(change.Seen) == nil {
			s.set.Saw(id, engine.Change{})
		} else {
			s.set.Saw(id, change)
		}
		d.queue.Add(correction{s, id})
	}
}

// dispatch has the queued objects corrected until the queue is shut down.
func (d *daemon) dispatch() {
	slots := pace.NewSlots(d.options.Concurrency)
	var running sync.WaitGroup
	defer running.Wait()
	for {
		next, shutDown := d.queue.Get()
		if shutDown {
			return
		}
		running.Add(1)
		lane := pace.Lane{Set: next.service.set.Identity.Name, Namespace: next.id.Namespace, Kind: next.id.Kind}
		slots.Go(next.service.life, lane, func(ctx context.Context) {
			defer running.Done()
			d.engine.Corrections.Do(func() { d.work(ctx, next) })
		})
	}
}

func (d *daemon) work(ctx context.Context, next correction) {
	defer d.queue.Done(next)
	if ctx.Err() != nil {
		return
	}
	again := next.service.correct(ctx, next.id)
	next.service.LookAgain(next.id, again.At)
	if again.WithBackoff {
		d.queue.AddRateLimited(next)
	} else {
		d.queue.Forget(next)
	}
}

// correct handles one object, and amends the set's report. A panic in that is this object's error.
func (s *service) correct(ctx context.Context, id object.ID) (again engine.Again) {
	var entry *report.Entry
	if crash := pace.Catch(func() { entry, again = s.set.Correct(ctx, id) }); crash != nil {
		ref, _ := s.set.Cluster.Ref(id, "") // A kind that is gone has no version.
		entry = &report.Entry{ID: id, Version: ref.GVK.Version, Action: report.Failed, Reason: crash.Error()}
		again.WithBackoff = true
		s.set.Log.Error(redact.Printable(entry.Failure()), zap.ByteString("stack", crash.Stack))
	}
	if entry != nil {
		s.count(s.latest.Amend(*entry))
		s.daemon.statusDue.Raise()
	}
	return again
}
