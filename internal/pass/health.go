package pass

import (
	"context"
	"maps"
	"slices"
	"sync"

	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/owner"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/telemetry"
)

// maxReason bounds a controller's message, which may hold a whole log.
const maxReason = 512

// setHealth is the health of a set's objects, as the watch tells it.
type setHealth struct {
	// changed wakes whoever waits at a gate.
	changed owner.Signal

	mu      sync.Mutex
	unready map[object.ID]health.Health
	// lateBinding says of each StorageClass that was looked up whether it binds a claim only for a Pod.
	lateBinding map[string]bool
}

func newSetHealth() *setHealth {
	return &setHealth{changed: owner.NewSignal(), unready: map[object.ID]health.Health{}, lateBinding: map[string]bool{}}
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
		r.set.Engine.Metrics.NotReady(r.set.Identity.Name, len(r.health.unready))
	}
}

// noteHealth is called with the lock held.
func (r *Runner) noteHealth(manifest *object.Manifest, seen *live.Sighting) {
	_, wasUnready := r.health.unready[manifest.ID]
	delete(r.health.unready, manifest.ID)
	if seen == nil {
		return
	}
	now := r.health.resolve(seen.Health)
	if now.IsUnready() {
		r.health.unready[manifest.ID] = now
	}
	// A Job that is running is not ready, and that is no news.
	if now.IsUnready() != wasUnready && !object.RunsOnce(manifest.GroupKind()) {
		r.announceHealth(manifest, seen, now)
	}
}

// announceHealth leaves out the controller's words, which may have a value.
func (r *Runner) announceHealth(manifest *object.Manifest, seen *live.Sighting, now health.Health) {
	event := telemetry.Event{Reason: "Ready", Message: "it is ready", Audience: telemetry.Team}
	if now.IsUnready() {
		event = telemetry.Event{Reason: "NotReady", Message: "it is not ready", Warning: true, Audience: telemetry.Team}
	}
	ref, _ := r.set.Engine.Cluster.Ref(manifest.ID, manifest.Version) // It has been seen.
	r.set.Emit(ref, seen, event)
}

// takeHealth starts the account of the set's health afresh.
func (p *pass) takeHealth(ctx context.Context) {
	r := p.Runner
	for _, it := range p.items {
		if it.Seen() != nil {
			p.learnClass(ctx, it.Seen().Health.Class)
		}
	}
	r.health.mu.Lock()
	defer r.health.mu.Unlock()
	maps.DeleteFunc(r.health.unready, func(id object.ID, _ health.Health) bool { return p.byID[id] == nil })
	for _, it := range p.items {
		it.LookUp() // Under the lock, so that no event comes between.
		r.noteHealth(it.Manifest(), it.Seen())
	}
	r.set.Engine.Metrics.NotReady(r.set.Identity.Name, len(r.health.unready))
}

// learnClass looks up the StorageClass of a pending claim, unless it is known. name may be "".
func (p *pass) learnClass(ctx context.Context, name string) {
	h := p.health
	h.mu.Lock()
	_, known := h.lateBinding[name]
	h.mu.Unlock()
	if known || name == "" {
		return
	}
	// Whoever may not read classes waits for the claim.
	class, _, _ := p.snap.Planner.Cluster.Find(ctx, health.ClassID(name))
	h.mu.Lock()
	defer h.mu.Unlock()
	h.lateBinding[name] = health.BindsLate(class)
}

// forgetClasses has those classes looked up again that were not found to bind late.
func (h *setHealth) forgetClasses() {
	h.mu.Lock()
	defer h.mu.Unlock()
	maps.DeleteFunc(h.lateBinding, func(_ string, late bool) bool { return !late })
}

// resolve counts a claim as ready that only lacks a Pod. It is called with the lock held.
func (h *setHealth) resolve(now health.Health) health.Health {
	if h.lateBinding[now.Class] {
		return health.Health{}
	}
	return now
}

func (h *setHealth) resolved(now health.Health) health.Health {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.resolve(now)
}

// Unready returns an entry for each object that is not ready.
func (r *Runner) Unready() []report.Entry {
	r.health.mu.Lock()
	defer r.health.mu.Unlock()
	target := r.set.Target()
	var entries []report.Entry
	for id, now := range r.health.unready {
		if manifest := target.ByID[id]; manifest != nil {
			entry := report.Entry{ID: id, Version: manifest.Version, Action: report.Unchanged}
			entry.Health = "not ready: " + reasonOf(target, manifest, now)
			entries = append(entries, entry)
		}
	}
	return entries
}

// reasonOf returns a controller's words about an object, which may quote it or a Secret. manifest may be nil.
func reasonOf(snap *desired.Snapshot, manifest *object.Manifest, h health.Health) string {
	secrets := slices.Clip(snap.Secrets())
	if manifest != nil && manifest.Sensitive {
		secrets.AddObject(manifest.Object().Object)
	}
	return redact.Shorten(redact.URLs(secrets.Text(h.Reason)), maxReason)
}
