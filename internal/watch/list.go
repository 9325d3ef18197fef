package watch

import (
	"context"
	"slices"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/object"
)

const parallelLists = 8

// List visits, concurrently, the objects of these kinds that match the label selector. It is only a short cut:
// what it misses, the caller reads one by one, and reports then.
func List(ctx context.Context, client *cluster.Client, kinds Kinds, selector string, visit func(*unstructured.Unstructured, cluster.Item)) {
	var lists sync.WaitGroup
	defer lists.Wait()
	slots := make(chan struct{}, parallelLists)
	var list func(resource cluster.Resource, namespaces []string)
	list = func(resource cluster.Resource, namespaces []string) {
		query := cluster.Query{Ref: cluster.Ref{Resource: resource}, Labels: selector}
		if len(namespaces) == 1 {
			query.Namespace = namespaces[0]
		}
		slots <- struct{}{}
		_, err := client.List(ctx, query, visit)
		<-slots
		if len(namespaces) > 1 && apierrors.IsForbidden(err) {
			for one := range slices.Chunk(namespaces, 1) {
				lists.Go(func() { list(resource, one) })
			}
		}
	}
	for resource, namespaces := range kinds {
		lists.Go(func() { list(resource, namespaces) })
	}
}

// KindsOf returns the kinds of these manifests that the cluster serves, with their namespaces.
func KindsOf(served *cluster.Kinds, manifests []*object.Manifest) Kinds {
	type place struct {
		gvk       schema.GroupVersionKind
		namespace string
	}
	seen := map[place]bool{}
	kinds := Kinds{}
	for _, m := range manifests {
		if at := (place{m.GVK(), m.Namespace}); !seen[at] {
			seen[at] = true
			if resource, err := served.Resource(at.gvk); err == nil {
				kinds[resource] = append(kinds[resource], m.Namespace)
			}
		}
	}
	return kinds
}
