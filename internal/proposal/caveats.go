package proposal

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
)

// noteCaveats adds to a finished set what its objects alone do not show.
func (p *preview) noteCaveats(ctx context.Context, set *Set) {
	touched := set.isMeantToChange() || p.changes(ctx, set.id)
	switch {
	case set.isStuck && touched && set.Fault == nil:
		set.Fault = errors.New(set.obstacle + ", so Flux applies none of this")
	case set.obstacle != "" && touched:
		set.Warnings = append(set.Warnings, set.obstacle)
	}
	if set.id.GroupKind() == object.Kustomization && slices.ContainsFunc(set.Objects, (*Object).isRefused) {
		for _, o := range set.Objects {
			if o.Plan != nil && o.Plan.Action == apply.Recreate && o.Withheld != "" {
				set.Warnings = append(set.Warnings, fmt.Sprintf("Flux may delete %s to recreate it, and fail before it has created it", o.ID))
			}
		}
	}
	if set.reinstalled != "" {
		set.Warnings = append(set.Warnings, set.reinstalled+", so Flux uninstalls the release before it installs it again")
	}
	if touched {
		p.checkFields(ctx, set)
		p.checkFormerSpec(ctx, set)
	}
	if set.isMeantToChange() {
		p.noteSuspension(ctx, set)
		p.noteLateInputs(ctx, set)
		p.notePauses(ctx, set)
	}
}

// noteSuspension warns of a source that the merge itself suspends.
func (p *preview) noteSuspension(ctx context.Context, set *Set) {
	source, _, _ := p.after(ctx, set.source)
	if source != nil && object.BoolAt(source, "spec", "suspend") && set.obstacle == "" && p.changes(ctx, set.source) {
		set.Warnings = append(set.Warnings, fmt.Sprintf("%s gets suspended, so Flux does not see the merges that follow", set.source))
	}
}

// watchLabel has Flux run whatever uses a ConfigMap or Secret as soon as that changes.
const watchLabel = "reconcile.fluxcd.io/watch"

// noteLateInputs says when Flux takes up new variables or values, if the merge does not make it do so.
func (p *preview) noteLateInputs(ctx context.Context, set *Set) {
	owner, _, _ := p.after(ctx, set.id)
	if owner == nil || p.changes(ctx, set.id) {
		return
	}
	for _, id := range set.takesFrom {
		input, _, _ := p.after(ctx, id)
		if !p.changes(ctx, id) || (input != nil && input.GetLabels()[watchLabel] == "Enabled") || p.runsAfter(ctx, set, p.defined[id].set, map[*Set]bool{}) {
			continue
		}
		set.Warnings = append(set.Warnings, fmt.Sprintf("Flux takes up the change of %s later: at its next run, within spec.interval, which is %s; "+
			"give that object the label %s: Enabled to have it done at once", id, object.StringAt(owner, "spec", "interval"), watchLabel))
	}
}

// notePauses names the pauses that put a change off, and those that an upgrade ends.
func (p *preview) notePauses(ctx context.Context, set *Set) {
	isRelease := set.id.GroupKind() == object.HelmRelease
	for _, o := range set.Objects {
		switch pause := pauseOf(o.Live); {
		case pause == "" || !o.Changes():
		case isRelease:
			set.Warnings = append(set.Warnings, fmt.Sprintf("%s is %s, but an upgrade changes it all the same", o.ID, pause))
		case isHeld(o.Live):
			set.Warnings = append(set.Warnings, fmt.Sprintf("%s is %s; Flux makes its change when the pause ends", o.ID, pause))
		}
	}
	if owner, _, _ := p.before(ctx, set.id); isRelease && pauseOf(owner) != "" {
		set.Warnings = append(set.Warnings, fmt.Sprintf("the release is %s; its upgrade overwrites any fix that the source lacks", pauseOf(owner)))
	}
}

// pauseOf describes the pause of a live object, which may be nil. It is "" if there is none.
func pauseOf(u *unstructured.Unstructured) string {
	if u == nil {
		return ""
	}
	const anyLength = time.Duration(math.MaxInt64 / 2) // The sidecar has seen to its own limit.
	if pause := decide.OwnPause(live.Sight(u, live.View{}), inventory.Pause{}, time.Now(), anyLength); pause.Active() {
		return pause.String()
	}
	return ""
}

// isHeld reports whether trueup keeps kustomize-controller off a live object.
func isHeld(u *unstructured.Unstructured) bool {
	return live.Sight(u, live.View{}).Owns(object.FluxReconcileKey)
}
