package apply

import (
	"context"
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/kubernetes/scheme"
	strictjson "sigs.k8s.io/json"

	"github.com/trueup-gitops/trueup/internal/apierror"
	"github.com/trueup-gitops/trueup/internal/field"
)

// misfitError means that the manifest does not fit its kind's schema, whatever the live object is like.
type misfitError struct {
	fault apierror.Cause
	// forAnother is set if another program applies the manifest, so that trueup's flags are no remedy.
	forAnother bool
}

func (e *misfitError) Error() string {
	parts := slices.Clone(e.fault.Malformed)
	for _, path := range e.fault.NotText {
		parts = append(parts, path+" must be a string; put its value in quotes")
	}
	slices.Sort(parts)
	if unknown := e.fault.Unknown; len(unknown) > 0 {
		remedy := "correct the name, or pass --validate=warn to drop it"
		if e.forAnother {
			remedy = "correct the name"
		}
		parts = append(parts, strings.Join(unknown, ", ")+": field not declared in schema; "+remedy)
	}
	return strings.Join(parts, "; ")
}

func isMisfit(err error) bool {
	var misfit *misfitError
	return errors.As(err, &misfit)
}

// asMisfit returns nil unless the server lists where the manifest does not fit.
func asMisfit(err error) *misfitError {
	found := apierror.Of(err)
	if len(found.Unknown)+len(found.NotText)+len(found.Malformed) == 0 {
		return nil
	}
	return &misfitError{fault: found}
}

// CheckSchema finds what can be found of an estimated object whose namespace does not exist yet: the server checks
// the schema before the namespace. It is asked only if the manifest is not plainly of a built-in type.
func (p *Planner) CheckSchema(ctx context.Context, estimate *Plan) error {
	if typed, err := scheme.Scheme.New(estimate.request.Manifest.GVK()); err == nil {
		if unknown, err := strictjson.UnmarshalStrict(estimate.source.JSON(), typed); err == nil && len(unknown) == 0 {
			return nil
		}
	}
	if _, err := p.Plan(ctx, estimate.request); isMisfit(err) {
		return err
	}
	return nil
}

// IsInvalid reports whether a plan failed with err through the manifest's own fault, and not the live object's.
func (p *Planner) IsInvalid(ctx context.Context, request Request, err error) bool {
	if !isRefusal(err) {
		return isMisfit(err)
	}
	w, err := p.begin(request)
	return err == nil && isRefusal(w.dryRunCreate(ctx))
}

// drop removes unknown fields from what is sent, and reports whether it found any.
func (w *planning) drop(payload *unstructured.Unstructured, unknown []string) bool {
	dropped := false
	for _, text := range unknown {
		for _, path := range locate(text, payload) {
			field.Remove(payload.Object, path)
			if payload != w.source {
				field.Remove(w.source.Object, path)
			}
			w.plan.warn(text + " is not in the schema and was dropped")
			w.plan.Memory.Dropped = slices.Compact(slices.Sorted(slices.Values(append(w.plan.Memory.Dropped, text))))
			dropped = true
		}
	}
	return dropped
}

// locate finds a path that the server printed. Defaulted keys of list items may be missing from a manifest.
func locate(printed string, u *unstructured.Unstructured) []field.Path {
	for _, text := range []string{printed, strings.ReplaceAll(printed, `,protocol="TCP"`, "")} {
		if pattern, err := field.ParsePattern(text); err == nil {
			if paths := pattern.Resolve(u.Object, nil); len(paths) > 0 {
				return paths
			}
		}
	}
	return nil
}
