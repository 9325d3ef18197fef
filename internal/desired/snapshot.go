// Package desired holds what should exist: immutable snapshots, and the way from a source to them.
package desired

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
)

// Snapshot is the desired state of a set at one revision. It is immutable once its provider has handed it out.
type Snapshot struct {
	Revision   string
	Origin     inventory.Origin
	Authorship object.Authorship
	inventory.Identity
	Recipe inventory.Recipe
	// Release is zero unless the source is a chart.
	Release Release
	// Kept has the set's objects that the rendering lacks, and that are not to be pruned for that, each with the reason.
	Kept map[object.ID]string
	// Unverified has the objects that --skip-encrypted leaves out.
	Unverified Unverified
	// Damage has the files that have something else where manifests may have been.
	Damage []object.Damage
	object.Catalog
	Warnings []string
	// Planner writes the objects, as the user and the manager that they need.
	Planner *apply.Planner
	// Unplaced is set if some kind is unknown, so that its objects may be in the wrong namespace.
	Unplaced bool
	// Autoscaled has the objects whose replicas the snapshot leaves to one of its autoscalers. Targeted also has those
	// whose manifest sets replicas all the same.
	Autoscaled, Targeted map[object.ID]bool
	// Departed has the objects that left the set while held, with the words for that. They stay to have the hold lifted.
	Departed map[object.ID]string
	// OutOfReach is set if the manifests could not be had, for a reason that may pass, so that only identities are known.
	OutOfReach bool
	// Basis is what another program's snapshot was made from, or nil.
	Basis Basis
	// Secrets returns the values of the snapshot's Secrets that would not turn up in a message by chance.
	Secrets func() redact.Secrets
}

// Basis is what a provider knows beyond the manifests.
type Basis interface {
	// Ignored returns the paths that the owner itself ignores in an object.
	Ignored(*object.Manifest) []string
	// Exemption says why the owner takes nothing in an object for drift, or is "".
	Exemption(*object.Manifest) string
}

// New gives each manifest its true identity: a namespace if its kind has one, and none if not.
func New(revision string, manifests []*object.Manifest, namespace string, planner *apply.Planner) (*Snapshot, error) {
	snap := &Snapshot{Revision: revision, Planner: planner}
	snap.Content = contentOf(manifests, namespace)
	snap.ByID = make(map[object.ID]*object.Manifest, len(manifests))
	snap.Defined = map[schema.GroupKind]object.Definition{}
	for _, m := range manifests {
		if m.GroupKind() == object.CRD && !m.IsOpaque() {
			kind, defined := object.DefinedBy(m.InNamespace("").Object())
			snap.Defined[kind] = defined
		}
	}
	var faults []error
	for _, m := range manifests {
		namespaced, known := snap.scopeOf(m)
		snap.Unplaced = snap.Unplaced || !known
		if !namespaced {
			m = m.InNamespace("")
		} else if m.Namespace == "" {
			m = m.InNamespace(namespace)
		}
		if first, twice := snap.ByID[m.ID]; twice {
			faults = append(faults, fmt.Errorf("%s: %s is defined twice, also at %s; remove one", m.Origin, m.ID, first.Origin))
			continue
		}
		snap.ByID[m.ID] = m
		snap.Manifests = append(snap.Manifests, m)
	}
	slices.SortFunc(snap.Manifests, func(a, b *object.Manifest) int { return object.Compare(a.ID, b.ID) })
	snap.noteAutoscalers()
	snap.Secrets = sync.OnceValue(snap.secrets)
	return snap, errors.Join(faults...)
}

func (snap *Snapshot) secrets() redact.Secrets {
	var secrets redact.Secrets
	for _, m := range snap.Manifests {
		if m.GroupKind() == object.Secret {
			secrets.AddObject(m.Object().Object)
		}
	}
	return secrets.Long()
}

func (snap *Snapshot) scopeOf(m *object.Manifest) (namespaced, known bool) {
	if defined, ok := snap.Defined[m.GroupKind()]; ok {
		return defined.Namespaced, true
	}
	if resource, err := snap.Planner.Cluster.Resource(m.GroupKind().WithVersion("")); err == nil {
		return resource.Namespaced, true
	}
	return m.Namespace != "", false
}

// contentOf digests the manifests as they were rendered. So the result depends neither on their order, nor on whether
// the cluster knows yet which of their kinds have a namespace.
func contentOf(manifests []*object.Manifest, namespace string) string {
	digests := make([]string, len(manifests))
	for i, m := range manifests {
		digests[i] = fmt.Sprint(m.ID, " ", m.Digest)
	}
	slices.Sort(digests)
	return object.Digest(append(digests, namespace))
}

// Is reports whether two snapshots are the same rendering of the same revision. Either may be nil.
func (snap *Snapshot) Is(other *Snapshot) bool {
	if snap == nil || other == nil {
		return snap == other
	}
	return snap.Revision == other.Revision && snap.Identity == other.Identity
}

// Rendering returns what an inventory keeps of the snapshot.
func (snap *Snapshot) Rendering() inventory.Rendering {
	return inventory.Rendering{Revision: snap.Revision, Identity: snap.Identity, Origin: snap.Origin, Recipe: snap.Recipe}
}

// IsInForce reports whether the inventory has this snapshot as its revision in force. snap may be nil.
func (snap *Snapshot) IsInForce(stored inventory.Revisions) bool {
	return snap != nil && stored.Has(snap.Revision, snap.Identity)
}
