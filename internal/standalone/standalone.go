// Package standalone is trueup as the owner of a set: it deploys a source itself, and keeps an inventory of that.
package standalone

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/inventory/secrets"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/owner"
	"github.com/trueup-gitops/trueup/internal/sops"
)

// Set is the objects of one source. It is a fleet of one.
type Set struct {
	name      string
	source    *desired.Source
	cluster   *cluster.Client
	inventory *inventory.Inventory
	// shared is zero unless the set is one of a group.
	shared Shared
	// continuous is set under a daemon, and inventoryLive while a watch keeps the inventory up to date.
	continuous    bool
	inventoryLive atomic.Bool
	// discoveredEarlier is set if the last call of Fetch did not ask the server what it serves.
	discoveredEarlier bool
	// requestPass is nil until Follow has been called.
	requestPass atomic.Pointer[func()]
}

// Shared is what a set has in common with the others of its group.
type Shared struct {
	// Discovery is set if another set may have asked the server what it serves.
	Discovery bool
	// FollowHead is set under a daemon. It stands in for a watch of the set's inventory alone.
	FollowHead func(ctx context.Context, head cluster.Query, follower cluster.Follower)
	// WasNamed reports whether the set had this name before it was renamed.
	WasNamed func(name, namespace string) bool
}

// Share is called before any other method.
func (s *Set) Share(shared Shared) {
	s.shared = shared
	s.continuous = shared.FollowHead != nil
}

var (
	_ owner.Fleet    = (*Set)(nil)
	_ owner.Deployer = (*Set)(nil)
)

// New returns the set of this name, whose inventory is in the source's namespace.
func New(name string, source *desired.Source, dryRun bool) *Set {
	client := source.Planner.Cluster
	source.Inventory = secrets.Open(client, source.Namespace, name, dryRun)
	source.Memory = secrets.Generated{Cluster: client, Namespace: source.Namespace, Set: name}
	return &Set{name: name, source: source, cluster: client, inventory: source.Inventory}
}

// Labels returns the labels of a set's objects.
func Labels(name, namespace string) map[string]string {
	return map[string]string{object.SetNameLabel: name, object.SetNamespaceLabel: namespace}
}

// Selector matches a set's objects.
func Selector(name, namespace string) string {
	return object.SetNameLabel + "=" + name + "," + object.SetNamespaceLabel + "=" + namespace
}

// List returns the set itself.
func (s *Set) List(context.Context) ([]owner.Set, error) { return []owner.Set{s}, nil }

// Serve adds the set to the roster.
func (s *Set) Serve(_ context.Context, roster owner.Roster) {
	s.continuous = true
	roster.Add(s)
	roster.Listed()
}

// Close implements owner.Fleet.
func (s *Set) Close() {}

// Identity implements owner.Owner.
func (s *Set) Identity() owner.Identity {
	selector := Selector(s.name, s.source.Namespace)
	view := live.View{Selector: selector, Manager: s.source.Planner.Rules.Self}
	if s.shared.FollowHead != nil {
		view.Selector = object.SetNameLabel
	}
	return owner.Identity{Name: s.name, Program: "trueup", Selector: selector, View: view, Creates: true}
}

// Inventory implements owner.Owner.
func (s *Set) Inventory() *inventory.Inventory { return s.inventory }

// Current implements owner.Provider.
func (s *Set) Current(ctx context.Context) (owner.Offer, error) {
	offer, err := s.Fetch(ctx)
	if err != nil {
		return offer, err
	}
	return s.Render(ctx, offer), nil
}

// Fetch reads the source and the inventory at once. Its offer has no snapshot yet.
func (s *Set) Fetch(ctx context.Context) (owner.Offer, error) {
	s.discoveredEarlier = (s.continuous || s.shared.Discovery) && s.cluster.UpToDate()
	var clusterErr error
	var reading sync.WaitGroup
	reading.Go(func() {
		if !s.discoveredEarlier {
			clusterErr = s.cluster.Discover(ctx)
		}
		if clusterErr == nil && !s.inventoryLive.Load() {
			clusterErr = s.inventory.Refresh(ctx)
		}
	})
	var offer owner.Offer
	offer.Revision, offer.Fault = s.source.Fetch(ctx)
	offer.Authorship = s.source.Authorship()
	reading.Wait()
	if clusterErr != nil {
		return owner.Offer{Revision: offer.Revision}, errors.Join(offer.Fault, clusterErr)
	}
	return offer, nil
}

// Render completes the offer that Fetch has made.
func (s *Set) Render(ctx context.Context, offer owner.Offer) owner.Offer {
	// Several faults are joined by line breaks, and the others must still be reported.
	if s.source.SkipEncrypted && sops.LacksKey(offer.Fault) && !strings.Contains(offer.Fault.Error(), "\n") {
		offer.Unverified = "nothing can be rendered without " + offer.Fault.Error()
		offer.Fault = nil
		return offer
	}
	if offer.Fault == nil {
		offer.Snapshot, offer.Fault = s.source.Newest(ctx, s.discoveredEarlier)
	}
	if offer.Snapshot != nil {
		for _, expiry := range offer.Snapshot.Release.Expiries {
			if warning := expiry.Warning(time.Now()); warning != "" {
				offer.Warnings = append(offer.Warnings, warning)
			}
		}
	}
	return offer
}

// Remember implements owner.Deployer.
func (s *Set) Remember(ctx context.Context, snap *desired.Snapshot) error {
	return s.source.Remember(ctx, snap)
}

// Forget implements owner.Deployer.
func (s *Set) Forget(ctx context.Context) error { return s.source.Memory.Remove(ctx) }

// Revisit implements owner.Deployer.
func (s *Set) Revisit(ctx context.Context, revision string) (*desired.Snapshot, error) {
	stored := s.inventory.Revisions()
	snap, err := s.source.Revisit(ctx, revision, stored.Path)
	// A run from a checkout names its revision after the files. The commit that was checked out may render the same.
	if ofCommit := "sha1:" + stored.Commit; err != nil && revision == stored.Revision && stored.Commit != "" && revision != ofCommit {
		if same, _ := s.source.Revisit(ctx, ofCommit, stored.Path); same.IsInForce(stored) {
			return same, nil
		}
	}
	return snap, err
}

// Recall implements owner.Deployer. The recorded path counts from the top of a checkout, of which the source may be a part.
func (s *Set) Recall(ctx context.Context, then inventory.Rendering) (*desired.Snapshot, error) {
	dir := ""
	if source, locates := s.source.Origin.(desired.Locator); locates {
		_, dir, _ = source.Locate(then.Revision)
	}
	within, err := filepath.Rel(filepath.Clean(dir), filepath.Clean(then.Path))
	if err != nil || !filepath.IsLocal(within) {
		within = ""
	}
	return s.source.Recall(ctx, then, within)
}

// Follow keeps the inventory up to date by a watch, so that an idle pass needs no request, and a pin or a pause of the
// whole set is seen at once.
func (s *Set) Follow(ctx context.Context, changed func()) {
	s.requestPass.Store(&changed)
	var pause, pin string
	var behind bool
	notePin := func() {
		if latest := s.inventory.Pin().Key(); latest != pin {
			pin = latest
			changed()
		}
	}
	follow := s.cluster.Follow
	if s.shared.FollowHead != nil {
		follow = s.shared.FollowHead
	}
	follow(ctx, cluster.Query{Ref: s.inventoryRef(), MetadataOnly: true}, cluster.Follower{
		Listing: func() {
			behind = true
			s.inventory.ForgetWrites()
		},
		Changed: func(u *unstructured.Unstructured, deleted bool) {
			behind = false
			if deleted || !s.inventory.Knows(u.GetResourceVersion()) {
				behind = s.inventory.Refresh(ctx) != nil
			}
			s.inventoryLive.Store(!behind)
			notePin()
			if latest := u.GetAnnotations()[object.PauseKey]; latest != pause || deleted {
				pause = latest
				changed()
			}
		},
		Live: func(err error) {
			if err == nil && behind {
				behind = s.inventory.Refresh(ctx) != nil
			}
			s.inventoryLive.Store(err == nil && !behind)
			notePin()
		},
	})
}

// LastVerdict is always clear, as only the inventory tells of another run.
func (s *Set) LastVerdict() decide.Verdict { return decide.Verdict{} }

// Clear makes sure that no other process is deploying the object, and learns of a pause of the whole set.
// A single pass reads the inventory again too, or it would take a rollback that was deployed meanwhile for drift.
func (s *Set) Clear(ctx context.Context, intent owner.Intent) (decide.Verdict, error) {
	if err := s.inventory.RefreshSince(ctx, intent.ReadAt); err != nil {
		return decide.Verdict{}, err
	}
	if record, _ := s.inventory.Get(intent.Manifest.ID); !record.StandsAt(intent.Manifest) {
		return decide.Withdrawn.Because(decide.AnotherRun), nil
	}
	// Under Helm an edit of such an object is the chart's input. Only another rendering shows whether any drift is left.
	if request := s.requestPass.Load(); request != nil && intent.Seen != nil && s.source.HasMissed(intent.Manifest.ID, intent.Seen.ResourceVersion) {
		(*request)()
		return decide.Withdrawn.Because("the chart looks it up, and is rendered again first"), nil
	}
	return decide.Verdict{}, nil
}

// Rival goes by the marks of Argo CD, Helm, Flux and other sets. Of several claimants it names the last in that order.
func (s *Set) Rival(id object.ID, meta object.Meta, manifest *object.Manifest) owner.Rival {
	var rival owner.Rival
	for _, by := range []*object.Marking{object.ByArgo, object.ByHelm, object.ByKustomization} {
		claimant := meta.Claimant(id, by)
		switch {
		case claimant.By == nil:
		case manifest != nil && manifest.Value(by.NameKey) == by.In(meta)[by.NameKey]:
			// A mark that the manifest itself sets says nothing.
		case manifest != nil && by == object.ByArgo && s.Labelled(meta):
			// Earlier releases took such objects, and left the mark. It still keeps them from being pruned.
		default:
			rival.Name = claimant.Phrase()
			rival.Marks = append(rival.Marks, field.Marks(by)...)
		}
	}
	set := meta.Claimant(id, object.BySet)
	isThisSet := (set.Name == s.name && set.Namespace == "") || s.Labelled(meta)
	if set.By != nil && !isThisSet {
		rival.Name = fmt.Sprintf("another trueup set (--name %s --namespace %s)", set.Name, set.Namespace)
	}
	return rival
}

// Labelled implements owner.Deployer.
func (s *Set) Labelled(meta object.Meta) bool {
	name, namespace := meta.Labels[object.SetNameLabel], meta.Labels[object.SetNamespaceLabel]
	return (name == s.name && namespace == s.source.Namespace) || (s.shared.WasNamed != nil && s.shared.WasNamed(name, namespace))
}

// PauseCarrier returns the inventory's head Secret.
func (s *Set) PauseCarrier() (cluster.Ref, *unstructured.Unstructured) {
	return s.inventoryRef(), s.inventory.Head()
}

func (s *Set) inventoryRef() cluster.Ref { return secrets.Ref(s.source.Namespace, s.name) }

// Refresh implements owner.Owner.
func (s *Set) Refresh(ctx context.Context) error { return s.inventory.Refresh(ctx) }
