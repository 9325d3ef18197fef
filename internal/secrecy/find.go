// Package secrecy decides what is secret: which texts, which objects, and how much of such an object may be shown.
// It does no I/O. Package redact masks the texts in messages.
package secrecy

import (
	"encoding/base64"
	"maps"
	"net/url"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/object"
)

// shortSecret is the length below which a value would turn up anywhere by chance.
const shortSecret = 6

var (
	secretKey = regexp.MustCompile(`(?i)(pass(word|wd|phrase)?|token|secret|(api|access|secret|private)[-_]?key)$`)
	// nameKey is a key that only names a Secret.
	nameKey = regexp.MustCompile(`(?i)existing|pull`)
)

// Likely returns the values of the Secrets among objects, and those of values whose key says that they are secret.
func Likely(objects []*unstructured.Unstructured, values ...map[string]any) []string {
	var found []string
	for _, tree := range values {
		for steps, node := range object.Walk(tree) {
			text, isText := textOf(node)
			if isText && NamesSecret(nameOfValue(steps)) {
				found = append(found, text)
			}
		}
	}
	for _, u := range objects {
		found = append(found, HeldBy(u)...)
	}
	return Long(found)
}

// Long returns those of the secrets that would not turn up by chance. It changes its argument.
func Long(secrets []string) []string {
	return slices.DeleteFunc(secrets, func(text string) bool { return len(text) < shortSecret })
}

// NamesSecret reports whether a key says that its value is secret.
func NamesSecret(key string) bool { return secretKey.MatchString(key) && !nameKey.MatchString(key) }

// nameOfValue returns the nearest key that says what a value is. The key "value" does not, so a sibling "name" takes
// its place, as in env, or else the key above it.
func nameOfValue(steps []object.Step) string {
	for _, step := range slices.Backward(steps) {
		if step.Key != "value" {
			return step.Key
		}
		if name, _ := step.In["name"].(string); name != "" {
			return name
		}
	}
	return ""
}

// HeldBy returns what a Secret holds, and nothing for another kind.
func HeldBy(u *unstructured.Unstructured) []string {
	if object.IDOf(u).GroupKind() != object.Secret {
		return nil
	}
	return slices.AppendSeq(Texts(u.Object["stringData"]), maps.Values(object.SecretData(u.Object)))
}

// Judge returns how much of an object is to be hidden, as it is a Secret or repeats one of the secrets.
func Judge(u *unstructured.Unstructured, secrets []string) object.Secrecy {
	isSecret := object.IDOf(u).GroupKind() == object.Secret
	if !isSecret && len(secrets) == 0 {
		return object.Public
	}
	isPlainWord := func(text string) bool { return len(text) < shortSecret || commonWord.MatchString(text) }
	telling := slices.DeleteFunc(slices.Concat(secrets, HeldBy(u)), isPlainWord)
	switch {
	case len(telling) > 0 && repeats(u, shownWords(u), telling):
		return object.SecretThroughout
	case isSecret, repeats(u, Texts(u.Object), secrets):
		return object.SecretValues
	}
	return object.Public
}

// shownWords returns the texts that a report shows even where it hides values: the keys, the names of the items of lists,
// and a Secret's labels.
func shownWords(u *unstructured.Unstructured) []string {
	words := map[string]bool{}
	for steps, node := range object.Walk(u.Object) {
		if len(steps) == 0 {
			continue
		}
		key := steps[len(steps)-1].Key
		words[key] = true
		if name, isText := node.(string); isText && key == "name" && len(steps) > 2 {
			words[name] = true
		}
	}
	if object.IDOf(u).GroupKind() == object.Secret {
		for _, value := range u.GetLabels() {
			words[value] = true
		}
	}
	return slices.Collect(maps.Keys(words))
}

// OwnWords returns the keys and labels that an object's author chose, and that the server may quote.
func OwnWords(u *unstructured.Unstructured) []string {
	words := slices.AppendSeq(slices.Collect(maps.Keys(u.GetAnnotations())), maps.Values(u.GetLabels()))
	for _, section := range []string{"data", "binaryData"} {
		entries, _ := u.Object[section].(map[string]any)
		words = slices.AppendSeq(words, maps.Keys(entries))
	}
	return slices.AppendSeq(words, maps.Keys(u.GetLabels()))
}

// commonWord matches a value such as "postgres" or "password", which turns up in keys and labels by chance.
var commonWord = regexp.MustCompile(`^([a-z]{1,10}|[A-Z]{1,10})$`)

// repeats reports whether one of an object's texts has one of the secrets. What is part of its name is no secret, and a
// short one counts only as a whole value.
func repeats(u *unstructured.Unstructured, texts, secrets []string) bool {
	for _, text := range texts {
		if decoded, err := base64.StdEncoding.DecodeString(text); err == nil && len(decoded) >= shortSecret {
			texts = append(texts, string(decoded))
		}
	}
	return slices.ContainsFunc(secrets, func(secret string) bool {
		if strings.Contains(u.GetName(), secret) {
			return false
		}
		if len(secret) < shortSecret {
			return slices.Contains(texts, secret)
		}
		encoded, escaped := base64.StdEncoding.EncodeToString([]byte(secret)), url.QueryEscape(secret)
		return slices.ContainsFunc(texts, func(text string) bool {
			return strings.Contains(text, secret) || strings.Contains(text, encoded) || strings.Contains(text, escaped)
		})
	})
}

// Repeats reports whether a value has one of the secrets.
func Repeats(value any, secrets []string) bool {
	return repeats(&unstructured.Unstructured{}, Texts(value), secrets)
}

// Texts returns every string below root, and every float64, which is how Helm reads the numbers in values.
func Texts(root any) (texts []string) {
	for _, node := range object.Walk(root) {
		if text, isText := textOf(node); isText {
			texts = append(texts, text)
		}
	}
	return texts
}

// TextsNotIn returns the texts that node has and public lacks, which decryption or a variable has put there.
func TextsNotIn(node, public any) []string {
	known := map[string]bool{}
	for _, text := range Texts(public) {
		known[text] = true
	}
	return slices.DeleteFunc(Texts(node), func(text string) bool { return known[text] })
}

func textOf(node any) (text string, isText bool) {
	if number, isNumber := node.(float64); isNumber {
		return numberText(number), true
	}
	text, isText = node.(string)
	return text, isText
}

func numberText(number float64) string { return strconv.FormatFloat(number, 'f', -1, 64) }
