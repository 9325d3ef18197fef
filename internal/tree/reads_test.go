package tree

import (
	"io"
	"io/fs"
	"strings"
	"testing"
)

// filesOf takes each file as name=content, and each link as name>target.
func filesOf(t *testing.T, entries string) *Files {
	t.Helper()
	files := NewFiles()
	for entry := range strings.FieldsSeq(entries) {
		name, content, isFile := strings.Cut(entry, "=")
		open := func() (io.ReadCloser, error) { return io.NopCloser(strings.NewReader(content)), nil }
		var err error
		if isFile {
			err = files.AddFile(name, int64(len(content)), open)
		} else {
			name, target, _ := strings.Cut(entry, ">")
			err = files.AddLink(name, target)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return files
}

func TestDigestOfReadsChangesOnlyWithWhatWasAsked(t *testing.T) {
	const base = "app/a=1 app/base>../one one/b=1 two/b=1 other/c=1 "
	reads, first := &Reads{}, filesOf(t, base)
	view := first.View(reads)
	_, _ = fs.ReadDir(view, "app")
	_, _ = fs.ReadFile(view, "app/a")
	_, _ = fs.ReadFile(view, "app/base/b")
	_, _ = fs.Lstat(view, "other/missing")
	for change, counts := range map[string]bool{
		"": false, "other/c=2": false, "other/new=1": false, "two/b=2": false,
		"app/a=2": true, "app/new=1": true, "one/b=2": true, "app/base>../two": true, "other/missing=1": true,
	} {
		if differs := reads.Digest(filesOf(t, base+change)) != reads.Digest(first); differs != counts {
			t.Errorf("after %q the digest differs: %t", change, differs)
		}
	}
}
