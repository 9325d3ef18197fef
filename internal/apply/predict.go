package apply

import (
	"context"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/apierror"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

// prediction is the object as the plan would leave it.
type prediction struct {
	object *unstructured.Unstructured
	owners ownership.Owners
	// handover is the managedFields to write before the apply, or nil.
	handover ownership.Owners
	// onlyMigrates is set if that moves no field.
	onlyMigrates bool
	// patch is set if no apply gives the object. It is then written in place of the handover and the apply.
	patch []patchOperation
}

// predictApply finds the writes that the server accepts: a plain apply if that leaves nothing to take back, else a
// takeover and then the apply.
func (w *planning) predictApply(ctx context.Context, payload *unstructured.Unstructured) (*prediction, error) {
	applied, err := w.dryRun(ctx, payload)
	if err != nil && !isRefusal(err) {
		return nil, err
	}
	w.collides = w.collides || err != nil
	_, takeable := w.takeover.Apply(w.owners)
	if err == nil {
		owners, err := ownership.Of(applied)
		if err != nil {
			return nil, err
		}
		if _, remaining := w.takeover.Apply(owners); remaining.Empty() || takeable.Empty() {
			return &prediction{object: applied, owners: owners}, nil
		}
	}
	if !takeable.Empty() {
		var outcome *prediction
		if outcome, err = w.takeOver(ctx, payload, w.takeover); err == nil {
			return outcome, nil
		}
	}
	if !isRefusal(err) || isImmutable(err) {
		return nil, err
	}
	return w.resolveCollision(ctx, payload, err)
}

// takeOver simulates the takeover, and leaves with their owners the fields whose removal is refused as immutable.
func (w *planning) takeOver(ctx context.Context, payload *unstructured.Unstructured, takeover ownership.Takeover) (*prediction, error) {
	outcome, err := w.simulate(ctx, payload, takeover)
	if !isImmutable(err) {
		return outcome, err
	}
	// The refusal may name no more than "spec". So leave every field that would go, then try them one at a time.
	_, moved := takeover.Apply(w.owners)
	var left []field.Path
	for _, path := range field.Paths(moved) {
		if !field.Has(payload.Object, path) && (len(path) == 1 || field.Has(payload.Object, path[:len(path)-1]) || !moved.Has(path[:len(path)-1])) {
			left = append(left, path)
		}
	}
	try := func(left []field.Path) (*prediction, error) {
		narrowed := takeover
		narrowed.Leave = slices.Concat(takeover.Leave, left)
		return w.simulate(ctx, payload, narrowed)
	}
	if outcome, err = try(left); err != nil {
		return nil, err
	}
	// One field may be removable only after another, such as a volume after its mount.
	for progress := true; progress; {
		progress = false
		for i := 0; i < len(left); i++ {
			fewer := slices.Delete(slices.Clone(left), i, i+1)
			if better, err := try(fewer); err == nil {
				outcome, left, progress = better, fewer, true
				i--
			} else if !isRefusal(err) {
				return nil, err
			}
		}
	}
	return outcome, nil
}

// resolveCollision handles a manifest that is refused because of a field that it does not have. A default that
// nobody owns is removed. A manager's field is not, but the error names the manager.
func (w *planning) resolveCollision(ctx context.Context, payload *unstructured.Unstructured, refusal error) (*prediction, error) {
	for _, claim := range w.unownedNear(payload, refusal) {
		takeover := w.takeover
		takeover.Claim = slices.Concat(takeover.Claim, claim)
		if outcome, err := w.takeOver(ctx, payload, takeover); !isRefusal(err) {
			return outcome, err
		}
	}
	var rivals []string
	for _, owner := range w.owners {
		if owner.Subresource == "" && !w.Rules.IsOwn(owner) && !w.takeover.Rules.Overrides(owner) && !slices.Contains(rivals, owner.Manager) {
			rivals = append(rivals, owner.Manager)
		}
	}
	suspects := slices.Collect(slices.Chunk(rivals, 1))
	if len(rivals) > 1 {
		suspects = append(suspects, rivals)
	}
	for _, names := range suspects {
		takeover := w.takeover
		takeover.Rules = takeover.Rules.With(names...)
		if outcome, err := w.takeOver(ctx, payload, takeover); err == nil {
			return nil, &collisionError{managers: names, outcome: outcome, refusal: refusal}
		}
	}
	return nil, refusal
}

// unownedNear lists sets of fields without an owner whose removal might end the refusal: first those that it
// names, then each of their siblings.
func (w *planning) unownedNear(payload *unstructured.Unstructured, refusal error) [][]field.Path {
	removable := func(path field.Path) bool {
		return len(path) > 1 && *path[0].FieldName != "metadata" && !field.Has(payload.Object, path) && len(w.owners.At(path)) == 0
	}
	var named []field.Path
	var siblings [][]field.Path
	for _, printed := range apierror.Of(refusal).Fields {
		for _, path := range w.inLive(printed) {
			if removable(path) {
				named = append(named, path)
			}
		}
		for _, parent := range w.inLive(printed[:strings.LastIndex(printed, ".")]) {
			value, _ := field.Get(w.Live.Object, parent)
			fields, _ := value.(map[string]any)
			for _, name := range slices.Sorted(maps.Keys(fields)) {
				if path := field.Child(parent, field.Named(name)[0]); removable(path) {
					siblings = append(siblings, []field.Path{path})
				}
			}
		}
	}
	if len(named) == 0 {
		return siblings
	}
	return append([][]field.Path{named}, siblings...)
}

func (w *planning) inLive(printed string) []field.Path {
	pattern, err := field.ParsePattern(printed)
	if err != nil {
		return nil
	}
	return pattern.Resolve(w.Live.Object, w.owners.Fields())
}
