package decide

import (
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
)

// manifestsOf takes bodies in flow style, each after its kind and name.
func manifestsOf(t *testing.T, texts string) (manifests []*object.Manifest) {
	t.Helper()
	for text := range strings.SplitSeq(texts, ";") {
		parts := strings.SplitN(text, " ", 3)
		u := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte("{"+parts[2]+"}"), &u.Object); err != nil {
			t.Fatal(err)
		}
		u.SetAPIVersion("v1")
		u.SetKind(parts[0])
		u.SetName(parts[1])
		m, err := object.NewManifest(u, "", object.Public)
		if err != nil {
			t.Fatal(err)
		}
		manifests = append(manifests, m)
	}
	return manifests
}

func TestUnmended(t *testing.T) {
	const version = "metadata: {labels: {app.kubernetes.io/version: "
	const a, b = "{name: a, i: x},", "{name: b, i: x},"
	for name, c := range map[string]struct {
		good, bad, newest string
		mended            bool
	}{
		"another image":             {"W w image: v1", "W w image: v2", "W w image: v3", true},
		"only a label":              {"W w image: v1", "W w image: v2", "W w image: v2, label: x", false},
		"one of two changes":        {"W w image: v1, a: 1", "W w image: v2, a: 2", "W w image: v3, a: 2", false},
		"the version label stays":   {"W w a: 1, " + version + "a}}", "W w a: 2, " + version + "b}}", "W w a: 1, " + version + "b}}", true},
		"it was all that changed":   {"W w " + version + "a}}", "W w " + version + "b}}", "W w a: 1, " + version + "b}}", false},
		"another line of a file":    {`W w f: "a\nb"`, `W w f: "a\nbad"`, `W w f: "c\nbad"`, false},
		"the bad line":              {`W w f: "a\nb"`, `W w f: "a\nbad"`, `W w f: "a\ngood"`, true},
		"a lost line is still lost": {`W w f: "a\nb\nc"`, `W w f: "a\nc"`, `W w f: "a\nc\nd"`, false},
		"another argument":          {"W w args: [a]", "W w args: [a, bad]", "W w args: [b, a, bad]", false},
		"a container is put first":  {"W w c: [{name: a, i: v1}]", "W w c: [{name: a, i: v2}]", "W w c: [{name: p, i: x}, {name: a, i: v2}]", false},
		"a new variable is mended":  {"W w a: 1", "W w a: 1, env: [{name: A, value: x}]", "W w a: 1, env: [{name: A, value: z}]", true},
		"a removed field stays out": {"W w a: 1, b: 1", "W w a: 1", "W w a: 2", false},
		"a removed field is back":   {"W w a: 1, b: 1", "W w a: 1", "W w a: 1, b: 2", true},
		"a new object stays":        {"W w a: 1", "W w a: 1;W new ", "W w a: 2;W new ", false},
		"a removed object is back":  {"W w a: 1;W old a: 1", "W w a: 1", "W w a: 2;W old a: 1", true},
		"a new claim stays":         {"W w a: 1", "W w a: 2;PersistentVolumeClaim c a: 1", "W w a: 3;PersistentVolumeClaim c a: 1", true},
		"another generation":        {"ConfigMap c-2222222222 data: {a: x}", "ConfigMap c-4444444444 data: {a: bad}", "ConfigMap c-5555555555 data: {a: bad, b: x}", false},
		"the object is renamed":     {"W w image: v1", "W w image: v2", "W new image: v2", false},
		"its container is renamed":  {"W w c: [{name: a, i: v1}]", "W w c: [{name: a, i: v2}]", "W w c: [{name: b, i: v2}]", false},
		"renamed and mended":        {"W w image: v1", "W w image: v2", "W new image: v3", true},
		"a gain hides a loss":       {`W w f: "v1\nauth"`, `W w f: "v2"`, `W w f: "v3"`, false},
		"the order of named items":  {"W w c: [" + a + b + "]", "W w c: [" + b + a + "]", "W w a: 1, c: [" + b + a + "]", false},
		"only a Job was bad":        {"W w a: 1;Pod p a: 1", "W w a: 1;Pod p a: 2", "W w a: 2;Pod p a: 2", false},
		"that Job is mended":        {"W w a: 1;Pod p a: 1", "W w a: 1;Pod p a: 2", "W w a: 2;Pod p a: 3", true},
		"another line of a Secret":  {"Secret s data: {f: YQpi}", "Secret s data: {f: YQpiYWQ=}", "Secret s data: {f: YwpiYWQ=}", false},
	} {
		if left := Unmended(manifestsOf(t, c.good), manifestsOf(t, c.bad), manifestsOf(t, c.newest)); (len(left) == 0) != c.mended {
			t.Errorf("%s: %v", name, left)
		}
	}
}

// TestRollbackTarget writes a deploy as its digest, with + if it became ready, < if a rollback made it, and ! if it failed.
func TestRollbackTarget(t *testing.T) {
	for written, want := range map[string]int{
		"a+": -1, "a+ b+": 0, "a+ b c": 0, "a b c": 1, "a+ b+ c! d": 1, "a+ b+ a+ c": 2, "a+ b+ a+": 1,
		"z+ a+ b+ a+<": 0, "a+ b+ a< c": 0, "+ b": -1,
	} {
		var history []inventory.Deploy
		for word := range strings.FieldsSeq(written) {
			digest := strings.TrimRight(word, "+<!")
			deploy := inventory.Deploy{Result: inventory.Complete, Restored: strings.Contains(word, "<")}
			deploy.Rendering.Recipe.Digest = digest
			if strings.Contains(word, "+") {
				deploy.Health = inventory.BecameReady
			}
			if strings.Contains(word, "!") {
				deploy.Result = inventory.Failed
			}
			history = append(history, deploy)
		}
		if got := RollbackTarget(history, inventory.Revisions{Recipe: history[len(history)-1].Rendering.Recipe}); got != want {
			t.Errorf("%s: %d, want %d", written, got, want)
		}
	}
}
