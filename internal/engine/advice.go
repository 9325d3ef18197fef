package engine

import (
	"fmt"
	"slices"
	"strings"

	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

// advice says what to do about the changes of managers that are not overridden. It is "" if the plan has none.
func (st *Step) advice() string {
	managers := st.plan.Foreign
	isController := func(manager string) bool { return !ownership.IsTool(manager, nil) }
	if !slices.ContainsFunc(managers, isController) {
		return takeBackWith(managers)
	}
	paths, m := string(object.JSON(st.plan.ForeignPointers)), st.manifest
	rule := fmt.Sprintf("add {match: {kind: %s, name: %q}, paths: %s} to ignore in --drift-rules", m.Kind, m.Name, paths)
	if st.set.Identity.IgnoreField != "" {
		rule = fmt.Sprintf("add {target: {kind: %s, name: %q}, paths: %s} to %s", m.Kind, m.Name, paths, st.set.Identity.IgnoreField)
	}
	if m.SecretKeys {
		rule = "ignore those fields"
	}
	if m.Group == object.AdmissionGroup { // Taking a controller's change back may open a webhook.
		return "to leave it to its controller, " + rule
	}
	return "to leave it to its controller, " + rule + "; or " + takeBackWith(managers)
}

func takeBackWith(managers []string) string {
	if len(managers) == 0 {
		return ""
	}
	return "to take it back, add --override-manager " + strings.Join(managers, " --override-manager ")
}
