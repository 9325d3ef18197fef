package tree

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

type fetchFunc func(dir string) error

func (f fetchFunc) Fetch(_ context.Context, _, dir string) (string, error) { return "r1", f(dir) }

func write(dir, name string) error {
	return errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(filepath.Join(dir, name), []byte(name), 0o600))
}

// readAll passes over what it cannot read, as Kustomize may.
func readAll(files *Files) (content string) {
	entries, _ := files.ReadDir(".")
	for _, entry := range entries {
		data, _ := fs.ReadFile(files, entry.Name())
		content += string(data)
	}
	return content
}

func TestScratchThatIsDeletedIsFetchedAgain(t *testing.T) {
	for _, when := range []string{"during the fetch", "during the rendering"} {
		var scratch, content string
		attempts := 0
		deleteOnce := func(now string) error {
			if now != when || attempts > 1 {
				return nil
			}
			return os.RemoveAll(filepath.Dir(scratch))
		}
		source := fetchFunc(func(dir string) error {
			attempts++
			scratch = dir
			return errors.Join(write(dir, "a"), deleteOnce("during the fetch"), write(dir, "b"))
		})
		_, err := Read(t.Context(), OpenerOf(source), Request{}, func(_ string, files *Files) error {
			err := deleteOnce("during the rendering")
			content = readAll(files)
			return err
		})
		if err != nil || content != "ab" {
			t.Errorf("%s: read %q, %v", when, content, err)
		}
	}
}

// changingContext makes a change when a look at a folder checks it for the nth entry.
type changingContext struct {
	context.Context
	left   int
	change func()
}

func (c *changingContext) Err() error {
	if c.left--; c.left == 0 {
		c.change()
	}
	return nil
}

func TestFolderMustLookTheSameTwice(t *testing.T) {
	root := t.TempDir()
	if err := errors.Join(write(filepath.Join(root, "a"), "stays"), write(filepath.Join(root, "b"), "moves")); err != nil {
		t.Fatal(err)
	}
	// The first look has left a, and has not yet listed b.
	ctx := &changingContext{Context: t.Context(), left: 3, change: func() {
		if err := os.Rename(filepath.Join(root, "b", "moves"), filepath.Join(root, "a", "moves")); err != nil {
			t.Error(err)
		}
	}}
	if _, _, err := (Folder{Root: root}).Open(ctx, ""); !errors.Is(err, ErrChanged) {
		t.Fatal(err)
	}
}

func TestSpoolOutlivesItsFileButNotItsContent(t *testing.T) {
	writer := NewWriter(DefaultMaxSize, "")
	large := strings.Repeat("x", maxInMemory+1)
	err := writer.File("large", int64(len(large)), strings.NewReader(large))
	if err := errors.Join(err, os.Remove(writer.spool.Name())); err != nil || readAll(writer.Files) != large {
		t.Fatal("the content is lost: ", err)
	}
	if err := writer.spool.Truncate(1); err != nil {
		t.Fatal(err)
	}
	if readAll(writer.Files); writer.Files.Close() == nil {
		t.Fatal("a short file has passed")
	}
}
