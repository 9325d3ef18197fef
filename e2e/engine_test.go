package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
	"github.com/trueup-gitops/trueup/internal/cluster"
	inventories "github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/inventory/secrets"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/reconcile"
)

// stored reads the inventory of the set app.
func (w *world) stored() *inventories.Inventory {
	w.Helper()
	inv := secrets.Open(must(cluster.New(w.plane.Admin))(w.T), w.ns, "app", true)
	check(w.T, inv.Refresh(w.Context()))
	return inv
}

// storedRun returns what the inventory has on the hook or Job at Kind/name.
func (w *world) storedRun(address string) inventories.Run {
	for _, record := range w.stored().All() {
		if record.Kind+"/"+record.Name == address {
			return record.Run
		}
	}
	return inventories.Run{}
}

func writesInventory(in *http.Request) bool {
	return isWrite(in) && strings.HasSuffix(in.URL.Path, "/secrets/trueup-inventory-app")
}

func TestRevisionThatCannotBeRecordedLeavesNothingUnguarded(t *testing.T) {
	w := newWorld(t)
	var frozen atomic.Bool
	w.proxy(func(out http.ResponseWriter, in *http.Request) bool {
		refused := frozen.Load() && writesInventory(in)
		if refused {
			http.Error(out, "frozen", http.StatusForbidden)
		}
		return refused
	})
	w.manifests(configMap("a", "k: one"), configMap("old", "k: one"))
	d := w.daemon()
	frozen.Store(true)
	w.manifests(configMap("a", "k: two"), configMap("b", ""))
	d.pass()
	d.awaitLog("cannot write the inventory")
	for _, address := range []string{"ConfigMap/a", "ConfigMap/old"} {
		w.edit("node-fetch", address, `{data: {k: edited}}`)
		w.await(address, "data k", "one")
	}
	w.expectGone("ConfigMap/b")

	frozen.Store(false)
	d.pass()
	w.await("ConfigMap/a", "data k", "two")
	w.awaitGone("ConfigMap/old")
}

func TestObjectWhoseWriteFailsIsGuardedAsLastApplied(t *testing.T) {
	w := newWorld(t)
	git := w.git()
	onPort := func(name string, port int) string {
		return service(fmt.Sprintf("%s, labels: {port: p%d}", name, port), fmt.Sprintf("type: NodePort, ports: [{port: 80, nodePort: %d}]", port))
	}
	git.manifests(onPort("a", 30021), onPort("b", 30022))
	d := w.daemon()
	git.manifests(onPort("a", 30023), onPort("b", 30023))
	d.pass()
	loser, label := "Service/a", "p30021"
	if w.value(loser, "spec ports 0 nodePort") == "30023" {
		loser, label = "Service/b", "p30022"
	}
	for restart := range 2 {
		d.awaitAction(reconcile.Failed, loser)
		w.edit("node-fetch", loser, `{metadata: {labels: {port: edited}}}`)
		w.await(loser, "metadata labels port", label)
		d.awaitLog("drift corrected", ".metadata.labels.port")
		d.awaitAction(reconcile.Failed, loser)
		if restart == 0 {
			d.stop()
			d = w.daemon()
		}
	}
}

func TestDriftSavedDuringAnotherRunsDeploymentDoesNotUndoIt(t *testing.T) {
	w := newWorld(t)
	w.manifests(configMap("x", "a: one, b: one"))
	d := w.daemon(w.rules(`rules: [{match: {manager: "kubectl*"}, action: report}]`))
	w.manifests(configMap("x", "a: two, b: one"))
	saving, proceed := make(chan struct{}), make(chan struct{})
	w.proxy(func(_ http.ResponseWriter, in *http.Request) bool {
		if writesInventory(in) {
			saving <- struct{}{}
			<-proceed
		}
		return false
	})
	deploying := w.start(binary, append(w.flags, "--once")...)

	<-saving // The run is about to mark x.
	w.edit("kubectl-edit", "ConfigMap/x", `{data: {b: edited}}`)
	x := object.ID{Kind: "ConfigMap", Namespace: w.ns, Name: "x"}
	eventually(t, "the daemon has saved the drift", func() bool {
		record, _ := w.stored().Get(x)
		return !record.DriftedSince.IsZero()
	})
	for done := false; !done; {
		proceed <- struct{}{}
		select {
		case <-saving:
			if record, _ := w.stored().Get(x); w.value("ConfigMap/x", "metadata managedFields 1") == absent && !record.Deploying {
				t.Errorf("x was written without its mark: %+v", record)
			}
		case <-deploying.exited:
			done = true
		}
	}
	deploying.exits(0)
	w.stays("ConfigMap/x", "data", `{"a":"two","b":"one"}`)
	d.neverSays("drift corrected")
}

func TestPruningStopsWhenAnotherRunReverts(t *testing.T) {
	w := newWorld(t)
	first := []string{widgetCRD(""), widget("w, finalizers: [example.com/hold]", ""), claim("data", "")}
	w.deploy(first...)
	w.keeps("PersistentVolumeClaim/data")
	w.manifests(widgetCRD(""))
	waiting, reverted := make(chan struct{}), make(chan struct{})
	var deleted, held atomic.Bool
	w.proxy(func(_ http.ResponseWriter, in *http.Request) bool {
		if in.Method == http.MethodDelete {
			deleted.Store(true)
		} else if deleted.Load() && strings.HasSuffix(in.URL.Path, "/widgets/w") && !held.Swap(true) {
			close(waiting)
			<-reverted
		}
		return false
	})
	pruning := w.start(binary, append(w.flags, "--once")...)
	<-waiting
	w.edit("operator", "Widget/w", `{metadata: {finalizers: null}}`)
	w.deploy(first...)
	close(reverted)
	pruning.exits(2).says("another run of this set has begun")
	w.settled()
}

func TestObjectIsLookedForUnderAServedVersion(t *testing.T) {
	w := newWorld(t)
	w.create("operator", widgetCRD(""))
	w.manifests(widget("w", "size: 1"), configMap("c", ""))
	d := w.daemon("--prune=false")
	w.await("Widget/w", "spec size", "1")
	d.pass()
	w.edit("operator", widgetCRDAddress, `[{op: copy, from: /spec/versions/0, path: /spec/versions/-}, {op: replace, path: /spec/versions/1/name, value: v2},
	  {op: replace, path: /spec/versions/0/served, value: false}, {op: replace, path: /spec/versions/0/storage, value: false}]`)
	eventually(t, "v1 is retired", func() bool {
		return w.get("Widget/w") == nil && strings.Contains(w.kubectl("api-versions"), w.ns+".example.com/v2")
	})
	w.manifests(configMap("c", ""))
	d.pass()
	d.awaitAction(reconcile.Skipped, "Widget/w")
	d.stop()
	w.converge().did(reconcile.Deleted, "Widget/w")
}

func TestEtcdIsRestoredUnderADaemon(t *testing.T) {
	t.Parallel()
	etcdctl := program(t, "etcdctl")
	plane := ownPlane(t)
	w := worldOn(t, plane)
	w.manifests(configMap("c", "a: one"), configMap("old", ""))
	d := w.daemon()
	backup := filepath.Join(w.home, "backup")
	check(t, plane.BackUp(etcdctl, backup))
	for n := range 300 { // So that resourceVersions stay lower for long after the restore.
		w.edit("test", "Namespace/$NS", fmt.Sprintf(`{metadata: {labels: {count: n%d}}}`, n))
	}
	w.manifests(configMap("c", "a: one"))
	d.pass()
	w.expectGone("ConfigMap/old")

	// A pass that came while the inventory's watch is down would read it anyway.
	watches := func() int {
		return len(slices.DeleteFunc(slices.Clone(must(plane.Requests(w.user))(t)), func(r rig.Request) bool { return r.Verb != "watch" || r.ObjectRef.Resource != "secrets" }))
	}
	before := watches()
	check(t, plane.Restore(etcdctl, backup))
	eventually(t, "the inventory is watched again", func() bool { return watches() > before })
	eventually(t, "the resurrected object is pruned", func() bool {
		d.pass()
		return w.gone("ConfigMap/old")
	})
	w.edit("node-fetch", "ConfigMap/c", `{data: {a: edited}}`)
	w.await("ConfigMap/c", "data a", "one")
}

func TestCommittedFixOutlastsItsPauseInAnUnfinishedRevision(t *testing.T) {
	w := newWorld(t)
	stuck := func(value string) string { return configMap("stuck, finalizers: [example.com/hold]", "k: "+value) }
	w.manifests(stuck("one"), configMap("c", "k: bad"), configMap("left", ""))
	d := w.daemon("--prune=false")
	w.pause("ConfigMap/c", "1h")
	w.edit("kubectl-edit", "ConfigMap/c", `{data: {k: fix}}`)
	w.remove("ConfigMap/stuck")
	w.manifests(stuck("two"), configMap("c", "k: fix"))
	d.pass()
	d.awaitAction(reconcile.Skipped, "ConfigMap/left")
	w.remove("ConfigMap/left")
	w.annotate("ConfigMap/c", pauseKey, "0s")
	w.await("ConfigMap/c", pausePath, absent)
	w.stays("ConfigMap/c", "data k", "fix")
	w.expectGone("ConfigMap/left")
	d.neverSays("drift corrected")
}

func TestRefusedReplacementIsNotDeletedAgainAndAgain(t *testing.T) {
	w := newWorld(t)
	var deletions atomic.Int64
	w.webhook(func(request *admissionv1.AdmissionRequest, u *unstructured.Unstructured) error {
		if request.Operation == admissionv1.Delete {
			deletions.Add(1)
		} else if !*request.DryRun && textAt(u.Object, "data k") == "two" {
			return errors.New("no")
		}
		return nil
	})
	w.manifests(configMap("c", "k: one") + "\nimmutable: true")
	d := w.daemon("--recreate")
	w.manifests(configMap("c", "k: two") + "\nimmutable: true")
	d.pass()
	w.stays("ConfigMap/c", "kind", noObject)
	if deletions.Load() != 1 {
		t.Fatalf("%d deletions", deletions.Load())
	}
}

func TestRevisionThatAWebhookOutageInterruptedIsFinished(t *testing.T) {
	w := newWorld(t)
	git := w.git()
	var failing atomic.Bool
	w.proxy(func(out http.ResponseWriter, in *http.Request) bool {
		if !isWrite(in) || !strings.HasSuffix(in.URL.Path, "/configmaps/c") || !failing.Swap(false) {
			return false
		}
		git.down.Store(true)
		out.Header().Set("Content-Type", "application/json")
		out.WriteHeader(http.StatusInternalServerError)
		_, _ = fmt.Fprint(out, `{"kind":"Status","apiVersion":"v1","status":"Failure","code":500,"message":"failed calling webhook \"a.example.com\""}`)
		return true
	})
	git.manifests(configMap("c", "k: one"), configMap("old", ""))
	d := w.daemon()
	failing.Store(true)
	git.manifests(configMap("c", "k: two"))
	d.pass()
	w.await("ConfigMap/c", "data k", "two")
	w.awaitGone("ConfigMap/old")
	d.says("failed calling webhook")
}

func TestWhatAKilledRunNeverReachedIsGuarded(t *testing.T) {
	w := newWorld(t)
	git := w.git()
	var refusing, blocking atomic.Bool
	w.webhook(func(request *admissionv1.AdmissionRequest, u *unstructured.Unstructured) error {
		if refusing.Load() && request.Name == "a" && textAt(u.Object, "data k") == "two" {
			return errors.New("no")
		}
		return nil
	})
	writing := make(chan struct{}, 2)
	w.proxy(func(_ http.ResponseWriter, in *http.Request) bool {
		blocked := blocking.Load() && isWrite(in) && strings.Contains(in.URL.Path, "/configmaps/")
		if blocked {
			writing <- struct{}{}
			<-in.Context().Done()
		}
		return blocked
	})
	git.manifests(configMap("a", "k: one"), configMap("b", "k: one"))
	w.once().exits(0)
	git.manifests(configMap("a", "k: two"), configMap("b", "k: two"))
	blocking.Store(true)
	dying := w.start(binary, append(w.flags, "--once")...)
	<-writing
	<-writing
	dying.kill()
	blocking.Store(false)
	refusing.Store(true)

	git.commit(files{"app.yaml": "a: ["})
	w.daemon().awaitLog("only partly deployed")
	w.edit("node-fetch", "ConfigMap/b", `{data: {k: edited}}`)
	w.await("ConfigMap/b", "data k", "one")
}
