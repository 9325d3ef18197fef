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
// One of a group's sets gets only a share of that, so that its hung webhook leaves some to the others.
func Each[T any](s *Set, phase string, items []T, do func(T)) {
	e := s.Engine
	var lane pace.Lane
	if s.Sibling != nil {
		lane = pace.Lane{Set: s.Identity.Name, Namespace: s.Settings.Namespace}
	}
	var done atomic.Int64
	pace.Each(e.pool, lane, items, func(item T) {
		do(item)
		if e.OnProgress != nil {
			e.OnProgress(phase, int(done.Add(1)), len(items))
		}
	})
}

// EachObject is Each for work on manifests, of which fewer run at once if they are large.
func EachObject[T interface{ Manifest() *object.Manifest }](s *Set, phase string, items []T, do func(T)) {
	e := s.Engine
	Each(s, phase, items, func(item T) {
		if size := int64(min(item.Manifest().Content().Size(), bulkInFlight)); size >= object.BulkySize {
			_ = e.bulk.Acquire(context.Background(), size) // The holders end with the pass's time.
			defer e.bulk.Release(size)
		}
		do(item)
	})
}
