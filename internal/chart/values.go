package chart

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"

	"go.yaml.in/yaml/v3"
	"helm.sh/helm/v4/pkg/chart/v2/loader"

	"github.com/trueup-gitops/trueup/internal/document"
	"github.com/trueup-gitops/trueup/internal/secrecy"
	"github.com/trueup-gitops/trueup/internal/sops"
)

// Values are what the user gives a chart.
type Values struct {
	Tree map[string]any
	// Secrets are those of the texts in it that were encrypted, or came from a Secret.
	Secrets []string
	// Files says of each --values whether it has content.
	Files map[string]bool
}

const maxValuesFile = 16 << 20

// Merge lays a values file over v.
func (v *Values) Merge(name string, text []byte, keys sops.Keys) error {
	if err := errors.Join(checkNoErrorPage(name, text), checkAliases(name, text)); err != nil {
		return err
	}
	keys.PassOver = false // A chart would render the ciphertext.
	// The file is YAML whatever its name.
	plain, decrypted, err := keys.File(name+".yaml", text)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	layer, err := readValues(name, plain)
	if err != nil {
		return err
	}
	if decrypted {
		encrypted, _ := readValues(name, text) // If it cannot be read, all is secret.
		v.Secrets = append(v.Secrets, secrecy.TextsNotIn(layer, encrypted)...)
	}
	v.Tree = loader.MergeMaps(v.Tree, layer)
	return nil
}

// readValues reads a file with Helm's own parser. That one's errors may quote a value, so the cause comes from trueup's.
func readValues(name string, text []byte) (map[string]any, error) {
	if len(text) > maxValuesFile {
		return nil, fmt.Errorf("%s is larger than %d MiB", name, maxValuesFile>>20)
	}
	if err := checkAliases(name, text); err != nil {
		return nil, err
	}
	values, err := loader.LoadValues(bytes.NewReader(text))
	if err == nil {
		return values, nil
	}
	if err := document.Nodes(name, text, func(root *yaml.Node) error {
		if root.Kind != yaml.MappingNode {
			return document.Errorf(root.Line, "this is not a YAML map of values")
		}
		_, err := document.Value(root)
		return err
	}); err != nil {
		return nil, err
	}
	if tabbed := tabbedLine.FindIndex(text); tabbed != nil {
		return nil, fmt.Errorf("%s:%d: invalid YAML: the line begins with a tab; indent with spaces", name, 1+bytes.Count(text[:tabbed[0]], []byte("\n")))
	}
	return nil, fmt.Errorf("%s: Helm cannot read this as a YAML map of values", name)
}

var tabbedLine = regexp.MustCompile(`(?m)^ *\t`)

// checkAliases refuses YAML that would expand beyond all bounds. Any other fault is for Helm's parser to judge.
func checkAliases(name string, text []byte) error {
	if !bytes.Contains(text, []byte("*")) || !bytes.Contains(text, []byte("&")) {
		return nil
	}
	expanded := 0
	err := document.Nodes(name, text, func(root *yaml.Node) error {
		if expanded += aliasedSize(root, false, map[*yaml.Node]int{}); expanded > maxValuesFile {
			return document.Errorf(root.Line, "%w to more than %d MiB; write the values out, or repeat less", document.ErrAliases, maxValuesFile>>20)
		}
		return nil
	})
	if errors.Is(err, document.ErrAliases) {
		return err
	}
	return nil
}

// aliasedSize estimates the bytes that aliases add below a node, or with whole set all of its bytes. It stops counting past the limit.
func aliasedSize(node *yaml.Node, whole bool, known map[*yaml.Node]int) (size int) {
	const perNode = 32
	if node.Kind == yaml.AliasNode {
		if _, counted := known[node.Alias]; !counted {
			known[node.Alias] = 0 // An alias may lead to a node that holds it.
			known[node.Alias] = aliasedSize(node.Alias, true, known)
		}
		return known[node.Alias]
	}
	if whole {
		size = perNode + len(node.Value)
	}
	for _, child := range node.Content {
		size = min(size+aliasedSize(child, whole, known), maxValuesFile+1)
	}
	return size
}

// errorPage matches what a server sends in the place of a file, as far as that is a valid map of values.
var errorPage = regexp.MustCompile(`(?i)^\s*([45]\d\d: [a-z ]+|\{\s*"(message|error)"\s*:\s*"([45]\d\d [^"]*|not found|bad credentials)"[^{}]*\})\s*$`)

func checkNoErrorPage(name string, text []byte) error {
	if errorPage.Match(text) {
		return fmt.Errorf("%s has a server's error message in the place of values; download it again", name)
	}
	return nil
}
