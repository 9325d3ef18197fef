package apply

import (
	"reflect"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

// Estimate stands in for a plan while the server cannot validate the object yet. It cannot be executed.
func (p *Planner) Estimate(request Request) (*Plan, error) {
	w, err := p.describe(request)
	if err != nil {
		return nil, err
	}
	w.plan.Action = Create
	if request.Live == nil {
		return w.plan, w.seal(w.source)
	}
	payload := w.prepare()
	after, _ := w.takeover.Apply(w.owners)
	w.plan.Action, w.plan.Others = Update, after.Others(p.Rules.Self)
	if request.Anew {
		w.plan.Action = Recreate
	}
	w.plan.Changes = w.compareLocally(payload, func(path field.Path) bool {
		owners := after.At(path)
		return len(owners) == 1 && owners[0].Is(p.Rules.Self)
	})
	return w.plan, w.checkConflicts(payload, w.plan.Changes)
}

// compareLocally lists the changes without a dry-run. goes says whether a field that payload lacks is removed.
func (w *planning) compareLocally(payload *unstructured.Unstructured, goes func(field.Path) bool) []Change {
	var changes []Change
	for _, difference := range field.Diff(body(w.Live), body(payload), w.owners.Fields()) {
		if removed := difference.Op == field.OpRemove; (removed && goes(difference.Path)) || (!removed && !explained(difference.After, difference.Before)) {
			changes = append(changes, attribute(difference, w.owners, w.Rules.Self))
		}
	}
	return changes
}

// PlanOwnership plans for an object whose manifest is unknown. Its changes are the fields that overridden managers
// own, and those of had, which the applying manager once owned, that it has lost. The plan is good only for HandOver.
func (p *Planner) PlanOwnership(request Request, had []field.Path) (plan *Plan, has []field.Path, err error) {
	if request.Live == nil {
		return &Plan{Action: Create}, had, nil
	}
	w, err := p.begin(request)
	if err != nil {
		return nil, nil, err
	}
	w.prepare()
	w.takeover.Leave = w.plan.ignored
	handover, moved := w.takeover.Apply(w.owners)
	w.plan.Others = handover.Others(p.Rules.Self)
	if !moved.Empty() {
		w.plan.handover = handover
	}
	own := w.owners.AppliedBy(p.Rules.Self)
	suspect := moved.Leaves()
	for _, path := range had {
		if !own.Has(path) && !w.plan.ignores(path) {
			suspect.Insert(path)
		}
	}
	for _, path := range slices.DeleteFunc(field.Paths(suspect), ownership.NeverDrift) {
		change := field.Change{Path: path, Op: field.OpAdd}
		if value, ok := field.Get(request.Live.Object, path); ok {
			change.Op, change.Before = field.OpReplace, value
		}
		w.plan.Action, w.plan.Changes = Update, append(w.plan.Changes, attribute(change, w.owners, p.Rules.Self))
	}
	if w.plan.TakesOver() && len(w.plan.Changes) > 0 && w.contact() == recordLost {
		return nil, nil, w.wouldLose(recordLost, "any of those of "+w.plan.Changes[0].Manager)
	}
	return w.plan, field.Paths(own.Leaves()), nil
}

// Creation returns a function that lists the fields which a plan to create adds. The list is long, so it is made
// only when needed. The function holds no copy of the manifest, unless the plan has dropped some field.
func (p *Plan) Creation() func() []Change {
	manifest, labels := p.request.Manifest, p.labels
	content := p.source.Thaw // It is empty if the principal is to create the object.
	if p.source.Size() > 0 && reflect.DeepEqual(content(), labelled(manifest, labels).Object) {
		content = func() map[string]any { return labelled(manifest, labels).Object }
	}
	return func() []Change { return additions(&unstructured.Unstructured{Object: content()}) }
}

func additions(source *unstructured.Unstructured) []Change {
	var changes []Change
	for _, difference := range field.Diff(nil, body(source), nil) {
		changes = append(changes, Change{Change: difference})
	}
	return changes
}

// Deletion lists the fields that go with the object.
func Deletion(live *unstructured.Unstructured, self string) []Change {
	owners, _ := ownership.Of(live) // Unreadable managedFields cost only the attribution.
	var changes []Change
	for _, difference := range field.Diff(body(live), nil, owners.Fields()) {
		changes = append(changes, attribute(difference, owners, self))
	}
	return changes
}

// body is the object's content without its identity.
func body(u *unstructured.Unstructured) map[string]any {
	content := field.Content(u.Object)
	delete(content, "apiVersion")
	delete(content, "kind")
	metadata, _ := content["metadata"].(map[string]any)
	delete(metadata, "name")
	delete(metadata, "namespace")
	if len(metadata) == 0 {
		delete(content, "metadata")
	}
	return content
}
