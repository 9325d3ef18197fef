package tree

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
)

// CopyTo writes the files into dir, an empty folder, and nothing outside it. If that fails, it leaves dir empty.
func (f *Files) CopyTo(dir string) error {
	root, err := os.OpenRoot(dir)
	if err != nil {
		return err
	}
	defer root.Close()
	if err := f.copyFolder(".", f.root, root, make([]byte, 32<<10)); err != nil {
		return errors.Join(err, Empty(dir))
	}
	return nil
}

func (f *Files) copyFolder(dir string, folder *node, to *os.Root, buffer []byte) error {
	for _, child := range folder.children {
		if child.isWhollyIgnored() {
			continue
		}
		name := path.Join(dir, child.name)
		err := f.copyNode(name, child, to, buffer)
		if errors.Is(err, fs.ErrExist) && to.RemoveAll(child.name) == nil { // Some disks take two spellings for one name.
			err = f.copyNode(name, child, to, buffer)
		}
		if err != nil && child.IsDir() {
			return err
		} else if err != nil {
			return fmt.Errorf("cannot unpack %q: %w", name, err)
		}
	}
	return nil
}

func (n *node) isWhollyIgnored() bool {
	for _, child := range n.children {
		if !n.ignored || !child.isWhollyIgnored() {
			return false
		}
	}
	return n.ignored
}

func (f *Files) copyNode(name string, from *node, to *os.Root, buffer []byte) error {
	switch from.kind {
	case fs.ModeSymlink:
		return to.Symlink(from.target, from.name)
	case fs.ModeDir:
		if err := to.MkdirAll(from.name, 0o700); err != nil {
			return err
		}
		below, err := to.OpenRoot(from.name)
		if err != nil {
			return err
		}
		defer below.Close()
		return f.copyFolder(name, from, below, buffer)
	}
	file, err := to.OpenFile(from.name, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o600)
	if err != nil {
		return err
	}
	content := &openFile{files: f, name: name, node: from}
	defer content.Close()
	_, err = io.CopyBuffer(struct{ io.Writer }{file}, content, buffer) // A bare os.File would allocate a buffer of its own.
	return errors.Join(err, file.Close())
}

// Empty deletes everything in dir.
func Empty(dir string) error {
	entries, err := os.ReadDir(dir)
	for _, entry := range entries {
		err = errors.Join(err, os.RemoveAll(filepath.Join(dir, entry.Name())))
	}
	return err
}
