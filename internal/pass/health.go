package pass

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/pace"
	"github.com/trueup-gitops/trueup/internal/report"
)

// setHealth is the health of a set's objects, as a daemon's watch tells it.
type setHealth struct {
	// changed wakes whoever waits at a gate, and news wakes Attend.
	changed, news pace.Signal

	mu     sync.Mutex
	ledger health.Ledger
	// unready counts the ledger's objects that are.
	unready int
	// taken is set while the ledger has every object as the last pass left it, or newer.
	taken bool
	// trial is nil unless this process has made the last deploy.
	trial *health.Trial
}

func newSetHealth() *setHealth {
	return &setHealth{changed: pace.NewSignal(), news: pace.NewSignal()}
}

// HealthChanged hears from the watch that an object's health has changed, or that it is gone and was last as seen.
func (r *Runner) HealthChanged(id object.ID, seen *live.Sighting, gone bool) {
	defer r.health.changed.Raise()
	if gone {
		r.set.NoteEnded(id, seen)
		seen = nil
	}
	if target := r.set.Target(); r.set.Daemon != nil && target != nil && target.ByID[id] != nil {
		r.health.mu.Lock()
		defer r.health.mu.Unlock()
		r.noteHealth(target.ByID[id], seen)
		r.set.Engine.Metrics.NotReady(r.set.Identity.Name, r.health.unready)
		r.health.news.Raise()
	}
}

// noteHealth is called with the lock held.
func (r *Runner) noteHealth(manifest *object.Manifest, seen *live.Sighting) {
	h := r.health
	if h.ledger.Get(manifest.ID).IsUnready() {
		h.unready--
	}
	if seen == nil {
		h.ledger.Forget(manifest.ID)
		return
	}
	now := health.Observation{Health: r.circumstances.lasting(seen.Health), Manifest: manifest.Digest}
	// A pass tells of a hook that fails.
	now.Routine = r.set.HookOf(manifest) != nil || (manifest.GroupKind() != object.Pod && object.RunsOnce(manifest.GroupKind()) && now.State != health.Failed)
	h.ledger.Note(manifest.ID, now, time.Now())
	if now.IsUnready() {
		h.unready++
	}
}

// takeHealth starts the account of the set's health afresh. written has, for each item, the server's answer to its write, or nil.
func (p *pass) takeHealth(ctx context.Context, written []*live.Sighting) {
	for _, it := range p.items {
		if it.Seen() != nil {
			p.learnClass(ctx, it.Seen().Health.Class)
		}
	}
	for i, it := range p.items {
		p.takeHealthOf(it, written[i])
	}
	h := p.health
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ledger.Retain(func(id object.ID) bool { return p.byID[id] != nil })
	h.unready = 0
	for _, entry := range h.ledger.All() {
		if entry.IsUnready() {
			h.unready++
		}
	}
	h.taken = true
	p.set.Engine.Metrics.NotReady(p.set.Identity.Name, h.unready)
	h.news.Raise()
}

// takeHealthOf holds the lock for one object only, as the watch waits for that lock.
func (p *pass) takeHealthOf(it *item, written *live.Sighting) {
	p.health.mu.Lock()
	defer p.health.mu.Unlock()
	it.LookUp() // Under the lock, so that no event comes between.
	seen := it.Seen()
	// The watch may still have the object as it was before the write. A Job may really be gone.
	if written != nil && ((seen == nil && !object.RunsOnce(it.id.GroupKind())) || (seen != nil && seen.Before(written.ResourceVersion))) {
		seen = written
	}
	p.noteHealth(it.Manifest(), seen)
}

// doubtHealth is called before a pass writes anything.
func (r *Runner) doubtHealth() {
	r.health.mu.Lock()
	defer r.health.mu.Unlock()
	r.health.taken = false
	r.health.trial = &health.Trial{}
}

// Health returns an entry for each object that is not ready, or whose health is unknown.
func (r *Runner) Health() []report.Entry {
	r.health.mu.Lock()
	defer r.health.mu.Unlock()
	target := r.set.Target()
	var entries []report.Entry
	for id, now := range r.health.ledger.All() {
		manifest := target.ByID[id]
		if manifest == nil || (!now.IsUnready() && now.State != health.Unknown) {
			continue
		}
		entry := report.Entry{ID: id, Version: manifest.Version, Action: report.Unchanged, Health: "unknown: " + now.Reason}
		if now.IsUnready() {
			entry.Health = "not ready: " + cmp.Or(now.Told, reasonOf(target, manifest, now.Health))
		}
		entries = append(entries, entry)
	}
	return entries
}

// HealthOf returns an object's health, whose Reason is masked, and has the cause once that has been looked for.
func (r *Runner) HealthOf(manifest *object.Manifest) health.Health {
	r.health.mu.Lock()
	entry := r.health.ledger.Get(manifest.ID)
	r.health.mu.Unlock()
	if entry.IsUnready() {
		entry.Reason = cmp.Or(entry.Told, reasonOf(r.set.Target(), manifest, entry.Health))
	}
	return entry.Health
}

// Ailing returns the objects that the team has been told of, and that have not recovered, each with its cause.
func (r *Runner) Ailing() []report.Entry {
	r.health.mu.Lock()
	defer r.health.mu.Unlock()
	var entries []report.Entry
	for id, now := range r.health.ledger.All() {
		if now.Told != "" {
			entries = append(entries, report.Entry{ID: id, Health: now.Told})
		}
	}
	slices.SortFunc(entries, func(a, b report.Entry) int { return object.Compare(a.ID, b.ID) })
	return entries
}
