package reconcile

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

// provider is where a set's desired state comes from: a source, or a Flux Kustomization.
type provider interface {
	// pass gets the current snapshot and makes a pass over it.
	pass(ctx context.Context, full bool) Report
	// follow does, until ctx ends, the provider's own background work under Run.
	follow(ctx context.Context)
	// pauseCarrier returns the object whose annotation pauses the whole set, or nil.
	pauseCarrier() (cluster.Ref, *unstructured.Unstructured)
	// refresh reads that object again.
	refresh(ctx context.Context) error
}

// set is a named set of objects and all that is remembered about them.
type set struct {
	*engine
	name     string
	log      *zap.Logger
	provider provider
	// flux is the provider, if the set is a Kustomization's.
	flux *fluxProvider
	// self is the applying manager, and selector matches the set's objects.
	self, selector string
	inventory      *inventory.Inventory
	// inForce is what drift is corrected against.
	inForce atomic.Pointer[snapshot]
	// carrier summarises the pause carrier.
	carrier atomic.Pointer[carrier]
	status  status
	// said is what the previous pass warned of, and setPauseNotice what was last said of the set's pause.
	said           map[string]bool
	setPauseNotice string

	tracksMu sync.Mutex
	tracks   map[object.ID]*track

	running
}

// track is what a process remembers of one object. Its lock orders passes and corrections, and guards its fields.
type track struct {
	sync.Mutex
	// writes counts trueup's writes, and events the changes that the watch saw.
	writes, events atomic.Int64
	// held is set while trueup holds Flux back from the object.
	held atomic.Bool
	// written is the result of the last write, until the watch has caught up.
	written *live.Sighting
	// memo is the plan for an object that was left as it is, so that asking again costs no request.
	memo atomic.Pointer[memo]
	// owned is what Flux owned when last all was well, kept only when its manifest is unknown.
	owned atomic.Pointer[ownedFields]
	// fluxMeta is, in that case, the labels and annotations that Flux applied.
	fluxMeta atomic.Pointer[object.Meta]

	// detected, announced and pauseNotice keep the same thing from being said twice.
	detected, announced, pauseNotice string
	// paused is set while any pause covers the object, and ownPause while its own does.
	paused, ownPause bool
	fight            fight
	// heldUntil is when the reason for a hold on Flux ends, if that is known.
	heldUntil time.Time
	handedOff handOff
	// others is what managers other than Flux owned when last all was well.
	others *[]ownership.Other
}

type memo struct {
	key  string
	plan *apply.Plan
}

type ownedFields struct {
	of    *snapshot
	paths []field.Path
}

func (e *engine) newSet(name string, inv *inventory.Inventory) *set {
	return &set{engine: e, name: name, log: e.options.Logger.With(zap.String("set", name)), inventory: inv, tracks: map[object.ID]*track{}}
}

func (s *set) track(id object.ID) *track {
	s.tracksMu.Lock()
	defer s.tracksMu.Unlock()
	if s.tracks[id] == nil {
		s.tracks[id] = &track{}
	}
	return s.tracks[id]
}

// forgetGone drops what is remembered of objects that are neither wanted nor await pruning.
func (s *set) forgetGone(snap *snapshot) {
	var gone []*track
	s.tracksMu.Lock()
	for id, t := range s.tracks {
		if _, recorded := s.inventory.Get(id); snap.byID[id] == nil && !recorded {
			gone = append(gone, t)
			delete(s.tracks, id)
		}
	}
	s.tracksMu.Unlock()
	for _, t := range gone {
		t.Lock()
		if t.fight.active() {
			s.metrics.Fights(s.name, -1)
		}
		t.Unlock()
	}
}

// reconcile makes one pass and puts it on record.
func (s *set) reconcile(ctx context.Context, full bool) Report {
	began := time.Now()
	report := s.provider.pass(ctx, full)
	if s.daemon != nil && s.life.Err() != nil {
		return report // What a shutdown interrupts is no fault.
	}
	s.said = logProblems(s.log, report, s.said)
	revision := ""
	if snap := s.inForce.Load(); snap != nil {
		revision = snap.revision
	}
	s.metrics.Passed(s.name, revision, time.Since(began), len(report.Errors) > 0)
	return report
}
