package pass

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/internal/cause"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/telemetry"
)

// attendDelay gathers a burst of events into one look at the ledger.
const attendDelay = 100 * time.Millisecond

// Attend tells the team of the objects that stay unready, and of their recovery, until ctx ends. It calls told after each.
// Only then does it read Pods and Events.
func (r *Runner) Attend(ctx context.Context, told func()) {
	defer r.set.Engine.Judge.Assign(r.claimant, nil)
	var due <-chan time.Time
	for {
		select {
		case <-ctx.Done():
			return
		case <-r.health.news:
			time.Sleep(attendDelay)
		case <-due:
		}
		news := r.takeNews()
		for i, id := range news.Unready {
			r.tellUnready(ctx, id, i < cause.Most)
		}
		for _, id := range news.Recovered {
			r.tellOf(id, telemetry.Event{Reason: "Ready", Message: "it is ready again"})
		}
		if len(news.Unready)+len(news.Recovered) > 0 {
			told()
		}
		due = nil
		if !news.Next.IsZero() {
			due = time.After(time.Until(news.Next))
		}
	}
}

// takeNews also puts in the history whether the last deploy has become ready.
func (r *Runner) takeNews() health.News {
	h, now := r.health, time.Now()
	h.mu.Lock()
	defer h.mu.Unlock()
	news := h.ledger.Take(now)
	if !h.taken {
		return news
	}
	if grownUp := r.circumstances.grownUpAt(); grownUp.After(now) {
		news.Next = decide.Earliest(news.Next, grownUp)
	}
	unready := r.firstUnready()
	hasBecomeReady, next := cmp.Or(h.trial, &health.Trial{}).Note(unready == "", now)
	news.Next = decide.Earliest(news.Next, next)
	switch stored := r.set.Inventory; {
	case hasBecomeReady:
		r.saveIf(stored.NoteReadiness(inventory.BecameReady))
	case h.trial != nil && stored.LastDeploy().Health == inventory.BecameReady:
		r.saveIf(stored.NoteRelapse())
	case len(news.Unready) > 0:
		r.saveIf(stored.NoteReadiness(inventory.NotReady))
	}
	if r.set.Sibling != nil {
		r.set.Sibling.NoteHealth(unready)
	}
	return news
}

// firstUnready names what keeps the set from being ready, or is "". It is called with the lock held.
func (r *Runner) firstUnready() string {
	if r.circumstances.grownUpAt().After(time.Now()) {
		return "an object that is new"
	}
	target := r.set.Target()
	var unready []object.ID
	for id, entry := range r.health.ledger.All() {
		if manifest := target.ByID[id]; entry.IsUnready() && manifest != nil && r.set.HookOf(manifest) == nil {
			unready = append(unready, id)
		}
		if len(unready) > 0 && r.set.Sibling == nil {
			break // Only a group shows the name, and so needs the same one each time.
		}
	}
	if len(unready) == 0 {
		return ""
	}
	return slices.MinFunc(unready, object.Compare).String()
}

func (r *Runner) saveIf(changed bool) {
	if changed {
		r.set.Daemon.SaveSoon(false)
	}
}

func (r *Runner) tellUnready(ctx context.Context, id object.ID, withCause bool) {
	r.health.mu.Lock()
	now := r.health.ledger.Get(id).Health
	r.health.mu.Unlock()
	snap := r.set.Target()
	manifest := snap.ByID[id]
	why := reasonOf(snap, manifest, now)
	if withCause {
		why = causeOf(ctx, snap, manifest, id, "").After(why)
	}
	if !r.noteTold(id, why) || ctx.Err() != nil {
		return
	}
	verdict := "has not been ready for a minute"
	if now.State == health.Failed {
		verdict = "has failed"
	}
	r.set.Log.Warn(redact.Printable(fmt.Sprintf("%s %s: %s", id, verdict, why)))
	r.tellOf(id, telemetry.Event{Reason: "NotReady", Warning: true, Message: "it is not ready: " + why})
}

func (r *Runner) noteTold(id object.ID, why string) bool {
	r.health.mu.Lock()
	defer r.health.mu.Unlock()
	return r.health.ledger.Tell(id, why)
}

func (r *Runner) tellOf(id object.ID, event telemetry.Event) {
	ref, _ := r.set.Cluster.Ref(id, "") // It has been seen.
	event.Audience = telemetry.Team
	r.set.Emit(ref, nil, event)
}
