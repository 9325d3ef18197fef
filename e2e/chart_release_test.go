package e2e

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/trueup-gitops/trueup/reconcile"
)

// These tests are about .Release, hooks and crds/, for which charts count on Helm's rules.

const releaseFacts = "release: '{{ .Release.Revision }} {{ .Release.IsInstall }} {{ .Release.IsUpgrade }}'"

func onlyIf(condition string, documents ...string) string {
	return "{{ if " + condition + " }}\n" + strings.Join(documents, "\n---\n") + "\n{{ end }}"
}

func TestRevisionRisesWithTheInputsAlone(t *testing.T) {
	w := newWorld(t)
	n, g := w.node(), w.git()
	g.commit(under("chart", files{"Chart.yaml": chartYAML("shop", "1.0.0", ""), "templates/app.yaml": strings.Join([]string{
		configMap("c", releaseFacts), job("'seed-{{ .Release.Revision }}'", "", "{{ .Values.image }}"),
		onlyIf(".Release.IsUpgrade", job(keyed("migrate", helmHook, "pre-upgrade"), "", "1")),
		onlyIf(".Release.IsInstall", secret("first", "key: '{{ randAlpha 9 }}'"), claim("data", ""), configMap("welcome", "")),
	}, "\n---\n")}))
	w.flags = append(w.flags, "--path=chart")
	w.converge("--set=image=one")
	w.keeps("Secret/first", "PersistentVolumeClaim/data")
	g.commit(files{"README.md": "unrelated"})
	w.once("--set=image=one").exits(0)
	w.expect("ConfigMap/c", "data release", "1 true false")
	n.hasRun("seed-1")

	w.converge("--set=image=two").says("renders it only for an installation").did(reconcile.Deleted, "Job/seed-1")
	w.expect("ConfigMap/c", "data release", "2 false true")
	n.hasRun("migrate", "seed-2")
	w.converge("--set=image=one")
	w.expect("ConfigMap/c", "data release", "3 false true")
	n.hasRun("migrate", "seed-3")
	w.remove("ConfigMap/welcome")
	w.once("--set=image=one").exits(0).neverSays("welcome")
}

func TestTwoRunsDoNotTakeOneRevisionNumber(t *testing.T) {
	w := newWorld(t)
	direct := "--kubeconfig=" + w.file("direct", w.read(w.kubeconfig))
	var holding, held atomic.Bool
	w.proxy(func(_ http.ResponseWriter, in *http.Request) bool {
		for holding.Load() && strings.HasSuffix(in.URL.Path, "/configmaps/c") && t.Context().Err() == nil {
			held.Store(true)
			time.Sleep(10 * time.Millisecond)
		}
		return false
	})
	w.template(configMap("c", releaseFacts+", by: '{{ .Values.by }}'"))
	w.once("--set=by=first").exits(0)
	holding.Store(true)
	slow := w.rollOut("--set=by=slow")
	eventually(t, "the slow run has rendered", held.Load)
	w.once(direct, "--set=by=quick").exits(0)
	holding.Store(false)
	slow.exits(0)
	w.expect("ConfigMap/c", "data", `{"by":"slow","release":"3 false true"}`)
}

func TestAdoptingAReleaseIsAnUpgrade(t *testing.T) {
	w := newWorld(t)
	n := w.node()
	chart := files{"Chart.yaml": chartYAML("shop", "1.0.0", ""), "templates/login.yaml": secret("login", "password: '{{ randAlphaNum 20 }}'"),
		"templates/app.yaml": strings.Join([]string{
			configMap("c", releaseFacts), certificates(365), deployment("web, annotations: {sum: '"+loginSum+"'}", "", ""),
			onlyIf(".Release.IsInstall", job("seed", "", "1")), onlyIf(".Values.extra", configMap("extra", "")),
			job(keyed("setup", helmHook, "post-install"), "", "1"), job(keyed("migrate", helmHook, "pre-upgrade"), "", "1"),
		}, "\n---\n")}
	w.write(chart)
	h := &helmWorld{world: w, manager: "helm"}
	for range 2 {
		must(h.helm("upgrade", "--install", "app", w.source, "--set=extra=true,db.password=g1ven-pa55word"))(t)
	}
	password, sum := w.plain("login", "password"), w.value("Deployment/web", sumPath)
	n.forget()
	w.refuses(nil, "--adopt")
	w.once("--adopt", "--dry-run").exits(1).says("ConfigMap/extra", "values differ from those of the Helm release app at db, extra").neverSays("g1ven-pa55word")
	w.once("--adopt").exits(0)
	w.settled()
	w.expect("ConfigMap/c", "data release", "3 false true")
	w.expectPlain("login", "password", password)
	w.expect("Deployment/web", sumPath, sum)
	w.expectTrusted("one.example")
	w.expectGone("Job/seed")
	if n.count("migrate") != 1 || n.count("setup") != 0 || w.gone("ConfigMap/extra") {
		t.Fatal("the hooks are not those of an upgrade, or what only the release has is gone")
	}
	w.write(files{"templates/login.yaml": secret("login", "other: x")})
	w.once().exits(0)
	w.expect("Secret/login", "data password", absent) // Helm no longer shares the field.
}

func TestAdoptingWithOtherValuesTellsThemFromWhatIsGenerated(t *testing.T) {
	w := newWorld(t)
	w.template(claim("'data-{{ randAlpha 6 | lower }}'", ""), secret("login", `joined: '{{ .Values.user }}{{ randAlphaNum 16 }}',
	  hash: '{{ print .Values.password (randAlphaNum 8) | sha256sum }}'`))
	must((&helmWorld{world: w, manager: "helm"}).helm("install", "app", w.source, "--set=user=ann,password=first"))(t)
	joined, hash := w.plain("login", "joined"), w.plain("login", "hash")
	w.keeps("PersistentVolumeClaim/" + w.list("PersistentVolumeClaim")[0].GetName())
	w.refuses([]string{"--adopt", "--set=user=ann,password=second"}, "/data/hash cannot be changed")
	w.once("--adopt", "--set=user=bob,password=first").exits(0)
	w.remove(generatedRecord)
	w.once("--set=user=bob,password=first").exits(0).says("generated values is missing", "/data/hash keeps its live text")
	w.expectPlain("login", "joined", "bob"+strings.TrimPrefix(joined, "ann"))
	w.expectPlain("login", "hash", hash)
	if claims := w.list("PersistentVolumeClaim"); len(claims) != 1 {
		t.Fatalf("%d claims", len(claims))
	}
}

func TestOutputIsSplitAndMergedAsInHelm(t *testing.T) {
	w := newWorld(t)
	n := w.node()
	const early = "pre-install,pre-upgrade"
	w.write(files{"templates/b.yaml": configMap("twice", "from: b")})
	w.template("---\n{{- if true -}}\n"+configMap("joined", "")+"\n{{- end }}", configMap("twice", "from: app"),
		configMap(keyed("script", helmHook, early, "helm.sh/hook-weight", "-1", "helm.sh/hook-delete-policy", "hook-succeeded"), "a: x"), configMap("script", "a: x"),
		job(keyed("migrate", helmHook, "pre-install"), "", hangingImage), job(keyed("migrate", helmHook, "pre-upgrade"), "", "upgrading"),
		claim(keyed("migrate", helmHook, "pre-install"), ""))
	r := w.rollOut().awaitOutput("waiting for Job")
	if w.gone("ConfigMap/script") || w.gone("PersistentVolumeClaim/migrate") || !w.gone("ConfigMap/joined") {
		t.Fatal("the hook lacks what it needs, or the rest has not waited")
	}
	w.endJob(w.get("Job/migrate"), jobCompleted)
	r.exits(0).says("as in Helm, the last one counts")
	w.settled()
	w.expect("ConfigMap/twice", "data from", "b")
	w.keeps("ConfigMap/script", "ConfigMap/joined")
	w.once("--set=next=1").exits(0)
	w.expect("Job/migrate", container+"image", "upgrading")
	n.hasRun("migrate", "migrate")
}

func TestHookMayDeleteWhatCannotChange(t *testing.T) {
	w := newWorld(t)
	w.node()
	database := manifest("StatefulSet", "db", `spec: {serviceName: db, selector: {matchLabels: {app: db}},
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: app, image: db}]}},
  volumeClaimTemplates: [{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: '{{ .Values.size }}'}}}}]}`)
	w.template(database, onlyIf(".Values.hook", job(keyed("replace", helmHook, "pre-upgrade"), "", "{{ .Values.hook }}")))
	w.converge("--set=size=1Gi")
	w.refuses([]string{"--set=size=2Gi"}, "immutable")
	w.withoutWrites(func() {
		w.once("--set=size=2Gi,hook=1", "--dry-run").exits(1).says("the server refuses it today", "Job/$NS/replace")
	})
	w.once("--set=size=2Gi,hook=1").exits(2).says("immutable")

	r := w.rollOut("--set=size=2Gi,hook=" + hangingImage).awaitOutput("waiting for Job")
	w.remove("StatefulSet/db")
	w.endJob(w.get("Job/replace"), jobCompleted)
	r.exits(0)
	w.expect("StatefulSet/db", "spec volumeClaimTemplates 0 spec resources requests storage", "2Gi")
}

func TestChartsCRDs(t *testing.T) {
	w := newWorld(t)
	w.write(files{"crds/widget.yaml": widgetCRD("")})
	w.template(configMap("c", ""))
	w.converge("--crds=skip")
	w.expectGone(widgetCRDAddress)
	w.converge().neverSays("--crds").did(reconcile.Created, widgetCRDAddress)
	w.keeps(widgetCRDAddress)

	w.write(files{"crds/widget.yaml": widgetCRD("added: {type: string},")})
	if warnings := w.converge().report().Warnings; len(warnings) == 0 || !hasLine(warnings[0], "widgets.", "--crds=update") {
		t.Fatal(warnings)
	}
	w.template(widget("w", "added: x"))
	if entry := w.refuses(nil).did(reconcile.Failed, "Widget/w"); !strings.Contains(entry.Reason, "--crds=update") {
		t.Fatal(entry.Reason)
	}
	w.once("--crds=update").exits(0).did(reconcile.Configured, widgetCRDAddress)
	w.expect("Widget/w", "spec added", "x")
	w.converge().neverSays("--crds")
	w.converge("--crds=skip")
	w.refuses([]string{"--crds=replace"}, "create, update or skip")
}

func TestSetString(t *testing.T) {
	w := newWorld(t)
	w.template(configMap("c", "kinds: '{{ kindOf .Values.a }} {{ kindOf .Values.b }} {{ .Values.b }}'"))
	w.converge("--set-string=b=007", "--set=a=1,b=2")
	w.expect("ConfigMap/c", "data kinds", "int64 string 007")
	w.refuses([]string{"--set-string=hunter2"}, "--set-string number 1").neverSays("hunter2")
}

func TestCreateNamespace(t *testing.T) {
	w := newWorld(t)
	w.template(secret("login", "password: '{{ randAlpha 9 }}'"))
	w.converge("--create-namespace").neverSays(`"Namespace"`)

	w.flags = append(w.flags, "--namespace=$NS-new")
	w.refuses(nil, "--create-namespace")
	w.converge("--create-namespace").did(reconcile.Created, "Namespace/$NS-new")
	w.keeps("Namespace/$NS-new")
	w.converge()
	w.template("# none")
	w.once("--create-namespace", "--allow-empty").exits(0)
	w.expectGone("Secret/$NS-new/login")
}
