package inventory

import (
	"context"
	"errors"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// Store keeps one encoded inventory, and replaces it only as a whole.
type Store interface {
	// Load returns the zero Head if there is no inventory.
	Load(ctx context.Context) (packed []byte, head Head, err error)
	// Version returns that of the stored Head, or "" if there is none.
	Version(ctx context.Context) (string, error)
	// Replace and Remove fail with ErrConflict unless previous is still the stored Head.
	Replace(ctx context.Context, packed []byte, previous Head) (Head, error)
	Remove(ctx context.Context, previous Head) error
	// Sweep deletes what only previous needed, once next has replaced it.
	Sweep(ctx context.Context, previous, next Head)
	// Damaged returns the error for an inventory that cannot be decoded.
	Damaged(cause error) error
}

// ErrConflict means that another run has stored the inventory since it was read.
var ErrConflict = errors.New("another run keeps changing the inventory")

// Head is one stored version of an inventory. The zero Head means that there is none.
type Head struct {
	// Metadata is the head Secret without its data.
	Metadata *unstructured.Unstructured
	// Parts names the Secrets that hold the rest of a large inventory.
	Parts []string
}

// Version returns the resourceVersion, or "" for the zero Head.
func (h Head) Version() string {
	if h.Metadata == nil {
		return ""
	}
	return h.Metadata.GetResourceVersion()
}
