package desired

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/object"
)

// withNamespace is --create-namespace. It adds the set's Namespace to the manifests if that is missing, or the set has made it.
func (s *Source) withNamespace(ctx context.Context, manifests []*object.Manifest) ([]*object.Manifest, error) {
	id := object.NamespaceID(s.Namespace)
	isHome := func(m *object.Manifest) bool { return m.GroupKind() == object.Namespace && m.Name == id.Name }
	if !s.CreateNamespace || len(manifests) == 0 || slices.ContainsFunc(manifests, isHome) {
		return manifests, nil
	}
	if record, _ := s.Inventory.Get(id); record.File != createNamespace {
		if s.Inventory.Head() != nil { // The inventory is in the namespace.
			return manifests, nil
		}
		if found, _, err := s.Planner.Cluster.Find(ctx, id); err != nil {
			return nil, fmt.Errorf("--create-namespace: cannot tell whether %s exists: %w", id, err)
		} else if found != nil {
			return manifests, nil
		}
	}
	u := &unstructured.Unstructured{}
	u.SetGroupVersionKind(object.Namespace.WithVersion("v1"))
	u.SetName(id.Name)
	home, err := object.NewManifest(u, createNamespace, object.Public)
	if err != nil {
		return nil, err
	}
	home.NeverPruned = true
	return append(slices.Clip(manifests), home), nil
}

// createNamespace stands for the file of that Namespace.
const createNamespace = "--create-namespace"
