package tree

import (
	"errors"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

// Entry is a file, link or folder of a source.
type Entry struct {
	fs.DirEntry
	// Path is relative to the source, with slashes.
	Path string
	// Ignored is set if a .sourceignore file excludes the entry. A folder's content may be included again.
	Ignored bool
}

// Walk visits everything in root but .git, in order of name. It follows no link. visit may return fs.SkipDir.
func Walk(root string, visit func(Entry) error) error { return walk(root, ".", Ignored{}, visit) }

func walk(root, dir string, ignored Ignored, visit func(Entry) error) error {
	onDisk := filepath.Join(root, filepath.FromSlash(dir))
	children, err := os.ReadDir(onDisk)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(children, func(c fs.DirEntry) bool { return c.Name() == IgnoreFile && c.Type().IsRegular() }) {
		content, err := os.ReadFile(filepath.Join(onDisk, IgnoreFile))
		if err != nil {
			return err
		}
		if ignored, err = ignored.With(dir, content); err != nil {
			return err
		}
	}
	for _, child := range children {
		if strings.EqualFold(child.Name(), ".git") {
			continue
		}
		name := path.Join(dir, child.Name())
		err := visit(Entry{DirEntry: child, Path: name, Ignored: ignored.Has(name, child.IsDir())})
		if err == nil && child.IsDir() {
			err = walk(root, name, ignored, visit)
		}
		if err != nil && !errors.Is(err, fs.SkipDir) {
			return err
		}
	}
	return nil
}
