package output

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/pin"
	"github.com/trueup-gitops/trueup/internal/status"
)

// PrintPins writes what rollback, freeze or resume has done. The command's error has the sets that were left as they were.
func (p Printer) PrintPins(report pin.Report) error {
	var lines []line
	for _, set := range report.Sets {
		if set.Error != "" {
			continue
		}
		lines = append(lines, newLine(plain, "%s/%s: %s", set.Namespace, set.Name, status.ShortRevisions(set.Result)))
		for _, change := range set.Changes {
			lines = append(lines, changeLine(change))
		}
		if set.More {
			lines = append(lines, newLine(faint, "  and others that the history does not name"))
		}
		for _, warning := range set.Warnings {
			lines = append(lines, newLine(changed, "warning: %s", status.ShortRevisions(warning)))
		}
	}
	switch {
	case len(lines) == 0:
	case report.DryRun:
		lines = append(lines, newLine(faint, "This is a dry run, so nothing is pinned."))
	case report.Command == "rollback":
		lines = append(lines, newLine(faint, "The set's daemon, or its next run, deploys this. It stays until a commit mends it, or you run trueup resume."))
	}
	return p.printLines(report, report.Command, lines)
}

func changeLine(change inventory.Change) line {
	tones := map[string]tone{"created": added, "deleted": removed, "kept": faint}
	text := fmt.Sprintf("  %s %s", change.ID, change.Action)
	if change.Hook {
		text += " (hook)"
	}
	switch {
	case len(change.FormerImages) > 0 && len(change.Images) > 0:
		text += ": " + strings.Join(change.FormerImages, ", ") + " → " + strings.Join(change.Images, ", ")
	case len(change.Images) > 0:
		text += ": " + strings.Join(change.Images, ", ")
	}
	return newLine(cmp.Or(tones[change.Action], changed), "%s", text)
}
