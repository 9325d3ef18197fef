package apply

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/jsonmergepatch"
	"k8s.io/apimachinery/pkg/util/strategicpatch"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

// ClientSide is how Helm writes an object without server-side apply.
type ClientSide struct {
	// Former is the manifest that the object was last deployed from, or nil.
	Former *object.Manifest
	// Replaces is set if the whole object is put in place, as with --force-replace.
	Replaces bool
	// Installs is set for an installation. Only then does Helm compare a custom resource with the live one.
	Installs bool
}

// PlanClientSide has the server dry-run the request that Helm would send. The plan cannot be executed.
func (p *Planner) PlanClientSide(ctx context.Context, request Request, how ClientSide) (*Plan, error) {
	w, err := p.begin(request)
	if err != nil {
		return nil, err
	}
	result, err := w.dryRunClientSide(cluster.WithWarnings(ctx, w.plan.warn), how)
	if err != nil {
		return nil, w.plan.explain(err)
	}
	if request.Live == nil {
		w.plan.Action = Create
		return w.plan, w.seal(w.source)
	}
	outcome := &prediction{object: result}
	if outcome.owners, err = ownership.Of(result); err != nil {
		return nil, err
	}
	if w.plan.Changes = w.changes(w.source, outcome); len(w.plan.Changes) > 0 {
		w.plan.Action = Update
	}
	return w.plan, nil
}

func (w *planning) dryRunClientSide(ctx context.Context, how ClientSide) (*unstructured.Unstructured, error) {
	dryRun := cluster.Write{Manager: w.Rules.Self, DryRun: true}
	switch {
	case w.Live == nil:
		return w.Cluster.Create(ctx, w.plan.ref, w.source, dryRun)
	case how.Replaces:
		replacement := w.source.DeepCopy()
		replacement.SetResourceVersion(w.Live.GetResourceVersion())
		return w.Cluster.Replace(ctx, w.plan.ref, replacement, dryRun)
	}
	kind, patch, err := w.threeWayPatch(how)
	if err != nil {
		return nil, fmt.Errorf("no patch can be made for it: %w", err)
	}
	if string(patch) == "{}" {
		return w.Live, nil
	}
	return w.Cluster.Patch(ctx, w.plan.ref, kind, json.RawMessage(patch), dryRun)
}

func (w *planning) threeWayPatch(how ClientSide) (types.PatchType, []byte, error) {
	former := object.JSON(cmp.Or(how.Former, w.Manifest).Object().Object)
	wanted, live := object.JSON(w.source.Object), object.JSON(w.Live.Object)
	typed, err := scheme.Scheme.New(w.Manifest.GVK())
	if err != nil {
		if !how.Installs && w.Manifest.GroupKind() != object.CRD { // Helm has a Go type for a CRD, with no merge keys.
			live = former
		}
		patch, err := jsonmergepatch.CreateThreeWayJSONMergePatch(former, wanted, live)
		return types.MergePatchType, patch, err
	}
	keys, err := strategicpatch.NewPatchMetaFromStruct(typed)
	if err != nil {
		return "", nil, err
	}
	patch, err := strategicpatch.CreateThreeWayMergePatch(former, wanted, live, keys, true)
	return types.StrategicMergePatchType, patch, err
}
