package gotk

import (
	"slices"

	"github.com/fluxcd/pkg/apis/kustomize"
	"github.com/fluxcd/pkg/ssa/jsondiff"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/object"
)

// Ignores are the paths that Flux itself does not take for drift.
type Ignores []ignore

type ignore struct {
	target *jsondiff.SelectorRegex
	paths  []string
}

// Add adds a rule. Without a target it holds for every object.
func (rules *Ignores) Add(paths []string, t *kustomize.Selector) (err error) {
	rule := ignore{paths: paths}
	if t != nil {
		rule.target, err = jsondiff.NewSelectorRegex(&jsondiff.Selector{
			Group: t.Group, Version: t.Version, Kind: t.Kind, Name: t.Name, Namespace: t.Namespace,
			AnnotationSelector: t.AnnotationSelector, LabelSelector: t.LabelSelector,
		})
	}
	*rules = append(*rules, rule)
	return err
}

// For returns the JSON pointers that are ignored in an object.
func (rules Ignores) For(manifest *object.Manifest) []string {
	if len(rules) == 0 {
		return nil
	}
	u := &unstructured.Unstructured{}
	u.SetGroupVersionKind(manifest.GVK())
	u.SetNamespace(manifest.Namespace)
	u.SetName(manifest.Name)
	u.SetLabels(manifest.Labels)
	u.SetAnnotations(manifest.Annotations)
	var paths []string
	for _, rule := range rules {
		if rule.target == nil || rule.target.MatchUnstructured(u) {
			paths = append(paths, rule.paths...)
		}
	}
	return paths
}

// Exempts reports whether a rule ignores the whole of an object.
func (rules Ignores) Exempts(manifest *object.Manifest) bool {
	return slices.Contains(rules.For(manifest), jsondiff.IgnorePathRoot)
}
