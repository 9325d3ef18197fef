package render

import (
	"bytes"
	"compress/gzip"
	"encoding/gob"
	"errors"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"time"

	"github.com/trueup-gitops/trueup/internal/object"
)

// keptBuilds is how many builds a cache holds.
const keptBuilds = 50

// BuildCache keeps what Kustomize made of a revision, as it was before any decryption, and the manifests of plain files.
// Every failure costs only a build.
type BuildCache struct {
	// Dir is "" for no cache.
	Dir string
	// Source tells one source from another.
	Source string
	// Revision must say what every file of the source holds.
	Revision string
	// MayHoldSecrets is set if Secrets that are not encrypted are in that folder anyway, as part of the source.
	MayHoldSecrets bool
}

// output is the result of one build.
type output struct {
	Resources []resource
	Damage    []object.Damage
	Inputs    string
}

type resource struct {
	Origin    string
	Sensitive bool
	Content   []byte
}

// program tells one trueup from another, which may build differently.
var program = sync.OnceValue(func() string {
	name, _ := os.Executable()
	info, err := os.Stat(name)
	if err != nil {
		return ""
	}
	return object.Digest([]any{info.Size(), info.ModTime().UnixNano()})
})

// cacheFile returns the file for a key, or "" if nothing is to be kept. Variables need what only the files tell.
func (o Options) cacheFile(key ...string) string {
	if o.Cache.Dir == "" || program() == "" || len(o.Vars) > 0 || o.AllowRemoteBases || o.Keys.PassOver {
		return ""
	}
	return filepath.Join(o.Cache.Dir, "builds", object.Digest([]any{program(), key, o.Keys.Any()})+".gob.gz")
}

func readCached[T any](name string) (built T, found bool) {
	file, err := os.Open(name)
	if err != nil {
		return built, false
	}
	defer file.Close()
	_ = os.Chtimes(name, time.Time{}, time.Now()) // What is used is evicted last.
	unzipper, err := gzip.NewReader(file)
	if err != nil {
		return built, false
	}
	data, err := io.ReadAll(unzipper) // That checks its checksum.
	return built, err == nil && gob.NewDecoder(bytes.NewReader(data)).Decode(&built) == nil
}

func writeCached[T any](name string, built T) {
	dir := filepath.Dir(name)
	if os.MkdirAll(dir, 0o700) != nil {
		return
	}
	defer evictBuilds(dir)
	file, err := os.CreateTemp(dir, "next")
	if err != nil {
		return
	}
	zipper, _ := gzip.NewWriterLevel(file, gzip.BestSpeed) // The level is valid.
	if errors.Join(gob.NewEncoder(zipper).Encode(built), zipper.Close(), file.Close()) != nil || os.Rename(file.Name(), name) != nil {
		_ = os.Remove(file.Name())
	}
}

func evictBuilds(dir string) {
	entries, _ := os.ReadDir(dir)
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, old := range files[min(len(files), keptBuilds):] {
		_ = os.Remove(filepath.Join(dir, old.Name()))
	}
}
