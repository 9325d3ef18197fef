package output

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/reconcile"
)

// definitionLines shows how a CRD changes. Of its schemas it names the fields that come, go or change, as nearly all
// of their lines are descriptions.
func definitionLines(o reconcile.Object) []line {
	isSchemas := func(f drift.Field) bool {
		_, isList := f.Desired.([]any)
		return f.Path == ".spec.versions" && isList
	}
	rest := o
	rest.Fields = slices.DeleteFunc(slices.Clone(o.Fields), isSchemas)
	lines := details(rest)
	for _, f := range list.Where(o.Fields, isSchemas) {
		lines = append(lines, limited(schemaLines(schemaFields(f.Live), schemaFields(f.Desired)))...)
	}
	return lines
}

func schemaLines(before, after map[string]string) (lines []line) {
	all := maps.Clone(before)
	maps.Copy(all, after)
	told := "\x00" // The fields below one that comes or goes are not named.
	for _, name := range slices.Sorted(maps.Keys(all)) {
		was, existed := before[name]
		is, exists := after[name]
		switch {
		case strings.HasPrefix(name, told):
		case !existed:
			lines = append(lines, newLine(added, "  + %s", name))
			told = name + "."
		case !exists:
			lines = append(lines, newLine(removed, "  - %s", name))
			told = name + "."
		case was != is:
			lines = append(lines, newLine(changed, "  ~ %s: %s -> %s", name, redact.Shorten(was, maxInlineValue), redact.Shorten(is, maxInlineValue)))
		}
	}
	if len(lines) == 0 {
		return []line{newLine(faint, "  only descriptions differ in its schemas")}
	}
	return lines
}

// schemaFields returns the settings of each version of a CRD, and of each of its fields.
func schemaFields(versions any) map[string]string {
	fields := map[string]string{}
	all, _ := versions.([]any)
	for _, version := range all {
		settings, _ := version.(map[string]any)
		name := fmt.Sprint(settings["name"])
		root, _ := field.Get(settings, field.Named("schema", "openAPIV3Schema"))
		addSchema(fields, name, root)
		settings = maps.Clone(settings)
		delete(settings, "schema")
		fields[name] = compact(settings) + fields[name]
	}
	return fields
}

func addSchema(fields map[string]string, path string, node any) {
	schema, isSchema := node.(map[string]any)
	if !isSchema {
		return
	}
	properties, _ := schema["properties"].(map[string]any)
	for name, property := range properties {
		addSchema(fields, path+"."+name, property)
	}
	own := maps.Clone(schema)
	for _, key := range []string{"items", "additionalProperties"} {
		if nested, isSchema := schema[key].(map[string]any); isSchema {
			addSchema(fields, path+".*", nested)
			delete(own, key)
		}
	}
	delete(own, "properties")
	delete(own, "description")
	fields[path] = compact(own)
}
