package render

import (
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"testing/fstest"
	"time"
)

const widgetSchema = `{"definitions": {"Widget": {
  "x-kubernetes-group-version-kind": [{"group": "a.example.com", "version": "v1", "kind": "Widget"}],
  "properties": {"parts": {"type": "array", "x-kubernetes-patch-merge-key": "name", "x-kubernetes-patch-strategy": "merge",
    "items": {"type": "object"}}}}}}`

func widgetWith(part string) string {
	return "apiVersion: a.example.com/v1\nkind: Widget\nmetadata: {name: w}\nparts: [{name: " + part + "}]"
}

func renderWithRemotes(ctx context.Context, files map[string]string) (Result, error) {
	source := fstest.MapFS{"schema.json": {Data: []byte(widgetSchema)}}
	for name, text := range files {
		source[name] = &fstest.MapFile{Data: []byte(text)}
	}
	return Render(ctx, Options{Files: source, AllowRemoteBases: true})
}

func TestSilentRemoteBaseFailsOnlyItsOwnBuild(t *testing.T) {
	asked := make(chan struct{}, 100)
	ended := make(chan struct{})
	silent := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {
		asked <- struct{}{}
		<-ended
	}))
	defer silent.Close()
	defer close(ended)
	for _, kustomization := range []string{
		"resources: ['URL/a.yaml']",
		"resources: ['URL/team/shop//base?ref=main']",
		"components: ['URL/team/shop//extra?ref=main']",
		"resources: ['URL/a.yaml']\nopenapi: {path: schema.json}",
		"configMapGenerator: [{name: g, files: ['key=URL/a.txt']}]",
		"transformers:\n- |\n  apiVersion: builtin\n  kind: PatchTransformer\n  metadata: {name: x}\n  path: URL/patch.yaml",
	} {
		hanging, giveUp := context.WithCancel(t.Context())
		failed := make(chan error, 1)
		go func() {
			_, err := renderWithRemotes(hanging, map[string]string{"kustomization.yaml": strings.ReplaceAll(kustomization, "URL", silent.URL)})
			failed <- err
		}()
		select {
		case <-asked:
		case err := <-failed:
			t.Fatalf("%s: the server was not asked: %v", kustomization, err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), 10*time.Second)
		_, err := renderWithRemotes(ctx, map[string]string{"kustomization.yaml": "resources: [a.yaml]\nopenapi: {path: schema.json}", "a.yaml": clean})
		cancel()
		giveUp()
		if hangErr := <-failed; err != nil || hangErr == nil {
			t.Fatalf("beside %s: %v; that build itself: %v", kustomization, err, hangErr)
		}
	}
}

func TestRemoteFilesAreReadOnceAndCountByContent(t *testing.T) {
	var version, requests atomic.Int64
	server := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		requests.Add(1)
		switch in.URL.RequestURI() {
		case "/w.yaml?token=1":
			_, _ = io.WriteString(out, widgetWith("first"))
		case "/page.html":
			_, _ = fmt.Fprint(out, "<html>", version.Load())
		default:
			http.NotFound(out, in)
		}
	}))
	defer server.Close()
	files := map[string]string{"patch.yaml": widgetWith("second"), "kustomization.yaml": strings.ReplaceAll(`
resources: ['URL/w.yaml?token=1']
patches: [{path: patch.yaml}]
openapi: {path: schema.json}
commonAnnotations: {from: 'URL/w.yaml?token=1'}
configMapGenerator: [{name: g, files: ['URL/page.html']}]`, "URL", server.URL)}
	build := func() Result {
		t.Helper()
		result, err := renderWithRemotes(t.Context(), files)
		if err != nil {
			t.Fatal(err)
		}
		return result
	}
	first := build()
	text := fmt.Sprint(first.Manifests[0].Object(), first.Manifests[1].Object())
	for _, want := range []string{"name:first", "name:second", "page.html:<html>0", "from:" + server.URL + "/w.yaml?token=1]"} {
		if !strings.Contains(text, want) || requests.Load() != 2 {
			t.Errorf("after %d requests, %s is not in %s", requests.Load(), want, text)
		}
	}
	same := build()
	version.Add(1)
	if changed := build(); same.Inputs != first.Inputs || changed.Inputs == first.Inputs {
		t.Error("the inputs do not follow the content")
	}

	files["kustomization.yaml"] = "patches: [{path: '" + server.URL + "/gone.yaml'}]"
	if _, err := renderWithRemotes(t.Context(), files); err == nil || !strings.Contains(err.Error(), "404") || strings.Contains(err.Error(), "trueup") {
		t.Error(err)
	}
}
