package health

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/trueup-gitops/trueup/internal/object"
)

// Spec is a rule as it is written. It has the shape of Flux's healthCheckExprs, and two more keys.
type Spec struct {
	// APIVersion counts only with its group, which may begin with "*.". Without a Kind the rule is for the whole group.
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind,omitempty"`
	// The first of these that is true decides. If none is, the object is not ready.
	Suspended  string `json:"suspended,omitempty"`
	InProgress string `json:"inProgress,omitempty"`
	Failed     string `json:"failed,omitempty"`
	Current    string `json:"current"`
	// Message says why the object is not ready.
	Message string `json:"message,omitempty"`
}

func (s Spec) groupKind() schema.GroupKind {
	return schema.FromAPIVersionAndKind(s.APIVersion, s.Kind).GroupKind()
}

// Rule is a Spec that is ready to run.
type Rule struct {
	Spec
	tests   []test
	message *expression
}

// test is one expression of a rule, and the state that it stands for.
type test struct {
	*expression
	state State
}

// compile fails with a keyError.
func compile(spec Spec, in *language) (*Rule, error) {
	if spec.Current == "" {
		return nil, &keyError{cause: errors.New("a rule needs current, the expression that is true when the object is ready")}
	}
	rule := &Rule{Spec: spec}
	for _, part := range []struct {
		key, text string
		state     State
	}{{"suspended", spec.Suspended, Dormant}, {"inProgress", spec.InProgress, Progressing}, {"failed", spec.Failed, Failed}, {"current", spec.Current, Ready}} {
		if part.text == "" {
			continue
		}
		compiled, err := in.compile(part.key, part.text, truth)
		if err != nil {
			return nil, err
		}
		rule.tests = append(rule.tests, test{compiled, part.state})
	}
	if spec.Message == "" {
		return rule, nil
	}
	var err error
	rule.message, err = in.compile("message", spec.Message, text)
	return rule, err
}

// judge does as Flux does: an object is not ready while its status is about another generation, or an expression fails.
func (r *Rule) judge(u *unstructured.Unstructured) Health {
	if observed, stated, _ := unstructured.NestedInt64(u.Object, "status", "observedGeneration"); stated && observed != u.GetGeneration() {
		return Progressing.Because(fmt.Sprintf("its status is about generation %d, not %d", observed, u.GetGeneration()))
	}
	variables := maps.Clone(u.Object)
	variables["self"] = u.Object
	health, err := r.evaluate(u, variables)
	switch {
	case err == nil:
		return health
	case !hasStatus(u):
		return Progressing.Because(fmt.Sprintf("%s (in its health rule, %v)", noStatus, err))
	}
	return Progressing.Because("its health rule cannot be evaluated: " + err.Error())
}

func (r *Rule) evaluate(u *unstructured.Unstructured, variables map[string]any) (Health, error) {
	state, fallback := Progressing, "its health rule's current is false"
	for _, t := range r.tests {
		holds, err := evaluate[bool](t.expression, variables)
		if err != nil {
			return Health{}, err
		}
		if holds {
			state, fallback = t.state, "its health rule's "+t.key+" is true"
			break
		}
	}
	if state == Ready {
		return Health{}, nil
	}
	var message string
	if r.message != nil {
		message, _ = evaluate[string](r.message, variables) // The status may lack what it quotes.
	}
	return state.Because(cmp.Or(message, describe(u), fallback)), nil
}

// Rules are the rules of one file, or of one Flux object. They are immutable, and may be nil.
type Rules map[schema.GroupKind]*Rule

// For returns the rule that fits a kind best, or nil.
func (r Rules) For(kind schema.GroupKind) *Rule { return bestFor(r, kind) }

// bestFor prefers a kind to its group, and a group to a pattern.
func bestFor[T any](byKind map[schema.GroupKind]*T, kind schema.GroupKind) *T {
	if len(byKind) == 0 {
		return nil
	}
	for group, rest, more := kind.Group, kind.Group, true; more; group = "*." + rest {
		if found := cmp.Or(byKind[schema.GroupKind{Group: group, Kind: kind.Kind}], byKind[schema.GroupKind{Group: group}]); found != nil {
			return found
		}
		_, rest, more = strings.Cut(rest, ".")
	}
	return nil
}

func (r Rules) add(spec Spec, in *language) error {
	rule, err := compile(spec, in)
	if err != nil {
		return err
	}
	if r[spec.groupKind()] != nil {
		return &keyError{cause: fmt.Errorf("there is a rule for %s already, and versions do not count; remove one", cmp.Or(spec.Kind, spec.APIVersion))}
	}
	r[spec.groupKind()] = rule
	return nil
}

// Compile takes rules that Flux or an inventory has. It accepts whatever Flux does.
func Compile(specs []Spec) (Rules, error) {
	rules := Rules{}
	for i, spec := range specs {
		if err := rules.add(spec, uncheckedLanguage()); err != nil {
			return nil, fmt.Errorf("rule %d: %w", i+1, err)
		}
	}
	return rules, nil
}

// SpecsOf returns each of the rules once, in a fixed order.
func SpecsOf(rules map[object.ID]*Rule) []Spec {
	var specs []Spec
	for _, rule := range rules {
		if !slices.Contains(specs, rule.Spec) {
			specs = append(specs, rule.Spec)
		}
	}
	slices.SortFunc(specs, func(a, b Spec) int {
		return cmp.Or(strings.Compare(a.APIVersion, b.APIVersion), strings.Compare(a.Kind, b.Kind))
	})
	return specs
}
