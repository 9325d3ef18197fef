package chart

import (
	"errors"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/trueup-gitops/trueup/internal/generated"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/secrecy"
)

// lookups is the cluster as one rendering sees it. Each question is asked once, so that all its runs get one answer.
type lookups struct {
	ask     func(question) answer
	release Release
	answers map[question]answer
	// named has the objects that templates asked for by name, and found those that they were given, also in a list.
	named, found map[object.ID]bool
	// secrets has the values of the Secrets that templates were given.
	secrets map[string]bool
	// failed is set once a template has met an error, and fault is the first that anything else met.
	failed bool
	fault  error
}

func newLookups(ask func(question) answer, release Release) *lookups {
	return &lookups{
		ask: ask, release: release, answers: map[question]answer{},
		named: map[object.ID]bool{}, found: map[object.ID]bool{}, secrets: map[string]bool{},
	}
}

func (l *lookups) get(q question) (map[string]any, error) {
	if _, asked := l.answers[q]; !asked {
		l.answers[q] = l.ask(q)
	}
	if fault := l.answers[q].Fault; fault != "" {
		return nil, errors.New(fault)
	}
	return l.answers[q].Found, nil
}

// live returns an object as the cluster has it, or nil. After an error the whole rendering fails.
func (l *lookups) live(apiVersion string, id object.ID) *unstructured.Unstructured {
	if id.Name == "" { // A hook may have only a generateName.
		return nil
	}
	found, err := l.get(question{APIVersion: apiVersion, Kind: id.Kind, Namespace: id.Namespace, Name: id.Name})
	if l.fault == nil {
		l.fault = err
	}
	if len(found) == 0 {
		return nil
	}
	return &unstructured.Unstructured{Object: found}
}

// lookUp is the template function.
func (l *lookups) lookUp(q question, v variant) (map[string]any, error) {
	found, err := l.get(q)
	if err != nil {
		l.failed = true
		return nil, err
	}
	id := l.release.Locate(q.id())
	if assumed, isAssumed := v.assumed[id]; isAssumed {
		found = assumed
	} else if generated.HasDataKeys(id) && v.hides != nil && v.hides(id) {
		found = map[string]any{}
	}
	found = runtime.DeepCopyJSON(found) // A template may change what it gets.
	if !v.decoy {
		l.note(q, found)
	} else if id.GroupKind() == object.Secret {
		secrecy.DisguiseSecret(found)
	}
	return found, nil
}

// note takes the namespace from the answer, as a template may give one for a kind that has none.
func (l *lookups) note(q question, answer map[string]any) {
	items := []any{answer}
	if q.Name == "" {
		items, _ = answer["items"].([]any)
	} else {
		l.named[l.release.Locate(q.id())] = true
	}
	for _, item := range items {
		content, _ := item.(map[string]any)
		u := &unstructured.Unstructured{Object: content}
		if u.GetName() != "" {
			l.found[l.release.Locate(object.ID{Group: q.gvk().Group, Kind: q.Kind, Namespace: u.GetNamespace(), Name: u.GetName()})] = true
		}
		for _, secret := range secrecy.HeldBy(u) {
			l.secrets[secret] = true
		}
	}
}
