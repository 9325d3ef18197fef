package drift

import (
	"fmt"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/trueup-gitops/trueup/internal/document"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
)

// ParseRules reads a DriftRules file. Errors begin with name and the line.
func ParseRules(name string, data []byte) (*Rules, error) {
	rules := &Rules{}
	keys := map[string]document.Reader{"ignore": document.Sequence(rules.readIgnore), "rules": document.Sequence(rules.readRule)}
	if err := document.ReadKind(name, data, object.APIVersion, "DriftRules", keys); err != nil {
		return nil, err
	}
	return rules, nil
}

func (r *Rules) readIgnore(node *yaml.Node) error {
	var ignore ignoreRule
	err := document.Mapping(node, map[string]document.Reader{
		"match": ignore.match.read,
		"paths": document.Sequence(document.Scalar(func(text string) error {
			ignore.paths = append(ignore.paths, text)
			_, err := field.ParsePattern(text)
			return err
		})),
		"managers": document.Sequence(document.Scalar(func(text string) error {
			ignore.managers = append(ignore.managers, text)
			return checkGlob(text)
		})),
	})
	switch {
	case err != nil:
		return err
	case len(ignore.paths)+len(ignore.managers) == 0:
		return document.Errorf(node.Line, "an ignore entry needs paths or managers")
	case ignore.match.manager != nil:
		return document.Errorf(node.Line, "an ignore entry cannot match on manager; list it under managers")
	}
	r.ignores = append(r.ignores, ignore)
	return nil
}

func (r *Rules) readRule(node *yaml.Node) error {
	next := rule{decision: Decision{Reason: fmt.Sprintf("drift rule %d", len(r.rules)+1)}}
	err := document.Mapping(node, map[string]document.Reader{
		"match":  next.match.read,
		"action": document.Scalar(func(text string) (err error) { next.decision.Action, err = parseAction(text); return err }),
		"after":  document.Scalar(func(text string) (err error) { next.decision.After, err = parseAfter(text); return err }),
	})
	switch {
	case err != nil:
		return err
	case next.decision.Action == "":
		return document.Errorf(node.Line, "a rule needs action: correct or action: report")
	case next.decision.Action == Report && next.decision.After > 0:
		return document.Errorf(node.Line, "after delays a correction, so it needs action: correct")
	}
	r.rules = append(r.rules, next)
	return nil
}

func (m *match) read(node *yaml.Node) error {
	into := func(pattern **string) document.Reader {
		return document.Scalar(func(text string) error { *pattern = &text; return checkGlob(text) })
	}
	return document.Mapping(node, map[string]document.Reader{
		"group": into(&m.group), "namespace": into(&m.namespace), "name": into(&m.name), "manager": into(&m.manager),
		"kind": document.Scalar(func(text string) error { m.kind = new(strings.ToLower(text)); return checkGlob(text) }),
		"labels": func(node *yaml.Node) error {
			if node.Kind == yaml.MappingNode {
				return document.Errorf(node.Line, `labels is a selector in one string, such as "tier=db,env!=dev"`)
			}
			return document.Scalar(func(text string) (err error) { m.labels, err = labels.Parse(text); return err })(node)
		},
	})
}

func checkGlob(pattern string) error {
	if object.CheckGlob(pattern) != nil {
		return fmt.Errorf("%q is not a valid glob", pattern)
	}
	return nil
}
