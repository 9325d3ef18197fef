// Package tree holds one revision of a source as a file system, within limits and with no way out of it.
package tree

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/trueup-gitops/trueup/internal/object"
)

// Unfetched is the one file in the folder of a submodule that could not be fetched. It says why.
const Unfetched = ".trueup-unfetched"

// Files is one revision of a source. Its listing is in memory, so nothing that happens on disk can shorten it: a file
// whose content is gone fails to be read. Once filled, it is safe for concurrent use.
type Files struct {
	// Authorship is that of its commit.
	Authorship object.Authorship

	root *node
	// fault is the first failure to read a file.
	fault atomic.Pointer[error]
	// reads is nil unless this is a View.
	reads *Reads
	// Release, unless nil, frees what holds the content. Close calls it, and passes the first failure to read a file.
	Release  func(fault error)
	released sync.Once
}

var _ fs.ReadLinkFS = (*Files)(nil)

// Content opens the bytes of a file. The reader may report damage as late as in place of io.EOF.
type Content func() (io.ReadCloser, error)

// node is a file, a folder or a link. It serves as its own fs.FileInfo.
type node struct {
	name     string
	kind     fs.FileMode
	size     int64
	content  Content
	target   string
	children map[string]*node
	// ignored is set on a folder that .sourceignore lists. A later rule may include some of its content again.
	ignored bool
}

func (n *node) Name() string       { return n.name }
func (n *node) Size() int64        { return n.size }
func (n *node) Mode() fs.FileMode  { return n.kind | 0o700 }
func (n *node) ModTime() time.Time { return time.Time{} }
func (n *node) IsDir() bool        { return n.kind.IsDir() }
func (n *node) Sys() any           { return nil }

func newFolder(name string) *node {
	return &node{name: name, kind: fs.ModeDir, children: map[string]*node{}}
}

// NewFiles returns an empty revision.
func NewFiles() *Files { return &Files{root: newFolder(".")} }

// Close frees the content. It returns the first failure to read a file, even one that the reader has passed over.
func (f *Files) Close() (fault error) {
	if first := f.fault.Load(); first != nil {
		fault = *first
	}
	if f.Release != nil {
		f.released.Do(func() { f.Release(fault) })
	}
	return fault
}

// Condemn frees the content now, as damaged, so that no cache hands it out again. Reading may fail from then on.
func (f *Files) Condemn() {
	if f.Release != nil {
		f.released.Do(func() { f.Release(errors.New("a file could not be read")) })
	}
}

// AddFile adds a file, in place of anything of that name.
func (f *Files) AddFile(name string, size int64, content Content) error {
	return f.add(name, &node{size: size, content: content})
}

// AddLink adds a symbolic link, in place of anything of that name. Resolve checks where it leads.
func (f *Files) AddLink(name, target string) error {
	return f.add(name, &node{kind: fs.ModeSymlink, size: int64(len(target)), target: target})
}

// AddFolder adds a folder that may stay empty.
func (f *Files) AddFolder(name string) error {
	_, err := f.makeFolder(path.Clean(name))
	return err
}

func (f *Files) add(name string, added *node) error {
	name = path.Clean(name)
	if name == "." {
		return errors.New("the top of the source must be a folder")
	}
	parent, err := f.makeFolder(path.Dir(name))
	if err != nil {
		return fmt.Errorf("cannot unpack %q: %w", name, err)
	}
	added.name = path.Base(name)
	parent.children[added.name] = added
	return nil
}

// makeFolder returns the folder that a name leads to, and adds the folders that are missing.
func (f *Files) makeFolder(name string) (*node, error) {
	if found, err := f.follow(name); err == nil && found.IsDir() {
		return found, nil
	}
	if !filepath.IsLocal(name) {
		return nil, fmt.Errorf("the path %q %w", name, ErrOutside)
	}
	parent, err := f.makeFolder(path.Dir(name))
	if err != nil {
		return nil, err
	}
	base := path.Base(name)
	if parent.children[base] != nil {
		return nil, fmt.Errorf("%s is not a folder of the source", name)
	}
	parent.children[base] = newFolder(base)
	return parent.children[base], nil
}

// find returns the node of a name that has no link on the way to it, or nil.
func (f *Files) find(name string) *node {
	found := f.root
	if name == "." {
		return found
	}
	for step := range strings.SplitSeq(name, "/") {
		if found = found.children[step]; found == nil {
			return nil
		}
	}
	return found
}

// follow returns the file or folder that a name leads to.
func (f *Files) follow(name string) (*node, error) {
	if found := f.find(name); found != nil && found.kind != fs.ModeSymlink {
		return found, nil
	}
	resolved, err := Resolve(f, name)
	return f.find(resolved), err
}

func (f *Files) entry(name string) (*node, error) {
	f.reads.note(askedEntry, name)
	parent := f.find(path.Dir(name))
	if parent == nil || parent.kind == fs.ModeSymlink {
		var err error
		if parent, err = f.follow(path.Dir(name)); err != nil {
			return nil, err
		}
	}
	if name == "." {
		return f.root, nil
	}
	if found := parent.children[path.Base(name)]; found != nil {
		return found, nil
	}
	return nil, &fs.PathError{Op: "lstat", Path: name, Err: fs.ErrNotExist}
}

// Lstat describes a file, a folder or a link itself.
func (f *Files) Lstat(name string) (fs.FileInfo, error) {
	found, err := f.entry(name)
	if err != nil {
		return nil, err
	}
	return found, nil
}

// ReadLink returns the target of a link.
func (f *Files) ReadLink(name string) (string, error) {
	found, err := f.entry(name)
	if err != nil {
		return "", err
	}
	return found.target, nil
}

// ReadDir lists a folder in order of name.
func (f *Files) ReadDir(name string) ([]fs.DirEntry, error) {
	f.reads.note(askedListing, name)
	folder, err := f.follow(name)
	if err != nil {
		return nil, err
	}
	if !folder.IsDir() {
		return nil, fmt.Errorf("%s is not a folder", name)
	}
	entries := make([]fs.DirEntry, 0, len(folder.children))
	for _, child := range slices.Sorted(maps.Keys(folder.children)) {
		entries = append(entries, fs.FileInfoToDirEntry(folder.children[child]))
	}
	return entries, nil
}

// Open opens a file, or a folder to describe it.
func (f *Files) Open(name string) (fs.File, error) {
	f.reads.note(askedContent, name)
	found, err := f.follow(name)
	if err != nil {
		return nil, err
	}
	return &openFile{files: f, name: name, node: found}, nil
}

// openFile opens its content at the first read, so that describing a file costs nothing.
type openFile struct {
	files   *Files
	name    string
	node    *node
	content io.ReadCloser
}

func (o *openFile) Stat() (fs.FileInfo, error) { return o.node, nil }

func (o *openFile) Read(data []byte) (int, error) {
	if o.node.IsDir() {
		return 0, fmt.Errorf("%s is a folder", o.name)
	}
	if o.content == nil {
		content, err := o.node.content()
		if err != nil {
			return 0, o.fail(err)
		}
		o.content = content
	}
	n, err := o.content.Read(data)
	if err != nil && !errors.Is(err, io.EOF) {
		err = o.fail(err)
	}
	return n, err
}

// fail does not wrap the cause, as fs.ErrNotExist would pass for a file that the source does not have.
func (o *openFile) fail(cause error) error {
	err := fmt.Errorf("cannot read %s: %s", o.name, cause.Error())
	o.files.fault.CompareAndSwap(nil, &err)
	return err
}

func (o *openFile) Close() error {
	if o.content == nil {
		return nil
	}
	return o.content.Close()
}
