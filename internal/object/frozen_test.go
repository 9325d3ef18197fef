package object

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// manifestWith returns a manifest that has this spec and a string of this size.
func manifestWith(t *testing.T, spec string, size int) *Manifest {
	t.Helper()
	content := map[string]any{"kind": "Thing", "spec": decoded(t, spec), "text": strings.Repeat("x", size)}
	m, err := NewManifest(&unstructured.Unstructured{Object: content}, "", Public)
	if err != nil {
		t.Fatal(err)
	}
	if keptDecoded := m.Content().Encoded() == nil; keptDecoded != (size >= BulkySize) {
		t.Fatalf("with %d bytes of text, kept decoded: %v", size, keptDecoded)
	}
	return m
}

func TestBothFormsOfAManifestAreSearchedAlike(t *testing.T) {
	for spec, want := range map[string]struct{ mentions, empty bool }{
		`{"word": 1}`:              {mentions: true},
		`{"a": [{"b": "word"}]}`:   {mentions: true},
		`{"word": {}}`:             {mentions: true, empty: true},
		`{"words": []}`:            {empty: true},
		`{"a": "a word", "b": ""}`: {},
	} {
		for _, size := range []int{1, BulkySize} {
			m := manifestWith(t, spec, size)
			if m.Mentions("word") != want.mentions || m.HasEmptyValue() != want.empty {
				t.Errorf("%s with %d bytes of text: mentions: %v, empty: %v", spec, size, m.Mentions("word"), m.HasEmptyValue())
			}
		}
	}
}

func TestSearchingABulkyManifestDoesNotEncodeIt(t *testing.T) {
	m := manifestWith(t, `{"a": 1, "b": 2, "c": 3}`, BulkySize)
	allocations := testing.AllocsPerRun(10, func() {
		m.Mentions("word")
		m.HasEmptyValue()
	})
	if allocations > 10 {
		t.Errorf("two searches made %v allocations", allocations)
	}
}
