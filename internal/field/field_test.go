package field

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"
	"sigs.k8s.io/yaml"
)

func parse(t testing.TB, text string) (object map[string]any) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &object); err != nil {
		t.Fatal(err)
	}
	return object
}

// shape knows items as keyed by name, and tags as a set.
func shape(t testing.TB) *fieldpath.Set {
	t.Helper()
	set := &fieldpath.Set{}
	if err := set.FromJSON(strings.NewReader(`{"f:items": {"k:{\"name\":\"a\"}": {"f:name": {}}}, "f:tags": {"v:\"a\"": {}}}`)); err != nil {
		t.Fatal(err)
	}
	return set
}

func TestDiff(t *testing.T) {
	for _, c := range []struct{ before, after, want string }{
		{`{a: 1}`, `{a: 1.0}`, ""},
		{`{a: {b: 1, c: 2}}`, `{}`, "remove .a.b, remove .a.c"},
		{`{}`, `{a: {}}`, "add .a"},
		{`{a: 1}`, `{a: {b: 1}}`, "replace .a"},
		{`{atomic: [1, 2]}`, `{atomic: [1, 3]}`, "replace .atomic"},
		{
			`{items: [{name: a, x: 1}, {name: b}]}`, `{items: [{name: a, x: 2}, {name: c}]}`,
			`replace .items[name="a"].x, remove .items[name="b"], add .items[name="c"]`,
		},
		{`{items: [{name: a}, {name: b}]}`, `{items: [{name: b}, {name: a}]}`, "replace .items"},
		{`{items: [{name: a}, {name: a}]}`, `{items: [{name: a}]}`, "replace .items"},
		{`{tags: [a]}`, `{tags: [a, b]}`, `add .tags[="b"]`},
	} {
		var got []string
		for _, change := range Diff(parse(t, c.before), parse(t, c.after), shape(t)) {
			got = append(got, fmt.Sprint(change.Op, " ", change.Path))
		}
		if strings.Join(got, ", ") != c.want {
			t.Errorf("%s to %s: got %q, want %q", c.before, c.after, got, c.want)
		}
	}
}

func randomObject(random *rand.Rand) map[string]any {
	items := []any{}
	for _, name := range []string{"a", "b", "c"} {
		if random.IntN(2) == 0 {
			items = append(items, map[string]any{"name": name, "x": random.Int64N(2)})
		}
	}
	return map[string]any{"items": items, "atomic": []any{random.Int64N(2)}, "map": map[string]any{fmt.Sprint("k.", random.IntN(3)): random.Int64N(2)}}
}

func TestChangesLeadFromBeforeToAfterAndTheirPathsCanBeReadBack(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		before, after := randomObject(random), randomObject(random)
		changes := Diff(before, after, shape(t))
		for _, change := range changes {
			holder := after
			if change.Op == OpRemove {
				holder = before
			}
			pattern, err := ParsePattern(change.Path.String())
			if err != nil || !slices.ContainsFunc(pattern.Resolve(holder, shape(t)), change.Path.Equals) {
				t.Fatalf("%s is not found in %v: %v", change.Path, holder, err)
			}
		}
		for _, change := range changes {
			Copy(before, after, change.Path)
		}
		items, _ := before["items"].([]any)
		slices.SortFunc(items, func(a, b any) int { return strings.Compare(fmt.Sprint(a), fmt.Sprint(b)) })
		if !reflect.DeepEqual(before, after) {
			t.Fatalf("%v gives %v, not %v", changes, before, after)
		}
	}
}

const sample = `{items: [{name: a, x: 1}, {name: "b]", x: 2}], atomic: [{x: 1}], tags: [a], labels: {example.com/k: v, "0": v}}`

func TestPattern(t *testing.T) {
	for text, want := range map[string]string{
		".items[*].x":            `[.items[name="a"].x .items[name="b]"].x]`,
		`.items[name="b]"]`:      `[.items[name="b]"]]`,
		".items[name=a].x":       `[.items[name="a"].x]`,
		"/items/1/x":             `[.items[name="b]"].x]`,
		".atomic[0].x":           `[.atomic[0].x]`,
		`.tags[="a"]`:            `[.tags[="a"]]`,
		".labels.example.com/k":  `[.labels.example.com/k]`,
		"/labels/example.com~1k": `[.labels.example.com/k]`,
		"/labels/0":              `[.labels.0]`,
		".items.x":               `[]`,
	} {
		pattern, err := ParsePattern(text)
		if got := fmt.Sprint(pattern.Resolve(parse(t, sample), shape(t))); err != nil || got != want {
			t.Errorf("%s: got %s, %v; want %s", text, got, err, want)
		}
	}
	for _, text := range []string{"", ".", "/", "spec.replicas", ".a[", ".a[]", ".a[x]", ".a[*]b", ".a.", "/a~2"} {
		if _, err := ParsePattern(text); err == nil {
			t.Errorf("%q was accepted", text)
		}
	}
}

func FuzzPattern(f *testing.F) {
	for _, text := range []string{".items[*].x", `.items[name="a",x=1]`, "/labels/example.com~1k", `.tags[="a"]`, ".atomic[0]"} {
		f.Add(text)
	}
	object, known := parse(f, sample), shape(f)
	f.Fuzz(func(t *testing.T, text string) {
		if pattern, err := ParsePattern(text); err == nil {
			for _, path := range pattern.Resolve(object, known) {
				if len(path) == 0 || !Has(object, path) {
					t.Fatalf("%q gives %q, which is not in the object", text, path)
				}
			}
		}
	})
}
