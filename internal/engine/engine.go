// Package engine takes one object from its assessment to its record: it observes, plans, has the decision made, acts
// and records. It knows nothing of waves, hooks or the order of a pass.
package engine

import (
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/pace"
	"github.com/trueup-gitops/trueup/internal/reload"
	"github.com/trueup-gitops/trueup/internal/telemetry"
)

// bulkInFlight bounds the bytes of large manifests in flight, each of which is copied many times on its way.
const bulkInFlight = 4 << 20

// Process is the settings and services that all sets of a process share.
type Process struct {
	// Cluster refuses to write in a dry run, and once the Lease is lost.
	Cluster *cluster.Client
	Policy  *Policy
	// HealthRules are the user's.
	HealthRules *reload.File[health.Rules]
	Metrics     *telemetry.Metrics
	Events      *telemetry.Recorder
	// Corrections tells whether any are under way.
	Corrections *pace.Rush
	// Concurrency bounds the objects in flight across all passes.
	Concurrency int
	// OnProgress and OnWaiting may be nil.
	OnProgress func(phase string, done, total int)
	OnWaiting  func(what string)
}

// Engine serves the sets of one call of Once, or of one term of Run.
type Engine struct {
	Process
	Judge *health.Judge
	// Homes has the Namespaces that one of a group's sets has found to exist. If one has gone since, writing the inventory fails.
	Homes sync.Map
	pool  *pace.Slots
	bulk  *semaphore.Weighted
}

// New returns an engine with no sets.
func New(process Process) *Engine {
	judge := &health.Judge{HasStatus: process.Cluster.HasStatus}
	return &Engine{Process: process, Judge: judge, pool: pace.NewSlots(process.Concurrency), bulk: semaphore.NewWeighted(bulkInFlight)}
}

// Each calls do for every item, with at most Concurrency in flight in the whole engine.
func Each[T any](s *Set, phase string, items []T, do func(T)) {
	advance := s.progress(phase, len(items))
	pace.Each(s.Engine.pool, s.lane(), items, func(item T) {
		do(item)
		advance()
	})
}

// Stepper is a Step, or what embeds one.
type Stepper interface {
	Manifest() *object.Manifest
	isAtRest() bool
}

// EachObject is Each for steps, of which fewer run at once if their manifests are large. Those that need no request
// are taken one by one, as many goroutines would only keep corrections from the processors.
func EachObject[T Stepper](s *Set, phase string, items []T, do func(T)) {
	e := s.Engine
	var resting []T
	var batches [][]T
	for i, item := range items {
		if item.isAtRest() {
			resting = append(resting, item)
		} else {
			batches = append(batches, items[i:i+1])
		}
	}
	if len(resting) > 0 {
		batches = append(batches, resting)
	}
	advance := s.progress(phase, len(items))
	pace.Each(e.pool, s.lane(), batches, func(batch []T) {
		for _, item := range batch {
			e.withRoomFor(item.Manifest(), func() { do(item) })
			advance()
		}
	})
}

func (e *Engine) withRoomFor(manifest *object.Manifest, work func()) {
	if size := int64(min(manifest.Content().Size(), bulkInFlight)); size >= object.BulkySize {
		_ = e.bulk.Acquire(context.Background(), size) // The holders end with the pass's time.
		defer e.bulk.Release(size)
	}
	work()
}

// lane gives one of a group's sets only a share of the slots, so that its hung webhook leaves some to the others.
func (s *Set) lane() pace.Lane {
	if s.Sibling == nil {
		return pace.Lane{}
	}
	return pace.Lane{Set: s.Identity.Name, Namespace: s.Settings.Namespace}
}

// progress returns the function that counts one more item as done.
func (s *Set) progress(phase string, total int) (advance func()) {
	var done atomic.Int64
	return func() {
		if s.Engine.OnProgress != nil {
			s.Engine.OnProgress(phase, int(done.Add(1)), total)
		}
	}
}
