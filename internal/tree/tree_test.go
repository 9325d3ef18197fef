package tree

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestFileCountIsLimited(t *testing.T) {
	budget := Budget{MaxSize: DefaultMaxSize}
	for i := range MaxFiles + 1 {
		if err := budget.Spend("a", 0); (err != nil) != (i == MaxFiles) {
			t.Fatalf("file %d: %v", i, err)
		}
	}
}

func TestNothingIsWrittenThroughALink(t *testing.T) {
	outside := t.TempDir()
	writer := NewWriter(DefaultMaxSize, "")
	if writer.Link("folder", outside) != nil || writer.Link("file", filepath.Join(outside, "a")) != nil {
		t.Fatal("cannot make the links")
	}
	through, over := writer.File("folder/a", 1, strings.NewReader("x")), writer.File("file", 1, strings.NewReader("x"))
	if err := errors.Join(writer.Files.CopyTo(t.TempDir()), writer.Files.Close()); err != nil {
		t.Fatal(err)
	}
	if written, _ := os.ReadDir(outside); through == nil || over != nil || len(written) > 0 {
		t.Fatalf("%v, %v, %v", through, over, written)
	}
}
