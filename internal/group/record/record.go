// Package record stores which sets a group has, and at which commit each is current. docs/reference/inventory.md describes the format.
package record

import (
	"bytes"
	"compress/gzip"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/object"
)

const (
	// secretType is also the key of the label that names the group.
	secretType = "trueup.gitops/group"
	dataKey    = "group.json.gz"
	// formatVersion rises only when an earlier trueup would misread the record.
	formatVersion = 1
	// maxDecoded bounds what a damaged Secret can make trueup unpack.
	maxDecoded = 64 << 20
	attempts   = 20
)

var secrets = cluster.Core("Secret", "secrets")

// Record is one version of a group's record. Its maps are never changed once it has been read or stored.
type Record struct {
	Version int `json:"version"`
	// File is the last good sets file, and Revision the last at which it was.
	File     string `json:"file,omitempty"`
	Revision string `json:"revision,omitempty"`
	// Fault says why the newest file is not in force, or is "".
	Fault string `json:"fault,omitempty"`
	// Sets has the sets by their Key.
	Sets map[string]Set `json:"sets"`

	// ResourceVersion is "" if nothing is stored.
	ResourceVersion string `json:"-"`
}

// Key names a set.
func Key(namespace, name string) string { return namespace + "/" + name }

// Set is what the process that deploys a set has to say of it. A commit is that of the source which has the sets file.
type Set struct {
	Name      string `json:"name"`
	Namespace string `json:"namespace"`
	// Keys are those of its entry that its removal needs.
	Keys map[string][]string `json:"keys,omitempty"`
	// Path is that of its entry. It keeps its name if another folder comes to give the same.
	Path string `json:"path,omitempty"`
	// OwnSource is set if it comes from another source than the file.
	OwnSource bool `json:"ownSource,omitempty"`
	// Since is the commit at which it came into the file or, if it is Abandoned, left it.
	Since     string `json:"since,omitempty"`
	Abandoned bool   `json:"abandoned,omitempty"`
	// Removable is set if the daemon that deploys it has --prune-sets, and Unlimited if that has --max-prune 100% too.
	Removable bool `json:"removable,omitempty"`
	Unlimited bool `json:"unlimited,omitempty"`
	// RenamedTo is the Key of the set that has taken its place. It stays on record until no object has its labels.
	RenamedTo string `json:"renamedTo,omitempty"`

	// Seen is the last commit that it was looked at for, and Current the last that it was deployed at in full.
	Seen    string `json:"seen,omitempty"`
	Current string `json:"current,omitempty"`
	// Entry and Files are digests of what it was then rendered from: its keys and values, and the files that it read.
	Entry string `json:"entry,omitempty"`
	Files string `json:"files,omitempty"`
	// Ready is kept only for a set that another depends on.
	Ready bool `json:"ready,omitempty"`
	// Pinned is set if it is rolled back or frozen.
	Pinned bool `json:"pinned,omitempty"`
	// Tidy is set if it is current, and has no object left that it has dropped.
	Tidy bool `json:"tidy,omitempty"`
	// Waiting says why it is not current at Seen. Failed is set if that is an error.
	Waiting string `json:"waiting,omitempty"`
	Failed  bool   `json:"failed,omitempty"`
	// BlockedBy names the set that it waits for.
	BlockedBy string `json:"blockedBy,omitempty"`
	// Broken is a mark of its inputs while it fails to render. Despite has the marks that other sets had while this one
	// had dropped nothing.
	Broken  string   `json:"broken,omitempty"`
	Despite []string `json:"despite,omitempty"`
}

// Heirs returns the key of the set that has taken this one's place, then of the one that has taken that set's, and so on.
// A rename can be overtaken by the next, so an object may have the labels of any earlier name.
func (r Record) Heirs(key string) (heirs []string) {
	for heir := r.Sets[key].RenamedTo; heir != "" && heir != key && !slices.Contains(heirs, heir); heir = r.Sets[heir].RenamedTo {
		heirs = append(heirs, heir)
	}
	return heirs
}

// Query selects the record of a group, or with "" for a name, those of all groups. namespace may then be "" too.
func Query(namespace, name string) cluster.Query {
	if name == "" {
		return cluster.Query{Ref: cluster.Ref{Resource: secrets, Namespace: namespace}, Labels: secretType}
	}
	return cluster.Query{Ref: cluster.Ref{Resource: secrets, Namespace: namespace, Name: "trueup-group-" + name}}
}

// GroupOf names the group whose record a Secret is.
func GroupOf(u *unstructured.Unstructured) string { return u.GetLabels()[secretType] }

// Read returns the record in a Secret, which may be nil.
func Read(u *unstructured.Unstructured) (r Record, err error) {
	if u == nil {
		return r, nil
	}
	unzipper, err := gzip.NewReader(strings.NewReader(object.SecretData(u.Object)[dataKey]))
	var text []byte
	if err == nil {
		text, err = io.ReadAll(io.LimitReader(unzipper, maxDecoded))
	}
	switch {
	case err != nil || json.Unmarshal(text, &r) != nil || r.Version < 1:
		return Record{}, fmt.Errorf("the group's record, %s, is damaged; delete it, which forgets the sets that have left the file", object.IDOf(u))
	case r.Version > formatVersion:
		return Record{}, fmt.Errorf("the group's record, %s, has format version %d, which is newer than this trueup reads; upgrade trueup",
			object.IDOf(u), r.Version)
	}
	r.ResourceVersion = u.GetResourceVersion()
	return r, nil
}

// Store is where one group's record is.
type Store struct {
	Cluster         *cluster.Client
	Namespace, Name string
}

func (s Store) ref() cluster.Ref { return Query(s.Namespace, s.Name).Ref }

// Load returns the zero Record if there is none.
func (s Store) Load(ctx context.Context) (Record, error) {
	u, err := s.Cluster.Get(ctx, s.ref())
	if err != nil {
		return Record{}, fmt.Errorf("cannot read the group's record, Secret %s/%s: %w", s.Namespace, s.ref().Name, err)
	}
	return Read(u)
}

// Update stores what change makes of the known record, or of a newer one if another process has stored that.
func (s Store) Update(ctx context.Context, known Record, change func(*Record)) (Record, error) {
	for attempt := 1; ; attempt++ {
		next := known
		next.Version = formatVersion
		next.Sets = map[string]Set{}
		maps.Copy(next.Sets, known.Sets)
		change(&next)
		if bytes.Equal(object.JSON(next), object.JSON(known)) {
			return known, nil
		}
		stored, err := s.write(ctx, next)
		isRace := apierrors.IsConflict(err) || apierrors.IsAlreadyExists(err) || (apierrors.IsNotFound(err) && known.ResourceVersion != "")
		switch {
		case err == nil:
			next.ResourceVersion = stored.GetResourceVersion()
			return next, nil
		case !isRace || attempt == attempts:
			return known, fmt.Errorf("cannot write the group's record, Secret %s/%s: %w", s.Namespace, s.ref().Name, err)
		}
		latest, err := s.Load(ctx)
		if err != nil {
			return known, err
		}
		known = latest
	}
}

func (s Store) write(ctx context.Context, r Record) (*unstructured.Unstructured, error) {
	var packed bytes.Buffer
	zipper, _ := gzip.NewWriterLevel(&packed, gzip.BestSpeed) // The level is valid.
	if err := errors.Join(json.NewEncoder(zipper).Encode(r), zipper.Close()); err != nil {
		return nil, err
	}
	data, write := map[string][]byte{dataKey: packed.Bytes()}, cluster.Write{Manager: "trueup-inventory"}
	if r.ResourceVersion != "" {
		patch := map[string]any{"metadata": map[string]string{"resourceVersion": r.ResourceVersion}, "data": data}
		return s.Cluster.Patch(ctx, s.ref(), types.MergePatchType, patch, write)
	}
	return s.Cluster.Create(ctx, s.ref(), &corev1.Secret{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Secret"},
		ObjectMeta: metav1.ObjectMeta{Name: s.ref().Name, Namespace: s.Namespace, Labels: map[string]string{secretType: s.Name}},
		Type:       secretType, Data: data,
	}, write)
}
