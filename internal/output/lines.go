// Package output writes reports as text, Markdown or JSON.
package output

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"sigs.k8s.io/yaml"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/reconcile"
)

const (
	maxInlineValue = 100
	maxLineLength  = 2000
	// manySkipped is the number of objects skipped for one reason from which they share a line.
	manySkipped = 10
	// fewCreated is the number of new objects up to which a preview in text has their manifests, which it cannot fold.
	fewCreated = 10
)

// tone is what a line means, and so its colour.
type tone int

const (
	plain tone = iota
	added
	removed
	changed
	faulty
	faint
)

// line is printable text.
type line struct {
	tone tone
	text string
}

func newLine(t tone, format string, args ...any) line {
	return line{t, redact.Shorten(redact.Printable(fmt.Sprintf(format, args...)), maxLineLength)}
}

// block is the line of one object and the details under it.
type block struct {
	head    line
	details []line
}

var actionTones = map[reconcile.Action]tone{
	reconcile.Created: added, reconcile.Deleted: removed, reconcile.Recreated: removed, reconcile.Configured: changed,
	reconcile.Drifted: changed, reconcile.Paused: changed, reconcile.Failed: faulty, reconcile.Skipped: faint, reconcile.Unchanged: faint,
}

// blocks describes the objects of a report, the failed ones last, where a reader of a long log finds them.
func blocks(report reconcile.Report) []block {
	skipped := map[string]int{}
	for _, o := range report.Objects {
		if o.Action == reconcile.Skipped {
			skipped[o.Reason]++
		}
	}
	var all, failed []block
	for _, o := range report.Objects {
		switch count := skipped[o.Reason]; {
		case o.Action == reconcile.Failed:
			failed = append(failed, objectBlock(o, report.DryRun))
		case o.Action == reconcile.Unchanged && o.Reason == "" && len(o.Warnings)+len(o.Ignored) == 0:
		case o.Action == reconcile.Created && report.DryRun && report.Summary[reconcile.Created] <= fewCreated && o.Kind != object.CRD.Kind:
			b := objectBlock(o, report.DryRun)
			b.details = append(b.details, manifestLines(o)...)
			all = append(all, b)
		case o.Action != reconcile.Skipped || (count > 0 && count < manySkipped):
			all = append(all, objectBlock(o, report.DryRun))
		case count > 0:
			all, skipped[o.Reason] = append(all, block{head: newLine(faint, "%d objects skipped: %s", count, o.Reason)}), 0
		}
	}
	return append(all, failed...)
}

func nameOf(o reconcile.Object) string { return resourceName(o.APIVersion, o.Kind, o.Name) }

// resourceName is as kubectl prints it.
func resourceName(apiVersion, kind, name string) string {
	resource := strings.ToLower(kind)
	if group, _, grouped := strings.Cut(apiVersion, "/"); grouped {
		resource += "." + group
	}
	return resource + "/" + name
}

func objectBlock(o reconcile.Object, dryRun bool) block {
	var notes []string
	if o.Namespace != "" {
		notes = append(notes, "namespace "+o.Namespace)
	}
	if o.Replaces != "" {
		notes = append(notes, "in place of "+o.Replaces)
	}
	if o.Hook != "" {
		notes = append(notes, o.Hook+" hook")
	}
	if o.Wave != nil {
		notes = append(notes, fmt.Sprint("wave ", *o.Wave))
	}
	if o.Cause == reconcile.CauseDrift && o.Action != reconcile.Drifted {
		notes = append(notes, "drift")
	}
	if o.User != "" {
		notes = append(notes, "last written by "+o.User)
	}
	if o.Action == reconcile.Failed && o.Origin != "" {
		notes = append(notes, o.Origin)
	}
	if dryRun && slices.Contains([]reconcile.Action{reconcile.Created, reconcile.Configured, reconcile.Recreated, reconcile.Deleted}, o.Action) {
		notes = append(notes, "dry run")
	}
	text := nameOf(o) + " " + string(o.Action)
	if len(notes) > 0 {
		text += " (" + strings.Join(notes, ", ") + ")"
	}
	if o.Reason != "" {
		text += ": " + o.Reason
	}
	return block{head: newLine(actionTones[o.Action], "%s", text), details: details(o)}
}

func details(o reconcile.Object) []line {
	var lines []line
	// All the fields of an object that comes or goes would bury the rest. The JSON report has them.
	if o.Action != reconcile.Created && o.Action != reconcile.Deleted {
		for _, f := range o.Fields {
			lines = append(lines, fieldLines(o, f)...)
		}
	}
	for _, f := range o.Changes {
		lines = append(lines, fieldLines(o, f)...)
	}
	if o.Action != reconcile.Created && o.Action != reconcile.Deleted && o.Action != reconcile.Failed {
		for _, other := range o.OtherManagers {
			paths := strings.Join(other.Paths[:min(len(other.Paths), 3)], ", ")
			if len(other.Paths) > 3 {
				paths += fmt.Sprintf(" and %d more", len(other.Paths)-3)
			}
			lines = append(lines, newLine(faint, "  left to %s: %s", other.Manager, paths))
		}
	}
	for _, path := range o.Ignored {
		lines = append(lines, newLine(faint, "  ignored: the source's value of %s is not applied", path))
	}
	for _, warning := range o.Warnings {
		lines = append(lines, newLine(changed, "  warning: %s", warning))
	}
	return lines
}

func fieldLines(o reconcile.Object, f drift.Field) []line {
	t, sign, values := changed, "~", compact(f.Live)+" -> "+compact(f.Desired)
	switch {
	case f.Change == "add" && f.Desired == nil, f.Change == "replace" && f.Desired == nil:
		values = compact(f.Live) + " -> (Flux's value)"
	case f.Change == "add":
		t, sign, values = added, "+", compact(f.Desired)
	case f.Change == "remove":
		t, sign, values = removed, "-", compact(f.Live)
	}
	author := ""
	if isEdit(o, f) {
		author = "  (" + f.Manager + ")"
		if !f.Time.IsZero() {
			author = fmt.Sprintf("  (%s, %s)", f.Manager, f.Time.UTC().Format(time.RFC3339))
		}
	}
	if strings.HasSuffix(f.Path, object.LastAppliedKey) { // It is a copy of the whole object.
		return []line{newLine(t, "  %s %s%s", sign, f.Path, author)}
	}
	if fitsInline(f.Live) && fitsInline(f.Desired) {
		return []line{newLine(t, "  %s %s: %s%s", sign, f.Path, values, author)}
	}
	return append([]line{newLine(t, "  %s %s:%s", sign, f.Path, author)}, valueDiff(f.Live, f.Desired)...)
}

func fitsInline(value any) bool {
	text, _ := value.(string)
	return len(compact(value)) <= maxInlineValue && !strings.Contains(strings.TrimSuffix(text, "\n"), "\n")
}

func compact(value any) string {
	var text bytes.Buffer
	encoder := json.NewEncoder(&text)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return fmt.Sprint(value)
	}
	return strings.TrimSuffix(text.String(), "\n")
}

// maxManifestLines is enough for a workload, and not for a CRD.
const maxManifestLines = 200

// manifestLines shows an object that is created. Of a sensitive one that is only its fields.
func manifestLines(o reconcile.Object) []line {
	var lines []line
	switch {
	case o.Replaces != "":
	case o.Manifest == nil:
		for _, f := range o.Fields {
			lines = append(lines, fieldLines(o, f)...)
		}
	default:
		text, _ := yaml.JSONToYAML(o.Manifest) // It was encoded from an object.
		for l := range strings.Lines(string(text)) {
			if strings.TrimSpace(l) != "creationTimestamp: null" { // Flux adds it to all that it applies.
				lines = append(lines, newLine(added, "  + %s", strings.TrimSuffix(l, "\n")))
			}
		}
	}
	return limitedTo(maxManifestLines, lines)
}

var actions = []reconcile.Action{
	reconcile.Created, reconcile.Configured, reconcile.Recreated, reconcile.Deleted, reconcile.Drifted,
	reconcile.Paused, reconcile.Skipped, reconcile.Failed, reconcile.Unchanged,
}

func summary(report reconcile.Report) string {
	var counts []string
	for _, action := range actions {
		if count := report.Summary[action]; count > 0 {
			counts = append(counts, fmt.Sprintf("%d %s", count, action))
		}
	}
	if others := len(report.Errors) - report.Summary[reconcile.Failed]; others == 1 {
		counts = append(counts, "1 error")
	} else if others > 1 {
		counts = append(counts, fmt.Sprintf("%d errors", others))
	}
	text := cmp.Or(strings.Join(counts, ", "), "no objects")
	if report.Abandoned {
		text = "abandoned"
	}
	if report.Unverified != "" {
		text += ", unverified"
	}
	if report.Unguarded != "" && len(report.Summary) > 0 {
		text += ", unguarded"
	}
	if report.Waiting != "" {
		text += ", waiting"
	}
	if report.DryRun {
		text += " (dry run)"
	}
	return text
}

func subject(report reconcile.Report) string {
	return strings.TrimSuffix(report.Name+" at "+report.Revision, " at ")
}
