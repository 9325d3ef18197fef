package output

import (
	"strings"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/reconcile"
)

// PrintKept writes the edits that keep has found, and the diff if it has kept them.
func (p Printer) PrintKept(kept reconcile.Kept, isKept bool) error {
	var lines []line
	for _, o := range kept.Objects {
		lines = append(lines, newLine(plain, "%s was edited by hand:", object.ID{Kind: o.Kind, Namespace: o.Namespace, Name: o.Name}))
		for _, f := range o.Fields {
			lines = append(lines, editLines(f)...)
		}
		if o.Error != "" {
			lines = append(lines, newLine(faulty, "  cannot be kept: %s", o.Error))
		}
	}
	if kept.Diff != "" {
		lines = append(lines, line{})
	}
	for text := range strings.Lines(kept.Diff) {
		lines = append(lines, newLine(map[byte]tone{'+': added, '-': removed, '@': faint}[text[0]], "%s", strings.TrimRight(text, "\r\n")))
	}
	for _, warning := range kept.Warnings {
		lines = append(lines, newLine(changed, "warning: %s", warning))
	}
	switch {
	case len(kept.Objects) == 0:
		lines = append(lines, newLine(plain, "No edit by hand was found that the checkout lacks."))
	case isKept && kept.DryRun:
		lines = append(lines, line{}, newLine(plain, "No file is changed, as this is a dry run; run it without --dry-run to write these."))
	case isKept:
		const advice = "Commit and merge that; until then only a pause protects the edits."
		lines = append(lines, line{}, newLine(plain, "Changed %s. %s", object.Few(kept.Files), advice))
	}
	return p.printLines(kept, "keep", lines)
}

// editLines turns a field round, which says what applying the source would change.
func editLines(f drift.Field) []line {
	author := ""
	if f.Manager != "" {
		author = " (" + f.Manager + ")"
	}
	switch {
	case f.Live == nil:
		return []line{newLine(changed, "  %s is removed%s", f.Path, author)}
	case !fitsInline(f.Live) || !fitsInline(f.Desired):
		return append([]line{newLine(changed, "  %s%s:", f.Path, author)}, valueDiff(f.Desired, f.Live)...)
	case f.Desired == nil:
		return []line{newLine(changed, "  %s: %s is added%s", f.Path, compact(f.Live), author)}
	}
	return []line{newLine(changed, "  %s: %s → %s%s", f.Path, compact(f.Desired), compact(f.Live), author)}
}
