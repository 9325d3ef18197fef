package e2e

import (
	"bytes"
	"errors"
	"maps"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"filippo.io/age"
	"github.com/ProtonMail/go-crypto/openpgp"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
	"github.com/trueup-gitops/trueup/reconcile"
)

func chartYAML(name, version, more string) string {
	return "apiVersion: v2\nname: " + name + "\nversion: " + version + "\n" + more
}

// versionedChart has one ConfigMap, named after the chart.
func versionedChart(name, version, more string) files {
	return files{
		"Chart.yaml":       chartYAML(name, version, more),
		"values.yaml":      "colour: red",
		"templates/c.yaml": configMap("'{{ .Chart.Name }}'", "version: '{{ .Chart.Version }}', colour: '{{ .Values.colour }}'"),
	}
}

func under(dir string, content files) files {
	moved := files{}
	for name, text := range content {
		moved[dir+"/"+name] = text
	}
	return moved
}

func (w *world) template(documents ...string) {
	w.Helper()
	w.write(files{"Chart.yaml": chartYAML("shop", "1.0.0", ""), "templates/app.yaml": strings.Join(documents, "\n---\n")})
}

// chartRepository is a Helm repository that wants a password, if it has one.
type chartRepository struct {
	w        *world
	dir, url string
	// sawLogin is set once any request has had credentials.
	sawLogin atomic.Bool
}

func (w *world) chartRepository(password string) *chartRepository {
	r := &chartRepository{w: w, dir: w.TempDir()}
	r.url = w.serve(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		_, given, hasLogin := in.BasicAuth()
		r.sawLogin.CompareAndSwap(false, hasLogin)
		if password != "" && given != password {
			out.WriteHeader(http.StatusUnauthorized)
			return
		}
		in.Header.Del("If-Modified-Since")
		http.FileServer(http.Dir(r.dir)).ServeHTTP(out, in)
	})).URL
	return r
}

func (r *chartRepository) publish(chart files, flags ...string) {
	r.w.Helper()
	dir := r.w.TempDir()
	for name, text := range chart {
		r.w.writeAt(filepath.Join(dir, name), text)
	}
	tool(r.w.T, r.dir, nil, "helm", append([]string{"package", dir}, flags...)...)
	tool(r.w.T, r.dir, nil, "helm", "repo", "index", ".")
}

func TestChartRendersAsHelmDoes(t *testing.T) {
	w := newWorld(t)
	w.write(under("chart", files{
		"Chart.yaml": chartYAML("shop", "1.0.0", `dependencies:
- {name: vendored, version: 1.0.0}
- {name: near, version: 1.x, repository: file://../near, alias: renamed}
- {name: near, version: 1.x, repository: file://../near, alias: unwanted, condition: unwanted.enabled}`),
		"values.yaml":         "a: default\nb: default\nc: default\ngone: default\nunwanted: {enabled: false}\nrenamed: {colour: blue}",
		"values.schema.json":  `{"properties": {"size": {"type": "integer"}}}`,
		"prod.yaml":           "\ufeffa: prod\r\nb: prod\r\ngone: null\r\n",
		".helmignore":         "ignored.yaml",
		"crds/widget.yaml":    widgetCRD(""),
		"templates/NOTES.txt": "Thanks: [ {{ .Release.Name }}",
		"templates/app.yaml": configMap("'{{ .Release.Name }}'", `all: '{{ .Values.a }} {{ .Values.b }} {{ .Values.c }} {{ .Values.gone }} {{ .Release.Namespace }}',
  twice: first, twice: '{{ .Capabilities.APIVersions.Has "$NS.example.com/v1/Widget" }} {{ .Capabilities.APIVersions.Has "nope/v1" }} {{ .Capabilities.KubeVersion.Major }}'`) +
			"\n---\n" + widget("w", "size: 1") + "\n---\n" + job(keyed("check", helmHook, "test"), "", "1"),
		"templates/ignored.yaml": "{{ fail }}",
	}))
	w.write(under("chart/charts/vendored", versionedChart("vendored", "1.0.0", "")))
	w.write(under("near", versionedChart("near", "1.2.0", "")))
	w.flags = append(w.flags, "--path=chart", "--values=prod.yaml", "--values", w.file("local.yaml", "b: local\nc: local"), "--set=c=set,size=3", "--release-name=web")
	w.converge()
	w.expect("ConfigMap/web", "data", `{"all":"prod local set  $NS","twice":"true false 1"}`)
	w.expect("ConfigMap/renamed", "data colour", "blue")
	w.expect("ConfigMap/vendored", "data colour", "red")
	w.expectGone("ConfigMap/unwanted", "Job/check", "Secret/sh.helm.release.v1.web.v1")
	w.refuses([]string{"--set=size=large"}, "chart/values.schema.json", "size")

	// As in Helm, crds/ is neither upgraded nor deleted.
	w.keeps(widgetCRDAddress)
	w.write(files{"chart/crds/widget.yaml": widgetCRD("added: {type: string},")})
	w.converge().did(reconcile.Skipped, widgetCRDAddress)
	w.write(files{"chart/crds/widget.yaml": "# none", "chart/templates/app.yaml": "# none"})
	w.converge().did(reconcile.Skipped, widgetCRDAddress)
}

func TestChartsFaultsAreNamed(t *testing.T) {
	w := newWorld(t)
	w.template(claim("data", ""), configMap("c", ""))
	w.write(files{"templates/other.yaml": configMap("other", "")})
	w.once().exits(0)
	for text, why := range map[string]string{
		"# one\n{{ .Values.a.b }}":                "templates/app.yaml:2",
		"\n\n{{ if }}":                            "templates/app.yaml:3",
		`{{ required "set the host" .Values.h }}`: "set the host",
		"a: b\n c: d":                             "templates/app.yaml: document 1",
		"":                                        "templates/app.yaml is empty",
		`{{ randInt 3 3 }}`:                       "its second number must be greater than the first",
	} {
		w.write(files{"templates/app.yaml": text})
		w.refuses(nil, why)
	}
	w.template(configMap("c", ""))
	w.refuses([]string{"--values=missing.yaml"}, "--values missing.yaml is neither")
	w.refuses([]string{"--values", w.file("bad.yaml", "a: b\npassword: hunter2: x")}, "bad.yaml:2").neverSays("hunter2")
	w.refuses([]string{"--set=hunter2"}, "--set number 1").neverSays("hunter2")
	w.refuses([]string{"--path=templates", "--set=a=b"}, "has no Chart.yaml")
	w.write(files{"Chart.yaml": chartYAML("shop", "1.0.0", "kubeVersion: <1.20.0")})
	w.refuses(nil, "needs Kubernetes <1.20.0")
	check(t, os.Symlink(w.file("outside", "x"), filepath.Join(w.source, "link")))
	w.refuses(nil, "leads out of the source")
	w.write(files{"k/kustomization.yaml": "helmCharts: [{name: shop, repo: 'http://127.0.0.1:1'}]"})
	w.refuses([]string{"--path=k"}, "helmCharts is not supported", "--source -")
}

func TestRandomValueIsSetOnceAndStays(t *testing.T) {
	w := newWorld(t)
	n := w.node()
	revision := func(image, more string) {
		w.write(files{"templates/_password.tpl": `{{ define "password" }}{{ dig "data" "kept" (randAlphaNum 20 | b64enc) (lookup "v1" "Secret" .Release.Namespace "looked") }}{{ end }}`})
		w.template(secret("s", more+"password: '{{ randAlphaNum 20 }}'"), manifest("Secret", "looked", `data: {kept: '{{ include "password" . }}'}`),
			deployment(`web, annotations: {sum: '{{ include "password" . | sha256sum }}', at: '{{ now | date "2006-01-02" }}'}`, "",
				"image: '"+image+"', env: [{name: FIXED, value: '"+image+"'}, {name: SALT, value: '{{ uuidv4 }}'}],"),
			job(keyed("migrate-{{ randAlpha 6 | lower }}", helmHook, "pre-upgrade"), "", "1"))
	}
	state := func() string {
		return w.value("Secret/s", "data password") + w.value("Secret/looked", "data") + w.value("Deployment/web", container+"env 1") + w.value("Deployment/web", "metadata annotations")
	}
	revision("1", "")
	w.once().exits(0).says("/data/password differs from one render to the next", "/metadata/annotations/at")
	first := state()
	w.settled()
	n.hasRun("web:1")
	revision("2", "added: '{{ randAlphaNum 20 }}', ")
	w.once().exits(0)
	w.settled()
	w.expect("Deployment/web", container+"env 0 value", "2")
	if state() != first || w.value("Secret/s", "data added") == absent || len(w.list("Job")) != 1 {
		t.Fatalf("it was %s, and is %s", first, state())
	}
}

func TestChartShowsNoSecret(t *testing.T) {
	w := newWorld(t)
	key := must(age.GenerateX25519Identity())(t)
	w.create("test", secret("theirs", "token: l00ked-up-t0ken, pin: '7'"))
	w.write(files{"secrets.yaml": w.encrypt(key, "secrets.yaml", "dsn: 3ncrypt3d-dsn\nplain: visible-value\n", "--encrypted-regex=^dsn$")})
	w.flags = append(w.flags, "--values=secrets.yaml", "--sops-age-key-file", w.file("key", key.String()), "--set=db.password=g1ven-pa55word")
	const found = `(lookup "v1" "Secret" .Release.Namespace "theirs").data`
	secrets := []string{"l00ked-up-t0ken", "L00KED", "3ncrypt3d", "pin is 7", "g1ven-pa55word"}
	w.template(configMap("shouted", "a: '{{ "+found+".token | b64dec | upper }}'"), configMap("short", "a: 'pin is {{ "+found+".pin | b64dec }}'"),
		configMap("decrypted", "a: '{{ .Values.dsn | trunc 9 }}'"), configMap("given", "a: '{{ .Values.db.password }}'"),
		configMap("open, annotations: {sum: '{{ .Values.dsn | sha256sum }}'}", "a: '{{ .Values.plain }}'"))
	w.once("--dry-run", "--output=markdown").exits(1).says("visible-value").neverSays(secrets...)
	w.converge().neverSays(secrets...)
	w.expect("ConfigMap/shouted", "data a", "L00KED-UP-T0KEN")
	w.template(configMap("shouted", "a: harmless"))
	w.converge().neverSays(secrets...)
	w.template("{{ fail (" + found + ".token | b64dec) }}")
	w.refuses(nil, "templates/app.yaml:1").neverSays(secrets...)
}

func TestChartFromARepository(t *testing.T) {
	w := newWorld(t)
	home, elsewhere := w.chartRepository("s3cret-pa55"), w.chartRepository("")
	for _, version := range []string{"1.0.0", "1.1.0", "2.0.0-rc.1"} {
		home.publish(versionedChart("shop", version, ""))
	}
	w.flags = append(w.flags, "--source", home.url, "--chart=shop")
	w.refuses(nil, "authentication failed")
	w.flags = append(w.flags, w.auth(files{"username": "robot", "password": "s3cret-pa55"}))
	w.refuses([]string{"--chart=shpo"}, "it has no chart", "such as shop")
	w.refuses([]string{"--verify-key", w.file("key.pub", "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA")}, "is not signed")
	w.converge("--semver=1.0.x")
	w.expect("ConfigMap/shop", "data version", "1.0.0")

	values := w.file("values.yaml", "colour: green")
	d := w.daemon("--values", values)
	w.await("ConfigMap/shop", "data", `{"colour":"green","version":"1.1.0"}`)
	w.file("values.yaml", "colour: grey")
	d.pass()
	w.await("ConfigMap/shop", "data colour", "grey")
	w.quiet()
	if requests := w.requestsDuring(d.pass); len(requests) > 0 {
		t.Fatalf("an idle pass took %v", requests)
	}
	d.stop()

	elsewhere.publish(versionedChart("shop", "3.0.0", ""))
	check(t, os.Rename(filepath.Join(elsewhere.dir, "index.yaml"), filepath.Join(home.dir, "index.yaml")))
	index := string(must(os.ReadFile(filepath.Join(home.dir, "index.yaml")))(t))
	index = strings.Replace(index, "- shop-3", "- "+elsewhere.url+"/shop-3", 1)
	w.writeAt(filepath.Join(home.dir, "index.yaml"), strings.Replace(index, "digest: ", "digest: a", 1))
	w.refuses(nil, "does not match its digest")
	w.writeAt(filepath.Join(home.dir, "index.yaml"), index)
	w.converge()
	w.expect("ConfigMap/shop", "data version", "3.0.0")
	if elsewhere.sawLogin.Load() {
		t.Fatal("the password went to another server")
	}
}

func TestSignedChart(t *testing.T) {
	w := newWorld(t)
	keyring := func(name string) (secret, public string) {
		entity := must(openpgp.NewEntity(name, "", name+"@example.com", nil))(t)
		var private, shared bytes.Buffer
		check(t, errors.Join(entity.SerializePrivate(&private, nil), entity.Serialize(&shared)))
		dir := t.TempDir()
		check(t, rig.WriteFiles(dir, files{"secret": private.String(), "public": shared.String()}))
		return filepath.Join(dir, "secret"), filepath.Join(dir, "public")
	}
	secretKey, publicKey := keyring("maker")
	_, strangersKey := keyring("stranger")
	repository := w.chartRepository("")
	repository.publish(versionedChart("shop", "1.0.0", ""), "--sign", "--key=maker", "--keyring", secretKey)
	w.flags = append(w.flags, "--source", repository.url, "--chart=shop")
	w.refuses([]string{"--verify-key", strangersKey}, "no valid signature")
	w.converge("--verify-key", publicKey).did(reconcile.Created, "ConfigMap/shop")
}

func TestChartFromARegistry(t *testing.T) {
	w := newWorld(t)
	o, packages := w.registry(), w.chartRepository("")
	registry := "oci://" + strings.TrimSuffix(o.repository, "/shop")
	for _, version := range []string{"1.0.0", "1.1.0+build"} {
		packages.publish(versionedChart("shop", version, ""))
		tool(t, packages.dir, o.env, "helm", "push", "shop-"+version+".tgz", registry)
	}
	w.converge("--source", "oci://"+o.repository+":1.0.0")
	w.expect("ConfigMap/shop", "data version", "1.0.0")
	w.converge("--source", registry, "--chart=shop", "--set=colour=blue")
	w.expect("ConfigMap/shop", "data", `{"colour":"blue","version":"1.1.0+build"}`)
}

func TestDependenciesAreFetchedAsTheLockPins(t *testing.T) {
	w := newWorld(t)
	repository := w.chartRepository("")
	repository.publish(versionedChart("db", "1.0.0", ""))
	repository.publish(versionedChart("db", "1.5.0", ""))
	commit := func(g *gitServer, wanted string, more files) {
		chart := versionedChart("shop", "1.0.0", "dependencies: [{name: db, version: '"+wanted+"', repository: '"+repository.url+"'}]")
		maps.Copy(chart, more)
		g.commit(chart)
	}
	lock := files{"Chart.lock": "dependencies: [{name: db, version: 1.0.0, repository: '" + repository.url + "'}]"}
	g := w.git()
	w.flags = append(w.flags, w.auth(files{"username": "robot", "password": "for-git-alone"}))
	commit(g, "1.x", nil)
	w.refuses(nil, "the dependency db", "helm dependency update")
	commit(g, "1.x", lock)
	w.converge()
	w.expect("ConfigMap/db", "data version", "1.0.0")
	commit(g, "2.x", lock)
	w.refuses(nil, "has changed since Chart.lock")
	if repository.sawLogin.Load() {
		t.Fatal("the password went to another server")
	}
}

func TestManifestsFromStandardInput(t *testing.T) {
	w := newWorld(t)
	piped := func(text string, flags string) *run {
		return w.start("sh", "-c", binary+" --source - --name app --prune -o json "+flags+" < "+w.file("input", text))
	}
	piped(configMap("a", "")+"\n---\n"+configMap("b", ""), "--once").exits(0).did(reconcile.Created, "ConfigMap/a")
	piped(configMap("a", ""), "--once").exits(0).did(reconcile.Deleted, "ConfigMap/b")
	piped("", "--once").exits(2).says("renders no objects")
	piped("a: [", "--once").exits(2).says("stdin.yaml:1")
	w.write(versionedChart("shop", "1.0.0", ""))
	w.start("sh", "-c", "echo colour: piped | "+binary+" --source source --name chart --once --values -").exits(0)
	w.expect("ConfigMap/shop", "data colour", "piped")
	piped("", "").exits(2).says("needs --once")
	w.keeps("ConfigMap/a")
}
