package tree

import (
	"fmt"
	"path/filepath"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"
)

// The limits on a source.
const (
	DefaultMaxSize = 512 << 20
	MaxFiles       = 100_000
	maxDepth       = 64
)

// TooLarge is the error for a source beyond its size limit.
func TooLarge(limit int64) error {
	return fmt.Errorf("the source is larger than %s; raise --max-source-size", resource.NewQuantity(limit, resource.BinarySI))
}

// Budget counts what a source has used of the limits.
type Budget struct {
	MaxSize int64
	size    int64
	entries int
}

// Spend accounts for an entry with this slash-separated name.
func (b *Budget) Spend(name string, size int64) error {
	b.entries++
	b.size += size
	switch {
	case !filepath.IsLocal(filepath.FromSlash(name)):
		return fmt.Errorf("the path %q leads out of the source", name)
	case strings.Count(name, "/") >= maxDepth:
		return fmt.Errorf("the path %.100q is more than %d folders deep", name, maxDepth)
	case b.entries > MaxFiles:
		return fmt.Errorf("the source has more than %d files; deploy from a smaller one", MaxFiles)
	case size < 0 || b.size > b.MaxSize || b.size < 0:
		return TooLarge(b.MaxSize)
	}
	return nil
}
