package output

import (
	"bufio"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/reconcile"
)

// Printer writes reports in one format: "text", "json", "markdown" or "none".
type Printer struct {
	Out    io.Writer
	Format string
	Colour bool
	// Whole is set if the text is to have the errors and warnings too, as no log has them.
	Whole bool
}

// ShowsCreatedContent reports whether the output has more than the name of an object that was really created.
func (p Printer) ShowsCreatedContent() bool { return p.Format == "json" || p.Format == "markdown" }

// Print writes the reports of one pass.
func (p Printer) Print(reports ...reconcile.Report) error {
	out := bufio.NewWriter(p.Out) // It keeps the first error for Flush.
	switch p.Format {
	case "none":
	case "json":
		for _, report := range reports {
			if err := writeJSON(out, report); err != nil {
				return err
			}
		}
	case "markdown":
		_, _ = out.WriteString(markdown(reports))
	default:
		for _, report := range reports {
			for _, l := range p.textLines(report) {
				_, _ = out.WriteString(p.paint(l) + "\n")
			}
		}
	}
	return out.Flush()
}

// writeJSON encodes one object at a time, as a report may hold all the values of its source.
func writeJSON(out *bufio.Writer, report reconcile.Report) error {
	objects := report.Objects
	report.Objects = []reconcile.Object{}
	frame, err := json.Marshal(report)
	if err != nil {
		return err
	}
	const opening = `"objects":[`
	head, tail, _ := strings.Cut(string(redact.EscapeJSON(frame)), opening) // Within a string its quotes would be escaped.
	_, _ = out.WriteString(head + opening)
	for i, o := range objects {
		encoded, err := json.Marshal(o)
		if err != nil {
			return err
		}
		if i > 0 {
			_ = out.WriteByte(',')
		}
		_, _ = out.Write(redact.EscapeJSON(encoded))
	}
	_, err = out.WriteString(tail + "\n")
	return err
}

// printLines writes a command's report, which in any format but JSON is lines.
func (p Printer) printLines(report any, command string, lines []line) error {
	switch p.Format {
	case "none":
		return nil
	case "json":
		return json.NewEncoder(redact.Escaping{Out: p.Out}).Encode(report)
	}
	var text strings.Builder
	for _, l := range lines {
		if p.Format == "markdown" {
			text.WriteString(inert.Replace(l.text) + "\n")
		} else {
			text.WriteString(p.paint(l) + "\n")
		}
	}
	if p.Format == "markdown" {
		_, err := fmt.Fprintf(p.Out, "### trueup %s\n\n```text\n%s```\n", command, &text)
		return err
	}
	_, err := io.WriteString(p.Out, text.String())
	return err
}

func (p Printer) textLines(report reconcile.Report) []line {
	if len(report.Summary) == 0 && len(report.Warnings) == 1 && len(report.Errors) == 0 {
		return []line{newLine(plain, "%s: %s (%s)", subject(report), summary(report), report.Warnings[0])}
	}
	var lines []line
	for _, b := range blocks(report) {
		lines = append(append(lines, b.head), b.details...)
	}
	if p.Whole {
		lines = append(lines, problemLines(report)...)
	}
	if len(report.Summary) == 0 && len(report.Errors) > 0 {
		return lines
	}
	if report.Unverified != "" && !slices.ContainsFunc(report.Warnings, func(warning string) bool { return strings.Contains(warning, report.Unverified) }) {
		lines = append(lines, newLine(changed, "not verified: %s", report.Unverified))
	}
	return append(lines, newLine(plain, "%s: %s", subject(report), summary(report)))
}

// problemLines has the warnings, and the errors that are no object's.
func problemLines(report reconcile.Report) []line {
	var lines []line
	for _, warning := range report.Warnings {
		lines = append(lines, newLine(changed, "warning: %s", warning))
	}
	ofObjects := map[string]bool{}
	for _, o := range report.Objects {
		if o.Action == reconcile.Failed {
			id := object.ID{Kind: o.Kind, Namespace: o.Namespace, Name: o.Name}
			ofObjects[strings.TrimPrefix(fmt.Sprintf("%s: %s: %s", o.Origin, id, o.Reason), ": ")] = true
		}
	}
	for _, message := range report.Errors {
		if !ofObjects[message] {
			lines = append(lines, newLine(faulty, "error: %s", message))
		}
	}
	return lines
}

var colours = map[tone]string{added: "32", removed: "31", changed: "33", faulty: "1;31", faint: "2"}

func (p Printer) paint(l line) string {
	if !p.Colour || l.tone == plain {
		return l.text
	}
	return "\x1b[" + colours[l.tone] + "m" + l.text + "\x1b[0m"
}

// Feed returns a function that prints the reports of a daemon. JSON gets every pass. The formats for people leave
// out a pass that says the same as the one before, or that changed nothing at the same revision.
func (p Printer) Feed(failed func(error)) func(reconcile.Report) {
	type said struct{ revision, objects string }
	last := map[string]said{}
	return func(report reconcile.Report) {
		objects := ""
		for _, b := range blocks(report) {
			objects = object.Digest([]string{objects, b.head.text})
		}
		if p.Format != "json" && len(report.Summary)+len(report.Errors)+len(report.Warnings) == 0 && report.Waiting == "" {
			return // A group with nothing to say of its file is no set without objects.
		}
		now := said{report.Revision, objects}
		if report.Abandoned {
			now.revision = "" // The set has left the source, so later commits change nothing about it.
		}
		before, known := last[report.Name]
		last[report.Name] = now
		if p.Format != "json" && known && before.revision == now.revision && (objects == "" || objects == before.objects && !wrote(report)) {
			return
		}
		if err := p.Print(report); err != nil {
			failed(err)
		}
	}
}

func wrote(report reconcile.Report) bool {
	s := report.Summary
	return !report.DryRun && s[reconcile.Created]+s[reconcile.Configured]+s[reconcile.Recreated]+s[reconcile.Deleted] > 0
}
