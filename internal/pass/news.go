package pass

import (
	"fmt"
	"strings"
	"time"

	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/rollout"
	"github.com/trueup-gitops/trueup/internal/telemetry"
)

// noteDeploy puts the pass in the set's history. It returns the deploy if that has just become complete.
func (p *pass) noteDeploy() *inventory.Deploy {
	if !p.deploys || p.set.Settings.DryRun {
		return nil
	}
	deploy := inventory.Deploy{Revision: p.snap.Revision, Result: inventory.Complete, Objects: map[string]int{}}
	deploy.Time = time.Now().UTC().Truncate(time.Second)
	counts := map[report.Action]int{}
	for _, entry := range p.pruned {
		counts[entry.Action]++
	}
	for _, it := range list.Where(p.items, (*item).IsDeployment) {
		counts[it.Action()]++
	}
	for action, count := range counts {
		if action.Applies() || action == report.Deleted {
			deploy.Objects[string(action)] = count
		}
	}
	switch {
	case counts[report.Failed] > 0 || (p.board.GateFailed() && p.board.RollsOut()):
		deploy.Result = inventory.Failed
	case counts[report.Paused] > 0 || p.board.Progress().Status != rollout.Complete:
		deploy.Result = inventory.Waiting
	}
	if deploy, news := p.set.Inventory.NoteDeploy(deploy); news && deploy.Result == inventory.Complete {
		return &deploy
	}
	return nil
}

// announce tells of a deploy, and of errors as they come and go.
func (r *Runner) announce(result Result) {
	s := r.set
	if deploy := result.deployed; deploy != nil {
		s.Tell(telemetry.Event{Reason: "Deployed", Message: fmt.Sprintf("deployed %s: %s", deploy.Revision, deploy.Summary())})
	}
	failure := failureOf(result.Report)
	switch {
	case failure == r.failure && result.refused == r.refused, failure == "" && result.Report.Waiting != "":
		return
	case failure == "" && result.deployed == nil:
		s.Tell(telemetry.Event{Reason: "Recovered", Message: "the errors have ended", Audience: telemetry.Team})
	case failure == "":
	case !s.Engine.Cluster.Discovered(): // An Event would not arrive either.
		s.Tell(telemetry.Event{Reason: "PassFailed", Warning: true, Message: "failed: " + failure, Audience: telemetry.Team})
	case result.refused != "":
		message := fmt.Sprintf("refused %s, and wrote none of it: %s", result.refused, failure)
		s.Tell(telemetry.Event{Reason: "RevisionRefused", Warning: true, Message: message})
	case s.Deploys() && result.Report.Revision != "":
		s.Tell(telemetry.Event{Reason: "PassFailed", Warning: true, Message: fmt.Sprintf("failed at %s: %s", result.Report.Revision, failure)})
	default:
		s.Tell(telemetry.Event{Reason: "PassFailed", Warning: true, Message: "failed: " + failure, Audience: telemetry.Team})
	}
	r.failure = failure
	r.refused = result.refused
}

// failureOf says where a report's errors are. It leaves out their messages, which may quote a value.
func failureOf(r report.Report) string {
	var places []string
	ofObjects := map[string]bool{}
	for _, entry := range list.Where(r.Entries, func(entry report.Entry) bool { return entry.Action == report.Failed }) {
		ofObjects[entry.Failure()] = true
		places = append(places, entry.String())
	}
	for _, message := range list.Where(r.Errors, func(message string) bool { return !ofObjects[message] }) {
		place, _, _ := strings.Cut(message, ": ")
		places = append(places, place)
	}
	if len(places) == 0 {
		return ""
	}
	return object.Few(places) + "; the log says why"
}
