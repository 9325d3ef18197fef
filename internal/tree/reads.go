package tree

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strings"
	"sync"
)

// question is one thing that a reader can ask of a revision.
type question struct {
	name string
	asks asked
}

type asked byte

const (
	askedEntry asked = iota
	askedListing
	askedContent
)

// Reads is all that a reader has asked of a revision, even of files that were not there. A reader that goes only by
// its files gets the same result from any revision for which Digest is the same.
type Reads struct {
	mu        sync.Mutex
	questions []question
}

// View returns the same files for one reader, whose questions go to reads. Closing the view frees nothing, and returns
// only its own failure to read.
func (f *Files) View(reads *Reads) *Files {
	return &Files{Authorship: f.Authorship, root: f.root, reads: reads}
}

func (r *Reads) note(asks asked, name string) {
	if r != nil {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.questions = append(r.questions, question{name, asks})
	}
}

// AddTree adds all that is in a folder, for a reader that gave up before it had read all that it would have.
func (r *Reads) AddTree(files *Files, dir string) {
	_ = fs.WalkDir(files.View(r), dir, func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			r.note(askedContent, name)
		}
		return nil // What cannot be read shows in the digest.
	})
}

// Digest sums up the answers that a revision gives.
func (r *Reads) Digest(files *Files) string {
	r.mu.Lock()
	defer r.mu.Unlock()
	slices.SortFunc(r.questions, func(a, b question) int { return cmp.Or(strings.Compare(a.name, b.name), cmp.Compare(a.asks, b.asks)) })
	if distinct := slices.Compact(r.questions); len(distinct) < len(r.questions) {
		r.questions = slices.Clone(distinct)
	}
	files = files.View(nil)
	sum := sha256.New()
	for _, q := range r.questions {
		_, _ = fmt.Fprintf(sum, "\n%q %d ", q.name, q.asks) // A hash never fails.
		if err := q.answer(files, sum); err != nil {
			_, _ = fmt.Fprint(sum, err)
		}
	}
	return fmt.Sprintf("%.16x", sum.Sum(nil))
}

func (q question) answer(files *Files, to io.Writer) error {
	switch q.asks {
	case askedEntry:
		found, err := files.entry(q.name)
		if err == nil {
			_, err = fmt.Fprintf(to, "%d %d %q", found.kind, found.size, found.target)
		}
		return err
	case askedListing:
		entries, err := files.ReadDir(q.name)
		for _, entry := range entries {
			_, err = fmt.Fprintf(to, "%q %d ", entry.Name(), entry.Type())
		}
		return err
	}
	file, err := files.Open(q.name)
	if err != nil {
		return err
	}
	defer file.Close()
	var buffer [1 << 10]byte // Most manifests are small, and there may be thousands.
	_, err = io.CopyBuffer(to, file, buffer[:])
	return err
}
