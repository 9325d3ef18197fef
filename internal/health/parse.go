package health

import (
	"errors"
	"fmt"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/trueup-gitops/trueup/internal/document"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Parse reads a HealthRules file. Errors begin with name and the line.
func Parse(name string, data []byte) (Rules, error) {
	rules := Rules{}
	text, err := document.Text(name, data)
	if err != nil {
		return nil, err
	}
	lines := strings.Split(string(text), "\n")
	read := document.Sequence(func(node *yaml.Node) error { return rules.read(node, lines) })
	if err := document.ReadKind(name, text, object.APIVersion, "HealthRules", map[string]document.Reader{"rules": read}); err != nil {
		return nil, err
	}
	return rules, nil
}

var (
	apiVersionForm = regexp.MustCompile(`^((\*\.)?[a-z0-9.-]+/)?v\d[a-z0-9]*$`)
	kindForm       = regexp.MustCompile(`^([A-Z][A-Za-z0-9-]*)?$`)
)

func (r Rules) read(node *yaml.Node, text []string) error {
	var spec Spec
	lines := map[string]int{"": node.Line}
	readers := map[string]document.Reader{}
	for key, target := range map[string]*string{
		"apiVersion": &spec.APIVersion, "kind": &spec.Kind, "message": &spec.Message,
		"suspended": &spec.Suspended, "inProgress": &spec.InProgress, "failed": &spec.Failed, "current": &spec.Current,
	} {
		readers[key] = func(value *yaml.Node) error {
			lines[key] = value.Line
			// YAML takes the start of "! has(status.error)" for a tag, which would turn the meaning round.
			if strings.HasPrefix(textFrom(text, value), "!") {
				return document.Errorf(value.Line, "%s: YAML takes a leading ! for a tag; put the expression in quotes", key)
			}
			return document.Into(target)(value)
		}
	}
	if err := document.Mapping(node, readers); err != nil {
		return err
	}
	err := checkTarget(spec)
	if err == nil {
		err = r.add(spec, userLanguage())
	}
	if fault := new(keyError); errors.As(err, &fault) {
		return document.Errorf(max(lines[fault.key], node.Line), "%w", fault)
	}
	return err
}

// checkTarget refuses a rule that would match nothing, and so would be ignored in silence.
func checkTarget(spec Spec) error {
	switch {
	case !apiVersionForm.MatchString(spec.APIVersion):
		return &keyError{"apiVersion", fmt.Errorf("%q must be as in the object's manifest, such as example.com/v1", spec.APIVersion)}
	case !kindForm.MatchString(spec.Kind):
		return &keyError{"kind", fmt.Errorf("%q must be as in the object's manifest, such as Database; leave it out for all kinds of the group", spec.Kind)}
	}
	return nil
}

// textFrom returns the rest of the line on which a node begins. The node itself keeps no trace of a lone "!".
func textFrom(lines []string, node *yaml.Node) string {
	if node.Line < 1 || node.Line > len(lines) {
		return ""
	}
	line := []rune(lines[node.Line-1])
	return string(line[min(max(node.Column-1, 0), len(line)):])
}
