package e2e

import (
	"net/http"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/trueup-gitops/trueup/reconcile"
)

func TestIgnoreRuleExemptsAWholeObject(t *testing.T) {
	besideHelmController(t, func(h *helmWorld) {
		h.spec = `driftDetection: {ignore: [{paths: [""], target: {name: "free.*"}}]},`
		h.upgrade(configMap("free", "a: x"), configMap("free-too", "a: x"), configMap("c", "a: x"))
		h.edit("kubectl-edit", "ConfigMap/free", `{data: {a: edited}}`)
		h.edit("kubectl-edit", "ConfigMap/c", `{data: {a: edited}}`)
		h.remove("ConfigMap/free-too")
		h.once().exits(0).says("driftDetection.ignore exempts it")
		h.expect("ConfigMap/c", "data a", "x")
		h.expect("ConfigMap/free", "data a", "edited")
		h.expectGone("ConfigMap/free-too")
	})
}

var kedaOnce sync.Once

func (w *world) scaledObject(name, spec string) {
	w.Helper()
	kedaOnce.Do(func() {
		w.create("test", manifest("CustomResourceDefinition", "scaledobjects.keda.sh", `spec: {group: keda.sh, scope: Namespaced,
  names: {kind: ScaledObject, plural: scaledobjects},
  versions: [{name: v1alpha1, served: true, storage: true, schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}`))
		w.kubectl("wait", "--for=condition=Established", "crd/scaledobjects.keda.sh")
	})
	w.create("test", manifest("ScaledObject", name, "spec: {"+spec+" scaleTargetRef: {name: "+name+"}}"))
}

func autoscalerOfAtLeastTwo(name string) string {
	return strings.Replace(autoscaler(name), "maxReplicas", "minReplicas: 2, maxReplicas", 1)
}

func TestScaleToZeroIsLeftOnlyToWhatCanMakeIt(t *testing.T) {
	h := besideHelmCLI(newWorld(t), true)
	fixed := func(name string) string { return deployment(name, "replicas: 2,", "") }
	h.upgrade(fixed("idle"), fixed("busy"), fixed("pinned"), autoscalerOfAtLeastTwo("pinned"), deployment("free", "", ""), autoscalerOfAtLeastTwo("free"))
	h.scaledObject("idle", "")
	h.create("keda", autoscalerOfAtLeastTwo("idle"))
	h.scaledObject("busy", "minReplicaCount: 1,")
	h.edit("keda", "Deployment/idle", `{spec: {replicas: 0}}`, "scale")
	h.withoutWrites(func() { h.once().exits(0) })

	h.kubectl("scale", "--replicas=0", "deployment/busy", "deployment/pinned", "deployment/free")
	h.once().exits(1).says("turns HorizontalPodAutoscaler/$NS/free off", "deployment/free --replicas=2").did(reconcile.Drifted, "Deployment/free")
	for name, replicas := range map[string]string{"idle": "0", "busy": "2", "pinned": "2", "free": "0"} {
		h.expect("Deployment/"+name, "spec replicas", replicas)
	}
}

func TestScaleUpFromZeroIsLeftToTheAutoscaler(t *testing.T) {
	h := besideHelmCLI(newWorld(t), true)
	h.upgrade(deployment("woken", "replicas: 1,", ""), deployment("plain", "replicas: 1,", ""))
	h.scaledObject("woken", "")
	for _, replicas := range []string{"0", "1", "4"} {
		h.kubectl("scale", "--replicas="+replicas, "deployment/woken", "deployment/plain")
	}
	h.once().exits(0)
	h.expect("Deployment/woken", "spec replicas", "4")
	h.expect("Deployment/plain", "spec replicas", "1")
}

func TestEmptySelectorOrRuleListIsNoBlank(t *testing.T) {
	h := besideHelmCLI(newWorld(t), true)
	h.upgrade(manifest("NetworkPolicy", "deny", "spec: {podSelector: {}}"), manifest("Role", "none", "rules: []"))
	h.edit("script", "NetworkPolicy/deny", `{spec: {podSelector: {matchLabels: {app: none}}}}`)
	h.edit("script", "Role/none", `{rules: [{apiGroups: ["*"], resources: ["*"], verbs: ["*"]}]}`)
	r := h.once().exits(1)
	r.did(reconcile.Drifted, "NetworkPolicy/deny")
	r.did(reconcile.Drifted, "Role/none")
}

func TestScaleByADesktopToolIsDrift(t *testing.T) {
	h := besideHelmCLI(newWorld(t), true)
	h.upgrade(deployment("web", "replicas: 2,", ""))
	h.edit("k9s", "Deployment/web", `{spec: {replicas: 7}}`, "scale")
	h.once().exits(1).says("--override-manager k9s").neverSays("its controller").did(reconcile.Drifted, "Deployment/web")
	h.once("--override-manager=k9s").exits(0)
	h.expect("Deployment/web", "spec replicas", "2")
}

// openWebhook matches no request, and waits for something to inject its certificate and close it.
func openWebhook(meta string) string {
	return manifest("ValidatingWebhookConfiguration", meta, `webhooks: [{name: a.example.com, admissionReviewVersions: [v1], sideEffects: None,
  failurePolicy: Ignore, timeoutSeconds: 5, clientConfig: {service: {name: hook, namespace: $NS}}}]`)
}

const closeWebhook = `{op: replace, path: /webhooks/0/failurePolicy, value: Fail}`

func (w *world) injectBundle() string {
	return `{op: add, path: /webhooks/0/clientConfig/caBundle, value: ` + encoded(string(w.plane.Admin.CAData)) + `}`
}

// trustRecords lets trueup write the cluster-wide objects of the CLI's releases.
func (h *helmWorld) trustRecords() {
	h.Helper()
	h.kubectl("create", "clusterrolebinding", h.ns, "--clusterrole=cluster-admin", "--serviceaccount="+h.ns+":deployer")
	h.flags = append(h.flags, "--default-service-account=deployer")
}

func TestWhatOperatorsAndHooksFillInIsNoDrift(t *testing.T) {
	besideHelm(t, func(h *helmWorld) {
		const webhook, byKubectl = "ValidatingWebhookConfiguration/$NS", "ValidatingWebhookConfiguration/$NS-kubectl"
		h.upgrade(openWebhook("$NS"), openWebhook("$NS-kubectl"), configMap("c", `token: "", a: x`), manifest("Secret", "s", `data: {tls.crt: ""}`),
			manifest("ClusterRole", "$NS", "aggregationRule: {clusterRoleSelectors: [{matchLabels: {of: $NS}}]}\nrules: []"))
		h.edit("pilot-discovery", webhook, "["+closeWebhook+"]")
		h.edit("kubectl-patch", byKubectl, "["+closeWebhook+", "+h.injectBundle()+"]")
		h.edit("clusterrole-aggregation-controller", "ClusterRole/$NS", `{rules: [{apiGroups: [""], resources: [pods], verbs: [get]}]}`)
		h.edit("operator", "ConfigMap/c", `{data: {token: filled}}`)
		h.edit("operator", "Secret/s", `{data: {tls.crt: eA==}}`)
		h.withoutWrites(func() { h.once().exits(0) })

		h.trustRecords()
		h.edit("node-fetch", webhook, `[{op: replace, path: /webhooks/0/timeoutSeconds, value: 9}]`)
		h.edit("node-fetch", "ConfigMap/c", `{data: {token: edited}}`)
		h.once().exits(0)
		h.expect(webhook, "webhooks 0 timeoutSeconds", "5")
		h.expect(webhook, "webhooks 0 failurePolicy", "Fail")
		h.expect("ConfigMap/c", "data token", "")
	})
}

func TestAdviceOnAControllersFieldIsARuleThatWorks(t *testing.T) {
	besideHelm(t, func(h *helmWorld) {
		h.upgrade(openWebhook("$NS"))
		h.edit("operator", "ValidatingWebhookConfiguration/$NS", `[{op: replace, path: /webhooks/0/timeoutSeconds, value: 9}]`)
		advice := h.once().exits(1).neverSays("--override-manager").did(reconcile.Drifted, "ValidatingWebhookConfiguration/$NS").Reason
		rule := regexp.MustCompile(`\{.*\}`).FindString(advice)
		if rule == "" {
			h.Fatal("the advice has no rule: ", advice)
		}
		if h.get(shopRelease) == nil {
			h.once(h.rules("ignore: [" + rule + "]")).exits(0)
			return
		}
		h.edit("test", shopRelease, "{spec: {driftDetection: {ignore: ["+rule+"]}}}")
		h.once().exits(0)
	})
}

func TestWebhookIsNotRestoredWithoutItsCertificate(t *testing.T) {
	h := besideHelmCLI(newWorld(t), true)
	const byHook, byInjector = "ValidatingWebhookConfiguration/$NS", "ValidatingWebhookConfiguration/$NS-injected"
	h.upgrade(openWebhook("$NS"), openWebhook(keyed("$NS-injected", "cert-manager.io/inject-ca-from", "a/b")))
	h.edit("kube-webhook-certgen", byHook, "["+h.injectBundle()+"]")
	h.trustRecords()
	h.remove(byHook)
	h.remove(byInjector)
	r := h.once().exits(1).says("lacks the caBundle")
	r.did(reconcile.Drifted, byHook)
	r.did(reconcile.Created, byInjector)
	h.expectGone(byHook)
}

func TestRemovedWebhookEntryIsNotRestoredWithoutItsCertificate(t *testing.T) {
	h := besideHelmCLI(newWorld(t), true)
	const webhook = "ValidatingWebhookConfiguration/$NS"
	h.upgrade(openWebhook("$NS"))
	h.edit("kube-webhook-certgen", webhook, "["+h.injectBundle()+"]")
	h.trustRecords()
	h.edit("kubectl-patch", webhook, `[{op: remove, path: /webhooks/0}]`)
	h.withoutWrites(func() { h.once("--dry-run").exits(1).says("lacks the caBundle") })
	h.once().exits(1).says("lacks the caBundle").did(reconcile.Drifted, webhook)
	h.expect(webhook, "webhooks", absent)
}

func TestHelmReleaseThatWaitsIsNotMidRun(t *testing.T) {
	besideHelmController(t, func(h *helmWorld) {
		h.upgrade(configMap("c", "a: x"))
		waitForTheSource := func(address string) {
			h.edit("test", address, "{spec: {chart: {spec: {sourceRef: {name: absent}}}}}")
			if h.manager == "helm" {
				h.edit("helm-controller", address, "{status: {"+conditions(2, "Ready", "False", "SourceNotReady", "Reconciling", "True", "Progressing")+"}}", "status")
			}
			eventually(t, "it waits", func() bool { return strings.Contains(h.value(address, "status conditions"), "SourceNotReady") })
		}
		waitForTheSource(shopRelease)
		h.remove("ConfigMap/c")
		h.once().exits(0).did(reconcile.Created, "ConfigMap/c")

		h.create("test", strings.NewReplacer("{name: shop}", "{name: never}", "spec: { ", "spec: {suspend: true, ").Replace(h.helmRelease()))
		h.edit("test", "HelmRelease/never", "{spec: {suspend: false, chart: {spec: {sourceRef: {name: absent}}}}}")
		waitForTheSource("HelmRelease/never")
		h.flags = []string{"--flux-helmrelease=$NS/never"}
		if report := h.once().exits(0).report(); !strings.Contains(report.Unguarded, "not installed (SourceNotReady)") {
			h.Fatalf("%+v", report)
		}
	})
}

func TestCreateThatLandsAfterAnUpgradeIsCorrected(t *testing.T) {
	h := besideHelmCLI(newWorld(t), true)
	h.upgrade(configMap("c", "a: old"))
	arrived, proceed := make(chan struct{}), make(chan struct{})
	var first sync.Once
	h.proxy(func(_ http.ResponseWriter, in *http.Request) bool {
		if isWrite(in) && strings.HasSuffix(in.URL.Path, "/configmaps/c") {
			first.Do(func() {
				close(arrived)
				<-proceed
			})
		}
		return false
	})
	d := h.daemon()
	h.remove("ConfigMap/c")
	<-arrived
	h.upgrade(configMap("c", "a: new"))
	h.remove("ConfigMap/c")
	close(proceed)
	d.awaitLog("drift corrected")
	h.await("ConfigMap/c", "data a", "new")
}

func TestEditOfADaemonSetIsOnlyTheEditors(t *testing.T) {
	besideHelm(t, func(h *helmWorld) {
		h.upgrade(strings.Replace(deployment("agent", "", ""), "kind: Deployment", "kind: DaemonSet", 1))
		h.kubectl("set", "image", "daemonset/agent", "app=shop:2")
		h.expectFields(h.once().exits(0).did(reconcile.Configured, "DaemonSet/agent"), "replace "+containerPath+".image kubectl-set")
	})
}
