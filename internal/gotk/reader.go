package gotk

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/object"
)

// Reader gets an object that a Flux object refers to, or nil. sensitive is set if its values must not be shown.
type Reader func(context.Context, object.ID) (u *unstructured.Unstructured, sensitive bool, err error)

// Required reads an object that must exist. It fails with ErrAbsent if there is none.
func (read Reader) Required(ctx context.Context, id object.ID) (*unstructured.Unstructured, bool, error) {
	u, sensitive, err := read(ctx, id)
	switch {
	case err != nil:
		return nil, false, fmt.Errorf("cannot read %s: %w", id, err)
	case u == nil:
		return nil, false, fmt.Errorf("%s %w", id, ErrAbsent)
	}
	return u, sensitive, nil
}

// Entries returns the data of a ConfigMap or a Secret.
func Entries(u *unstructured.Unstructured) map[string]string {
	if u.GetKind() == object.Secret.Kind {
		return object.SecretData(u.Object)
	}
	data, _, _ := unstructured.NestedStringMap(u.Object, "data") // The server admits nothing but strings.
	return data
}
