package proposal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"

	gitconfig "github.com/go-git/go-git/v5/config"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/flux"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/tree"
)

// include is one entry of a GitRepository's spec.include.
type include struct {
	source   object.ID
	from, to string
}

func includesOf(source *unstructured.Unstructured) (all []include) {
	entries, _, _ := unstructured.NestedSlice(source.Object, "spec", "include")
	for _, entry := range entries {
		fields, _ := entry.(map[string]any)
		u := &unstructured.Unstructured{Object: fields}
		name := object.StringAt(u, "repository", "name")
		within := func(key, byDefault string) string {
			return path.Join(".", path.Clean("/"+cmp.Or(object.StringAt(u, key), byDefault)))
		}
		all = append(all, include{source: sourceID(gitRepository, source.GetNamespace(), name), from: within("fromPath", "."), to: within("toPath", name)})
	}
	return all
}

// withIncluded returns a source and then all that it would include, however indirectly.
func (all *folders) withIncluded(ctx context.Context, id object.ID) []object.ID {
	ids := []object.ID{id}
	for i := 0; i < len(ids); i++ {
		source, _, _ := all.preview.after(ctx, ids[i]) // A set that needs the source's content reports any error.
		if source == nil {
			continue
		}
		for _, included := range includesOf(source) {
			if !slices.Contains(ids[1:], included.source) {
				ids = append(ids, included.source)
			}
		}
	}
	return ids
}

// shape makes of a download what source-controller puts in the source's artifact. content returns that of another source.
func (f *folder) shape(source *unstructured.Unstructured, content func(object.ID) (*folder, error)) error {
	if object.StringAt(source, "spec", "layerSelector", "operation") == "copy" {
		return nil
	}
	if source.GetKind() == gitRepository {
		sparse, _, _ := unstructured.NestedStringSlice(source.Object, "spec", "sparseCheckout")
		if err := errors.Join(f.followSubmodules(object.BoolAt(source, "spec", "recurseSubmodules")), flux.CheckOutSparsely(f.dir, sparse)); err != nil {
			return err
		}
	}
	for _, included := range includesOf(source) {
		other, err := content(included.source)
		if err == nil {
			err = f.copyFrom(other, included)
		}
		if err != nil {
			return fmt.Errorf("spec.include of %s: %w", object.IDOf(source), err)
		}
	}
	return flux.DropIgnored(f.dir, object.StringAt(source, "spec", "ignore"))
}

// followSubmodules empties the submodules that Flux does not fetch, and notes one that it does and the folder lacks.
func (f *folder) followSubmodules(fetched bool) error {
	root, err := os.OpenRoot(f.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	modules := gitconfig.NewModules()
	if text, err := root.ReadFile(".gitmodules"); err != nil || modules.Unmarshal(text) != nil {
		return nil // Without a list that can be read, Git knows of none.
	}
	for _, module := range modules.Submodules {
		entries, _ := fs.ReadDir(root.FS(), path.Clean(module.Path)) // It may be absent.
		switch {
		case !fetched:
			err = errors.Join(err, root.RemoveAll(module.Path))
		case len(entries) == 0 || entries[0].Name() == tree.Unfetched:
			f.lacks = "the submodule " + module.Path + " is not checked out"
		}
	}
	return err
}

// copyFrom puts a file or folder of another source in place.
func (f *folder) copyFrom(other *folder, included include) error {
	other.Lock()
	defer other.Unlock()
	f.lacks = cmp.Or(f.lacks, other.lacks)
	root, err := os.OpenRoot(f.dir)
	if err != nil {
		return err
	}
	defer root.Close()
	files := os.DirFS(other.dir)
	if _, err := fs.Stat(files, included.from); err != nil {
		return other.blame(fmt.Errorf("%s has no %s", included.source, included.from))
	}
	if entries, _ := fs.ReadDir(root.FS(), included.to); len(entries) > 0 {
		return fmt.Errorf("%s has files of its own, which the preview does not support", included.to)
	}
	return fs.WalkDir(files, included.from, func(name string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.Type().IsRegular() {
			return err
		}
		within, _ := filepath.Rel(included.from, name) // The walk began there.
		to := filepath.Join(included.to, within)
		text, err := fs.ReadFile(files, name)
		if err != nil {
			return err
		}
		return errors.Join(root.MkdirAll(filepath.Dir(to), 0o700), root.WriteFile(to, text, 0o600))
	})
}
