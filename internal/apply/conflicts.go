package apply

import (
	"fmt"
	"strings"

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
