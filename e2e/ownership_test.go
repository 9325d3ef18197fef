package e2e

import (
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/trueup-gitops/trueup/reconcile"
)

func TestAnotherToolKeepsItsKeys(t *testing.T) {
	w := newWorld(t)
	w.create("zarf", secret("s", "data: old, other: theirs"))
	w.manifests(secret("s", "data: new"))
	w.refuses([]string{"--force-conflicts=false"}, "zarf", ".data.data")

	entry := w.converge().did(reconcile.Configured, "Secret/s")
	w.expect("Secret/s", "data data", encoded("new"))
	w.expect("Secret/s", "data other", encoded("theirs"))
	if len(entry.OtherManagers) != 1 || entry.OtherManagers[0].Manager != "zarf" || !slices.Contains(entry.OtherManagers[0].Paths, ".data.other") {
		t.Fatalf("otherManagers: %v", entry.OtherManagers)
	}
}

func TestUnforcedApplyStillOverrides(t *testing.T) {
	w := newWorld(t)
	w.deploy(configMap("c", "a: '1'"))
	w.edit("node-fetch", "ConfigMap/c", `{data: {a: '2'}}`)
	w.converge("--force-conflicts=false")
	w.expect("ConfigMap/c", "data a", "1")
}

func TestOpenedNetworkPolicyIsClosed(t *testing.T) {
	w := newWorld(t)
	w.deploy(manifest("NetworkPolicy", "db", `spec: {podSelector: {}, policyTypes: [Ingress], ingress: [{ports: [{port: 5432}]}]}`))
	spec := w.value("NetworkPolicy/db", "spec")
	w.kubectl("patch", "netpol", "db", "--type=merge", "-p", `{"spec":{"ingress":[{}],"egress":[{}],"policyTypes":["Ingress","Egress"]}}`)
	opened := w.value("NetworkPolicy/db", "spec")

	entry := w.converge().did(reconcile.Configured, "NetworkPolicy/db")
	w.expect("NetworkPolicy/db", "spec", spec)
	w.expectFields(entry, "remove .spec.egress kubectl-patch", "replace .spec.ingress kubectl-patch", "replace .spec.policyTypes kubectl-patch")

	w.kubectl("patch", "netpol", "db", "--type=json", "-p", string(entry.RestorePatch))
	w.expect("NetworkPolicy/db", "spec", opened)
}

func TestOnlyOverriddenManagersLoseTheirKeys(t *testing.T) {
	w := newWorld(t)
	w.deploy(configMap("c", "ours: x"))
	w.edit("node-fetch", "ConfigMap/c", `{data: {updated: x}}`)
	w.apply("node-fetch", configMap("c", "applied: x"))
	w.edit("kubectl-edit", "ConfigMap/c", `{data: {edited: x}}`)
	w.edit("some-operator", "ConfigMap/c", `{data: {operated: x}}`)

	entry := w.converge().did(reconcile.Configured, "ConfigMap/c")
	w.expectFields(entry, "remove .data.updated node-fetch", "remove .data.applied node-fetch", "remove .data.edited kubectl-edit")
	w.expect("ConfigMap/c", "data", `{"operated":"x","ours":"x"}`)
	if other := entry.OtherManagers; entry.Cause != reconcile.CauseDrift || entry.Fields[0].Time.IsZero() || len(other) != 1 || !slices.Equal(other[0].Paths, []string{".data.operated"}) {
		t.Fatalf("%+v", entry)
	}
}

func TestMovingOverFromPulumi(t *testing.T) {
	w := newWorld(t)
	w.create("pulumi-resource-kubernetes", deployment("web", "", "args: [--old],"))
	w.keeps("Deployment/web")
	w.manifests(deployment("web", "", "image: 'shop:2',"))
	w.converge("--override-manager=pulumi-resource-kubernetes")
	w.expect("Deployment/web", container+"image", "shop:2")
	w.expect("Deployment/web", container+"args", absent)
	w.expect("Deployment/web", "metadata generation", "2")
	if managers := w.managers("Deployment/web"); !slices.Equal(managers, []string{"trueup"}) {
		t.Fatal(managers)
	}
}

func TestMovingOverFromKubectlApply(t *testing.T) {
	w := newWorld(t)
	w.manifests(configMap("c", "a: x, dropped: x"), secret("s", "a: x, dropped: x"), deployment("web", "", httpProbe), service("web", "ports: [{port: 80}]"))
	w.kubectl("apply", "-f", w.source)
	w.manifests(configMap("c", "a: x"), secret("s", "a: x"), deployment("web", "strategy: {type: Recreate},", ""), service("web", "ports: [{port: 80}]"))
	address := w.value("Service/web", "spec clusterIP")
	w.converge()
	w.expect("ConfigMap/c", "data", `{"a":"x"}`)
	w.expect("ConfigMap/c", "metadata annotations", absent)
	w.expect("Secret/s", "data dropped", absent)
	w.expect("Deployment/web", container+"livenessProbe", absent)
	w.expect("Service/web", "spec clusterIP", address)
}

func TestObjectWithoutManagedFieldsNeedsAdopt(t *testing.T) {
	w := newWorld(t)
	w.create("old", configMap("c", "a: x, dropped: x"))
	w.edit("old", "ConfigMap/c", `{metadata: {managedFields: [{}]}}`)
	w.manifests(configMap("c", "a: x"))
	w.refuses(nil, ".data.dropped", "--adopt")
	w.converge("--adopt")
	w.expect("ConfigMap/c", "data", `{"a":"x"}`)
}

func TestFirstContactKeepsWhatWasSetByHand(t *testing.T) {
	w := newWorld(t)
	w.kubectl("create", "secret", "generic", "s", "--from-literal=password=hunter2hunter2")
	w.kubectl("label", "namespace", w.ns, "istio-injection=enabled")
	w.manifests(manifest("Secret", "s", ""), namespace("$NS"))
	w.refuses(nil, ".data.password", ".metadata.labels.istio-injection", "--adopt").neverSays("hunter2", encoded("hunter2hunter2"))
	w.expect("Secret/s", "data password", encoded("hunter2hunter2"))

	w.converge("--override-manager=kubectl")
	w.expect("Secret/s", "data", absent)
}

func TestLivePruneAnnotationSurvives(t *testing.T) {
	w := newWorld(t)
	w.deploy(configMap("c", ""), configMap("stays", ""))
	w.keeps("ConfigMap/c")
	w.annotate("ConfigMap/c", "trueup.gitops/prune", "disabled")
	w.converge().did(reconcile.Unchanged, "ConfigMap/c")
	w.edit("kubectl-annotate", "ConfigMap/c", `{metadata: {annotations: {note: x}}}`)
	w.converge().did(reconcile.Configured, "ConfigMap/c")
	w.expect("ConfigMap/c", "metadata annotations", `{"trueup.gitops/prune":"disabled"}`)
	w.manifests(configMap("stays", ""))
	w.converge().did(reconcile.Skipped, "ConfigMap/c")
}

func TestEditsThatCollideWithTheSource(t *testing.T) {
	for name, c := range map[string]struct{ source, address, edit string }{
		"probe handler": {deployment("web", "", httpProbe), "Deployment/web", swapProbe},
		"env source": {
			deployment("web", "", "env: [{name: A, value: x}],"), "Deployment/web",
			`[{op: replace, path: /spec/template/spec/containers/0/env/0, value: {name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}}}]`,
		},
		"strategy":     {deployment("web", "strategy: {type: Recreate},", ""), "Deployment/web", `{spec: {strategy: {type: RollingUpdate}}}`},
		"service port": {service("web", "ports: [{name: http, port: 80}]"), "Service/web", `{spec: {ports: [{name: http, port: 8080}]}}`},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.deploy(c.source)
			w.keeps(c.address)
			spec := w.value(c.address, "spec")
			w.edit("node-fetch", c.address, c.edit)
			w.converge().did(reconcile.Configured, c.address)
			w.expect(c.address, "spec", spec)

			w.edit("bystander", c.address, `{metadata: {labels: {seen: x}}}`)
			w.edit("headlamp", c.address, c.edit)
			w.refuses(nil, "--override-manager=headlamp").neverSays("--override-manager=bystander")
			w.converge("--override-manager=headlamp")
			w.expect(c.address, "spec", spec)
		})
	}
}

func TestImmutableFieldStaysWithItsOwner(t *testing.T) {
	w := newWorld(t)
	w.create("kubectl-create", claim("data", "volumeName: disk-1,"))
	w.keeps("PersistentVolumeClaim/data")
	w.manifests(claim("data", ""))
	w.converge("--recreate")
	w.edit("kubectl-label", "PersistentVolumeClaim/data", `{metadata: {labels: {debug: x}}}`)
	w.expectFields(w.converge().did(reconcile.Configured, "PersistentVolumeClaim/data"), "remove .metadata.labels.debug kubectl-label")
	w.expect("PersistentVolumeClaim/data", "spec volumeName", "disk-1")
}

func TestRolloutRestartIsNotDrift(t *testing.T) {
	w := newWorld(t)
	w.deploy(deployment("web", "replicas: 1,", ""))
	w.kubectl("rollout", "restart", "deployment/web")
	template, version := w.value("Deployment/web", "spec template"), w.value("Deployment/web", "metadata resourceVersion")
	w.converge().did(reconcile.Unchanged, "Deployment/web")
	w.expect("Deployment/web", "metadata resourceVersion", version)

	w.edit("kubectl-edit", "Deployment/web", `{spec: {replicas: 3, minReadySeconds: 9}}`)
	w.converge().did(reconcile.Configured, "Deployment/web")
	w.expect("Deployment/web", "spec template", template)
}

func TestTakeoverLeavesFinalizersAndOwners(t *testing.T) {
	w := newWorld(t)
	w.deploy(configMap("c", "a: x"))
	w.edit("node-fetch", "ConfigMap/c", `{data: {b: x}, metadata: {finalizers: [example.com/hold],
	  ownerReferences: [{apiVersion: v1, kind: Secret, name: s, uid: '1234'}]}}`)
	w.expectFields(w.converge().did(reconcile.Configured, "ConfigMap/c"), "remove .data.b node-fetch")
	w.expect("ConfigMap/c", "metadata finalizers 0", "example.com/hold")
	w.expect("ConfigMap/c", "metadata ownerReferences 0 name", "s")
}

func TestPrefixSparesKubernetesItself(t *testing.T) {
	w := newWorld(t)
	w.deploy(configMap("c", ""))
	w.edit("kube-controller-manager", "ConfigMap/c", `{data: {theirs: x}}`)
	w.edit("kubeadm", "ConfigMap/c", `{data: {other: x}}`)
	w.converge("--override-manager=kube")
	w.expect("ConfigMap/c", "data", `{"theirs":"x"}`)
	w.converge("--override-manager=kube-controller-manager")
	w.expect("ConfigMap/c", "data", absent)
}

func TestWriteBetweenReadAndTakeover(t *testing.T) {
	for name, isTarget := range map[string]func(*http.Request) bool{
		"before the takeover": func(r *http.Request) bool { return strings.Contains(r.Header.Get("Content-Type"), "merge-patch") },
		"before the apply":    func(r *http.Request) bool { return strings.Contains(r.Header.Get("Content-Type"), "apply-patch") },
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.deploy(configMap("c", "a: x"))
			w.edit("node-fetch", "ConfigMap/c", `{data: {b: x}}`)
			interfere := sync.OnceValue(func() error { return w.tryEdit("some-operator", "ConfigMap/c", `{data: {late: x}}`) })
			w.proxy(func(_ http.ResponseWriter, r *http.Request) bool {
				return isWrite(r) && isTarget(r) && interfere() != nil
			})
			w.expectFields(w.once().exits(0).did(reconcile.Configured, "ConfigMap/c"), "remove .data.b node-fetch")
			w.expect("ConfigMap/c", "data", `{"a":"x","late":"x"}`)
			if managers := w.managers("ConfigMap/c"); !slices.Equal(managers, []string{"some-operator", "trueup"}) {
				t.Fatal(managers)
			}
		})
	}
}

func TestObjectOfAnotherOwnerNeedsAdopt(t *testing.T) {
	for owner, meta := range map[string]string{
		"Helm release x/shop":       "annotations: {meta.helm.sh/release-name: shop, meta.helm.sh/release-namespace: x}",
		"Flux Kustomization x/apps": "labels: {kustomize.toolkit.fluxcd.io/name: apps, kustomize.toolkit.fluxcd.io/namespace: x}",
		"--name other":              "labels: {trueup.gitops/name: other, trueup.gitops/namespace: x}",
	} {
		t.Run(owner, func(t *testing.T) {
			w := newWorld(t)
			w.apply("previous", configMap("c, "+meta, "a: old"))
			w.manifests(configMap("c", "a: new"))
			w.refuses(nil, owner, "--adopt")
			w.converge("--adopt")
			w.expect("ConfigMap/c", "data a", "new")
			w.settled()
		})
	}
}

func TestFluxKeys(t *testing.T) {
	w := newWorld(t)
	key := func(name, text string) string {
		return name + ", annotations: {kustomize.toolkit.fluxcd.io/" + text + "}"
	}
	source := func(value string) []string {
		return []string{
			configMap(key("ignored", "ssa: Ignore"), "a: "+value), configMap(key("disabled", "reconcile: disabled"), "a: "+value),
			configMap(key("seeded", "ssa: IfNotPresent"), "a: "+value), configMap(key("merged", "ssa: Merge"), "a: "+value),
			configMap(key("lasting", "prune: disabled"), "a: "+value), configMap("held", "a: "+value), job(key("forced", "force: enabled"), "", value),
		}
	}
	w.deploy(source("one")...)
	w.expectGone("ConfigMap/ignored", "ConfigMap/disabled")
	w.keeps("ConfigMap/lasting", "ConfigMap/held")
	w.edit("kubectl-edit", "ConfigMap/merged", `{data: {extra: x}}`)
	w.annotate("ConfigMap/held", "kustomize.toolkit.fluxcd.io/reconcile", "disabled")

	w.manifests(source("two")...)
	w.converge().did(reconcile.Recreated, "Job/forced")
	w.expect("ConfigMap/seeded", "data a", "one")
	w.expect("ConfigMap/held", "data a", "one")
	w.expect("ConfigMap/merged", "data", `{"a":"two","extra":"x"}`)

	w.manifests(configMap("last", ""))
	w.converge()
	w.expectGone("ConfigMap/seeded", "ConfigMap/merged", "Job/forced")
}
