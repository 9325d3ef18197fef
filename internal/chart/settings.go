package chart

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"
	"sync"

	"helm.sh/helm/v4/pkg/strvals"

	"github.com/trueup-gitops/trueup/internal/document"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/render"
)

// Settings are the flags that say how a source's chart is rendered.
type Settings struct {
	ReleaseName string
	ValuesFiles []string
	// Outside, if set, takes the place of this machine's disk, and wins over the source. It may fail with fs.ErrNotExist.
	Outside func(name string) ([]byte, error)
	// Set and SetString are laid over the files, in that order.
	Set, SetString []string
	CRDs           CRDPolicy
	// Regenerate has the objects whose generated values are to be made anew, as KIND/NAME.
	Regenerate []string
}

// CRDPolicy says what becomes of a chart's crds/. "" is CreateCRDs.
type CRDPolicy string

// The policies.
const (
	CreateCRDs CRDPolicy = "create"
	UpdateCRDs CRDPolicy = "update"
	SkipCRDs   CRDPolicy = "skip"
)

// Check refuses settings that no chart could be rendered with. A --set may hold a secret, so it is not shown.
func (s Settings) Check() error {
	if !slices.Contains([]CRDPolicy{"", CreateCRDs, UpdateCRDs, SkipCRDs}, s.CRDs) {
		return fmt.Errorf("--crds %q must be create, update or skip", s.CRDs)
	}
	for _, address := range s.Regenerate {
		if parts := strings.Split(address, "/"); len(parts) < 2 || len(parts) > 3 || slices.Contains(parts, "") {
			return fmt.Errorf("--regenerate %q must be KIND/NAME, such as Secret/shop-tls", address)
		}
	}
	return s.assign(map[string]any{})
}

// FlagGiven returns the name of a flag that only a chart has a use for, or "".
func (s Settings) FlagGiven() string {
	switch {
	case len(s.ValuesFiles) > 0:
		return "--values"
	case len(s.Set) > 0:
		return "--set"
	case len(s.SetString) > 0:
		return "--set-string"
	case len(s.Regenerate) > 0:
		return "--regenerate"
	}
	return ""
}

func (s Settings) assign(tree map[string]any) error {
	each := func(flag string, assignments []string, parse func(string, map[string]any) error) error {
		for i, assignment := range assignments {
			if parse(assignment, tree) != nil {
				return fmt.Errorf(`%s number %d must be path=value, as in Helm; write a comma in a value as \,`, flag, i+1)
			}
		}
		return nil
	}
	return errors.Join(each("--set", s.Set, strvals.ParseInto), each("--set-string", s.SetString, strvals.ParseIntoString))
}

// Digest changes when a values file on disk does.
func (s Settings) Digest() string {
	var texts [][]byte
	for _, name := range s.ValuesFiles {
		text, _ := s.readOutside(name) // It may be in the source.
		texts = append(texts, text)
	}
	return object.Digest(texts)
}

// Values reads the values for the chart that at names.
func (s Settings) Values(at render.Options) (values Values, warnings []string, err error) {
	values.Tree = map[string]any{}
	values.Files = map[string]bool{}
	for _, name := range s.ValuesFiles {
		onDisk, diskErr := s.readOutside(name)
		text, err := readInSource(at, name)
		switch {
		case s.Outside != nil && !errors.Is(diskErr, fs.ErrNotExist):
			text, err = onDisk, diskErr
		case s.Outside != nil && errors.Is(err, fs.ErrNotExist):
			err = fmt.Errorf("the values file %s is not in the source", name)
		case errors.Is(err, fs.ErrNotExist) && errors.Is(diskErr, fs.ErrNotExist):
			err = fmt.Errorf("--values %s is neither in the source nor on disk", name)
		case errors.Is(err, fs.ErrNotExist):
			text, err = onDisk, diskErr
		case err == nil && diskErr == nil && !bytes.Equal(text, onDisk):
			warnings = append(warnings, fmt.Sprintf("--values %s is taken from the source; for the file of that name on disk, give its absolute path", name))
		}
		if err == nil {
			err = values.Merge(name, text, at.Keys)
		}
		if err != nil {
			return values, nil, err
		}
		values.Files["--values "+name] = !render.IsBlank(text)
	}
	return values, warnings, s.assign(values.Tree)
}

func (s Settings) readOutside(name string) ([]byte, error) {
	if s.Outside != nil {
		return s.Outside(name)
	}
	return readOnDisk(name)
}

// readInSource looks beside the chart, and then at the top of the source.
func readInSource(at render.Options, name string) ([]byte, error) {
	slashed := filepath.ToSlash(name)
	candidates := []string{path.Join(strings.TrimLeft(filepath.ToSlash(at.Path), "/"), slashed), slashed}
	for _, candidate := range slices.DeleteFunc(candidates, func(candidate string) bool { return filepath.IsAbs(name) || !filepath.IsLocal(candidate) }) {
		if text, err := at.ReadText(candidate); !errors.Is(err, fs.ErrNotExist) {
			return text, err
		}
	}
	return nil, fs.ErrNotExist
}

// piped has the values that came through a pipe, by its name, as that can be read only once.
var piped sync.Map

func readOnDisk(name string) ([]byte, error) {
	if name == "-" {
		name = os.Stdin.Name()
	}
	info, err := os.Stat(name)
	if err != nil {
		return nil, err
	}
	read := func() ([]byte, error) { return readText(name) }
	if !info.Mode().IsRegular() {
		once, _ := piped.LoadOrStore(name, sync.OnceValues(read))
		read, _ = once.(func() ([]byte, error))
	}
	return read()
}

func readText(name string) ([]byte, error) {
	file, err := os.Open(name)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	data, err := io.ReadAll(io.LimitReader(file, maxValuesFile+1))
	if len(data) > maxValuesFile {
		return nil, fmt.Errorf("--values %s is larger than %d MiB", name, maxValuesFile>>20)
	} else if err != nil {
		return nil, fmt.Errorf("--values: %w", err)
	}
	return document.Text(name, data)
}
