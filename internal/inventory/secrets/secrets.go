// Package secrets stores inventories in the cluster. docs/reference/inventory.md describes the format.
package secrets

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

const (
	secretType = "trueup.gitops/inventory"
	setLabel   = "trueup.gitops/inventory"
	manager    = "trueup-inventory"

	versionKey = "version"
	dataKey    = "inventory.json.gz"
	partsKey   = "parts"

	// partSize leaves room below a Secret's 1 MiB.
	partSize = 768 << 10
	// abandonedAfter is when a part that the head does not name can no longer belong to a write in progress.
	abandonedAfter = time.Hour
)

var secretResource = cluster.Core("Secret", "secrets")

// secrets stores an inventory as a head Secret and, if it is large, immutable parts. New parts are written first under
// new names, and the head, which names them, is swapped with a precondition. So a reader sees one whole version.
type secrets struct {
	cluster         *cluster.Client
	namespace, name string
}

// Open returns the inventory of a set. It makes no request.
func Open(client *cluster.Client, namespace, name string, readOnly bool) *inventory.Inventory {
	return inventory.Open(secrets{cluster: client, namespace: namespace, name: name}, readOnly)
}

// Ref addresses the head Secret of a set.
func Ref(namespace, name string) cluster.Ref {
	return secrets{namespace: namespace, name: name}.headRef()
}

func (s secrets) headRef() cluster.Ref { return s.ref("trueup-inventory-" + s.name) }

func (s secrets) ref(name string) cluster.Ref {
	return cluster.Ref{Resource: secretResource, Namespace: s.namespace, Name: name}
}

func (s secrets) String() string { return "Secret " + s.namespace + "/" + s.headRef().Name }

func (s secrets) get(ctx context.Context, ref cluster.Ref) (*unstructured.Unstructured, *corev1.Secret, error) {
	u, err := s.cluster.Get(ctx, ref)
	if err != nil {
		return nil, nil, fmt.Errorf("cannot read the inventory, %s: %w", s, err)
	}
	if u == nil {
		return nil, nil, nil
	}
	secret := &corev1.Secret{}
	err = runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, secret)
	trim(u)
	return u, secret, err
}

// trim leaves of a Secret what a daemon needs to keep for each of its sets.
func trim(u *unstructured.Unstructured) {
	delete(u.Object, "data")
	for _, entry := range ownership.RawEntries(u) {
		if entry["manager"] == manager {
			entry["fieldsV1"] = map[string]any{}
		}
	}
}

func (s secrets) Load(ctx context.Context) ([]byte, inventory.Head, error) {
	for incomplete := ""; ; {
		metadata, secret, err := s.get(ctx, s.headRef())
		if err != nil || secret == nil {
			return nil, inventory.Head{}, err
		}
		version, err := strconv.Atoi(string(secret.Data[versionKey]))
		if err != nil || version < 1 {
			return nil, inventory.Head{}, s.Damaged(errors.New("it has no format version"))
		}
		if version > inventory.FormatVersion {
			return nil, inventory.Head{}, fmt.Errorf("the inventory, %s, has format version %d, which is newer than this trueup reads (%d); upgrade trueup",
				s, version, inventory.FormatVersion)
		}
		found := inventory.Head{Metadata: metadata}
		packed, missing, err := s.join(ctx, secret, &found)
		switch {
		case err != nil:
			return nil, inventory.Head{}, err
		case missing != "" && incomplete != found.Version():
			incomplete = found.Version() // Another run may just have replaced the head and its parts.
			continue
		case missing != "":
			return nil, inventory.Head{}, s.Damaged(fmt.Errorf("its part %s is missing", missing))
		}
		return packed, found, nil
	}
}

// join reads the parts that the head Secret names, and notes them in found.
func (s secrets) join(ctx context.Context, head *corev1.Secret, found *inventory.Head) (packed []byte, missing string, err error) {
	packed = head.Data[dataKey]
	for name := range strings.FieldsSeq(string(head.Data[partsKey])) {
		_, part, err := s.get(ctx, s.ref(name))
		if err != nil || part == nil {
			return nil, name, err
		}
		packed = append(packed, part.Data[dataKey]...)
		found.Parts = append(found.Parts, inventory.Part{Name: name, Digest: sha256.Sum256(part.Data[dataKey])})
	}
	return packed, "", nil
}

func (s secrets) Damaged(cause error) error {
	return fmt.Errorf("the inventory, %s, is damaged: %w; restore it from a backup, "+
		"or delete it to start a new one, which forgets what awaits pruning", s, cause)
}

func (s secrets) Version(ctx context.Context) (string, error) {
	metadata, err := s.cluster.GetMetadata(ctx, s.headRef())
	if err != nil {
		return "", fmt.Errorf("cannot read the inventory, %s: %w", s, err)
	}
	return inventory.Head{Metadata: metadata}.Version(), nil
}

// split returns the head's piece, and then those of the parts. A part never has some of both the summary and the objects.
func split(packed inventory.Packed) [][]byte {
	if len(packed.Summary)+len(packed.Objects) <= partSize {
		return [][]byte{slices.Concat(packed.Summary, packed.Objects)}
	}
	return slices.AppendSeq(slices.Collect(slices.Chunk(packed.Summary, partSize)), slices.Chunk(packed.Objects, partSize))
}

// storePart creates a part, unless the previous head has one with this piece that still exists.
func (s secrets) storePart(ctx context.Context, piece []byte, previous inventory.Head) (inventory.Part, error) {
	part := inventory.Part{Name: s.headRef().Name + "." + rand.String(10), Digest: sha256.Sum256(piece)}
	if i := slices.IndexFunc(previous.Parts, func(other inventory.Part) bool { return other.Digest == part.Digest }); i >= 0 {
		if found, err := s.cluster.GetMetadata(ctx, s.ref(previous.Parts[i].Name)); found != nil || err != nil {
			return previous.Parts[i], err
		}
	}
	secret := s.secret(part.Name, map[string][]byte{dataKey: piece})
	secret.Immutable = new(true)
	_, err := s.cluster.Create(ctx, s.ref(part.Name), secret, cluster.Write{Manager: manager})
	if apierrors.IsAlreadyExists(err) {
		return part, nil // A create that is repeated after a lost answer finds its own Secret.
	}
	return part, err
}

func (s secrets) Replace(ctx context.Context, packed inventory.Packed, previous inventory.Head) (next inventory.Head, err error) {
	pieces := split(packed)
	var names []string
	for _, piece := range pieces[1:] {
		part, err := s.storePart(ctx, piece, previous)
		if err != nil {
			return inventory.Head{}, fmt.Errorf("cannot write the inventory, %s: %w", s, err)
		}
		next.Parts = append(next.Parts, part)
		names = append(names, part.Name)
	}
	data := map[string][]byte{versionKey: []byte(strconv.Itoa(inventory.FormatVersion)), dataKey: pieces[0], partsKey: []byte(strings.Join(names, "\n"))}
	if previous.Metadata == nil {
		next.Metadata, err = s.cluster.Create(ctx, s.headRef(), s.secret(s.headRef().Name, data), cluster.Write{Manager: manager})
	} else {
		patch := map[string]any{"metadata": map[string]string{"resourceVersion": previous.Version()}, "data": data}
		next.Metadata, err = s.cluster.Patch(ctx, s.headRef(), types.MergePatchType, patch, cluster.Write{Manager: manager})
	}
	// The new parts stay after a failure: if only the answer was lost, the head names them.
	if apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || (previous.Metadata != nil && apierrors.IsNotFound(err)) {
		return inventory.Head{}, inventory.ErrConflict
	} else if err != nil {
		return inventory.Head{}, fmt.Errorf("cannot write the inventory, %s: %w", s, err)
	}
	trim(next.Metadata)
	return next, nil
}

func (s secrets) Sweep(ctx context.Context, previous, next inventory.Head) {
	if len(previous.Parts) > 0 {
		s.sweep(ctx, previous, next)
	}
}

func (s secrets) Remove(ctx context.Context, previous inventory.Head) error {
	if previous.Metadata == nil {
		return nil
	}
	err := s.cluster.Delete(ctx, s.headRef(), previous.Metadata.GetUID(), previous.Version(), cluster.Deletion{})
	if apierrors.IsConflict(err) {
		return inventory.ErrConflict
	} else if err != nil {
		return fmt.Errorf("cannot delete the inventory, %s, of the set that is now empty: %w", s, err)
	}
	s.sweep(ctx, previous, inventory.Head{})
	return nil
}

func (s secrets) secret(name string, data map[string][]byte) *corev1.Secret {
	return &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Name: name, Namespace: s.namespace, Labels: map[string]string{setLabel: s.name}},
		Type:       secretType,
		Data:       data,
	}
}

// sweep deletes replaced and abandoned parts. Errors are dropped, as the next sweep finds what this one leaves.
func (s secrets) sweep(ctx context.Context, previous, current inventory.Head) {
	query := cluster.Query{Ref: s.ref(""), Labels: setLabel + "=" + s.name, MetadataOnly: true}
	_, _ = s.cluster.List(ctx, query, func(part *unstructured.Unstructured, _ cluster.Item) {
		name := part.GetName()
		abandoned := time.Since(part.GetCreationTimestamp().Time) > abandonedAfter
		if strings.HasPrefix(name, s.headRef().Name+".") && !current.Names(name) && (abandoned || previous.Names(name)) {
			_ = s.cluster.Delete(ctx, s.ref(name), "", "", cluster.Deletion{})
		}
	})
}

// Heads selects the inventories in a namespace, or of one name. Either may be "" for all.
func Heads(namespace, name string) cluster.Query {
	selector := strings.TrimSuffix(setLabel+"="+name, "=")
	return cluster.Query{Ref: cluster.Ref{Resource: secretResource, Namespace: namespace}, Labels: selector, MetadataOnly: true}
}

// SetOf returns the set of a Secret that Heads selects, and whether it is the head and no part.
func SetOf(u *unstructured.Unstructured) (name string, isHead bool) {
	name = u.GetLabels()[setLabel]
	return name, u.GetName() == Ref("", name).Name
}
