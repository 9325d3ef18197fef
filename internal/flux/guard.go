package flux

import (
	"context"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/owner"
)

// Guard is one Kustomization as the owner of a set.
type Guard struct {
	*gotk.Guard[Kustomization]
	fleet    *Fleet
	snapshot atomic.Pointer[desired.Snapshot]

	// Only passes use the other fields, and passes never overlap.
	renderer renderer
	// unverifiedSince is when the render stopped matching Flux's.
	unverifiedSince time.Time
	// pauseWarning names the Kustomization's dependents. It is worked out once for each pause, whose value is warnedOfPause.
	warnedOfPause, pauseWarning string
}

var (
	_ owner.Holder        = (*Guard)(nil)
	_ owner.Delegate      = (*Guard)(nil)
	_ owner.Parent        = (*Guard)(nil)
	_ owner.HealthChecker = (*Guard)(nil)
)

func (f *Fleet) newGuard(name string) *Guard {
	log := f.Log.With(zap.String("set", name))
	return &Guard{Guard: gotk.NewGuard(kind, Parse, f.Cluster, name, log), fleet: f, renderer: renderer{fleet: f}}
}

// Identity implements owner.Owner.
func (g *Guard) Identity() owner.Identity {
	namespace, short, _ := strings.Cut(g.Name, "/")
	selector := object.FluxNameLabel + "=" + short + "," + object.FluxNamespaceLabel + "=" + namespace
	return owner.Identity{Name: g.Name, Program: principal.Name, Selector: selector, View: g.fleet.view()}
}

// LastVerdict implements owner.Owner.
func (g *Guard) LastVerdict() decide.Verdict {
	if k := g.Latest(); k != nil {
		return k.phase()
	}
	return decide.Withdrawn.Because("the Kustomization does not exist")
}

// Rival returns the other Kustomization whose labels the object has, if any.
func (g *Guard) Rival(id object.ID, meta object.Meta, _ *object.Manifest) owner.Rival {
	if claimant := meta.Claimant(id, object.ByKustomization); claimant.By != nil && claimant.FullName() != g.Name {
		return owner.Rival{Name: claimant.Phrase()}
	}
	return owner.Rival{}
}

// Reference implements owner.Parent.
func (g *Guard) Reference() (*corev1.ObjectReference, string) {
	k := g.Latest()
	if k == nil {
		return nil, ""
	}
	return g.ObjectReference(), k.Status.LastAppliedRevision
}

// Corrected asks for no run. While Flux fails, trueup hands drift over to it and corrects nothing.
func (g *Guard) Corrected() {}

// Follow also makes the guard known to its fleet, which tells it of holds.
func (g *Guard) Follow(ctx context.Context, changed func()) {
	g.fleet.addGuard(g)
	defer g.fleet.removeGuard(g)
	g.Guard.Follow(ctx, changed)
}

// Observe takes the Kustomization from its watch. A pass follows whenever Flux is not mid-run, and so catches up
// with the drift that had to wait.
func (g *Guard) Observe(u *unstructured.Unstructured) {
	before := g.Latest()
	g.Remember(u)
	k := g.Latest()
	pauseChanged := before != nil && k != nil && before.Annotations[object.PauseKey] != k.Annotations[object.PauseKey]
	if g.LastVerdict().Status != decide.Busy || pauseChanged {
		g.AskForPass()
	}
	if u == nil {
		g.warnOfHolds()
	}
}
