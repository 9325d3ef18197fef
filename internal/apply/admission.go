package apply

import (
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

// UnstableWarning is given for an object on which a webhook does not repeat what it did.
const UnstableWarning = "admission answers differently on update: a mutating webhook is not idempotent; what it did to trueup's last write is kept"

func (p *Plan) warnUnstable(remember bool) {
	if remember {
		p.Memory.Unstable = true
		p.warn(UnstableWarning)
	}
}

// admitted returns the plan's memory, with the fields of source that came back different.
func (p *Plan) admitted(source, result *unstructured.Unstructured, shape *fieldpath.Set) inventory.Admission {
	memory := p.Memory
	for _, change := range alterations(source, result, shape, p.ignored) {
		memory.Fields = append(memory.Fields, inventory.Admitted{
			Path: change.Path.String(), Sent: digestAt(source, change.Path), Returned: digestAt(result, change.Path),
		})
		memory.Mutated = memory.Mutated || !explained(change.Before, change.After)
	}
	return memory
}

// stillAdmitted reports whether what admission once did to the object may be what it wants today.
func (w *planning) stillAdmitted(ctx context.Context) bool {
	return w.Principal != nil || w.Mutators == nil || w.Mutators.Cover(ctx, w.plan.ref, w.source.GetLabels(), w.Live.GetLabels())
}

func alterations(source, result *unstructured.Unstructured, shape *fieldpath.Set, ignored []field.Path) []field.Change {
	return slices.DeleteFunc(field.Diff(field.Content(source.Object), field.Content(result.Object), shape), func(c field.Change) bool {
		return c.Op == field.OpAdd || (c.Op == field.OpRemove && isEmpty(c.Before)) ||
			slices.ContainsFunc(ignored, func(path field.Path) bool { return field.HasPrefix(c.Path, path) })
	})
}

func digestAt(u *unstructured.Unstructured, path field.Path) string {
	if value, ok := field.Get(u.Object, path); ok {
		return object.Digest(value)
	}
	return ""
}

// explained reports whether defaulting and canonical spelling alone turn sent into returned.
func explained(sent, returned any) bool {
	if returned == nil {
		return isEmpty(sent)
	}
	switch sent := sent.(type) {
	case map[string]any:
		fields, ok := returned.(map[string]any)
		for name, value := range sent {
			ok = ok && explained(value, fields[name])
		}
		return ok
	case []any:
		items, _ := returned.([]any)
		return slices.EqualFunc(sent, items, explained)
	}
	if field.Equal(sent, returned) {
		return true
	}
	a, errA := resource.ParseQuantity(fmt.Sprint(sent))
	b, errB := resource.ParseQuantity(fmt.Sprint(returned))
	return errA == nil && errB == nil && a.Equal(b)
}

func isEmpty(value any) bool {
	switch value := value.(type) {
	case map[string]any:
		return len(value) == 0
	case []any:
		return len(value) == 0
	}
	return value == nil || value == "" || value == false || value == int64(0)
}

// classify separates the changes that count from the fields where the dry-run merely fails to repeat what
// admission did before.
func (w *planning) classify(payload *unstructured.Unstructured, outcome *prediction) (changes []Change, unstable []field.Path) {
	for _, change := range w.changes(payload, outcome) {
		if path := w.settledAt(change); path != nil {
			unstable = append(unstable, path)
		} else {
			changes = append(changes, change)
		}
	}
	return changes, unstable
}

// settledAt returns the field, at or above the change, whose live value is admission's answer to the source's.
func (w *planning) settledAt(change Change) field.Path {
	if w.Principal != nil {
		// There is no memory then, but a value that only the principal owns is what came of its own write.
		if !w.isForeseen() && !w.FromEarlier && change.Op != field.OpAdd && w.isPrincipals(change.Path) {
			return change.Path
		}
		return nil
	}
	for _, known := range w.Admitted {
		for n := len(change.Path); n > 0; n-- {
			path := change.Path[:n]
			if known.Path == path.String() && known.Sent == digestAt(w.source, path) && known.Returned == digestAt(w.Live, path) {
				return path
			}
		}
	}
	return nil
}

// preserve sends the live value of each unstable field, so that a write for another reason does not lose it.
// Where admission would change that value again, as by adding a second suffix, the source's value is sent after all.
func (w *planning) preserve(ctx context.Context, payload *unstructured.Unstructured, unstable []field.Path) (*unstructured.Unstructured, *prediction, error) {
	for {
		trial := payload.DeepCopy()
		for _, path := range unstable {
			field.Copy(trial.Object, w.Live.Object, path)
		}
		outcome, err := w.predict(ctx, trial)
		if isRefusal(err) && len(unstable) > 0 {
			unstable = nil
			continue
		}
		if err != nil {
			return nil, nil, err
		}
		tried := len(unstable)
		unstable = slices.DeleteFunc(unstable, func(path field.Path) bool { return digestAt(outcome.object, path) != digestAt(w.Live, path) })
		if len(unstable) == tried {
			return trial, outcome, nil
		}
	}
}

// remember works out what admission did to a write. If a webhook changed a value, one more dry-run tells whether
// it would do so again.
func (p *Planner) remember(ctx context.Context, plan *Plan, result *unstructured.Unstructured) (inventory.Admission, error) {
	if p.Principal != nil {
		return inventory.Admission{}, nil
	}
	source := &unstructured.Unstructured{Object: plan.source.Thaw()}
	owners, err := ownership.Of(result)
	if err != nil {
		return inventory.Admission{}, err
	}
	memory := plan.admitted(source, result, owners.Fields())
	memory.Unstable = false
	if memory.Mutated {
		// The write has succeeded, so a failure here costs only the warning.
		request := Request{Manifest: plan.request.Manifest, Live: result, Ignore: plan.request.Ignore, Admitted: memory.Fields, History: History{Known: true}}
		if again, err := p.Plan(ctx, request); err == nil {
			memory.Unstable = again.Memory.Unstable
		}
	}
	return memory, nil
}
