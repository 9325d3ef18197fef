package keep

import (
	"context"
	"slices"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

var replicasPath = field.Named("spec", "replicas")

// withScale adds a scale of a workload whose manifest has no replicas. No apply takes that back, so no plan has it.
func withScale(changes []apply.Change, live *unstructured.Unstructured, manifest map[string]any) []apply.Change {
	replicas, isScalable := field.Get(live.Object, replicasPath)
	isPlanned := slices.ContainsFunc(changes, func(c apply.Change) bool { return c.Path.Equals(replicasPath) })
	if !isScalable || isPlanned || field.Has(manifest, replicasPath) {
		return changes
	}
	scale := apply.Change{Change: field.Change{Path: replicasPath, Op: field.OpRemove, Before: replicas}}
	owners, _ := ownership.Of(live) // The plan has read them.
	for _, owner := range owners.At(replicasPath) {
		scale.Manager = owner.Manager
	}
	if scale.Manager == "" && (field.Equal(replicas, int64(1)) || live.GroupVersionKind().Group != "apps") { // That may be the default.
		return changes
	}
	return append(slices.Clip(changes), scale)
}

// mayBeAutoscaled also finds KEDA, which has a HorizontalPodAutoscaler of its own.
func (k *keeper) mayBeAutoscaled(ctx context.Context, id object.ID) (isTarget bool) {
	scalers, err := k.Cluster.Resource(autoscalingv2.SchemeGroupVersion.WithKind("HorizontalPodAutoscaler"))
	if err == nil {
		query := cluster.Query{Ref: cluster.Ref{Resource: scalers, Namespace: id.Namespace}}
		_, err = k.Cluster.List(ctx, query, func(u *unstructured.Unstructured, _ cluster.Item) {
			kind, name := object.StringAt(u, "spec", "scaleTargetRef", "kind"), object.StringAt(u, "spec", "scaleTargetRef", "name")
			isTarget = isTarget || (kind == id.Kind && name == id.Name)
		})
	}
	return isTarget || err != nil
}
