package proposal

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/flux"
	"github.com/trueup-gitops/trueup/internal/object"
)

// noteObstacles warns of what would keep Flux from making a set's changes.
func (p *preview) noteObstacles(ctx context.Context, id object.ID, set *Set) {
	u, _, _ := p.after(ctx, id) // The set has reported any error already.
	if u == nil {
		return
	}
	dependencies, _, _ := unstructured.NestedSlice(u.Object, "spec", "dependsOn")
	for _, dependency := range dependencies {
		fields, _ := dependency.(map[string]any)
		named := &unstructured.Unstructured{Object: fields}
		namespace := cmp.Or(object.StringAt(named, "namespace"), id.Namespace)
		needed := object.ID{Group: id.Group, Kind: id.Kind, Namespace: namespace, Name: object.StringAt(named, "name")}
		if found, _, err := p.after(ctx, needed); found == nil && err == nil {
			set.Warnings = append(set.Warnings, fmt.Sprintf("it depends on %s, which will not exist, so Flux applies none of this", needed))
		}
	}
	if id.GroupKind() != object.Kustomization || !slices.ContainsFunc(set.Objects, (*Object).changes) {
		return
	}
	if k, err := flux.Parse(u); err == nil {
		if source, _, _ := p.after(ctx, k.SourceID()); source != nil && object.BoolAt(source, "spec", "suspend") {
			set.Warnings = append(set.Warnings, fmt.Sprintf("%s is suspended, so Flux does not see the merge until it is resumed", k.SourceID()))
		}
	}
}

// noteLimits warns, on the set of root, of what the merge would do and the preview does not cover.
func (p *preview) noteLimits(ctx context.Context, root object.ID) {
	set := p.sets[root]
	for _, id := range p.folders.replaced {
		if source, _, _ := p.after(ctx, id); source != nil && !slices.Contains(p.folders.addresses, addressOf(source)) {
			set.Warnings = append(set.Warnings, fmt.Sprintf("%s gets another URL or ref; what Flux deploys from there is not previewed", id))
		}
	}
	ref, _ := p.Cluster.Ref(object.ID{Group: root.Group, Kind: root.Kind}, "") // The root is of this kind.
	var others []string
	// An account that may not list them gets no warning.
	_, _ = p.Cluster.List(ctx, cluster.Query{Ref: ref}, func(u *unstructured.Unstructured, _ cluster.Item) {
		if k, err := flux.Parse(u); err == nil && p.sets[object.IDOf(u)] == nil && p.folders.isProposed(ctx, k.SourceID()) {
			others = append(others, k.FullName())
		}
	})
	if len(others) > 0 {
		set.Warnings = append(set.Warnings, "not previewed, though on the same source: "+object.Few(others)+"; name them with --flux-kustomization too")
	}
}
