package chart

import (
	"context"
	"encoding/base64"
	"errors"
	"path"

	"helm.sh/helm/v4/pkg/chart/common"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/object"
)

// lookups is the cluster as one rendering sees it. Each question is asked once, so that all its runs get one answer.
type lookups struct {
	client  *cluster.Client
	version *version.Info
	found   map[lookupKey]map[string]any
	// lookedUp has the objects that the real run was given, by name or in a list.
	lookedUp map[object.ID]bool
	// secrets has the values of the Secrets that were read.
	secrets []string
	fault   error
}

func newLookups(client *cluster.Client) *lookups {
	return &lookups{client: client, found: map[lookupKey]map[string]any{}, lookedUp: map[object.ID]bool{}}
}

type lookupKey struct{ apiVersion, kind, namespace, name string }

func (k lookupKey) gvk() schema.GroupVersionKind {
	return schema.FromAPIVersionAndKind(k.apiVersion, k.kind)
}

// capabilities has the chart's own crds/ too, as Helm installs those first.
func (l *lookups) capabilities(ctx context.Context, definitions []Object) (*common.Capabilities, error) {
	if l.version == nil {
		if l.version, l.fault = l.client.Version(ctx); l.fault != nil {
			return nil, l.fault
		}
	}
	kinds := l.client.Served()
	for _, crd := range definitions {
		kind, defined := object.DefinedBy(crd.Unstructured)
		for _, served := range defined.Versions {
			kinds = append(kinds, kind.WithVersion(served))
		}
	}
	capabilities := &common.Capabilities{
		KubeVersion: common.KubeVersion{Version: l.version.GitVersion, Major: l.version.Major, Minor: l.version.Minor},
		HelmVersion: common.DefaultCapabilities.HelmVersion,
	}
	for _, kind := range kinds {
		groupVersion := kind.GroupVersion().String()
		if !capabilities.APIVersions.Has(groupVersion) {
			capabilities.APIVersions = append(capabilities.APIVersions, groupVersion)
		}
		capabilities.APIVersions = append(capabilities.APIVersions, path.Join(groupVersion, kind.Kind))
	}
	return capabilities, nil
}

func (l *lookups) lookUp(ctx context.Context, key lookupKey, v variant) (map[string]any, error) {
	if _, asked := l.found[key]; !asked {
		found, err := l.read(ctx, key)
		if err != nil {
			l.fault = err
			return nil, err
		}
		l.found[key] = found
	}
	if !v.probe {
		l.noteLookedUp(key, l.found[key])
	}
	if v.hidden[key.id()] {
		return map[string]any{}, nil
	}
	found := runtime.DeepCopyJSON(l.found[key]) // A template may change what it gets.
	if v.decoy && key.gvk().GroupKind() == object.Secret {
		disguiseSecret(found)
	}
	return found, nil
}

// noteLookedUp takes the namespace from the answer, as a template may give one for a kind that has none.
func (l *lookups) noteLookedUp(key lookupKey, answer map[string]any) {
	items := []any{answer}
	if key.name == "" {
		items, _ = answer["items"].([]any)
	}
	for _, item := range items {
		content, _ := item.(map[string]any)
		if u := (unstructured.Unstructured{Object: content}); u.GetName() != "" {
			l.lookedUp[object.ID{Group: key.gvk().Group, Kind: key.kind, Namespace: u.GetNamespace(), Name: u.GetName()}] = true
		}
	}
}

func (k lookupKey) id() object.ID {
	return object.ID{Group: k.gvk().Group, Kind: k.kind, Namespace: k.namespace, Name: k.name}
}

func (l *lookups) read(ctx context.Context, key lookupKey) (map[string]any, error) {
	resource, err := l.client.Resource(key.gvk())
	if errors.Is(err, cluster.ErrUnknownKind) {
		return map[string]any{}, nil
	} else if err != nil {
		return nil, err
	}
	ref := cluster.Ref{Resource: resource, Name: key.name}
	if resource.Namespaced {
		ref.Namespace = key.namespace
	}
	if key.name == "" {
		items := []any{}
		_, err := l.client.List(ctx, cluster.Query{Ref: ref}, func(u *unstructured.Unstructured, _ cluster.Item) { items = append(items, l.take(u)) })
		return map[string]any{"apiVersion": key.apiVersion, "kind": key.kind + "List", "items": items}, err
	}
	u, err := l.client.Get(ctx, ref)
	if u == nil {
		return map[string]any{}, err
	}
	return l.take(u), nil
}

func (l *lookups) take(u *unstructured.Unstructured) map[string]any {
	if object.IDOf(u).GroupKind() == object.Secret {
		l.secrets = append(l.secrets, valuesOf(u)...)
		unstructured.RemoveNestedField(u.Object, "metadata", "annotations", object.LastAppliedKey) // It has the values too.
	}
	return u.Object
}

// disguiseSecret takes a Secret, or a list of them.
func disguiseSecret(secret map[string]any) {
	items, _ := secret["items"].([]any)
	for _, item := range items {
		listed, _ := item.(map[string]any)
		disguiseSecret(listed)
	}
	data, _ := secret["data"].(map[string]any)
	for key, value := range data {
		encoded, _ := value.(string)
		plain, _ := base64.StdEncoding.DecodeString(encoded)
		data[key] = base64.StdEncoding.EncodeToString([]byte(disguise(string(plain))))
	}
}
