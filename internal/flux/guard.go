package flux

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/owner"
)

// Guard is one Kustomization as the owner of a set.
type Guard struct {
	fleet     *Fleet
	name      string
	cluster   *cluster.Client
	log       *zap.Logger
	inventory *inventory.Inventory

	// latest is nil if the Kustomization is not known. watched is set while a watch keeps it up to date.
	latest  atomic.Pointer[Kustomization]
	watched atomic.Bool
	// changed asks for a pass.
	changed  owner.Signal
	requests *gotk.Requests

	snapshot atomic.Pointer[desired.Snapshot]

	// The rest is the passes'.
	renderer renderer
	// unverifiedSince is since when the render has not matched Flux's.
	unverifiedSince time.Time
	// pauseWarning is what was found to depend on the Kustomization when it got the pause warnedOfPause.
	warnedOfPause, pauseWarning string
}

var (
	_ owner.Holder   = (*Guard)(nil)
	_ owner.Delegate = (*Guard)(nil)
	_ owner.Parent   = (*Guard)(nil)
)

func (f *Fleet) newGuard(name string) *Guard {
	return &Guard{
		fleet: f, name: name, cluster: f.Cluster, log: f.Log.With(zap.String("set", name)), inventory: inventory.InMemory(),
		changed: owner.NewSignal(), requests: gotk.NewRequests(kind, f.Cluster, name), renderer: renderer{fleet: f},
	}
}

// Identity implements owner.Owner.
func (g *Guard) Identity() owner.Identity {
	namespace, short, _ := strings.Cut(g.name, "/")
	selector := object.FluxNameLabel + "=" + short + "," + object.FluxNamespaceLabel + "=" + namespace
	return owner.Identity{Name: g.name, Program: principal.Name, Selector: selector, View: g.fleet.view()}
}

// Inventory is only in memory, as Flux keeps its own.
func (g *Guard) Inventory() *inventory.Inventory { return g.inventory }

// LastVerdict implements owner.Owner.
func (g *Guard) LastVerdict() decide.Verdict {
	if k := g.latest.Load(); k != nil {
		return k.phase()
	}
	return decide.Withdrawn.Because("the Kustomization does not exist")
}

// Rival is another Kustomization.
func (g *Guard) Rival(_ object.ID, meta object.Meta, _ *object.Manifest) owner.Rival {
	if name := meta.Kustomization(); name != g.name && name != "" {
		return owner.Rival{Name: "the Flux Kustomization " + name}
	}
	return owner.Rival{}
}

// PauseCarrier returns the Kustomization.
func (g *Guard) PauseCarrier() (cluster.Ref, *unstructured.Unstructured) {
	ref, err := kind.Ref(g.cluster, g.name)
	if k := g.latest.Load(); k != nil && err == nil {
		return ref, k.Metadata
	}
	return ref, nil
}

// Refresh reads the Kustomization, unless a watch does.
func (g *Guard) Refresh(ctx context.Context) error {
	if g.watched.Load() && g.latest.Load() != nil {
		return nil
	}
	k, err := Get(ctx, g.cluster, g.name)
	if err == nil || errors.Is(err, gotk.ErrAbsent) {
		g.latest.Store(k)
	}
	return err
}

// Reference implements owner.Parent.
func (g *Guard) Reference() (*corev1.ObjectReference, string) {
	k := g.latest.Load()
	if k == nil {
		return nil, ""
	}
	return &corev1.ObjectReference{APIVersion: k.APIVersion, Kind: k.Kind, Namespace: k.Namespace, Name: k.Name, UID: k.UID}, k.Status.LastAppliedRevision
}

// Request has Flux asked to reconcile.
func (g *Guard) Request() { g.requests.Raise() }

// Flush implements owner.Delegate.
func (g *Guard) Flush(ctx context.Context) error { return g.requests.Flush(ctx) }

// Corrected needs no run: what a failing Flux stumbles on is handed to it, not corrected.
func (g *Guard) Corrected() {}

// Follow passes on the Kustomization's changes, and the requests to Flux.
func (g *Guard) Follow(ctx context.Context, changed func()) {
	g.fleet.enrol(g)
	defer g.fleet.dismiss(g)
	var passing sync.WaitGroup
	defer passing.Wait()
	passing.Go(func() { g.changed.Each(ctx, changed) })
	g.requests.Follow(ctx, g.log)
}

// Watched implements gotk.Member.
func (g *Guard) Watched(watched bool) { g.watched.Store(watched) }

// Observe takes the Kustomization from its watch. A pass follows whenever Flux is not mid-run, and so catches up
// with the drift that had to wait.
func (g *Guard) Observe(u *unstructured.Unstructured) {
	before, k := g.take(u)
	pauseChanged := before != nil && k != nil && before.Annotations[object.PauseKey] != k.Annotations[object.PauseKey]
	if g.LastVerdict().Status != decide.Busy || pauseChanged {
		g.changed.Raise()
	}
	if u == nil {
		g.warnOfHolds()
	}
}

func (g *Guard) take(u *unstructured.Unstructured) (before, k *Kustomization) {
	if u != nil {
		k, _ = Parse(u) // Refresh reports one that cannot be read.
	}
	return g.latest.Swap(k), k
}
