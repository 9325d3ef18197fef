package object

import (
	"fmt"
	"slices"
	"testing"
)

func decoded(t *testing.T, text string) map[string]any {
	t.Helper()
	u, err := Decode([]byte(text))
	if err != nil {
		t.Fatal(err)
	}
	return u.Object
}

func TestWalkGivesEachLeafItsKeys(t *testing.T) {
	var got []string
	for steps, node := range Walk(decoded(t, `{"a": {"b": 1, "c": [true, {"d": null}]}, "e": "f", "empty": {}}`)) {
		path := ""
		for _, step := range steps {
			path += "." + step.Key
		}
		if IsLeaf(node) {
			got = append(got, fmt.Sprint(path, "=", node))
		}
	}
	slices.Sort(got)
	if want := []string{".a.b=1", ".a.c.d=<nil>", ".a.c=true", ".e=f"}; !slices.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}
