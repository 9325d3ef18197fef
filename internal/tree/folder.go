package tree

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"hash"
	"hash/maphash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// Folder is a source on disk, which other programs may change at any time.
type Folder struct {
	// Root is an absolute path without links.
	Root string
	// Skip has the absolute paths of trueup's own folders, which may lie within Root.
	Skip []string
	// MaxSize is 0 for no limits.
	MaxSize int64
}

var errChanged = fmt.Errorf("it %w while it was read", ErrChanged)

// Open returns a digest of the folder and, unless that is have, its files without those that .sourceignore lists.
// It lists the folder twice, as a walk through a changing folder may miss a file that is there both before and after.
// A change of content fails only a rendering that reads that file.
func (f Folder) Open(ctx context.Context, have string) (digest string, files *Files, err error) {
	first := &folderReader{root: f.Root, files: NewFiles(), digest: sha256.New(), buffer: make([]byte, 32<<10)}
	if f.MaxSize > 0 {
		first.budget = &Budget{MaxSize: f.MaxSize}
	}
	before, err := f.look(ctx, first.add)
	if err != nil {
		return "", nil, err
	}
	digest = fmt.Sprintf("sha256:%x", first.digest.Sum(nil))
	if digest == have {
		return have, nil, nil
	}
	after, err := f.look(ctx, func(Entry) error { return nil })
	if err != nil {
		return "", nil, err
	}
	if !slices.Equal(before, after) {
		return "", nil, errChanged
	}
	return digest, first.files, nil
}

// look visits each entry that counts, and returns their names.
func (f Folder) look(ctx context.Context, visit func(Entry) error) (names []string, err error) {
	err = Walk(f.Root, func(entry Entry) error {
		isContent := entry.Type().IsRegular() || entry.Type() == fs.ModeSymlink
		switch {
		case ctx.Err() != nil:
			return ctx.Err()
		case entry.IsDir() && slices.Contains(f.Skip, filepath.Join(f.Root, entry.Path)):
			return fs.SkipDir
		case !entry.IsDir() && (entry.Ignored || !isContent):
			return nil
		}
		names = append(names, entry.Path)
		return visit(entry)
	})
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, io.ErrUnexpectedEOF) {
		return nil, errChanged
	}
	return names, err
}

// folderReader is the first look at a folder, which reads every file.
type folderReader struct {
	root   string
	files  *Files
	budget *Budget
	digest hash.Hash
	buffer []byte
}

func (r *folderReader) add(entry Entry) error {
	onDisk := filepath.Join(r.root, entry.Path)
	switch entry.Type() {
	case fs.ModeDir:
		folder, err := r.files.makeFolder(entry.Path)
		if err == nil {
			folder.ignored = entry.Ignored
		}
		return err
	case fs.ModeSymlink:
		return r.addLink(entry.Path, onDisk)
	}
	return r.addFile(entry.Path, onDisk)
}

// addLink makes a target relative if it lies within the folder.
func (r *folderReader) addLink(name, onDisk string) error {
	target, err := os.Readlink(onDisk)
	if err == nil && strings.HasPrefix(target, r.root+string(filepath.Separator)) {
		target, err = filepath.Rel(filepath.Dir(onDisk), target)
	}
	if err != nil {
		return err
	}
	target = filepath.ToSlash(target)
	_, _ = fmt.Fprintf(r.digest, "%q -> %q\n", name, target) // A hash never fails.
	return r.files.AddLink(name, target)
}

func (r *folderReader) addFile(name, onDisk string) error {
	file, err := os.Open(onDisk)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err == nil && r.budget != nil {
		err = r.budget.Spend(name, info.Size())
	}
	if err != nil {
		return err
	}
	size := info.Size()
	_, _ = fmt.Fprintf(r.digest, "%q %d\n", name, size) // A hash never fails.
	checksum := newChecksum()
	content := &wholeReader{Reader: io.LimitReader(file, size), left: size}
	if _, err := io.CopyBuffer(io.MultiWriter(r.digest, checksum), content, r.buffer); err != nil {
		return err
	}
	want := checksum.Sum64()
	return r.files.AddFile(name, size, func() (io.ReadCloser, error) {
		file, err := os.Open(onDisk)
		return &checkedFile{Closer: file, content: io.LimitReader(file, size+1), checksum: newChecksum(), want: want}, err
	})
}

var checksumSeed = maphash.MakeSeed()

func newChecksum() *maphash.Hash {
	checksum := &maphash.Hash{}
	checksum.SetSeed(checksumSeed)
	return checksum
}

// checkedFile fails at its end unless it has the content that went into the folder's digest.
type checkedFile struct {
	io.Closer
	content  io.Reader
	checksum *maphash.Hash
	want     uint64
}

func (f *checkedFile) Read(data []byte) (int, error) {
	n, err := f.content.Read(data)
	_, _ = f.checksum.Write(data[:n]) // A hash never fails.
	if errors.Is(err, io.EOF) && f.checksum.Sum64() != f.want {
		return 0, errChanged
	}
	return n, err
}
