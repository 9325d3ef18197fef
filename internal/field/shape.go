package field

import (
	"slices"
	"strconv"
	"strings"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/structured-merge-diff/v6/value"
)

// Below returns the part of set that lies below path, with relative paths. It is nil if there is none.
func Below(set *fieldpath.Set, path Path) *fieldpath.Set {
	for _, step := range path {
		set = descend(set, step)
	}
	return set
}

func descend(set *fieldpath.Set, step fieldpath.PathElement) *fieldpath.Set {
	if set == nil {
		return nil
	}
	child, _ := set.Children.Get(step)
	return child
}

// Touches reports whether set has path or anything below it.
func Touches(set *fieldpath.Set, path Path) bool { return set.Has(path) || Below(set, path) != nil }

// InsideLeaf reports whether path lies within a value that set has only as a whole, such as an atomic list.
func InsideLeaf(set *fieldpath.Set, path Path) bool {
	for n := 1; n < len(path); n++ {
		if Below(set, path[:n]) == nil {
			return set.Has(path[:n])
		}
	}
	return false
}

// Paths lists the members of set.
func Paths(set *fieldpath.Set) []Path {
	var paths []Path
	set.Iterate(func(path Path) { paths = append(paths, path.Copy()) })
	return paths
}

// Extract returns the parts of v that set, which is relative to v, names.
func Extract(v any, set *fieldpath.Set) any {
	if set == nil {
		return clone(v)
	}
	switch v := v.(type) {
	case map[string]any:
		kept := map[string]any{}
		for name, child := range v {
			if step := (fieldpath.PathElement{FieldName: &name}); Touches(set, Path{step}) {
				kept[name] = Extract(child, descend(set, step))
			}
		}
		return kept
	case []any:
		steps, keyed := itemSteps(v, set)
		if !keyed {
			return clone(v)
		}
		kept := []any{}
		for i, step := range steps {
			if Touches(set, Path{step}) {
				kept = append(kept, Extract(v[i], descend(set, step)))
			}
		}
		return kept
	}
	return v
}

// itemSteps returns the step to each item of a list. They are indexes, and keyed is false, if shape does not know
// the list as keyed or if two items share a key.
func itemSteps(list []any, shape *fieldpath.Set) (steps []fieldpath.PathElement, keyed bool) {
	names, byValue := listKeys(shape)
	keyed = byValue || len(names) > 0
	seen := fieldpath.MakePathElementSet(len(list))
	for i := 0; keyed && i < len(list); i++ {
		step := itemStep(list[i], names)
		keyed = !seen.Has(step) && (step.Key == nil || len(*step.Key) > 0)
		seen.Insert(step)
		steps = append(steps, step)
	}
	if keyed {
		return steps, true
	}
	steps = make([]fieldpath.PathElement, len(list))
	for i := range list {
		steps[i].Index = &i
	}
	return steps, false
}

func itemStep(item any, keyNames []string) fieldpath.PathElement {
	if len(keyNames) == 0 {
		v := value.NewValueInterface(item)
		return fieldpath.PathElement{Value: &v}
	}
	fields, _ := item.(map[string]any)
	key := value.FieldList{}
	for _, name := range keyNames {
		if v, ok := fields[name]; ok {
			key = append(key, value.Field{Name: name, Value: value.NewValueInterface(v)})
		}
	}
	return fieldpath.PathElement{Key: &key}
}

func listKeys(shape *fieldpath.Set) (names []string, byValue bool) {
	if shape == nil {
		return nil, false
	}
	note := func(step fieldpath.PathElement) {
		byValue = byValue || step.Value != nil
		if step.Key != nil {
			for _, key := range *step.Key {
				names = append(names, key.Name)
			}
		}
	}
	shape.Members.Iterate(note)
	shape.Children.Iterate(note)
	slices.Sort(names)
	return slices.Compact(names), byValue
}

// Find returns the path of every string whose key is name. shape is called only if there is one.
func Find(root map[string]any, shape func() *fieldpath.Set, name string) []Path {
	var pointers []string
	var walk func(node any, keys []string)
	walk = func(node any, keys []string) {
		switch node := node.(type) {
		case map[string]any:
			for key, child := range node {
				if _, isText := child.(string); !isText || key == name {
					walk(child, append(keys, PointerEscape.Replace(key)))
				}
			}
		case []any:
			for i, child := range node {
				if _, isText := child.(string); !isText {
					walk(child, append(keys, strconv.Itoa(i)))
				}
			}
		case string:
			pointers = append(pointers, "/"+strings.Join(keys, "/"))
		}
	}
	walk(Content(root), nil)
	var paths []Path
	for _, pointer := range pointers {
		if pattern, err := ParsePattern(pointer); err == nil {
			paths = append(paths, pattern.Resolve(root, shape())...)
		}
	}
	return paths
}
