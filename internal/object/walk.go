package object

import "iter"

// Step is the way from a map to one of its values.
type Step struct {
	In  map[string]any
	Key string
}

// Walk yields root, which is decoded JSON, and every value below it, each with the steps that lead there. A list adds
// no step. The steps are valid only until the next value is yielded.
func Walk(root any) iter.Seq2[[]Step, any] {
	const usualDepth = 12
	return func(yield func([]Step, any) bool) { walk(make([]Step, 0, usualDepth), root, yield) }
}

func walk(steps []Step, node any, yield func([]Step, any) bool) (more bool) {
	if !yield(steps, node) {
		return false
	}
	switch node := node.(type) {
	case map[string]any:
		for key, child := range node {
			if !walk(append(steps, Step{In: node, Key: key}), child, yield) {
				return false
			}
		}
	case []any:
		for _, child := range node {
			if !walk(steps, child, yield) {
				return false
			}
		}
	}
	return true
}

// IsLeaf reports whether a decoded value is neither a map nor a list.
func IsLeaf(node any) bool {
	switch node.(type) {
	case map[string]any, []any:
		return false
	}
	return true
}
