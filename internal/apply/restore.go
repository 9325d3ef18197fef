package apply

import (
	"encoding/json"

	"github.com/wI2L/jsondiff"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/field"
)

// restorePatch returns the patch that undoes the plan, or for a deployment the part that reverts others' edits.
func (w *planning) restorePatch(changes []Change, outcome *unstructured.Unstructured) (json.RawMessage, error) {
	if w.Manifest.Sensitive || len(changes) == 0 {
		return nil, nil
	}
	restored := w.Live
	if w.Deployment {
		restored = outcome.DeepCopy()
		for _, change := range changes {
			if change.Manager != "" && change.Manager != w.Rules.Self {
				field.Copy(restored.Object, w.Live.Object, change.Path)
			}
		}
	}
	patch, err := jsondiff.Compare(field.Content(outcome.Object), field.Content(restored.Object))
	if err != nil || len(patch) == 0 {
		return nil, err
	}
	return json.Marshal(patch)
}
