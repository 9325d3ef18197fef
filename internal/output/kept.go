package output

import (
	"fmt"
	"strings"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/reconcile"
)

// PrintKept writes the edits that keep has found, and the diff if it has kept them.
func (p Printer) PrintKept(kept reconcile.Kept, isKept bool) error {
	var lines []line
	for _, o := range kept.Objects {
		lines = append(lines, newLine(plain, "%s was edited by hand:", object.ID{Kind: o.Kind, Namespace: o.Namespace, Name: o.Name}))
		for _, f := range o.Fields {
			lines = append(lines, newLine(changed, "  %s", describeEdit(f)))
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
		lines = append(lines, line{}, newLine(plain, "Changed %s. Commit and merge that before the pause ends.", object.Few(kept.Files)))
	}
	return p.printLines(kept, "keep", lines)
}

// describeEdit turns a field round, which says what applying the source would change.
func describeEdit(f drift.Field) string {
	const most = 300
	show := func(value any) string { return redact.Shorten(string(object.JSON(value)), most) }
	text := fmt.Sprintf("%s: %s → %s", f.Path, show(f.Desired), show(f.Live))
	switch {
	case f.Live == nil:
		text = f.Path + " is removed"
	case f.Desired == nil:
		text = fmt.Sprintf("%s: %s is added", f.Path, show(f.Live))
	}
	if f.Manager != "" {
		text += " (" + f.Manager + ")"
	}
	return text
}
