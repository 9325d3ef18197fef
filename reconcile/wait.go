package reconcile

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/rollout"
	"github.com/trueup-gitops/trueup/internal/watch"
)

const (
	// waitTick is how often a wait says what it waits for, and readEvery on which ticks it reads what no watch shows.
	waitTick  = 500 * time.Millisecond
	readEvery = 4
	// judgeDelay gathers a burst of events into one judgement.
	judgeDelay = 20 * time.Millisecond
)

// waiting follows the objects of one gate. It has copies of all that it needs, so it can outlive its pass.
type waiting struct {
	set     *set
	snap    *desired.Snapshot
	watcher *watch.Watcher
	gate    rollout.Gate
	objects map[object.ID]*awaited
	// health and verdict are as of the last call of judge.
	health  map[object.ID]health.Health
	verdict rollout.Verdict
}

// awaited is one object, as it was last known.
type awaited struct {
	id object.ID
	// manifest is nil if the object is not in the source.
	manifest *object.Manifest
	seen     *live.Sighting
	gone     bool
	// onlyWritten is set for a hook that Helm does not wait for, which is any but a Job or Pod.
	onlyWritten bool
	// unwatched is set if no watch shows the object.
	unwatched bool
	// fault is why it could not be read.
	fault error
}

func (w *waiting) judge() {
	w.health = make(map[object.ID]health.Health, len(w.objects))
	for id, a := range w.objects {
		w.catchUp(a)
		w.health[id] = w.set.vitals.resolved(a.health())
	}
	w.verdict = w.gate.Judge(w.health)
}

// catchUp takes from the watch whatever is newer than what is known. It makes no request.
func (w *waiting) catchUp(a *awaited) {
	var latest *live.Sighting
	if w.watcher != nil && a.manifest != nil {
		if resource, err := w.set.engine.cluster.Resource(a.manifest.GVK()); err == nil {
			latest, _ = w.watcher.Lookup(resource, a.id)
		}
	}
	a.unwatched = latest == nil && (!a.gone || w.watcher == nil || a.manifest == nil)
	if latest != nil && (a.seen == nil || !latest.Before(a.seen.ResourceVersion)) {
		a.seen = latest
		a.gone = false
	}
	if a.manifest == nil || a.seen == nil {
		return
	}
	// A Job may be deleted the moment that it ends, and only the watch sees how it ended.
	if ended := w.set.track(a.id).ended.Load(); ended != nil && ended.UID == a.seen.UID && (latest == nil || !ended.Before(latest.ResourceVersion)) {
		a.seen = ended
		a.gone = true
		a.unwatched = false
	}
}

func (a *awaited) health() health.Health {
	runs := object.RunsOnce(a.id.GroupKind()) && a.seen != nil
	switch {
	case a.fault != nil:
		return health.Progressing.Because(a.fault.Error())
	case a.gone && runs && (a.seen.Health.State == health.Ready || a.seen.Health.State == health.Failed):
		return a.seen.Health
	case a.gone && runs:
		return health.Failed.Because("it was deleted before it was seen to complete")
	case a.gone || a.seen == nil:
		return health.Progressing.Because("it does not exist")
	case a.onlyWritten:
		return health.Health{}
	}
	return a.seen.Health
}

// read gets an object from the server.
func (w *waiting) read(ctx context.Context, a *awaited) {
	u, _, err := w.set.engine.cluster.Find(ctx, a.id)
	if ctx.Err() != nil {
		return
	}
	a.fault = err
	if err == nil {
		a.gone = u == nil
	}
	if u != nil {
		a.seen = live.Sight(u, w.set.identity.View)
	}
}

// follow returns once the gate's state has changed, or ctx has ended.
func (w *waiting) follow(ctx context.Context) {
	ticker := time.NewTicker(waitTick)
	defer ticker.Stop()
	for before, ticks := w.verdict.State, 0; w.verdict.State == before && ctx.Err() == nil; w.judge() {
		select {
		case <-ctx.Done():
		case <-w.set.vitals.changed:
			time.Sleep(judgeDelay)
		case <-ticker.C:
			ticks++
			w.set.engine.waitingFor(w.String())
			if ticks%readEvery == 0 {
				w.readUnwatched(ctx)
			}
		}
	}
}

func (w *waiting) readUnwatched(ctx context.Context) {
	for _, id := range w.verdict.Blocking {
		if a := w.objects[id]; a.unwatched {
			w.read(ctx, a)
		}
	}
}

func (w *waiting) reason(id object.ID) string {
	return reasonOf(w.snap, w.objects[id].manifest, w.health[id])
}

// String names the first object that is not ready, and says why.
func (w *waiting) String() string {
	blocking := w.verdict.Blocking
	first := blocking[max(0, slices.IndexFunc(blocking, func(id object.ID) bool { return w.health[id].State == health.Failed }))]
	text := fmt.Sprintf("%s (%s)", first, w.reason(first))
	if len(blocking) > 1 {
		text += fmt.Sprintf(" and %d more", len(blocking)-1)
	}
	return text
}

// faults has an error for each object that keeps the gate shut.
func (w *waiting) faults() []error {
	var errs []error
	for _, id := range w.verdict.Blocking {
		switch {
		case w.health[id].State == health.Failed:
			errs = append(errs, fmt.Errorf("%s has failed: %s", id, w.reason(id)))
		case w.verdict.State == health.Failed:
			errs = append(errs, fmt.Errorf("%s is not ready: %s", id, w.reason(id)))
		default:
			errs = append(errs, fmt.Errorf("%s is not ready within --timeout %s: %s", id, w.set.settings.Timeout, w.reason(id)))
		}
	}
	return errs
}

// followInBackground starts a pass once the gate's state changes. Corrections go on meanwhile.
func (w *waiting) followInBackground() {
	service := w.set.service
	ctx, cancel := context.WithCancel(service.life)
	service.stopWaiting = cancel
	service.background.Go(func() {
		w.follow(ctx)
		if ctx.Err() == nil {
			service.triggered.Raise()
		}
	})
}

// ownWatch is the watch of a single pass. It starts only if there is something to wait for.
type ownWatch struct {
	watcher   *watch.Watcher
	life      context.Context
	stop      context.CancelFunc
	manifests map[object.ID]*object.Manifest
}

// watchHealth has the kinds of these manifests watched too, and returns the watcher.
func (p *pass) watchHealth(ctx context.Context, manifests []*object.Manifest) *watch.Watcher {
	s := p.set
	if s.service != nil {
		s.watch(ctx, p.inForce.Snapshots()...) // Some kinds may be served only now.
		return s.service.watcher
	}
	own := &p.ownWatch
	if own.watcher == nil {
		own.watcher = &watch.Watcher{Cluster: s.engine.cluster, View: s.identity.View, Log: zap.NewNop(), Changed: func(object.ID, *live.Sighting, *unstructured.Unstructured) {}, HealthChanged: s.judged}
		own.life, own.stop = context.WithCancel(ctx)
		own.manifests = map[object.ID]*object.Manifest{}
	}
	for _, m := range manifests {
		own.manifests[m.ID] = m
	}
	own.watcher.Want(ctx, own.life, "", s.kindsOf(slices.Collect(maps.Values(own.manifests))))
	return own.watcher
}

func (w ownWatch) close() {
	if w.watcher != nil {
		w.stop()
		w.watcher.Wait()
	}
}
