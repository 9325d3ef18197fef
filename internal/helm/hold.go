package helm

import (
	"context"

	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Nothing holds one object back from an upgrade, which reverts a fix even in a field that the chart did not change.
const untilUpgrade = "or the next Helm upgrade"

// HoldKey implements owner.Holder.
func (g *Guard) HoldKey() string { return object.HelmDriftKey }

// Holding asks for holds only if helm-controller corrects drift itself.
func (g *Guard) Holding(object.ID) decide.Holding {
	if g.Latest().corrects() {
		return decide.HoldsAlways
	}
	return decide.HoldsNever
}

// NoteHold has nothing to note, as Helm deletes an object that leaves a chart whether or not it is held.
func (g *Guard) NoteHold(object.ID, *live.Sighting) {}

// HoldNotice implements owner.Holder.
func (g *Guard) HoldNotice(seen *live.Sighting) string {
	if g.Latest().corrects() && !seen.Is(object.HelmDriftKey, object.Disabled) {
		return untilUpgrade + "; helm-controller is not held back, as trueup changes no object"
	}
	return untilUpgrade
}

// HoldWarning is always empty, as Helm waits for a held object like any other.
func (g *Guard) HoldWarning(context.Context, object.ID) string { return "" }

// KeepSetPause implements owner.Holder.
func (g *Guard) KeepSetPause(ctx context.Context, mayWrite bool) (string, error) {
	if !mayWrite || !g.managed {
		return untilUpgrade, nil
	}
	return untilUpgrade, g.ShareInPause(ctx)
}
