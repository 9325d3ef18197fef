package keep

import (
	"errors"
	"fmt"
	"iter"
	"maps"
	"path"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/yamledit"
)

// change is what one object's manifest is to gain.
type change struct {
	set      *Set
	manifest *object.Manifest
	// apply makes it, in the manifest or in the text that this came from. edits is nil for a carrier's new patch.
	apply func(content map[string]any)
	edits []Edit
}

func (c change) result() map[string]any {
	content := c.manifest.Object().Object
	c.apply(content)
	return content
}

// isOrigin reports whether the manifest begins at this line of its file.
func (c change) isOrigin(line int, _ map[string]any) bool {
	return c.manifest.Origin == fmt.Sprint(c.manifest.File(), ":", line)
}

// attempt is one way to make a change.
type attempt struct {
	file string
	text []byte
	// carriers has what each Kustomization or HelmRelease is to become that gets a patch.
	carriers map[object.ID]map[string]any
}

// maxNesting bounds how far up a tree of Kustomizations a patch may go.
const maxNesting = 3

// attempts yields the ways to make a change, the smallest first. It yields at least one way or error.
func (k *keeper) attempts(c change, nesting int) iter.Seq2[attempt, error] {
	return func(yield func(attempt, error) bool) {
		if !k.inFiles(c, yield) || c.set.Carrier == (object.ID{}) || nesting == maxNesting {
			return
		}
		// The carrier belongs to this cluster alone, where the files may not.
		parent, carrier := find(k.sets, "", c.set.Carrier)
		if carrier == nil {
			if c.set.IsChart || k.index.otherUserOf(c.set.Path) != "" {
				yield(attempt{}, fmt.Errorf("the edit belongs in %s, so give --flux-kustomization the Kustomization that deploys that", c.set.Carrier))
			}
			return
		}
		for _, extend := range extensionsFor(c, c.manifest.Name) {
			patched := change{set: parent, manifest: carrier.Manifest, apply: func(content map[string]any) { extend(kustomizationIn(content, c.set.Carrier)) }}
			for a, err := range k.attempts(patched, nesting+1) {
				a.carriers = maps.Collect(maps.All(a.carriers))
				a.carriers[carrier.Manifest.ID] = patched.result()
				if !yield(a, err) {
					return
				}
			}
		}
	}
}

// kustomizationIn returns the part of a carrier that takes images and patches.
func kustomizationIn(content map[string]any, carrier object.ID) map[string]any {
	spec, isMap := content["spec"].(map[string]any)
	if !isMap {
		spec = map[string]any{}
		content["spec"] = spec
	}
	if carrier.GroupKind() != object.HelmRelease {
		return spec
	}
	renderers, _ := spec["postRenderers"].([]any)
	if len(renderers) > 0 {
		last, _ := field.Get(renderers[len(renderers)-1], field.Named("kustomize"))
		if kustomize, isMap := last.(map[string]any); isMap {
			return kustomize
		}
	}
	kustomize := map[string]any{}
	spec["postRenderers"] = append(renderers, map[string]any{"kustomize": kustomize})
	return kustomize
}

// inFiles yields the ways to make a change in the set's own folder, and reports whether more are wanted.
func (k *keeper) inFiles(c change, yield func(attempt, error) bool) bool {
	switch {
	case c.set.IsChart:
		return yield(attempt{}, errors.New("it comes from a chart, and keep does not guess which value makes a field; change the chart's values"))
	case c.set.Path == "":
		return yield(attempt{}, errors.New("it comes from another source than this checkout"))
	}
	if other := k.index.otherUserOf(c.set.Path); other != "" && c.set.Carrier != (object.ID{}) {
		return yield(attempt{}, fmt.Errorf("the folder %s is deployed by several Kustomizations, in %s", c.set.Path, other))
	}
	file := c.manifest.File()
	overlay := k.index.overlayOf(c.set.Path, file)
	if overlay == nil {
		if other := k.index.otherUserOfPlain(c.set.Path, file); other != "" {
			return yield(attempt{}, fmt.Errorf("%s is also part of %s, which would change too; if that is wanted, edit it yourself", file, other))
		}
		return yield(k.inPlace(c, file))
	}
	if other := k.index.foreignUserOf(overlay, overlay.file); other != "" {
		return yield(attempt{}, fmt.Errorf("%s is a base of %s, which would change too; deploy this set from an overlay of its own", overlay.file, other))
	}
	isOwn := func(file string) bool {
		return within(path.Dir(overlay.file), file) && k.index.foreignUserOf(overlay, file) == ""
	}
	for _, patch := range list.Where(overlay.patches, isOwn) {
		for _, name := range k.index.formerNames(c.set.Path, c.manifest.Name) {
			if a, err := k.inPatch(c, patch, name); err == nil && !yield(a, nil) {
				return false
			}
		}
	}
	if isOwn(file) && file != overlay.file && !yield(k.inPlace(c, file)) {
		return false
	}
	name := strings.TrimSuffix(strings.TrimPrefix(c.manifest.Name, overlay.prefix), overlay.suffix)
	for _, extend := range slices.Concat(replicasFor(c, name), extensionsFor(c, name)) {
		if !yield(k.rewrite(overlay.file, func(int, map[string]any) bool { return true }, extend)) {
			return false
		}
	}
	return true
}

// inPlace changes the manifest where it is written.
func (k *keeper) inPlace(c change, file string) (attempt, error) {
	return k.rewrite(file, c.isOrigin, c.apply)
}

// inPatch changes a patch of the overlay that has this name, and sets some of the fields already.
func (k *keeper) inPatch(c change, file, name string) (attempt, error) {
	return k.rewrite(file, func(_ int, patch map[string]any) bool {
		u := &unstructured.Unstructured{Object: patch}
		has := func(edit Edit) bool { return field.Has(patch, edit.Path) }
		return u.GetKind() == c.manifest.Kind && u.GetName() == name && slices.ContainsFunc(c.edits, has)
	}, c.applyToPatch)
}

func (k *keeper) rewrite(file string, pick func(int, map[string]any) bool, apply func(map[string]any)) (attempt, error) {
	isEncrypted := false
	text, err := k.draft.read(file)
	if err == nil {
		text, err = yamledit.Rewrite(text, pick, func(content map[string]any) {
			isEncrypted = content["sops"] != nil
			apply(content)
		})
	}
	if isEncrypted {
		return attempt{}, errors.New(file + " is encrypted; change it with sops")
	}
	if err != nil {
		return attempt{}, fmt.Errorf("%s: %w", file, err)
	}
	return attempt{file: file, text: text}, nil
}
