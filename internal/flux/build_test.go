package flux

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"
)

// This test is for the race detector. A kind that is not built in makes Kustomize look into its global schema.
func TestBuildsShareNoSchema(t *testing.T) {
	var widgets strings.Builder
	for i := range 50 {
		fmt.Fprintf(&widgets, "---\n{apiVersion: example.com/v1, kind: Widget, metadata: {name: w%d}}\n", i)
	}
	var builds errgroup.Group
	for _, more := range []string{"", "openapi: {path: schema.json}", "", "openapi: {path: schema.json}"} {
		root := t.TempDir()
		write := func(name, text string) error { return os.WriteFile(filepath.Join(root, name), []byte(text), 0o600) }
		err := errors.Join(write("w.yaml", widgets.String()), write("schema.json", "{}"), write("kustomization.yaml", "resources: [w.yaml]\n"+more))
		if err != nil {
			t.Fatal(err)
		}
		builds.Go(func() error {
			built, err := new(Kustomization).Propose(t.Context(), root, Inputs{})
			if err == nil && (len(built.Manifests) != 50 || built.Manifests[0].Group != "example.com") {
				return fmt.Errorf("built %v", built.Manifests)
			}
			return err
		})
	}
	if err := builds.Wait(); err != nil {
		t.Fatal(err)
	}
}
