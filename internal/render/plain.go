package render

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/document"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/secrecy"
	"github.com/trueup-gitops/trueup/internal/sops"
)

const (
	maxFileBytes    = 64 << 20
	maxAliasedBytes = 32 << 20
)

func (r *renderer) plain(u *unit, data []byte) error {
	text, err := document.Text(u.name, data)
	if err := cmp.Or(checkFetched(u.name, data), err); err != nil {
		return err
	}
	decrypted := false
	if sops.NeedsWholeFile(text) {
		if text, decrypted, err = r.Keys.File(u.name, text); err != nil {
			return fmt.Errorf("%s: %w", u.name, err)
		}
	}
	documents := 0
	var skipped []map[string]any
	err = r.documents(u, text, func(content map[string]any, origin string) {
		documents++
		switch {
		case content["apiVersion"] == nil && content["kind"] == nil:
			u.warn("%s: skipped, as it has neither apiVersion nor kind", origin)
			skipped = append(skipped, content)
		case content["apiVersion"] == object.APIVersion:
			u.warn("%s: skipped, as it configures trueup and is no Kubernetes object", origin)
		default:
			r.add(u, content, origin, object.Secrecy{Sensitive: decrypted})
		}
	})
	u.result.Damage = slices.Concat(blank(u.name, text, ""), foreign(u.name, skipped, len(skipped) < documents))
	return err
}

func (u *unit) warn(format string, args ...any) {
	u.result.Warnings = append(u.result.Warnings, fmt.Sprintf(format, args...))
}

// documents visits each would-be object in a file, with lists unpacked. content is nil for what is not a mapping.
func (r *renderer) documents(u *unit, text []byte, visit func(content map[string]any, origin string)) error {
	var unpack func(node *yaml.Node, value any)
	unpack = func(node *yaml.Node, value any) {
		content, _ := value.(map[string]any)
		items, itemNodes, isList := listItems(node, value)
		if !isList {
			visit(content, fmt.Sprintf("%s:%d", u.name, node.Line))
		}
		for i, item := range items {
			unpack(document.Resolved(itemNodes[i]), item)
		}
	}
	return document.Nodes(u.name, text, func(root *yaml.Node) error {
		value, aliased, err := document.Expand(root)
		u.hasAliases = u.hasAliases || aliased > 0
		if err == nil && r.aliased.Add(int64(aliased)) > maxAliasedBytes {
			err = document.Errorf(root.Line, "%w to more than %d MiB in all", document.ErrAliases, maxAliasedBytes>>20)
		}
		if err == nil && len(r.Vars) > 0 {
			u.quoting.note(root)
		}
		if err == nil {
			unpack(root, value)
		}
		return err
	})
}

// listItems returns the items of a List, a typed list, or a bare array of objects.
func listItems(node *yaml.Node, value any) (items []any, nodes []*yaml.Node, isList bool) {
	if items, ok := value.([]any); ok {
		for _, item := range items {
			if fields, _ := item.(map[string]any); fields["apiVersion"] != nil {
				return items, node.Content, true
			}
		}
	}
	content, _ := value.(map[string]any)
	kind, _ := content["kind"].(string)
	itemKind, namedList := strings.CutSuffix(kind, "List")
	listed, hasItems := content["items"]
	items, isArray := listed.([]any)
	if !namedList || !hasItems || (!isArray && listed != nil) {
		return nil, nil, false
	}
	for _, item := range items {
		// The server leaves the kind off the items of a typed list.
		if fields, ok := item.(map[string]any); ok && fields["kind"] == nil && fields["apiVersion"] == nil {
			fields["apiVersion"], fields["kind"] = content["apiVersion"], itemKind
		}
	}
	for _, pair := range document.Pairs(node) {
		if pair.Key.Value == "items" {
			nodes = pair.Value.Content
		}
	}
	return items, nodes, true
}

// add decrypts, substitutes, checks and normalises one object.
func (r *renderer) add(u *unit, content map[string]any, origin string, hidden object.Secrecy) {
	manifest := &unstructured.Unstructured{Object: content}
	if why := (object.Meta{Annotations: manifest.GetAnnotations()}).IdleHook(); why != "" && manifest.GetName() == "" {
		u.warn("%s: skipped: %s", origin, why) // Such a hook may have only a generateName.
		return
	}
	decrypted, err := r.Keys.Object(manifest)
	if r.Keys.PassOver && r.Keys.Leaves(manifest, err) {
		u.result.Unopened = append(u.result.Unopened, unopened(manifest, origin))
		return
	}
	if err == nil && len(r.Vars) > 0 {
		secret := hidden.Or(secrecy.OfKind(object.IDOf(manifest))).Sensitive || decrypted
		err = substitution{vars: r.Vars, quoting: u.quoting, secret: secret}.object(manifest)
	}
	if err == nil {
		nameHook(manifest)
		err = checkIdentity(content)
	}
	if err == nil {
		var warnings []string
		warnings, err = normalize(manifest)
		for _, warning := range warnings {
			u.warn("%s: %s", origin, warning)
		}
	}
	if err != nil {
		if id := object.IDOf(manifest); id.Name != "" && id.Kind != "" && !strings.HasPrefix(id.Name, "ENC[") {
			err = fmt.Errorf("%s: %w", id, err)
		}
		u.faults = append(u.faults, fmt.Errorf("%s: %w", origin, err))
		return
	}
	frozen, err := object.NewManifest(manifest, origin, hidden.Or(secrecy.OfManifest(manifest, decrypted)))
	if err != nil {
		u.faults = append(u.faults, err)
		return
	}
	u.result.Manifests = append(u.result.Manifests, frozen)
}

// unopened returns the manifest of an object that stays encrypted. It has no identity if part of that is encrypted too.
func unopened(u *unstructured.Unstructured, origin string) *object.Manifest {
	id := object.IDOf(u)
	if strings.Contains(u.GetAPIVersion()+id.Kind+id.Namespace+id.Name, "ENC[") {
		id = object.ID{}
	}
	manifest := object.Opaque(id, u.GroupVersionKind().Version)
	manifest.Origin = origin
	return manifest
}

// nameHook gives a hook that has only a generateName a name that lasts as long as its manifest. So a preview can
// name it, and a run that was killed can find it again.
func nameHook(u *unstructured.Unstructured) {
	const maxPrefix, suffixLength = 58, 5 // As the server's own names, which must fit a label.
	prefix := u.GetGenerateName()
	if u.GetName() == "" && prefix != "" && (object.Meta{Annotations: u.GetAnnotations()}).Hook() != nil {
		u.SetName(prefix[:min(len(prefix), maxPrefix)] + object.Digest(u.Object)[:suffixLength])
	}
}

// checkIdentity refuses half a manifest. Skipping it would get its object pruned.
func checkIdentity(content map[string]any) error {
	metadata, _ := content["metadata"].(map[string]any)
	for _, required := range []struct {
		name  string
		value any
	}{{"apiVersion", content["apiVersion"]}, {"kind", content["kind"]}, {"metadata.name", metadata["name"]}} {
		text, isText := required.value.(string)
		switch {
		case required.name == "metadata.name" && required.value == nil && metadata["generateName"] != nil:
			return errors.New("generateName works only for a hook; give the object a metadata.name")
		case required.value == nil || (isText && text == ""):
			return fmt.Errorf("%s is missing; add it, or list the file in .sourceignore if it is no manifest", required.name)
		case !isText:
			return fmt.Errorf("%s must be a string; put it in quotes", required.name)
		}
	}
	if _, isText := metadata["namespace"].(string); !isText && metadata["namespace"] != nil {
		return errors.New("metadata.namespace must be a string; put it in quotes")
	}
	return nil
}
