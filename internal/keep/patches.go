package keep

import (
	"fmt"
	"regexp"
	"slices"

	"github.com/wI2L/jsondiff"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/yamledit"
)

// extension adds to a kustomization, or to the part of a Flux object that has the same keys.
type extension func(kustomization map[string]any)

// extensionsFor returns the ways to make a change by Kustomize. name is the object's before the kustomization renames it.
func extensionsFor(c change, name string) (extensions []extension) {
	if len(c.edits) == 1 && c.edits[0].isImage() && !c.set.IsChart {
		extensions = append(extensions, func(k map[string]any) { setImage(k, c.edits[0]) })
	}
	target := map[string]any{"kind": c.manifest.Kind, "name": name}
	hasNamesake := slices.ContainsFunc(c.set.Objects, func(o *Object) bool {
		return o.Manifest.Kind == c.manifest.Kind && o.Manifest.Name == c.manifest.Name && o.Manifest.ID != c.manifest.ID
	})
	if hasNamesake {
		target["namespace"] = c.manifest.Namespace
	}
	if mergePatch(c, name) != nil {
		extensions = append(extensions, func(k map[string]any) { extendPatch(k, target, c) })
	}
	for _, patch := range []any{mergePatch(c, name), jsonPatch(c)} {
		if patch != nil {
			extensions = append(extensions, func(k map[string]any) {
				patches, _ := k["patches"].([]any)
				k["patches"] = append(patches, map[string]any{"target": target, "patch": yamledit.Encode(patch)})
			})
		}
	}
	// An entry of images comes after the patches, and would undo them.
	if len(c.edits) == 1 && c.edits[0].isImage() && c.set.IsChart {
		extensions = append(extensions, func(k map[string]any) { setImage(k, c.edits[0]) })
	}
	return extensions
}

func replicasFor(c change, name string) []extension {
	if len(c.edits) != 1 || !c.edits[0].isReplicas() {
		return nil
	}
	return []extension{func(k map[string]any) {
		isIt := func(entry map[string]any) bool { return entry["name"] == name || entry["name"] == c.manifest.Name }
		entryIn(k, "replicas", name, isIt)["count"] = c.edits[0].Value
	}}
}

// entryIn returns the last entry of a list that isIt accepts, or else adds one of this name.
func entryIn(k map[string]any, key, name string, isIt func(map[string]any) bool) map[string]any {
	entries, _ := k[key].([]any)
	for _, item := range slices.Backward(entries) {
		if entry, isMap := item.(map[string]any); isMap && isIt(entry) {
			return entry
		}
	}
	entry := map[string]any{"name": name}
	k[key] = append(entries, entry)
	return entry
}

var imageParts = regexp.MustCompile(`^(.*?)(?::([^/:@]+))?(?:@(.*))?$`)

func setImage(k map[string]any, edit Edit) {
	was, is := imageParts.FindStringSubmatch(fmt.Sprint(edit.change.After)), imageParts.FindStringSubmatch(fmt.Sprint(edit.Value))
	if was == nil || is == nil {
		return
	}
	entry := entryIn(k, "images", was[1], func(entry map[string]any) bool {
		return entry["newName"] == was[1] || (entry["newName"] == nil && entry["name"] == was[1])
	})
	for key, value := range map[string]string{"newName": is[1], "newTag": is[2], "digest": is[3]} {
		if value == "" || (key == "newName" && entry["name"] == value && entry[key] == nil) {
			delete(entry, key)
		} else {
			entry[key] = value
		}
	}
}

// mergePatch returns a strategic merge patch, or nil if none can say it.
func mergePatch(c change, name string) any {
	if len(c.edits) == 0 || slices.ContainsFunc(c.edits, func(edit Edit) bool { return edit.IsOrder }) {
		return nil
	}
	patch := map[string]any{"apiVersion": c.manifest.GVK().GroupVersion().String(), "kind": c.manifest.Kind, "metadata": map[string]any{"name": name}}
	c.applyToPatch(patch)
	return patch
}

// applyToPatch makes a change in a strategic merge patch. What was removed leaves the patch, if it came from there.
func (c change) applyToPatch(patch map[string]any) {
	for _, edit := range c.edits {
		switch isItem := edit.Path[len(edit.Path)-1].FieldName == nil; {
		case edit.IsOrder:
		case edit.Value == nil && field.Has(patch, edit.Path):
			field.Remove(patch, edit.Path)
			for above := edit.Path[:len(edit.Path)-1]; isHollow(patch, above); above = above[:len(above)-1] {
				field.Remove(patch, above)
			}
		case edit.Value == nil && isItem:
			field.Set(patch, slices.Concat(edit.Path, field.Named("$patch")), "delete")
		default:
			field.Set(patch, edit.Path, runtime.DeepCopyJSONValue(edit.Value))
		}
	}
}

// extendPatch makes a change in the last inline patch with this target, if that is a strategic merge patch. So the
// patches that keep has added do not pile up.
func extendPatch(k, target map[string]any, c change) {
	patches, _ := k["patches"].([]any)
	for _, item := range slices.Backward(patches) {
		if entry, _ := item.(map[string]any); field.Equal(entry["target"], target) {
			text, _ := entry["patch"].(string)
			isMerge := func(_ int, patch map[string]any) bool { return patch["kind"] != nil }
			if extended, err := yamledit.Rewrite([]byte(text), isMerge, c.applyToPatch); err == nil {
				entry["patch"] = string(extended)
			}
			return
		}
	}
}

// jsonPatch goes by positions, so it tests the name of each item on the way. A base that changes then fails the build.
func jsonPatch(c change) any {
	before := c.manifest.Object().Object
	operations, err := jsondiff.Compare(before, c.result(), jsondiff.LCS())
	if err != nil {
		return nil
	}
	var tests, changes []any
	tested := map[string]bool{}
	for _, operation := range operations {
		for i, r := range operation.Path + "/" {
			item := operation.Path[:i]
			if r != '/' || tested[item] || !endsInIndex.MatchString(item) || (item == operation.Path && operation.Type == jsondiff.OperationAdd) {
				continue
			}
			tested[item] = true
			pattern, _ := field.ParsePattern(item + "/name") // The library has written the pointer.
			for _, path := range pattern.Resolve(before, nil) {
				name, _ := field.Get(before, path)
				tests = append(tests, map[string]any{"op": "test", "path": item + "/name", "value": name})
			}
		}
		step := map[string]any{"op": operation.Type, "path": operation.Path}
		if operation.Type != jsondiff.OperationRemove {
			step["value"] = operation.Value
		}
		changes = append(changes, step)
	}
	return append(tests, changes...)
}

var endsInIndex = regexp.MustCompile(`/\d+$`)
