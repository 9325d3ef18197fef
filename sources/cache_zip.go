package sources

import (
	"archive/zip"
	"bufio"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"strings"

	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/tree"
)

// seal names the revision and digests the list of files. Zip's own checksums cover only their content.
func seal(revision string, names []string) string {
	return revision + "\n" + shortHash(fmt.Sprintf("%q", names))
}

// writeZip writes one file of the cache. It refuses a revision that lacks a submodule, which the next download may get.
func writeZip(to io.Writer, revision string, files *tree.Files) error {
	archive := zip.NewWriter(bufio.NewWriterSize(to, 256<<10)) // Closing the archive flushes this buffer.
	buffer := make([]byte, 32<<10)
	var names []string
	err := fs.WalkDir(files, ".", func(name string, entry fs.DirEntry, err error) error {
		if err != nil || name == "." {
			return err
		}
		if entry.Name() == tree.Unfetched {
			return errors.New("a submodule is missing")
		}
		header := &zip.FileHeader{Name: name, Method: zip.Store}
		if entry.IsDir() {
			header.Name += "/"
		}
		header.SetMode(entry.Type() | 0o600)
		names = append(names, entry.Type().String()+header.Name)
		stored, err := archive.CreateHeader(header)
		if err != nil || entry.IsDir() {
			return err
		}
		content, err := contentOf(files, name, entry)
		if err != nil {
			return err
		}
		defer content.Close()
		_, err = io.CopyBuffer(stored, content, buffer)
		return err
	})
	return errors.Join(err, archive.SetComment(seal(revision, names)+string(object.JSON(files.Authorship))), archive.Close())
}

// contentOf opens a file, or the target of a link as zip stores it.
func contentOf(files *tree.Files, name string, entry fs.DirEntry) (io.ReadCloser, error) {
	if entry.Type() != fs.ModeSymlink {
		return files.Open(name)
	}
	target, err := files.ReadLink(name)
	return io.NopCloser(strings.NewReader(target)), err
}

// readZip lists one file of the cache. The content stays in the archive, and is checked as it is read.
func readZip(archive *zip.Reader, revision string, maxSize int64) (*tree.Files, error) {
	files := tree.NewFiles()
	budget := tree.Budget{MaxSize: maxSize}
	var names []string
	for _, file := range archive.File {
		names = append(names, file.Mode().Type().String()+file.Name)
		if err := budget.Spend(path.Clean(file.Name), file.FileInfo().Size()); err != nil {
			return nil, err
		}
		if err := addZipped(files, file); err != nil {
			return nil, err
		}
	}
	authorship, isSealed := strings.CutPrefix(archive.Comment, seal(revision, names))
	if !isSealed || (authorship != "" && json.Unmarshal([]byte(authorship), &files.Authorship) != nil) { // Earlier releases kept none.
		return nil, errors.New("the list of files is damaged")
	}
	return files, nil
}

func addZipped(files *tree.Files, file *zip.File) error {
	if file.Mode().IsDir() {
		return files.AddFolder(file.Name)
	}
	if file.Mode().Type() != fs.ModeSymlink {
		return files.AddFile(file.Name, file.FileInfo().Size(), file.Open)
	}
	content, err := file.Open()
	if err != nil {
		return err
	}
	defer content.Close()
	target, err := io.ReadAll(io.LimitReader(content, maxLinkTarget+1))
	return errors.Join(err, files.AddLink(file.Name, string(target)))
}
