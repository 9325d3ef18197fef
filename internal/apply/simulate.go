package apply

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/managedfields"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

// simulate predicts a takeover and the apply after it. The server cannot dry-run two writes in a row. So the merge
// is done here, with the server's own merge code and schema, and the server then defaults, admits and validates
// the result in a dry-run patch.
func (w *planning) simulate(ctx context.Context, payload *unstructured.Unstructured, takeover ownership.Takeover) (*prediction, error) {
	handover, moved := takeover.Apply(w.owners)
	merged, err := w.merge(ctx, handover, payload)
	if err != nil {
		return nil, err
	}
	owners, err := ownership.Of(merged)
	if err != nil {
		return nil, err
	}
	outcome := &prediction{owners: owners}
	if !moved.Empty() {
		outcome.handover = handover
	}
	needsPatch := w.restoreEmptied(merged, payload)
	patch := replacement(w.Live, merged)
	if needsPatch {
		outcome.patch = patch
	}
	if w.OnSimulation != nil {
		w.OnSimulation()
	}
	outcome.object, err = w.replace(ctx, w.plan, &w.plan.meant, patch, true)
	if err != nil {
		return nil, err
	}
	return outcome, nil
}

// replace sends a patch that replacement made.
func (p *Planner) replace(
	ctx context.Context, plan *Plan, meant *precondition, patch []patchOperation, dryRun bool,
) (result *unstructured.Unstructured, err error) {
	err = p.despiteStatus(ctx, plan.ref, meant, func() error {
		guarded := append(slices.Clip(patch), patchOperation{Op: "add", Path: "/metadata/resourceVersion", Value: meant.version})
		result, err = p.Cluster.Patch(ctx, plan.ref, types.JSONPatchType, guarded, cluster.Write{Manager: plan.Manager, DryRun: dryRun})
		return err
	})
	return result, err
}

// assumeFirstOwner gives an object without managedFields the owner that the server invents on the first apply.
func (w *planning) assumeFirstOwner(ctx context.Context) error {
	nothing := &unstructured.Unstructured{}
	nothing.SetGroupVersionKind(w.plan.ref.GVK)
	merged, err := w.merge(ctx, nil, nothing)
	if err == nil {
		w.owners, err = ownership.Of(merged)
	}
	for i := range w.owners {
		w.owners[i].Time = time.Time{} // Nobody knows when.
	}
	return err
}

// merge applies payload to the live object as if it had these owners.
func (w *planning) merge(ctx context.Context, owners ownership.Owners, payload *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	gvk := w.plan.ref.GVK
	entries, err := owners.InVersion(gvk.GroupVersion().String()).Entries() // Only the server can convert between versions.
	if err != nil {
		return nil, err
	}
	base := w.Live.DeepCopy()
	delete(base.Object, "status")
	base.SetManagedFields(entries)

	// A cached schema is out of date after the cluster is upgraded.
	for _, fresh := range []bool{false, true} {
		var converter managedfields.TypeConverter
		if converter, err = w.Cluster.Schema(ctx, gvk.GroupVersion(), fresh); err != nil {
			return nil, err
		}
		var manager *managedfields.FieldManager
		manager, err = managedfields.NewDefaultCRDFieldManager(converter, oneVersion{}, oneVersion{}, oneVersion{}, gvk, gvk.GroupVersion(), "", nil)
		if err != nil {
			return nil, err
		}
		var result runtime.Object
		if result, err = manager.Apply(base.DeepCopy(), payload.DeepCopy(), w.Rules.Self, true); err == nil {
			if merged, ok := result.(*unstructured.Unstructured); ok {
				return merged, nil
			}
		}
	}
	return nil, fmt.Errorf("cannot work out the result of the takeover: %w", err)
}

type patchOperation struct {
	Op    string `json:"op"`
	Path  string `json:"path"`
	Value any    `json:"value,omitempty"`
}

// replacement is the patch that turns live into wanted, status aside. An update would need one more RBAC verb.
func replacement(live, wanted *unstructured.Unstructured) []patchOperation {
	var patch []patchOperation
	for name := range live.Object {
		if wanted.Object[name] == nil && name != "status" {
			patch = append(patch, patchOperation{Op: "remove", Path: "/" + field.PointerEscape.Replace(name)})
		}
	}
	for name, value := range wanted.Object {
		if value != nil && name != "status" {
			patch = append(patch, patchOperation{Op: "add", Path: "/" + field.PointerEscape.Replace(name), Value: value})
		}
	}
	return patch
}

// oneVersion is the scheme of a field manager that sees unstructured objects of a single version.
type oneVersion struct{}

func (oneVersion) ConvertToVersion(in runtime.Object, _ runtime.GroupVersioner) (runtime.Object, error) {
	return in, nil
}

func (oneVersion) Convert(_, _, _ any) error { return errors.ErrUnsupported }

func (oneVersion) ConvertFieldLabel(schema.GroupVersionKind, string, string) (string, string, error) {
	return "", "", errors.ErrUnsupported
}

func (oneVersion) Default(runtime.Object) {}

func (oneVersion) New(gvk schema.GroupVersionKind) (runtime.Object, error) {
	u := &unstructured.Unstructured{}
	u.SetGroupVersionKind(gvk)
	return u, nil
}
