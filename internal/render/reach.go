package render

import (
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"
)

// word matches what may be a path in YAML, without the scheme of a chart's dependency or the key of a generator's file.
var word = regexp.MustCompile(`(?:file://)?([^\s,"'=:#[\]{}]+)`)

// Reach returns the folders and files that a rendering of start may come to read. It is for a rendering that has
// failed, so it takes paths from the mere text of kustomizations and Chart.yaml files, which may not parse.
func Reach(files fs.FS, start string) []string {
	reached := []string{start}
	for i := 0; i < len(reached); i++ {
		_ = fs.WalkDir(files, reached[i], func(name string, _ fs.DirEntry, _ error) error {
			if base := path.Base(name); !isKustomization(base) && base != "Chart.yaml" {
				return nil
			}
			text, _ := fs.ReadFile(files, name) // What cannot be read leads nowhere.
			for _, match := range word.FindAllStringSubmatch(string(text), -1) {
				target := path.Join(path.Dir(name), match[1])
				isReached := slices.ContainsFunc(reached, func(dir string) bool { return dir == "." || strings.HasPrefix(target+"/", dir+"/") })
				if fs.ValidPath(target) && !isReached {
					reached = append(reached, target)
				}
			}
			return nil
		})
	}
	return reached
}
