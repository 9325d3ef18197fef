package pass

import (
	"fmt"
	"slices"
	"strings"

	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/telemetry"
)

// announce tells of a deploy, and of errors as they come and go.
func (r *Runner) announce(result Result) {
	s := r.set
	if deploy := result.deployed; deploy != nil {
		s.Tell(telemetry.Event{Reason: telemetry.Deployed, Message: fmt.Sprintf("deployed %s: %s", deploy.Revision, deploy.Summary())})
	}
	places, failure := failureOf(result)
	switch {
	case places == r.failure && result.refused == r.refused, failure == "" && result.Report.Waiting != "":
		return
	case failure == "" && result.deployed == nil:
		s.Tell(telemetry.Event{Reason: "Recovered", Message: "the errors have ended", Audience: telemetry.Team})
	case failure == "":
	case !s.Cluster.Discovered(): // An Event would not arrive either.
		s.Tell(telemetry.Event{Reason: "PassFailed", Warning: true, Message: "failed: " + failure, Audience: telemetry.Team})
	case result.refused != "":
		refusal := report.Refusal{Revision: result.refused, Authorship: result.refusedBy, Cause: failure}
		s.Tell(telemetry.Event{Reason: telemetry.RevisionRefused, Warning: true, Message: refusal.Message(), Audience: telemetry.Team})
		refusal.Cause = object.Few(result.Report.Causes()) // status and wait have no log to look in.
		s.Tell(telemetry.Event{
			Reason: telemetry.RevisionRefused, Warning: true, Message: refusal.Message(), Annotations: refusal.Annotations(), Audience: telemetry.Cluster,
		})
	case s.Deploys() && result.Report.Revision != "":
		s.Tell(telemetry.Event{Reason: "PassFailed", Warning: true, Message: fmt.Sprintf("failed at %s: %s", result.Report.Revision, failure)})
	default:
		s.Tell(telemetry.Event{Reason: "PassFailed", Warning: true, Message: "failed: " + failure, Audience: telemetry.Team})
	}
	r.failure = places
	r.refused = result.refused
}

// failureOf says where a pass's errors are, and what the team is told of them. Only the errors about readiness are told
// whole, as another may quote a value. Their causes change from try to try, so only the places tell what is news.
func failureOf(result Result) (where, told string) {
	r := result.Report
	var places, others []string
	ofObjects := map[string]bool{}
	for _, entry := range list.Where(r.Entries, func(entry report.Entry) bool { return entry.Action == report.Failed }) {
		ofObjects[entry.Failure()] = true
		others = append(others, entry.String())
	}
	for _, message := range list.Where(r.Errors, func(message string) bool { return !ofObjects[message] }) {
		if place, _, _ := strings.Cut(message, ": "); slices.Contains(result.unready, message) {
			places = append(places, place)
		} else {
			others = append(others, place)
		}
	}
	var parts []string
	if len(result.unready) > 0 {
		parts = append(parts, result.unready[0])
	}
	if len(places) > 1 {
		parts = append(parts, "also "+object.Few(places[1:]))
	}
	if len(others) > 0 {
		parts = append(parts, object.Few(others)+"; the log says why")
	}
	return object.Few(append(places, others...)), strings.Join(parts, "; ")
}
