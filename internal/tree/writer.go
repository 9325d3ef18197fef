package tree

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"path"
	"path/filepath"
)

// maxInMemory is how much content a Writer keeps in memory. Most sources are smaller, and so need no disk.
const maxInMemory = 8 << 20

// Writer fills Files from a download, within the limits. A later entry replaces an earlier one of the same name.
type Writer struct {
	Budget
	// Files has what was written. Whoever made the Writer closes it.
	Files *Files
	// ScratchDir is the fallback for Scratch.
	ScratchDir string

	inMemory int64
	// spool has the content that does not fit in memory. It stays open, so deleting it loses nothing.
	spool     *os.File
	spoolSize int64
}

// NewWriter returns a Writer with no files.
func NewWriter(maxSize int64, scratchDir string) *Writer {
	return &Writer{Budget: Budget{MaxSize: maxSize}, Files: NewFiles(), ScratchDir: scratchDir}
}

// Restart forgets what was written, for a download that begins again.
func (w *Writer) Restart() {
	_ = w.Files.Close() // Its faults are forgotten too.
	*w = *NewWriter(w.MaxSize, w.ScratchDir)
}

// File writes a file, whose content must have exactly this size.
func (w *Writer) File(name string, size int64, content io.Reader) error {
	name = path.Clean(name)
	if err := w.Spend(name, size); err != nil {
		return err
	}
	keep := w.keepInMemory
	if w.inMemory+size > maxInMemory {
		keep = w.keepInSpool
	}
	// Asking for one byte more reaches the end of the content, where readers check their checksums.
	kept, err := keep(io.LimitReader(content, size+1), size)
	if err == nil && kept.Size() != size {
		err = errors.New("its size is not the one stated")
	}
	if err != nil {
		return fmt.Errorf("cannot unpack %q: %w", name, err)
	}
	return w.Files.AddFile(name, size, func() (io.ReadCloser, error) {
		return io.NopCloser(&wholeReader{Reader: io.NewSectionReader(kept, 0, size), left: size}), nil
	})
}

func (w *Writer) keepInMemory(content io.Reader, size int64) (*io.SectionReader, error) {
	buffer := bytes.NewBuffer(make([]byte, 0, size+bytes.MinRead))
	written, err := buffer.ReadFrom(content)
	w.inMemory += int64(buffer.Cap())
	return io.NewSectionReader(bytes.NewReader(buffer.Bytes()), 0, written), err
}

func (w *Writer) keepInSpool(content io.Reader, _ int64) (*io.SectionReader, error) {
	if w.spool == nil {
		if err := w.openSpool(); err != nil {
			return nil, err
		}
	}
	start := w.spoolSize
	written, err := io.Copy(w.spool, content)
	w.spoolSize += written
	return io.NewSectionReader(w.spool, start, written), err
}

func (w *Writer) openSpool() error {
	dir, remove, err := Scratch(w.ScratchDir)
	if err != nil {
		return err
	}
	spool, err := os.Create(filepath.Join(dir, "spool"))
	if err != nil {
		remove()
		return err
	}
	w.spool = spool
	w.Files.Release = func(error) {
		_ = spool.Close() // Its content is no longer needed.
		remove()
	}
	return nil
}

// wholeReader fails if its content ends early, as it does when a spool has been truncated.
type wholeReader struct {
	io.Reader
	left int64
}

func (r *wholeReader) Read(data []byte) (int, error) {
	n, err := r.Reader.Read(data)
	r.left -= int64(n)
	if errors.Is(err, io.EOF) && r.left > 0 {
		err = io.ErrUnexpectedEOF
	}
	return n, err
}

// Folder makes a folder that may stay empty.
func (w *Writer) Folder(name string) error {
	if err := w.Spend(path.Clean(name), 0); err != nil {
		return err
	}
	return w.Files.AddFolder(name)
}

// Link makes a symbolic link.
func (w *Writer) Link(name, target string) error {
	if err := w.Spend(path.Clean(name), int64(len(target))); err != nil {
		return err
	}
	return w.Files.AddLink(name, target)
}

// duplicate writes a file with the content of an earlier one.
func (w *Writer) duplicate(name, original string) error {
	found, err := w.Files.follow(original)
	if err != nil || found.IsDir() || path.IsAbs(original) {
		return fmt.Errorf("the link %q leads out of the source, or to nothing", name)
	}
	if err := w.Spend(name, found.size); err != nil {
		return err
	}
	return w.Files.AddFile(name, found.size, found.content)
}

// remove deletes an entry and all below it.
func (w *Writer) remove(name string) error {
	if err := w.Spend(name, 0); err != nil {
		return err
	}
	if parent, err := w.Files.follow(path.Dir(name)); err == nil {
		delete(parent.children, path.Base(name))
	}
	return nil
}
