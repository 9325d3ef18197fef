package reconcile

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/engine"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/owner"
	"github.com/trueup-gitops/trueup/internal/pace"
	"github.com/trueup-gitops/trueup/internal/pass"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/telemetry"
	"github.com/trueup-gitops/trueup/internal/watch"
)

const (
	fullCheckInterval = time.Hour
	// freeDelay lets many deployments share one collection of garbage.
	freeDelay = 300 * time.Millisecond
)

// service schedules the passes of one set under Run. It is that set's engine.Daemon.
type service struct {
	daemon  *daemon
	set     *engine.Set
	runner  *pass.Runner
	watcher *watch.Watcher
	latest  report.Latest

	life       context.Context
	stop       context.CancelFunc
	background sync.WaitGroup
	// triggered asks for a pass, and retryNow for that pass to ignore the back-off of a failed hook.
	triggered pace.Signal
	retryNow  atomic.Bool
	// unsaved asks for the inventory to be stored soon, and saveNow at once.
	unsaved, saveNow pace.Signal
	// passed is set once a pass has ended, and failing while the last one had an error.
	passed, failing atomic.Bool
	// busySince is nil unless Flux or Helm was at work during the last pass.
	busySince atomic.Pointer[time.Time]
}

// newService is called with the daemon's lock held.
func (d *daemon) newService(member owner.Set) *service {
	s := &service{daemon: d, triggered: pace.NewSignal(), unsaved: pace.NewSignal(), saveNow: pace.NewSignal()}
	s.life, s.stop = context.WithCancel(d.life)
	s.set = d.engine.NewSet(member, d.options.settingsOf(member), s, d.options.Logger)
	s.runner = pass.NewRunner(s.set)
	s.watcher = d.watcherOf(s.set.Identity.View)
	return s
}

func (s *service) Life() context.Context   { return s.life }
func (s *service) Go(work func())          { s.background.Go(work) }
func (s *service) Watcher() *watch.Watcher { return s.watcher }
func (s *service) Route(ids []object.ID)   { s.daemon.index.replace(s, ids) }
func (s *service) RequestPass()            { s.triggered.Raise() }

// Watch goes by the service's address, so that a set which replaces another of its name keeps its watches.
func (s *service) Watch(ctx context.Context, kinds watch.Kinds) {
	s.watcher.Want(ctx, s.daemon.life, fmt.Sprintf("%p", s), kinds)
}

func (s *service) LookAgain(id object.ID, at time.Time) {
	if !at.IsZero() {
		s.daemon.queue.AddAfter(correction{s, id}, time.Until(at))
	}
}

// serve makes passes until the set is stopped.
func (s *service) serve() {
	s.Go(func() { s.set.Owner.Follow(s.life, s.RequestPass) })
	s.Go(s.keepSaved)
	s.Go(func() { s.runner.Attend(s.life, s.daemon.statusDue.Raise) })
	defer s.set.EndFights()
	defer s.background.Wait()
	defer s.Watch(s.life, nil)
	defer s.Route(nil)

	interval := s.set.Settings.Interval
	firstRetry, lastRetry := min(interval, time.Second), max(min(interval, 5*time.Minute), 5*time.Second)
	retry, checked := firstRetry, time.Now()
	for {
		full := s.set.Settings.FullCheck || time.Since(checked) >= fullCheckInterval
		if full {
			checked = time.Now()
		}
		// A pass needs a large stack, which this goroutine would keep for as long as the set is served.
		var result pass.Result
		var passing sync.WaitGroup
		passing.Go(func() { result = s.pass(pass.Request{Full: full, RetryNow: s.retryNow.Swap(false)}) })
		passing.Wait()
		s.failing.Store(result.Kind() == telemetry.Error)
		delay := interval
		if s.set.Sibling != nil && s.watcher.Covers() && !s.set.Settings.FullCheck { // Its group polls the source.
			delay = time.Until(checked.Add(fullCheckInterval))
		}
		switch result.Kind() {
		case telemetry.Success:
			retry = firstRetry
		case telemetry.Error:
			delay = retry
			retry = min(2*retry, lastRetry)
		case telemetry.Waiting: // The delay is not reset, as the wait may be for another try of what failed.
		}
		if !result.NextAt.IsZero() {
			delay = min(delay, time.Until(result.NextAt))
		}
		select {
		case <-s.life.Done():
			return
		case <-s.triggered:
		case due := <-time.After(delay):
			// A pass would plan each object again that a correction is about to deal with.
			s.daemon.engine.Corrections.Yield(due, func() bool { return len(s.triggered) > 0 || s.life.Err() != nil })
		}
	}
}

func (s *service) pass(request pass.Request) pass.Result {
	defer s.daemon.turns.take(s.life)()
	if s.life.Err() != nil {
		return pass.Result{}
	}
	ctx, cancel := context.WithTimeout(s.life, s.set.Settings.Timeout)
	defer cancel()
	began, before := time.Now(), s.set.Target()
	wasBusy := s.isBusy()
	s.latest.BeginPass()
	result := s.runner.Pass(ctx, request)
	if s.life.Err() != nil {
		return pass.Result{}
	}
	made, snap := result.Report, s.set.Target()
	s.noteBusy(wasBusy && snap.Is(before)) // An owner also counts as busy until a pass has taken up what it has deployed.
	s.count(s.latest.EndPass(made))
	level := zapcore.DebugLevel
	if !snap.Is(before) || made.HasWrites() {
		level = zapcore.InfoLevel
	}
	s.set.Log.Log(level, "pass ended", zap.String("revision", made.Revision), zap.Reflect("summary", made.Summary), zap.Duration("took", time.Since(began)))
	s.daemon.deliver(made)
	if !snap.Is(before) {
		s.warmSchemas(ctx, snap)
		if s.set.Deploys() {
			s.daemon.freeing.Reset(freeDelay) // A deployment is the peak, and the daemon may idle for days.
		}
	}
	s.passed.Store(true)
	s.daemon.statusDue.Raise()
	return result
}

// warmSchemas reads what a takeover of a built-in kind needs, so that the first correction does not wait for it.
func (s *service) warmSchemas(ctx context.Context, snap *desired.Snapshot) {
	client := s.set.Cluster
	for resource := range watch.KindsOf(client.Kinds, snap.Manifests) {
		if version := resource.GVK.GroupVersion(); scheme.Scheme.IsVersionRegistered(version) {
			_, _ = client.Schema(ctx, version, false) // A takeover reports the error, if it lasts.
		}
	}
}

func (s *service) count(summary map[report.Action]int) {
	if summary == nil {
		return
	}
	for _, action := range report.Actions {
		s.set.Engine.Metrics.Objects(s.set.Identity.Name, string(action), summary[action])
	}
}
