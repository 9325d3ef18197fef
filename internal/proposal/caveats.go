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
func (w *walk) noteObstacles(ctx context.Context, id object.ID, set *Set) {
	u, _, _ := w.after(ctx, id) // The set tells of a fault.
	if u == nil {
		return
	}
	dependencies, _, _ := unstructured.NestedSlice(u.Object, "spec", "dependsOn")
	for _, dependency := range dependencies {
		fields, _ := dependency.(map[string]any)
		named := &unstructured.Unstructured{Object: fields}
		needed := object.ID{Group: id.Group, Kind: id.Kind, Namespace: cmp.Or(object.StringAt(named, "namespace"), id.Namespace), Name: object.StringAt(named, "name")}
		if found, _, err := w.after(ctx, needed); found == nil && err == nil {
			set.Warnings = append(set.Warnings, fmt.Sprintf("it depends on %s, which will not exist, so Flux applies none of this", needed))
		}
	}
	if id.GroupKind() != object.Kustomization || !slices.ContainsFunc(set.Objects, (*Object).changes) {
		return
	}
	if k, err := flux.Parse(u); err == nil {
		if source, _, _ := w.after(ctx, k.SourceID()); source != nil && object.BoolAt(source, "spec", "suspend") {
			set.Warnings = append(set.Warnings, fmt.Sprintf("%s is suspended, so Flux does not see the merge until it is resumed", k.SourceID()))
		}
	}
}

// noteLimits tells on the first root what else the merge would do.
func (w *walk) noteLimits(ctx context.Context, root object.ID) {
	set := w.sets[root]
	for _, id := range w.folders.replaced {
		if source, _, _ := w.after(ctx, id); source != nil && !slices.Contains(w.folders.addresses, addressOf(source)) {
			set.Warnings = append(set.Warnings, fmt.Sprintf("%s gets another URL or ref; what Flux deploys from there is not previewed", id))
		}
	}
	ref, _ := w.Cluster.Ref(object.ID{Group: root.Group, Kind: root.Kind}, "") // The root is of this kind.
	var others []string
	// Whoever may not list them is not told of them.
	_, _ = w.Cluster.List(ctx, cluster.Query{Ref: ref}, func(u *unstructured.Unstructured, _ cluster.Item) {
		if k, err := flux.Parse(u); err == nil && w.sets[object.IDOf(u)] == nil && w.folders.isProposed(ctx, k.SourceID()) {
			others = append(others, k.FullName())
		}
	})
	if len(others) > 0 {
		set.Warnings = append(set.Warnings, "not previewed, though on the same source: "+object.Few(others)+"; name them with --flux-kustomization too")
	}
}
