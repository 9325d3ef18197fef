package chart

import (
	"context"
	"errors"
	"path"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/object"
)

// This file has all that a rendering learns of the cluster. The worker has no client, and asks the program.

// capabilities is what the cluster serves.
type capabilities struct {
	Version, Major, Minor string
	APIVersions           []string
	// Unavailable has the API groups that are down.
	Unavailable []string
}

func capabilitiesOf(ctx context.Context, client *cluster.Client) (capabilities, error) {
	version, err := client.Version(ctx)
	if err != nil {
		return capabilities{}, err
	}
	c := capabilities{Version: version.GitVersion, Major: version.Major, Minor: version.Minor}
	for _, kind := range client.Served() {
		c.APIVersions = append(c.APIVersions, apiVersionsOf(kind)...)
	}
	_, c.Unavailable = client.Stored()
	return c, nil
}

func apiVersionsOf(kind schema.GroupVersionKind) []string {
	return []string{kind.GroupVersion().String(), path.Join(kind.GroupVersion().String(), kind.Kind)}
}

// question has the arguments of lookup. Without a name it asks for a list.
type question struct{ APIVersion, Kind, Namespace, Name string }

// answer has an empty map for an object that does not exist. Fault is the message of an error.
type answer struct {
	Found map[string]any
	Fault string
}

func (q question) gvk() schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(q.APIVersion, q.Kind)
}

func (q question) id() object.ID {
	return object.ID{Group: q.gvk().Group, Kind: q.Kind, Namespace: q.Namespace, Name: q.Name}
}

func (q question) put(ctx context.Context, client *cluster.Client) answer {
	found, err := q.read(ctx, client)
	if err != nil {
		return answer{Fault: err.Error()}
	}
	return answer{Found: found}
}

func (q question) read(ctx context.Context, client *cluster.Client) (map[string]any, error) {
	resource, err := client.Resource(q.gvk())
	if errors.Is(err, cluster.ErrUnknownKind) {
		return map[string]any{}, nil
	} else if err != nil {
		return nil, err
	}
	ref := cluster.Ref{Resource: resource, Name: q.Name}
	if resource.Namespaced {
		ref.Namespace = q.Namespace
	}
	if q.Name == "" {
		items := []any{}
		_, err := client.List(ctx, cluster.Query{Ref: ref}, func(u *unstructured.Unstructured, _ cluster.Item) { items = append(items, forTemplates(u)) })
		return map[string]any{"apiVersion": q.APIVersion, "kind": q.Kind + "List", "items": items}, err
	}
	u, err := client.Get(ctx, ref)
	if u == nil {
		return map[string]any{}, err
	}
	return forTemplates(u), nil
}

func forTemplates(u *unstructured.Unstructured) map[string]any {
	if object.IDOf(u).GroupKind() == object.Secret {
		unstructured.RemoveNestedField(u.Object, "metadata", "annotations", object.LastAppliedKey) // It has the values too.
	}
	return u.Object
}
