package helm

import (
	"cmp"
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
	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/owner"
)

// The managers that Helm writes as, unless another program embeds it.
const (
	controllerManager = "helm-controller"
	cliManager        = "helm"
)

// view is shared by all releases, as Helm's one label does not tell them apart.
var view = live.View{Selector: managedByLabel + "=" + managedByHelm, Manager: cliManager, Mark: object.HelmNameKey}

// Guard is one release as the owner of a set.
type Guard struct {
	config  Config
	storage *storage
	// name is the HelmRelease's if managed is set, and else the release's.
	name    string
	managed bool
	// continuous is set under a daemon.
	continuous bool
	log        *zap.Logger
	inventory  *inventory.Inventory
	changed    owner.Signal
	requests   *gotk.Requests

	// release is nil if no HelmRelease is known. watched is set while a watch keeps it up to date.
	release atomic.Pointer[release]
	watched atomic.Bool
	// listed is the versions as last read, for where no watch covers them.
	listed atomic.Pointer[versions]
	// loaded is what the latest snapshot was made from.
	loaded atomic.Pointer[basis]
	// writer is the manager that the release's objects were last seen to have.
	writer atomic.Pointer[string]
}

var (
	_ gotk.Member    = (*Guard)(nil)
	_ owner.Holder   = (*Guard)(nil)
	_ owner.Delegate = (*Guard)(nil)
	_ owner.Dropper  = (*Guard)(nil)
	_ owner.Parent   = (*Guard)(nil)
)

func newGuard(config Config, storage *storage, name string, managed bool) *Guard {
	g := &Guard{
		config: config, storage: storage, name: name, managed: managed, inventory: inventory.InMemory(),
		changed: owner.NewSignal(), requests: gotk.NewRequests(kind, config.Cluster, name),
	}
	g.log = config.Log.With(zap.String("set", g.Identity().Name))
	g.listed.Store(&versions{})
	g.writer.Store(new(cliManager))
	if managed {
		g.writer.Store(new(controllerManager))
	}
	return g
}

// Identity names the set so that it differs from a Kustomization of the same name.
func (g *Guard) Identity() owner.Identity {
	name := "helm/" + g.name
	if g.managed {
		name = kind.GVK.Kind + "/" + g.name
	}
	return owner.Identity{Name: name, Program: "Helm", Selector: view.Selector, View: view, Creates: true}
}

// Inventory is only in memory, as Helm keeps its own records.
func (g *Guard) Inventory() *inventory.Inventory { return g.inventory }

// placeOf returns where the records are, which is nowhere for a HelmRelease without a history.
func (g *Guard) placeOf(r *release) place {
	if !g.managed {
		namespace, name, _ := strings.Cut(g.name, "/")
		return place{namespace, name}
	}
	if r == nil {
		return place{}
	}
	return r.at
}

// userOf returns whom to impersonate, or "".
func (g *Guard) userOf(r *release) string {
	namespace, _, _ := strings.Cut(g.name, "/")
	if r == nil {
		return gotk.User(namespace, g.config.DefaultServiceAccount)
	}
	return gotk.User(namespace, cmp.Or(r.account, g.config.DefaultServiceAccount))
}

// state returns the release as last seen.
func (g *Guard) state() state {
	s := state{managed: g.managed, release: g.release.Load()}
	var watched bool
	if s.versions, watched = g.storage.versions(g.placeOf(s.release)); !watched {
		s.versions = *g.listed.Load()
	}
	return s
}

// LastVerdict implements owner.Owner.
func (g *Guard) LastVerdict() decide.Verdict {
	if loaded := g.loaded.Load(); loaded != nil && loaded.fault == nil {
		return g.state().clear(loaded, false, time.Now())
	}
	if phase := g.state().phase(time.Now()); phase.Halts() {
		return phase
	}
	return decide.Withdrawn.Because("the release's record cannot be read")
}

// Rival is another release.
func (g *Guard) Rival(_ object.ID, meta object.Meta, manifest *object.Manifest) owner.Rival {
	if other := releaseOf(meta); other.name != "" && other.namespace != "" && manifest != nil && other != releaseOf(manifest.Meta) {
		return owner.Rival{Name: "the Helm release " + other.String()}
	}
	return owner.Rival{}
}

// PauseCarrier returns the HelmRelease, if there is one.
func (g *Guard) PauseCarrier() (cluster.Ref, *unstructured.Unstructured) {
	r := g.release.Load()
	if r == nil {
		return cluster.Ref{}, nil
	}
	ref, _ := kind.Ref(g.config.Cluster, g.name) // It was read by this address.
	return ref, r.metadata
}

// Refresh reads the HelmRelease, unless a watch does.
func (g *Guard) Refresh(ctx context.Context) error {
	if !g.managed || (g.watched.Load() && g.release.Load() != nil) {
		return nil
	}
	r, err := g.getRelease(ctx)
	if err == nil || errors.Is(err, gotk.ErrAbsent) {
		g.release.Store(r)
	}
	return err
}

func (g *Guard) getRelease(ctx context.Context) (*release, error) {
	u, err := kind.Get(ctx, g.config.Cluster, g.name)
	if err != nil {
		return nil, err
	}
	return parseRelease(u)
}

// Observe implements gotk.Member.
func (g *Guard) Observe(u *unstructured.Unstructured) {
	g.take(u)
	g.changed.Raise()
}

func (g *Guard) take(u *unstructured.Unstructured) {
	var r *release
	if u != nil {
		r, _ = parseRelease(u) // Refresh reports one that cannot be read.
	}
	g.release.Store(r)
}

// Watched implements gotk.Member.
func (g *Guard) Watched(watched bool) { g.watched.Store(watched) }

// Follow passes on the release's changes, and the requests to helm-controller.
func (g *Guard) Follow(ctx context.Context, changed func()) {
	var passing sync.WaitGroup
	defer passing.Wait()
	passing.Go(func() { g.changed.Each(ctx, changed) })
	g.requests.Follow(ctx, g.log)
}

// Reference implements owner.Parent.
func (g *Guard) Reference() (*corev1.ObjectReference, string) {
	r, loaded := g.release.Load(), g.loaded.Load()
	if r == nil || loaded == nil {
		return nil, ""
	}
	return &corev1.ObjectReference{
		APIVersion: kind.GVK.GroupVersion().String(), Kind: kind.GVK.Kind, Namespace: r.metadata.GetNamespace(), Name: r.metadata.GetName(), UID: r.metadata.GetUID(),
	}, loaded.revision()
}

// Request asks helm-controller to run, if that would correct anything. It never forces an upgrade.
func (g *Guard) Request() {
	if g.release.Load().corrects() {
		g.requests.Raise()
	}
}

// Corrected frees a helm-controller that a collision has left stuck.
func (g *Guard) Corrected() {
	if r := g.release.Load(); r != nil && r.stuck {
		g.requests.Raise()
	}
}

// Flush implements owner.Delegate.
func (g *Guard) Flush(ctx context.Context) error { return g.requests.Flush(ctx) }
