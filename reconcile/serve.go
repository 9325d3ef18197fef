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

	"github.com/trueup-gitops/trueup/internal/object"
)

const fullCheckInterval = time.Hour

// running is the part of a set that only Run uses.
type running struct {
	life       context.Context
	stop       context.CancelFunc
	background sync.WaitGroup
	triggered  chan struct{}
	// unsaved asks for the inventory to be stored, after the delay that it carries.
	unsaved chan time.Duration
	// passed is set once a pass has ended, and deploying while one runs.
	passed, deploying atomic.Bool
	stopWaiting       context.CancelFunc
	// checkedStale is the snapshot for which objects that await --prune were last looked for.
	checkedStale *snapshot
	// alarm is when a pause ends that only a pass can act on.
	alarm atomic.Pointer[time.Time]
}

// serve makes passes until the set is stopped.
func (s *set) serve() {
	s.background.Go(func() { s.provider.follow(s.life) })
	s.background.Go(s.keepSaved)
	defer s.background.Wait()
	defer s.watch(s.life)

	interval := s.options.Interval
	retry, checked := min(interval, time.Second), time.Now()
	for {
		full := s.options.FullCheck || time.Since(checked) > fullCheckInterval
		if full {
			checked = time.Now()
		}
		delay := interval
		if s.servePass(full) {
			retry = min(interval, time.Second)
		} else {
			delay, retry = retry, min(2*retry, max(min(interval, 5*time.Minute), 5*time.Second))
		}
		if alarm := s.alarm.Swap(nil); alarm != nil {
			delay = min(delay, time.Until(*alarm))
		}
		select {
		case <-s.life.Done():
			return
		case <-s.triggered:
		case <-time.After(delay):
		}
	}
}

func (s *set) servePass(full bool) (succeeded bool) {
	select {
	case s.daemon.passSlots <- struct{}{}:
		defer func() { <-s.daemon.passSlots }()
	case <-s.life.Done():
		return true
	}
	ctx, cancel := context.WithTimeout(s.life, s.options.Timeout)
	defer cancel()
	began, before := time.Now(), s.inForce.Load()
	s.status.beginPass()
	report := s.reconcile(ctx, full)
	if s.life.Err() != nil {
		return true
	}
	s.count(s.status.endPass(report))
	snap := s.inForce.Load()
	level := zapcore.DebugLevel
	if snap != before || report.hasWrites() {
		level = zapcore.InfoLevel
	}
	s.log.Log(level, "pass ended", zap.String("revision", report.Revision), zap.Reflect("summary", report.Summary), zap.Duration("took", time.Since(began)))
	s.daemon.publish(report)
	if snap != before {
		s.warmSchemas(ctx, snap)
		if s.flux == nil {
			debug.FreeOSMemory() // A new revision is the peak, and the daemon may idle for days.
		}
	}
	s.passed.Store(true)
	return len(report.Errors) == 0
}

// warmSchemas reads what a takeover of a built-in kind needs, so that the first correction does not wait for it.
func (s *set) warmSchemas(ctx context.Context, snap *snapshot) {
	for resource := range s.kindsOf(snap.manifests) {
		if version := resource.GVK.GroupVersion(); scheme.Scheme.IsVersionRegistered(version) {
			_, _ = s.cluster.Schema(ctx, version, false) // A takeover reports the error, if it lasts.
		}
	}
}

func (s *set) count(summary map[Action]int) {
	for _, action := range allActions {
		if summary != nil {
			s.metrics.Objects(s.name, string(action), summary[action])
		}
	}
}

// watch has the daemon watch the kinds of these snapshots for this set, and no others.
func (s *set) watch(ctx context.Context, snapshots ...*snapshot) {
	if s.daemon == nil {
		return
	}
	var manifests []*object.Manifest
	for _, snap := range snapshots {
		if snap != nil {
			manifests = append(manifests, snap.manifests...)
		}
	}
	// A set that replaces another of its name must not lose its watches to that one's farewell.
	s.daemon.watcher.Want(ctx, s.daemon.life, fmt.Sprintf("%p", s), s.kindsOf(manifests))
}

func (s *set) trigger() {
	select {
	case s.triggered <- struct{}{}:
	default:
	}
}

// triggerIn, called during a pass, has the next one start after delay at the latest.
func (s *set) triggerIn(delay time.Duration) {
	at := time.Now().Add(delay)
	for {
		if set := s.alarm.Load(); (set != nil && set.Before(at)) || s.alarm.CompareAndSwap(set, &at) {
			return
		}
	}
}
