package apply

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/wI2L/jsondiff"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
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

// checkFirstContact refuses to let the built-in rules remove a value that was set by hand on an object that the
// set has never applied. What kubectl apply left came from a manifest, and may go.
func (w *planning) checkFirstContact(payload *unstructured.Unstructured, changes []Change) error {
	if !w.FirstContact {
		return nil
	}
	lastApplied := w.lastApplied()
	var lost []string
	for _, change := range changes {
		if change.Op == field.OpAdd || field.Has(payload.Object, change.Path) || field.Has(lastApplied, change.Path) ||
			slices.ContainsFunc(w.takeover.Claim, change.Path.Equals) || (change.Op == field.OpRemove && isEmptyMap(change.Before)) {
			continue
		}
		for _, owner := range w.owners.At(change.Path) {
			// Part of an atomic value that the source sets is the source's to replace.
			replaced := field.InsideLeaf(owner.Fields, change.Path) && field.Has(payload.Object, change.Path[:len(change.Path)-1])
			if w.Rules.Overrides(owner) && !w.Rules.Names(owner) && !replaced && !isAppliedDefault(owner, change.Path, lastApplied) {
				lost = append(lost, fmt.Sprintf("%s (set by %s)", change.Path, owner.Manager))
				break
			}
		}
	}
	if len(lost) == 0 {
		return nil
	}
	return fmt.Errorf("it exists with values that the source lacks and that would be lost: %s; add them to the source, or pass --adopt to remove them", strings.Join(lost, ", "))
}

func isEmptyMap(value any) bool {
	fields, ok := value.(map[string]any)
	return ok && len(fields) == 0
}

// isAppliedDefault recognises a default that the server filled into a spec that kubectl apply sent.
func isAppliedDefault(owner ownership.Owner, path field.Path, lastApplied map[string]any) bool {
	return owner.Manager == "kubectl-client-side-apply" && field.HasPrefix(path, field.Named("spec")) && lastApplied["spec"] != nil
}

func (w *planning) lastApplied() map[string]any {
	applied, err := object.Decode([]byte(w.Live.GetAnnotations()[object.LastAppliedKey]))
	if err != nil {
		return nil
	}
	written, _ := applied.Object["stringData"].(map[string]any)
	for key, value := range written {
		field.Set(applied.Object, field.Named("data", key), value)
	}
	return applied.Object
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
