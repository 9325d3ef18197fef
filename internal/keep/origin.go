package keep

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"
	"slices"

	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/yamledit"
)

// This file keeps an edit from cutting a field off from what makes it: a variable, or a generator of Kustomize.

var (
	variable    = regexp.MustCompile(`\$\{[^}]*\}`)
	errVariable = errors.New("change its value")
)

// checkOrigin refuses a change that a patch could make only by hiding what makes the field.
func (k *keeper) checkOrigin(c change) (fault error) {
	if c.set.Path == "" || c.set.IsChart {
		return nil
	}
	if k.index.generatorOf(c.set.Path, c.manifest.ID) != "" {
		return errors.New("it comes from a generator of Kustomize; change the generator's input")
	}
	text, _ := k.draft.read(c.manifest.File()) // The attempt to change that file says why it cannot be read.
	rendered := c.manifest.Object().Object
	_, _ = yamledit.Rewrite(text, c.isOrigin, func(written map[string]any) {
		for _, edit := range c.edits {
			was, _ := field.Get(written, edit.Path)
			is, _ := field.Get(rendered, edit.Path)
			if !edit.IsOrder && len(substituted(object.JSON(was), object.JSON(is))) > 0 {
				fault = fmt.Errorf("%s has a variable at %s; %w", c.manifest.File(), edit.Path, errVariable)
			}
		}
	})
	return fault
}

// checkVariablesStay refuses an attempt that writes over a variable, as in a patch or among images.
func (k *keeper) checkVariablesStay(m *object.Manifest, a attempt) error {
	before, _ := k.draft.read(a.file) // The attempt has read it.
	for _, name := range substituted(before, object.JSON(m.Object().Object)) {
		if bytes.Count(a.text, name) < bytes.Count(before, name) {
			return fmt.Errorf("%s has a variable there; %w", a.file, errVariable)
		}
	}
	return nil
}

// substituted returns what looks like a variable in a text, and is not in its rendering. A script may have the like.
func substituted(text, rendering []byte) [][]byte {
	return slices.DeleteFunc(variable.FindAll(text, -1), func(name []byte) bool { return bytes.Contains(rendering, name) })
}

// withSourceNames has the edits name generated objects as their generators do, so that Kustomize goes on adding the hash.
func (k *keeper) withSourceNames(set *Set, edits []Edit) []Edit {
	names := map[string]string{}
	for _, o := range set.Objects {
		if name := k.index.generatorOf(set.Path, o.Manifest.ID); name != "" {
			if _, hasHash := object.Stem(o.Manifest.ID); hasHash {
				names[o.Manifest.Name] = name
			}
		}
	}
	edits = slices.Clone(edits)
	for i := range edits {
		edits[i].Value = renamed(edits[i].Value, names)
	}
	return edits
}

func renamed(value any, names map[string]string) any {
	switch value := value.(type) {
	case map[string]any:
		fields := make(map[string]any, len(value))
		for key, child := range value {
			fields[key] = renamed(child, names)
		}
		return fields
	case []any:
		items := make([]any, len(value))
		for i, item := range value {
			items[i] = renamed(item, names)
		}
		return items
	case string:
		if name, isGenerated := names[value]; isGenerated {
			return name
		}
	}
	return value
}
