package secrecy

import (
	"encoding/base64"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
)

// A decoy is a rendering with another text in the place of each secret. What differs in it depends on a secret, whatever
// a template made of that.

var checksum = regexp.MustCompile(`^[0-9a-f]{64}$`)

// ByDecoy returns the secrecy of an object, given the same object of a decoy.
func ByDecoy(u, decoy *unstructured.Unstructured) object.Secrecy {
	if u == decoy {
		return object.Public
	}
	if !slices.Equal(slices.Sorted(slices.Values(shownWords(u))), slices.Sorted(slices.Values(shownWords(decoy)))) {
		return object.SecretThroughout
	}
	// A checksum is there to restart Pods. Hiding a workload for it would hide its every change.
	return object.Secrecy{Sensitive: !field.Equal(withoutChecksums(u.Object, ""), withoutChecksums(decoy.Object, ""))}
}

// PublicPart returns an object with only the values that its decoy has too, and that repeat none of the secrets.
// It is nil for a Secret.
func PublicPart(u, decoy *unstructured.Unstructured, secrets []string) map[string]any {
	if object.IDOf(u).GroupKind() == object.Secret {
		return nil
	}
	public, _ := common(u.Object, decoy.Object, secrets).(map[string]any)
	return public
}

func common(node, twin any, secrets []string) any {
	switch node := node.(type) {
	case map[string]any:
		twins, _ := twin.(map[string]any)
		kept := map[string]any{}
		for key, child := range node {
			if other, shared := twins[key]; shared {
				kept[key] = common(child, other, secrets)
			}
		}
		return kept
	case []any:
		twins, _ := twin.([]any)
		kept := make([]any, min(len(node), len(twins)))
		for i := range kept {
			kept[i] = common(node[i], twins[i], secrets)
		}
		return kept
	}
	if !field.Equal(node, twin) || Repeats(node, secrets) {
		return redact.Mask
	}
	return node
}

func withoutChecksums(node any, key string) any {
	fields, isMap := node.(map[string]any)
	if !isMap {
		return node
	}
	rest := maps.Clone(fields)
	for name, child := range fields {
		rest[name] = withoutChecksums(child, name)
		if text, _ := child.(string); key == "annotations" && checksum.MatchString(text) {
			delete(rest, name)
		}
	}
	return rest
}

// Disguised returns a copy of a tree of values, with each of the secrets disguised.
func Disguised(tree map[string]any, secrets []string) map[string]any {
	isSecret := map[string]bool{}
	for _, text := range secrets {
		isSecret[text] = true
	}
	copied, _ := disguised(tree, isSecret).(map[string]any)
	return copied
}

func disguised(node any, isSecret map[string]bool) any {
	switch node := node.(type) {
	case map[string]any:
		copied := make(map[string]any, len(node))
		for key, child := range node {
			copied[key] = disguised(child, isSecret)
		}
		return copied
	case []any:
		copied := make([]any, len(node))
		for i, child := range node {
			copied[i] = disguised(child, isSecret)
		}
		return copied
	case string:
		if isSecret[node] {
			return Disguise(node)
		}
	case float64:
		if isSecret[numberText(node)] {
			return node + 1
		}
	case int64:
		if isSecret[strconv.FormatInt(node, 10)] {
			return node + 1
		}
	}
	return node
}

// DisguiseSecret changes the values of a Secret, or of a list of them.
func DisguiseSecret(secret map[string]any) {
	items, _ := secret["items"].([]any)
	for _, item := range items {
		listed, _ := item.(map[string]any)
		DisguiseSecret(listed)
	}
	data, _ := secret["data"].(map[string]any)
	for key, plain := range object.SecretData(secret) {
		data[key] = base64.StdEncoding.EncodeToString([]byte(Disguise(plain)))
	}
}

// Disguise changes every letter and digit, and keeps the shape that a template may rely on.
func Disguise(text string) string {
	return strings.Map(func(r rune) rune {
		for _, run := range []struct{ first, count rune }{{'a', 26}, {'A', 26}, {'0', 10}} {
			if r >= run.first && r < run.first+run.count {
				return run.first + (r-run.first+1)%run.count
			}
		}
		if r > 127 {
			return 'x'
		}
		return r
	}, text)
}
