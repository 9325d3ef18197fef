package e2e

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
	"github.com/trueup-gitops/trueup/internal/scan"
	"github.com/trueup-gitops/trueup/internal/status"
)

// command runs scan or status on the world's namespace, and checks that it only reads.
func (w *world) command(args ...string) (r *run) {
	w.Helper()
	w.withoutWrites(func() {
		r = w.start(binary, append(args, "-n", "$NS")...)
		r.status()
	})
	return r
}

func decoded[T any](r *run) (value T) {
	r.w.Helper()
	check(r.w.T, json.Unmarshal([]byte(r.stdout.String()), &value))
	return value
}

func TestScanFindsHandEditsAndNothingElse(t *testing.T) {
	w := controlledWorld(t)
	h := &helmWorld{world: w, manager: "helm"}
	fromFile := func(documents ...string) string { return w.file("kubectl.yaml", strings.Join(documents, "\n---\n")) }
	w.kubectl("apply", "-f", fromFile(deployment("by-kubectl", "", ""), service("adopted", "ports: [{port: 80}], selector: {app: web}")))
	w.kubectl("apply", "--server-side", "-f", fromFile(configMap("marked, labels: {kustomize.toolkit.fluxcd.io/name: copied}", "a: x")))
	chart := h.chartDir(h.chart(deployment("web", "replicas: 1,", "env: [{name: A, value: x}],"), service("adopted", "ports: [{port: 80}], selector: {app: web}"), secret("s", "a: x")))
	must(h.helm("install", "shop", chart, "--take-ownership", "--server-side=false"))(t)
	w.apply("kustomize-controller", service("by-flux, labels: {kustomize.toolkit.fluxcd.io/name: apps, kustomize.toolkit.fluxcd.io/namespace: $NS}", "ports: [{port: 80}], selector: {app: web}"))
	w.create("argocd-controller", configMap(keyed("by-argo", "argocd.argoproj.io/tracking-id", "shop:/ConfigMap:$NS/by-argo"), "a: x"))
	w.deploy(configMap("by-trueup", "a: x"))
	w.kubectl("rollout", "restart", "deployment/web")
	w.kubectl("annotate", "configmap/by-trueup", pauseKey+"=1h")
	w.edit("some-operator", "ConfigMap/by-argo", `{data: {injected: x}}`)
	eventually(t, "the controllers have made their copies", func() bool {
		return len(w.list("ReplicaSet")) == 3 && strings.Contains(w.kubectl("get", "endpoints"), "by-flux")
	})
	w.command("scan").exits(0).says("No hand edit on 6 deployed objects", "some-operator 1", "cannot see a removed field")
	w.command("scan", "--all").exits(0).says(".data.injected", "deployed by nothing", "deployment.apps/by-kubectl").neverSays("replicaset")
	w.command("scan", "--override-manager=some-op").exits(1).says("Argo CD application shop", "--override-manager some-operator")

	w.edit("node-fetch", "Deployment/web", `[{op: add, path: /spec/template/spec/containers/0/env/-, value: {name: DEBUG, value: h1dden}}]`)
	w.kubectl("scale", "deployment/web", "--replicas=3")
	w.edit("kubectl-edit", "Secret/s", `{stringData: {a: h1dden}}`)
	w.edit("k9s", "Service/by-flux", `{metadata: {labels: {a: h1dden}}}`)
	w.edit("Mozilla", "ConfigMap/by-argo", `{data: {a: h1dden}}`)
	w.kubectl("apply", "-f", fromFile(configMap("by-trueup", "a: h1dden")))
	var r *run
	requests := w.requestsDuring(func() { r = w.command("scan").exits(1) })
	r.says("Helm release $NS/shop\n  deployment.apps/web (namespace $NS)\n", `node-fetch, just now: .spec.template.spec.containers[name="app"].env[name="DEBUG"]`+"\n",
		"kubectl, at an unknown time: .spec.replicas", "Kustomization $NS/apps", "trueup set $NS/app", "6 hand edits on 5 of 6 deployed objects",
		"--override-manager Mozilla --override-manager k9s --override-manager node-fetch\n").neverSays("h1dden", encoded("h1dden"))
	if lists := slices.DeleteFunc(requests, func(r rig.Request) bool { return !strings.Contains(r.RequestURI, "/secrets") }); len(lists) != 1 {
		t.Fatalf("the Secrets took %v", lists)
	}
	if report := decoded[scan.Report](w.command("scan", "-o", "json")); report.HandEdits != 6 || len(report.Objects) != 5 {
		t.Fatalf("%+v", report)
	}
	w.command("scan", "-o", "markdown", "--exit-code=false").exits(0).says("```text")
}

func TestCommandsSayWhatTheyCannotSee(t *testing.T) {
	w := newWorld(t)
	w.deploy(configMap("c", "a: x"))
	w.edit("node-fetch", "ConfigMap/c", `{data: {a: edited}}`)
	w.create("test", manifest("Role", "r", `rules: [{apiGroups: [""], resources: [configmaps], verbs: [list]}]`))
	w.create("test", manifest("RoleBinding", "r", "roleRef: {kind: Role, name: r, apiGroup: rbac.authorization.k8s.io}\nsubjects: [{kind: User, name: $NS-reader}]"))
	eventually(t, "the role is in force", func() bool { return w.command("scan", "--as=$NS-reader").status() == 1 })
	w.command("scan", "--as=$NS-reader").says("listing is forbidden: secrets", "configmap/c")
	w.command("status", "--as=$NS-reader").exits(2).says("listing is forbidden: secrets", "cannot list the inventories")
	w.start(binary, "scan", "--as=$NS-reader").exits(2).says("name it with -n")
	w.command("scan", "--prune").exits(2).says("does not take --prune")
	w.command("status", "nonesuch").exits(2).says("no set named")
}

func TestStatus(t *testing.T) {
	w := newWorld(t)
	g := w.git()
	var commit string
	for i := range 12 {
		commit = g.manifests(configMap("c", "v: v"+string(rune('a'+i))), configMap("edited", "a: x"), configMap("held", "a: x"), configMap("touched", ""), running("web", "1"))
		w.once().exits(0)
	}
	w.edit("kubectl-edit", "ConfigMap/edited", `{data: {a: h1dden}}`)
	w.edit("operator", "ConfigMap/touched", `{data: {a: h1dden}}`)
	w.kubectl("annotate", "configmap/held", pauseKey+"=30m", pauseKey+"-reason=INC-42")
	w.apply("kustomize-controller", configMap("beside, labels: {kustomize.toolkit.fluxcd.io/name: apps, kustomize.toolkit.fluxcd.io/namespace: $NS}", ""))
	w.kubectl("annotate", "configmap/beside", pauseKey+"=1h", "trueup.gitops/held-since=2020-01-01T00:00:00Z")
	text := w.command("status").exits(0).says("An object is unchecked if").neverSays("h1dden").output()
	if !hasLine(text, " app ", g.url, "main@"+commit[:7], " 4/5 ", " 1 (1 unchecked) ", "configmap/held until ", "(INC-42)") || !hasLine(text, "Kustomization "+w.ns+"/apps", "configmap/beside", "since ", "until ") {
		t.Fatal(text)
	}
	w.command("status", "app").exits(0).says("configmap/edited (namespace $NS): edited by kubectl-edit (.data.a)", "deployment.apps/web (namespace $NS): not ready", "complete  1 configured")

	w.once().exits(0)
	g.manifests(configMap("c", "v: last"), job(keyed("migrate", argoHook, "PreSync"), "", failingImage))
	w.node()
	for range 2 {
		w.once().exits(2)
	}
	set := decoded[status.Report](w.command("status", "app", "-o", "json")).Sets[0]
	if len(set.Deploys) != 13 || set.Deploys[0].Result != "failed" || !strings.HasSuffix(set.Deploys[1].Revision, commit) || !set.Unfinished || set.Drifted != 0 {
		t.Fatalf("%+v", set)
	}
}
