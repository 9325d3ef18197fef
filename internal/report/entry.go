package report

import (
	"encoding/json"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/secrecy"
)

// Entry is what a report says of one object. reconcile.Object is its public form, and describes the fields.
type Entry struct {
	object.ID
	Version, Origin string
	Action          Action
	Cause           Cause
	Reason, Health  string
	Wave            *int
	Hook            string

	Fields, Changes         []drift.Field
	Manager, User, Replaces string
	Manifest, RestorePatch  json.RawMessage
	OtherManagers           []drift.Manager
	Ignored, Warnings       []string
	// Shareable is the Reason of an object that has failed, without values.
	Shareable string
	// FixMerged is set for a paused object whose edits the source has taken up.
	FixMerged bool

	// creation is nil unless ShowCompactly has left the fields of a new object out of Fields.
	creation *creation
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

// Actions has them all.
var Actions = []Action{Created, Configured, Recreated, Deleted, Unchanged, Skipped, Drifted, Paused, Failed}

// Applies reports whether the action leaves the object written as its manifest says.
func (a Action) Applies() bool { return a == Created || a == Configured || a == Recreated }

// Cause is why an object differed.
type Cause string

// The causes.
const (
	CauseSource Cause = "source"
	CauseDrift  Cause = "drift"
)

// IsWorthListing reports whether there is anything to say of the object.
func (e Entry) IsWorthListing() bool {
	return e.Action != Unchanged || e.Reason != "" || len(e.OtherManagers)+len(e.Ignored)+len(e.Warnings) > 0
}

func (e Entry) losesData() bool {
	isVolume := e.GroupKind() == object.Claim || e.GroupKind() == object.Volume
	return isVolume && e.Hook == "" && (e.Action == Deleted || e.Action == Recreated)
}

// Failure returns the error of an object that has failed.
func (e Entry) Failure() string {
	if e.Origin == "" {
		return fmt.Sprintf("%s: %s", e.ID, e.Reason)
	}
	return fmt.Sprintf("%s: %s: %s", e.Origin, e.ID, e.Reason)
}

// WithoutDifference returns the entry of an object whose difference may be no drift at all.
func (e Entry) WithoutDifference() Entry {
	e.Cause = ""
	e.DropContent()
	e.Manager = ""
	e.User = ""
	e.RestorePatch = nil
	return e
}

// withoutValues returns the entry as /report shows it to anyone who can reach the port.
func (e Entry) withoutValues() Entry {
	e.RestorePatch = nil
	e.Manifest = nil
	e.Changes = nil
	if e.Action == Created || e.Action == Deleted {
		e.DropContent()
	}
	e.listCreation()
	e.Fields = slices.Clone(e.Fields)
	for i := range e.Fields {
		e.Fields[i].Live, e.Fields[i].Desired = nil, nil
	}
	return e
}

// Show fills in what a plan changes.
func (e *Entry) Show(plan *apply.Plan, manifest *object.Manifest, hidden object.Secrecy) {
	e.ShowCompactly(plan, manifest, hidden)
	e.listCreation()
}

// ShowCompactly is Show, but only AllFields has the fields of a new object.
func (e *Entry) ShowCompactly(plan *apply.Plan, manifest *object.Manifest, hidden object.Secrecy) {
	if plan.Action == apply.Create {
		e.creation = &creation{changes: plan.Creation(), manifest: manifest, hidden: hidden}
	} else {
		e.Fields = shownFields(manifest, plan.Changes, hidden)
	}
	e.Manager = plan.Manager
	e.OtherManagers = Managers(plan.Others)
	if !hidden.Sensitive {
		e.RestorePatch = plan.Restore
	}
	if !hidden.Sensitive && plan.Action == apply.Create {
		e.Manifest = shownManifest(manifest)
	}
}

// Fields converts an object's changes, without what is hidden.
func Fields(id object.ID, changes []apply.Change, hidden object.Secrecy) []drift.Field {
	var fields []drift.Field
	for _, change := range changes {
		f := drift.Field{
			Path: secrecy.Path(hidden, change.Path), Change: string(change.Op), Live: change.Before, Desired: change.After,
			Manager: change.Manager, Time: change.Time,
		}
		if !secrecy.ShowsValue(hidden, id, change.Path) {
			f.Live, f.Desired = Masked(f.Live), Masked(f.Desired)
		}
		fields = append(fields, f)
	}
	return fields
}

// Masked returns what stands in for a secret value.
func Masked(value any) any {
	if value == nil {
		return nil
	}
	return redact.Mask
}

// Managers converts the other managers of an object.
func Managers(others []ownership.Other) []drift.Manager {
	var managers []drift.Manager
	for _, other := range others {
		managers = append(managers, drift.Manager(other))
	}
	return managers
}

// ActionOf returns what carrying a plan out does to its object.
func ActionOf(action apply.Action) Action {
	switch action {
	case apply.Create:
		return Created
	case apply.Recreate:
		return Recreated
	}
	return Configured
}

// Follow notes how a generated object's manifest differs from the object that it replaces.
func (e *Entry) Follow(manifest *object.Manifest, former *unstructured.Unstructured, hidden object.Secrecy) {
	data := func(u *unstructured.Unstructured) map[string]any {
		return map[string]any{"data": u.Object["data"], "binaryData": u.Object["binaryData"]}
	}
	var changes []apply.Change
	for _, difference := range field.Diff(data(former), data(manifest.Object()), nil) {
		changes = append(changes, apply.Change{Change: difference})
	}
	e.Replaces = former.GetName()
	e.Changes = Fields(manifest.ID, changes, hidden)
}
