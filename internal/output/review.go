package output

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/scan"
	"github.com/trueup-gitops/trueup/reconcile"
)

// topic is a section of a review. They are in the order in which they matter.
type topic int

const (
	errorsTopic topic = iota
	dataTopic
	changesTopic
	deletionsTopic
	editsTopic
	unverifiedTopic
	imagesTopic
	warningsTopic
	hooksTopic
	// The rest are folded.
	workloadsTopic
	accessTopic
	othersTopic
	commonTopic
	leftTopic
	definitionsTopic
	topics
)

var topicTitles = [topics]string{
	"Errors", "⚠️ Deleted or recreated, with the data that they hold", "Changes", "Deleted or recreated", "Edits that are overwritten",
	"Not verified", "Images", "Warnings", "Hooks that run",
	"Workloads", "RBAC", "Other objects", "Labels and annotations that change in many objects, and the objects with no other change",
	"Skipped, paused or left to drift", "CRDs",
}

const (
	// fewFindings of warnings or hooks are not folded. One warning may be that the change has no effect.
	fewFindings = 5
	// fewChangedLines are all shown first, as they are then what the author has changed.
	fewChangedLines = 40
)

func (t topic) isFolded(findings int) bool {
	return t > hooksTopic || (t >= warningsTopic && findings > fewFindings)
}

// finding is a block, and the set that it is about.
type finding struct {
	block
	set string
	// isChange is set if it shows how an object that exists is changed.
	isChange bool
}

// review is what a reviewer is told, by topic.
type review struct {
	findings [topics][]finding
	// sharing counts the objects in which a label or an annotation changes in the same way.
	sharing map[string]int
	// several is set if there are several sets, whose charts the heading cannot name.
	several bool
}

// manyObjects is the number of objects from which such a change is told once.
const manyObjects = 5

func newReview(reports []reconcile.Report) *review {
	r := &review{sharing: map[string]int{}, several: len(reports) > 1}
	for _, report := range reports {
		for _, o := range report.Objects {
			for _, f := range o.Fields {
				if key := sharedKey(o, f); key != "" {
					r.sharing[key]++
				}
			}
		}
	}
	for _, key := range slices.Sorted(maps.Keys(r.sharing)) {
		if count := r.sharing[key]; count >= manyObjects {
			r.add(commonTopic, "", block{head: newLine(changed, "%d objects: %s", count, key)})
		}
	}
	for _, report := range reports {
		r.addReport(report)
	}
	r.bringChangesForward()
	return r
}

// bringChangesForward moves the changes out of the folded sections, if they are few.
func (r *review) bringChangesForward() {
	folded := []topic{workloadsTopic, accessTopic, othersTopic}
	isChange := func(f finding) bool { return f.isChange }
	var changes []finding
	lines := 0
	for _, t := range folded {
		changes = append(changes, list.Where(r.findings[t], isChange)...)
	}
	for _, f := range changes {
		lines += 1 + len(f.details)
	}
	if lines > fewChangedLines {
		return
	}
	r.findings[changesTopic] = append(r.findings[changesTopic], changes...)
	for _, t := range folded {
		r.findings[t] = slices.DeleteFunc(r.findings[t], isChange)
	}
}

// sharedKey returns the text of a change that many objects may have in common, or "".
func sharedKey(o reconcile.Object, f drift.Field) string {
	inMetadata := strings.HasPrefix(f.Path, ".metadata.labels.") || strings.HasPrefix(f.Path, ".metadata.annotations.")
	if o.Action != reconcile.Configured || !inMetadata || isEdit(o, f) {
		return ""
	}
	if lines := fieldLines(o, f); len(lines) == 1 {
		return strings.TrimSpace(lines[0].text)
	}
	return ""
}

func isEdit(o reconcile.Object, f drift.Field) bool { return f.Manager != "" && f.Manager != o.Manager }

func (r *review) add(t topic, set string, b block) {
	r.findings[t] = append(r.findings[t], finding{block: b, set: set})
}

func (r *review) addChange(set string, o reconcile.Object) {
	t, b := topicOf(o), objectBlock(o, false)
	if t == definitionsTopic {
		b.details = definitionLines(o)
	}
	r.findings[t] = append(r.findings[t], finding{block: b, set: set, isChange: true})
}

func (r *review) addReport(report reconcile.Report) {
	for _, message := range report.Errors {
		r.add(errorsTopic, report.Name, block{head: newLine(faulty, "%s", message)})
	}
	if failedWhole := len(report.Summary) == 0 && len(report.Errors) > 0; report.Unverified != "" && !failedWhole {
		r.add(unverifiedTopic, report.Name, block{head: newLine(changed, "%s", report.Unverified)})
	}
	for _, message := range report.Warnings {
		r.add(warningsTopic, report.Name, block{head: newLine(changed, "%s", message)})
	}
	if report.FormerChartVersion != "" && report.FormerChartVersion != report.ChartVersion && r.several {
		r.add(changesTopic, report.Name, block{head: newLine(changed, "chart %s", chartOf(report))})
	}
	successors := map[string]string{}
	for _, o := range report.Objects {
		successors[o.Kind+"/"+o.Namespace+"/"+o.Replaces] = o.Name
	}
	left := report
	left.Objects = nil
	for _, o := range report.Objects {
		deletes := o.Action == reconcile.Deleted || o.Action == reconcile.Recreated
		writes := o.Action == reconcile.Created || o.Action == reconcile.Configured
		if successor := successors[o.Kind+"/"+o.Namespace+"/"+o.Name]; successor != "" && deletes {
			o.Reason = cmp.Or(o.Reason, successor+" takes its place")
		}
		switch {
		case o.Action == reconcile.Failed: // It is among the errors.
		case deletes && object.HoldsData(schema.FromAPIVersionAndKind(o.APIVersion, o.Kind).GroupKind()):
			r.add(dataTopic, report.Name, objectBlock(o, false))
		case o.Hook != "" && (writes || o.Action == reconcile.Recreated):
			r.add(hooksTopic, report.Name, hookBlock(o))
		case deletes:
			r.add(deletionsTopic, report.Name, objectBlock(o, false))
		case writes:
			r.addWrite(report.Name, o)
		default:
			left.Objects = append(left.Objects, o)
		}
	}
	for _, b := range blocks(left) {
		r.add(leftTopic, report.Name, b)
	}
}

// hookBlock is one line, as a hook is created anew in every rollout.
func hookBlock(o reconcile.Object) block {
	b := block{head: newLine(plain, "%s: %s", placedName(o), o.Hook)}
	for _, warning := range o.Warnings {
		b.details = append(b.details, newLine(changed, "  warning: %s", warning))
	}
	return b
}

func placedName(o reconcile.Object) string {
	return placed(scan.Target{APIVersion: o.APIVersion, Kind: o.Kind, Namespace: o.Namespace, Name: o.Name})
}

// creationLines shows a new object. Of a dashboard or any other long file it gives only the size.
func creationLines(o reconcile.Object) []line {
	var lines []line
	isLong := func(f drift.Field) bool { return len(spread(f.Desired)) > maxNewValue }
	switch {
	case o.Kind == object.CRD.Kind:
		return nil
	case o.Kind != object.ConfigMap.Kind || !slices.ContainsFunc(o.Fields, isLong):
		return manifestLines(o)
	}
	for _, f := range o.Fields {
		if text := spread(f.Desired); isLong(f) {
			lines = append(lines, newLine(added, "  + %s: %d lines, %d bytes", f.Path, strings.Count(ended(text), "\n"), len(text)))
		} else {
			lines = append(lines, fieldLines(o, f)...)
		}
	}
	return limitedTo(maxManifestLines, lines)
}

const maxNewValue = 2000

func (r *review) addWrite(set string, o reconcile.Object) {
	if o.Action == reconcile.Created && o.Replaces != "" {
		r.addChange(set, o)
		return
	}
	if o.Action == reconcile.Created {
		b := objectBlock(o, false)
		b.details = append(b.details, creationLines(o)...)
		r.add(topicOf(o), set, b)
		return
	}
	edits, rest := o, o
	edits.Fields = slices.DeleteFunc(slices.Clone(o.Fields), func(f drift.Field) bool { return !isEdit(o, f) && o.Cause != reconcile.CauseDrift })
	rest.Fields = slices.DeleteFunc(slices.Clone(o.Fields), func(f drift.Field) bool { return isEdit(o, f) || r.sharing[sharedKey(o, f)] >= manyObjects })
	if len(edits.Fields) > 0 {
		r.add(editsTopic, set, objectBlock(edits, false))
	}
	if o.Cause == reconcile.CauseDrift && len(edits.Fields) > 0 {
		return
	}
	for _, f := range o.Fields {
		if strings.HasSuffix(f.Path, ".image") && f.Change == "replace" {
			r.add(imagesTopic, set, block{head: newLine(changed, "%s: %s -> %s", placedName(o), compact(f.Live), compact(f.Desired))})
		}
	}
	rest.OtherManagers = nil
	switch {
	case len(rest.Fields) > 0, len(o.Fields) == 0:
		r.addChange(set, rest)
	case len(edits.Fields) == 0:
		r.add(commonTopic, set, objectBlock(rest, false))
	}
}

var workloads = []string{"Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job", "CronJob", "Pod"}

func topicOf(o reconcile.Object) topic {
	switch {
	case o.Kind == object.CRD.Kind:
		return definitionsTopic
	case strings.Contains(o.APIVersion, ".toolkit.fluxcd.io/") && o.Action == reconcile.Configured: // The rest follows from these.
		return changesTopic
	case slices.Contains(workloads, o.Kind):
		return workloadsTopic
	case strings.HasPrefix(o.APIVersion, object.ClusterRole.Group+"/"), o.Kind == "ServiceAccount":
		return accessTopic
	}
	return othersTopic
}

// tally is a row of the table.
type tally struct {
	name   string
	counts map[reconcile.Action]int
}

// tallies has a row for each set in which something happens or, if there is only one set, for each kind.
func tallies(reports []reconcile.Report) (heading string, rows []tally) {
	for _, report := range reports {
		for _, o := range report.Objects {
			name := report.Name
			if len(reports) == 1 {
				name = o.Kind
			}
			if o.Action == reconcile.Unchanged || o.Action == reconcile.Skipped {
				continue
			}
			at := slices.IndexFunc(rows, func(row tally) bool { return row.name == name })
			if at < 0 {
				at = len(rows)
				rows = append(rows, tally{name, map[reconcile.Action]int{}})
			}
			rows[at].counts[o.Action]++
		}
	}
	slices.SortFunc(rows, func(a, b tally) int { return strings.Compare(a.name, b.name) })
	if len(reports) == 1 {
		return "Kind", rows
	}
	return "Set", rows
}

// total returns the reports as one, for its summary.
func total(reports []reconcile.Report) reconcile.Report {
	if len(reports) == 1 {
		return reports[0]
	}
	sum := reconcile.Report{Name: fmt.Sprintf("%d sets", len(reports)), Summary: map[reconcile.Action]int{}}
	for _, report := range reports {
		for action, count := range report.Summary {
			sum.Summary[action] += count
		}
		sum.DryRun = report.DryRun
		sum.Commit = cmp.Or(sum.Commit, report.Commit)
		sum.Errors = append(sum.Errors, report.Errors...)
		sum.Unverified += report.Unverified
		sum.Unguarded += report.Unguarded
	}
	return sum
}
