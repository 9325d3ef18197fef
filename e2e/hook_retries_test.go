package e2e

import (
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/trueup-gitops/trueup/reconcile"
)

// These tests are about when a hook runs again, and when it does not.

func TestHookThatNeverRanBecomesAnOrdinaryObject(t *testing.T) {
	w := newWorld(t)
	w.node()
	w.manifests(job(keyed("migrate", argoHook, "PreSync"), "", failingImage), configMap(keyed("note", argoHook, "PostSync"), "a: x"), configMap("c", ""))
	w.once().exits(2)
	w.manifests(job(keyed("migrate", argoHook, "PreSync"), "", "1"), configMap(keyed("note", argoWave, "-1"), "a: x"), configMap("c", ""))
	w.converge().did(reconcile.Created, "ConfigMap/note")
}

func TestScriptThatChangesUnderARunningHookRunsToo(t *testing.T) {
	w := newWorld(t)
	n := w.node()
	revision := func(version string) {
		w.manifests(configMap(keyed("script", argoHook, "PreSync", argoWave, "-1"), "sql: v"+version),
			job(keyed("migrate", argoHook, "PreSync"), "", hangingImage), running("web", version))
	}
	revision("1")
	d := w.daemon()
	d.awaitLog("waiting for Job")
	first := w.get("Job/migrate")
	revision("2")
	d.trigger()
	w.await("ConfigMap/script", "data sql", "v2")
	w.endJob(first, jobCompleted)
	eventually(t, "the migration runs again, or the image rolls out", func() bool { return n.count("migrate") == 2 || !w.gone("Deployment/web") })
	n.hasRun("migrate", "migrate")
	w.endJob(w.get("Job/migrate"), jobCompleted)
	w.await("Deployment/web", container+"image", "2")
}

func TestFailureHookRunsOnceForEachRollout(t *testing.T) {
	w := newWorld(t)
	n := w.node()
	for _, version := range []string{"one", "two"} {
		w.manifests(job(keyed("alarm", argoHook, "SyncFail"), "", "1"), running("web, labels: {version: "+version+"}", hangingImage), widget(keyed("w", argoWave, "1"), ""))
		for range 3 {
			w.once("--timeout=3s").exits(2)
		}
		if version == "one" {
			n.hasRun("web:hanging", "alarm")
		} else {
			n.hasRun("alarm")
		}
	}
}

func TestFailedMigrationBacksOff(t *testing.T) {
	w := newWorld(t)
	n := w.node()
	revision := func(version string) {
		w.manifests(job(keyed("migrate", argoHook, "PreSync"), "backoffLimit: 0,", failingImage), configMap("c", "v: "+version))
	}
	hasFailed := func(times int) time.Time {
		t.Helper()
		eventually(t, fmt.Sprintf("the migration has failed %d times", times), func() bool {
			run := w.storedRun("Job/migrate")
			return run.Failures == times && !run.FailedAt.IsZero() && run.Spent == w.get("Job/migrate").GetUID()
		})
		return w.storedRun("Job/migrate").FailedAt
	}
	revision("one")
	d := w.daemon("--interval=200ms")
	first := hasFailed(1)
	if waited := hasFailed(2).Sub(first); waited < 10*time.Second {
		t.Fatalf("it ran again after %s", waited)
	}
	d.trigger()
	hasFailed(3)
	n.hasRun("migrate", "migrate", "migrate")

	// Neither the interval nor a restart cuts the back-off short, which by now is longer than this test waits.
	d.kill()
	d = w.daemon("--interval=200ms")
	eventually(t, "there have been passes", func() bool { return d.passes() > 1 })
	d.says("migrate has failed")
	n.hasRun()
	revision("two")
	hasFailed(1)
	n.hasRun("migrate")
}

func TestRequestsGrowWithHooksAndObjectsAlone(t *testing.T) {
	w := newWorld(t)
	const hooks, objects = 40, 200
	documents := numbered(objects, plainConfigMap)
	for i := range hooks {
		documents = append(documents, job(keyed(fmt.Sprint("hook", i), helmHook, "pre-install"), "", "1"))
	}
	w.node()
	w.manifests(documents...)
	requests := w.requestsDuring(func() {
		w.daemon()
		w.await("ConfigMap/n199", "data a", "x")
		w.quiet()
	})
	if most := 3*objects + 12*hooks; len(requests) > most {
		t.Fatalf("%d requests, want at most %d", len(requests), most)
	}
}

func TestFailureHookThatCouldNotStartIsTriedAgain(t *testing.T) {
	w := newWorld(t)
	n := w.node()
	var refusing atomic.Bool
	w.proxy(func(out http.ResponseWriter, in *http.Request) bool {
		refuses := refusing.Load() && isWrite(in) && strings.HasSuffix(in.URL.Path, "/jobs/alarm")
		if refuses {
			out.WriteHeader(http.StatusForbidden)
		}
		return refuses
	})
	w.manifests(job(keyed("alarm", argoHook, "SyncFail"), "", "1"), job(keyed("migrate", argoHook, "PreSync"), "", failingImage), configMap("c", ""))
	refusing.Store(true)
	w.once().exits(2)
	refusing.Store(false)
	w.once().exits(2)
	w.once().exits(2)
	n.hasRun("migrate", "migrate", "alarm", "migrate")
}

func TestHookWaitsForItsLastJobToGoBeyondAClaim(t *testing.T) {
	w := newWorld(t)
	n := w.node()
	revision := func(version string) {
		w.manifests(job(keyed("migrate", argoHook, "PreSync"), "", "1"), job(keyed("alarm", argoHook, "SyncFail"), "", "1"), configMap("c", "v: "+version))
	}
	revision("one")
	w.once().exits(0)
	w.edit("test", "Job/migrate", "{metadata: {finalizers: [example.com/slow]}}")
	revision("two")
	r := w.rollOut()
	eventually(t, "the Job is being deleted", func() bool { return w.get("Job/migrate").GetDeletionTimestamp() != nil })
	time.Sleep(time.Until(w.storedRun("Job/migrate").Claim.Until) - 8*time.Second)
	eventually(t, "the claim is given up", func() bool { return w.storedRun("Job/migrate").Claim.By == "" })
	n.forget()
	w.edit("test", "Job/migrate", "{metadata: {finalizers: null}}")
	r.exits(0)
	n.hasRun("migrate")
}
