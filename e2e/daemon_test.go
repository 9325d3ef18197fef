package e2e

import (
	"crypto/hmac"
	"crypto/sha256"
	"errors"
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
	"github.com/trueup-gitops/trueup/reconcile"
)

func TestDaemonCorrectsEachKindOfDrift(t *testing.T) {
	w := newWorld(t)
	w.manifests(configMap("c", "a: x"), deployment("web", "", httpProbe))
	d := w.daemon()

	w.edit("node-fetch", "ConfigMap/c", `{data: {a: edited}}`)
	w.await("ConfigMap/c", "data a", "x")
	d.awaitLog("drift detected", ".data.a", "node-fetch", `"decision":"correct"`)
	d.awaitLog("drift corrected", `"restorePatch":[{"value":"edited","op":"replace","path":"/data/a"}]`)
	w.awaitEvent("c", "DriftDetected", ".data.a by node-fetch at 20", "decision: correct")
	w.awaitEvent("c", "DriftCorrected", ".data.a by node-fetch")

	w.edit("kubectl-edit", "ConfigMap/c", `{data: {added: x}}`)
	w.await("ConfigMap/c", "data added", absent)
	w.edit("somebody", "ConfigMap/c", `{metadata: {labels: null}}`)
	w.await("ConfigMap/c", "metadata labels trueup.gitops/name", "app")
	w.remove("ConfigMap/c")
	w.await("ConfigMap/c", "data a", "x")
	w.edit("node-fetch", "Deployment/web", swapProbe)
	w.await("Deployment/web", container+"livenessProbe httpGet port", "80")

	d.awaitAction(reconcile.Configured, "Deployment/web")
	for _, metric := range []string{"trueup_drift_detected_total", "trueup_drift_corrected_total"} {
		if all, one := d.metric(metric, `name="app"`), d.metric(metric, `kind="ConfigMap"`, `manager="node-fetch"`); all != 5 || one != 1 {
			t.Fatalf("%s: %v in all, %v by node-fetch", metric, all, one)
		}
	}
	if d.metric("trueup_drift_correction_seconds_count") != 5 || d.metric("trueup_objects") != 2 || d.metric("trueup_source_info", "sha256:") != 1 ||
		d.metric("trueup_reconcile_total", "success") != 1 || d.metric("trueup_last_success_timestamp_seconds") == 0 {
		t.Fatal(d.get("/metrics"))
	}
	if report := d.get("/report"); strings.Contains(report, `"live"`) || strings.Contains(report, "restorePatch") || d.passes() != 1 {
		t.Fatalf("after %d passes: %s", d.passes(), report)
	}
	d.stop()
	w.settled()
}

// quiet waits until the daemon has stopped making requests.
func (w *world) quiet() {
	w.Helper()
	eventually(w.T, "trueup makes no more requests", func() bool { return len(w.requestsDuring(func() { time.Sleep(1300 * time.Millisecond) })) == 0 })
}

func TestIdleDaemonAsksNothing(t *testing.T) {
	w := newWorld(t)
	w.manifests(deployment("web", "", ""), configMap("c", "a: x"), configMap("left, annotations: {trueup.gitops/drift: report}", "a: x"))
	d := w.daemon()
	w.edit("node-fetch", "ConfigMap/left", `{data: {a: edited}}`)
	d.awaitAction(reconcile.Drifted, "ConfigMap/left")
	w.quiet()
	if requests := w.requestsDuring(func() {
		w.edit("kube-controller-manager", "Deployment/web", `{status: {replicas: 1}}`, "status")
		w.create("somebody", configMap("unrelated", ""))
		d.pass()
		d.pass()
		w.stays("ConfigMap/left", "data a", "edited")
	}); len(requests) > 0 {
		t.Fatal(requests)
	}

	requests := w.requestsDuring(func() {
		w.edit("node-fetch", "ConfigMap/c", `{data: {added: x}}`)
		w.awaitEvent("c", "DriftCorrected")
		w.quiet()
	})
	// Two dry-runs, the takeover and the apply. Its own writes cause nothing more.
	if own := slices.DeleteFunc(slices.Clone(requests), func(r rig.Request) bool { return r.ObjectRef.Resource != "configmaps" }); len(own) != 4 {
		t.Fatal(own)
	}
}

func TestKindWhoseCRDArrivesLater(t *testing.T) {
	w := newWorld(t)
	w.manifests(widget("w", "size: 1"))
	d := w.daemon()
	d.awaitLog("does not serve this kind")
	w.create("somebody", widgetCRD(""))
	w.await("Widget/w", "spec size", "1")
	d.awaitAction(reconcile.Created, "Widget/w")
	w.edit("node-fetch", "Widget/w", `{spec: {size: 2, tags: [x]}}`)
	w.await("Widget/w", "spec", `{"mode":"auto","size":1}`)
}

func TestDeletedCRDComesBackWithItsObjects(t *testing.T) {
	w := newWorld(t)
	w.manifests(widgetCRD(""), widget("w", "size: 1"))
	w.daemon()
	uid := w.value(widgetCRDAddress, "metadata uid")
	w.remove(widgetCRDAddress)
	eventually(t, "there is a new CRD", func() bool {
		return !slices.Contains([]string{uid, noObject}, w.value(widgetCRDAddress, "metadata uid"))
	})
	w.await("Widget/w", "spec size", "1")
	w.edit("node-fetch", "Widget/w", `{spec: {size: 2}}`)
	w.await("Widget/w", "spec size", "1")
}

func TestExpiredWatchMissesNothing(t *testing.T) {
	w := newWorld(t)
	w.manifests(configMap("edited", "a: x"), configMap("deleted", "a: x"))
	var expiring atomic.Bool
	expired := make(chan struct{})
	server := w.proxy(func(out http.ResponseWriter, in *http.Request) bool {
		if !strings.HasSuffix(in.URL.Path, "/configmaps") || !in.URL.Query().Has("watch") || !expiring.CompareAndSwap(true, false) {
			return false
		}
		expired <- struct{}{}
		<-expired
		_, _ = fmt.Fprint(out, `{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","status":"Failure","reason":"Expired","code":410}}`)
		return true
	})
	w.daemon()
	expiring.Store(true)
	server.CloseClientConnections()
	<-expired
	w.edit("node-fetch", "ConfigMap/edited", `{data: {a: edited}}`)
	w.remove("ConfigMap/deleted")
	close(expired)
	w.await("ConfigMap/edited", "data a", "x")
	w.await("ConfigMap/deleted", "data a", "x")
}

// restrict has trueup act as an account with just these rules in the namespace.
func (w *world) restrict(rules string) {
	w.Helper()
	w.apply("test", manifest("Role", "limited", "rules: "+rules))
	w.apply("test", manifest("RoleBinding", "limited", `roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: limited}
subjects: [{kind: ServiceAccount, name: limited, namespace: $NS}]`))
	w.flags = append(w.flags, "--as=system:serviceaccount:$NS:limited")
}

func TestForbiddenWatchFallsBackToTheInterval(t *testing.T) {
	w := newWorld(t)
	w.restrict(`[{apiGroups: [""], resources: ["*"], verbs: [get, list, create, patch]}]`)
	w.manifests(configMap("c", "a: x"))
	d := w.daemon("--interval=300ms")
	d.awaitLog("warn", "watching is forbidden", "ConfigMap")
	w.await("ConfigMap/c", "data a", "x")
	w.edit("node-fetch", "ConfigMap/c", `{data: {a: edited}}`)
	w.await("ConfigMap/c", "data a", "x")
}

func TestLastGoodRevisionStaysInForce(t *testing.T) {
	for name, breakIt := range map[string]func(*gitServer){
		"server down":    func(g *gitServer) { g.down.Store(true) },
		"broken YAML":    func(g *gitServer) { g.commit(files{"app.yaml": "a: ["}) },
		"invalid object": func(g *gitServer) { g.manifests(configMap("c", "a: two"), service("bad", "ports: []")) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			git := w.git()
			git.manifests(configMap("c", "a: one"), configMap("old", ""))
			d := w.daemon("--interval=300ms")
			breakIt(git)
			for restart := range 2 {
				d.awaitLog(`"level":"error"`)
				w.edit("node-fetch", "ConfigMap/c", `{data: {a: edited}}`)
				w.await("ConfigMap/c", "data a", "one")
				w.expect("ConfigMap/old", "kind", "ConfigMap")
				if !git.down.Load() {
					check(t, os.RemoveAll(w.home+"/.cache"))
				}
				if restart == 0 {
					d.stop()
					d = w.daemon("--interval=300ms")
				}
			}
			git.down.Store(false)
			git.manifests(configMap("c", "a: three"))
			w.await("ConfigMap/c", "data a", "three")
			eventually(t, "the old object is pruned", func() bool { return w.gone("ConfigMap/old") })
		})
	}
}

func TestRevisionThatStopsHalfwayLeavesNothingUnguarded(t *testing.T) {
	w := newWorld(t)
	git := w.git()
	role := func(label string) string { return manifest("ClusterRole", "$NS, labels: {a: "+label+"}", "") }
	git.manifests(role("one"), configMap("c", "a: one"), configMap("old", "a: one"))
	d := w.daemon("--interval=300ms")
	git.manifests(role("two"), configMap("c", "a: two"), namespace("$NS-new"), service("bad, namespace: $NS-new", "ports: []"))
	for restart := range 2 {
		d.awaitLog(`"level":"error"`, "Service/")
		w.edit("node-fetch", "ClusterRole/$NS", `{metadata: {labels: {a: edited}}}`)
		w.edit("node-fetch", "ConfigMap/c", `{data: {a: edited}}`)
		w.remove("ConfigMap/old")
		w.await("ClusterRole/$NS", "metadata labels a", "two")
		w.await("ConfigMap/c", "data a", "one")
		w.await("ConfigMap/old", "data a", "one")
		if restart == 0 {
			d.stop()
			check(t, os.RemoveAll(w.home+"/.cache"))
			d = w.daemon("--interval=300ms")
		}
	}
	git.manifests(role("two"), configMap("c", "a: two"), namespace("$NS-new"))
	w.await("ConfigMap/c", "data a", "two")
	w.awaitGone("ConfigMap/old")
	w.stays("ConfigMap/c", "data a", "two")
}

func TestHalfwayRevisionThatAnotherRunCompletesIsNotUndone(t *testing.T) {
	w := newWorld(t)
	git := w.git()
	git.manifests(configMap("c", "a: one"), configMap("old", ""))
	d := w.daemon("--interval=300ms")
	// The Pod is refused until its namespace has a default account.
	second := []string{configMap("c", "a: two"), namespace("$NS-new"), manifest("Pod", "p, namespace: $NS-new", "spec: {containers: [{name: a, image: a}]}")}
	git.manifests(second...)
	d.awaitLog(`"level":"error"`, "Pod/")
	w.edit("node-fetch", "ConfigMap/c", `{data: {a: edited}}`)
	w.await("ConfigMap/c", "data a", "one")
	git.down.Store(true)
	d.awaitLog(`"level":"error"`, "source http")

	w.create("test", manifest("ServiceAccount", "default, namespace: $NS-new", ""))
	w.once("--source=file://"+git.Dir).exits(0).did(reconcile.Deleted, "ConfigMap/old")
	d.pass()
	d.pass()
	w.expect("ConfigMap/c", "data a", "two")
	w.expectGone("ConfigMap/old")
}

func TestOneStuckObjectHoldsUpNoOther(t *testing.T) {
	w := newWorld(t)
	stuck, release := make(chan struct{}, 100), make(chan struct{})
	var blocking atomic.Bool
	w.webhook(func(_ *admissionv1.AdmissionRequest, u *unstructured.Unstructured) error {
		if blocking.Load() && u.GetName() == "stuck" && textAt(u.Object, "data a") == "x" {
			stuck <- struct{}{}
			<-release
			return errors.New("no")
		}
		return nil
	})
	w.manifests(configMap("stuck", "a: x"), configMap("free", "a: x"))
	d := w.daemon()
	blocking.Store(true)
	w.edit("node-fetch", "ConfigMap/stuck", `{data: {a: edited}}`)
	<-stuck
	w.edit("node-fetch", "ConfigMap/free", `{data: {a: edited}}`)
	w.await("ConfigMap/free", "data a", "x")
	close(release)
	d.awaitAction(reconcile.Failed, "ConfigMap/stuck")
	blocking.Store(false)
	w.await("ConfigMap/stuck", "data a", "x")
}

// watchHistory reports, until the test ends, any object whose data.version goes down or that comes back after its
// deletion.
func (w *world) watchHistory() {
	w.Helper()
	resource, _ := w.at("ConfigMap/")
	watch := must(resource.Watch(w.Context(), listAll))(w.T)
	done := make(chan struct{})
	w.Cleanup(func() { <-done })
	go func() {
		defer close(done)
		versions, deleted := map[string]string{}, map[string]bool{}
		for event := range watch.ResultChan() {
			u, ok := event.Object.(*unstructured.Unstructured)
			if !ok || u.GetKind() != "ConfigMap" {
				continue
			}
			name, version := u.GetName(), textAt(u.Object, "data version")
			if deleted[name] || version < versions[name] {
				w.Errorf("%s was brought back, or went from version %s to %s", name, versions[name], version)
			}
			versions[name], deleted[name] = version, event.Type == "DELETED"
		}
	}()
}

// keepEditing edits objects in turn until the returned function is called.
func (w *world) keepEditing(every time.Duration, address func(n int) string) (stop func()) {
	return repeat(every, func(n int) {
		_ = w.tryEdit("node-fetch", address(n), fmt.Sprintf(`{data: {noise: n%d}}`, n)) // The object may be gone.
	})
}

const rolloutWidth = 12

// rollout has lasting objects at a version, and one that the next rollout drops.
func rollout(version int) []string {
	data := fmt.Sprintf("version: v%04d, noise: none", version)
	return append(numbered(rolloutWidth, func(name string) string { return configMap(name, data) }), configMap(fmt.Sprint("only-", version), data))
}

func rolloutTarget(version *atomic.Int64) func(int) string {
	return func(n int) string {
		if n%3 == 0 {
			return fmt.Sprint("ConfigMap/only-", version.Load()-int64(n%2))
		}
		return fmt.Sprint("ConfigMap/n", n/3%rolloutWidth)
	}
}

func (w *world) awaitRollout(version int) {
	w.Helper()
	eventually(w.T, "the cluster equals the source", func() bool {
		all := slices.DeleteFunc(w.list("ConfigMap"), func(u unstructured.Unstructured) bool { return isStatus(u.GetName()) })
		return len(all) == rolloutWidth+1 && !slices.ContainsFunc(all, func(u unstructured.Unstructured) bool {
			return textAt(u.Object, "data") != fmt.Sprintf(`{"noise":"none","version":"v%04d"}`, version)
		})
	})
}

func TestCorrectionNeverUndoesADeployment(t *testing.T) {
	for name, deploy := range map[string]func(*world, *daemon){
		"by the daemon":      func(_ *world, d *daemon) { d.pass() },
		"by another process": func(w *world, _ *daemon) { w.once().exits(0) },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.manifests(rollout(0)...)
			d := w.daemon()
			w.watchHistory()
			const rollouts = 12
			var version atomic.Int64
			stop := w.keepEditing(40*time.Millisecond, rolloutTarget(&version))
			for version.Add(1) <= rollouts {
				w.manifests(rollout(int(version.Load()))...)
				deploy(w, d)
			}
			stop()
			d.pass()
			w.awaitRollout(rollouts)
		})
	}
}

func TestWaitingHoldsUpNothingInTheDaemon(t *testing.T) {
	w := newWorld(t)
	w.manifests(deployment("web", "", ""), configMap("c", "a: one"))
	d := w.daemon("--wait", "--timeout=5s")
	w.edit("node-fetch", "ConfigMap/c", `{data: {a: edited}}`)
	w.await("ConfigMap/c", "data a", "one")
	w.manifests(deployment("web", "", ""), configMap("c", "a: two"))
	d.pass()
	w.expect("ConfigMap/c", "data a", "two")
	d.awaitLog("Deployment/" + w.ns + "/web is not ready")
	eventually(t, "/report says so", func() bool { return strings.Contains(d.get("/report"), "is not ready") })
}

func TestDaemonOutlivesAnUnreachableCluster(t *testing.T) {
	w := newWorld(t)
	w.manifests(configMap("c", "a: x"))
	var down atomic.Bool
	down.Store(true)
	w.proxy(func(http.ResponseWriter, *http.Request) bool {
		if down.Load() {
			panic(http.ErrAbortHandler)
		}
		return false
	})
	d := w.launch()
	d.awaitLog("cannot reach the cluster")
	if !rig.Answers(http.DefaultClient, d.url+"/healthz") || rig.Answers(http.DefaultClient, d.url+"/readyz") {
		t.Fatal("it should be alive and not ready")
	}
	down.Store(false)
	w.await("ConfigMap/c", "data a", "x")
	d.stop()
}

func TestDryRunDaemonWritesNothing(t *testing.T) {
	w := newWorld(t)
	w.deploy(configMap("c", "a: x"), configMap("old", ""))
	w.manifests(configMap("c", "a: x"), configMap("new", ""))
	w.withoutWrites(func() {
		d := w.daemon("--dry-run")
		w.edit("node-fetch", "ConfigMap/c", `{data: {a: edited}}`)
		d.awaitAction(reconcile.Configured, "ConfigMap/c")
		w.annotate("ConfigMap/c", "trueup.gitops/pause", "1h")
		d.awaitAction(reconcile.Paused, "ConfigMap/c")
		d.pass()
		d.awaitAction(reconcile.Deleted, "ConfigMap/old")
		d.stop()
	})
}

func TestTrigger(t *testing.T) {
	w := newWorld(t)
	w.manifests(configMap("c", ""))
	const token, body = "trigger-token", `{"ref":"main"}`
	d := w.daemon("--trigger-secret-file", w.file("trigger", token+"\r\n"))
	post := func(body, header, value string) int {
		request := must(http.NewRequest(http.MethodPost, d.url+"/reconcile", strings.NewReader(body)))(t)
		request.Header.Set(header, value)
		response, err := http.DefaultClient.Do(request)
		check(t, err)
		check(t, response.Body.Close())
		return response.StatusCode
	}
	signature := hmac.New(sha256.New, []byte(token))
	signature.Write([]byte(body))
	headers := map[string]string{"Authorization": "Bearer " + token, "X-Gitlab-Token": token, "X-Hub-Signature-256": fmt.Sprintf("sha256=%x", signature.Sum(nil))}
	for header, value := range headers {
		if status := post(body, header, value+"x"); status != http.StatusUnauthorized {
			t.Fatalf("a wrong %s got %d", header, status)
		}
		w.manifests(configMap("c", "by: "+header))
		if status := post(body, header, value); status != http.StatusAccepted {
			t.Fatalf("%s got %d", header, status)
		}
		w.await("ConfigMap/c", "data by", header)
	}
	if status := post(strings.Repeat("x", 32<<20+1), "X-Gitlab-Token", token); status != http.StatusRequestEntityTooLarge {
		t.Fatalf("a large body got %d", status)
	}
	eventually(t, "requests are limited", func() bool { return post(body, "X-Gitlab-Token", token) == http.StatusTooManyRequests })
}
