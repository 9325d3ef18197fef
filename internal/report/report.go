// Package report collects what happened to the objects of a set. The board of a pass never reads it.
package report

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.uber.org/zap"

	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/telemetry"
)

// Report is what one pass did to one set. reconcile.Report is its public form, and describes the fields.
type Report struct {
	Name, Revision, Commit         string
	Chart                          Chart
	DryRun, Abandoned              bool
	Summary                        map[Action]int
	Entries                        []Entry
	Errors, Warnings               []string
	Unverified, Unguarded, Waiting string
	Pin                            inventory.Pin
}

// Chart names the chart of a set that has one. FormerVersion is "" if none is known to be deployed.
type Chart struct{ Name, Version, FormerVersion string }

// New returns an empty report.
func New(name string, dryRun bool) Report {
	return Report{Name: name, DryRun: dryRun, Summary: map[Action]int{}}
}

// HasWrites reports whether any object was written, or in a dry run would be.
func (r Report) HasWrites() bool {
	return r.Summary[Created]+r.Summary[Configured]+r.Summary[Recreated]+r.Summary[Deleted] > 0
}

// Add counts an object, and lists it if there is anything to say.
func (r *Report) Add(entry Entry) {
	r.Summary[entry.Action]++
	if entry.losesData() {
		entry.Warnings = append(slices.Clip(entry.Warnings), "its data is lost, unless the volume's reclaim policy is Retain")
	}
	if entry.IsWorthListing() {
		r.Entries = append(r.Entries, entry)
	}
	if entry.Action == Failed {
		r.Errors = append(r.Errors, entry.Failure())
	}
}

// uncount takes one object out of the summary.
func (r *Report) uncount(action Action) {
	r.Summary[action]--
	if r.Summary[action] <= 0 {
		delete(r.Summary, action)
	}
}

// Fail adds err, or each of the errors that it joins.
func (r *Report) Fail(err error) {
	if joined, ok := err.(interface{ Unwrap() []error }); ok && strings.Contains(err.Error(), "\n") {
		for _, part := range joined.Unwrap() {
			r.Fail(part)
		}
	} else if err != nil && !slices.Contains(r.Errors, err.Error()) {
		r.Errors = append(r.Errors, err.Error())
	}
}

// FailIfUnverified is for --strict. It adds no error to a set that has failed as a whole.
func (r *Report) FailIfUnverified() {
	if failedWhole := len(r.Errors) > 0 && len(r.Summary) == 0; r.Unverified != "" && !failedWhole {
		r.Fail(errors.New("not verified, which --strict refuses: " + r.Unverified))
	}
}

// Overlay adds the failures of a newer revision to the report of a pass that guarded an earlier one.
// guarded returns what that pass did to an object, or "".
func (r *Report) Overlay(newer Report, guarded func(object.ID) Action) {
	failures := list.Where(newer.Entries, func(entry Entry) bool { return entry.Action == Failed })
	superseded := map[object.ID]bool{}
	for _, failure := range failures {
		if action := guarded(failure.ID); action == Unchanged || action == Skipped || action == Failed {
			superseded[failure.ID] = true
			r.uncount(action)
		}
		r.Summary[Failed]++
	}
	r.Entries = append(slices.DeleteFunc(r.Entries, func(entry Entry) bool { return superseded[entry.ID] }), failures...)
	for _, message := range newer.Errors {
		r.Fail(errors.New(message))
	}
}

// AddWaiting adds the changes that the preview of a newer revision has, as skipped for this reason. guarded is as for Overlay.
func (r *Report) AddWaiting(newer Report, guarded func(object.ID) Action, reason string) {
	waiting := list.Where(newer.Entries, func(entry Entry) bool {
		action := guarded(entry.ID)
		isLeft := action == "" || action == Unchanged || action == Skipped
		return isLeft && entry.Cause == CauseSource && (entry.Action.Applies() || entry.Action == Deleted)
	})
	replaced := map[object.ID]bool{}
	for _, entry := range waiting {
		replaced[entry.ID] = true
		if action := guarded(entry.ID); action != "" {
			r.uncount(action)
		}
	}
	r.Entries = slices.DeleteFunc(r.Entries, func(entry Entry) bool { return replaced[entry.ID] })
	for _, entry := range waiting {
		entry.Reason = fmt.Sprintf("%s; then it is %s", reason, entry.Action)
		entry.Action = Skipped
		r.Add(entry)
	}
}

// LogProblems logs the errors, and those warnings that are not in logged. It returns all warnings, for the next call.
func (r Report) LogProblems(log *zap.Logger, logged map[string]bool) map[string]bool {
	warnings := slices.Clone(r.Warnings)
	for _, entry := range r.Entries {
		for _, warning := range entry.Warnings {
			warnings = append(warnings, entry.String()+": "+warning)
		}
	}
	current := map[string]bool{}
	for _, warning := range warnings {
		current[warning] = true
		if !logged[warning] {
			log.Warn(redact.Printable(warning), telemetry.Reported)
		}
	}
	for _, message := range r.Errors {
		log.Error(redact.Printable(message), telemetry.Reported)
	}
	return current
}
