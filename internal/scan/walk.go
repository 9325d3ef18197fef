// Package scan reads a cluster's metadata, and tells who deployed each object and who else has written it. It needs no
// source, and writes nothing.
package scan

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"

	"golang.org/x/sync/errgroup"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/object"
)

const parallelLists = 8

// Unseen is what could not be listed.
type Unseen struct {
	Resource string `json:"resource"`
	Reason   string `json:"reason"`
}

// Forbidden is the Reason for what RBAC hides.
const Forbidden = "forbidden"

// UnseenBecause describes a list that failed.
func UnseenBecause(resource cluster.Resource, err error) Unseen {
	unseen := Unseen{Resource: resource.GVK.GroupVersion().WithResource(resource.Plural).GroupResource().String(), Reason: err.Error()}
	if apierrors.IsForbidden(err) {
		unseen.Reason = Forbidden
	}
	return unseen
}

// Walk visits the metadata of every object in a namespace, or with "" in the cluster. visit is called concurrently.
// It fails if it could list nothing at all.
func Walk(ctx context.Context, client *cluster.Client, namespace string, visit func(Target, *metav1.ObjectMeta)) ([]Unseen, error) {
	if err := client.Discover(ctx); err != nil {
		return nil, err
	}
	resources, down := client.Stored()
	resources = slices.DeleteFunc(resources, func(r cluster.Resource) bool {
		return (namespace != "" && !r.Namespaced) || (r.GVK.Kind == "Event" && (r.GVK.Group == "" || r.GVK.Group == "events.k8s.io"))
	})
	var unseen []Unseen
	var mu sync.Mutex
	var lists errgroup.Group
	lists.SetLimit(parallelLists)
	for _, resource := range resources {
		lists.Go(func() error {
			err := client.ListMetadata(ctx, cluster.Ref{Resource: resource, Namespace: namespace}, func(meta *metav1.ObjectMeta) {
				visit(Target{APIVersion: resource.GVK.GroupVersion().String(), Kind: resource.GVK.Kind, Namespace: meta.Namespace, Name: meta.Name}, meta)
			})
			if err != nil {
				mu.Lock()
				defer mu.Unlock()
				unseen = append(unseen, UnseenBecause(resource, err))
			}
			return ctx.Err()
		})
	}
	if err := lists.Wait(); err != nil {
		return nil, fmt.Errorf("the cluster could not be read within --timeout: %w", err)
	}
	if len(unseen) == len(resources) && len(unseen) > 0 {
		return nil, fmt.Errorf("nothing can be listed (%s: %s); with rights in one namespace only, name it with -n", unseen[0].Resource, unseen[0].Reason)
	}
	for _, group := range down {
		unseen = append(unseen, Unseen{Resource: "*." + group, Reason: "its API is unavailable"})
	}
	slices.SortFunc(unseen, func(a, b Unseen) int { return strings.Compare(a.Resource, b.Resource) })
	return unseen, nil
}

// Target names an object in a report.
type Target struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
}

// TargetOf names an object in one version of its kind, which may be "".
func TargetOf(id object.ID, version string) Target {
	return Target{APIVersion: id.GroupKind().WithVersion(version).GroupVersion().String(), Kind: id.Kind, Namespace: id.Namespace, Name: id.Name}
}

// ID returns the object's identity.
func (t Target) ID() object.ID {
	return object.ID{Group: schema.FromAPIVersionAndKind(t.APIVersion, t.Kind).Group, Kind: t.Kind, Namespace: t.Namespace, Name: t.Name}
}
