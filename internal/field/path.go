// Package field addresses, compares and edits the fields of decoded objects, in the API server's own notation.
//
// It needs no schema. Which lists are keyed, and by what, it learns from a shape: the union of the field sets in
// an object's managedFields.
package field

import (
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"

	"github.com/trueup-gitops/trueup/internal/object"
)

// Path is the address of one field.
type Path = fieldpath.Path

// Named returns the path through these map keys.
func Named(names ...string) Path {
	path := make(Path, len(names))
	for i := range names {
		path[i].FieldName = &names[i]
	}
	return path
}

// Label returns the path of one of the object's labels.
func Label(key string) Path { return Named("metadata", "labels", key) }

// Annotation returns the path of one of the object's annotations.
func Annotation(key string) Path { return Named("metadata", "annotations", key) }

// Marks returns the paths of a marking's keys, with the name's first.
func Marks(by *object.Marking) []Path {
	at := Annotation
	if by.InLabels {
		at = Label
	}
	if by.NamespaceKey == "" {
		return []Path{at(by.NameKey)}
	}
	return []Path{at(by.NameKey), at(by.NamespaceKey)}
}

// HasPrefix reports whether path is prefix or lies below it.
func HasPrefix(path, prefix Path) bool {
	return len(path) >= len(prefix) && path[:len(prefix)].Equals(prefix)
}

// Child returns a new path, one step below parent.
func Child(parent Path, step fieldpath.PathElement) Path { return append(slices.Clip(parent), step) }

// Get returns the value at path.
func Get(root any, path Path) (any, bool) {
	for _, step := range path {
		switch node := root.(type) {
		case map[string]any:
			if step.FieldName == nil {
				return nil, false
			}
			child, ok := node[*step.FieldName]
			if !ok {
				return nil, false
			}
			root = child
		case []any:
			i := indexOf(node, step)
			if i < 0 {
				return nil, false
			}
			root = node[i]
		default:
			return nil, false
		}
	}
	return root, true
}

// Has reports whether there is a value at path.
func Has(root any, path Path) bool {
	_, ok := Get(root, path)
	return ok
}

// Set puts v at path, and makes the maps and list items that lead there.
func Set(root map[string]any, path Path, v any) { set(root, path, v) }

func set(node any, path Path, v any) any {
	if len(path) == 0 {
		return v
	}
	step := path[0]
	if step.FieldName != nil {
		fields, ok := node.(map[string]any)
		if !ok {
			fields = map[string]any{}
		}
		fields[*step.FieldName] = set(fields[*step.FieldName], path[1:], v)
		return fields
	}
	list, _ := node.([]any)
	if i := indexOf(list, step); i >= 0 {
		list[i] = set(list[i], path[1:], v)
		return list
	}
	item := map[string]any{}
	if step.Key != nil {
		for _, key := range *step.Key {
			item[key.Name] = key.Value.Unstructured()
		}
	}
	return append(list, set(item, path[1:], v))
}

// Remove deletes the value at path, if there is one.
func Remove(root map[string]any, path Path) {
	if len(path) == 0 {
		return
	}
	parentPath, last := path[:len(path)-1], path[len(path)-1]
	parent, _ := Get(root, parentPath)
	switch parent := parent.(type) {
	case map[string]any:
		if last.FieldName != nil {
			delete(parent, *last.FieldName)
		}
	case []any:
		if i := indexOf(parent, last); i >= 0 {
			Set(root, parentPath, slices.Delete(slices.Clone(parent), i, i+1))
		}
	}
}

// Copy makes dst hold at path what src holds there, absence included.
func Copy(dst, src map[string]any, path Path) {
	if v, ok := Get(src, path); ok {
		Set(dst, path, clone(v))
	} else {
		Remove(dst, path)
	}
}

func clone(v any) any {
	switch v := v.(type) {
	case map[string]any:
		copied := make(map[string]any, len(v))
		for key, child := range v {
			copied[key] = clone(child)
		}
		return copied
	case []any:
		copied := make([]any, len(v))
		for i, child := range v {
			copied[i] = clone(child)
		}
		return copied
	}
	return v
}

// Item returns the path of the innermost list item that path lies in, or nil.
func Item(path Path) Path {
	for i := len(path) - 2; i >= 0; i-- {
		if path[i].FieldName == nil {
			return path[:i+1]
		}
	}
	return nil
}

// IsKey reports whether path is one of the fields that identify a list item.
func IsKey(path Path) bool {
	if len(path) < 2 || path[len(path)-1].FieldName == nil || path[len(path)-2].Key == nil {
		return false
	}
	name := *path[len(path)-1].FieldName
	return slices.ContainsFunc(*path[len(path)-2].Key, func(key value.Field) bool { return key.Name == name })
}

// indexOf finds a list item. A manifest may leave out a key field that has a default, so an item that matches in
// the key fields it has is taken when none matches in full.
func indexOf(list []any, step fieldpath.PathElement) int {
	switch {
	case step.Index != nil && *step.Index < len(list):
		return *step.Index
	case step.Value != nil:
		return slices.IndexFunc(list, func(item any) bool { return Equal(item, (*step.Value).Unstructured()) })
	case step.Key != nil:
		partial := -1
		for i, item := range list {
			switch matched := matchingKeys(item, *step.Key); {
			case matched == len(*step.Key):
				return i
			case matched > 0 && partial < 0:
				partial = i
			}
		}
		return partial
	}
	return -1
}

// matchingKeys counts the keys that item has, and is 0 if any of them differs.
func matchingKeys(item any, keys value.FieldList) int {
	fields, _ := item.(map[string]any)
	matched := 0
	for _, key := range keys {
		if v, ok := fields[key.Name]; ok {
			if !Equal(v, key.Value.Unstructured()) {
				return 0
			}
			matched++
		}
	}
	return matched
}

// Equal compares decoded JSON values; 1 equals 1.0.
func Equal(a, b any) bool {
	return value.Equals(value.NewValueInterface(a), value.NewValueInterface(b))
}

// PointerEscape writes a key as a step of a JSON pointer.
var PointerEscape = strings.NewReplacer("~", "~0", "/", "~1")

// Pointer returns the JSON pointer of a path. It ends at a list in which root lacks the item.
func Pointer(root any, path Path) (pointer string) {
	for i, step := range path {
		if step.FieldName != nil {
			pointer += "/" + PointerEscape.Replace(*step.FieldName)
			continue
		}
		parent, _ := Get(root, path[:i])
		items, _ := parent.([]any)
		index := indexOf(items, step)
		if index < 0 {
			break
		}
		pointer += "/" + strconv.Itoa(index)
	}
	return pointer
}
