package e2e

import (
	"archive/tar"
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/trueup-gitops/trueup/reconcile"
)

// These tests give a chart inputs that are damaged, mistaken or beyond the limits.

func (w *world) read(path string) string { return string(must(os.ReadFile(path))(w.T)) }

func TestValuesThatHaveLostTheirContentAreRefused(t *testing.T) {
	w := newWorld(t)
	w.write(files{"values.yaml": "data: true", "prod.yaml": "logs: true", "spare.yaml": ""})
	w.template(configMap("c", ""), onlyIf(".Values.data", claim("data", "")), onlyIf(".Values.logs", claim("logs", "")), onlyIf(".Values.more", configMap("more", "")))
	w.flags = append(w.flags, "--values=prod.yaml", "--values=spare.yaml")
	w.converge("--set=more=true")
	w.converge().did(reconcile.Deleted, "ConfigMap/more") // A file that has always been empty is no fault.
	for _, name := range []string{"values.yaml", "prod.yaml"} {
		good := w.read(filepath.Join(w.source, name))
		for text, why := range map[string]string{
			"": " is empty", "\n---\n": " is empty", "404: Not Found": " has a server's error", `{"message":"404 File Not Found"}`: " has a server's error",
			"a:\n\tb: c": ":2: invalid YAML", "<html>": ":1: this is not a YAML map",
		} {
			w.write(files{name: text})
			w.refuses(nil, name+why)
		}
		w.write(files{name: good})
	}
	w.write(files{"prod.yaml": "a:\n\tb: c"})
	w.refuses(nil, "indent with spaces")
	w.write(files{"prod.yaml": "{}"})
	w.converge().did(reconcile.Deleted, "PersistentVolumeClaim/logs")

	piped := func(text string) *run {
		return w.start("sh", "-c", binary+" --source source --name app --prune --once --values - < "+w.file("input", text))
	}
	piped("more: true").exits(0)
	piped("").exits(2).says("--values - is empty")
	w.keeps("ConfigMap/more", "PersistentVolumeClaim/data")
}

func TestDamagedDependencyPrunesNothing(t *testing.T) {
	w := newWorld(t)
	dependency := func(name string) files {
		return files{"Chart.yaml": chartYAML(name, "1.0.0", ""), "templates/" + name + ".yaml": claim("'{{ .Chart.Name }}'", "")}
	}
	w.write(under("chart", files{"templates/c.yaml": configMap("c", ""), "Chart.yaml": chartYAML("shop", "1.0.0",
		"dependencies: [{name: near, version: 1.0.0, repository: file://../near}, {name: db, version: 1.0.0, alias: store}]")}))
	w.write(under("near", dependency("near")))
	w.write(under("chart/charts/database", dependency("db")))
	w.write(under("chart/charts/module", dependency("cache")))
	w.write(files{".gitmodules": "[submodule \"m\"]\n\tpath = chart/charts/module\n\turl = ../m"})
	w.flags = append(w.flags, "--path=chart")
	w.converge()
	w.keeps("PersistentVolumeClaim/near", "PersistentVolumeClaim/store", "PersistentVolumeClaim/cache")
	for _, name := range []string{"near/templates/near.yaml", "chart/charts/database/templates/db.yaml"} {
		good := w.read(filepath.Join(w.source, name))
		w.write(files{name: ""})
		w.refuses(nil, name+" is empty")
		w.write(files{name: good})
	}
	module := filepath.Join(w.source, "chart/charts/module")
	check(t, errors.Join(os.RemoveAll(module), os.Mkdir(module, 0o700)))
	w.refuses(nil, "chart/charts/module is a submodule that is not checked out")
}

func TestForgottenReleaseNamePrunesNothing(t *testing.T) {
	w := newWorld(t)
	w.template(claim("'{{ .Release.Name }}-data'", ""), configMap("'{{ .Release.Name }}'", ""))
	w.converge("--release-name=web")
	w.refuses(nil, "--release-name web", "would prune 2 of the set's 2")
	w.converge("--max-prune=100%").did(reconcile.Deleted, "ConfigMap/web")
}

func TestObjectThatBecomesAnIdleHookIsKept(t *testing.T) {
	w := newWorld(t)
	w.template(claim("data", ""), claim("logs", ""))
	w.converge()
	w.keeps("PersistentVolumeClaim/data", "PersistentVolumeClaim/logs")
	w.template(claim(keyed("data", argoHook, "Skip"), ""), claim(keyed("logs", helmHook, "test"), ""))
	w.converge().did(reconcile.Skipped, "PersistentVolumeClaim/data")
}

func TestChartPastALimitIsRefused(t *testing.T) {
	var aliases strings.Builder
	fmt.Fprintf(&aliases, "a: &a %s\nb: [%s]", strings.Repeat("x", 900<<10), strings.Repeat("*a, ", 20_000))
	var packed bytes.Buffer
	zipper := gzip.NewWriter(&packed)
	archive := tar.NewWriter(zipper)
	for i := range 20 {
		name, text := fmt.Sprint("big/files/", i), strings.Repeat("x", 4<<20)
		if i == 0 {
			name, text = "big/Chart.yaml", chartYAML("big", "1.0.0", "")
		}
		check(t, archive.WriteHeader(&tar.Header{Name: name, Size: int64(len(text)), Mode: 0o600}))
		must(archive.Write([]byte(text)))(t)
	}
	check(t, errors.Join(archive.Close(), zipper.Close()))
	for name, c := range map[string]struct {
		files files
		why   string
	}{
		"tpl of itself":    {files{"values.yaml": "t: '{{ tpl .Values.t . }}'", "templates/t.yaml": "{{ tpl .Values.t . }}"}, "is past a limit"},
		"endless loop":     {files{"templates/t.yaml": "{{ range 9000000000000 }}{{ end }}"}, "10s of processor time"},
		"one huge text":    {files{"templates/t.yaml": `{{ repeat 4000000000 "x" | len }}`}, "512 MiB of memory"},
		"too much output":  {files{"templates/t.yaml": `# {{ repeat 68000000 "x" }}`}, "renders more than 64 MiB"},
		"aliased output":   {files{"templates/t.yaml": configMap("big", "") + "\n" + aliases.String()}, "is past a limit"},
		"aliased defaults": {files{"values.yaml": aliases.String()}, "values.yaml:1: YAML aliases expand"},
		"aliased values":   {files{"prod.yaml": aliases.String()}, "prod.yaml:1: YAML aliases expand"},
		"large subcharts":  {files{"charts/a.tgz": packed.String(), "charts/b.tgz": packed.String()}, "larger than 100 MiB"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.template(configMap("c", ""))
			w.write(files{"prod.yaml": "{}"})
			for name, text := range c.files {
				check(t, os.MkdirAll(filepath.Dir(filepath.Join(w.source, name)), 0o700))
				check(t, os.WriteFile(filepath.Join(w.source, name), []byte(text), 0o600))
			}
			w.once("--values=prod.yaml").exits(2).says(c.why)
		})
	}
}

func TestRepositoryURLsAndVersionsAreHelms(t *testing.T) {
	w := newWorld(t)
	repository := w.chartRepository("")
	for _, version := range []string{"1.0.0+up1", "1.0.0+up2"} {
		repository.publish(versionedChart("shop", version, ""))
	}
	const token = "t0ps3cret-t0ken"
	server := w.serve(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		if file, found := strings.CutPrefix(in.URL.EscapedPath(), "/group%2Fproject/"); found && in.URL.Query().Get("token") == token {
			http.ServeFile(out, in, filepath.Join(repository.dir, strings.ReplaceAll(file, "%2B", "+")))
			return
		}
		out.WriteHeader(http.StatusNotFound)
	}))
	w.flags = append(w.flags, "--source", server.URL+"/group%2Fproject?token="+token, "--chart=shop")
	w.converge("--semver=1.0.0+up1").neverSays(token)
	w.expect("ConfigMap/shop", "data version", "1.0.0+up1")
	w.refuses([]string{"--semver=1.0.0+up3"}, "none of its 2 versions").neverSays(token)
	check(t, os.Remove(filepath.Join(repository.dir, "shop-1.0.0+up2.tgz")))
	w.refuses([]string{"--semver=1.0.0+up2"}, "HTTP 404").neverSays(token)

	flags := slices.Clone(w.flags)
	o := w.registry()
	w.flags = flags
	w.env = append(w.env, o.env...)
	repository.publish(versionedChart("shop", "2.0.0+build", ""))
	tool(t, repository.dir, o.env, "helm", "push", "shop-2.0.0+build.tgz", "oci://"+strings.TrimSuffix(o.repository, "/shop"))
	for _, address := range []string{o.repository + ":2.0.0_build", o.repository} {
		w.writeAt(filepath.Join(repository.dir, "index.yaml"), "entries: {shop: [{version: 2.0.0+build, urls: ['oci://"+address+"']}]}")
		w.converge("--cache-dir=" + t.TempDir())
		w.expect("ConfigMap/shop", "data version", "2.0.0+build")
	}
}
