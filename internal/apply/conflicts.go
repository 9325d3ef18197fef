package apply

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/wI2L/jsondiff"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

// checkConflicts refuses, if conflicts are not forced, to change a value of a manager that is not overridden.
func (w *planning) checkConflicts(payload *unstructured.Unstructured, changes []Change) error {
	if !w.ReportConflicts {
		return nil
	}
	var conflicts []string
	for _, change := range changes {
		for _, owner := range w.owners.At(change.Path) {
			sent := field.Has(payload.Object, change.Path) || field.InsideLeaf(owner.Fields, change.Path)
			if sent && !change.Incidental && !owner.Is(w.Rules.Self) && !w.Rules.Overrides(owner) && !w.isEmptyShell(owner, change) {
				conflicts = append(conflicts, fmt.Sprintf("%s is owned by %s", change.Path, owner.Manager))
			}
		}
	}
	if len(conflicts) == 0 {
		return nil
	}
	return fmt.Errorf("conflict: %s; name the manager with --override-manager, or drop --force-conflicts=false", strings.Join(conflicts, ", "))
}

// isEmptyShell reports whether owner has only the empty map to which the change adds a field.
func (w *planning) isEmptyShell(owner ownership.Owner, change Change) bool {
	if change.Op != field.OpAdd {
		return false
	}
	for n := len(change.Path) - 1; n > 0; n-- {
		if value, ok := field.Get(w.Live.Object, change.Path[:n]); ok && owner.Fields.Has(change.Path[:n]) {
			return isEmpty(value)
		}
	}
	return false
}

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
