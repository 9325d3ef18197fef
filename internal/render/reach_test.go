package render

import (
	"strings"
	"testing"
	"testing/fstest"
)

func TestReach(t *testing.T) {
	files := fstest.MapFS{
		"app/prod/kustomization.yaml": {Data: []byte("resources: [../base, '../../../outside', ../prod/own.yaml\n# And so on...")},
		"app/base/kustomization.yml":  {Data: []byte("components:\n- ../../shared # For all.\n- ../prod")},
		"app/base/notes.yaml":         {Data: []byte("see: ../../notes")},
		"chart/Chart.yaml":            {Data: []byte("dependencies: [{repository: file://../common}]")},
	}
	for start, want := range map[string]string{"app/prod": "app/prod app/base shared", "chart": "chart common", "gone": "gone", ".": "."} {
		if got := strings.Join(Reach(files, start), " "); got != want {
			t.Errorf("%s reaches %s, want %s", start, got, want)
		}
	}
}
