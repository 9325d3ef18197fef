// Package chart renders Helm charts with Helm's own engine. Open and Render are the program's side. The templates run in a
// worker, whose work begins in worker.go.
package chart

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/chart/loader/archive"
	helmchart "helm.sh/helm/v4/pkg/chart/v2"
	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"sigs.k8s.io/yaml"

	"github.com/trueup-gitops/trueup/internal/document"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/render"
)

// Chart is a chart with its dependencies.
type Chart struct {
	// Version is what templates see. Flux adds to the one in Chart.yaml.
	Name, Version string
	// Dir is its folder in the source, and Files has what is in that, by names within it.
	Dir   string
	Files map[string][]byte
	// Damage has the templates that are empty, and the submodules that are missing.
	Damage []object.Damage
	// Defaults says of each values.yaml in the source whether it has content.
	Defaults map[string]bool

	// size is that of the files, with the packaged dependencies unpacked.
	size int
}

// Open reads the chart in the folder that at names, and gets the dependencies that it lacks.
func Open(ctx context.Context, at render.Options, dependencies Dependencies) (*Chart, error) {
	c, err := open(ctx, at, dependencies, 0)
	if err != nil {
		return nil, err
	}
	// The objects of a dependency are recorded under charts/ and its name or alias, wherever its files are.
	for i, damage := range c.Damage {
		if at := strings.LastIndex(damage.Name, "/templates/"); at >= 0 && !strings.HasPrefix(damage.Name, c.file("templates")+"/") {
			c.Damage[i].RecordedAs = object.FilePattern{Prefix: c.file("charts") + "/", Suffix: damage.Name[at:]}
		}
	}
	return c, nil
}

func open(ctx context.Context, at render.Options, dependencies Dependencies, depth int) (*Chart, error) {
	read, err := at.ReadChart()
	if err != nil {
		return nil, err
	}
	c := &Chart{Damage: read.Damage, Dir: read.Dir, Files: read.Content, Defaults: map[string]bool{}}
	for name, text := range c.Files {
		if !defaultsFile.MatchString(name) {
			continue
		}
		c.Defaults[c.file(name)] = !render.IsBlank(text)
		if err := errors.Join(checkNoErrorPage(c.file(name), text), checkAliases(c.file(name), text)); err != nil {
			return nil, err
		}
	}
	loaded, err := c.outline()
	if err != nil {
		return nil, err
	}
	c.Name = loaded.Name()
	c.Version = loaded.Metadata.Version
	if depth == 0 && loaded.Metadata.Type == "library" {
		return nil, fmt.Errorf("%s: it is a library chart, which cannot be installed; check --path", c.file("Chart.yaml"))
	}
	return c, c.complete(ctx, loaded, at, dependencies, depth)
}

var defaultsFile = regexp.MustCompile(`^(charts/[^/]+/)*values\.yaml$`)

func (c *Chart) load(content map[string][]byte) (*helmchart.Chart, error) {
	var files []*archive.BufferedFile
	for _, name := range slices.Sorted(maps.Keys(content)) {
		files = append(files, &archive.BufferedFile{Name: name, Data: content[name]})
	}
	loaded, err := loader.LoadFiles(files)
	if err != nil {
		for _, file := range files {
			if defaultsFile.MatchString(file.Name) {
				if _, err := readValues(c.file(file.Name), file.Data); err != nil {
					return nil, err
				}
			}
		}
		return nil, fmt.Errorf("the chart in %s: %s", c.Dir, oneLine(err.Error()))
	}
	if c.Version != "" {
		loaded.Metadata.Version = c.Version
	}
	return loaded, nil
}

// Digest covers the names and content of the chart's files, and those of its dependencies.
func (c *Chart) Digest() string { return render.DigestOfFiles(c.Files) }

// file returns where one of the chart's files is in the source.
func (c *Chart) file(name string) string { return path.Join(c.Dir, name) }

// Matches reports whether the chart has these files and default values, as a release's record keeps them.
func (c *Chart) Matches(files map[string][]byte, defaults map[string]any) bool {
	for name, data := range c.Files {
		// Templates are read as text. An archive has no .helmignore here, and source-controller leaves some files out.
		stored, has := files[name]
		isTemplate := strings.HasPrefix(name, "templates/")
		if (has || isTemplate) && !bytes.Equal(bytes.ReplaceAll(document.Decode(stored), []byte("\r"), nil), bytes.ReplaceAll(data, []byte("\r"), nil)) {
			return false
		}
	}
	for name := range files {
		if _, has := c.Files[name]; !has && strings.HasPrefix(name, "templates/") {
			return false
		}
	}
	loaded, err := c.outline()
	own, valuesErr := readValues("values.yaml", c.Files["values.yaml"])
	if err != nil || valuesErr != nil {
		return false
	}
	// Helm adds the defaults of dependencies to the chart's own: under their names, and wherever they are imported.
	defaults = maps.Clone(defaults)
	imports := false
	for _, dependency := range loaded.Metadata.Dependencies {
		imports = imports || len(dependency.ImportValues) > 0
	}
	for _, name := range namesOfDependencies(loaded) {
		if !isWithin(own[name], defaults[name]) {
			return false
		}
		delete(own, name)
		delete(defaults, name)
	}
	return isWithin(own, defaults) && (imports || isWithin(defaults, own))
}

// namesOfDependencies returns the keys under which a chart's values reach its dependencies.
func namesOfDependencies(loaded *helmchart.Chart) []string {
	var names []string
	for _, dependency := range loaded.Metadata.Dependencies {
		names = append(names, cmp.Or(dependency.Alias, dependency.Name), "global")
	}
	for _, vendored := range loaded.Dependencies() {
		names = append(names, vendored.Name(), "global")
	}
	return names
}

// isWithin reports whether whole has each value of part. A null is no value, as Helm drops it.
func isWithin(part, whole any) bool {
	fields, isMap := part.(map[string]any)
	if !isMap {
		return part == nil || object.Digest(part) == object.Digest(whole)
	}
	others, _ := whole.(map[string]any)
	for name, value := range fields {
		if !isWithin(value, others[name]) {
			return false
		}
	}
	return true
}

// SetDefaults replaces values.yaml.
func (c *Chart) SetDefaults(values Values) (err error) {
	c.Files["values.yaml"], err = yaml.Marshal(values.Tree)
	return err
}

func oneLine(message string) string { return strings.Join(strings.Fields(message), " ") }
