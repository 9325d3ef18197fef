package render

import (
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"slices"

	"github.com/trueup-gitops/trueup/internal/tree"
)

// resolve follows the links in a name, provided that they stay within the source.
func (o Options) resolve(name string) (string, error) {
	name = path.Join(".", name)
	if !filepath.IsLocal(name) {
		return "", fmt.Errorf("the path %s %w", name, tree.ErrOutside)
	}
	resolved, err := tree.Resolve(o.Files, name)
	if errors.Is(err, tree.ErrOutside) {
		return "", fmt.Errorf("the link %s %w", name, err)
	}
	if !errors.Is(err, fs.ErrNotExist) {
		return resolved, err
	}
	if err := o.checkSubmodules(path.Dir(name)); err != nil {
		return "", err
	}
	if _, err := o.lstat(name); err == nil {
		return "", fmt.Errorf("the link %s leads out of the source, or to nothing", name)
	}
	return "", fmt.Errorf("%s: %w", name, fs.ErrNotExist)
}

// ErrUnfetched marks the fault of a submodule, which may pass though the revision stays.
var ErrUnfetched = errors.New("cannot be fetched")

// checkSubmodules fails if dir is in a submodule that could not be fetched.
func (o Options) checkSubmodules(dir string) error {
	for dir = path.Clean(dir); dir != "." && filepath.IsLocal(dir); dir = path.Dir(dir) {
		note, err := tree.Resolve(o.Files, path.Join(dir, tree.Unfetched))
		if err != nil {
			continue
		}
		why, _ := readLimited(o.Files, note, note) // The submodule is missing, whether or not the reason can be read.
		return fmt.Errorf("the submodule %s %w: %.600s; if it is not needed, list it last in .sourceignore", dir, ErrUnfetched, why)
	}
	return nil
}

// list returns a folder's name without links, and its entries.
func (o Options) list(dir string) (resolved string, entries []fs.DirEntry, err error) {
	if resolved, err = o.resolve(dir); err != nil {
		return "", nil, err
	}
	entries, err = fs.ReadDir(o.Files, resolved)
	if err == nil && slices.ContainsFunc(entries, func(entry fs.DirEntry) bool { return entry.Name() == tree.Unfetched }) {
		err = o.checkSubmodules(dir)
	}
	return resolved, entries, err
}

func (o Options) stat(name string) (fs.FileInfo, error) {
	resolved, err := o.resolve(name)
	if err != nil {
		return nil, err
	}
	return fs.Lstat(o.Files, resolved)
}

// lstat describes a link itself, where stat describes its target.
func (o Options) lstat(name string) (fs.FileInfo, error) {
	dir, err := tree.Resolve(o.Files, path.Dir(name))
	if err != nil {
		return nil, err
	}
	return fs.Lstat(o.Files, path.Join(dir, path.Base(name)))
}

func (o Options) read(name string) ([]byte, error) {
	resolved, err := o.resolve(name)
	if err != nil {
		return nil, err
	}
	return readLimited(o.Files, resolved, name)
}

var errTooLarge = fmt.Errorf("is larger than %d MiB; split it, or list it in .sourceignore", maxFileBytes>>20)

// readLimited reads the file at a name without links. shown is the name for messages.
func readLimited(files fs.FS, resolved, shown string) ([]byte, error) {
	info, err := fs.Lstat(files, resolved)
	if err != nil {
		return nil, err
	}
	if info.Size() > maxFileBytes {
		return nil, fmt.Errorf("%s %w", shown, errTooLarge)
	}
	return fs.ReadFile(files, resolved)
}
