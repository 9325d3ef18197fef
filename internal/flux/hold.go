package flux

import (
	"context"
	"fmt"

	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
)

// HoldKey implements owner.Holder.
func (g *Guard) HoldKey() string { return object.FluxReconcileKey }

// NoteHold implements owner.Holder.
func (g *Guard) NoteHold(id object.ID, seen *live.Sighting) { g.fleet.noteHold(id, seen) }

// HoldNotice implements owner.Holder.
func (g *Guard) HoldNotice(seen *live.Sighting) string {
	switch {
	case !seen.Is(object.FluxReconcileKey, object.Disabled):
		return "Flux is not held back, as trueup changes no object"
	case g.LastVerdict().Status == decide.Busy:
		return "Flux is mid-run and may still revert the object; the pause is in force once Flux is idle"
	}
	return "Flux is idle and held back, so the pause is in force"
}

// Holding implements owner.Holder.
func (g *Guard) Holding(id object.ID) decide.Holding {
	if k := g.Latest(); k != nil && k.awaits(id) {
		return decide.HoldsForPauses
	}
	return decide.HoldsAlways
}

// HoldWarning implements owner.Holder.
func (g *Guard) HoldWarning(ctx context.Context, id object.ID) string {
	if g.Holding(id) == decide.HoldsAlways {
		return ""
	}
	return g.healthWarning(ctx, "a held object")
}

// KeepSetPause implements owner.Holder.
func (g *Guard) KeepSetPause(ctx context.Context, mayWrite bool) (string, error) {
	caveat := "Flux still deploys to the objects that nobody edits, unless it is suspended; " +
		"what nested Kustomizations and HelmReleases deploy is not covered"
	if k := g.Latest(); k != nil && k.Spec.Wait {
		if pause := k.Annotations[object.PauseKey]; g.warnedOfPause != pause {
			g.warnedOfPause = pause
			g.pauseWarning = g.healthWarning(ctx, "an edited object")
		}
		caveat += "; " + g.pauseWarning
	}
	if !mayWrite {
		return caveat, nil
	}
	return caveat, g.ShareInPause(ctx)
}

// Saw keeps track of trueup's holds. After a restart nothing else knows of one on an object that has left its
// Kustomization, and it would keep Flux off that object for good.
func (f *Fleet) Saw(view live.View, id object.ID, seen *live.Sighting) {
	if view.Manager == Manager {
		f.noteHold(id, seen)
	}
}

func (f *Fleet) noteHold(id object.ID, seen *live.Sighting) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if !seen.Owns(object.FluxReconcileKey) {
		delete(f.holds, id)
		return
	}
	f.holds[id] = seen.Kustomization()
	if g := f.guards[seen.Kustomization()]; g != nil && !g.covers(id) {
		g.AskForPass()
	}
}

func (g *Guard) covers(id object.ID) bool {
	snap := g.snapshot.Load()
	return snap != nil && snap.ByID[id] != nil
}

// heldBy returns the held objects that have a Kustomization's labels.
func (f *Fleet) heldBy(name string) []*object.Manifest {
	f.mu.Lock()
	defer f.mu.Unlock()
	var held []*object.Manifest
	for id, holder := range f.holds {
		if ref, err := f.Cluster.Ref(id, ""); err == nil && holder == name {
			held = append(held, object.Opaque(id, ref.GVK.Version))
		}
	}
	return held
}

func (g *Guard) warnOfHolds() {
	for _, m := range g.fleet.heldBy(g.Name) {
		g.Log.Warn(fmt.Sprintf("%s is held, and its Kustomization is deleted or no longer selected; "+
			"unless another trueup guards it, remove its %s annotation", m.ID, object.FluxReconcileKey))
	}
}

// keepDeparted adds the held objects that have left the Kustomization to a new snapshot, so that their holds get lifted.
func keepDeparted(snap *desired.Snapshot, held []*object.Manifest) {
	snap.Departed = map[object.ID]string{}
	for _, m := range held {
		if snap.ByID[m.ID] != nil {
			continue
		}
		snap.Departed[m.ID] = "it has left the Kustomization"
		snap.ByID[m.ID] = m
		snap.Manifests = append(snap.Manifests, m)
		snap.Warnings = append(snap.Warnings, fmt.Sprintf("%s left the source while trueup held Flux back, so Flux has orphaned it; "+
			"nothing will prune it, so check whether it is still needed", m.ID))
	}
}
