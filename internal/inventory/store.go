package inventory

import (
	"context"
	"crypto/sha256"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Store keeps one encoded inventory, and replaces it only as a whole.
type Store interface {
	// Load returns the zero Head if there is no inventory.
	Load(ctx context.Context) (packed []byte, head Head, err error)
	// Version returns that of the stored Head, or "" if there is none.
	Version(ctx context.Context) (string, error)
	// Replace and Remove fail with ErrConflict unless previous is still the stored Head.
	Replace(ctx context.Context, packed Packed, previous Head) (Head, error)
	Remove(ctx context.Context, previous Head) error
	// Sweep deletes what only previous needed, once next has replaced it.
	Sweep(ctx context.Context, previous, next Head)
	// Damaged returns the error for an inventory that cannot be decoded.
	Damaged(cause error) error
}

// Packed is an encoded inventory, in two pieces that Load joins. Objects often stays the same from one version to the next.
type Packed struct{ Summary, Objects []byte }

// ErrConflict means that another run has stored the inventory since it was read.
var ErrConflict = errors.New("another run keeps changing the inventory")

// Head is one stored version of an inventory. The zero Head means that there is none.
type Head struct {
	// Metadata is the head Secret without its data.
	Metadata *unstructured.Unstructured
	// Parts are the Secrets that hold the rest of a large inventory.
	Parts []Part
}

// Part is the name of a Secret, and a digest of the piece that it holds.
type Part struct {
	Name   string
	Digest [sha256.Size]byte
}

// Names reports whether the Secret of this name is one of the parts.
func (h Head) Names(secret string) bool {
	return slices.ContainsFunc(h.Parts, func(part Part) bool { return part.Name == secret })
}

// Version returns the resourceVersion, or "" for the zero Head.
func (h Head) Version() string {
	if h.Metadata == nil {
		return ""
	}
	return h.Metadata.GetResourceVersion()
}
