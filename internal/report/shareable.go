package report

import (
	"cmp"
	"slices"
	"strings"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
)

// This file has what the history and the page may say of an entry, which is no value of any field.

const (
	maxEditedFields = 8
	maxPath         = 200
	maxCause        = 600
	// telltale is the length from which a value would not turn up in a message by chance.
	telltale = 8
)

// Shareable returns a message without what it quotes, and without the values of a manifest, which may be nil.
func Shareable(message string, manifest *object.Manifest) string {
	message = redact.Values(message)
	if manifest != nil && !manifest.IsOpaque() {
		message = strings.ReplaceAll(valuesOf(manifest).Text(message), redact.Mask, redact.Elided)
	}
	return redact.Abridge(message, maxCause)
}

// valuesOf leaves out images and names, as a cause means little without them.
func valuesOf(manifest *object.Manifest) (values redact.Secrets) {
	var names []string
	var visit func(key string, node any)
	visit = func(key string, node any) {
		switch node := node.(type) {
		case map[string]any:
			for key, child := range node {
				visit(key, child)
			}
		case []any:
			for _, item := range node {
				visit(key, item)
			}
		case string:
			if slices.Contains([]string{"apiVersion", "kind", "name", "namespace", "image"}, key) || strings.HasSuffix(key, "Name") {
				names = append(names, node)
			} else if len(node) >= telltale {
				values = append(values, node)
			}
		}
	}
	visit("", manifest.Object().Object)
	allNames := strings.Join(names, " ")
	return slices.DeleteFunc(values, func(value string) bool { return strings.Contains(allNames, value) })
}

// Edit returns the edit that has changed these of the entry's fields.
func (e Entry) Edit(fields []drift.Field) inventory.Edit {
	edit := inventory.Edit{Object: e.ID, User: redact.Shorten(e.User, maxPath), MoreFields: max(0, len(fields)-maxEditedFields)}
	for _, f := range fields[:min(len(fields), maxEditedFields)] {
		edit.Fields = append(edit.Fields, inventory.EditedField{Path: redact.Shorten(redact.Path(f.Path), maxPath), Manager: f.Manager})
	}
	return edit
}

// Causes returns the report's errors without values.
func (r Report) Causes() (causes []string) {
	ofObjects := map[string]string{}
	for _, entry := range r.Entries {
		if entry.Action == Failed && entry.Shareable != "" {
			failure := entry.Failure()
			entry.Reason = entry.Shareable
			ofObjects[failure] = entry.Failure()
		}
	}
	for _, message := range r.Errors {
		causes = append(causes, cmp.Or(ofObjects[message], Shareable(message, nil)))
	}
	return causes
}
