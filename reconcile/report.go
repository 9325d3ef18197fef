package reconcile

import (
	"encoding/json"
	"time"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/report"
)

// Report is what one pass did to one set, or in a dry run would do. Its JSON is trueup's output.
type Report struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Name       string `json:"name"`
	Revision   string `json:"revision"`
	DryRun     bool   `json:"dryRun"`
	// Commit is that of a checkout, whose revision is a digest of its files.
	Commit string `json:"commit,omitempty"`
	// Chart and ChartVersion are set for a chart, and FormerChartVersion if it is known which version was deployed.
	Chart              string `json:"chart,omitempty"`
	ChartVersion       string `json:"chartVersion,omitempty"`
	FormerChartVersion string `json:"formerChartVersion,omitempty"`
	// Summary counts every object.
	Summary map[Action]int `json:"summary"`
	// Objects leaves out the unchanged objects about which there is nothing to say.
	Objects []Object `json:"objects"`
	// Errors includes one for each failed object.
	Errors   []string `json:"errors"`
	Warnings []string `json:"warnings,omitempty"`
	// Unverified says why values could not be compared, so that drift is judged by ownership alone.
	Unverified string `json:"unverified,omitempty"`
	// Unguarded says why nothing in the set is corrected for now.
	Unguarded string `json:"unguarded,omitempty"`
	// Waiting says what a daemon's rollout waits for, or which revision a pin holds back.
	Waiting string `json:"waiting,omitempty"`
	// Abandoned is set for a set that has left the sets file. Its objects stay, and are not guarded.
	Abandoned bool `json:"abandoned,omitempty"`
	// Pin is nil unless the set is rolled back or frozen.
	Pin *Pin `json:"pin,omitempty"`
}

// Pin says how a set is pinned. If it is both rolled back and frozen, the author and the reason are the rollback's.
type Pin struct {
	// RolledBackTo is "" for a set that is only frozen.
	RolledBackTo string    `json:"rolledBackTo,omitempty"`
	Frozen       bool      `json:"frozen,omitempty"`
	Until        time.Time `json:"until,omitzero"`
	Since        time.Time `json:"since"`
	By           string    `json:"by,omitempty"`
	Reason       string    `json:"reason,omitempty"`
	// Holds is the revision that waits, or "".
	Holds string `json:"holds,omitempty"`
	// Failure says why the rollback cannot be deployed, or is "".
	Failure string `json:"failure,omitempty"`
}

// Object is one entry of a Report.
type Object struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	Namespace  string `json:"namespace,omitempty"`
	Name       string `json:"name"`
	Action     Action `json:"action"`
	Cause      Cause  `json:"cause,omitempty"`
	Reason     string `json:"reason,omitempty"`
	// Wave is that of a deployment, if the source has waves or hooks, and Hook the events that a hook is for.
	Wave *int   `json:"wave,omitempty"`
	Hook string `json:"hook,omitempty"`
	// Health begins with "not ready: " or "unknown: ", and says why. Only Reconciler.Reports has it.
	Health string `json:"health,omitempty"`
	// Origin is the file and line of the manifest.
	Origin string        `json:"origin,omitempty"`
	Fields []drift.Field `json:"fields,omitempty"`
	// Manager is whom the object is applied as. A field of another manager is somebody's edit.
	Manager string `json:"manager,omitempty"`
	// User is the person who last wrote the object, where the admission policy is installed and that write is the edit.
	User string `json:"user,omitempty"`
	// Replaces names the generated object that a new one takes the place of, and Changes is how their data differs.
	Replaces string        `json:"replaces,omitempty"`
	Changes  []drift.Field `json:"changes,omitempty"`
	// Manifest is that of an object that is created, unless it is sensitive or mostly long strings. The JSON report has it as Fields.
	Manifest json.RawMessage `json:"-"`
	// RestorePatch is a JSON patch that puts a reverted edit back. A Secret has none.
	RestorePatch  json.RawMessage `json:"restorePatch,omitempty"`
	OtherManagers []drift.Manager `json:"otherManagers,omitempty"`
	// Ignored lists the paths at which the source's value was not applied, because of an ignore rule.
	Ignored  []string `json:"ignored,omitempty"`
	Warnings []string `json:"warnings,omitempty"`
}

// Action is what happened to an object.
type Action string

// The actions.
const (
	Created    Action = "created"
	Configured Action = "configured"
	Recreated  Action = "recreated"
	Deleted    Action = "deleted"
	Unchanged  Action = "unchanged"
	Skipped    Action = "skipped"
	Drifted    Action = "drifted"
	Paused     Action = "paused"
	Failed     Action = "failed"
)

// Cause is why an object differed.
type Cause string

// The causes.
const (
	CauseSource Cause = "source"
	CauseDrift  Cause = "drift"
)

// Differs reports whether the cluster differs from the source and was left so.
func (r Report) Differs() bool {
	return r.Summary[Drifted]+r.Summary[Paused] > 0 || (r.Pin != nil && r.Pin.Holds != "") || (r.DryRun && r.hasWrites())
}

func (r Report) hasWrites() bool {
	return r.Summary[Created]+r.Summary[Configured]+r.Summary[Recreated]+r.Summary[Deleted] > 0
}

// publish returns the public form of a report.
func (o Options) publish(r report.Report) Report {
	public := Report{
		APIVersion: object.APIVersion, Kind: "Report", Name: r.Name, Revision: r.Revision, DryRun: r.DryRun,
		Commit: r.Commit, Chart: r.Chart.Name, ChartVersion: r.Chart.Version, FormerChartVersion: r.Chart.FormerVersion,
		Summary: make(map[Action]int, len(r.Summary)), Objects: make([]Object, len(r.Entries)),
		Errors: append([]string{}, r.Errors...), Warnings: r.Warnings,
		Unverified: r.Unverified, Unguarded: r.Unguarded, Waiting: r.Waiting, Abandoned: r.Abandoned,
	}
	if r.Pin.IsSet() {
		public.Pin = new(Pin(r.Pin.Summary()))
	}
	if r.Pin.Holds != "" && r.Waiting == "" {
		public.Waiting = r.Pin.Holds + " waits, as " + r.Pin.Why
	}
	for action, count := range r.Summary {
		public.Summary[Action(action)] = count
	}
	for i, e := range r.Entries {
		if o.OmitCreatedContent && !r.DryRun && e.Action == report.Created {
			e.DropContent()
		}
		public.Objects[i] = Object{
			APIVersion: e.GroupKind().WithVersion(e.Version).GroupVersion().String(), Kind: e.Kind, Namespace: e.Namespace, Name: e.Name,
			Action: Action(e.Action), Cause: Cause(e.Cause), Reason: e.Reason, Wave: e.Wave, Hook: e.Hook, Health: e.Health, Origin: e.Origin,
			Fields: e.AllFields(), Manager: e.Manager, User: e.User, Replaces: e.Replaces, Changes: e.Changes,
			Manifest: e.Manifest, RestorePatch: e.RestorePatch, OtherManagers: e.OtherManagers, Ignored: e.Ignored, Warnings: e.Warnings,
		}
	}
	return public
}
