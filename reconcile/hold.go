package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

// hold is what should become of the annotation that keeps Flux off an object.
type hold int

const (
	holdAsItIs hold = iota
	holdWanted
	holdLifted
)

// holdHasRunOut judges a hold when the drift behind it cannot be planned. After a restart its end is unknown,
// so it then lasts as long as a pause may.
func (st *step) holdHasRunOut() bool {
	return time.Now().After(cmp.Or(st.track.heldUntil, st.driftedSince().Add(st.options.MaxPause)))
}

func (st *step) noteOthers() {
	if st.flux != nil && st.seen != nil {
		st.track.others = new(st.seen.Others)
	}
}

// wasEdited tells an edit from Flux's own write, without a plan: another manager owns a field that it did not.
func (st *step) wasEdited() bool {
	if st.track.others == nil {
		st.noteOthers()
	}
	return st.seen != nil && slices.ContainsFunc(st.seen.Others, func(now ownership.Other) bool {
		return !slices.ContainsFunc(*st.track.others, func(before ownership.Other) bool {
			return before.Manager == now.Manager && !slices.ContainsFunc(now.Paths, func(path string) bool { return !slices.Contains(before.Paths, path) })
		})
	})
}

// isPastItsHold reports whether a hold is known to have ended, for an object that cannot be judged as long as
// Flux's inputs are out of reach.
func (st *step) isPastItsHold() bool {
	return st.snap.render.Fault != nil && !st.untouchable && !st.track.paused && !st.track.heldUntil.IsZero() && time.Now().After(st.track.heldUntil)
}

// tendHold sets or lifts trueup's hold on Flux. A hold that someone else set is never touched.
func (s *settling) tendHold(ctx context.Context) error {
	for attempt := 1; s.seen != nil && !s.options.DryRun; attempt++ {
		s.track.held.Store(s.seen.HoldIsOurs)
		_, marked := s.seen.Annotations[object.HeldSinceKey]
		var edit map[string]any
		switch {
		case s.hold == holdWanted && s.mayAnnotate() && !s.seen.Is(object.FluxReconcileKey, object.Disabled):
			edit = map[string]any{object.FluxReconcileKey: object.Disabled, object.HeldSinceKey: s.driftedSince().Format(time.RFC3339Nano)}
		case s.hold == holdLifted && s.seen.HoldIsOurs:
			edit = map[string]any{object.FluxReconcileKey: nil, object.HeldSinceKey: nil}
		case s.hold == holdLifted && marked:
			edit = map[string]any{object.HeldSinceKey: nil}
		default:
			return nil
		}
		err := s.annotate(ctx, edit)
		if err == nil && s.hold == holdLifted {
			s.flux.nudge() // Lifting triggers nothing, and Flux may have skipped a deployment.
		}
		if errors.Is(err, apply.ErrStale) && attempt < maxAttempts {
			err = s.reread(ctx)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// noteHold keeps track of the holds that the watch sees. After a restart nothing else knows of one on an object
// that has left its Kustomization, and it would keep Flux off that object for good.
func (d *daemon) noteHold(id object.ID, seen *live.Sighting) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if delete(d.holds, id); seen == nil || !seen.HoldIsOurs {
		return
	}
	d.holds[id] = seen.Kustomization()
	if s := d.sets[d.holds[id]]; s != nil {
		if snap := s.inForce.Load(); snap == nil || snap.byID[id] == nil {
			s.trigger()
		}
	}
}

// heldFor returns the held objects that have a Kustomization's labels.
func (d *daemon) heldFor(name string) []*object.Manifest {
	if d == nil {
		return nil
	}
	d.mu.RLock()
	defer d.mu.RUnlock()
	var held []*object.Manifest
	for id, owner := range d.holds {
		if ref, err := d.cluster.Ref(id, ""); err == nil && owner == name {
			held = append(held, object.Opaque(id, ref.GVK.Version))
		}
	}
	return held
}

// keepDeparted adds to a snapshot in the making those of the held objects that have left the Kustomization.
func (snap *snapshot) keepDeparted(held []*object.Manifest) {
	snap.departed = map[object.ID]bool{}
	for _, m := range held {
		if snap.byID[m.ID] == nil {
			snap.departed[m.ID], snap.byID[m.ID], snap.manifests = true, m, append(snap.manifests, m)
			snap.warnings = append(snap.warnings, fmt.Sprintf("%s left the source while trueup held Flux back, so Flux has orphaned it; "+
				"delete it by hand, unless it moved to another Kustomization", m.ID))
		}
	}
}
