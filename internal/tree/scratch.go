package tree

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"

	"github.com/gofrs/flock"
)

const (
	scratchPrefix = "trueup-"
	// A scratch folder's lock is held for as long as its process lives. heldFile says that it once was.
	lockFile, heldFile = "lock", "held"
)

// swept has the folders in which this process has looked for what killed ones left.
var swept sync.Map

// Scratch makes a private folder, in fallback if the system's temporary folder cannot be written.
func Scratch(fallback string) (dir string, remove func(), err error) {
	dir, remove, err = scratchIn(os.TempDir())
	if err != nil && fallback != "" && os.MkdirAll(fallback, 0o700) == nil {
		dir, remove, err = scratchIn(fallback)
	}
	if err != nil {
		return "", nil, fmt.Errorf("no folder to unpack the source in: %w; set TMPDIR to one that can be written", err)
	}
	return dir, remove, nil
}

func scratchIn(parent string) (dir string, remove func(), err error) {
	if parent, err = filepath.Abs(parent); err == nil {
		parent, err = filepath.EvalSymlinks(parent)
	}
	if err != nil {
		return "", nil, err
	}
	if _, done := swept.LoadOrStore(parent, true); !done {
		sweep(parent)
	}
	outer, err := os.MkdirTemp(parent, scratchPrefix)
	if err != nil {
		return "", nil, err
	}
	dir = filepath.Join(outer, "files")
	lock := flock.New(filepath.Join(outer, lockFile))
	remove = func() { _ = errors.Join(os.RemoveAll(dir), lock.Close(), os.RemoveAll(outer)) } // A later run sweeps it.
	if held, _ := lock.TryLock(); held {                                                      // Where locks do not work, nothing is ever swept.
		err = os.WriteFile(filepath.Join(outer, heldFile), nil, 0o600)
	}
	if err = errors.Join(err, os.Mkdir(dir, 0o700)); err != nil {
		remove()
		return "", nil, err
	}
	return dir, remove, nil
}

// wasDeleted reports whether someone has deleted a scratch folder, even if what writes there has made it again.
func wasDeleted(dir string) bool {
	_, err := os.Lstat(filepath.Join(filepath.Dir(dir), lockFile))
	return err != nil
}

func sweep(parent string) {
	entries, _ := os.ReadDir(parent)
	for _, entry := range entries {
		outer := filepath.Join(parent, entry.Name())
		if isScratch, _ := filepath.Match(scratchPrefix+"[0-9]*", entry.Name()); !isScratch || !entry.IsDir() {
			continue
		}
		if _, err := os.Lstat(filepath.Join(outer, heldFile)); err != nil {
			continue
		}
		lock := flock.New(filepath.Join(outer, lockFile))
		if abandoned, _ := lock.TryLock(); abandoned {
			_ = errors.Join(lock.Close(), os.RemoveAll(outer)) // The next run tries again.
		}
	}
}
