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
	"sigs.k8s.io/kustomize/kyaml/filesys"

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

// sourceFS is the source as Kustomize sees it. From each kustomization it learns what the files named there are
// for, and so can decode, check and decrypt each as it is read, in memory, and refuse a URL before it is fetched.
type sourceFS struct {
	filesys.FileSystem
	*renderer

	roles          map[string]role
	secretKeys     map[string]string
	origins        map[string][]origin
	entryPoint     string
	secrets        redact.Secrets
	decryptedKinds map[string]bool
	hasDecrypted   bool
	quoting        quoting
	damage         []object.Damage
	fault          error
}

func (f *sourceFS) ReadFile(onDisk string) ([]byte, error) {
	name := f.nameOf(onDisk)
	if f.contains(onDisk) {
		if _, err := f.resolve(name); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, f.fail(err)
		}
	}
	// The embedded file system checks that the file is within reach.
	if !f.Exists(onDisk) || f.IsDir(onDisk) {
		return f.FileSystem.ReadFile(onDisk)
	}
	data, err := readLimited(onDisk, name)
	if err == nil {
		data, err = f.prepare(onDisk, name, data)
	}
	if err != nil {
		return nil, f.fail(err)
	}
	return data, nil
}

func (f *sourceFS) need(onDisk string) {
	if f.contains(filepath.Clean(onDisk)) {
		f.Lazy.Need(f.nameOf(onDisk))
	}
}

func (f *sourceFS) Exists(onDisk string) bool {
	f.need(onDisk)
	return f.FileSystem.Exists(onDisk)
}

func (f *sourceFS) IsDir(onDisk string) bool {
	f.need(onDisk)
	return f.FileSystem.IsDir(onDisk)
}

func (f *sourceFS) CleanedAbs(onDisk string) (filesys.ConfirmedDir, string, error) {
	f.need(onDisk)
	dir, file, err := f.FileSystem.CleanedAbs(onDisk)
	if unfetched := f.checkSubmodules(f.nameOf(onDisk)); err != nil && unfetched != nil {
		err = f.fail(unfetched)
	}
	return dir, file, err
}

func (f *sourceFS) fail(err error) error {
	if f.fault == nil {
		f.fault = err
	}
	return err
}

func (f *sourceFS) nameOf(onDisk string) string {
	if name, err := filepath.Rel(f.Root, onDisk); err == nil {
		return filepath.ToSlash(name)
	}
	return onDisk
}

func (f *sourceFS) prepare(onDisk, name string, data []byte) ([]byte, error) {
	role, named := f.roles[onDisk]
	if !named && isKustomization(filepath.Base(onDisk)) {
		role = roleConfiguration
		if f.entryPoint == "" {
			f.entryPoint = filepath.Base(onDisk)
		}
	}
	if err := checkFetched(name, data); err != nil {
		return nil, err
	}
	decrypted := false
	key := cmp.Or(f.secretKeys[onDisk], name)
	if role == rolePatch || role == roleSecretEnv || (role == roleSecretData && f.Keys.Opens(key, data)) || (role == roleResource && sops.NeedsWholeFile(data)) {
		var err error
		if data, decrypted, err = f.Keys.File(key, data); err != nil {
			return nil, fmt.Errorf("%s: %w", name, err)
		}
		f.hasDecrypted = f.hasDecrypted || decrypted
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
	if err := f.inspect(filepath.Dir(onDisk), name, text, role, decrypted); err != nil {
		return nil, err
	}
	return document.Escaped(name, text)
}

// inspect checks the documents of a file, and notes what they say.
func (f *sourceFS) inspect(dir, name string, text []byte, role role, decrypted bool) error {
	var faults []error
	if role == rolePatch {
		f.maskPatch(name, text)
	}
	err := f.documents(name, text, f.quoting, func(content map[string]any, place string) {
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
		if role == roleResource && f.contains(dir) { // A remote base lies in a temporary folder.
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

func (f *sourceFS) reference(dir, text, at string, secret bool) error {
	at = strings.TrimPrefix(strings.TrimPrefix(at, "secretGenerator."), "configMapGenerator.")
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
	case strings.Contains(text, "\n") || strings.HasPrefix(text, "{") || (role == rolePatch && strings.Contains(text, ": ")):
		return f.inline(dir, text, role)
	}
	key, file, keyed := strings.Cut(text, "=")
	if keyed && at == "files" && !remoteReference.MatchString(text) {
		text = file
	}
	onDisk := filepath.Join(dir, text)
	if filepath.IsAbs(text) {
		onDisk = text
	}
	if remoteReference.MatchString(text) && (strings.Contains(text, "://") || !f.Exists(onDisk) || f.IsDir(onDisk)) {
		if f.AllowRemoteBases {
			return nil
		}
		return fmt.Errorf("%s %w; copy it into the source, or pass --allow-remote-bases", redact.URLs(text), ErrRemote)
	}
	if f.contains(dir) {
		resolved, err := f.resolve(f.nameOf(onDisk))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		} else if err == nil {
			onDisk = resolved
		}
	}
	if secret && role == roleData {
		role, f.secretKeys[onDisk] = roleSecretData, key
	} else if secret && role == roleEnv {
		role = roleSecretEnv
	}
	f.roles[onDisk] = role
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
