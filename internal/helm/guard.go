package helm

import (
	"cmp"
	"context"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/owner"
)

// The managers that Helm writes as, unless another program embeds it.
const (
	// Manager is that of helm-controller.
	Manager    = "helm-controller"
	cliManager = "helm"
)

// view is shared by all releases, as Helm's one label does not tell them apart.
var view = live.View{Selector: managedByLabel + "=" + managedByHelm, Manager: cliManager, Mark: object.HelmNameKey}

// Guard is one release as the owner of a set.
type Guard struct {
	// Guard follows the HelmRelease. Unless managed is set there is none, and its Name is the release's.
	*gotk.Guard[release]
	managed bool
	config  Config
	storage *storage
	// continuous is set under a daemon.
	continuous bool

	// listed has the versions as last read. It is used while no watch covers them.
	listed atomic.Pointer[versions]
	// loaded is what the latest snapshot was made from.
	loaded atomic.Pointer[basis]
	// writer is the manager that the release's objects were last seen to have.
	writer atomic.Pointer[string]
}

var (
	_ gotk.Member         = (*Guard)(nil)
	_ owner.Holder        = (*Guard)(nil)
	_ owner.Delegate      = (*Guard)(nil)
	_ owner.Dropper       = (*Guard)(nil)
	_ owner.Parent        = (*Guard)(nil)
	_ owner.HealthChecker = (*Guard)(nil)
)

func newGuard(config Config, storage *storage, name string, managed bool) *Guard {
	log := config.Log.With(zap.String("set", setName(name, managed)))
	g := &Guard{Guard: gotk.NewGuard(kind, parseRelease, config.Cluster, name, log), managed: managed, config: config, storage: storage}
	g.listed.Store(&versions{})
	g.writer.Store(new(cliManager))
	if managed {
		g.writer.Store(new(Manager))
	}
	return g
}

// setName differs from the name of a Kustomization's set, though the two objects may have the same name.
func setName(name string, managed bool) string {
	if managed {
		return kind.GVK.Kind + "/" + name
	}
	return "helm/" + name
}

// Identity implements owner.Owner.
func (g *Guard) Identity() owner.Identity {
	identity := owner.Identity{Name: setName(g.Name, g.managed), Program: "Helm", Selector: view.Selector, View: view, Creates: true}
	if g.managed {
		identity.IgnoreField = "the HelmRelease's spec.driftDetection.ignore"
	}
	return identity
}

// placeOf returns where the records are. It is the zero place for a HelmRelease without a history.
func (g *Guard) placeOf(r *release) place {
	if !g.managed {
		namespace, name, _ := strings.Cut(g.Name, "/")
		return place{namespace, name}
	}
	if r == nil {
		return place{}
	}
	return r.at
}

// userOf returns whom to impersonate, or "".
func (g *Guard) userOf(r *release) string {
	namespace, _, _ := strings.Cut(g.Name, "/")
	if r == nil {
		return gotk.User(namespace, g.config.DefaultServiceAccount)
	}
	return gotk.User(namespace, cmp.Or(r.account, g.config.DefaultServiceAccount))
}

// state returns the release as last seen.
func (g *Guard) state() state {
	s := state{managed: g.managed, release: g.Latest()}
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

// Rival returns the other release whose marks the object has, if any.
func (g *Guard) Rival(id object.ID, meta object.Meta, manifest *object.Manifest) owner.Rival {
	claimant := meta.Claimant(id, object.ByHelm)
	if claimant.Namespace != "" && manifest != nil && claimant != manifest.Claimant(id, object.ByHelm) {
		return owner.Rival{Name: claimant.Phrase()}
	}
	return owner.Rival{}
}

// HealthChecks implements owner.HealthChecker.
func (g *Guard) HealthChecks() []health.Spec {
	if release := g.Latest(); release != nil {
		return release.healthChecks
	}
	return nil
}

// PauseCarrier returns the HelmRelease, if there is one.
func (g *Guard) PauseCarrier() (cluster.Ref, *unstructured.Unstructured) {
	if !g.managed {
		return cluster.Ref{}, nil
	}
	return g.Guard.PauseCarrier()
}

// Refresh reads the HelmRelease, if there is one and no watch does.
func (g *Guard) Refresh(ctx context.Context) error {
	if !g.managed {
		return nil
	}
	return g.Guard.Refresh(ctx)
}

// Reference implements owner.Parent.
func (g *Guard) Reference() (*corev1.ObjectReference, string) {
	reference, loaded := g.ObjectReference(), g.loaded.Load()
	if reference == nil || loaded == nil {
		return nil, ""
	}
	return reference, loaded.revision()
}

// Request asks helm-controller to run, if that would correct anything. It never forces an upgrade.
func (g *Guard) Request() {
	if g.Latest().corrects() {
		g.Guard.Request()
	}
}

// Corrected asks helm-controller to run again if an edit has kept it from comparing the objects.
func (g *Guard) Corrected() {
	if r := g.Latest(); r != nil && r.stuck {
		g.Guard.Request()
	}
}
