package tree

import (
	"errors"
	"io/fs"
	"path"
	"path/filepath"
	"strings"
	"syscall"
)

// maxLinks ends a loop of links.
const maxLinks = 40

// ErrOutside means that a path, or a link on the way, leaves the source.
var ErrOutside = errors.New("leads out of the source")

// Resolve follows the links in a slash-separated name, and returns a name that has none. It never looks outside files.
func Resolve(files fs.FS, name string) (string, error) {
	resolved := "."
	steps := strings.Split(path.Clean(name), "/")
	for links := 0; len(steps) > 0; {
		next := path.Join(resolved, steps[0])
		steps = steps[1:]
		if !filepath.IsLocal(next) {
			return "", ErrOutside
		}
		info, err := fs.Lstat(files, next)
		if errors.Is(err, syscall.ENAMETOOLONG) { // Kustomize tries an inline patch as the name of a file.
			return "", fs.ErrNotExist
		}
		if err != nil {
			return "", err
		}
		if info.Mode().Type() != fs.ModeSymlink {
			if !info.IsDir() && len(steps) > 0 {
				return "", fs.ErrNotExist
			}
			resolved = next
			continue
		}
		target, err := fs.ReadLink(files, next)
		links++
		switch {
		case err != nil:
			return "", err
		case path.IsAbs(target), filepath.IsAbs(target):
			return "", ErrOutside
		case target == "", links > maxLinks:
			return "", fs.ErrNotExist
		}
		steps = append(strings.Split(filepath.ToSlash(target), "/"), steps...)
	}
	return resolved, nil
}
