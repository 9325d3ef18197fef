package e2e

import (
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/trueup-gitops/trueup/reconcile"
)

func TestPreviewShowsTheChangedLineOfGeneratedConfig(t *testing.T) {
	w := newWorld(t)
	revision := func(level, password string) {
		w.write(files{
			"kustomization.yaml": "configMapGenerator: [{name: app, files: [app.conf]}]\nsecretGenerator: [{name: app, literals: [same=x, password=" + password + "]}]",
			"app.conf":           strings.Repeat("filler\n", 5) + "level = " + level + "\n" + strings.Repeat("filler\n", 5),
		})
	}
	revision("info", "0ld-pa55word")
	w.once().exits(0)
	revision("debug", "n3w-pa55word")
	for _, format := range []string{"text", "markdown"} {
		for _, prune := range []string{"true", "false"} {
			w.once("--dry-run", "--prune="+prune, "--output="+format).exits(1).
				says("in place of app-", " level = info\n", " level = debug\n", ".data.password").neverSays("pa55word", encoded("n3w-pa55word"), ".data.same")
		}
	}
	if comment := w.once("--dry-run", "--output=markdown").stdout.String(); !hasLine(comment, "- configmap/app-", "deleted", "takes its place") {
		t.Fatal(comment)
	}
	w.converge()
}

func TestPreviewShowsWhatIsNewAndWhoseEditGoes(t *testing.T) {
	w := newWorld(t)
	w.deploy(configMap("c", `a: "one\ntwo\n", b: x`), claim("data", ""))
	w.edit("node-fetch", "ConfigMap/c", `{data: {b: hotfix}}`)
	w.manifests(configMap("c", `a: "one\nthree\n", b: x`), strings.Replace(running("agent", "1"), "containers:", "hostNetwork: true, containers:", 1))
	w.once("--dry-run", "--output=text").exits(1).says("hostNetwork: true", "- two\n", "+ three\n", "(node-fetch, ").neverSays("(trueup", `\n`)
	comment := w.once("--dry-run", "--output=markdown").exits(1).stdout.String()
	open, folded, _ := strings.Cut(comment, "<details>")
	if !hasLine(open, "| Kind |") || !hasLine(open, "persistentvolumeclaim/data deleted") || !hasLine(open, "hotfix", "node-fetch") || !hasLine(folded, "hostNetwork: true") {
		t.Fatal(comment)
	}
}

func TestTerminalGetsEachThingOnce(t *testing.T) {
	w := newWorld(t)
	w.deploy(configMap("c", "a: x"))
	w.edit("node-fetch", "ConfigMap/c", `{data: {a: edited}}`)
	once := func(r *run, parts ...string) {
		t.Helper()
		for _, part := range parts {
			if strings.Count(r.neverSays(`{"`).output(), part) != 1 {
				t.Fatalf("%q is not said once:\n%s", part, r.output())
			}
		}
	}
	once(w.onTerminal("").exits(0), "cluster "+w.plane.Admin.Host, "edited")
	w.manifests(configMap("c", "a: x"), service("bad", "ports: []"), "note: no manifest")
	once(w.onTerminal("").exits(2), "Required value", "neither apiVersion nor kind")
	w.manifests("a: [")
	once(w.onTerminal("").exits(2), "app.yaml:1")
	once(w.onTerminal("--output=markdown >/dev/null").exits(2), "app.yaml:1")
}

func TestDeployJobFailsOnlyIfItsOwnChangeIsHeldBack(t *testing.T) {
	w := newWorld(t)
	w.deploy(configMap("held", "a: x"), configMap("other", "a: x"))
	w.annotate("ConfigMap/held", pauseKey, "1h")
	w.edit("node-fetch", "ConfigMap/held", `{data: {a: hotfix}}`)
	w.manifests(configMap("held", "a: x"), configMap("other", "a: z"))
	w.once("--exit-code=source", "--wait").exits(0).did(reconcile.Paused, "ConfigMap/held")
	w.once("--exit-code").exits(1)
	w.manifests(configMap("held", "a: z"), configMap("other", "a: z"))
	w.once("--exit-code=source", "--wait").exits(1)
}

func TestCommentOnAChartPutsTheAuthorsChangeFirst(t *testing.T) {
	w := newWorld(t)
	chart := func(version, tag string, more ...string) {
		hook := configMap(keyed("script", "helm.sh/hook", "pre-install,pre-upgrade"), "a: routine")
		documents := append(more, hook, deployment("web", "", "image: 'shop:"+tag+"',"))
		w.write(files{"Chart.yaml": chartYAML("shop", version, ""), "templates/app.yaml": strings.Join(documents, "\n---\n")})
	}
	chart("1.0.0", "1", claim("data", ""))
	w.once().exits(0)
	chart("2.0.0", "2", configMap("dashboard", `board.json: "`+strings.Repeat(`a panel\n`, 500)+`"`))
	comment := w.once("--dry-run", "--output=markdown").exits(1).neverSays("routine", "a panel", "sha256:").
		says("chart `shop 1.0.0 → 2.0.0`", "deployment.apps/web (namespace $NS): ", "500 lines").stdout.String()
	var titles []string
	for _, title := range regexp.MustCompile(`(?m)^\*\*(.*)\*\*$`).FindAllStringSubmatch(comment, -1) {
		titles = append(titles, title[1])
	}
	if want := []string{"⚠️ Deleted or recreated, with the data that they hold", "Changes", "Images", "Hooks that run"}; !slices.Equal(titles, want) {
		t.Fatal(comment)
	}
}

func TestEmptyKubeconfigIsAnError(t *testing.T) {
	w := newWorld(t)
	w.manifests(configMap("c", ""))
	w.once("--dry-run", "--kubeconfig", w.file("empty", "\n")).exits(2).says("names no cluster")
}
