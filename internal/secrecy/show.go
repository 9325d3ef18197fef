package secrecy

import (
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
)

// OfManifest returns the secrecy of an object from a file. fromSecret is set if any of it was decrypted, or came from a
// variable that a Secret holds.
func OfManifest(u *unstructured.Unstructured, fromSecret bool) object.Secrecy {
	return Judge(u, nil).Or(object.Secrecy{Sensitive: fromSecret})
}

// OfKind returns the secrecy that an object has whatever its content.
func OfKind(id object.ID) object.Secrecy {
	return object.Secrecy{Sensitive: id.GroupKind() == object.Secret}
}

// ShowsValue reports whether the value at a path may be shown. Of a Secret that holds for the type and the labels, and not
// for the annotations, as other tools copy a whole Secret into one.
func ShowsValue(s object.Secrecy, id object.ID, path field.Path) bool {
	isHarmless := path.Equals(field.Named("type")) || field.HasPrefix(path, field.Named("metadata", "labels"))
	return !s.Sensitive || (id.GroupKind() == object.Secret && isHarmless && !s.SecretKeys)
}

// Path returns a path as it may be shown.
func Path(s object.Secrecy, path field.Path) string {
	shown := 1
	if field.HasPrefix(path, field.Named("metadata")) {
		shown = 2
	}
	if !s.SecretKeys || len(path) <= shown {
		return path.String()
	}
	return path[:shown].String() + "." + redact.Mask
}

// Partial says which values of one version of an object may be shown. The zero value hides none.
type Partial struct {
	object.Secrecy
	// Public has the values that no secret has made, or is nil.
	Public map[string]any
}

// Shows reports whether all of a value was there for anybody to read.
func (p Partial) Shows(value any) bool {
	if !p.Sensitive {
		return true
	}
	public := wordsOf(p.Public)
	for word := range wordsOf(value) {
		if !public[word] {
			return false
		}
	}
	return p.Public != nil
}

// SecretsIn returns the texts of an object's spec that were not there for anybody to read.
func (p Partial) SecretsIn(u *unstructured.Unstructured) []string {
	if !p.Sensitive {
		return nil
	}
	return TextsNotIn(u.Object["spec"], p.Public)
}

// wordsOf returns every key and every leaf at or below root, as text.
func wordsOf(root any) map[string]bool {
	words := map[string]bool{}
	for steps, node := range object.Walk(root) {
		if len(steps) > 0 {
			words[steps[len(steps)-1].Key] = true
		}
		if object.IsLeaf(node) {
			words[fmt.Sprint(node)] = true
		}
	}
	return words
}
