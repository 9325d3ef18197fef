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
	"regexp"
	"slices"
	"strings"
	"sync"

	"helm.sh/helm/v4/pkg/chart/v2/loader"
	"helm.sh/helm/v4/pkg/strvals"

	"github.com/trueup-gitops/trueup/internal/document"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/render"
	"github.com/trueup-gitops/trueup/internal/sops"
)

// Values are what the user gives a chart.
type Values struct {
	Tree map[string]any
	// Secrets are those of the texts in it that were encrypted, or came from a Secret.
	Secrets []string
}

var yamlLine = regexp.MustCompile(`line (\d+)`)

// Merge lays a values file over v.
func (v *Values) Merge(name string, text []byte, keys sops.Keys) error {
	// The file is YAML whatever its name.
	plain, decrypted, err := keys.File(name+".yaml", text)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	layer, err := loader.LoadValues(bytes.NewReader(plain))
	if err != nil { // The message may quote a value.
		if match := yamlLine.FindStringSubmatch(err.Error()); match != nil {
			name += ":" + match[1]
		}
		return fmt.Errorf("%s: this is not a YAML map of values", name)
	}
	if decrypted {
		encrypted, _ := loader.LoadValues(bytes.NewReader(text)) // If it cannot be read, all is secret.
		v.Secrets = append(v.Secrets, TextsNotIn(layer, encrypted)...)
	}
	v.Tree = loader.MergeMaps(v.Tree, layer)
	return nil
}

// Settings are the flags that say how a source's chart is rendered.
type Settings struct {
	ReleaseName string
	ValuesFiles []string
	Set         []string
}

// CheckSet refuses a --set that Helm could not read. It may hold a secret, so it is not shown.
func CheckSet(assignments []string) error {
	return (Settings{Set: assignments}).assign(map[string]any{})
}

func (s Settings) assign(tree map[string]any) error {
	for i, assignment := range s.Set {
		if strvals.ParseInto(assignment, tree) != nil {
			return fmt.Errorf(`--set number %d must be path=value, as in Helm; write a comma in a value as \,`, i+1)
		}
	}
	return nil
}

// Digest changes when a values file on disk does.
func (s Settings) Digest() string {
	var texts [][]byte
	for _, name := range s.ValuesFiles {
		text, _ := readOnDisk(name) // It may be in the source.
		texts = append(texts, text)
	}
	return object.Digest(texts)
}

// Values reads the values for the chart that at names.
func (s Settings) Values(at render.Options) (values Values, warnings []string, err error) {
	values.Tree = map[string]any{}
	for _, name := range s.ValuesFiles {
		onDisk, diskErr := readOnDisk(name)
		text, err := readInSource(at, name)
		switch {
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
	}
	return values, warnings, s.assign(values.Tree)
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

const maxValuesFile = 64 << 20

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
