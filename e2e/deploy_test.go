package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
	"github.com/trueup-gitops/trueup/reconcile"
)

// overlay builds a kustomization that has deploy/ beside it.
func (w *world) overlay(content files) string {
	w.Helper()
	check(w.T, os.CopyFS(filepath.Join(w.home, "overlay", "deploy"), os.DirFS("../deploy")))
	for name, text := range content {
		w.file("overlay/"+name, text)
	}
	return w.file("built.yaml", w.kubectl("kustomize", filepath.Join(w.home, "overlay")))
}

// admitsRestrictedPod checks a Deployment's Pod against the restricted Pod security standard.
func (w *world) admitsRestrictedPod(address string) {
	w.Helper()
	w.kubectl("label", "--overwrite", "namespace", w.ns, "pod-security.kubernetes.io/enforce=restricted")
	w.apply("test", manifest("ServiceAccount", w.value(address, "spec template spec serviceAccountName"), ""))
	w.create("test", manifest("Pod", "probe", "spec: "+w.value(address, "spec template spec")))
}

// asDeployed runs the daemon with the Deployment's settings, as its ServiceAccount.
func (w *world) asDeployed(namespace string) *daemon {
	w.Helper()
	deployment := "Deployment/" + namespace + "/trueup"
	w.admitsRestrictedPod(deployment)
	w.expect("Service/"+namespace+"/trueup", "spec selector", w.value(deployment, "spec selector matchLabels"))
	settings, _ := w.get("ConfigMap/" + namespace + "/" + w.value(deployment, container+"envFrom 0 configMapRef name")).Object["data"].(map[string]any)
	for name := range settings {
		w.env = append(w.env, name+"="+textAt(settings, name))
	}
	w.useToken(w.kubectl("create", "token", "trueup", "-n", w.expand(namespace)))
	w.flags = []string{"--namespace", namespace, "--cache-dir", w.TempDir()}
	return w.daemon()
}

const deployedSettings = "\nconfigMapGenerator: [{name: trueup, behavior: merge, literals: [TRUEUP_SOURCE=source, TRUEUP_NAME=app, TRUEUP_PRUNE=true]}]"

func TestDeployedWithRightsInOneNamespace(t *testing.T) {
	w := newWorld(t)
	w.kubectl("apply", "-f", w.overlay(files{"kustomization.yaml": "namespace: $NS\nresources: [deploy/namespace]" + deployedSettings}))
	w.manifests(configMap("c", "a: x"), deployment("web", "", ""))
	d := w.asDeployed("$NS")
	w.await("ConfigMap/c", "data a", "x")
	w.edit("kubectl-edit", "ConfigMap/c", `{data: {b: x}}`)
	w.awaitEvent("c", "DriftCorrected")
	w.manifests(configMap("c", "a: x"))
	d.pass()
	w.expectGone("Deployment/web")
	w.expect("Lease/trueup-app", "kind", "Lease")
	d.neverSays("forbidden")

	w.manifests(configMap("c, namespace: default", ""))
	d.pass()
	d.awaitLog("error", "forbidden")
}

func TestDeployedWithRightsInTheCluster(t *testing.T) {
	w := newWorld(t)
	w.kubectl("apply", "-f", w.overlay(files{"kustomization.yaml": "resources: [deploy/cluster]" + deployedSettings}))
	w.manifests(manifest("ClusterRole", "$NS", "rules: [{apiGroups: [''], resources: [nodes], verbs: [get]}]"), configMap("c, namespace: $NS", ""))
	d := w.asDeployed("trueup")
	w.await("ConfigMap/c", "kind", "ConfigMap")
	w.edit("kubectl-edit", "ClusterRole/$NS", `{rules: []}`)
	w.await("ClusterRole/$NS", "rules 0 resources 0", "nodes")
	d.neverSays("forbidden")
}

func TestPreviewAccountCanOnlyPreview(t *testing.T) {
	w := newWorld(t)
	w.deploy(deployment("web", "", httpProbe), job("j", "", "one"), configMap("old", ""))
	w.kubectl("apply", "-f", w.overlay(files{"kustomization.yaml": "namespace: $NS\nresources: [deploy/preview]"}))
	w.useToken(w.kubectl("create", "token", "trueup-preview"))
	w.edit("node-fetch", "Deployment/web", swapProbe)
	w.manifests(deployment("web", "", httpProbe), job("j", "", "two"), secret("new", ""), namespace("$NS"))
	eventually(t, "the policy is in force", func() bool {
		probe := w.start(must(rig.Asset("kubectl"))(t), "create", "configmap", "probe")
		return probe.status() != 0 && strings.Contains(probe.output(), "may only make dry runs")
	})
	r := w.once("--dry-run", "--recreate").exits(1)
	for address, action := range map[string]reconcile.Action{
		"Deployment/web": reconcile.Configured, "Job/j": reconcile.Recreated, "Secret/new": reconcile.Created, "ConfigMap/old": reconcile.Deleted,
	} {
		r.did(action, address)
	}
	w.once("--recreate").exits(2).says("may only make dry runs")
}

func TestSidecarPatchFitsFlux(t *testing.T) {
	w := newWorld(t)
	built := w.overlay(files{"gotk-components.yaml": fluxInstall(t), "kustomization.yaml": "resources: [gotk-components.yaml]\ncomponents: [deploy/flux-sidecar]"})
	for document := range strings.SplitSeq(string(must(os.ReadFile(built))(t)), "\n---\n") {
		if strings.Contains(document, "name: trueup\n") || strings.Contains(document, "name: allow-scraping-trueup\n") {
			w.create("test", strings.NewReplacer("namespace: flux-system", "namespace: $NS", "priorityClassName: system-cluster-critical", "").Replace(document))
		}
	}
	const controller = "Deployment/kustomize-controller"
	w.admitsRestrictedPod(controller)
	w.expect(controller, container+"name", "manager")
	if port := w.value(controller, "spec template spec containers 1 ports 0 containerPort"); strings.Contains(w.value(controller, container+"ports"), port) {
		t.Fatal("Flux uses port ", port)
	}
	w.expect("NetworkPolicy/allow-scraping-trueup", "spec ingress 0 ports 0 port", w.value(controller, "spec template spec containers 1 ports 0 containerPort"))
	w.expect("NetworkPolicy/allow-scraping-trueup", "spec podSelector matchLabels app", w.value(controller, "spec template metadata labels app"))
	w.flags = sidecarFlags(t)
	w.launch("--flux-selector=none=such", "--flux-helmrelease-selector=none=such").awaitLog("leading")
}

func TestAlertRules(t *testing.T) {
	t.Parallel()
	if out := tool(t, ".", nil, "promtool", "check", "rules", "../deploy/monitoring/alerts.yaml"); !strings.Contains(out, "6 rules found") {
		t.Fatal(out)
	}
	tool(t, ".", nil, "promtool", "test", "rules", "testdata/alerts_test.yaml")
}
