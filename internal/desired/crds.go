package desired

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
)

// UpdateCRDsRemedy ends a message about a CRD that is older than the chart's.
const UpdateCRDsRemedy = "as in Helm, crds/ is only for creating; pass --crds=update to bring it up to date"

// checkCRDs finds the CRDs of crds/ that the cluster has in an older form, and returns a warning if there are any.
func (s *Source) checkCRDs(ctx context.Context, made *chartRendering) (warnings []string) {
	made.release.OutdatedCRDs = map[schema.GroupKind]bool{}
	var names []string
	var mu sync.Mutex
	var group errgroup.Group
	group.SetLimit(4)
	for _, m := range made.result.Manifests {
		id := object.ID{Group: m.Group, Kind: m.Kind, Name: m.Name}
		if record, _ := s.Inventory.Get(id); !m.CreateOnly || m.GroupKind() != object.CRD || record.Manifest == m.Digest {
			continue
		}
		group.Go(func() error {
			live, _, _ := s.Planner.Cluster.Find(ctx, id) // The pass reports what cannot be read.
			if ours := m.Object(); live != nil && lacks(live.Object["spec"], ours.Object["spec"]) {
				kind, _ := object.DefinedBy(ours)
				mu.Lock()
				defer mu.Unlock()
				made.release.OutdatedCRDs[kind] = true
				names = append(names, m.Name)
			}
			return nil
		})
	}
	_ = group.Wait() // None returns an error.
	if len(names) == 0 {
		return nil
	}
	slices.Sort(names)
	return []string{fmt.Sprintf("the cluster lacks some of what the chart has in crds/ for %s; %s", object.Few(names), UpdateCRDsRemedy)}
}

// lacks reports whether wanted has something that live has not. Descriptions do not count, nor what the server leaves out
// as empty, nor the conversion webhook, which an operator fills in.
func lacks(live, wanted any) bool {
	switch wanted := wanted.(type) {
	case map[string]any:
		fields, _ := live.(map[string]any)
		for key, child := range wanted {
			_, isText := child.(string)
			if (key != "description" || !isText) && key != "conversion" && lacks(fields[key], child) {
				return true
			}
		}
		return false
	case []any:
		items, _ := live.([]any)
		return slices.ContainsFunc(wanted, func(item any) bool {
			return !slices.ContainsFunc(items, func(have any) bool { return !lacks(have, item) })
		})
	}
	isZero := wanted == nil || wanted == false || wanted == "" || field.Equal(wanted, int64(0))
	return !field.Equal(live, wanted) && (live != nil || !isZero)
}
