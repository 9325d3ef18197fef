package output

import (
	"cmp"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/status"
	"github.com/trueup-gitops/trueup/reconcile"
)

const (
	// maxMarkdown is what a pull-request comment holds, less room for the sections' frames and to say what was left out.
	maxMarkdown = 65_000 - 2_000
	maxRows     = 30
)

// All that comes from users stands within a fence or a code span, which without a backtick it cannot close.
var (
	inert       = strings.NewReplacer("`", `\u0060`, "<", `\u003c`)
	inertInCell = strings.NewReplacer("`", `\u0060`, "<", `\u003c`, "|", `\u007c`)
)

func codeSpan(text string) string {
	return "`" + inertInCell.Replace(redact.Shorten(redact.Printable(cmp.Or(text, " ")), 200)) + "`"
}

var diffMarks = map[tone]string{plain: "  ", added: "+ ", removed: "- ", changed: "! ", faulty: "- ", faint: "# "}

// ownSign is the sign of a detail, which the mark replaces.
var ownSign = regexp.MustCompile(`^( +)[-+~] `)

func (l line) fenced() string {
	text := l.text
	if l.tone != faint && l.tone != plain {
		text = ownSign.ReplaceAllString(text, "$1  ")
	}
	return diffMarks[l.tone] + inert.Replace(text) + "\n"
}

// piece is one finding in the comment. If not all fits, its details or all of it may be left out.
type piece struct {
	set, head, details  string
	hasHead, hasDetails bool
}

func markdown(reports []reconcile.Report) string {
	var out strings.Builder
	sum := total(reports)
	title := summary(sum)
	if len(sum.Errors) > 0 && len(sum.Summary) == 0 {
		title = "failed"
	}
	fmt.Fprintf(&out, "### trueup: %s\n\n%s\n\n", title, heading(sum))
	writeTable(&out, reports)
	var sections [topics][]*piece
	for t, findings := range newReview(reports).findings {
		for _, f := range findings {
			sections[t] = append(sections[t], f.piece(len(reports) > 1))
		}
	}
	fit(sections, maxMarkdown-out.Len())
	var cuts []string
	for t, pieces := range sections {
		writeSection(&out, topic(t), pieces)
		if cut := cutFrom(pieces); cut != "" {
			cuts = append(cuts, topicTitles[t]+" ("+cut+")")
		}
	}
	if len(cuts) > 0 {
		fmt.Fprintf(&out, "Left out to fit a comment: %s. `--output json` has everything.\n", strings.Join(cuts, ", "))
	}
	return out.String()
}

// heading names the commit and the chart's versions, which tell a reviewer more than a digest.
func heading(report reconcile.Report) string {
	revision := status.ShortRevisions(report.Revision)
	switch {
	case report.Commit != "":
		revision = report.Commit[:min(len(report.Commit), 7)]
	case report.Chart != "" && !strings.Contains(report.Revision, "sha1:"):
		revision = ""
	}
	text := codeSpan(strings.TrimSuffix(report.Name+" at "+revision, " at "))
	if report.Chart != "" {
		text += ", chart " + codeSpan(chartOf(report))
	}
	return text
}

func chartOf(report reconcile.Report) string {
	if report.FormerChartVersion == "" || report.FormerChartVersion == report.ChartVersion {
		return report.Chart + " " + report.ChartVersion
	}
	return report.Chart + " " + report.FormerChartVersion + " → " + report.ChartVersion
}

func (f finding) piece(namesSet bool) *piece {
	p := &piece{head: f.head.fenced()}
	if namesSet && f.set != "" {
		p.set = "@@ " + inert.Replace(redact.Printable(f.set)) + " @@\n"
	}
	var details strings.Builder
	for _, l := range f.details {
		details.WriteString(l.fenced())
	}
	p.details = details.String()
	return p
}

func writeTable(out *strings.Builder, reports []reconcile.Report) {
	heading, rows := tallies(reports)
	columns := slices.DeleteFunc(slices.Clone(actions), func(action reconcile.Action) bool {
		return !slices.ContainsFunc(rows, func(row tally) bool { return row.counts[action] > 0 })
	})
	if len(rows) == 0 {
		return
	}
	out.WriteString("| " + heading + " |")
	for _, action := range columns {
		out.WriteString(" " + string(action) + " |")
	}
	out.WriteString("\n| --- |" + strings.Repeat(" ---: |", len(columns)) + "\n")
	for _, row := range rows[:min(len(rows), maxRows)] {
		out.WriteString("| " + codeSpan(row.name) + " |")
		for _, action := range columns {
			out.WriteString(strings.Replace(fmt.Sprintf(" %d |", row.counts[action]), " 0 ", " ", 1))
		}
		out.WriteString("\n")
	}
	if len(rows) > maxRows {
		fmt.Fprintf(out, "| and %d more |\n", len(rows)-maxRows)
	}
	out.WriteString("\n")
}

// bulky is the size of details that get room only after those of CRDs.
const bulky = 2000

// fit keeps what matters most. No section takes more than half of the room that is left, until all have had their turn.
// Then come the CRDs, and last the bulky details of the folded sections.
func fit(sections [topics][]*piece, room int) {
	largest := func(t int) int {
		if topic(t) > hooksTopic && topic(t) != definitionsTopic {
			return bulky
		}
		return maxMarkdown
	}
	for t, pieces := range sections[:definitionsTopic] {
		room -= keep(pieces, room/2, largest(t))
	}
	for t, pieces := range sections {
		room -= keep(pieces, room, largest(t))
	}
	for _, pieces := range sections {
		room -= keep(pieces, room, maxMarkdown)
	}
}

// keep keeps more of a section, and returns how much room that takes. Short details come first, so that one large
// value does not crowd out many small changes.
func keep(pieces []*piece, room, largestDetails int) (used int) {
	take := func(kept *bool, size int) {
		if !*kept && used+size <= room {
			*kept = true
			used += size
		}
	}
	for _, p := range pieces {
		take(&p.hasHead, len(p.set)+len(p.head))
	}
	for _, p := range slices.SortedStableFunc(slices.Values(pieces), func(a, b *piece) int { return len(a.details) - len(b.details) }) {
		if p.hasHead && len(p.details) <= largestDetails {
			take(&p.hasDetails, len(p.details))
		}
	}
	return used
}

func writeSection(out *strings.Builder, t topic, pieces []*piece) {
	var body strings.Builder
	set := ""
	for _, p := range pieces {
		if !p.hasHead {
			continue
		}
		if p.set != set {
			set = p.set
			body.WriteString(set)
		}
		body.WriteString(p.head)
		if p.hasDetails {
			body.WriteString(p.details)
		}
	}
	switch {
	case body.Len() == 0:
	case t.isFolded(len(pieces)):
		fmt.Fprintf(out, "<details><summary>%s (%d)</summary>\n\n```diff\n%s```\n\n</details>\n\n", topicTitles[t], len(pieces), &body)
	default:
		fmt.Fprintf(out, "**%s**\n\n```diff\n%s```\n\n", topicTitles[t], &body)
	}
}

func cutFrom(pieces []*piece) string {
	whole, details := 0, 0
	for _, p := range pieces {
		if !p.hasHead {
			whole++
		} else if !p.hasDetails {
			details++
		}
	}
	var parts []string
	if whole > 0 {
		parts = append(parts, fmt.Sprint(whole, " entries"))
	}
	if details > 0 {
		parts = append(parts, fmt.Sprint("the details of ", details))
	}
	return strings.Join(parts, " and ")
}
