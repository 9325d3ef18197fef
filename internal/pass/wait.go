package pass

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/internal/cause"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/rollout"
	"github.com/trueup-gitops/trueup/internal/watch"
)

const (
	// A wait says what it waits for at each waitTick. At every readEvery-th, it reads the objects that no watch shows.
	waitTick  = 500 * time.Millisecond
	readEvery = 4
	// firstLook is the tick at which a single pass looks for the causes. It looks again each time that the wait has doubled.
	firstLook = 30
	// judgeDelay gathers a burst of events into one judgement.
	judgeDelay = 20 * time.Millisecond
)

// waiting follows the objects of one gate. It has copies of all that it needs, so it can outlive its pass.
type waiting struct {
	*Runner
	snap     *desired.Snapshot
	revision rollout.Revision
	watcher  *watch.Watcher
	gate     rollout.Gate
	objects  map[object.ID]*awaited
	// healthOf and verdict are as of the last call of judge.
	healthOf map[object.ID]health.Health
	verdict  rollout.Verdict
}

// awaited is one object, as it was last known.
type awaited struct {
	id object.ID
	// manifest is nil if the object is not in the source.
	manifest *object.Manifest
	seen     *live.Sighting
	gone     bool
	// isRun is set for a hook, a Job and the like. Only the very object that was first seen counts then.
	isRun bool
	// onlyWritten is set for a hook that Helm does not wait for, which is any but a Job or Pod.
	onlyWritten bool
	// unwatched is set if no watch shows the object.
	unwatched bool
	// fault is why it could not be read.
	fault error
	// cause is as of the last look at its Pods, which is final once it has failed.
	cause        cause.Cause
	causeIsFinal bool
}

func (p *pass) newWaiting(ctx context.Context, gate rollout.Gate) *waiting {
	w := &waiting{Runner: p.Runner, snap: p.snap, revision: p.revision, watcher: p.ownWatch.watcher, gate: gate, objects: map[object.ID]*awaited{}}
	if p.set.Daemon != nil {
		w.watcher = p.set.Daemon.Watcher()
	}
	for _, id := range slices.Concat(gate...) {
		if w.objects[id] != nil {
			continue
		}
		a := &awaited{id: id}
		if it := p.byID[id]; it == nil {
			w.read(ctx, a)
		} else if a = p.awaitedOf(it); a == nil {
			continue
		}
		w.objects[id] = a
		if a.seen != nil {
			p.learnClass(ctx, a.seen.Health.Class)
		}
	}
	w.judge()
	return w
}

// awaitedOf returns nil if there is nothing to wait for.
func (p *pass) awaitedOf(it *item) *awaited {
	m := it.Manifest()
	runsOnce := object.RunsOnce(m.GroupKind())
	a := &awaited{id: m.ID, manifest: m, seen: it.Seen(), isRun: runsOnce || it.isHook}
	a.onlyWritten = it.isHook && m.Hook().Helm && !runsOnce
	switch {
	case it.IsUnwanted(), it.Seen() != nil && it.Seen().OptOut() != "":
		return nil
	case it.Seen() != nil || !a.isRun:
		return a
	}
	a.gone = true
	record := p.set.Record(m.ID)
	if record.Run.Failure != "" && record.Run.Spent == record.UID {
		a.seen = &live.Sighting{UID: record.UID, Health: health.Failed.Because(record.Run.Failure)}
	} else if last := it.LastEnded(); last != nil && last.UID == record.UID {
		a.seen = last
		a.gone = last == p.set.Ended(m.ID) // If the watch has not reported the deletion yet, it may still report a result.
	} else if len(record.Run.Due) == 0 && !it.Action().Applies() {
		return nil // It has deleted itself, after a success or at a time when nothing waited for it.
	}
	return a
}

func (w *waiting) unreadyManifests() []*object.Manifest {
	var manifests []*object.Manifest
	for _, id := range w.verdict.Blocking {
		if m := w.objects[id].manifest; m != nil {
			manifests = append(manifests, m)
		}
	}
	return manifests
}

// ends returns how the hooks and Jobs have ended, as far as they have.
func (w *waiting) ends() []rollout.RunEnd {
	var ends []rollout.RunEnd
	for id, a := range w.objects {
		if a.manifest == nil || a.seen == nil || (w.set.HookOf(a.manifest) == nil && id.GroupKind() != object.Job) {
			continue
		}
		switch state := w.healthOf[id].State; {
		case state == health.Failed:
			ends = append(ends, rollout.RunEnd{ID: a.id, UID: a.seen.UID, Failure: w.why(id)})
		case state < health.Suspended:
			ends = append(ends, rollout.RunEnd{ID: a.id, UID: a.seen.UID})
		}
	}
	return ends
}

// recordEnds stores the ends at once. A Job may be gone with its result, and another run would then start it again.
func (w *waiting) recordEnds(ctx context.Context, ends []rollout.RunEnd) {
	// After a failure the board records them, when the gate has opened or failed.
	_ = w.set.Inventory.Transact(ctx, func(draft *inventory.Draft) error {
		rollout.RecordEnds(draft, w.revision, ends, time.Now())
		return nil
	})
}

func (w *waiting) judge() {
	w.healthOf = make(map[object.ID]health.Health, len(w.objects))
	for id, a := range w.objects {
		w.catchUp(a)
		w.healthOf[id] = w.circumstances.now(id, a.health())
	}
	w.verdict = w.gate.Judge(w.healthOf)
}

// catchUp takes from the watch whatever is newer than what is known. It makes no request.
func (w *waiting) catchUp(a *awaited) {
	var latest *live.Sighting
	if w.watcher != nil && a.manifest != nil {
		if resource, err := w.set.Cluster.Resource(a.manifest.GVK()); err == nil {
			latest, _ = w.watcher.Lookup(resource, a.id)
			latest = w.set.AsOwn(latest)
		}
	}
	a.unwatched = latest == nil && (!a.gone || w.watcher == nil || a.manifest == nil)
	if latest != nil && (a.seen == nil || !latest.Before(a.seen.ResourceVersion)) {
		a.take(latest)
	}
	if a.manifest == nil || a.seen == nil {
		return
	}
	// A Job may be deleted the moment that it ends, and only the watch sees how it ended.
	ended := w.set.Ended(a.id)
	if ended != nil && ended.UID == a.seen.UID && (latest == nil || latest.UID != ended.UID || !ended.Before(latest.ResourceVersion)) {
		a.seen = ended
		a.gone = true
		a.unwatched = false
	}
}

// take takes a newer state of the object. If another object has the name of a run, that run is gone.
func (a *awaited) take(latest *live.Sighting) {
	a.gone = a.isRun && a.seen != nil && a.seen.UID != latest.UID
	if !a.gone {
		a.seen = latest
	}
}

func (a *awaited) health() health.Health {
	runs := (a.isRun || object.RunsOnce(a.id.GroupKind())) && a.seen != nil
	switch {
	case a.fault != nil:
		return health.Progressing.Because(a.fault.Error())
	case a.onlyWritten && a.seen != nil:
		return health.Health{}
	case a.gone && runs && (a.seen.Health.State == health.Ready || a.seen.Health.State == health.Failed):
		return a.seen.Health
	case a.gone && runs:
		return health.Failed.Because("it was deleted before it was seen to complete")
	case a.gone || a.seen == nil:
		return health.Progressing.Because("it does not exist")
	}
	return a.seen.Health
}

// read gets an object from the server.
func (w *waiting) read(ctx context.Context, a *awaited) {
	u, _, err := w.set.Cluster.Find(ctx, a.id)
	if ctx.Err() != nil {
		return
	}
	a.fault = err
	if err == nil {
		a.gone = u == nil
	}
	if u != nil {
		a.take(w.set.Sight(u))
	}
}

// follow returns once the gate's state has changed, or ctx has ended.
func (w *waiting) follow(ctx context.Context) {
	ticker := time.NewTicker(waitTick)
	defer ticker.Stop()
	before, recorded, nextLook := w.verdict.State, 0, firstLook
	for ticks := 0; ctx.Err() == nil; w.judge() {
		if ends := w.ends(); len(ends) != recorded {
			recorded = len(ends)
			w.findCauses(ctx, false)
			w.recordEnds(ctx, w.ends())
		}
		if w.verdict.State != before {
			return
		}
		select {
		case <-ctx.Done():
		case <-w.health.changed:
			time.Sleep(judgeDelay)
		case <-ticker.C:
			ticks++
			if onWaiting := w.set.Engine.OnWaiting; onWaiting != nil {
				onWaiting(w.String())
			}
			if ticks%readEvery == 0 {
				w.readUnwatched(ctx)
			}
			if ticks == nextLook && w.set.Daemon == nil { // A daemon's look is Attend's.
				nextLook *= 2
				w.logCauses(ctx)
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

// String names the first object that is not ready, and says why.
func (w *waiting) String() string {
	blocking := w.verdict.Blocking
	first := blocking[max(0, slices.IndexFunc(blocking, func(id object.ID) bool { return w.healthOf[id].State == health.Failed }))]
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
		case w.healthOf[id].State == health.Failed:
			errs = append(errs, fmt.Errorf("%s has failed: %s", id, w.why(id)))
		case w.verdict.State == health.Failed:
			errs = append(errs, fmt.Errorf("%s is not ready: %s", id, w.why(id)))
		default:
			errs = append(errs, fmt.Errorf("%s is not ready within --timeout %s: %s", id, w.set.Settings.Timeout, w.why(id)))
		}
	}
	return errs
}
