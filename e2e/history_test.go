package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/trueup-gitops/trueup/internal/status"
)

// commitBy commits these manifests under an author's name.
func (g *gitServer) commitBy(author, subject string, documents ...string) string {
	g.w.Helper()
	g.manifests(documents...)
	return g.sign(author, subject)
}

// sign gives the last commit an author and a subject.
func (g *gitServer) sign(author, subject string) string {
	g.w.Helper()
	g.run("commit", "--amend", "--allow-empty", "--quiet", "--author="+author+" <private@example.com>", "--message="+subject+"\n\nThe body.")
	return g.run("rev-parse", "HEAD")
}

func (w *world) history(args ...string) []status.Entry {
	w.Helper()
	return decoded[status.History](w.start(binary, append([]string{"history", "-n", "$NS", "-o", "json"}, args...)...).exits(0)).Entries
}

// awaitHistory waits until the history has just these kinds of entries, the oldest first.
func (w *world) awaitHistory(kinds string) (entries []status.Entry) {
	w.Helper()
	var got []string
	defer func() {
		if w.Failed() {
			w.Log("the history has ", got)
		}
	}()
	eventually(w.T, "the history has "+kinds, func() bool {
		entries, got = w.history(), nil
		slices.Reverse(entries)
		for _, entry := range entries {
			got = append(got, string(entry.Kind))
		}
		return strings.Join(got, " ") == kinds
	})
	return entries
}

func TestHistoryTellsWhoDidWhat(t *testing.T) {
	w := newWorld(t)
	g := w.git()
	w.node()
	first := g.commitBy("dev-one", "Start the shop", running("web", "shop:1"), configMap("c", "a: f1rst-value"), secret("s", "a: h1dden"))
	d := w.daemon()
	g.commitBy("dev-two", "Try \x1b[31mversion 2", running("web", "shop:2"), configMap("c", "a: f1rst-value"), secret("s", "a: h1dden"))
	d.pass()
	w.edit("node-fetch", "ConfigMap/c", `{data: {a: ed1ted-value}}`)
	w.await("ConfigMap/c", "data a", "f1rst-value")
	w.edit("kubectl-annotate", "ConfigMap/c", `{metadata: {annotations: {trueup.gitops/pause: 1h, trueup.gitops/pause-reason: INC-7}}}`)
	w.awaitHistory("deploy deploy correction pause")
	w.edit("kubectl-edit", "ConfigMap/c", `{data: {b: hotf1x-value}}`)
	if e := w.awaitHistory("deploy deploy correction pause edit")[4]; e.Result != "left" {
		t.Errorf("%+v", e)
	}
	w.edit("kubectl-annotate", "ConfigMap/c", `{metadata: {annotations: {trueup.gitops/pause: null}}}`)
	w.await("ConfigMap/c", "data b", absent)
	w.start(binary, "rollback", "$NS/app", "--to", first, "--reason=INC-8", "--wait").exits(0)
	w.start(binary, "freeze", "$NS/app", "--for=1h").exits(0)
	entries := w.awaitHistory("deploy deploy correction pause correction pause-end rollback deploy freeze")

	if e := entries[1]; e.By != "dev-two" || e.Subject != "Try \x1b[31mversion 2" || fmt.Sprint(e.Changes[0].FormerImages, e.Changes[0].Images) != "[shop:1] [shop:2]" {
		t.Errorf("%+v", e)
	}
	if e := entries[4]; e.Settled.IsZero() || fmt.Sprint(e.Fields) != "[{.data.b kubectl-edit}]" || e.Object.Name != "c" {
		t.Errorf("%+v", e)
	}
	d.stop()
	r := w.command("history", "app", "--since=1d").exits(0).neverSays("-value", "h1dden", "private@", "The body", "\x1b")
	for _, parts := range [][]string{
		{"deployed main@" + first[:7] + ", by dev-one"}, {`"Start the shop"`}, {"Deployment/", "shop:1 → shop:2"}, {"edited ConfigMap/", "by node-fetch: corrected"},
		{"paused ConfigMap/", "until", "kubectl-annotate"}, {`"INC-7"`}, {"ended: lifted"}, {"rolled back to main@" + first[:7], "by "}, {"again"}, {"froze the set until"},
	} {
		if !hasLine(r.output(), parts...) {
			t.Errorf("no line has %q:\n%s", parts, r.output())
		}
	}
	eventually(t, "all is older than a second", func() bool { return len(w.history("--since=1s")) == 0 })
	w.command("history", "nonesuch").exits(2).says(`no set named "nonesuch"`)
	w.command("history", "--since=yesterday").exits(2).says("such as 30m")
}

func TestHistoryOfAPipeline(t *testing.T) {
	w := newWorld(t)
	g := w.git()
	node := w.node()
	g.commitBy("dev-one", "Start", running("web", "1"))
	w.once("--dry-run").exits(1) // The next run takes the commit from the cache.
	w.once("--wait").exits(0)
	w.edit("kubectl-edit", "Deployment/web", `{spec: {template: {spec: {containers: [{name: app, image: other}]}}}}`)
	w.once("--drift=report").exits(1)
	written := w.value(inventory, "metadata resourceVersion")
	w.once("--drift=report").exits(1)
	w.expect(inventory, "metadata resourceVersion", written)
	node.failsJobs.Store(true)
	g.commitBy("dev-two", "Migrate", running("web", "2"), job(keyed("migrate", argoHook, "PreSync"), "", "2"))
	w.once("--source", g.Dir).exits(2)
	node.failsJobs.Store(false)
	g.commitBy("dev-two", "Take the migration out", running("web", "2"))
	w.once("--source", g.Dir, "--max-prune=100%").exits(0)
	g.commitBy("dev-two", "Break it", running("web", "2"), service("bad", "ports: [{port: 77777}]"))
	w.once("--source", g.Dir).exits(2)
	entries := w.awaitHistory("deploy edit deploy deploy refusal")
	if e := entries[0]; e.By != "dev-one" || e.Health != "ready" {
		t.Errorf("%+v", e)
	}
	if e := entries[2]; e.Subject != "Migrate" || e.Result != "failed" || !strings.Contains(e.Failure, "BackoffLimitExceeded") {
		t.Errorf("%+v", e)
	}
	if e := entries[1]; e.Result != "overwritten" {
		t.Errorf("%+v", e)
	}
	if e := entries[4]; e.Subject != "Break it" || !strings.Contains(e.Failure, "must be between 1 and 65535") || strings.Contains(e.Failure, "77777") {
		t.Errorf("%+v", e)
	}
}

func TestChartOfASetsFileIsCreditedToWhoeverChangedItsEntry(t *testing.T) {
	s := newSetsWorld(t)
	charts := s.chartRepository("")
	charts.publish(versionedChart("shop", "1.0.0", ""))
	for _, author := range []string{"dev-one", "dev-two"} {
		s.push(files{"trueup.yaml": setsFile("name: shop, chart: shop, source: '" + charts.url + "', set: [colour=" + author + "]")})
		s.git.sign(author, "Set a")
		s.once().exits(0)
		if e := s.history()[0]; e.By != author || e.ChartVersion != "1.0.0" {
			t.Fatalf("%+v", e)
		}
	}
}

func TestCorrectionDoesNotWaitForTheHistory(t *testing.T) {
	w := newWorld(t)
	var stalling atomic.Bool
	w.proxy(func(_ http.ResponseWriter, in *http.Request) bool {
		stalls := stalling.Load() && isWrite(in) && strings.Contains(in.URL.Path, "trueup-inventory")
		if stalls {
			<-in.Context().Done()
		}
		return stalls
	})
	w.manifests(configMap("c", "a: x"))
	d := w.daemon()
	stalling.Store(true)
	w.edit("node-fetch", "ConfigMap/c", `{data: {a: edited}}`)
	w.await("ConfigMap/c", "data a", "x")
	d.kill()
}
