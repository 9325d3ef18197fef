package apierror

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net/http"
	"reflect"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/util/validation/field"
)

func TestOf(t *testing.T) {
	pods := schema.GroupResource{Resource: "pods"}
	invalid := func(name, path, detail string) error {
		return apierrors.NewInvalid(schema.GroupKind{Kind: "Pod"}, name, field.ErrorList{field.Invalid(field.NewPath(path), 30001, detail)})
	}
	answer := func(code int32, message string) error {
		return &apierrors.StatusError{ErrStatus: metav1.Status{Code: code, Message: message}}
	}
	for name, c := range map[string]struct {
		err  error
		want Cause
	}{
		"none":               {nil, Cause{}},
		"cancelled":          {context.Canceled, Cause{}},
		"dropped connection": {io.ErrUnexpectedEOF, Cause{Kind: Unanswered}},
		"throttled":          {apierrors.NewTooManyRequests("slow down", 1), Cause{Kind: Overloaded}},
		"webhook down":       {answer(500, `failed calling webhook "a.example.com": refused`), Cause{Kind: WebhookDown, Check: Webhook, Circumstantial: true, CheckName: "a.example.com"}},
		"no such object":     {fmt.Errorf("wrapped: %w", apierrors.NewNotFound(pods, "p")), Cause{Circumstantial: true, Kind: Absent}},
		"no such namespace":  {apierrors.NewNotFound(schema.GroupResource{Resource: "namespaces"}, "n"), Cause{Circumstantial: true, Kind: Absent, Namespace: "n"}},
		"no such page":       {apierrors.NewGenericServerResponse(404, http.MethodGet, pods, "p", "404 page not found", 0, true), Cause{Circumstantial: true, Kind: Unserved}},
		"no such resource":   {answer(404, "the server could not find the requested resource"), Cause{Circumstantial: true, Kind: Unserved}},
		"RBAC":               {apierrors.NewForbidden(pods, "p", errors.New(`User "u" cannot patch resource "pods"`)), Cause{Circumstantial: true, Kind: Denied}},
		"policy":             {answer(403, `admission webhook "a" denied the request: no`), Cause{Kind: Refused, Check: Webhook, CheckName: "a", Circumstantial: true}},
		"change freeze":      {answer(403, `admission webhook "a" denied the request: it cannot be modified`), Cause{Kind: Immutable, Check: Webhook, CheckName: "a", Circumstantial: true}},
		"immutable":          {invalid("p", "spec", "field is immutable"), Cause{Kind: Immutable, Fields: []string{".spec"}, Frozen: []string{".spec"}}},
		"phrase in the name": {invalid("immutable", "spec", "too large"), Cause{Kind: Refused, Fields: []string{".spec"}}},
		"another UID":        {invalid("p", "metadata.uid", "differs"), Cause{Kind: Replaced, Fields: []string{".metadata.uid"}}},
		"port taken":         {invalid("p", "nodePort", "provided port is already allocated"), Cause{Kind: Refused, Fields: []string{".nodePort"}, NodePort: "30001", Circumstantial: true}},
		"quota":              {apierrors.NewForbidden(pods, "p", errors.New("exceeded quota: q, requested: pods=1")), Cause{Check: Quota, CheckName: "q", Circumstantial: true}},
		"admission policy": {
			answer(422, "ValidatingAdmissionPolicy 'p' with binding 'b' denied request: no"),
			Cause{Kind: Refused, Check: Policy, CheckName: "p", Binding: "b", Circumstantial: true},
		},
		"misfit": {
			answer(500, "failed to create typed patch object (n/p; /v1, Kind=Pod): errors:\n  .z: field not declared in schema\n  .b: expected string, got &{1\n2}\n  .c: expected list"),
			Cause{Kind: Misfit, Unknown: []string{".z"}, NotText: []string{".b"}, Malformed: []string{".c: expected list"}},
		},
	} {
		if got := Of(c.err); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: %+v, want %+v", name, got, c.want)
		}
	}
}
