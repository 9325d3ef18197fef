package render

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/fluxcd/pkg/envsubst"
	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/document"
	"github.com/trueup-gitops/trueup/internal/object"
)

// substitution replaces ${NAME} in every key and value, with Flux's syntax. It works value by value, so that
// a variable can never change the structure around it.
type substitution struct {
	vars    map[string]string
	quoting quoting
	// secret is set if what looks like a variable's name may be part of a password.
	secret bool
}

// quoting says of each text with a placeholder whether any file has it in quotes. Kustomize does not keep that.
type quoting map[string]bool

func (q quoting) note(root *yaml.Node) {
	document.Scalars(root, func(node *yaml.Node) {
		if strings.Contains(node.Value, "${") {
			q[node.Value] = q[node.Value] || node.Style != 0
		}
	})
}

// isBare reports whether the text is known to stand without quotes.
func (q quoting) isBare(text string) bool {
	quoted, known := q[text]
	return known && !quoted
}

func (s substitution) object(u *unstructured.Unstructured) error {
	if object.MetaOf(u).Is(object.FluxSubstituteKey, object.Disabled) {
		return nil
	}
	if _, err := s.value(u.Object, nil); err != nil {
		return fmt.Errorf("%w, write $${...} to keep the text, or annotate the object with %s: disabled", err, object.FluxSubstituteKey)
	}
	return nil
}

// value substitutes within node, which lies under these map keys.
func (s substitution) value(node any, keys []string) (result any, err error) {
	switch node := node.(type) {
	case map[string]any:
		renamed := map[string]any{}
		for key, child := range node {
			name, err := s.text(key, keys)
			if err != nil {
				return nil, err
			}
			if renamed[name], err = s.value(child, append(slices.Clip(keys), key)); err != nil {
				return nil, err
			}
			delete(node, key)
		}
		for key, child := range renamed {
			node[key] = child
		}
	case []any:
		for i := range node {
			if node[i], err = s.value(node[i], keys); err != nil {
				return nil, err
			}
		}
	case string:
		text, err := s.text(node, keys)
		if err != nil || !strings.Contains(node, "${") || text == node || strings.Contains(text, "\n") {
			return text, err
		}
		value := retype(text, takesOnlyText(keys))
		if !s.quoting.isBare(node) && loses(value, text) {
			return text, nil
		}
		return value, nil
	}
	return node, nil
}

func (s substitution) text(text string, keys []string) (string, error) {
	if !strings.Contains(text, "$") {
		return text, nil
	}
	var missing string
	result, err := envsubst.Eval(text, func(name string) (string, bool) {
		value, ok := s.vars[name]
		if !ok {
			missing = name
		}
		return value, ok
	})
	switch at := "." + strings.Join(keys, "."); {
	case err == nil:
		return result, nil
	case missing != "" && s.secret:
		return "", errors.New(at + " uses a variable that is not set, and not named as it may be part of a secret; pass it with --var")
	case missing != "":
		return "", fmt.Errorf("%s uses the variable %s, which is not set; pass --var %[2]s=VALUE", at, missing)
	default:
		return "", errors.New(at + " has a ${...} that cannot be read; correct it")
	}
}

// retype reads a substituted value as YAML, as Flux does, so that `replicas: ${N}` is a number.
func retype(text string, onlyText bool) any {
	quoted := strings.HasPrefix(text, `"`) || strings.HasPrefix(text, "'")
	if onlyText && !quoted {
		return text
	}
	if text == "" {
		return nil
	}
	var parsed yaml.Node
	if yaml.Unmarshal([]byte(text), &parsed) != nil || len(parsed.Content) != 1 {
		return text
	}
	root := parsed.Content[0]
	whole := root.Style&yaml.FlowStyle != 0 || (root.Kind == yaml.ScalarNode && (quoted || root.Value == text))
	if value, err := document.Value(root); err == nil && whole && (quoted || root.ShortTag() != "!!str") {
		return value
	}
	return text
}

// loses reports whether value, a number, a boolean or null, would not give text again, as 1.2 does not give 1.20.
func loses(value any, text string) bool {
	switch value.(type) {
	case nil:
		return true
	case int64, float64, bool:
		written, err := json.Marshal(value)
		return err != nil || string(written) != text
	}
	return false
}

func takesOnlyText(keys []string) bool {
	path := "." + strings.Join(keys, ".")
	hasSuffix := func(suffix string) bool { return strings.HasSuffix(path, suffix) }
	return keys[0] == "metadata" || keys[0] == "data" || keys[0] == "stringData" ||
		slices.ContainsFunc([]string{".env.value", ".args", ".command"}, hasSuffix) ||
		(len(keys) > 1 && slices.Contains([]string{"labels", "annotations", "matchLabels", "nodeSelector"}, keys[len(keys)-2]))
}
