package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/trueup-gitops/trueup/reconcile"
)

// operatorCRD defines a kind of a popular operator, with any spec and status.
func operatorCRD(group, kind, plural string) string {
	return fmt.Sprintf(`apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: %[3]s.%[1]s, annotations: {api-approved.kubernetes.io: unapproved}}
spec: {group: %[1]s, scope: Namespaced, names: {kind: %[2]s, plural: %[3]s}, versions: [{name: v1, served: true, storage: true, subresources: {status: {}},
  schema: {openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}}}]}`, group, kind, plural)
}

func TestFailureOfACustomResourceHoldsTheNextWave(t *testing.T) {
	t.Parallel()
	for kind, c := range map[string]struct{ bad, says, good string }{
		"Rollout": {
			"observedGeneration: '1', phase: Degraded, abort: true, message: 'RolloutAborted: error-rate failed'", "has failed: RolloutAborted: error-rate failed",
			"phase: Healthy, abort: false",
		},
		"HTTPRoute": {
			"parents: [{parentRef: {name: edge}, conditions: [{type: Accepted, status: 'False', reason: NotAllowedByListeners, message: not from this namespace}]}]",
			"for the parent edge, Accepted is False: NotAllowedByListeners: not from this namespace",
			"parents: [{parentRef: {name: edge}, conditions: [{type: Accepted, status: 'True'}]}]",
		},
		"CephCluster": {
			"phase: Ready, ceph: {health: HEALTH_ERR, details: {OSD_FULL: {message: 1 full osd}}}", "Ceph reports HEALTH_ERR; 1 full osd", "ceph: {health: HEALTH_OK}",
		},
	} {
		t.Run(kind, func(t *testing.T) {
			w := newWorld(t)
			group, _, _ := strings.Cut(kinds[kind].groupVersion, "/")
			w.apply("test", operatorCRD(group, kind, kinds[kind].plural))
			w.kubectl("wait", "--for=condition=Established", "crd/"+kinds[kind].plural+"."+group)
			w.deploy(manifest(kind, "a", ""))
			w.edit("operator", kind+"/a", "{status: {"+c.bad+"}}", "status")
			w.manifests(manifest(kind, "a", ""), configMap(keyed("later", waveKey, "1"), ""))
			w.once("--timeout=8s").exits(2).says(c.says)
			w.expectGone("ConfigMap/later")
			w.command("status").exits(0).says(strings.TrimPrefix(c.says, "has failed: "))
			w.edit("operator", kind+"/a", "{status: {"+c.good+"}}", "status")
			w.once("--wait").exits(0).did(reconcile.Created, "ConfigMap/later")
		})
	}
}

func TestNewResourceGetsTimeForItsFirstStatus(t *testing.T) {
	w := newWorld(t)
	w.manifests(widgetCRDWithStatus(), widget("a", ""))
	r := w.rollOut("--wait").awaitOutput("waiting for Widget")
	w.edit("operator", "Widget/a", `{status: {conditions: [{type: Stalled, status: 'True', message: no such plan}]}}`, "status")
	r.exits(2).says("no such plan")

	w.manifests(widgetCRDWithStatus(), widget("silent", ""))
	w.once("--wait").exits(0).says("its health is unknown: Widget/$NS/silent")
	w.once("--wait").exits(0).neverSays("waiting for")
	w.command("status", "app").exits(0).says("1/2 (1 unknown)", "/silent (namespace $NS) is unknown")
	if report := w.daemon().get("/report"); !hasLine(report, `"name":"silent"`, `"health":"unknown: `) {
		t.Fatal(report)
	}
}

func TestStatefulSetThatIsUpdatedOnDeleteMustBeUp(t *testing.T) {
	w := newWorld(t)
	w.deploy(manifest("StatefulSet", "db", `spec: {updateStrategy: {type: OnDelete}, serviceName: db, selector: {matchLabels: {app: db}},
  template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: db}]}}}`))
	w.edit("node", "StatefulSet/db", `{status: {observedGeneration: 1, replicas: 1}}`, "status")
	r := w.rollOut("--wait").awaitOutput("waiting for StatefulSet", "Ready: 0/1")
	w.edit("node", "StatefulSet/db", `{status: {readyReplicas: 1}}`, "status")
	r.exits(0)
}

func widgetRule(expressions string) string {
	return "apiVersion: trueup.gitops/v1\nkind: HealthRules\nrules:\n- {apiVersion: $NS.example.com/v1, kind: Widget, " + expressions + "}\n"
}

func (d *daemon) awaitUnready(count float64) {
	d.w.Helper()
	eventually(d.w.T, fmt.Sprint(count, " objects are not ready"), func() bool { return d.metric("trueup_objects_not_ready") == count })
}

func TestUsersHealthRules(t *testing.T) {
	w := newWorld(t)
	w.deploy(widgetCRDWithStatus(), widget("a", ""))
	w.edit("operator", "Widget/a", `{status: {mood: grim, conditions: [{type: Ready, status: 'True'}]}}`, "status")
	w.refuses([]string{"--health-rules", w.file("rules.yaml", widgetRule(`current: "status.mood =="`))}, "rules.yaml:4: current: Syntax error")
	rules := w.file("rules.yaml", widgetRule(`current: "status.mood == 'fine'", failed: "status.mood == 'grim'", message: "'it is ' + status.mood"`))
	w.once("--wait", "--health-rules", rules).exits(2).says("Widget/$NS/a has failed: it is grim")
	w.once().exits(0) // A run without rules leaves those that status judges by.
	w.command("status").exits(0).says("not ready: it is grim")
	lenient := widgetRule(`current: "true"`)
	w.command("status", "--health-rules", w.file("lenient.yaml", lenient)).exits(0).says(" 2/2 ")

	d := w.daemon("--health-rules", rules)
	d.awaitUnready(1)
	w.file("rules.yaml", widgetRule(`current: "nonsense"`))
	d.awaitLog("the old ones stay", "rules.yaml:4")
	d.pass()
	d.awaitUnready(1)
	w.file("rules.yaml", lenient)
	d.awaitUnready(0)
	w.file("rules.yaml", widgetRule(`current: "status.mood == 'fine'"`))
	d.awaitUnready(1)
	w.edit("operator", "Widget/a", `{status: {mood: fine}}`, "status")
	d.awaitUnready(0)
}

func TestFluxsHealthChecksAreFollowed(t *testing.T) {
	f := besideStandIn(t)
	check := func(current string) string {
		return `healthCheckExprs: [{apiVersion: v1, kind: ConfigMap, current: "` + current + `"}],`
	}
	f.install(check("data.state == 'up'"), configMap("c", "state: down"))
	d := f.daemon()
	d.awaitUnready(1)
	f.edit("test", apps, "{spec: {"+check("data.state == 'down'")+"}}")
	d.awaitUnready(0)
}

// underShippedRole has trueup act with the rights of deploy/namespace.
func (w *world) underShippedRole() {
	w.Helper()
	w.kubectl("apply", "-f", w.overlay(files{"kustomization.yaml": "namespace: $NS\nresources: [deploy/namespace]"}))
	w.flags = append(w.flags, "--as=system:serviceaccount:$NS:trueup")
}

func TestClaimThatLacksOnlyAPodIsReadyThoughItsClassCannotBeRead(t *testing.T) {
	w := newWorld(t)
	w.create("test", manifest("StorageClass", "$NS", "provisioner: example.com/none\nvolumeBindingMode: WaitForFirstConsumer"))
	w.underShippedRole()
	w.manifests(claim("data", "storageClassName: $NS,"), configMap(keyed("later", waveKey, "1"), ""))
	w.once("--wait").exits(0).did(reconcile.Created, "ConfigMap/later")
	w.command("status", "--as=system:serviceaccount:$NS:trueup").exits(0).says(" 2/2 ")

	w.annotate("PersistentVolumeClaim/data", "volume.kubernetes.io/storage-provisioner", "example.com/slow")
	w.rollOut("--wait").awaitOutput("waiting for PersistentVolumeClaim")
}

func TestShippedRightsCoverRoles(t *testing.T) {
	w := newWorld(t)
	binding := func(name, kind, role string) string {
		return manifest("RoleBinding", name, "roleRef: {apiGroup: rbac.authorization.k8s.io, kind: "+kind+", name: "+role+"}\nsubjects: [{kind: ServiceAccount, name: app}]")
	}
	w.manifests(manifest("Role", "app", `rules: [{apiGroups: [""], resources: [pods], verbs: ["*"]}]`), binding("app", "Role", "app"),
		binding("wide", "ClusterRole", "cluster-admin"))
	w.kubectl("apply", "-f", w.overlay(files{"kustomization.yaml": "namespace: $NS\nresources: [deploy/preview, deploy/namespace]"}))
	w.once("--dry-run", "--as=system:serviceaccount:$NS:trueup-preview").exits(1).did(reconcile.Created, "Role/app")
	w.once("--as=system:serviceaccount:$NS:trueup").exits(0).did(reconcile.Created, "RoleBinding/wide")
}
