package render

import (
	"errors"
	"io/fs"
	"strings"
	"testing"
	"testing/fstest"
)

// faultyFS fails every use of one name.
type faultyFS struct {
	files  fstest.MapFS
	faulty string
}

var errDisk = errors.New("the disk has failed")

func (f faultyFS) Open(name string) (fs.File, error) {
	if name == f.faulty {
		return nil, errDisk
	}
	return f.files.Open(name)
}

func TestReadFaultNeverPassesForAnAbsentFile(t *testing.T) {
	files := fstest.MapFS{}
	for name, text := range map[string]string{
		"a.yaml": clean, "plain/b.yaml": clean, ".github/c.yaml": clean,
		"built/kustomization.yaml": "resources: [base]", "built/base/kustomization.yaml": "resources: [d.yaml]", "built/base/d.yaml": clean,
	} {
		files[name] = &fstest.MapFile{Data: []byte(text)}
	}
	err := fs.WalkDir(files, ".", func(name string, _ fs.DirEntry, err error) error {
		if _, err := Render(t.Context(), Options{Files: faultyFS{files, name}}); err == nil || !strings.Contains(err.Error(), errDisk.Error()) {
			t.Errorf("%s: %v", name, err)
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
}
