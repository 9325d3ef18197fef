package e2e

import (
	"crypto/sha256"
	"fmt"
	"io/fs"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
)

func TestCacheIsDeletedWhileASourceIsUnpackedInIt(t *testing.T) {
	w := newWorld(t)
	w.deploy(configMap("a", ""), configMap("b", ""))
	w.keeps("ConfigMap/a", "ConfigMap/b")
	o := w.registry()
	cache := filepath.Join(w.home, "cache")
	w.flags = append(w.flags, "--cache-dir", cache)
	w.env = append(w.env, "TMPDIR="+w.file("no-folder", ""))

	// The padding is more than trueup keeps in memory.
	first := archive(t, files{"a.yaml": configMap("a", ""), "padding": strings.Repeat("x", 9<<20)})
	last := archive(t, files{"b.yaml": configMap("b", "new: value")})
	var deleted atomic.Int64
	registry := o.handler
	o.handler = http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		if in.Method == http.MethodGet && strings.HasSuffix(in.URL.Path, fmt.Sprintf("%x", sha256.Sum256([]byte(last)))) {
			// This is rm -r before it gets to the folders.
			_ = filepath.WalkDir(cache, func(path string, entry fs.DirEntry, err error) error {
				if err == nil && !entry.IsDir() && os.Remove(path) == nil {
					deleted.Add(1)
				}
				return nil
			})
		}
		registry.ServeHTTP(out, in)
	})
	o.in(files{"1.tar": first, "2.tar": last}, "oras", "push", o.repository+":latest", "1.tar", "2.tar")

	w.once().exits(0)
	w.expect("ConfigMap/b", "data new", "value")
	if deleted.Load() == 0 {
		t.Fatal("nothing was unpacked in the cache")
	}
}

// pausedGit runs git until it calls the script, which serves as a filter or a hook. finish lets it go on.
func pausedGit(w *world, repository *rig.Repository, arguments func(script string) []string) (finish func()) {
	w.Helper()
	dir := w.TempDir()
	script := filepath.Join(dir, "pre-commit")
	text := fmt.Sprintf("#!/bin/sh\ntouch '%[1]s/paused'\nwhile [ -e '%[1]s/paused' ]; do sleep 0.05; done\ncat\n", dir)
	check(w.T, os.WriteFile(script, []byte(text), 0o700))
	done := make(chan error, 1)
	go func() {
		_, err := repository.Git(arguments(script)...)
		done <- err
	}()
	eventually(w.T, "git has paused", func() bool {
		_, err := os.Stat(filepath.Join(dir, "paused"))
		return err == nil
	})
	return func() {
		check(w.T, os.Remove(filepath.Join(dir, "paused")))
		check(w.T, <-done)
	}
}

func TestFolderIsNotReadDuringAGitCheckout(t *testing.T) {
	t.Parallel()
	for _, kind := range []string{"clone", "linked worktree"} {
		t.Run(kind, func(t *testing.T) {
			w := newWorld(t)
			g := w.git()
			old := g.commit(files{"deploy/a.yaml": configMap("a", ""), "deploy/b.yaml": configMap("b", "v: old"), ".gitattributes": "b.yaml filter=slow"})
			next := g.commit(files{"deploy/b.yaml": configMap("b", "v: new")})
			checkout := *g.Repository
			if kind == "clone" {
				g.run("checkout", old)
			} else {
				checkout.Dir = filepath.Join(w.home, "linked")
				g.run("worktree", "add", checkout.Dir, old)
			}
			w.flags = append(w.flags, "--source", filepath.Join(checkout.Dir, "deploy"))
			w.once().exits(0)
			w.keeps("ConfigMap/b")

			// Git has deleted b.yaml when it runs the filter.
			finish := pausedGit(w, &checkout, func(script string) []string { return []string{"-c", "filter.slow.smudge=" + script, "checkout", next} })
			w.refuses(nil, "index.lock")
			finish()
			w.once().exits(0)
			w.expect("ConfigMap/b", "data v", "new")

			w.writeAt(filepath.Join(checkout.Dir, "deploy", "b.yaml"), configMap("b", "v: edited"))
			finish = pausedGit(w, &checkout, func(script string) []string {
				return []string{"-c", "core.hooksPath=" + filepath.Dir(script), "commit", "--all", "--message=edit"}
			})
			w.once().exits(0)
			w.expect("ConfigMap/b", "data v", "edited")
			finish()
		})
	}
}
