package output

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"text/tabwriter"
	"time"

	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/page"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/status"
)

// PrintStatus writes how the sets stand. detailed adds each one's objects and deploys.
func (p Printer) PrintStatus(report status.Report, detailed bool) error {
	if p.Format == "html" {
		return page.WriteFile(p.Out, report)
	}
	now := report.Time
	rows := [][]string{{"NAMESPACE", "NAME", "SOURCE", "REVISION", "DEPLOYED", "READY", "DRIFTED", "RECORDED", "PAUSED"}}
	for _, set := range report.Sets {
		rows = append(rows, setRow(set, now))
	}
	lines := table(rows)
	if len(report.Sets) == 0 {
		lines = nil
		if len(report.Guarded) == 0 {
			lines = []line{newLine(plain, "No set that trueup deploys was found, and none that it guards.")}
		}
		if report.LacksInventories() {
			lines = []line{newLine(changed, "The sets that trueup deploys cannot be seen: their inventories are Secrets.")}
		}
	}
	for _, set := range report.Sets {
		if set.Error != "" {
			lines = append(lines, newLine(faulty, "%s/%s: %s", set.Namespace, set.Name, set.Error))
		}
		if set.Refused != nil {
			lines = append(lines, newLine(faulty, "%s/%s, %s: %s", set.Namespace, set.Name, age(set.Refused.Time, now), set.Refused.Message))
		}
		if set.Abandoned {
			lines = append(lines, newLine(changed, "%s/%s: abandoned: it has left the sets file of %s, and is not guarded", set.Namespace, set.Name, set.Group))
		}
		lines = append(lines, pinLines(set)...)
		if set.Waiting != nil {
			lines = append(lines, waitingLine(set, now))
		}
		if detailed {
			lines = append(lines, setDetails(set, now)...)
		} else {
			lines = append(lines, unreadyLines(set)...)
			for _, pause := range list.Where(set.Pauses, func(pause status.Pause) bool { return pause.CanEnd }) {
				lines = append(lines, newLine(added, "%s/%s: %s: %s", set.Namespace, set.Name, placed(pause.Target), decide.PauseCanEnd))
			}
		}
	}
	lines = appendSection(lines, "Guarded beside Flux and Helm:", guardedLines(report.Guarded, now))
	if len(report.Pauses) > 0 {
		lines = appendSection(lines, "Pauses beside Flux and Helm:", table(pauseRows(report.Pauses, now)))
	}
	for _, warning := range report.Warnings {
		lines = append(lines, newLine(changed, "warning: %s", warning))
	}
	lines = append(lines, unseenLines(report.Unseen)...)
	if slices.ContainsFunc(report.Sets, func(set status.Set) bool { return set.Unchecked > 0 }) {
		lines = append(lines, newLine(faint, "An object is unchecked if something has written it since the set's last run. The next run, or a preview, "+
			"tells whether it has drifted."))
	}
	return p.printLines(report, "status", lines)
}

func pinLines(set status.Set) []line {
	switch pin := set.Pin; {
	case pin == nil:
		return nil
	case pin.Failure != "":
		return []line{newLine(faulty, "%s/%s: to be %s, which has failed: %s", set.Namespace, set.Name, status.ShortRevisions(pin.Text), pin.Failure)}
	case pin.Pending:
		return []line{newLine(changed, "%s/%s: to be %s; its daemon or the next run deploys that", set.Namespace, set.Name, status.ShortRevisions(pin.Text))}
	default:
		return []line{newLine(changed, "%s/%s: %s", set.Namespace, set.Name, status.ShortRevisions(pin.Text))}
	}
}

func waitingLine(set status.Set, now time.Time) line {
	w := set.Waiting
	text := fmt.Sprintf("%s/%s: %s came %s, and waits: %s", set.Namespace, set.Name, status.RevisionName(w.Revision, w.Commit), age(w.Since, now), w.Reason)
	if w.Since.IsZero() {
		text = fmt.Sprintf("%s/%s: %s is not deployed: %s", set.Namespace, set.Name, status.RevisionName(w.Revision, w.Commit), w.Reason)
	}
	if w.Objects > 1 {
		text += fmt.Sprintf("; %d objects are held back", w.Objects)
	}
	return newLine(changed, "%s", text)
}

// unreadyLines has the first few objects that are not ready.
func unreadyLines(set status.Set) (lines []line) {
	const most = 3
	unready := list.Where(set.Attention, func(o status.Attention) bool { return o.Unready })
	for _, o := range unready[:min(len(unready), most)] {
		lines = append(lines, newLine(changed, "%s/%s: %s: %s", set.Namespace, set.Name, placed(o.Target), o.Problems[0]))
	}
	if more := len(unready) - most; more > 0 {
		lines = append(lines, newLine(changed, "%s/%s: and %d more; see trueup status %[2]s -n %[1]s", set.Namespace, set.Name, more))
	}
	return lines
}

func appendSection(lines []line, title string, section []line) []line {
	if len(section) == 0 {
		return lines
	}
	if len(lines) > 0 {
		lines = append(lines, line{})
	}
	return append(append(lines, newLine(plain, "%s", title)), section...)
}

func guardedLines(sets []status.Guarded, now time.Time) []line {
	if len(sets) == 0 {
		return nil
	}
	rows := [][]string{{"SET", "REVISION", "OBJECTS", "DRIFTED", "PAUSED", "RECORDED", "STATE"}}
	var attention []line
	for _, set := range sets {
		rows = append(rows, []string{
			set.Name, status.ShortRevisions(set.Revision), fmt.Sprint(set.Objects), fmt.Sprint(set.Drifted), fmt.Sprint(set.Paused),
			age(set.Recorded, now), stateOf(set),
		})
		for _, name := range set.FixMerged {
			attention = append(attention, newLine(added, "%s: %s: %s", set.Name, name, decide.PauseCanEnd))
		}
		for _, o := range set.Unready {
			attention = append(attention, newLine(changed, "%s: %s is not ready: %s", set.Name, o.Name, o.Cause))
		}
		for _, o := range set.Attention {
			text := fmt.Sprintf("%s: %s %s", set.Name, o.Name, o.Action)
			if len(o.Paths) > 0 {
				text += ": " + object.Few(o.Paths)
			}
			if len(o.Managers) > 0 {
				text += " by " + object.Few(o.Managers)
			}
			attention = append(attention, newLine(changed, "%s", text))
		}
	}
	return append(table(rows), attention...)
}

func stateOf(set status.Guarded) string {
	switch {
	case set.Unguarded != "":
		return "unguarded: " + set.Unguarded
	case set.Errors > 0:
		return "errors; see the daemon's log"
	case set.Unverified != "":
		return "unverified: " + set.Unverified
	case set.Failing != "":
		return "guarded; " + set.Failing
	case set.NotReady > 0:
		return fmt.Sprintf("guarded; %d not ready", set.NotReady)
	}
	return "guarded"
}

func table(rows [][]string) (lines []line) {
	var text strings.Builder
	columns := tabwriter.NewWriter(&text, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		for _, cell := range row {
			_, _ = fmt.Fprint(columns, strings.ReplaceAll(redact.Printable(cell), "\t", " "), "\t") // A Builder does not fail.
		}
		_, _ = fmt.Fprintln(columns)
	}
	_ = columns.Flush()
	for row := range strings.Lines(text.String()) {
		lines = append(lines, line{text: strings.TrimRight(row, " \n")})
	}
	return lines
}

func setRow(set status.Set, now time.Time) []string {
	revision := set.RevisionName()
	if w := set.Waiting; w != nil && w.Revision != set.Revision {
		revision += " (" + status.RevisionName(w.Revision, w.Commit) + " waits)"
	} else if w != nil || set.Unfinished {
		revision += " (unfinished)"
	}
	ready := fmt.Sprintf("%d/%d", set.Ready, set.Objects)
	if len(set.Unknown) > 0 {
		ready += fmt.Sprintf(" (%d unknown)", len(set.Unknown))
	}
	drifted := fmt.Sprint(set.Drifted)
	if set.Unchecked > 0 {
		drifted += fmt.Sprintf(" (%d unchecked)", set.Unchecked)
	}
	deployed := age(set.Deployed, now)
	if set.Deployed.IsZero() && set.Waiting != nil {
		deployed = "never"
	}
	var pauses []string
	for _, pause := range set.Pauses {
		pauses = append(pauses, pausedName(pause)+" "+until(pause, now))
	}
	return []string{
		set.Namespace, set.Name, set.Location(), revision, deployed,
		ready, drifted, age(set.Recorded, now), object.Few(pauses),
	}
}

func age(then, now time.Time) string {
	if then.IsZero() {
		return "unknown"
	}
	return duration.ShortHumanDuration(max(now.Sub(then), 0)) + " ago"
}

func pausedName(pause status.Pause) string {
	if pause.WholeSet {
		return "the whole set"
	}
	return strings.ToLower(pause.Kind) + "/" + pause.Name
}

func until(pause status.Pause, now time.Time) string {
	if pause.Until.IsZero() {
		return ""
	}
	layout := "15:04 MST"
	if pause.Until.Sub(now) > 12*time.Hour {
		layout = "Jan 2 " + layout
	}
	text := "until " + pause.Until.Local().Format(layout)
	if pause.Reason != "" {
		text += " (" + redact.Shorten(pause.Reason, 80) + ")"
	}
	return text
}

func pauseRows(pauses []status.Pause, now time.Time) [][]string {
	rows := [][]string{{"OWNER", "NAMESPACE", "OBJECT", "HELD", "PAUSED"}}
	for _, pause := range pauses {
		held := ""
		if !pause.HeldSince.IsZero() {
			held = "since " + age(pause.HeldSince, now)
		}
		rows = append(rows, []string{pause.Owner, pause.Namespace, pausedName(pause), held, until(pause, now)})
	}
	return rows
}

const shownDeploys = 10

func setDetails(set status.Set, now time.Time) []line {
	lines := []line{{}, newLine(plain, "Objects of %s/%s that need attention: %d", set.Namespace, set.Name, len(set.Attention))}
	for _, o := range set.Attention {
		lines = append(lines, newLine(changed, "  %s: %s", placed(o.Target), strings.Join(o.Problems, "; ")))
	}
	for _, target := range set.Unknown {
		lines = append(lines, newLine(faint, "The health of %s is unknown; --health-rules can say when it is ready.", placed(target)))
	}
	rows := [][]string{{"DEPLOYED", "REVISION", "RESULT", "OBJECTS", "HEALTH"}}
	for _, deploy := range set.Deploys[:min(len(set.Deploys), shownDeploys)] {
		readiness := cmp.Or(string(deploy.Health), "unknown")
		name := status.RevisionName(deploy.Revision, deploy.Rendering.Commit)
		rows = append(rows, []string{age(deploy.Time, now), name, string(deploy.Result), deploy.Summary(), readiness})
	}
	if len(set.Deploys) > 0 {
		lines = append(append(lines, line{}), table(rows)...)
	}
	return lines
}
