package keep

import (
	"bytes"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"

	"sigs.k8s.io/kustomize/api/konfig"
	"sigs.k8s.io/yaml"

	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/render"
	"github.com/trueup-gitops/trueup/internal/tree"
)

// index knows who else builds on the files of a checkout, as other clusters may be deployed from it.
type index struct {
	// byDir has the kustomizations.
	byDir map[string]*kustomization
	// byFluxPath has, for a folder, the file of each Flux Kustomization that deploys it.
	byFluxPath map[string][]string
}

// kustomization has its paths from the top of the checkout.
type kustomization struct {
	file           string
	prefix, suffix string
	uses, patches  []string
	// generators has the names of the ConfigMaps and Secrets that it generates.
	generators []string
}

// newIndex passes over what cannot be read, as no build can use that.
func newIndex(files fs.FS) *index {
	x := &index{byDir: map[string]*kustomization{}, byFluxPath: map[string][]string{}}
	_ = fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		isKustomization := slices.Contains(konfig.RecognizedKustomizationFileNames(), path.Base(name))
		if err != nil || entry.IsDir() || (!isKustomization && path.Ext(name) != ".yaml" && path.Ext(name) != ".yml") {
			return nil
		}
		text, _ := render.Options{Files: files}.ReadText(name)
		if isKustomization {
			x.byDir[path.Dir(name)] = readKustomization(files, name, text)
		} else if bytes.Contains(text, []byte(object.Kustomization.Group)) {
			x.noteFluxPaths(name, text)
		}
		return nil
	})
	return x
}

func readKustomization(files fs.FS, name string, text []byte) *kustomization {
	var read struct {
		NamePrefix, NameSuffix                              string
		Resources, Bases, Components, PatchesStrategicMerge []string
		Patches                                             []struct{ Path string }
		ConfigMapGenerator, SecretGenerator                 []struct{ Name string }
	}
	_ = yaml.Unmarshal(text, &read)
	located := func(names []string) (paths []string) {
		for _, other := range names {
			if resolved, err := tree.Resolve(files, path.Join(path.Dir(name), other)); err == nil && other != "" {
				paths = append(paths, resolved)
			}
		}
		return paths
	}
	k := &kustomization{file: name, prefix: read.NamePrefix, suffix: read.NameSuffix, patches: located(read.PatchesStrategicMerge)}
	for _, patch := range read.Patches {
		k.patches = append(k.patches, located([]string{patch.Path})...)
	}
	for _, generator := range slices.Concat(read.ConfigMapGenerator, read.SecretGenerator) {
		k.generators = append(k.generators, generator.Name)
	}
	k.uses = slices.Concat(located(slices.Concat(read.Resources, read.Bases, read.Components)), k.patches)
	return k
}

func (x *index) noteFluxPaths(name string, text []byte) {
	for part := range bytes.SplitSeq(text, []byte("\n---")) { // A parser would stop at the first document that is broken.
		var read struct {
			APIVersion string
			Spec       struct{ Path string }
		}
		if yaml.Unmarshal(part, &read) == nil && strings.HasPrefix(read.APIVersion, object.Kustomization.Group+"/") && read.Spec.Path != "" {
			dir := render.Options{Path: read.Spec.Path}.Start()
			x.byFluxPath[dir] = append(x.byFluxPath[dir], name)
		}
	}
}

// otherUserOf names the files of the Flux Kustomizations that deploy a folder, if there are several.
func (x *index) otherUserOf(dir string) string {
	if users := x.byFluxPath[dir]; len(users) > 1 {
		return object.Few(slices.Compact(slices.Clone(users)))
	}
	return ""
}

// otherUserOfPlain is for a file that the set in root reads without Kustomize. It names who else reads it, or returns "".
// A kustomization above root is only another way to deploy that folder.
func (x *index) otherUserOfPlain(root, file string) string {
	for _, dir := range slices.Sorted(maps.Keys(x.byDir)) {
		if !within(dir, root) && x.reach(x.byDir[dir], map[string]bool{})[file] {
			return x.byDir[dir].file
		}
	}
	var users []string
	for _, dir := range slices.Sorted(maps.Keys(x.byFluxPath)) {
		if within(dir, file) && x.byDir[dir] == nil {
			users = append(users, x.byFluxPath[dir]...)
		}
	}
	if len(users) > 1 {
		return "the Kustomizations in " + object.Few(slices.Compact(users))
	}
	return ""
}

// builtFrom returns the kustomizations in a folder, and those that they build on.
func (x *index) builtFrom(root string) (found []*kustomization) {
	reached := map[string]bool{}
	for dir, k := range x.byDir {
		if within(root, dir) {
			x.reach(k, reached)
		}
	}
	for _, dir := range slices.Sorted(maps.Keys(x.byDir)) {
		if reached[x.byDir[dir].file] {
			found = append(found, x.byDir[dir])
		}
	}
	return found
}

// formerNames returns the names that an object may have had before a folder's kustomizations renamed it, with its own.
func (x *index) formerNames(root, name string) []string {
	names, renamers := []string{name}, x.builtFrom(root)
	for i := 0; i < len(names); i++ {
		for _, k := range renamers {
			if former := strings.TrimSuffix(strings.TrimPrefix(names[i], k.prefix), k.suffix); !slices.Contains(names, former) {
				names = append(names, former)
			}
		}
	}
	return names
}

// generatorOf returns the name under which a folder's kustomizations generate an object, or "".
func (x *index) generatorOf(root string, id object.ID) string {
	if root == "" || (id.GroupKind() != object.ConfigMap && id.GroupKind() != object.Secret) {
		return ""
	}
	stem, _ := object.Stem(id)
	generating := x.builtFrom(root)
	for _, name := range x.formerNames(root, stem.Name) {
		if slices.ContainsFunc(generating, func(k *kustomization) bool { return slices.Contains(k.generators, name) }) {
			return name
		}
	}
	return ""
}

func within(dir, name string) bool {
	return dir == "." || name == dir || strings.HasPrefix(name, dir+"/")
}

// reach returns the files that a kustomization is built from, with its own.
func (x *index) reach(k *kustomization, reached map[string]bool) map[string]bool {
	reached[k.file] = true
	for _, name := range k.uses {
		if base := x.byDir[name]; base != nil && !reached[base.file] {
			x.reach(base, reached)
		}
		reached[name] = true
	}
	return reached
}

// overlayOf returns the kustomization that a set's folder renders a file by, or nil for a plain file.
func (x *index) overlayOf(root, file string) *kustomization {
	var top []string
	for _, dir := range slices.Sorted(maps.Keys(x.byDir)) {
		if within(root, dir) && !slices.ContainsFunc(top, func(above string) bool { return within(above, dir) }) {
			top = append(top, dir)
		}
	}
	for _, dir := range top {
		if dir == root || x.reach(x.byDir[dir], map[string]bool{})[file] {
			return x.byDir[dir]
		}
	}
	return nil
}

// foreignUserOf returns a kustomization that is built from a file, and is no part of the overlay, or "".
func (x *index) foreignUserOf(overlay *kustomization, file string) string {
	own := x.reach(overlay, map[string]bool{})
	for _, dir := range slices.Sorted(maps.Keys(x.byDir)) {
		if other := x.byDir[dir]; !own[other.file] && x.reach(other, map[string]bool{})[file] {
			return other.file
		}
	}
	return ""
}
