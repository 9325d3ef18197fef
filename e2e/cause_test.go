package e2e

import (
	"fmt"
	"strings"
	"testing"
)

// podOf creates a Pod from a workload's template, as its controller would, and gives it a status, as a kubelet would.
func (w *world) podOf(address, name, status string) {
	w.Helper()
	owner := w.get(address)
	reference := fmt.Sprintf("{apiVersion: %s, kind: %s, name: %s, uid: %s, controller: true}", owner.GetAPIVersion(), owner.GetKind(), owner.GetName(), owner.GetUID())
	meta := name + ", labels: " + w.value(address, "spec template metadata labels") + ", ownerReferences: [" + reference + "]"
	w.apply("test", manifest("ServiceAccount", "default", ""))
	w.create("controller", manifest("Pod", meta, "spec: "+w.value(address, "spec template spec")))
	w.edit("kubelet", "Pod/"+name, "{status: {"+status+"}}", "status")
}

func (w *world) warnOfPod(name, reason, message string) {
	w.Helper()
	w.create("kubelet", manifest("Event", name+"."+strings.ToLower(reason),
		fmt.Sprintf("involvedObject: {kind: Pod, name: %s, namespace: $NS}\ntype: Warning\nreason: %s\nmessage: %q", name, reason, message)))
}

func appStatus(state string) string {
	return "containerStatuses: [{name: app, image: app, imageID: '', ready: false, restartCount: 0, " + state + "}]"
}

const badImage = "state: {waiting: {reason: ImagePullBackOff, message: 'Back-off pulling image web:nonesuch'}}"

func TestCrashIsExplainedAndItsSecretsAreMasked(t *testing.T) {
	w := newWorld(t)
	url, received := w.receiver()
	w.create("operator", secret("outside", "url: 'postgres://app:0ther-h1dden@db/shop'"))
	w.deploy(deployment("web", "", "envFrom: [{secretRef: {name: outside}}],"), secret("own", "password: 0wn&h1dden"))
	w.setAvailable(w.get("Deployment/web"), 0)
	w.podOf("Deployment/web", "web-1", appStatus(`state: {waiting: {reason: CrashLoopBackOff}},
	  lastState: {terminated: {exitCode: 3, reason: Error, message: 'tried 0wn\u0026h1dden and 0ther-h1dden'}}`))
	w.warnOfPod("web-1", "Unhealthy", "Liveness probe failed: 0ther-h1dden")
	cause := []string{
		"container app is in CrashLoopBackOff, and last exited with code 3 (Error: tried *** and ***)", "last warning: Unhealthy: Liveness probe failed: ***",
		"kubectl logs -n " + w.ns + " web-1 -c app --previous",
	}
	w.once("--wait", "--timeout=8s", "--notify-url", url).exits(2).says(cause...).neverSays("h1dden")
	w.command("status").exits(0).says(cause...).neverSays("h1dden")
	if text := received.String(); !hasLine(text, cause...) || strings.Contains(text, "h1dden") || strings.Contains(text, "the log says") {
		t.Fatal(text)
	}

	w.restrict(`[{apiGroups: ["", apps], resources: [pods, events, deployments], verbs: ["*"]}, {apiGroups: [""], resources: [secrets], verbs: [list, watch, create]},
	  {apiGroups: [""], resources: [secrets], resourceNames: [own, trueup-inventory-app], verbs: ["*"]}]`)
	w.once("--wait", "--timeout=8s").exits(2).says("exited with code 3 (Error); last warning: Unhealthy;").neverSays("h1dden")
}

func TestFailedMigrationIsExplainedAfterItsPodIsGone(t *testing.T) {
	w := newWorld(t)
	w.deploy(running("web", "1"))
	w.manifests(running("web", "2"), configMap("new", ""), job(keyed("migrate", argoHook, "PreSync", argoPolicy, "HookFailed"), "", "2"))
	r := w.rollOut().awaitOutput("waiting for Job")
	w.command("status").exits(0).says("waits: ", "it waits for Job/$NS/migrate")
	w.podOf("Job/migrate", "migrate-1", "phase: Failed, "+appStatus("state: {terminated: {exitCode: 1, reason: Error, message: column email exists}}"))
	w.endJob(w.get("Job/migrate"), jobFailed)
	const cause = "exited with code 1 (Error: column email exists); run: kubectl logs -n $NS migrate-1 -c app"
	r.exits(2).says("Job/$NS/migrate has failed: BackoffLimitExceeded", cause)
	w.remove("Pod/migrate-1")
	text := w.command("status", "app").exits(0).says(cause, "2 objects are held back").output()
	if !hasLine(text, "deployment.apps/web", "held back: it waits for Job") || !hasLine(text, "configmap/new", "not created: it waits for Job") {
		t.Fatal(text)
	}
}

func TestQuotaIsNamed(t *testing.T) {
	w := controlledWorld(t)
	w.create("test", manifest("ResourceQuota", "none", "spec: {hard: {pods: '0'}}"))
	w.await("ResourceQuota/none", "status used pods", "0")
	w.deploy(running("web", "1"))
	eventually(t, "status has the cause", func() bool {
		return hasLine(w.command("status").output(), "it cannot create Pods", "exceeded quota: none")
	})
}

// This test takes more than a minute, as that is how long a person is left in peace.
func TestTeamIsToldOnlyOfWhatStaysUnready(t *testing.T) {
	f := besideStandIn(t)
	f.install("", running("guarded", "1"))
	f.podOf("Deployment/guarded", "guarded-1", appStatus(badImage))
	f.daemon()

	w := worldOn(t, shared)
	url, received := w.receiver()
	w.manifests(running("web", "1"), running("brief", "1"), job("long", "", "1"))
	d := w.daemon("--notify-url", url)
	w.podOf("Deployment/web", "web-1", appStatus(badImage))
	w.warnOfPod("web-1", "Failed", "Failed to pull image: not found")
	w.warnOfPod("web-1", "BackOff", "Back-off pulling image")
	w.setAvailable(w.get("Deployment/brief"), 1)
	w.pause("Deployment/brief", "1h")
	w.edit("kubectl-edit", "Deployment/brief", `{spec: {minReadySeconds: 1}}`)
	w.awaitEvent("brief", "Normal DriftDetected")
	w.setAvailable(w.get("Deployment/brief"), 1)
	for _, request := range must(w.plane.Requests(w.user))(t) {
		if strings.Contains(fmt.Sprint(request), "pods") {
			t.Fatal("Pods were read too early: ", request)
		}
	}

	cause := []string{"web: it is not ready", "ImagePullBackOff: Back-off pulling image web:nonesuch", "last warning: Failed: Failed to pull image: not found"}
	eventually(t, "the team is told", func() bool { return hasLine(received.String(), cause...) })
	if report := d.get("/report"); !strings.Contains(report, cause[1]) {
		t.Fatal(report)
	}
	eventually(t, "status has it beside Flux", func() bool { return hasLine(f.command("status").output(), "guarded is not ready", cause[1]) })
	w.quiet()
	w.setAvailable(w.get("Deployment/web"), 1)
	eventually(t, "the team is told of the recovery", func() bool { return hasLine(received.String(), "web: it is ready again") })
	if text := received.String(); strings.Count(text, "it is not ready") != 1 || strings.Count(text, "it is ready") != 1 {
		t.Fatal(text)
	}
}
