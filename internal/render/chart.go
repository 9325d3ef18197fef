package render

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/ignore"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/document"
	"github.com/trueup-gitops/trueup/internal/object"
)

// MaxChartBytes is Helm's own limit.
const MaxChartBytes = 100 << 20

// IsChart reports whether the folder is a Helm chart. A kustomization beside Chart.yaml comes first.
func (o Options) IsChart() bool {
	_, err := o.stat(path.Join(o.Start(), "Chart.yaml"))
	return err == nil && !o.hasKustomization(o.Start())
}

// ChartFiles is the content of a chart's folder, by names within that.
type ChartFiles struct {
	Dir     string
	Content map[string][]byte
	Damage  []object.Damage

	options Options
	ignored *ignore.Rules
	size    int
}

// ReadChart reads the folder as Helm does, except that Helm would follow a link out of the source.
func (o Options) ReadChart() (*ChartFiles, error) {
	c := &ChartFiles{Dir: o.Start(), Content: map[string][]byte{}, options: o}
	rules, err := o.ReadText(path.Join(c.Dir, ignore.HelmIgnore))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	if c.ignored, err = ignore.Parse(bytes.NewReader(rules)); err != nil {
		return nil, fmt.Errorf("%s: %w", path.Join(c.Dir, ignore.HelmIgnore), err)
	}
	c.ignored.AddDefaults()
	for _, damage := range (&renderer{Options: o}).emptySubmodules() {
		if c.Dir == "." || strings.HasPrefix(damage.Name, c.Dir+"/") {
			damage.Suspects = object.AnyKind // A template may read the files of any folder.
			c.Damage = append(c.Damage, damage)
		}
	}
	return c, c.readFolder(".", nil)
}

// readFolder is given the folders above, to which a link may lead back.
func (c *ChartFiles) readFolder(within string, above []string) error {
	resolved, entries, err := c.options.list(path.Join(c.Dir, within))
	if err != nil {
		return err
	}
	if slices.Contains(above, resolved) {
		return fmt.Errorf("the link %s leads to a folder that holds it; remove it", path.Join(c.Dir, within))
	}
	for _, entry := range entries {
		name := path.Join(within, entry.Name())
		if own, err := entry.Info(); isLitter(entry.Name()) || (err == nil && c.ignored.Ignore(name, own)) {
			continue
		}
		info, err := c.options.stat(path.Join(c.Dir, name))
		if err == nil && info.IsDir() {
			err = c.readFolder(name, append(slices.Clip(above), resolved))
		} else if err == nil {
			err = c.readFile(name)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// chartText matches the files that Helm reads as text. Any other reaches a template byte for byte.
var chartText = regexp.MustCompile(`^(charts/[^/]+/)*(Chart\.(yaml|lock)|values\.(yaml|schema\.json)|(templates|crds)/.*\.(ya?ml|json|tpl|txt))$`)

func (c *ChartFiles) readFile(name string) error {
	inSource := path.Join(c.Dir, name)
	data, err := c.options.read(inSource)
	if err := cmp.Or(err, checkFetched(inSource, data)); err != nil {
		return err
	}
	c.size += len(data)
	if c.size > MaxChartBytes {
		return fmt.Errorf("the chart %s is larger than %d MiB; list what it does not need in .helmignore", c.Dir, MaxChartBytes>>20)
	}
	if chartText.MatchString(name) {
		if data, err = document.Text(inSource, data); err != nil {
			return err
		}
		c.Damage = append(c.Damage, blank(inSource, data, "")...)
	}
	c.Content[name] = data
	return nil
}

// ReadText reads a file of the source.
func (o Options) ReadText(name string) ([]byte, error) {
	data, err := o.read(name)
	if err := cmp.Or(err, checkFetched(name, data)); err != nil {
		return nil, err
	}
	return document.Text(name, data)
}

// Object checks and normalises what a chart has rendered, as if a file had held it. The result has at most one manifest.
func (o Options) Object(u *unstructured.Unstructured, origin string, hidden object.Secrecy) (*object.Manifest, []string, error) {
	var rendered unit
	(&renderer{Options: o}).add(&rendered, u.Object, origin, hidden)
	if len(rendered.result.Manifests) == 0 {
		return nil, rendered.result.Warnings, errors.Join(rendered.faults...)
	}
	return rendered.result.Manifests[0], rendered.result.Warnings, nil
}
