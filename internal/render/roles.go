package render

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/document"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/sops"
)

// role is what a kustomization uses a file for.
type role int

const (
	// roleData is a generator's input, which is passed on byte for byte.
	roleData role = iota
	roleResource
	roleConfiguration
	rolePatch
	roleEnv
	roleSecretData
	roleSecretEnv
)

type origin struct{ namespace, name, place string }

// prepare checks a file and decrypts it, as its role calls for.
func (f *sourceFS) prepare(filePath, name string, data []byte) ([]byte, error) {
	role, named := f.roles[filePath]
	if !named && isKustomization(filepath.Base(filePath)) {
		role = roleConfiguration
		if f.entryPoint == "" {
			f.entryPoint = filepath.Base(filePath)
		}
	}
	if err := checkFetched(name, data); err != nil {
		return nil, err
	}
	decrypted := false
	key := cmp.Or(f.secretKeys[filePath], name)
	if role == rolePatch || role == roleSecretEnv ||
		(role == roleSecretData && f.Keys.Opens(key, data)) ||
		(role == roleResource && sops.NeedsWholeFile(data)) {
		var err error
		if data, decrypted, err = f.Keys.File(key, data); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		if err := f.Keys.WhyUnopened(key, data); err != nil {
			f.unopened = fmt.Errorf("%s: %w", name, err)
		}
	}
	if decrypted { // A generator's file is left encrypted without a key, which gives its Secret another name.
		f.hasDecrypted = true
		f.inputs.add(f.inputName(filePath), []byte("decrypted"))
	}
	switch role {
	case roleData:
		return data, nil
	case roleSecretData:
		f.secrets.Add(string(data))
		return data, nil
	}
	text, err := document.Text(name, data)
	if err != nil {
		return nil, err
	}
	switch role {
	case roleSecretEnv:
		for line := range strings.Lines(string(text)) {
			_, value, _ := strings.Cut(line, "=")
			f.secrets.Add(line)
			f.secrets.Add(value)
		}
		return text, nil
	case roleEnv:
		return text, nil
	}
	if err := f.inspect(filepath.Dir(filePath), name, text, role, decrypted); err != nil {
		return nil, err
	}
	if text, err = document.Escaped(name, text); err != nil {
		return nil, err
	}
	return f.markURLs(text, role == roleConfiguration), nil
}

// inspect checks the documents of a file, and notes what they say.
func (f *sourceFS) inspect(dir, name string, text []byte, role role, decrypted bool) error {
	var faults []error
	if role == rolePatch {
		f.maskPatch(name, text)
	}
	err := f.documents(&unit{name: name, quoting: f.quoting}, text, func(content map[string]any, place string) {
		if content != nil && len(content) == 0 {
			return // Kustomize passes over an empty mapping.
		}
		u := &unstructured.Unstructured{Object: content}
		if decrypted || u.GetKind() == "Secret" {
			f.secrets.AddObject(content)
		}
		if decrypted {
			f.decryptedKinds[u.GetKind()] = true
		}
		var err error
		if role == roleResource {
			err = checkIdentity(content)
		}
		if role == roleResource && isInSource(dir) { // A remote base lies in a temporary folder.
			f.origins[u.GetKind()] = append(f.origins[u.GetKind()], origin{u.GetNamespace(), u.GetName(), place})
		}
		if err == nil && (role == roleConfiguration || u.GetAPIVersion() == "builtin") {
			err = f.references(dir, content, nil, u.GetKind() == "SecretGenerator")
		}
		if err != nil {
			faults = append(faults, fmt.Errorf("%s: %w", place, err))
		}
	})
	if role == roleResource {
		f.damage = append(f.damage, blank(name, text, object.AnyKind)...)
	}
	return errors.Join(append(faults, err)...)
}

// maskPatch keeps a patch out of Kustomize's errors, which quote it. A faulty one may not even say what it is for.
func (f *sourceFS) maskPatch(name string, text []byte) {
	f.secrets.Add(string(text))
	f.secrets.Add(strings.TrimSpace(string(text)))
	_ = document.Nodes(name, text, func(root *yaml.Node) error { // Its syntax is for Kustomize to judge.
		value, err := document.Value(root)
		operations, isList := value.([]any)
		if !isList {
			operations = []any{value}
		}
		for _, operation := range operations {
			if fields, ok := operation.(map[string]any); ok {
				f.secrets.AddObject(map[string]any{"value": fields["value"], "data": fields["data"], "stringData": fields["stringData"]})
			}
		}
		return err
	})
}

// references walks a kustomization or a plugin's configuration, at these keys, for the files that it names.
func (f *sourceFS) references(dir string, node any, keys []string, secret bool) error {
	var err error
	switch node := node.(type) {
	case map[string]any:
		for key, child := range node {
			err = errors.Join(err, f.references(dir, child, append(keys[:len(keys):len(keys)], key), secret || key == "secretGenerator"))
		}
	case []any:
		for _, child := range node {
			err = errors.Join(err, f.references(dir, child, keys, secret))
		}
	case string:
		err = f.reference(dir, node, strings.Join(keys, "."), secret)
	}
	return err
}

// fileFields are the fields of a kustomization, and of the built-in plugins, that name files.
var fileFields = map[string]role{
	"resources": roleResource, "bases": roleResource, "components": roleResource,
	"crds": roleConfiguration, "configurations": roleConfiguration, "openapi.path": roleConfiguration,
	"generators": roleConfiguration, "transformers": roleConfiguration, "validators": roleConfiguration,
	"replacements.path": roleConfiguration, "targetFilePath": roleConfiguration,
	"patches.path": rolePatch, "patchesStrategicMerge": rolePatch, "patchesJson6902.path": rolePatch, "path": rolePatch, "paths": rolePatch,
	"files": roleData, "envs": roleEnv, "env": roleEnv,
}

// ErrRemote marks the refusal of a remote base.
var ErrRemote = errors.New("is remote, and neither pinned nor verified")

var remoteReference = regexp.MustCompile(`(?i)^(git::|gh:|[a-z][a-z0-9+.-]*://|[\w.-]+@[\w.-]+[:/]|github\.com[:/])`)

// withinGenerator names a generator's field as its plugin does.
func withinGenerator(field string) string {
	return strings.TrimPrefix(strings.TrimPrefix(field, "secretGenerator."), "configMapGenerator.")
}

// isInline reports whether a field that may name a file holds YAML instead.
func isInline(text string, role role) bool {
	return strings.Contains(text, "\n") || strings.HasPrefix(text, "{") || (role == rolePatch && strings.Contains(text, ": "))
}

func (f *sourceFS) reference(dir, text, at string, secret bool) error {
	at = withinGenerator(at)
	role, namesFile := fileFields[at]
	switch {
	case at == "literals" && secret:
		_, value, _ := strings.Cut(text, "=")
		f.secrets.Add(text)
		f.secrets.Add(value)
		return nil
	case strings.HasSuffix(at, "patch"), at == "patches", at == "jsonOp":
		return f.inline(dir, text, rolePatch)
	case !namesFile:
		return nil
	case isInline(text, role):
		return f.inline(dir, text, role)
	}
	key, file, keyed := strings.Cut(text, "=")
	if keyed && at == "files" && !remoteReference.MatchString(text) {
		text = file
	}
	filePath := filepath.Join(dir, text)
	if filepath.IsAbs(text) {
		filePath = text
	}
	if remoteReference.MatchString(text) && (strings.Contains(text, "://") || !f.isFile(filePath)) {
		if f.AllowRemoteBases {
			return nil
		}
		return fmt.Errorf("%s %w; copy it into the source, or pass --allow-remote-bases", redact.URLs(text), ErrRemote)
	}
	if isInSource(dir) {
		resolved, err := f.resolve(nameOf(filePath))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		} else if err == nil {
			filePath = pathOf(resolved)
		}
	}
	if secret && role == roleData {
		role, f.secretKeys[filePath] = roleSecretData, key
	} else if secret && role == roleEnv {
		role = roleSecretEnv
	}
	f.roles[filePath] = role
	return nil
}

// inline checks YAML that is written within a kustomization. Its syntax is for Kustomize to judge.
func (f *sourceFS) inline(dir, text string, role role) error {
	err := document.Nodes("inline", []byte(text), func(root *yaml.Node) error {
		_, err := document.Value(root)
		return err
	})
	if err != nil && !errors.Is(err, document.ErrAliases) {
		f.maskPatch("inline", []byte(text))
		return nil
	}
	return f.inspect(dir, "inline", []byte(text), role, false)
}
