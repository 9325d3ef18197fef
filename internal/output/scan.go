package output

import (
	"cmp"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/scan"
)

// maxPaths is how many of a manager's fields are shown for one object.
const maxPaths = 8

// PrintScan writes a scan's report.
func (p Printer) PrintScan(report scan.Report, now time.Time) error {
	var lines []line
	heading := ""
	for _, f := range report.Objects {
		if title := headingOf(f); title != heading {
			heading = title
			lines = append(lines, newLine(plain, "%s", title))
		}
		lines = append(lines, newLine(plain, "  %s", placed(f.Target)))
		for _, edit := range f.Edits {
			lines = append(lines, writeLines(changed, edit, now)...)
		}
		for _, other := range f.Others {
			lines = append(lines, writeLines(faint, other, now)...)
		}
	}
	if len(report.OtherManagers) > 0 {
		lines = append(lines, newLine(faint, "Other field managers, with their numbers of objects: %s. --all lists them.", counted(report.OtherManagers)))
	}
	lines = append(lines, unseenLines(report.Unseen)...)
	lines = append(lines, newLine(faint, "A scan reads no manifests, so it cannot see a removed field. "+
		"A time is that of the manager's last write to the object."))
	return p.printLines(report, "scan", append(lines, newLine(plain, "%s", scanSummary(report))))
}

func headingOf(f scan.Finding) string {
	switch {
	case f.Owner == "":
		return "Made by hand, and deployed by nothing"
	case len(f.Edits) == 0:
		return f.Owner + ", with no hand edit"
	}
	return f.Owner
}

func placed(target scan.Target) string {
	name := resourceName(target.APIVersion, target.Kind, target.Name)
	if target.Namespace == "" {
		return name
	}
	return name + " (namespace " + target.Namespace + ")"
}

func writeLines(t tone, write scan.Write, now time.Time) []line {
	who := write.Manager
	if write.User != "" {
		who = write.Manager + ", last used by " + write.User
	}
	head := "    " + who + ", " + ago(write.Time, now)
	if len(write.Paths) <= 1 {
		return []line{newLine(t, "%s", strings.Join(append([]string{head}, write.Paths...), ": "))}
	}
	lines := []line{newLine(t, "%s:", head)}
	for _, path := range write.Paths[:min(len(write.Paths), maxPaths)] {
		lines = append(lines, newLine(t, "      %s", path))
	}
	if more := len(write.Paths) - maxPaths; more > 0 {
		lines = append(lines, newLine(faint, "      and %d more; --output json has them", more))
	}
	return lines
}

// counted lists the largest counts.
func counted(counts map[string]int) string {
	const most = 6
	names := slices.SortedFunc(maps.Keys(counts), func(a, b string) int { return cmp.Or(counts[b]-counts[a], strings.Compare(a, b)) })
	var parts []string
	for _, name := range names[:min(len(names), most)] {
		parts = append(parts, fmt.Sprintf("%s %d", name, counts[name]))
	}
	if len(names) > most {
		parts = append(parts, object.Count(len(names)-most, "more manager"))
	}
	return strings.Join(parts, ", ")
}

func unseenLines(unseen []scan.Unseen) (lines []line) {
	var forbidden []string
	for _, u := range unseen {
		if u.Reason == scan.Forbidden {
			forbidden = append(forbidden, u.Resource)
		} else {
			lines = append(lines, newLine(changed, "Not seen: %s: %s", u.Resource, u.Reason))
		}
	}
	// The core kinds matter most.
	slices.SortStableFunc(forbidden, func(a, b string) int { return unseenRank(a) - unseenRank(b) })
	if len(forbidden) > 0 {
		lines = append(lines, newLine(changed, "Not seen, as listing is forbidden: %s", object.Few(forbidden)))
	}
	return lines
}

func unseenRank(resource string) int {
	if resource == "secrets" {
		return -1
	}
	return strings.Count(resource, ".")
}

func scanSummary(report scan.Report) string {
	if report.HandEdits == 0 {
		return "No hand edit on " + object.Count(report.Deployed, "deployed object") + "."
	}
	text := fmt.Sprintf("%s on %d of %s.", object.Count(report.HandEdits, "hand edit"), report.Edited, object.Count(report.Deployed, "deployed object"))
	if len(report.OverrideManagers) == 0 {
		return text + " trueup takes back edits by kubectl without any --override-manager."
	}
	flags := ""
	for _, manager := range report.OverrideManagers {
		flags += " --override-manager " + shellWord(manager)
	}
	return fmt.Sprintf("%s To take back %s's too:%s", text, strings.Join(report.OverrideManagers, "'s and "), flags)
}

var plainWord = regexp.MustCompile(`^[\w.-]+$`)

// shellWord quotes a name that any client can choose, in a line that people paste.
func shellWord(name string) string {
	if plainWord.MatchString(name) {
		return name
	}
	return "'" + strings.ReplaceAll(name, "'", `'\''`) + "'"
}

func ago(then, now time.Time) string {
	const day = 24 * time.Hour
	switch age := now.Sub(then); {
	case then.IsZero():
		return "at an unknown time"
	case age < time.Minute:
		return "just now"
	case age < time.Hour:
		return object.Count(int(age/time.Minute), "minute") + " ago"
	case age < 2*day:
		return object.Count(int(age/time.Hour), "hour") + " ago"
	default:
		return object.Count(int(age/day), "day") + " ago"
	}
}
