package engine

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/admission"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/report"
)

const correctionTimeout = time.Minute

// Change is an object as a watch event had it. Whole is nil if the object has to be read.
type Change struct {
	Seen  *live.Sighting
	Whole *unstructured.Unstructured
}

// Saw takes a watch event. It never blocks.
func (s *Set) Saw(id object.ID, change Change) {
	// The pause is noted here, because only the watch sees each write by itself, and the object may be gone before it is read.
	s.rememberPause(id, change.Seen, time.Now())
	state := s.stateOf(id)
	state.events.Add(1)
	state.change.Store(&change)
}

// Correct handles one object between the passes of a daemon. The entry is nil if there is nothing to report.
func (s *Set) Correct(ctx context.Context, id object.ID) (*report.Entry, Again) {
	state := s.stateOf(id)
	state.Lock()
	defer state.Unlock()
	latest := state.change.Swap(nil)
	st := s.newCorrection(id)
	if st == nil {
		if state.past.memory.Paused { // The end of a pause may call for a deployment or for pruning.
			state.past.memory.Paused = false
			s.Daemon.RequestPass()
		}
		return nil, Again{}
	}
	st.locked = true
	st.LookUp()
	st.preferOwnWrite()
	paused := s.CoveringPause(id, st.seen, st.began).Active()
	if until := decide.Backoff(state.past.memory.Fight, st.converged(), paused, st.began); !until.IsZero() {
		return nil, Again{At: until}
	}

	ctx, cancel := context.WithTimeout(ctx, min(correctionTimeout, s.Settings.Timeout))
	defer cancel()
	if latest != nil && latest.Seen == st.seen && latest.Whole != nil && latest.Whole.GroupVersionKind() == st.manifest.GVK() {
		st.object = latest.Whole
		if !paused && st.NeedsPlan() {
			st.askOwnerEarly(ctx)
		}
	}
	st.Assess(ctx)
	again := st.resolve(ctx, "")
	if st.overtaken() {
		return nil, Again{} // The run that deploys the object reports on it.
	}
	return s.endCorrection(st, again)
}

// newCorrection returns nil for a hook, and for an object that a pass has to deploy or prune.
// The caller holds the object's lock, so that a pass which has moved on to another revision is never undone.
func (s *Set) newCorrection(id object.ID) *Step {
	snap, manifest := s.InForce().Lookup(s.Record(id))
	if manifest == nil || s.HookOf(manifest) != nil {
		return nil
	}
	st := s.NewStep(snap, manifest, false, &admission.Mutators{Cluster: s.Cluster})
	if st.deployment {
		return nil
	}
	st.pinned = s.Inventory.Pin().At(st.began).IsSet()
	return st
}

func (s *Set) endCorrection(st *Step, again Again) (*report.Entry, Again) {
	entry := st.Entry()
	if st.action == report.Created && object.StageOf(st.manifest.GroupKind()) == object.StageDefinitions {
		s.Daemon.RequestPass() // What a Namespace or a CRD held was deleted with it.
	}
	if st.action == report.Failed && s.Daemon.Life().Err() == nil {
		s.Log.Error(redact.Printable(entry.Failure()))
		again.WithBackoff = true
	}
	return &entry, again
}

// HookOf returns the hook's settings, or nil. It is always nil beside Flux and Helm, which run their own hooks.
func (s *Set) HookOf(manifest *object.Manifest) *object.Hook {
	if !s.Deploys() {
		return nil
	}
	return manifest.ActiveHook()
}

// preferOwnWrite takes the result of trueup's last write for as long as the watch lags behind it.
func (st *Step) preferOwnWrite() {
	state := st.state
	sameEpoch := state.past.written != nil && state.past.writtenIn == st.set.Daemon.Watcher().Epoch()
	if sameEpoch && st.seen != nil && st.seen.Before(state.past.written.ResourceVersion) {
		st.seen = state.past.written
	} else {
		state.past.written, state.past.writtenIn = nil, 0
	}
}
