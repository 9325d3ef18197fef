package engine

import (
	"maps"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"

	"k8s.io/apimachinery/pkg/types"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
	"github.com/trueup-gitops/trueup/internal/report"
)

// objectState is what a process remembers of one object. Its lock orders passes and corrections.
type objectState struct {
	mu sync.Mutex
	// past may be used only under the lock. Without that it is often nil.
	past *past
	// writes counts trueup's writes, and events the changes that the watch saw.
	writes, events atomic.Int64
	cached         atomic.Pointer[cachedPlan]
	// change is the watch's latest event, until it is dealt with.
	change atomic.Pointer[Change]
	// ended is the object as the watch saw it go.
	ended  atomic.Pointer[live.Sighting]
	opaque opaqueMemory
	// createdEarly is set if trueup created the object from a manifest that its owner had just replaced.
	createdEarly atomic.Pointer[earlyCreate]
	// fighting repeats what memory says, for readers that do not hold the lock.
	fighting atomic.Bool
}

// past is what has happened to an object. For most that is nothing, and they borrow a blank one while they are locked.
type past struct {
	// written is the result of the last write, until the watch has caught up. writtenIn is the watch's epoch then.
	written   *live.Sighting
	writtenIn int64

	memory     decide.Memory
	announced  announcements
	handedOver handOver
	// left is the entry of drift that was last left as it is, and leftAt the digest of the manifest that it differed from.
	left   *report.Entry
	leftAt string
	// others is what other managers owned when the object last matched. It is kept only for an owner that can be held back.
	others *[]ownership.Other
}

var blankPasts = sync.Pool{New: func() any { return new(past) }}

func (s *objectState) Lock() {
	s.mu.Lock()
	if s.past == nil {
		s.past, _ = blankPasts.Get().(*past)
	}
}

func (s *objectState) Unlock() {
	defer s.mu.Unlock()
	if reflect.ValueOf(s.past).Elem().IsZero() {
		blankPasts.Put(s.past)
		s.past = nil
	}
}

// earlyCreate is an object, and the digest of the manifest that it was created from.
type earlyCreate struct {
	uid      types.UID
	manifest string
}

// cachedPlan is the plan for an object that was left as it is. It is stale once any part of its key differs.
type cachedPlan struct {
	key  planKey
	plan *apply.Plan
}

type planKey struct {
	manifest, rules string
	// content is that of the revision for a deployment, and "" for drift.
	content string
	rerun   bool
	// uid and state are empty if the object is absent.
	uid   types.UID
	state string
}

func (s *Set) stateOf(id object.ID) *objectState {
	s.statesMu.Lock()
	defer s.statesMu.Unlock()
	if s.states[id] == nil {
		s.states[id] = &objectState{}
	}
	return s.states[id]
}

// NoteEnded remembers how an object was when the watch saw it go.
func (s *Set) NoteEnded(id object.ID, last *live.Sighting) { s.stateOf(id).ended.Store(last) }

// Ended returns the last object of this name that the watch saw go, or nil.
func (s *Set) Ended(id object.ID) *live.Sighting { return s.stateOf(id).ended.Load() }

// WhilePruning calls prune with no correction of the object under way. prune reports whether a pause keeps the object,
// so that the end of that pause triggers a pass.
func (s *Set) WhilePruning(id object.ID, prune func() (paused bool)) {
	state := s.stateOf(id)
	state.Lock()
	defer state.Unlock()
	state.past.memory.Paused = prune()
}

// ForgetGone drops what is remembered of objects that are neither wanted nor await pruning.
func (s *Set) ForgetGone(snap *desired.Snapshot) {
	var gone []*objectState
	s.statesMu.Lock()
	for id, state := range s.states {
		if snap.ByID[id] != nil {
			continue
		}
		if _, recorded := s.Inventory.Get(id); !recorded {
			gone = append(gone, state)
			delete(s.states, id)
		}
	}
	s.statesMu.Unlock()
	s.endFightsOver(gone)
}

// EndFights is called when the set is no longer served, as one that replaces it shares its metrics.
func (s *Set) EndFights() {
	s.statesMu.Lock()
	all := slices.Collect(maps.Values(s.states))
	s.statesMu.Unlock()
	s.endFightsOver(all)
}

func (s *Set) endFightsOver(states []*objectState) {
	for _, state := range states {
		state.Lock()
		if state.past.memory.Fight.Active() {
			s.Engine.Metrics.Fights(s.Identity.Name, -1)
		}
		state.past.memory.Fight = decide.Fight{}
		state.Unlock()
	}
}

// IsFoughtOver reports whether another writer keeps changing an object back.
func (s *Set) IsFoughtOver(id object.ID) bool { return s.stateOf(id).fighting.Load() }
