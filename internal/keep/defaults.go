package keep

import (
	"context"
	"maps"
	"slices"

	"github.com/fluxcd/pkg/ssa/normalize"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/flux"
	"github.com/trueup-gitops/trueup/internal/object"
)

// asWritten returns a live value, with the manifest's own words for the parts that nobody has changed.
// planned is what the server makes of written.
func asWritten(live, planned, written any) any {
	if written != nil && field.Equal(live, planned) {
		return written
	}
	switch live := live.(type) {
	case map[string]any:
		plannedFields, _ := planned.(map[string]any)
		writtenFields, _ := written.(map[string]any)
		fields := map[string]any{}
		for key, value := range live {
			if _, isWritten := writtenFields[key]; isWritten || !field.Equal(value, plannedFields[key]) {
				fields[key] = asWritten(value, plannedFields[key], writtenFields[key])
			}
		}
		return fields
	case []any:
		plannedItems, _ := planned.([]any)
		writtenItems, _ := written.([]any)
		if len(plannedItems) != len(writtenItems) {
			return live
		}
		items := slices.Clone(live)
		for i, item := range live {
			if at := slices.IndexFunc(plannedItems, func(other any) bool { return field.Equal(item, other) }); at >= 0 {
				items[i] = writtenItems[at]
			} else if len(live) == len(plannedItems) {
				items[i] = asWritten(item, plannedItems[i], writtenItems[i])
			}
		}
		return items
	}
	return live
}

// isNormal reports whether Flux would apply an object as it is. It fills in some fields that the server would not.
func isNormal(u *unstructured.Unstructured) bool {
	normal := u.DeepCopy()
	return normalize.Unstructured(normal) == nil && field.Equal(normal.Object, u.Object)
}

// maxDefaults bounds the dry runs that one object's defaults may take.
const maxDefaults = 60

// dropDefaults leaves out of the edits what the server would fill in anyway.
func (k *keeper) dropDefaults(ctx context.Context, e *Edited) {
	tried := 0
	stillMatches := func(edits []Edit) bool {
		u := e.found.Manifest.Object()
		e.apply(u.Object, edits)
		if e.found.Manager == flux.Manager && !isNormal(u) {
			return false
		}
		m, err := object.NewManifest(u, "", e.found.Manifest.Secrecy)
		if tried++; err != nil || tried > maxDefaults {
			return false
		}
		left, doubtful, err := k.editsOf(ctx, e, m)
		return err == nil && len(left) == 0 && len(doubtful) <= len(e.warnings)
	}
	for i, edit := range slices.Backward(e.edits) {
		if fewer := slices.Delete(slices.Clone(e.edits), i, i+1); edit.change.After == nil && len(fewer) > 0 && stillMatches(fewer) {
			e.edits = fewer
			continue
		}
		for _, leaf := range leavesOf(e.edits[i].Value, nil) {
			fewer := slices.Clone(e.edits)
			holder := map[string]any{"": runtime.DeepCopyJSONValue(e.edits[i].Value)}
			field.Remove(holder, slices.Concat(field.Named(""), leaf))
			fewer[i].Value = holder[""]
			if !field.IsKey(slices.Concat(edit.Path, leaf)) && stillMatches(fewer) {
				e.edits = fewer
			}
		}
	}
}

// leavesOf returns the paths of the fields within a value that have none of their own.
func leavesOf(value any, above field.Path) (leaves []field.Path) {
	fields, _ := value.(map[string]any)
	for _, key := range slices.Sorted(maps.Keys(fields)) {
		path := slices.Concat(above, field.Named(key))
		if below := leavesOf(fields[key], path); len(below) > 0 {
			leaves = append(leaves, below...)
		} else {
			leaves = append(leaves, path)
		}
	}
	return leaves
}
