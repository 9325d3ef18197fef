package output

import (
	"github.com/trueup-gitops/trueup/internal/await"
	"github.com/trueup-gitops/trueup/internal/status"
)

// PrintWait writes how each set stood when the wait ended.
func (p Printer) PrintWait(report await.Report) error {
	var lines []line
	tones := map[await.State]tone{await.Waiting: changed, await.Failed: faulty, await.Skipped: faint}
	for _, set := range report.Sets {
		switch {
		case set.State != await.Ready:
			lines = append(lines, newLine(tones[set.State], "%s: %s: %s", set, set.State, set.Reason))
		case set.Revision == "":
			lines = append(lines, newLine(added, "%s: ready", set))
		default:
			lines = append(lines, newLine(added, "%s: ready at %s", set, status.ShortRevisions(set.Revision)))
		}
	}
	for _, warning := range report.Warnings {
		lines = append(lines, newLine(changed, "warning: %s", warning))
	}
	return p.printLines(report, "wait", lines)
}
