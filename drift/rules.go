package drift

import (
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/trueup-gitops/trueup/internal/object"
)

// Rules is a DriftRules file. It is immutable.
type Rules struct {
	ignores []ignoreRule
	rules   []rule
}

type ignoreRule struct {
	match           match
	paths, managers []string
}

type rule struct {
	match    match
	decision Decision
}

// match holds globs. A nil one matches anything.
type match struct {
	group, kind, namespace, name, manager *string
	labels                                labels.Selector
}

// Decide answers with the first rule that matches, and leaves the question open if none does.
func (r *Rules) Decide(_ context.Context, d Drift) (Decision, error) {
	for _, rule := range r.rules {
		if rule.match.object(d) && rule.match.authors(d.Fields) {
			return rule.decision, nil
		}
	}
	return Decision{}, nil
}

// Ignored returns the paths, and the globs of the managers, whose fields are never drift in the object that d names.
// Only the identity and labels of d are read.
func (r *Rules) Ignored(d Drift) (paths, managers []string) {
	for _, ignore := range r.ignores {
		if ignore.match.object(d) {
			paths = append(paths, ignore.paths...)
			managers = append(managers, ignore.managers...)
		}
	}
	return paths, managers
}

func (m match) object(d Drift) bool {
	group, _, grouped := strings.Cut(d.APIVersion, "/")
	if !grouped {
		group = ""
	}
	return glob(m.group, group) && glob(m.kind, strings.ToLower(d.Kind)) && glob(m.namespace, d.Namespace) && glob(m.name, d.Name) &&
		(m.labels == nil || m.labels.Matches(labels.Set(d.Labels)))
}

// authors reports whether every field has a manager that matches.
func (m match) authors(fields []Field) bool {
	return m.manager == nil || (len(fields) > 0 && !slices.ContainsFunc(fields, func(f Field) bool {
		return f.Manager == "" || !glob(m.manager, f.Manager)
	}))
}

func glob(pattern *string, text string) bool { return pattern == nil || object.Glob(*pattern, text) }
