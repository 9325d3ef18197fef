package output

import (
	"cmp"
	"time"

	"github.com/trueup-gitops/trueup/internal/status"
)

// PrintHistory writes what has happened, the newest first. Unless detailed is set, it names only the first objects of a deploy.
func (p Printer) PrintHistory(history status.History, detailed bool) error {
	var lines []line
	day := ""
	for _, entry := range history.Entries {
		if next := entry.Time.Local().Format("Monday, 2 January 2006 (MST)"); next != day {
			if day != "" {
				lines = append(lines, line{})
			}
			day = next
			lines = append(lines, newLine(faint, "%s", day))
		}
		lines = append(lines, entryLines(entry, detailed)...)
	}
	if len(lines) == 0 {
		lines = []line{newLine(plain, "Nothing is on record.")}
	}
	for _, warning := range history.Warnings {
		lines = append(lines, newLine(changed, "warning: %s", warning))
	}
	return p.printLines(history, "history", lines)
}

func entryLines(e status.Entry, detailed bool) []line {
	const indent, brief = "        ", 3
	text := e.What()
	if !e.Until.IsZero() {
		text += " until " + e.Until.Local().Format("Jan 2 15:04")
	}
	if who := e.Who(); who != "" {
		text += ", by " + who
	}
	if outcome := e.Outcome(); outcome != "" {
		text += ": " + outcome
	}
	tone := plain
	if e.Failure != "" {
		tone = faulty
	}
	lines := []line{newLine(tone, "%s  %s/%s  %s", e.Time.Local().Format(time.TimeOnly), e.Namespace, e.Set, text)}
	if words := cmp.Or(e.Subject, e.Reason); words != "" && !e.Restored {
		lines = append(lines, newLine(plain, `%s  "%s"`, indent, words))
	}
	if e.Failure != "" {
		lines = append(lines, newLine(faulty, "%s  %s", indent, e.Failure))
	}
	changes := e.Changes
	if !detailed {
		changes = changes[:min(len(changes), brief)]
	}
	for _, change := range changes {
		l := changeLine(change)
		l.text = indent + l.text
		lines = append(lines, l)
	}
	for _, f := range e.Fields {
		lines = append(lines, newLine(changed, "%s  %s", indent, f.Path))
	}
	if more := e.Unlisted() + len(e.Changes) - len(changes) + e.MoreFields; more > 0 {
		lines = append(lines, newLine(faint, "%s  and %d more", indent, more))
	}
	return lines
}
