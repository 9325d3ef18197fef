package health

import (
	_ "embed" // For the rules.
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/trueup-gitops/trueup/internal/object"
)

//go:embed builtin.yaml
var builtInText []byte

// builtInRule is an entry of builtin.yaml, which explains the keys.
type builtInRule struct {
	Spec
	Kinds          []string `json:"kinds"`
	StatusOptional bool     `json:"statusOptional"`

	// compiled is lazy, as a cluster has few of these kinds.
	compiled func() (*Rule, error)
}

var builtInRules = sync.OnceValues(func() (map[schema.GroupKind]*builtInRule, error) {
	var entries []*builtInRule
	err := yaml.UnmarshalStrict(builtInText, &entries)
	byKind := map[schema.GroupKind]*builtInRule{}
	for _, entry := range entries {
		entry.compiled = sync.OnceValues(func() (*Rule, error) { return compile(entry.Spec, builtInLanguage()) })
		if len(entry.Kinds) == 0 {
			byKind[entry.groupKind()] = entry
		}
		for _, kind := range entry.Kinds {
			byKind[schema.GroupKind{Group: entry.groupKind().Group, Kind: kind}] = entry
		}
	}
	return byKind, err
})

// byBuiltInRule leaves an object to the conventions if its status has a shape that the rule does not expect.
func byBuiltInRule(u *unstructured.Unstructured) (health Health, judged bool) {
	rules, _ := builtInRules() // A test reads and compiles them all.
	entry := bestFor(rules, u.GroupVersionKind().GroupKind())
	if entry == nil {
		return health, false
	}
	rule, _ := entry.compiled()
	health, err := rule.evaluate(u, builtInVariables(u))
	stale := staleness(u)
	switch {
	case err != nil:
		return health, false
	case health.State == Dormant:
		return health, true
	case stale != "":
		return Progressing.Because(stale), true
	case health.IsUnready() && !hasStatus(u):
		return Progressing.Because(noStatus + "; is its controller running?"), !entry.StatusOptional
	}
	return health, true
}

func builtInVariables(u *unstructured.Unstructured) map[string]any {
	all := conditionsOf(u)
	variables := map[string]any{
		"phase": object.StringAt(u, "status", "phase"), "holds": all.kindsWhere(condition.holds), "fails": all.kindsWhere(condition.fails),
		"troubled": all.trouble().exists() || byParents(u).IsUnready(),
	}
	for _, name := range []string{"metadata", "spec", "status"} {
		fields, _ := u.Object[name].(map[string]any)
		variables[name] = fields
	}
	return variables
}
