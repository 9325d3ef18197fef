package keep

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/pmezard/go-difflib/difflib"

	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/tree"
	"github.com/trueup-gitops/trueup/sources"
)

// draft is the checkout with changes that are only in memory. It is a source.
type draft struct {
	source sources.Source
	folder string
	// files is the checkout as it was at first.
	files   *tree.Files
	changed map[string][]byte
}

func openDraft(ctx context.Context, source sources.Source, folder string) (d *draft, err error) {
	d = &draft{source: source, folder: folder}
	_, d.files, err = tree.Open(ctx, tree.OpenerOf(source), tree.Request{})
	return d, err
}

func (d *draft) close() { _ = d.files.Close() } // Each read has had its own error.

func (d *draft) with(name string, text []byte) *draft {
	next := *d
	next.changed = maps.Collect(maps.All(d.changed))
	next.changed[name] = text
	return &next
}

// read refuses a link, as other folders may share what it leads to.
func (d *draft) read(name string) ([]byte, error) {
	if text, changed := d.changed[name]; changed {
		return text, nil
	}
	if resolved, err := tree.Resolve(d.files, name); err == nil && resolved != name {
		return nil, errors.New("it is a link to " + resolved)
	}
	return fs.ReadFile(d.files, name)
}

// Open implements tree.Opener.
func (d *draft) Open(ctx context.Context, request tree.Request) (string, *tree.Files, error) {
	request.Have = ""
	revision, files, err := tree.OpenerOf(d.source).Open(ctx, request)
	if err != nil || request.Earlier != "" {
		return revision, files, err
	}
	for name, text := range d.changed {
		err = errors.Join(err, files.AddFile(name, int64(len(text)), func() (io.ReadCloser, error) { return io.NopCloser(bytes.NewReader(text)), nil }))
	}
	return revision, files, err
}

// Fetch implements sources.Source.
func (d *draft) Fetch(ctx context.Context, _, dir string) (string, error) {
	return tree.Read(ctx, d, tree.Request{}, func(_ string, files *tree.Files) error { return files.CopyTo(dir) })
}

// Locate implements desired.Locator.
func (d *draft) Locate(revision string) (address, dir, commit string) {
	if source, locates := d.source.(desired.Locator); locates {
		return source.Locate(revision)
	}
	return "", "", ""
}

// diff has no lines of context, as a secret may stand next to a change.
func (d *draft) diff() string {
	var all strings.Builder
	for _, name := range slices.Sorted(maps.Keys(d.changed)) {
		before, _ := fs.ReadFile(d.files, name) // It has been read.
		// A Builder does not fail.
		_ = difflib.WriteUnifiedDiff(&all, difflib.UnifiedDiff{
			FromFile: "a/" + name, ToFile: "b/" + name, A: difflib.SplitLines(string(before)), B: difflib.SplitLines(string(d.changed[name])),
		})
	}
	return all.String()
}

// write changes all of the files, or none.
func (d *draft) write() error {
	originals := map[string][]byte{}
	for name := range d.changed {
		var err error
		if originals[name], err = fs.ReadFile(d.files, name); err != nil { // A folder's files fail to be read once they have changed.
			return fmt.Errorf("no file is changed: %w", err)
		}
	}
	var written []string
	for name, text := range d.changed {
		err := d.replace(name, text)
		if err == nil {
			written = append(written, name)
			continue
		}
		if left := list.Where(written, func(name string) bool { return d.replace(name, originals[name]) != nil }); len(left) > 0 {
			return fmt.Errorf("only %s is changed, and cannot be changed back: %w", strings.Join(left, ", "), err)
		}
		return fmt.Errorf("no file is changed: %w", err)
	}
	return nil
}

// replace swaps a file in whole, so that a full disk cannot leave half of it.
func (d *draft) replace(name string, text []byte) error {
	target := filepath.Join(d.folder, filepath.FromSlash(name))
	info, err := os.Stat(target)
	if err != nil {
		return err
	}
	next, err := os.CreateTemp(filepath.Dir(target), ".#trueup-*")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(next.Name()) }() // It is gone once it has been renamed.
	_, err = next.Write(text)
	if err := errors.Join(err, next.Chmod(info.Mode().Perm()), next.Close()); err != nil {
		return err
	}
	return os.Rename(next.Name(), target)
}
