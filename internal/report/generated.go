package report

import (
	"fmt"
	"strings"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/object"
)

// generatedMark stands for a value that a chart has just generated.
const generatedMark = "(generated)"

// shownFields is Fields without the values that a chart has just generated.
func shownFields(manifest *object.Manifest, changes []apply.Change, hidden object.Secrecy) []drift.Field {
	fields := Fields(manifest.ID, changes, hidden)
	if len(manifest.Unforeseeable) > 0 && !hidden.Sensitive {
		for i, f := range fields {
			fields[i].Desired = marked(f.Desired, manifest.Unforeseeable)
		}
	}
	return fields
}

// shownManifest returns the JSON without the values that a chart has just generated, or nil if it is not kept encoded.
func shownManifest(manifest *object.Manifest) []byte {
	encoded := manifest.Content().Encoded()
	if encoded == nil || len(manifest.Unforeseeable) == 0 {
		return encoded
	}
	return object.JSON(marked(manifest.Content().Thaw(), manifest.Unforeseeable))
}

// marked returns a copy of a value with generatedMark for each of the texts. A short one counts only as a whole value.
func marked(node any, texts []string) any {
	const short = 4
	switch node := node.(type) {
	case map[string]any:
		copied := make(map[string]any, len(node))
		for key, child := range node {
			copied[key] = marked(child, texts)
		}
		return copied
	case []any:
		copied := make([]any, len(node))
		for i, child := range node {
			copied[i] = marked(child, texts)
		}
		return copied
	}
	for _, text := range texts {
		if whole, isText := node.(string); isText && len(text) > short {
			node = strings.ReplaceAll(whole, text, generatedMark)
		} else if fmt.Sprint(node) == text {
			return generatedMark
		}
	}
	return node
}
