package sources

import (
	"archive/zip"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/trueup-gitops/trueup/internal/tree"
)

const (
	revisionsPerSource = 3
	maxCacheAge        = 30 * 24 * time.Hour
	maxCacheSize       = 1 << 30
	maxLinkTarget      = 4096
)

// cache keeps fetched revisions, each as one zip file. A file appears by a rename and is read through one open
// handle, so two processes need no lock. Every failure of the cache costs only a download.
type cache struct {
	options Options
	// damaged is a revision whose file could not be read. A read-only cache keeps that file.
	damaged string
}

// prefix covers the keys too, so that a revision fetched without them never counts as verified.
func (c *cache) prefix() string {
	parts := []string{c.options.URL, c.options.Ref, c.options.SemVer, c.options.Chart}
	for _, file := range c.options.VerifyKeys {
		key, _ := os.ReadFile(file) // The fetch reports a key that cannot be read.
		parts = append(parts, string(key))
	}
	return shortHash(fmt.Sprintf("%q", parts))
}

func shortHash(text string) string { return fmt.Sprintf("%.16x", sha256.Sum256([]byte(text))) }

func (c *cache) file(revision string) string {
	return filepath.Join(c.options.CacheDir, c.prefix()+"-"+shortHash(revision)+".zip")
}

var cacheFileName = regexp.MustCompile(`^([0-9a-f]{32})-[0-9a-f]{32}\.zip(\.\d+)?$`)

// entries lists the cache's own files, newest first.
func (c *cache) entries() []fs.FileInfo {
	all, _ := os.ReadDir(c.options.CacheDir)
	var files []fs.FileInfo
	for _, entry := range all {
		if info, err := entry.Info(); err == nil && cacheFileName.MatchString(entry.Name()) {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	return files
}

// latest returns the revision that was used last, or "".
func (c *cache) latest() string {
	if c.options.CacheDir == "" {
		return ""
	}
	prefix := c.prefix()
	for _, entry := range c.entries() {
		if !strings.HasPrefix(entry.Name(), prefix) || filepath.Ext(entry.Name()) != ".zip" {
			continue
		}
		if archive, err := zip.OpenReader(filepath.Join(c.options.CacheDir, entry.Name())); err == nil {
			defer archive.Close()
			revision, _, _ := strings.Cut(archive.Comment, "\n")
			return revision
		}
	}
	return ""
}

// open returns nil if the cache lacks the revision, or cannot list its files.
func (c *cache) open(revision string) *tree.Files {
	if c.options.CacheDir == "" || revision == c.damaged {
		return nil
	}
	name := c.file(revision)
	archive, err := zip.OpenReader(name)
	if err != nil {
		return nil
	}
	release := func(fault error) {
		_ = archive.Close() // It was only read.
		if fault != nil {
			c.damaged = revision
			_ = os.Remove(name)
		}
	}
	files, err := readZip(&archive.Reader, revision, c.options.MaxSize)
	if err != nil {
		release(err)
		return nil
	}
	files.Release = release
	_ = os.Chtimes(name, time.Time{}, time.Now()) // What is used is evicted last.
	return files
}

// store keeps a revision, if it can.
func (c *cache) store(revision string, files *tree.Files) {
	if c.options.CacheDir == "" || os.MkdirAll(c.options.CacheDir, 0o700) != nil {
		return
	}
	defer c.evict()
	file, err := os.CreateTemp(c.options.CacheDir, filepath.Base(c.file(revision))+".*")
	if err != nil {
		return
	}
	if errors.Join(writeZip(file, revision, files), file.Close()) != nil || os.Rename(file.Name(), c.file(revision)) != nil {
		_ = os.Remove(file.Name())
		return
	}
	c.damaged = ""
}

// evict keeps the newest files that fit the limits.
func (c *cache) evict() {
	var total int64
	perSource := map[string]int{}
	for _, entry := range c.entries() {
		parts := cacheFileName.FindStringSubmatch(entry.Name())
		age := time.Since(entry.ModTime())
		expired := age > time.Hour // for a file that was never finished
		if parts[2] == "" {
			total += entry.Size()
			perSource[parts[1]]++
			expired = age > maxCacheAge || total > maxCacheSize || perSource[parts[1]] > revisionsPerSource
		}
		if expired {
			_ = os.Remove(filepath.Join(c.options.CacheDir, entry.Name()))
		}
	}
}
