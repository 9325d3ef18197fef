// Package gotk is what the objects of Flux's GitOps Toolkit have in common as owners: how they are found and
// followed, asked to run, and paused.
package gotk

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/trueup-gitops/trueup/internal/cluster"
)

// SourceGroup has Flux's sources.
const SourceGroup = "source.toolkit.fluxcd.io"

// Kind is Kustomization or HelmRelease.
type Kind struct {
	GVK schema.GroupVersionKind
	// Program is what must be installed for the kind to be served, and SelectorFlag selects its objects.
	Program, SelectorFlag string
}

var (
	// ErrAbsent means that the named object does not exist.
	ErrAbsent       = errors.New("does not exist")
	errNotInstalled = errors.New("is not installed")
)

// Ref addresses the object named namespace/name, or with "" all of them.
func (k Kind) Ref(client *cluster.Client, name string) (cluster.Ref, error) {
	resource, err := client.Resource(k.GVK)
	if errors.Is(err, cluster.ErrUnknownKind) {
		err = fmt.Errorf("the cluster does not serve %ss in %s, so %s %w; check --context, or use --source",
			k.GVK.Kind, k.GVK.GroupVersion(), k.Program, errNotInstalled)
	}
	ref := cluster.Ref{Resource: resource}
	ref.Namespace, ref.Name, _ = strings.Cut(name, "/")
	return ref, err
}

// Get reads the object named namespace/name, uncached.
func (k Kind) Get(ctx context.Context, client *cluster.Client, name string) (*unstructured.Unstructured, error) {
	ref, err := k.Ref(client, name)
	if err != nil {
		return nil, err
	}
	u, err := client.Get(ctx, ref)
	if err != nil {
		return nil, fmt.Errorf("cannot read %s %s: %w", k.GVK.Kind, name, err)
	}
	if u == nil {
		return nil, fmt.Errorf("the %s %s %w; see kubectl get %s.%s --all-namespaces", k.GVK.Kind, name, ErrAbsent, ref.Plural, k.GVK.Group)
	}
	return u, nil
}

// User returns whom Flux impersonates for an object in namespace, or "" if it names no account.
func User(namespace, account string) string {
	if account == "" {
		return ""
	}
	return "system:serviceaccount:" + namespace + ":" + account
}
