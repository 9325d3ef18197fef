package tree

import (
	"archive/tar"
	"bufio"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"path"
	"path/filepath"
	"strings"

	"github.com/klauspost/compress/zstd"
)

// ErrNotArchive means that content is not a tar archive, compressed or not. Nothing was written.
var ErrNotArchive = errors.New("not a tar archive")

const (
	tarBlock       = 512
	tarMagicOffset = 257
	maxZstdWindow  = 64 << 20

	whiteoutPrefix = ".wh."
	opaqueWhiteout = ".wh..wh..opq"
)

// Archive unpacks a tar archive, plain, gzip or zstd, over what is already there, as one layer of an image.
func (w *Writer) Archive(content io.Reader) error {
	buffered := bufio.NewReader(content)
	switch magic, _ := buffered.Peek(4); {
	case bytes.HasPrefix(magic, []byte{0x1f, 0x8b}):
		unzipped, err := gzip.NewReader(buffered)
		if err != nil {
			return err
		}
		buffered = bufio.NewReader(unzipped)
	case bytes.Equal(magic, []byte{0x28, 0xb5, 0x2f, 0xfd}):
		unzipped, err := zstd.NewReader(buffered, zstd.WithDecoderMaxWindow(maxZstdWindow), zstd.WithDecoderConcurrency(1))
		if err != nil {
			return err
		}
		defer unzipped.Close()
		buffered = bufio.NewReader(unzipped)
	}
	header, _ := buffered.Peek(tarBlock)
	if len(header) < tarBlock || (!bytes.HasPrefix(header[tarMagicOffset:], []byte("ustar")) && !bytes.Equal(header, make([]byte, tarBlock))) {
		return ErrNotArchive
	}
	fresh := map[string]bool{}
	for archive := tar.NewReader(buffered); ; {
		entry, err := archive.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil && !errors.Is(err, tar.ErrInsecurePath) { // Spend refuses such a path, by name.
			return fmt.Errorf("the archive is damaged: %w", err)
		}
		if err := w.entry(entry, archive, fresh); err != nil {
			return err
		}
	}
}

// entry unpacks one entry. fresh has the paths that this archive has written so far.
func (w *Writer) entry(entry *tar.Header, content io.Reader, fresh map[string]bool) error {
	name := path.Clean(entry.Name)
	dir, base := path.Dir(name), path.Base(name)
	switch {
	case base == opaqueWhiteout:
		return w.removeOlder(dir, fresh)
	case strings.HasPrefix(base, whiteoutPrefix):
		return w.remove(path.Join(dir, strings.TrimPrefix(base, whiteoutPrefix)))
	}
	for above := name; !fresh[above]; above = path.Dir(above) {
		fresh[above] = true
	}
	switch entry.Typeflag {
	case tar.TypeReg:
		return w.File(name, entry.Size, content)
	case tar.TypeDir:
		return w.Folder(name)
	case tar.TypeLink:
		return w.duplicate(name, entry.Linkname)
	case tar.TypeSymlink:
		if path.IsAbs(entry.Linkname) || !filepath.IsLocal(filepath.FromSlash(path.Join(dir, entry.Linkname))) {
			return fmt.Errorf("the link %q leads out of the source", name)
		}
		return w.Link(name, entry.Linkname)
	case tar.TypeXGlobalHeader:
		return w.Spend("header", entry.Size)
	}
	return fmt.Errorf("%q is neither a file, a folder nor a link", name)
}

// removeOlder deletes from dir what earlier layers put there.
func (w *Writer) removeOlder(dir string, fresh map[string]bool) error {
	if err := w.Folder(dir); err != nil {
		return err
	}
	children, err := w.Files.ReadDir(dir)
	for _, child := range children {
		if name := path.Join(dir, child.Name()); !fresh[name] {
			err = errors.Join(err, w.remove(name))
		} else if child.IsDir() {
			err = errors.Join(err, w.removeOlder(name, fresh))
		}
	}
	return err
}
