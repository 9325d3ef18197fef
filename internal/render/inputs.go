package render

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"slices"

	"github.com/trueup-gitops/trueup/internal/object"
)

// inputs is what a rendering has read. Neither the order of reading nor reading twice changes its digest.
type inputs map[string]bool

func (in inputs) add(name string, content []byte) {
	in[fmt.Sprintf("%q %x", name, sha256.Sum256(content))] = true
}

func (in inputs) digest() string { return object.Digest(slices.Sorted(maps.Keys(in))) }

// DigestOfFiles returns a digest of the files' names and content.
func DigestOfFiles(files map[string][]byte) string {
	read := inputs{}
	for name, content := range files {
		read.add(name, content)
	}
	return read.digest()
}
