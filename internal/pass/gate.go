package pass

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/rollout"
)

// shutGate is the gate at which a daemon's last pass ended, and since when it has been shut.
type shutGate struct {
	content, name string
	since         time.Time
}

// wait is a pass at a gate. A single pass waits until the gate opens or fails. A daemon's pass ends at a gate that is
// shut, and the next begins when the watch sees that change. wait also returns the items that it has news of.
func (p *pass) wait(ctx context.Context, name string, gate rollout.Gate) (results rollout.Results, news []*item) {
	w := p.newWaiting(ctx, gate)
	if w.verdict.State == health.Progressing {
		w.watcher = p.watchHealth(ctx, w.unreadyManifests())
		w.judge()
	}
	if w.verdict.State == health.Progressing && p.set.Daemon == nil {
		results.Err = p.block(ctx, w)
		news = p.pending() // A pause may have begun or ended meanwhile.
	}
	for id, a := range w.objects {
		if it := p.byID[id]; it != nil && a.seen != nil && !a.gone {
			it.See(a.seen)
			news = append(news, it)
		}
	}
	w.findCauses(ctx, false)
	results.Ends = w.ends()
	switch {
	case results.Err != nil:
	case w.verdict.State == health.Ready:
		results.Open = w.verdict.Open
		w.logUnknown()
	default:
		results.Shut = w.String()
		results.GateFailed = p.set.Daemon == nil || p.leaveAt(name, w)
		if results.GateFailed {
			p.failAt(ctx, w)
		}
		if p.set.Daemon != nil {
			p.followInBackground(w)
		}
	}
	return results, news
}

// failAt reports why a gate stays shut.
func (p *pass) failAt(ctx context.Context, w *waiting) {
	w.findCauses(ctx, true)
	for i, fault := range w.faults() {
		id := w.verdict.Blocking[i]
		p.report.Fail(fault)
		p.unready = append(p.unready, fault.Error())
		p.noteTold(id, w.why(id))
	}
}

// logUnknown says of a single pass's open gate what it has not waited for.
func (w *waiting) logUnknown() {
	var unknown []string
	for _, id := range slices.SortedFunc(maps.Keys(w.healthOf), object.Compare) {
		if w.healthOf[id].State == health.Unknown && w.set.Daemon == nil {
			unknown = append(unknown, id.String())
		}
	}
	if len(unknown) > 0 {
		w.set.Log.Info(redact.Printable("not waited for, as its health is unknown: " + object.Few(unknown) + "; --health-rules can say when it is ready"))
	}
}

// block is how a single pass waits.
func (p *pass) block(ctx context.Context, w *waiting) error {
	// A daemon beside this run is to guard what has been written, and a run after a kill is to go on from here.
	p.noteDelivery("it waits for " + w.verdict.Blocking[0].String())
	p.noteDeploy(ctx)
	if err := p.set.Save(ctx); err != nil {
		return err
	}
	p.set.Log.Info("waiting for " + redact.Printable(w.String()))
	w.follow(ctx)
	if w.verdict.State != health.Ready {
		return nil
	}
	return p.set.CheckInForce(ctx, p.snap)
}

// leaveAt ends a daemon's pass at a gate that is shut, and reports whether that gate has failed or is overdue.
func (p *pass) leaveAt(name string, w *waiting) (failed bool) {
	p.report.Waiting = w.String()
	if w.verdict.State == health.Failed {
		p.shutGate = shutGate{} // Another try gets the whole of --timeout.
		return true
	}
	if p.shutGate.content != p.snap.Content || p.shutGate.name != name {
		p.shutGate = shutGate{content: p.snap.Content, name: name, since: time.Now()}
		p.set.Log.Info("waiting for "+redact.Printable(w.String()), zap.String("revision", p.snap.Revision))
	}
	deadline := p.shutGate.since.Add(p.set.Settings.Timeout)
	if time.Now().After(deadline) {
		return true
	}
	p.nextAt = decide.Earliest(p.nextAt, deadline)
	return false
}

// followInBackground starts a pass once the gate's state changes. Corrections go on meanwhile.
func (p *pass) followInBackground(w *waiting) {
	daemon := p.set.Daemon
	ctx, cancel := context.WithCancel(daemon.Life())
	p.stopWaiting()
	p.stopWaiting = cancel
	daemon.Go(func() {
		w.follow(ctx)
		if ctx.Err() == nil {
			daemon.RequestPass()
		}
	})
}

// passWhenReady has a daemon make its next pass once these objects are ready, though no gate is shut.
func (p *pass) passWhenReady(ctx context.Context, ids []object.ID) {
	w := p.newWaiting(ctx, rollout.Gate{ids})
	if w.verdict.State != health.Ready {
		p.followInBackground(w)
	} else if slices.ContainsFunc(ids, func(id object.ID) bool { return p.byID[id].Action().Applies() }) {
		p.set.Daemon.RequestPass()
	}
}

// yieldTime is how long a pass leaves another run to start what it has claimed, before it looks again.
const yieldTime = 500 * time.Millisecond

func (p *pass) yield(ctx context.Context, items []*item) (results rollout.Results) {
	reason := fmt.Sprintf("%s (another run is starting it)", items[0].Manifest().ID)
	if p.set.Daemon != nil {
		p.report.Waiting = reason
		p.nextAt = decide.Earliest(p.nextAt, time.Now().Add(yieldTime))
		return rollout.Results{Shut: reason}
	}
	if p.set.Engine.OnWaiting != nil {
		p.set.Engine.OnWaiting(reason)
	}
	if cluster.Sleep(ctx, yieldTime) != nil {
		return rollout.Results{Err: fmt.Errorf("%s is not started within --timeout %s", reason, p.set.Settings.Timeout)}
	}
	return rollout.Results{Err: p.set.CheckInForce(ctx, p.snap)}
}
