package gotk

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/pace"
)

// Guard follows one Kustomization or HelmRelease, of which T is the parsed form. The guards of the packages flux and
// helm embed it, and add their write rules.
type Guard[T any] struct {
	Cluster *cluster.Client
	// Name is written namespace/name.
	Name string
	Log  *zap.Logger

	kind      Kind
	parse     func(*unstructured.Unstructured) (*T, error)
	inventory *inventory.Inventory
	// latest has no answer if the object is gone or not known. watched is set while a watch keeps it up to date.
	latest  cluster.Newest[parsed[T]]
	watched atomic.Bool
	// released is nil unless the object has come out of a pause with a hold on it, and may still lack a fix.
	released atomic.Pointer[release]
	// passDue asks trueup for a pass, and runDue asks Flux for a run.
	passDue, runDue pace.Signal
}

// parsed is the object at one moment.
type parsed[T any] struct {
	object *T
	// metadata is the object without its spec and status.
	metadata *unstructured.Unstructured
}

// NewGuard makes no request.
func NewGuard[T any](kind Kind, parse func(*unstructured.Unstructured) (*T, error), client *cluster.Client, name string, log *zap.Logger) *Guard[T] {
	return &Guard[T]{
		Cluster: client, Name: name, Log: log, kind: kind, parse: parse,
		inventory: inventory.InMemory(), passDue: pace.NewSignal(), runDue: pace.NewSignal(),
	}
}

// Inventory is only in memory, as Flux and Helm keep their own records.
func (g *Guard[T]) Inventory() *inventory.Inventory { return g.inventory }

// Latest returns the object as last seen, or nil.
func (g *Guard[T]) Latest() *T {
	if latest := g.latest.Load(); latest != nil {
		return latest.object
	}
	return nil
}

// Get reads the object, uncached, and does not remember it.
func (g *Guard[T]) Get(ctx context.Context) (*T, error) {
	found, err := g.get(ctx)
	if err != nil {
		return nil, err
	}
	return found.object, nil
}

func (g *Guard[T]) get(ctx context.Context) (*parsed[T], error) {
	u, err := g.kind.Get(ctx, g.Cluster, g.Name)
	if err != nil {
		return nil, err
	}
	return g.parsedFrom(u)
}

func (g *Guard[T]) parsedFrom(u *unstructured.Unstructured) (*parsed[T], error) {
	object, err := g.parse(u)
	if err != nil {
		return nil, err
	}
	metadata := &unstructured.Unstructured{Object: map[string]any{"metadata": u.Object["metadata"]}}
	return &parsed[T]{object: object, metadata: metadata}, nil
}

// Refresh reads the object, unless a watch does. What the watch sees during the read stays, as the watch would not
// tell of it again.
func (g *Guard[T]) Refresh(ctx context.Context) error {
	if g.watched.Load() && g.Latest() != nil {
		return nil
	}
	read := g.latest.Begin()
	found, err := g.get(ctx)
	if err != nil && !errors.Is(err, ErrAbsent) {
		return err
	}
	kept := g.latest.Store(read, found)
	if !kept && g.Latest() != nil {
		return nil // The object exists now, whatever this read found.
	}
	return err
}

// Remember takes the object from its watch, or nil if it is gone.
func (g *Guard[T]) Remember(u *unstructured.Unstructured) {
	var seen *parsed[T]
	if u != nil {
		seen, _ = g.parsedFrom(u) // Refresh reports an object that cannot be parsed.
	}
	if last := g.latest.Load(); last.isHeldByPause() && !seen.isHeldByPause() {
		g.released.Store(&release{at: time.Now(), generation: last.metadata.GetGeneration()})
	}
	g.latest.Store(g.latest.Begin(), seen)
}

// Observe implements Member.
func (g *Guard[T]) Observe(u *unstructured.Unstructured) {
	g.Remember(u)
	g.AskForPass()
}

// Watched implements Member.
func (g *Guard[T]) Watched(watched bool) { g.watched.Store(watched) }

// AskForPass has Follow report a change. It never blocks.
func (g *Guard[T]) AskForPass() { g.passDue.Raise() }

// Follow calls changed whenever a pass is due, and sends the requests to Flux, until ctx ends.
func (g *Guard[T]) Follow(ctx context.Context, changed func()) {
	var following sync.WaitGroup
	defer following.Wait()
	following.Go(func() { g.passDue.Each(ctx, changed) })
	g.sendRequests(ctx)
}

// ObjectReference names the object in an Event. It is nil if the object is not known.
func (g *Guard[T]) ObjectReference() *corev1.ObjectReference {
	latest := g.latest.Load()
	if latest == nil {
		return nil
	}
	u := latest.metadata
	apiVersion, kind := g.kind.GVK.ToAPIVersionAndKind()
	return &corev1.ObjectReference{APIVersion: apiVersion, Kind: kind, Namespace: u.GetNamespace(), Name: u.GetName(), UID: u.GetUID()}
}
