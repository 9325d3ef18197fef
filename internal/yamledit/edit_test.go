package yamledit

import (
	"errors"
	"maps"
	"math/rand/v2"
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
)

func rewriteTo(text string, want map[string]any) (string, error) {
	edited, err := Rewrite([]byte(text), func(int, map[string]any) bool { return true }, func(value map[string]any) {
		clear(value)
		maps.Copy(value, want)
	})
	return string(edited), err
}

func read(t *testing.T, text string) (value map[string]any) {
	t.Helper()
	if err := yaml.Unmarshal([]byte(text), &value); err != nil {
		t.Fatalf("%v:\n%s", err, text)
	}
	return value
}

// TestRewrite gives the editor only the value of the wanted text, and expects its bytes.
func TestRewrite(t *testing.T) {
	for _, c := range [][2]string{
		{"é: a  # why\nb: 1", "é: c  # why\nb: 1"},
		{"a: 'x'\nb: \"y\"\nc: z\n", "a: 'it''s'\nb: \"<\\n\"\nc: \"no\"\n"},
		{"a:\n    b: 1 # one\n\n# c\nc:\n  - x\n", "a:\n    b: 1 # one\n    d:\n      - name: z\n        e: 2\n\n# c\nc:\n  - x\n"},
		{"a:\n- name: x\n  v: 1\n# of z\n- name: z\n", "a:\n- name: x\n  v: 1\n- name: w\n# of z\n- name: z\n"},
		{"a:\n- v: 1\n  name: x\n- b\n- c\n", "a:\n- name: x\n- c\n"},
		{"a: {b: 1, c: [x, z]}\n", "a: {c: [x, \"p,q\", z], d: 2}\n"},
		{"a: {} # none\nb:\nc: []\n", "a: # none\n  x: 1\nb: 2\nc:\n- x\n"},
		{"a: | # sh\r\n     one\r\n\r\n     # two\r\nb: 1\r\n", "a: | # sh\r\n     one\r\n\r\n     # three\r\nb: 1\r\n"},
		{"a: |\n\n  one\u00a0\n  two \n", "a: |\n\n  three\u00a0\n  two \n"},
		{"a: |2\n    one\n  two\n", "a: |2\n    one\n  three\n"},
		{"a: [\n  x, # of x\n  z # of z\n]\n", "a: [\n  x, # of x\n]\n"},
		{"a: 1", "a: 1\nb: |\n  x\n"},
		{"a: one\n  two\nb: 1\n", "a: three\nb: 1\n"},
		{"{\n  \"a\": [1],\n  \"b\": \"x\"\n}\n", "{\n  \"a\": [1, 2],\n  \"b\": \"x\",\n  \"c\": {\"d\": \"e\"}\n}\n"},
		{"a: &a {x: 1}\nb:\n  <<: *a\n", "a: &a {x: 1}\nb:\n  <<: *a\n  x: 2\n"},
	} {
		if got, err := rewriteTo(c[0], read(t, c[1])); got != c[1] || err != nil {
			t.Errorf("got %q, %v\nwant %q", got, err, c[1])
		}
	}
	if _, err := rewriteTo("a: &a x\nb: *a", read(t, "{a: z, b: x}")); !errors.Is(err, errAnchor) {
		t.Error("an anchor gave ", err)
	}
}

func TestRewriteOfRandomValues(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	texts := []string{"a", "b", "no", "1.0", "", " x", "x: y", "# z", "two\nlines\n", "é\n  ü", "- a", "[", "null", "'", "\t", "a\n\n", "\n a\nb ", "\ta\nb"}
	var value func(depth int) any
	mapping := func(depth int) map[string]any {
		fields := map[string]any{}
		for range random.IntN(4) {
			fields[[]string{"name", "a", "b", "on", "c.d/e"}[random.IntN(5)]] = value(depth + 1)
		}
		return fields
	}
	value = func(depth int) any {
		switch kind := random.IntN(3 + 2*depth); kind {
		case 0:
			return mapping(depth)
		case 1:
			items := make([]any, random.IntN(4))
			for i := range items {
				items[i] = value(depth + 1)
			}
			return items
		case 2:
			return float64(random.IntN(3))
		}
		return texts[random.IntN(len(texts))]
	}
	for round := range 3000 {
		have, want := map[string]any{"top": mapping(0)}, map[string]any{"top": mapping(0)}
		written, _ := yaml.Marshal(have)
		body := []string{string(written), Encode(have), "top: " + style{}.flow(have["top"]) + "\n"}[round%3]
		const before, after = "# before\n", "# after\n---\nother: 1\n"
		got, err := rewriteTo(before+body+after, want)
		if err != nil || !strings.HasPrefix(got, before) || !strings.HasSuffix(got, after) || !field.Equal(read(t, got), want) {
			t.Fatalf("%v: from\n%s\nto %s, got\n%s", err, body, object.JSON(want), got)
		}
	}
}
