// Package chart renders Helm charts with Helm's own engine. It tells which values differ from one render to the
// next, and which objects hold a secret.
package chart

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"path"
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
	// Damage has the templates that are empty.
	Damage []object.Damage

	dir string
	// files are kept in place of Helm's chart, which a render changes.
	files map[string][]byte
}

// Open reads the chart in the folder that at names, and gets the dependencies that it lacks.
func Open(ctx context.Context, at render.Options, dependencies Dependencies) (*Chart, error) {
	return open(ctx, at, dependencies, 0)
}

func open(ctx context.Context, at render.Options, dependencies Dependencies, depth int) (*Chart, error) {
	read, err := at.ReadChart()
	if err != nil {
		return nil, err
	}
	c := &Chart{Damage: read.Damage, dir: read.Dir, files: read.Content}
	loaded, err := c.load()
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

func (c *Chart) load() (*helmchart.Chart, error) {
	var files []*archive.BufferedFile
	for _, name := range slices.Sorted(maps.Keys(c.files)) {
		files = append(files, &archive.BufferedFile{Name: name, Data: c.files[name]})
	}
	loaded, err := loader.LoadFiles(files)
	if err != nil {
		return nil, fmt.Errorf("the chart in %s: %s", c.dir, oneLine(err.Error()))
	}
	if c.Version != "" {
		loaded.Metadata.Version = c.Version
	}
	return loaded, nil
}

// Digest covers the names and content of the chart's files, and those of its dependencies.
func (c *Chart) Digest() string { return render.DigestOfFiles(c.files) }

// file returns where one of the chart's files is in the source.
func (c *Chart) file(name string) string { return path.Join(c.dir, name) }

// Matches reports whether the chart has these files and default values, as a release's record keeps them.
func (c *Chart) Matches(files map[string][]byte, defaults map[string]any) bool {
	loaded, err := c.load()
	if err != nil {
		return false
	}
	for _, file := range slices.Concat(loaded.Templates, loaded.Files) {
		// Templates are read as text. An archive has no .helmignore here, and source-controller leaves some files out.
		stored, has := files[file.Name]
		isTemplate := strings.HasPrefix(file.Name, "templates/")
		if (has || isTemplate) && !bytes.Equal(bytes.ReplaceAll(document.Decode(stored), []byte("\r"), nil), bytes.ReplaceAll(file.Data, []byte("\r"), nil)) {
			return false
		}
	}
	for name := range files {
		if _, has := c.files[name]; !has && strings.HasPrefix(name, "templates/") {
			return false
		}
	}
	// Helm adds the values of dependencies to the chart's own.
	return len(loaded.Dependencies()) > 0 || len(defaults)+len(loaded.Values) == 0 || object.Digest(defaults) == object.Digest(loaded.Values)
}

// SetDefaults replaces values.yaml.
func (c *Chart) SetDefaults(values Values) (err error) {
	c.files["values.yaml"], err = yaml.Marshal(values.Tree)
	return err
}

func oneLine(message string) string { return strings.Join(strings.Fields(message), " ") }
