package object

import (
	"encoding/base64"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// StringAt returns the string at path. It is "" if the value is missing or has another type.
func StringAt(u *unstructured.Unstructured, path ...string) string { return valueAt[string](u, path) }

// IntAt is StringAt for an integer.
func IntAt(u *unstructured.Unstructured, path ...string) int64 { return valueAt[int64](u, path) }

// BoolAt is StringAt for a boolean.
func BoolAt(u *unstructured.Unstructured, path ...string) bool { return valueAt[bool](u, path) }

func valueAt[T any](u *unstructured.Unstructured, path []string) T {
	found, _, _ := unstructured.NestedFieldNoCopy(u.Object, path...)
	value, _ := found.(T)
	return value
}

// MetaOf returns a copy of an object's labels and annotations.
func MetaOf(u *unstructured.Unstructured) Meta {
	return Meta{Labels: u.GetLabels(), Annotations: u.GetAnnotations()}
}

// SecretData returns the data of a Secret, decoded. The server reports a value that is not base64, so this does not.
func SecretData(secret map[string]any) map[string]string {
	data, _ := secret["data"].(map[string]any)
	decoded := make(map[string]string, len(data))
	for key, value := range data {
		encoded, _ := value.(string)
		plain, _ := base64.StdEncoding.DecodeString(encoded)
		decoded[key] = string(plain)
	}
	return decoded
}
