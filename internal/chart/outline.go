package chart

import (
	"bytes"
	"fmt"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/chart/loader/archive"
	helmchart "helm.sh/helm/v4/pkg/chart/v2"

	"github.com/trueup-gitops/trueup/internal/render"
)

var (
	// outlineFile matches the files that name a chart and its own dependencies.
	outlineFile      = regexp.MustCompile(`^(charts/[^/]+/)?(Chart|requirements)\.(yaml|lock)$`)
	packedDependency = regexp.MustCompile(`^charts/[^/_.][^/]*\.tgz$`)
)

// maxOutlineFile is far more than any Chart.yaml has.
const maxOutlineFile = 1 << 20

// outline loads only what names the chart and its dependencies. The rest is loaded by the worker, within its limits.
func (c *Chart) outline() (*helmchart.Chart, error) {
	files := map[string][]byte{}
	c.size = 0
	for _, name := range slices.Sorted(maps.Keys(c.Files)) {
		if err := c.addToOutline(files, name, c.Files[name]); err != nil {
			return nil, err
		}
	}
	for name, text := range files {
		if len(text) > maxOutlineFile {
			return nil, fmt.Errorf("%s is larger than %d MiB", c.file(name), maxOutlineFile>>20)
		}
		if err := checkAliases(c.file(name), text); err != nil {
			return nil, err
		}
	}
	return c.load(files)
}

func (c *Chart) addToOutline(files map[string][]byte, name string, data []byte) error {
	if outlineFile.MatchString(name) {
		files[name] = data
	}
	if !packedDependency.MatchString(name) {
		return c.grow(len(data))
	}
	unpacked, err := archive.LoadArchiveFiles(bytes.NewReader(data))
	if err != nil {
		return fmt.Errorf("%s is not a packaged chart: %s; run helm dependency build", c.file(name), oneLine(err.Error()))
	}
	for _, file := range unpacked {
		if file.Name == "Chart.yaml" {
			files[path.Join(strings.TrimSuffix(name, ".tgz")+"-packed", file.Name)] = file.Data
		}
		if err := c.grow(len(file.Data)); err != nil {
			return err
		}
	}
	return nil
}

// grow counts more of the chart's content.
func (c *Chart) grow(size int) error {
	if c.size += size; c.size > render.MaxChartBytes {
		return fmt.Errorf("the chart %s is larger than %d MiB with its dependencies unpacked; drop those that it does not need",
			c.Dir, render.MaxChartBytes>>20)
	}
	return nil
}
