package cascade

import (
	"context"
	"errors"
	"maps"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/object"
)

const parallelLists = 8

// namespaceContents has, for each namespace, the objects that somebody would miss.
type namespaceContents map[string][]object.ID

// Blockers has the objects that last kept each Namespace from being deleted. While the first of them is still there,
// nothing need be listed. It is only ever a reason to keep a Namespace.
type Blockers struct{ byNamespace sync.Map }

// held returns the objects that somebody would miss if a Namespace or a CRD were deleted.
func (f *Finder) held(ctx context.Context, u *unstructured.Unstructured) ([]string, error) {
	isNamespace := object.IDOf(u).GroupKind() == object.Namespace
	kind, _ := object.DefinedBy(u)
	var held []object.ID
	for _, m := range f.Wanted.Manifests {
		if (isNamespace && m.Namespace == u.GetName()) || (!isNamespace && m.GroupKind() == kind) {
			held = append(held, m.ID)
		}
	}
	var err error
	switch {
	case len(held) > 0:
	case isNamespace:
		held, err = f.contentsOf(ctx, u.GetName())
	default:
		held, err = f.instancesOf(ctx, kind)
	}
	if len(held) > 0 {
		return sortedNames(held), nil // One such object is reason enough, whatever else cannot be listed.
	}
	return nil, err
}

func (f *Finder) contentsOf(ctx context.Context, namespace string) ([]object.ID, error) {
	if f.Blockers == nil {
		return f.listContents(ctx, namespace)
	}
	known, _ := f.Blockers.byNamespace.LoadAndDelete(namespace)
	blockers, _ := known.([]object.ID)
	var err error
	if len(blockers) == 0 || !f.stillBlocks(ctx, blockers[0]) {
		blockers, err = f.listContents(ctx, namespace)
	}
	if len(blockers) > 0 {
		f.Blockers.byNamespace.Store(namespace, blockers)
	}
	return blockers, err
}

func (f *Finder) stillBlocks(ctx context.Context, id object.ID) bool {
	u, _, err := f.Cluster.Find(ctx, id)
	return err == nil && u != nil && !f.goesAnyway(u, true)
}

func (f *Finder) listContents(ctx context.Context, namespace string) ([]object.ID, error) {
	resources, err := f.Cluster.Namespaced()
	if err != nil {
		return nil, err
	}
	if f.ManyNamespaces {
		found, err := f.contents.get(func() (namespaceContents, error) { return f.list(ctx, resources, "", true) })
		if !apierrors.IsForbidden(err) {
			return found[namespace], err
		}
	}
	found, err := f.list(ctx, resources, namespace, true)
	return found[namespace], err
}

func (f *Finder) instancesOf(ctx context.Context, kind schema.GroupKind) ([]object.ID, error) {
	resource, err := f.Cluster.Resource(kind.WithVersion(""))
	if errors.Is(err, cluster.ErrUnknownKind) {
		return nil, errors.New("none of its versions is served")
	} else if err != nil {
		return nil, err
	}
	found, err := f.list(ctx, []cluster.Resource{resource}, "", false)
	return slices.Concat(slices.Collect(maps.Values(found))...), err
}

// list searches these kinds in one namespace, or with "" in all. namespaceGoes is set if the Namespace is what is deleted.
func (f *Finder) list(ctx context.Context, resources []cluster.Resource, namespace string, namespaceGoes bool) (namespaceContents, error) {
	found := namespaceContents{}
	var mu sync.Mutex
	add := func(u *unstructured.Unstructured, _ cluster.Item) {
		if !f.goesAnyway(u, namespaceGoes) {
			mu.Lock()
			defer mu.Unlock()
			found[u.GetNamespace()] = append(found[u.GetNamespace()], object.IDOf(u))
		}
	}
	var group errgroup.Group
	group.SetLimit(parallelLists)
	for _, resource := range resources {
		if resource.GVK.Kind == "Event" {
			continue
		}
		group.Go(func() error {
			query := cluster.Query{Ref: cluster.Ref{Resource: resource, Namespace: namespace}, MetadataOnly: true}
			_, err := f.Cluster.List(ctx, query, add)
			if apierrors.IsNotFound(err) && namespaceGoes {
				return nil // The kind's CRD has just been deleted.
			}
			return err
		})
	}
	err := group.Wait()
	return found, err
}

// goesAnyway reports whether nobody would miss the object: it is on its way out, or Kubernetes made it.
func (f *Finder) goesAnyway(u *unstructured.Unstructured, namespaceGoes bool) bool {
	switch owners := u.GetOwnerReferences(); {
	case f.going[object.IDOf(u)], u.GetDeletionTimestamp() != nil:
		return true
	case isGuarded(u):
		return false
	case len(owners) > 0:
		return !slices.ContainsFunc(owners, func(owner metav1.OwnerReference) bool { return f.ownerStays(owner, namespaceGoes) })
	}
	return f.isMadeByKubernetes(u)
}

// ownerStays does not count an owner in a Namespace that is to go, as that owner is judged by itself.
func (f *Finder) ownerStays(owner metav1.OwnerReference, namespaceGoes bool) bool {
	resource, err := f.Cluster.Resource(kindOfOwner(owner.APIVersion, owner.Kind).WithVersion(""))
	inSameNamespace := err == nil && resource.Namespaced
	return !f.goingUID[owner.UID] && (!namespaceGoes || !inSameNamespace)
}

func (f *Finder) isMadeByKubernetes(u *unstructured.Unstructured) bool {
	id := object.IDOf(u)
	if id.Group != "" {
		return false
	}
	if id.Kind == "Endpoints" { // They copy the labels of their Service.
		serviceGoes := f.going[object.ID{Kind: object.Service.Kind, Namespace: id.Namespace, Name: id.Name}]
		return serviceGoes || u.GetLabels()["endpoints.kubernetes.io/managed-by"] == "endpoint-controller"
	}
	if f.Labelled != nil && f.Labelled(object.Meta{Labels: u.GetLabels()}) {
		return false
	}
	switch id.Kind {
	case "ServiceAccount":
		return id.Name == "default"
	case "ConfigMap":
		return id.Name == "kube-root-ca.crt"
	case "Secret":
		return u.GetAnnotations()["kubernetes.io/service-account.name"] == "default" && strings.HasPrefix(id.Name, "default-token-")
	}
	return false
}
