package reconcile

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/flux"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
)

// snapshot is the desired state of a set at one revision. It is immutable.
type snapshot struct {
	revision string
	// manifests are in the order of writing.
	manifests []*object.Manifest
	byID      map[object.ID]*object.Manifest
	// defined has the kinds that the snapshot's own CRDs define.
	defined  map[schema.GroupKind]definition
	warnings []string
	planner  *apply.Planner
	// unplaced is set if some kind is unknown, so that its objects may be in the wrong namespace.
	unplaced bool
	// autoscaled has the objects whose replicas the snapshot leaves to one of its autoscalers.
	autoscaled map[object.ID]bool
	// mixedFrom is the revision that stopped halfway, if this is that one with older manifests mixed in.
	mixedFrom *snapshot
	// render is set beside Flux.
	render *flux.Render
	// departed has the objects that left the Kustomization while held, and stay only to have the hold lifted.
	departed map[object.ID]bool
}

type definition struct {
	crd        object.ID
	namespaced bool
	versions   []string
}

// newSnapshot gives each manifest its true identity: a namespace if its kind has one, and none if not.
func (e *engine) newSnapshot(revision string, manifests []*object.Manifest, planner *apply.Planner) (*snapshot, error) {
	snap := &snapshot{revision: revision, planner: planner, byID: make(map[object.ID]*object.Manifest, len(manifests)), defined: map[schema.GroupKind]definition{}}
	for _, m := range manifests {
		if m.GroupKind() == object.CRD && !m.IsOpaque() {
			kind, defined := definedBy(m.InNamespace("").Object())
			snap.defined[kind] = defined
		}
	}
	var faults []error
	for _, m := range manifests {
		defined, isDefined := snap.defined[m.GroupKind()]
		namespaced := defined.namespaced
		if resource, err := e.cluster.Resource(m.GroupKind().WithVersion("")); err == nil && !isDefined {
			namespaced = resource.Namespaced
		} else if !isDefined {
			snap.unplaced, namespaced = true, m.Namespace != ""
		}
		if !namespaced {
			m = m.InNamespace("")
		} else if m.Namespace == "" {
			m = m.InNamespace(e.options.Namespace)
		}
		if first, twice := snap.byID[m.ID]; twice {
			faults = append(faults, fmt.Errorf("%s: %s is defined twice, also at %s; remove one", m.Origin, m.ID, first.Origin))
			continue
		}
		snap.byID[m.ID] = m
		snap.manifests = append(snap.manifests, m)
	}
	slices.SortFunc(snap.manifests, func(a, b *object.Manifest) int { return object.Compare(a.ID, b.ID) })
	snap.noteAutoscalers()
	return snap, errors.Join(faults...)
}

func definedBy(crd *unstructured.Unstructured) (kind schema.GroupKind, defined definition) {
	kind.Group, _, _ = unstructured.NestedString(crd.Object, "spec", "group")
	kind.Kind, _, _ = unstructured.NestedString(crd.Object, "spec", "names", "kind")
	scope, _, _ := unstructured.NestedString(crd.Object, "spec", "scope")
	defined = definition{crd: object.IDOf(crd), namespaced: scope != "Cluster"}
	versions, _, _ := unstructured.NestedSlice(crd.Object, "spec", "versions")
	for _, version := range versions {
		if fields, ok := version.(map[string]any); ok && fields["served"] == true {
			defined.versions = append(defined.versions, fmt.Sprint(fields["name"]))
		}
	}
	return kind, defined
}

func (snap *snapshot) noteAutoscalers() {
	snap.autoscaled = map[object.ID]bool{}
	for _, m := range snap.manifests {
		if m.Kind != "HorizontalPodAutoscaler" {
			continue
		}
		ref, _, _ := unstructured.NestedStringMap(m.Object().Object, "spec", "scaleTargetRef")
		group := schema.FromAPIVersionAndKind(ref["apiVersion"], ref["kind"]).Group
		target := snap.byID[object.ID{Group: group, Kind: ref["kind"], Namespace: m.Namespace, Name: ref["name"]}]
		if target == nil {
			continue
		}
		if _, fixed, _ := unstructured.NestedFieldNoCopy(target.Object().Object, "spec", "replicas"); fixed {
			snap.warnings = append(snap.warnings, fmt.Sprintf("%s: %s sets replicas, and so does the autoscaler %s; remove replicas from the manifest, or ignore .spec.replicas", target.Origin, target.ID, m.ID))
		} else {
			snap.autoscaled[target.ID] = true
		}
	}
}

// kindsOf returns the kinds of these manifests that the cluster serves, with their namespaces.
func (e *engine) kindsOf(manifests []*object.Manifest) live.Kinds {
	type place struct {
		gvk       schema.GroupVersionKind
		namespace string
	}
	seen := map[place]bool{}
	kinds := live.Kinds{}
	for _, m := range manifests {
		if at := (place{m.GVK(), m.Namespace}); !seen[at] {
			seen[at] = true
			if resource, err := e.cluster.Resource(at.gvk); err == nil {
				kinds[resource] = append(kinds[resource], m.Namespace)
			}
		}
	}
	return kinds
}

func (e *engine) servesAll(manifests []*object.Manifest) bool {
	return !slices.ContainsFunc(manifests, func(m *object.Manifest) bool {
		_, err := e.cluster.Resource(m.GVK())
		return err != nil
	})
}
