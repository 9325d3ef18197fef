package e2e

import (
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

// These tests have several runs work on one set at once.

func TestMigrationRunsOnceUnderCIAndADaemon(t *testing.T) {
	// The daemon is held at one request while the migration ends and CI goes on.
	for name, holds := range map[string]func(*http.Request) bool{
		"nowhere":        func(*http.Request) bool { return false },
		"while it plans": func(in *http.Request) bool { return strings.HasSuffix(in.URL.Path, "/configmaps/n99") },
		"at the hook":    func(in *http.Request) bool { return strings.HasSuffix(in.URL.Path, "/jobs/migrate") },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			g, n := w.git(), w.node()
			direct := "--kubeconfig=" + w.file("direct", string(must(os.ReadFile(w.kubeconfig))(t)))
			var holding, held atomic.Bool
			w.proxy(func(_ http.ResponseWriter, in *http.Request) bool {
				for holding.Load() && holds(in) && t.Context().Err() == nil {
					held.Store(true)
					time.Sleep(10 * time.Millisecond)
				}
				return false
			})
			objects := func(version string) []string {
				return numbered(150, func(name string) string { return configMap(name, "v: "+version) })
			}
			g.manifests(objects("one")...)
			d := w.daemon()
			g.manifests(append(objects("two"), job(keyed("migrate", argoHook, "PreSync"), "", hangingImage))...)
			ci := w.rollOut(direct).awaitOutput("waiting for Job")
			holding.Store(true)
			d.trigger()
			eventually(t, "the daemon has seen the commit", func() bool { return held.Load() || hasLine(d.output(), "waiting for Job") })
			w.endJob(w.get("Job/migrate"), jobCompleted)
			ci.exits(0)
			holding.Store(false)
			w.quiet()
			n.hasRun("migrate")
			w.expect("ConfigMap/n149", "data v", "two")
		})
	}
}

func TestOnlyOneOfSeveralRunsStartsAHook(t *testing.T) {
	w := newWorld(t)
	n := w.node()
	// Writes of Jobs are slow, so that the others have their turn between a claim and its Job.
	var writes atomic.Int64
	w.proxy(func(_ http.ResponseWriter, in *http.Request) bool {
		if isWrite(in) && strings.Contains(in.URL.Path, "/jobs") {
			time.Sleep(time.Duration(writes.Add(1)%3+1) * 300 * time.Millisecond)
		}
		return false
	})
	for version := range 3 {
		w.manifests(configMap("c", fmt.Sprint("v: v", version)), job(keyed("before", argoHook, "PreSync", argoPolicy, "HookSucceeded"), "", "1"),
			job(keyed("after", argoHook, "PostSync"), "", "1"))
		for _, r := range []*run{w.rollOut(), w.rollOut(), w.rollOut()} {
			r.exits(0)
		}
		n.hasRun("before", "after")
	}
}

func TestRunWithOtherValuesStopsAnEarlierOne(t *testing.T) {
	w := newWorld(t)
	g := w.git()
	chart := func(hook string) {
		g.commit(files{"Chart.yaml": chartYAML("shop", "1.0.0", ""), "templates/hook.yaml": hook, "templates/app.yaml": configMap("c", "persist: '{{ .Values.persist }}'"),
			"templates/data.yaml": "{{ if .Values.persist }}\n" + claim("data", "") + "\n{{ end }}"})
	}
	chart(configMap("placeholder", ""))
	w.once("--set=persist=true").exits(0)
	w.keeps("PersistentVolumeClaim/data")

	chart(job(keyed("migrate", helmHook, "pre-upgrade"), "", hangingImage))
	mistaken := w.rollOut("--set=persist=false").awaitOutput("waiting for Job")
	corrected := w.rollOut("--set=persist=true").awaitOutput("waiting for Job")
	w.endJob(w.get("Job/migrate"), jobCompleted)
	mistaken.exits(2).says("another run")
	corrected.exits(0)
	w.expect("ConfigMap/c", "data persist", "true")
}

func TestOvertakenRunDoesNotTidyWhatANewerOneUses(t *testing.T) {
	w := newWorld(t)
	direct := "--kubeconfig=" + w.file("direct", string(must(os.ReadFile(w.kubeconfig))(t)))
	var holding, held atomic.Bool
	w.proxy(func(_ http.ResponseWriter, in *http.Request) bool {
		for holding.Load() && isWrite(in) && strings.HasSuffix(in.URL.Path, "/configmaps/last") && t.Context().Err() == nil {
			held.Store(true)
			time.Sleep(10 * time.Millisecond)
		}
		return false
	})
	w.manifests(configMap(keyed("script", argoHook, "PreSync", argoPolicy, "HookSucceeded"), "v: one"), configMap("last", ""))
	holding.Store(true)
	slow := w.rollOut()
	eventually(t, "the first run is in its last wave", held.Load)
	w.manifests(configMap("script", "v: two"), configMap("last", ""))
	w.once(direct).exits(0)
	w.keeps("ConfigMap/script")
	holding.Store(false)
	slow.status()
	w.expect("ConfigMap/script", "data v", "two")
}

func TestKindThatAnotherRunHasJustDefinedIsFound(t *testing.T) {
	w := newWorld(t)
	w.manifests(widgetCRD(""), widget("a", ""))
	rival := w.file("rival", w.read(w.kubeconfig))
	var first sync.Once
	w.proxy(func(_ http.ResponseWriter, in *http.Request) bool {
		if strings.Contains(in.URL.Path, "customresourcedefinitions") {
			first.Do(func() { w.once("--kubeconfig", rival).status() })
		}
		return false
	})
	w.once().exits(0)
	w.expect("Widget/a", "kind", "Widget")
}

func TestKindThatAnotherRunDefinesFirstGetsTimeToBeServed(t *testing.T) {
	w := newWorld(t)
	w.manifests(widgetCRD(""), widget("a", ""))
	rival := w.file("rival", w.read(w.kubeconfig))
	var first sync.Once
	var lags atomic.Bool
	w.proxy(func(out http.ResponseWriter, in *http.Request) bool {
		if strings.Contains(in.URL.Path, "customresourcedefinitions") && isWrite(in) {
			first.Do(func() {
				w.once("--kubeconfig", rival).status()
				lags.Store(true)
			})
		}
		if in.URL.Path != "/apis" || !lags.Swap(false) {
			return false
		}
		out.Header().Set("Content-Type", "application/json")
		_, _ = out.Write([]byte(`{"kind": "APIGroupList", "apiVersion": "v1", "groups": []}`))
		return true
	})
	w.once().exits(0)
}
