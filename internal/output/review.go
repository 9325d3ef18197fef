package output

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/reconcile"
)

// topic is a section of a review. They are in the order in which they matter.
type topic int

const (
	errorsTopic topic = iota
	deletionsTopic
	editsTopic
	unverifiedTopic
	imagesTopic
	warningsTopic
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
	"Errors", "Deleted or recreated", "Edits that are overwritten", "Not verified", "Images",
	"Warnings", "Workloads", "RBAC", "Other objects", "Labels and annotations that change in many objects, and the objects with no other change",
	"Skipped, paused or left to drift", "CRDs",
}

// fewWarnings are not folded, as one may be that the change has no effect.
const fewWarnings = 5

func (t topic) isFolded(findings int) bool {
	return t > warningsTopic || (t == warningsTopic && findings > fewWarnings)
}

// finding is a block, and the set that it is about.
type finding struct {
	block
	set string
}

// review is what a reviewer is told, by topic.
type review struct {
	findings [topics][]finding
	// sharing counts the objects in which a label or an annotation changes in the same way.
	sharing map[string]int
}

// manyObjects is the number of objects from which such a change is told once.
const manyObjects = 5

func newReview(reports []reconcile.Report) *review {
	r := &review{sharing: map[string]int{}}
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
	return r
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
	r.findings[t] = append(r.findings[t], finding{b, set})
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
	replaced := map[string]bool{}
	for _, o := range report.Objects {
		replaced[o.Kind+"/"+o.Namespace+"/"+o.Replaces] = true
	}
	left := report
	left.Objects = nil
	for _, o := range report.Objects {
		switch o.Action {
		case reconcile.Failed: // It is among the errors.
		case reconcile.Deleted:
			if !replaced[o.Kind+"/"+o.Namespace+"/"+o.Name] || len(o.Warnings) > 0 {
				r.add(deletionsTopic, report.Name, objectBlock(o, false))
			}
		case reconcile.Recreated:
			r.add(deletionsTopic, report.Name, objectBlock(o, false))
		case reconcile.Created, reconcile.Configured:
			r.addWrite(report.Name, o)
		default:
			left.Objects = append(left.Objects, o)
		}
	}
	for _, b := range blocks(left) {
		r.add(leftTopic, report.Name, b)
	}
}

func (r *review) addWrite(set string, o reconcile.Object) {
	if o.Action == reconcile.Created {
		b := objectBlock(o, false)
		b.details = append(b.details, manifestLines(o)...)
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
			r.add(imagesTopic, set, block{head: newLine(changed, "%s: %s -> %s", nameOf(o), compact(f.Live), compact(f.Desired))})
		}
	}
	rest.OtherManagers = nil
	switch {
	case len(rest.Fields) > 0, len(o.Fields) == 0:
		r.add(topicOf(o), set, objectBlock(rest, false))
	case len(edits.Fields) == 0:
		r.add(commonTopic, set, objectBlock(rest, false))
	}
}

var workloads = []string{"Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "Job", "CronJob", "Pod"}

func topicOf(o reconcile.Object) topic {
	switch {
	case o.Kind == object.CRD.Kind:
		return definitionsTopic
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
		sum.Errors = append(sum.Errors, report.Errors...)
		sum.Unverified += report.Unverified
		sum.Unguarded += report.Unguarded
	}
	return sum
}
