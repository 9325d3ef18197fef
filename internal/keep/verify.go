package keep

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
)

// try takes an attempt into the draft if it does just what is wanted.
func (k *keeper) try(ctx context.Context, e *Edited, group []Edit, a attempt) error {
	if before, _ := k.draft.read(a.file); bytes.Equal(before, a.text) { // The attempt has read it.
		return errors.New(a.file + " has no place for it")
	}
	if err := k.checkVariablesStay(e.found.Manifest, a); err != nil {
		return err
	}
	next := k.draft.with(a.file, a.text)
	sets, err := k.Render(ctx, next, func(set string) bool { return set == e.Set })
	if err != nil {
		return err
	}
	for _, before := range k.sets {
		// The checkout can change such a set only through its carrier, which is compared.
		if before.Path == "" && before.Name != e.Set && (before.IsChart || before.Carrier == object.ID{}) {
			sets = append(slices.DeleteFunc(sets, func(set *Set) bool { return set.Name == before.Name }), before)
		}
	}
	if err := k.checkNothingElseMoves(sets, a.carriers); err != nil {
		return fmt.Errorf("a change of %s would %w", a.file, err)
	}
	if _, o := find(sets, e.Set, e.ID); !e.hasAll(o.Manifest, group) {
		return fmt.Errorf("a change of %s does not reach %s, as something later in the rendering sets it", a.file, group[0].Path)
	}
	k.draft, k.sets = next, sets
	return nil
}

// checkNothingElseMoves lets each object gain its own edits, and these carriers a patch.
func (k *keeper) checkNothingElseMoves(sets []*Set, carriers map[object.ID]map[string]any) error {
	for _, before := range k.sets {
		at := slices.IndexFunc(sets, func(set *Set) bool { return set.Name == before.Name })
		switch {
		case at < 0:
			return errors.New("remove the set " + before.Name)
		case sets[at].Fault != nil && before.Fault == nil:
			return fmt.Errorf("break the set %s: %w", before.Name, sets[at].Fault)
		}
		after := map[object.ID]*object.Manifest{}
		for _, o := range sets[at].Objects {
			after[o.Manifest.ID] = o.Manifest
		}
		for _, o := range list.Where(before.Objects, func(o *Object) bool { return o.Manifest.IsLasting() }) {
			was, is := o.Manifest, after[o.Manifest.ID]
			if is == nil {
				return errors.New("also rename or remove " + was.String())
			}
			if was.Digest != is.Digest && !field.Equal(carriers[is.ID], is.Object().Object) && !k.hasOnlyGainedEdits(before.Name, was, is) {
				return errors.New("change more of " + was.String() + " than was edited")
			}
		}
		for _, o := range list.Where(before.Objects, func(o *Object) bool { return !o.Manifest.IsLasting() && !before.IsChart }) {
			if is := after[o.Manifest.ID]; is == nil || is.Digest != o.Manifest.Digest {
				return errors.New("also change " + o.Manifest.String())
			}
		}
		if len(after) > len(before.Objects) {
			return errors.New("add an object to the set " + before.Name)
		}
	}
	return nil
}

func (k *keeper) hasOnlyGainedEdits(set string, was, is *object.Manifest) bool {
	expected, found := was.Object().Object, is.Object().Object
	if at := slices.IndexFunc(k.edited, func(e *Edited) bool { return e.ID == is.ID && e.Set == set }); at >= 0 {
		e := k.edited[at]
		e.apply(expected, list.Where(e.edits, func(edit Edit) bool { return e.hasAll(is, []Edit{edit}) }))
	}
	for _, pointer := range slices.Concat(was.Volatile, is.Volatile) {
		pattern, _ := field.ParsePattern(pointer) // A pattern without steps selects the whole object, which has no copy.
		for _, path := range list.Where(pattern.Resolve(found, nil), func(path field.Path) bool { return len(path) > 0 }) {
			field.Copy(expected, found, path)
		}
	}
	return field.Equal(expected, found)
}
