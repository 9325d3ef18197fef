package health

import (
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/trueup-gitops/trueup/internal/object"
)

// Judge says how objects fare, by the rules that their sets have. It is safe for concurrent use.
// A nil Judge has only the built-in rules and the conventions.
type Judge struct {
	// HasStatus reports whether a kind has a status subresource.
	HasStatus func(schema.GroupVersionKind) bool

	mu sync.RWMutex
	// byID has the rules of each object, of which the last counts. It has several while an object moves between sets.
	// bySet has the same for each set, to tell what has changed.
	byID  map[object.ID][]assignment
	bySet map[string]map[object.ID]*Rule
}

type assignment struct {
	set  string
	rule *Rule
}

// Assign has a set's objects judged by these rules, in place of those that the set had.
// It returns the objects that have got another rule.
func (j *Judge) Assign(set string, rules map[object.ID]*Rule) (changed []object.ID) {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.byID == nil {
		j.byID = map[object.ID][]assignment{}
		j.bySet = map[string]map[object.ID]*Rule{}
	}
	for id := range j.bySet[set] {
		if rules[id] == nil && j.reassign(set, id, nil) {
			changed = append(changed, id)
		}
	}
	for id, rule := range rules {
		if j.reassign(set, id, rule) {
			changed = append(changed, id)
		}
	}
	j.bySet[set] = rules
	if len(rules) == 0 {
		delete(j.bySet, set)
	}
	return changed
}

// reassign replaces one set's rule for an object with rule, which may be nil. It reports whether another rule counts now.
func (j *Judge) reassign(set string, id object.ID, rule *Rule) bool {
	before := j.ruleFor(id)
	assigned := slices.DeleteFunc(j.byID[id], func(a assignment) bool { return a.set == set })
	if rule != nil {
		assigned = append(assigned, assignment{set, rule})
	}
	j.byID[id] = assigned
	if len(assigned) == 0 {
		delete(j.byID, id)
	}
	after := j.ruleFor(id)
	return before == nil || after == nil || before.Spec != after.Spec
}

// ruleFor is called with the lock held.
func (j *Judge) ruleFor(id object.ID) *Rule {
	if assigned := j.byID[id]; len(assigned) > 0 {
		return assigned[len(assigned)-1].rule
	}
	return nil
}

func (j *Judge) ruleOf(u *unstructured.Unstructured) *Rule {
	if j == nil {
		return nil
	}
	j.mu.RLock()
	defer j.mu.RUnlock()
	return j.ruleFor(object.IDOf(u))
}

// Of judges an object.
func (j *Judge) Of(u *unstructured.Unstructured) Health {
	kind, rule := u.GroupVersionKind().GroupKind(), j.ruleOf(u)
	switch {
	case object.MetaOf(u).Is(object.WaitKey, object.Disabled):
		return Health{}
	case rule == nil && runsToAnEnd(u): // It may be deleted the moment that it ends.
		return ofRun(u)
	case u.GetDeletionTimestamp() != nil && !runsToAnEnd(u):
		return Progressing.Because("it is being deleted")
	case rule != nil:
		return rule.judge(u)
	case isOfKubernetes(kind):
		return ofKubernetes(u)
	}
	if health, judged := byBuiltInRule(u); judged {
		return health
	}
	switch {
	case hasStatus(u):
		return byConventions(u)
	case j != nil && j.HasStatus(u.GroupVersionKind()):
		return Health{State: Unknown, Reason: noStatus, Untouched: true}
	}
	return Health{} // It is only configuration, as a ConfigMap is.
}

const noStatus = "it has no status yet"

// hasStatus is false for a status that has only empty lists, as a CRD's default may.
func hasStatus(u *unstructured.Unstructured) bool {
	fields, isMapping := u.Object["status"].(map[string]any)
	for _, value := range fields {
		if items, isList := value.([]any); !isList || len(items) > 0 {
			return true
		}
	}
	return !isMapping && u.Object["status"] != nil
}
