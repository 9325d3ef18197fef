package apply

import (
	"context"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/apierror"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

// predict is predictApply, with a way around the manifests that server-side apply alone cannot take.
func (w *planning) predict(ctx context.Context, payload *unstructured.Unstructured) (*prediction, error) {
	outcome, err := w.predictApply(ctx, payload)
	if w.isBlockedByOldVersion(err) {
		return w.migrate(ctx, payload)
	}
	if err != nil && !isRefusal(err) {
		return nil, err
	}
	lost := w.emptied(payload)
	if err == nil {
		lost = slices.DeleteFunc(lost, func(path field.Path) bool { return hasValue(outcome.object, path) })
	}
	if len(lost) == 0 || (err == nil && outcome.patch != nil) {
		return outcome, err
	}
	patched, patchErr := w.takeOver(ctx, payload, w.takeover)
	// The server leaves most empty values of a built-in kind out, however they are written.
	if patchErr == nil && (err != nil || slices.ContainsFunc(lost, func(path field.Path) bool { return hasValue(patched.object, path) })) {
		return patched, nil
	}
	return outcome, err
}

func hasValue(u *unstructured.Unstructured, path field.Path) bool {
	value, _ := field.Get(u.Object, path)
	return value != nil
}

// isBlockedByOldVersion reports whether the server failed to read the object in the API version of some entry of its
// managedFields, which it does for every apply.
func (w *planning) isBlockedByOldVersion(err error) bool {
	return apierror.Is(err, apierror.Misfit) && !isMisfit(err) &&
		slices.ContainsFunc(w.owners, func(o ownership.Owner) bool { return o.APIVersion != w.source.GetAPIVersion() })
}

// migrate predicts an apply after a write that puts all of managedFields in the manifest's version.
func (w *planning) migrate(ctx context.Context, payload *unstructured.Unstructured) (*prediction, error) {
	outcome, err := w.takeOver(ctx, payload, w.takeover)
	if err != nil {
		return nil, err
	}
	if outcome.handover == nil {
		outcome.handover = w.owners
		outcome.onlyMigrates = true
	}
	outcome.handover = outcome.handover.InVersion(w.source.GetAPIVersion())
	return outcome, nil
}

// emptied returns the maps and lists that payload has empty, and whose content has an owner. An apply that removes
// all that is in one makes a null of it.
func (w *planning) emptied(payload *unstructured.Unstructured) []field.Path {
	if w.Principal != nil || !w.Manifest.HasEmptyValue() { // A principal would not do better.
		return nil
	}
	var emptied []field.Path
	for _, path := range field.Paths(w.owners.Fields().Leaves()) {
		within := len(path)
		for within > 0 && !field.Has(payload.Object, path[:within]) {
			within--
		}
		if value, _ := field.Get(payload.Object, path[:within]); within < len(path) && isEmptyContainer(value) {
			emptied = append(emptied, path[:within])
		}
	}
	return sortedPaths(emptied)
}

func isEmptyContainer(value any) bool {
	items, isList := value.([]any)
	return isEmptyMap(value) || (isList && len(items) == 0)
}

// restoreEmptied puts back what a merge has made a null of, and reports whether there was any.
func (w *planning) restoreEmptied(merged, payload *unstructured.Unstructured) (restored bool) {
	for _, path := range w.emptied(payload) {
		if !hasValue(merged, path) {
			field.Copy(merged.Object, payload.Object, path)
			restored = true
		}
	}
	return restored
}

// dropNulls removes the nulls that the schema refuses, as the server does for any write but an apply. It reports
// whether it found any.
func (w *planning) dropNulls(payload *unstructured.Unstructured, refusal error) (dropped bool) {
	if w.Principal != nil || !isRefusal(refusal) {
		return false
	}
	for _, printed := range apierror.Of(refusal).Fields {
		for _, path := range locate(printed, payload) {
			if !hasValue(payload, path) && path[len(path)-1].FieldName != nil {
				field.Remove(payload.Object, path)
				field.Remove(w.source.Object, path)
				dropped = true
			}
		}
	}
	return dropped
}
