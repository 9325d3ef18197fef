package reconcile

import (
	"context"
	"fmt"
	"runtime/debug"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/owner"
	"github.com/trueup-gitops/trueup/internal/telemetry"
	"github.com/trueup-gitops/trueup/internal/watch"
)

const fullCheckInterval = time.Hour

// service is the part of a set that only Run has.
type service struct {
	daemon     *daemon
	watcher    *watch.Watcher
	life       context.Context
	stop       context.CancelFunc
	background sync.WaitGroup
	status     status
	// triggered asks for a pass.
	triggered owner.Signal
	// unsaved asks for the inventory to be stored, after the delay that it carries.
	unsaved chan time.Duration
	// passed is set once a pass has ended, and passing while one runs.
	passed, passing atomic.Bool
	// stopWaiting ends the wait at the gate where the last pass ended.
	stopWaiting context.CancelFunc
}

func (d *daemon) newService(watcher *watch.Watcher) *service {
	life, stop := context.WithCancel(d.life)
	return &service{daemon: d, watcher: watcher, life: life, stop: stop, triggered: owner.NewSignal(), unsaved: make(chan time.Duration, 1), stopWaiting: func() {}}
}

// serve makes passes until the set is stopped.
func (s *set) serve() {
	service := s.service
	service.background.Go(func() { s.owner.Follow(service.life, service.triggered.Raise) })
	service.background.Go(s.keepSaved)
	defer service.background.Wait()
	defer s.watch(service.life)
	defer service.daemon.index.replace(s, nil)

	interval := s.settings.Interval
	firstRetry, lastRetry := min(interval, time.Second), max(min(interval, 5*time.Minute), 5*time.Second)
	retry, checked := firstRetry, time.Now()
	for {
		full := s.settings.FullCheck || time.Since(checked) > fullCheckInterval
		if full {
			checked = time.Now()
		}
		result := s.servePass(full)
		delay := interval
		switch result.kind() {
		case telemetry.Success:
			retry = firstRetry
		case telemetry.Error:
			delay = retry
			retry = min(2*retry, lastRetry)
		case telemetry.Waiting: // It may be for another try of what failed.
		}
		if !result.nextAt.IsZero() {
			delay = min(delay, time.Until(result.nextAt))
		}
		select {
		case <-service.life.Done():
			return
		case <-service.triggered:
		case <-time.After(delay):
		}
	}
}

func (s *set) servePass(full bool) passResult {
	service := s.service
	select {
	case service.daemon.passSlots <- struct{}{}:
		defer func() { <-service.daemon.passSlots }()
	case <-service.life.Done():
		return passResult{}
	}
	ctx, cancel := context.WithTimeout(service.life, s.settings.Timeout)
	defer cancel()
	began, before := time.Now(), s.target()
	service.stopWaiting()
	service.status.beginPass()
	result := s.reconcile(ctx, full)
	if service.life.Err() != nil {
		return passResult{}
	}
	report, snap := result.report, s.target()
	s.count(service.status.endPass(report))
	level := zapcore.DebugLevel
	if snap != before || report.hasWrites() {
		level = zapcore.InfoLevel
	}
	s.log.Log(level, "pass ended", zap.String("revision", report.Revision), zap.Reflect("summary", report.Summary), zap.Duration("took", time.Since(began)))
	service.daemon.publish(report)
	if snap != before {
		s.warmSchemas(ctx, snap)
		if s.deploys() {
			debug.FreeOSMemory() // A deployment is the peak, and the daemon may idle for days.
		}
	}
	service.passed.Store(true)
	return result
}

// warmSchemas reads what a takeover of a built-in kind needs, so that the first correction does not wait for it.
func (s *set) warmSchemas(ctx context.Context, snap *desired.Snapshot) {
	for resource := range s.kindsOf(snap.Manifests) {
		if version := resource.GVK.GroupVersion(); scheme.Scheme.IsVersionRegistered(version) {
			_, _ = s.engine.cluster.Schema(ctx, version, false) // A takeover reports the error, if it lasts.
		}
	}
}

func (s *set) count(summary map[Action]int) {
	if summary == nil {
		return
	}
	for _, action := range allActions {
		s.engine.metrics.Objects(s.identity.Name, string(action), summary[action])
	}
}

func (s *set) kindsOf(manifests []*object.Manifest) watch.Kinds {
	return watch.KindsOf(s.engine.cluster.Kinds, manifests)
}

// watch has the daemon watch the kinds of these snapshots for this set, and no others.
func (s *set) watch(ctx context.Context, snapshots ...*desired.Snapshot) {
	if s.service == nil {
		return
	}
	var manifests []*object.Manifest
	for _, snap := range snapshots {
		manifests = append(manifests, snap.Manifests...)
	}
	// A set that replaces another of its name must not lose its watches to that one's farewell.
	s.service.watcher.Want(ctx, s.service.daemon.life, fmt.Sprintf("%p", s), s.kindsOf(manifests))
}
