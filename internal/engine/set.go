package engine

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/owner"
	"github.com/trueup-gitops/trueup/internal/telemetry"
	"github.com/trueup-gitops/trueup/internal/watch"
)

// SaveGrace is how long the inventory may take to store after a pass was cut short.
const SaveGrace = 5 * time.Second

// Set is a named set of objects, and all that is remembered about them. Its exported fields never change.
type Set struct {
	Engine *Engine
	// Cluster makes the requests as the set's own user.
	Cluster  *cluster.Client
	Settings Settings
	Log      *zap.Logger
	// Daemon is nil under Once.
	Daemon Daemon

	Owner     owner.Set
	Identity  owner.Identity
	Inventory *inventory.Inventory
	// These are the owner again, or nil if it cannot do that.
	Deployer owner.Deployer
	Sibling  owner.Sibling
	holder   owner.Holder
	delegate owner.Delegate
	dropper  owner.Dropper

	// plainRules are shared by the objects in which nothing is ignored.
	plainRules *rules

	inForce atomic.Pointer[desired.InForce]
	// carrier summarises the object that can pause the whole set, and the other two are what was last said of that pause.
	carrier                atomic.Pointer[carrier]
	pauseNotice, shortened string

	statesMu sync.Mutex
	states   map[object.ID]*objectState
}

// Settings hold for one set.
type Settings struct {
	decide.Settings
	Namespace                       string
	Adopt, Wait, Partial, FullCheck bool
	// Strict is set if what is not verified is an error.
	Strict bool
	// Prune is set if what has left the source is dealt with, and Orphan if it is then never deleted.
	Prune, Orphan     bool
	MaxPrune          decide.Limit
	Timeout, Interval time.Duration
	// Drift is the action if no policy has an answer.
	Drift drift.Action
	// The planner's own settings are here only to tell when they have changed.
	OverrideManagers                   []string
	ReportConflicts, DropUnknownFields bool
}

// Daemon is the scheduler as one set sees it. Only Watch blocks.
type Daemon interface {
	// Life ends when the set is no longer served.
	Life() context.Context
	// Go runs work that the scheduler waits for after Life has ended.
	Go(work func())
	Watcher() *watch.Watcher
	// Watch has these kinds watched for the set, and no others. It returns once each watch has been tried.
	Watch(ctx context.Context, kinds watch.Kinds)
	// Route has the watch events of these objects, and of no others, sent to the set.
	Route(ids []object.ID)
	// LookAgain queues an object for that time, unless it is zero.
	LookAgain(id object.ID, at time.Time)
	RequestPass()
	// SaveSoon has the inventory stored outside a pass.
	SaveSoon(urgent bool)
}

// NewSet returns the set of one owner. daemon may be nil.
func (e *Engine) NewSet(member owner.Set, settings Settings, daemon Daemon, log *zap.Logger) *Set {
	s := &Set{Engine: e, Settings: settings, Daemon: daemon, Owner: member, Identity: member.Identity(), Inventory: member.Inventory()}
	s.Settings.Continuous = daemon != nil
	s.Log = log.With(zap.String("set", s.Identity.Name))
	s.Deployer, _ = member.(owner.Deployer)
	s.Sibling, _ = member.(owner.Sibling)
	s.Cluster = e.Cluster
	if s.Sibling != nil {
		s.Cluster = s.Sibling.Client()
	}
	s.holder, _ = member.(owner.Holder)
	s.delegate, _ = member.(owner.Delegate)
	s.dropper, _ = member.(owner.Dropper)
	s.plainRules = s.newRules(apply.Ignore{}, false)
	s.states = map[object.ID]*objectState{}
	return s
}

// Deploys reports whether trueup itself deploys and prunes the set.
func (s *Set) Deploys() bool { return s.Deployer != nil }

// Manager is the field manager that applies the set's objects.
func (s *Set) Manager() string { return s.Identity.View.Manager }

// Home is the Namespace that holds the inventory.
func (s *Set) Home() object.ID { return object.NamespaceID(s.Settings.Namespace) }

func (s *Set) holdKey() string {
	if s.holder == nil {
		return ""
	}
	return s.holder.HoldKey()
}

// Sight summarises one of the set's objects, which may be nil.
func (s *Set) Sight(u *unstructured.Unstructured) *live.Sighting {
	return live.SightWith(s.Engine.Judge, u, s.Identity.View)
}

// AsOwn returns nil for an object that only a watch of several sets shows. So a set learns nothing from that watch which a
// watch of its own would not tell.
func (s *Set) AsOwn(seen *live.Sighting) *live.Sighting {
	if s.Sibling != nil && seen != nil && !s.Deployer.Labelled(seen.Meta) {
		return nil
	}
	return seen
}

// Watched returns an object as the watch cache has it, and whether a watch covers it.
func (s *Set) Watched(manifest *object.Manifest) (seen *live.Sighting, watched bool) {
	resource, err := s.Cluster.Resource(manifest.GVK())
	if s.Daemon == nil || err != nil {
		return nil, false
	}
	seen, watched = s.Daemon.Watcher().Lookup(resource, manifest.ID)
	return s.AsOwn(seen), watched
}

// Record returns an object's record, which is empty if there is none.
func (s *Set) Record(id object.ID) inventory.Record {
	record, _ := s.Inventory.Get(id)
	return record
}

// InForce returns what drift is corrected against, or nil.
func (s *Set) InForce() *desired.InForce { return s.inForce.Load() }

// PutInForce changes what drift is corrected against.
func (s *Set) PutInForce(inForce *desired.InForce) { s.inForce.Store(inForce) }

// Target returns the revision in force, or nil.
func (s *Set) Target() *desired.Snapshot {
	if inForce := s.InForce(); inForce != nil {
		return inForce.Target
	}
	return nil
}

// CheckInForce fails if another run has moved on to another revision, which this one must not undo.
func (s *Set) CheckInForce(ctx context.Context, snap *desired.Snapshot) error {
	if s.Settings.DryRun {
		return nil
	}
	if err := s.Inventory.Refresh(ctx); err != nil {
		return err
	}
	if stored := s.Inventory.Revisions(); !snap.IsInForce(stored) {
		return inventory.Superseded(stored)
	}
	return nil
}

// WithGrace returns a context that lasts SaveGrace longer than ctx, so that a pass that is cut short is still recorded.
func WithGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	graced, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(SaveGrace, cancel) })
	return graced, func() { stop(); cancel() }
}

// Save stores the inventory, even if ctx has ended.
func (s *Set) Save(ctx context.Context) error {
	ctx, cancel := WithGrace(ctx)
	defer cancel()
	return s.Inventory.Save(ctx)
}

func (s *Set) saveSoon(urgent bool) {
	if s.Daemon != nil {
		s.Daemon.SaveSoon(urgent)
	}
}

// FlushRequests sends the owner the request to run that waits, if there is one.
func (s *Set) FlushRequests(ctx context.Context) error {
	if s.delegate == nil {
		return nil
	}
	return s.delegate.Flush(ctx)
}

// Emit records an event about one object. seen may be nil.
func (s *Set) Emit(ref cluster.Ref, seen *live.Sighting, event telemetry.Event) {
	if s.Settings.DryRun {
		return
	}
	event.Set = s.Identity.Name
	event.Object = corev1.ObjectReference{APIVersion: ref.GVK.GroupVersion().String(), Kind: ref.GVK.Kind, Namespace: ref.Namespace, Name: ref.Name}
	if seen != nil {
		event.Object.UID = seen.UID
	}
	if parent, ok := s.Owner.(owner.Parent); ok {
		event.Parent, event.Revision = parent.Reference()
	}
	s.Engine.Events.Record(event)
}

// Tell records an event about the whole set.
func (s *Set) Tell(event telemetry.Event) {
	ref, carrier := s.Owner.PauseCarrier()
	event.OfSet = true
	s.Emit(ref, live.Sight(carrier, s.Identity.View), event)
}
