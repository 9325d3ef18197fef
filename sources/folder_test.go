package sources

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/trueup-gitops/trueup/internal/tree"
)

func TestFileThatChangesAfterTheDigestIsNotRead(t *testing.T) {
	write := func(text string) func(string) error {
		return func(name string) error { return os.WriteFile(name, []byte(text), 0o600) }
	}
	for what, change := range map[string]func(string) error{"same": write("good"), "edited": write("evil"), "longer": write("goodness"), "emptied": write(""), "removed": os.Remove} {
		source := &folder{path: t.TempDir(), maxSize: 1 << 20}
		name := filepath.Join(source.path, "a.yaml")
		err := write("good")(name)
		_, files, openErr := source.Open(t.Context(), tree.Request{})
		if err := errors.Join(err, openErr, change(name)); err != nil {
			t.Fatal(err)
		}
		_, err = fs.ReadFile(files, "a.yaml")
		if errors.Is(err, fs.ErrNotExist) || (files.Close() == nil) != (err == nil) {
			t.Errorf("%s: %v could pass for an absent file", what, err)
		}
		if (err == nil) != (what == "same") {
			t.Errorf("%s: %v", what, err)
		}
	}
}
