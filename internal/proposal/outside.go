package proposal

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/flux"
	"github.com/trueup-gitops/trueup/internal/helm"
	"github.com/trueup-gitops/trueup/internal/object"
)

// listAll returns every object of a kind that can be parsed. It returns none if the account may not list them.
func listAll[T any](ctx context.Context, client *cluster.Client, kind schema.GroupKind, parse func(*unstructured.Unstructured) (*T, error)) map[object.ID]*T {
	all := map[object.ID]*T{}
	ref, err := client.Ref(object.ID{Group: kind.Group, Kind: kind.Kind}, "")
	if err != nil {
		return nil
	}
	_, _ = client.List(ctx, cluster.Query{Ref: ref}, func(u *unstructured.Unstructured, _ cluster.Item) {
		if spec, err := parse(u); err == nil {
			all[object.IDOf(u)] = spec
		}
	})
	return all
}

// feeds reports whether the merge changes a source, or one of the objects with variables or values.
func (p *preview) feeds(ctx context.Context, source object.ID, inputs []object.ID) bool {
	return p.folders.isNew(ctx, source) || slices.ContainsFunc(inputs, func(id object.ID) bool { return p.changes(ctx, id) })
}

// releasesOutside returns the HelmReleases that none of the tree's sets has, though the merge changes their chart or values.
func (p *preview) releasesOutside(ctx context.Context, inTree map[object.ID]bool) (outside []object.ID) {
	for id, spec := range p.liveReleases {
		if inTree[id] {
			continue
		}
		if wanted, err := p.chartOf(ctx, spec); err == nil && p.feeds(ctx, wanted.source, append(spec.ValuesFrom(), wanted.definedBy)) {
			outside = append(outside, id)
		}
	}
	return outside
}

func listReleases(ctx context.Context, client *cluster.Client) map[object.ID]*helm.Spec {
	return listAll(ctx, client, object.HelmRelease, helm.ParseSpec)
}

// noteLimits says, on the set of root, what the merge would do and the preview does not cover.
func (p *preview) noteLimits(ctx context.Context, root object.ID) {
	set := p.sets[root]
	for _, id := range p.folders.replaced {
		if source, _, _ := p.after(ctx, id); source != nil && !slices.Contains(p.folders.addresses, addressOf(source)) {
			set.doubt(fmt.Sprintf("%s gets another URL or ref, and what Flux deploys from there is not previewed", id))
		}
	}
	var others []string
	for id, k := range listAll(ctx, p.Cluster, object.Kustomization, flux.Parse) {
		if p.sets[id] == nil && p.feeds(ctx, k.SourceID(), k.VariablesFrom()) {
			others = append(others, k.FullName())
		}
	}
	if slices.Sort(others); len(others) > 0 {
		set.doubt("the merge also changes the source or the variables of " + object.Few(others) + "; name them with --flux-kustomization too")
	}
}
