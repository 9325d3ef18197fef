// Package object holds what every other package says about a Kubernetes object: its identity, its manifest
// and the label and annotation keys that steer trueup.
package object

import (
	"cmp"
	"encoding/json"
	"fmt"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// ID identifies an object whichever API version it is read in.
type ID struct {
	Group     string `json:"group,omitempty"`
	Kind      string `json:"kind"`
	Namespace string `json:"namespace,omitempty"`
	Name      string `json:"name"`
}

// IDOf returns the identity that the object states.
func IDOf(u *unstructured.Unstructured) ID {
	gvk := u.GroupVersionKind()
	return ID{Group: gvk.Group, Kind: gvk.Kind, Namespace: u.GetNamespace(), Name: u.GetName()}
}

// GroupKind returns the object's kind.
func (id ID) GroupKind() schema.GroupKind { return schema.GroupKind{Group: id.Group, Kind: id.Kind} }

func (id ID) String() string {
	if id.Namespace == "" {
		return id.Kind + "/" + id.Name
	}
	return id.Kind + "/" + id.Namespace + "/" + id.Name
}

// Few joins the first few names, and counts the rest.
func Few(names []string) string {
	const most = 3
	if len(names) <= most {
		return strings.Join(names, ", ")
	}
	return fmt.Sprintf("%s, %d more", strings.Join(names[:most], ", "), len(names)-most)
}

// Count returns a number with its noun, whose plural must end in s.
func Count(n int, noun string) string {
	if n != 1 {
		noun += "s"
	}
	return fmt.Sprint(n, " ", noun)
}

// Compare orders identities by stage, then by name.
func Compare(a, b ID) int {
	if a.GroupKind() != b.GroupKind() {
		if order := cmp.Compare(StageOf(a.GroupKind()), StageOf(b.GroupKind())); order != 0 {
			return order
		}
	}
	return cmp.Or(
		strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Kind, b.Kind),
		strings.Compare(a.Name, b.Name), strings.Compare(a.Group, b.Group))
}

// Manifest is one desired object. It is immutable.
type Manifest struct {
	ID
	Meta
	Version string
	// Origin is the file and line that define the object.
	Origin string
	Secrecy
	// Digest covers the content, without the namespace.
	Digest string
	// Volatile has the JSON pointers of the values that Helm would generate anew, in a preview of what Flux deploys.
	Volatile []string
	// Unforeseeable has the texts that a chart has generated just now. A report hides them, as its preview had others.
	Unforeseeable []string
	// InChartCRDs is set for an object in a chart's crds/, which comes before all others.
	InChartCRDs bool
	// CreateOnly and NeverPruned are set by flags. An object's own annotations may say the same.
	CreateOnly, NeverPruned bool
	// Early is set if a chart has the object as a hook too. It is then written when that hook would be.
	Early *Hook

	content Frozen
}

// NewManifest freezes u, which it may change.
func NewManifest(u *unstructured.Unstructured, origin string, secrecy Secrecy) (*Manifest, error) {
	m := &Manifest{ID: IDOf(u), Version: u.GroupVersionKind().Version, Origin: origin}
	m.Meta = MetaOf(u)
	m.Secrecy = secrecy
	u.SetNamespace("")
	content, err := json.Marshal(u.Object)
	if err != nil {
		return nil, fmt.Errorf("%s: %s: %w", origin, m.ID, err)
	}
	if len(content) >= BulkySize { // It may be kept decoded, and must then have JSON's own types and be nobody else's.
		if u, err = Decode(content); err != nil {
			return nil, err
		}
	}
	m.content = Freeze(u.Object, content)
	m.Digest = DigestOfJSON(content)
	return m, nil
}

// Opaque returns the manifest of an object that is wanted but whose content is unknown.
func Opaque(id ID, version string) *Manifest {
	return &Manifest{ID: id, Version: version, Secrecy: SecretValues}
}

// IsOpaque reports whether the content is unknown.
func (m *Manifest) IsOpaque() bool { return m.content.Size() == 0 }

// File returns the file that defines the object.
func (m *Manifest) File() string {
	if file, hasLine := strings.CutSuffix(strings.TrimRight(m.Origin, "0123456789"), ":"); hasLine && !strings.HasSuffix(m.Origin, ":") {
		return file
	}
	return m.Origin
}

// GVK returns the kind in the manifest's version.
func (m *Manifest) GVK() schema.GroupVersionKind { return m.GroupKind().WithVersion(m.Version) }

// InNamespace returns the manifest placed in namespace.
func (m *Manifest) InNamespace(namespace string) *Manifest {
	if m.Namespace == namespace {
		return m
	}
	placed := *m
	placed.Namespace = namespace
	return &placed
}

// WithMeta returns an opaque manifest with these labels and annotations.
func (m *Manifest) WithMeta(meta Meta) *Manifest {
	described := *m
	described.Meta = meta
	return &described
}

// WithContent returns the manifest with the JSON that it was made from, which is lost when a manifest is stored.
func (m *Manifest) WithContent(encoded []byte) *Manifest {
	whole := *m
	whole.content = Frozen{encoded: encoded, size: len(encoded)}
	return &whole
}

// Object returns a fresh copy of the content.
func (m *Manifest) Object() *unstructured.Unstructured {
	u := &unstructured.Unstructured{Object: m.content.Thaw()}
	u.SetGroupVersionKind(m.GVK())
	u.SetName(m.Name)
	u.SetNamespace(m.Namespace)
	return u
}

// Content returns the object without its namespace.
func (m *Manifest) Content() Frozen { return m.content }

// IsProtected reports whether the object is never to be pruned.
func (m *Manifest) IsProtected() bool { return m.NeverPruned || m.Protection() != "" }

// IsLasting reports whether the object is part of what a set has, as opposed to a hook or a Job that runs on the way there.
func (m *Manifest) IsLasting() bool { return m.Hook() == nil && !RunsOnce(m.GroupKind()) }

// Mentions reports whether the content has this key, or this value, anywhere. It spares decoding most manifests.
func (m *Manifest) Mentions(word string) bool { return m.content.mentions(word) }

// HasEmptyValue reports whether the content may have an empty map or list.
func (m *Manifest) HasEmptyValue() bool { return m.content.hasEmptyValue() }

// DeletesItself reports whether the object is a Job that goes once it has finished.
func (m *Manifest) DeletesItself() bool {
	if m.GroupKind() != Job {
		return false
	}
	ttl, _, _ := unstructured.NestedFieldNoCopy(m.Object().Object, "spec", "ttlSecondsAfterFinished")
	return ttl != nil
}
