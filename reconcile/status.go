package reconcile

import (
	"context"
	"time"

	"go.uber.org/zap"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/guarded"
)

const (
	// statusInterval is the least time between two writes of the status, and statusTimeout the longest that one may take.
	statusInterval, statusTimeout = time.Second, 5 * time.Second
	// longRun is how long Flux or Helm may be at work before the status says so. Shorter runs would only cause writes.
	longRun = time.Minute
)

// keepStatus stores how the guarded sets stand whenever that has changed, until the term ends.
func (d *daemon) keepStatus() {
	o := d.options
	store := &guarded.Store{Cluster: d.engine.Cluster, Namespace: o.Namespace, Name: o.Name}
	if o.LeaderElection {
		store.Lease = o.leaseName()
	}
	within := func(do func(context.Context)) {
		ctx, cancel := context.WithTimeout(d.life, statusTimeout)
		defer cancel()
		do(ctx)
	}
	within(store.Load)
	warned := false
	d.statusDue.Each(d.life, func() {
		if d.statusPending.Load() && !d.hasPassed() {
			return
		}
		within(func(ctx context.Context) {
			if err := store.Save(ctx, d.guardedSets(store)); err != nil && !warned && d.life.Err() == nil {
				o.Logger.Warn("trueup status will not show how the guarded sets stand; guarding goes on", zap.Error(err))
				warned = true
			}
		})
		d.statusPending.Store(false)
		_ = cluster.Sleep(d.life, statusInterval) // Each ends with the term.
	})
}

func (d *daemon) guardedSets(store *guarded.Store) (sets []guarded.Set) {
	for _, s := range d.allServices() {
		latest, reported := s.latest.Report(nil)
		last, known := store.Last(s.set.Identity.Name)
		busySince := s.busySince.Load()
		switch {
		case known && (!reported || (busySince != nil && time.Since(*busySince) < longRun)):
			sets = append(sets, last)
		case reported:
			sets = append(sets, guarded.SetOf(latest, s.runner.Ailing(), s.set.Owner.LastVerdict()))
		}
	}
	return sets
}

// noteBusy remembers since when a set's reports have been made while its owner was at work.
func (s *service) noteBusy(wasBusy bool) {
	if wasBusy || s.isBusy() {
		s.busySince.CompareAndSwap(nil, new(time.Now()))
	} else {
		s.busySince.Store(nil)
	}
}

func (s *service) isBusy() bool { return s.set.Owner.LastVerdict().Status == decide.Busy }
