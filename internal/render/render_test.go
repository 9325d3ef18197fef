package render

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/charmap"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/encoding/unicode/utf32"

	"github.com/trueup-gitops/trueup/internal/document"
	"github.com/trueup-gitops/trueup/internal/object"
)

const (
	head       = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: c\n"
	clean      = head + "data:\n  a: |\n    café\n    two\n  b: x\n"
	lfsPointer = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12\n"
	flow       = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "c"}, "data": {"a": "caf\u00e9\ntwo\n", "b": "x"}}`
)

func renderFiles(t *testing.T, vars map[string]string, files ...string) (Result, error) {
	t.Helper()
	root, err := filepath.EvalSymlinks(t.TempDir())
	for i := 0; i < len(files) && err == nil; i += 2 {
		err = os.WriteFile(filepath.Join(root, files[i]), []byte(files[i+1]), 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	return Render(t.Context(), Options{Files: os.DirFS(root), Vars: vars})
}

func encode(as encoding.Encoding, text string) string {
	encoded, _ := as.NewEncoder().String(text)
	return encoded
}

func TestFilesAsPeopleSaveThem(t *testing.T) {
	want, err := renderFiles(t, nil, "a.yaml", clean)
	if err != nil {
		t.Fatal(err)
	}
	crlf := strings.ReplaceAll(clean, "\n", "\r\n")
	for name, content := range map[string]string{
		"crlf.yaml": crlf, "cr.yml": strings.ReplaceAll(clean, "\n", "\r"), "BOM.YAML": "\ufeff" + clean, "joined.yaml": "\ufeff# one\n\ufeff---\n" + clean,
		"utf16le.yaml":    encode(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), crlf),
		"utf16be.yaml":    encode(unicode.UTF16(unicode.BigEndian, unicode.UseBOM), clean),
		"windows.yaml":    crlf + "\x1a",
		"documents.yaml":  "---\n---\n# only a comment\n--- # here\n" + clean + "...\n---\nnull\n",
		"directive.yaml":  "%YAML 1.2\n---\n" + clean,
		"anchors.yaml":    "apiVersion: v1\nkind: ConfigMap\nmetadata: {<<: [{name: c}, {name: other}]}\ndata: {<<: &d {a: \"café\\ntwo\\n\", b: old}, b: x}",
		"list.yaml":       "apiVersion: v1\nkind: List\nitems:\n- " + flow + "\n- {apiVersion: v1, kind: List, items: null}",
		"typed.yaml":      `{apiVersion: v1, kind: ConfigMapList, items: [{metadata: {name: c}, data: {a: "café\ntwo\n", b: x}}]}`,
		"exported.yaml":   strings.Replace(clean, "  name: c\n", "  name: c\n  uid: x\n  resourceVersion: '7'\n  creationTimestamp: null\n  annotations: {"+object.LastAppliedKey+": x}\n", 1) + "status: {}",
		"plain.JSON":      "\ufeff" + strings.ReplaceAll(flow, ", ", ",\r\n\t"),
		"array.json":      "[" + flow + "]",
		"tabbedline.yaml": strings.Replace(clean, "\ndata:", "\n\t\ndata:", 1),
	} {
		got, err := renderFiles(t, nil, name, content)
		if err != nil || len(got.Manifests) != 1 || got.Manifests[0].Digest != want.Manifests[0].Digest {
			t.Errorf("%s: %v, %+v", name, err, got)
		}
	}
	wide := func(text string) string { return encode(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), text) }
	got, err := renderFiles(t, nil, "kustomization.yaml", wide("resources:\r\n- a.yaml\r\n"), "a.yaml", wide(crlf))
	if err != nil || len(got.Manifests) != 1 || got.Manifests[0].Digest != want.Manifests[0].Digest {
		t.Errorf("through Kustomize: %v, %+v", err, got)
	}
}

func aliasBomb() string {
	text := head + "a0: &a0 [x, x, x, x, x, x, x, x, x]\n"
	for i := 1; i < 12; i++ {
		text += fmt.Sprintf("a%d: &a%[1]d [%s]\n", i, strings.Repeat(fmt.Sprintf("*a%d,", i-1), 9))
	}
	return text
}

func TestFaultsNameFileAndLine(t *testing.T) {
	for want, content := range map[string]string{
		"a.yaml:1: kind is missing":                      "apiVersion: v1\nmetadata: {name: c}",
		"a.yaml:3: metadata.name is missing":             "\n---\napiVersion: v1\nkind: Pod",
		"a.yaml:4: metadata.name must be a string":       "apiVersion: v1\nkind: List\nitems:\n- {apiVersion: v1, kind: Pod, metadata: {name: 7}}",
		`a.yaml:5: duplicate key "apiVersion"`:           head + head,
		"a.yaml:6: invalid YAML":                         head + "data:\n\ta: x",
		"a.yaml:9: invalid YAML":                         head + "data:\n  a: x\n  b: x\n  c: x\n d: x\n  e: x",
		"a.yaml:5: a key is not a plain value":           head + "data: {{ .Values.data }}",
		".metadata.labels.version must be a string":      head + "  labels: {version: 1.0}",
		`trueup.gitops/prune is "disable"`:               head + "  annotations: {trueup.gitops/prune: disable}",
		"YAML aliases expand":                            aliasBomb(),
		"a.yaml:5: nested more than":                     head + "a: " + strings.Repeat("[", 300) + strings.Repeat("]", 300),
		"a.yaml:5: nested more than 200 levels":          head + "a: &a [*a]",
		"a.yaml:1: the document is larger than 16 MiB":   head + "a: " + strings.Repeat("x", 17<<20),
		"a.yaml:7: this line is not UTF-8":               encode(charmap.Windows1252, clean),
		"a.yaml is damaged UTF-16":                       encode(unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), clean) + "x",
		"a.yaml:10: this line is not UTF-8":              clean + "# r\xe9sum\xe9",
		"a.yaml:1: this line is not UTF-8":               encode(unicode.UTF16(unicode.BigEndian, unicode.IgnoreBOM), clean),
		"a.yaml:1: this line is not UTF-8;":              encode(utf32.UTF32(utf32.LittleEndian, utf32.UseBOM), clean),
		"a.yaml is a Git LFS pointer":                    lfsPointer,
		"a.yaml:5: JSON has no infinity":                 head + "a: .inf",
		"a.yaml:5: invalid YAML: control characters are": head + "a: \x01",
	} {
		for _, files := range [][]string{{"a.yaml", content}, {"a.yaml", content, "kustomization.yaml", "resources: [a.yaml]"}} {
			if _, err := renderFiles(t, nil, files...); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("%d files: got %.300v, want %s", len(files)/2, err, want)
			}
		}
	}
	if _, err := renderFiles(t, nil, "a.json", "{\n\"a\": 1,\n}"); err == nil || !strings.Contains(err.Error(), "a.json:3: invalid JSON") {
		t.Error(err)
	}
}

func TestScalars(t *testing.T) {
	vars := map[string]string{"N": "3", "HASH": "a #b: c", "Q": `"`}
	for spec, want := range map[string]string{
		"{enabled: yes, labels: {a: on}, args: [no], y: 'yes'}":     "map[args:[no] enabled:true labels:map[a:on] y:yes]",
		"{mode: 0644, day: 2020-01-01, big: 9007199254740993}":      "map[big:9007199254740993 day:2020-01-01 mode:420]",
		"{text: '${HASH}', quoted: '${Q}${N}${Q}', '${N}': '${N}'}": "map[3:3 quoted:3 text:a #b: c]",
		"{values: {removed: null}}":                                 "map[values:map[removed:<nil>]]",
	} {
		result, err := renderFiles(t, vars, "a.yaml", "{apiVersion: example.com/v1, kind: Widget, metadata: {name: w}, spec: "+spec+"}")
		if err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(result.Manifests[0].Object().Object["spec"]); got != want {
			t.Errorf("%s: got %s", spec, got)
		}
	}
}

// renderBothWays renders one file as it is, and through Kustomize.
func renderBothWays(t *testing.T, vars map[string]string, name, content string, check func(Result, error)) {
	t.Helper()
	check(renderFiles(t, vars, name, content))
	check(renderFiles(t, vars, name, content, "kustomization.yaml", "resources: ["+name+"]"))
}

func TestQuotedPlaceholderIsNeverRetypedWithALoss(t *testing.T) {
	for value, want := range map[string][2]any{ // in quotes, and bare
		"1.20": {"1.20", 1.2}, "012345670123": {"012345670123", int64(1402433619)}, "1e3": {"1e3", int64(1000)}, "0x1F": {"0x1F", int64(31)},
		"12345678901234567890123": {"12345678901234567890123", 12345678901234567890123.0}, "True": {"True", true}, "null": {"null", nil}, "": {"", nil},
		"3": {int64(3), int64(3)}, "0.5": {0.5, 0.5}, "true": {true, true},
	} {
		const widget = "apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: w}\nspec:\n  quoted: \"${A}\"\n  bare: ${B}\n"
		renderBothWays(t, map[string]string{"A": value, "B": value}, "a.yaml", widget, func(result Result, err error) {
			if err != nil {
				t.Fatal(err)
			}
			spec, _ := result.Manifests[0].Object().Object["spec"].(map[string]any)
			if got := [2]any{spec["quoted"], spec["bare"]}; got != want {
				t.Errorf("%q: %#v", value, got)
			}
		})
	}
}

func TestControlCharactersArriveAsWritten(t *testing.T) {
	const value = "a\u0085b\x7fc\u009bd"
	for name, content := range map[string]string{
		"quoted.yaml": head + "data: {a: '" + value + "'}", "bare.yaml": head + "data:\n  a: " + value, "block.yaml": head + "data:\n  a: |-\n    " + value,
		"escaped.yaml": head + `data: {a: "a\x85b\x7fc\x9bd"}`, "raw.json": strings.Replace(flow, `caf\u00e9\ntwo\n`, value, 1),
	} {
		renderBothWays(t, nil, name, content, func(result Result, err error) {
			if err != nil {
				t.Fatalf("%s: %v", name, err)
			}
			if data, _ := result.Manifests[0].Object().Object["data"].(map[string]any); data["a"] != value {
				t.Errorf("%s: %q", name, data["a"])
			}
		})
	}
}

func TestGeneratorInputMustBeTheFileItself(t *testing.T) {
	for _, generator := range []string{"configMapGenerator: [{name: g, files: [in]}]", "secretGenerator: [{name: g, files: [key=in]}]", "secretGenerator: [{name: g, envs: [in]}]"} {
		if _, err := renderFiles(t, nil, "kustomization.yaml", generator, "in", lfsPointer); err == nil || !strings.Contains(err.Error(), "in is a Git LFS pointer") {
			t.Errorf("%s: %v", generator, err)
		}
	}
}

func TestErrorsHaveNoSecretValue(t *testing.T) {
	const secret = "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {a: b}}"
	const operation = "- op: add\n      path: /stringData/password\n      value: \"hunter2\""
	const target = "\n  target: {kind: Secret}"
	for name, patch := range map[string]string{
		"no target":  operation,
		"malformed":  operation + "\n     oops: [" + target,
		"no list":    "op: add\n    value: hunter2" + target,
		"wrong path": strings.Replace(operation, "/stringData/", "/nowhere/at/", 1) + target,
		"JSON":       `[{"op": "add", "path": "/stringData/password", "value": "hunter2"}]`,
		"bad merge":  "kind: Secret\n    stringData: {password: hunter2",
	} {
		_, err := renderFiles(t, nil, "s.yaml", secret, "kustomization.yaml", "resources: [s.yaml]\npatches:\n- patch: |\n    "+patch)
		if err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: %v", name, err)
		}
	}
	_, err := renderFiles(t, nil, "s.yaml", secret, "kustomization.yaml", "resources: [s.yaml]\npatchesStrategicMerge: ['stringData: {p: hunter2}']")
	if err == nil || strings.Contains(err.Error(), "hunter2") {
		t.Errorf("one line: %v", err)
	}
	renderBothWays(t, map[string]string{"A": "x"}, "s.yaml", strings.Replace(secret, "a: b", "a: 'p${hunter2}'", 1), func(_ Result, err error) {
		if err == nil || strings.Contains(err.Error(), "hunter2") || !strings.Contains(err.Error(), ".stringData.a") {
			t.Error(err)
		}
	})
}

func FuzzDocuments(f *testing.F) {
	for _, text := range []string{clean, flow, "[" + flow + "]", aliasBomb(), "kind: List\nitems: &a [{<<: {kind: x}}]", "kind: Secret\napiVersion: v1\nmetadata: {name: '${A}'}\nstringData: {a: b}"} {
		f.Add([]byte(text), false)
		f.Add([]byte(text), true)
	}
	f.Fuzz(func(t *testing.T, data []byte, asJSON bool) {
		name := map[bool]string{false: "a.yaml", true: "a.json"}[asJSON]
		text, err := document.Text(name, data)
		if err != nil {
			return
		}
		r, u := &renderer{Options: Options{Vars: map[string]string{"A": "x"}}}, &unit{}
		err = r.documents(&unit{name: name, quoting: quoting{}}, text, func(content map[string]any, origin string) { r.add(u, content, origin, object.Public) })
		for _, fault := range append(u.faults, err) {
			if fault != nil && !strings.HasPrefix(fault.Error(), name+":") {
				t.Fatalf("no file and line: %v", fault)
			}
		}
		for _, m := range u.result.Manifests {
			if m.Kind == "" || m.Name == "" || object.IDOf(m.Object()) != m.ID {
				t.Fatalf("half a manifest was accepted: %+v", m)
			}
		}
	})
}
