package flux

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/owner"
)

// Config chooses the Kustomizations to guard, and says how.
type Config struct {
	Cluster *cluster.Client
	// Names are written namespace/name. Selector is a label selector, or "*" for all.
	Names                 []string
	Selector              string
	OverrideManagers      []string
	DefaultServiceAccount string
	Keys                  Keys
	AllowRemoteBases      bool
	MaxSize               int64
	ScratchDir            string
	// GuardsHelm is set if the process is told which HelmReleases to guard.
	GuardsHelm bool
	// Namespace is for objects that name none.
	Namespace string
	Timeout   time.Duration
	Log       *zap.Logger
}

// Fleet is the Kustomizations that one process guards.
type Fleet struct {
	Config
	// continuous is set under a daemon.
	continuous bool
	artifacts  artifacts
	// hasHelmReleases is set once the cluster is known to have some. Only helmWarner warns that they are not guarded.
	hasHelmReleases atomic.Bool
	helmWarner      atomic.Pointer[Guard]

	mu     sync.Mutex
	guards map[string]*Guard
	// holds has the objects that trueup holds Flux back from, with their Kustomizations.
	holds map[object.ID]string
}

var _ owner.Observer = (*Fleet)(nil)

// NewFleet makes no request.
func NewFleet(config Config) *Fleet {
	return &Fleet{Config: config, guards: map[string]*Guard{}, holds: map[object.ID]string{}}
}

// view matches the objects of every Kustomization that may be guarded, so that they can share watches.
func (f *Fleet) view() live.View {
	if f.Selector != "" {
		return live.View{Selector: object.FluxNameLabel, Manager: Manager}
	}
	var names []string
	for _, name := range f.Names {
		_, short, _ := strings.Cut(name, "/")
		names = append(names, short)
	}
	return live.View{Selector: object.FluxNameLabel + " in (" + strings.Join(names, ",") + ")", Manager: Manager}
}

func (f *Fleet) selection() gotk.Selection {
	return gotk.Selection{Kind: kind, Cluster: f.Cluster, Names: f.Names, Selector: f.Selector, Log: f.Log}
}

// List implements owner.Fleet.
func (f *Fleet) List(ctx context.Context) ([]owner.Set, error) {
	names, err := f.selection().List(ctx)
	if err != nil {
		return nil, err
	}
	f.lookForHelm(ctx)
	var sets []owner.Set
	for _, name := range names {
		sets = append(sets, f.newGuard(name))
	}
	return sets, nil
}

// Serve keeps a set on the roster for each Kustomization to guard, until ctx ends.
func (f *Fleet) Serve(ctx context.Context, roster owner.Roster) {
	f.continuous = true
	if f.selection().Await(ctx, roster) != nil {
		return
	}
	f.lookForHelm(ctx)
	f.selection().Follow(ctx, roster, func(name string, u *unstructured.Unstructured) gotk.Member {
		g := f.newGuard(name)
		g.Remember(u)
		return g
	})
}

func (f *Fleet) addGuard(g *Guard) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.guards[g.Name] = g
}

func (f *Fleet) removeGuard(g *Guard) {
	f.helmWarner.CompareAndSwap(g, nil)
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.guards[g.Name] == g {
		delete(f.guards, g.Name)
	}
}

// Close removes the unpacked artifacts.
func (f *Fleet) Close() { f.artifacts.close() }

// lookForHelm finds the HelmReleases that no Kustomization deploys. An account that may not list them gets no warning.
func (f *Fleet) lookForHelm(ctx context.Context) {
	if resource, err := f.Cluster.Resource(object.HelmRelease.WithVersion("")); err == nil && !f.GuardsHelm && f.Selector != "" {
		query := cluster.Query{Ref: cluster.Ref{Resource: resource}, MetadataOnly: true}
		_, _ = f.Cluster.List(ctx, query, func(*unstructured.Unstructured, cluster.Item) { f.hasHelmReleases.Store(true) })
	}
}
