package cluster

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/version"
	"k8s.io/client-go/discovery"

	"github.com/trueup-gitops/trueup/internal/apierror"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Resource is a kind as the server serves it.
type Resource struct {
	GVK        schema.GroupVersionKind
	Plural     string
	Namespaced bool
	// Stored resources can be listed and deleted, unlike metrics or reviews.
	Stored bool
}

// Core returns a namespaced resource of the core group, which needs no discovery.
func Core(kind, plural string) Resource {
	return Resource{GVK: schema.GroupVersionKind{Version: "v1", Kind: kind}, Plural: plural, Namespaced: true, Stored: true}
}

// ErrUnknownKind means that the server definitely does not serve a kind.
var ErrUnknownKind = errors.New("the cluster does not serve this kind")

// ErrUnavailable means that an aggregated API is down, so that its kinds are not known.
var ErrUnavailable = errors.New("unavailable")

// Kinds is what discovery last said.
type Kinds struct {
	discovery *discovery.DiscoveryClient
	host      string
	// catalog is outdated once one of its addresses has led nowhere.
	catalog Newest[catalog]
}

type catalog struct {
	// resources also has each kind without a version, for its preferred one.
	resources   map[schema.GroupVersionKind]Resource
	withStatus  map[schema.GroupVersionKind]bool
	shortNames  map[schema.GroupKind][]string
	unavailable []string
}

// Discovered reports whether Discover has ever succeeded.
func (k *Kinds) Discovered() bool { return k.catalog.Load() != nil }

// UpToDate reports whether Discover has succeeded, and no request since has shown it wrong.
func (k *Kinds) UpToDate() bool { return k.catalog.UpToDate() }

// Discover asks the server what it serves. An aggregated API that is down fails only its own kinds.
func (k *Kinds) Discover(ctx context.Context) error {
	return retry(ctx, func() error {
		read := k.catalog.Begin()
		groups, lists, err := k.discovery.ServerGroupsAndResourcesWithContext(ctx)
		failed, partial := discovery.GroupDiscoveryFailedErrorGroups(err)
		if apierror.Is(err, apierror.LoginFailed) {
			return fmt.Errorf("the login to the cluster at %s failed: %w; log in again, or check the user of the kubeconfig", k.host, err)
		}
		if err != nil && !partial {
			return fmt.Errorf("cannot reach the cluster at %s: %w; check --kubeconfig and --context", k.host, err)
		}
		found := &catalog{resources: map[schema.GroupVersionKind]Resource{}, withStatus: map[schema.GroupVersionKind]bool{}}
		found.shortNames = map[schema.GroupKind][]string{}
		for version := range failed {
			found.unavailable = append(found.unavailable, version.Group)
		}
		preferred := map[string]string{}
		for _, group := range groups {
			preferred[group.Name] = group.PreferredVersion.Version
		}
		for _, list := range lists {
			version, _ := schema.ParseGroupVersion(list.GroupVersion)
			for _, served := range list.APIResources {
				if strings.HasSuffix(served.Name, "/status") {
					found.withStatus[version.WithKind(served.Kind)] = true
				}
				if strings.Contains(served.Name, "/") {
					continue
				}
				resource := Resource{
					GVK: version.WithKind(served.Kind), Plural: served.Name, Namespaced: served.Namespaced,
					Stored: slices.Contains(served.Verbs, "list") && slices.Contains(served.Verbs, "delete"),
				}
				found.resources[resource.GVK] = resource
				found.shortNames[resource.GVK.GroupKind()] = served.ShortNames
				anyVersion := resource.GVK.GroupKind().WithVersion("")
				if _, known := found.resources[anyVersion]; !known || preferred[version.Group] == version.Version {
					found.resources[anyVersion] = resource
				}
			}
		}
		k.catalog.Store(read, found)
		return nil
	})
}

// Resource looks up a kind, in its preferred version if gvk has none. It makes no request.
func (k *Kinds) Resource(gvk schema.GroupVersionKind) (Resource, error) {
	known := k.catalog.Load()
	if resource, ok := known.resources[gvk]; ok {
		return resource, nil
	}
	if slices.Contains(known.unavailable, gvk.Group) {
		return Resource{}, unavailable(gvk.Group)
	}
	if other, ok := known.resources[gvk.GroupKind().WithVersion("")]; ok {
		return Resource{}, fmt.Errorf("%w in version %s; use apiVersion %s", ErrUnknownKind, gvk.Version, other.GVK.GroupVersion())
	}
	return Resource{}, fmt.Errorf("%w (%s, %s); check the spelling, or install its CRD", ErrUnknownKind, gvk.GroupVersion(), gvk.Kind)
}

// IsNameOf reports whether kubectl would take a word for a kind: its name, its plural or a short name, in any case.
func (k *Kinds) IsNameOf(word string, kind schema.GroupKind) bool {
	known := k.catalog.Load()
	names := append([]string{kind.Kind, known.resources[kind.WithVersion("")].Plural}, known.shortNames[kind]...)
	return slices.ContainsFunc(names, func(name string) bool { return strings.EqualFold(name, word) })
}

// HasStatus reports whether a kind is known to have a status subresource.
func (k *Kinds) HasStatus(gvk schema.GroupVersionKind) bool {
	known := k.catalog.Load()
	return known != nil && known.withStatus[gvk]
}

// Served returns every kind in every version.
func (k *Kinds) Served() []schema.GroupVersionKind {
	var kinds []schema.GroupVersionKind
	for gvk := range k.catalog.Load().resources {
		if gvk.Version != "" {
			kinds = append(kinds, gvk)
		}
	}
	slices.SortFunc(kinds, func(a, b schema.GroupVersionKind) int { return strings.Compare(a.String(), b.String()) })
	return kinds
}

// Version asks the server for its version.
func (k *Kinds) Version(ctx context.Context) (info *version.Info, err error) {
	err = retry(ctx, func() error {
		info, err = k.discovery.ServerVersionWithContext(ctx)
		return err
	})
	return info, err
}

// Namespaced returns every kind that a namespace can hold. It fails if discovery is incomplete.
func (k *Kinds) Namespaced() ([]Resource, error) {
	resources, down := k.Stored()
	if len(down) > 0 {
		return nil, unavailable(down[0])
	}
	return slices.DeleteFunc(resources, func(resource Resource) bool { return !resource.Namespaced }), nil
}

// Stored returns every kind that the cluster keeps objects of, and the groups whose kinds are not known.
func (k *Kinds) Stored() (resources []Resource, unavailable []string) {
	known := k.catalog.Load()
	for gvk, resource := range known.resources {
		if gvk.Version == "" && resource.Stored {
			resources = append(resources, resource)
		}
	}
	return resources, known.unavailable
}

func unavailable(group string) error {
	return fmt.Errorf("the API group %s is %w; see kubectl get apiservices", group, ErrUnavailable)
}

func groupPath(version schema.GroupVersion) string {
	if version.Group == "" {
		return "api/" + version.Version
	}
	return "apis/" + version.String()
}

// ServesAll reports whether the server serves each manifest's kind, in its version.
func (k *Kinds) ServesAll(manifests []*object.Manifest) bool {
	known := k.catalog.Load()
	return !slices.ContainsFunc(manifests, func(m *object.Manifest) bool {
		_, served := known.resources[m.GVK()]
		return !served
	})
}
