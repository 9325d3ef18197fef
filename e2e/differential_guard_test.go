package e2e

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/trueup-gitops/trueup/reconcile"
)

// guardQuietly has trueup guard the release that Helm has deployed, in a cluster of its own, while Kubernetes' controllers
// and stand-ins for operators work on it. Only a person's edit may cause a write or an Event.
func guardQuietly(h *helmWorld) {
	h.flags = []string{"--helm-release=$NS/*", "--override-manager=node-fetch"}
	var d *daemon
	edits := 0
	h.withoutWrites(func() {
		d = h.daemon()
		check(h.T, h.plane.StartControllers(program(h.T, "kube-controller-manager"),
			"clusterrole-aggregation", "deployment", "replicaset", "statefulset", "daemonset", "serviceaccount", "serviceaccount-token", "disruption"))
		for _, u := range h.releaseManifests() {
			for _, edit := range operatorEdits(&u) {
				h.patch(&u, edit)
				edits++
			}
		}
		time.Sleep(3 * time.Second) // The controllers give no sign that they have done all.
		d.pass()
		if report := h.once("--exit-code", "--full-check").exits(0).report(); len(report.Summary) != 1 || report.Unguarded != "" {
			h.Errorf("%+v", report)
		}
	})
	if strings.Contains(d.stderr.String(), "drift") {
		h.Errorf("the log has an alarm:\n%s", d.stderr.String())
	}
	edited := &h.releaseManifests()[0]
	h.patch(edited, operatorEdit{manager: "node-fetch", patch: `[{"op":"add","path":"/metadata/labels/debug","value":"on"}]`})
	d.awaitLog("drift corrected", edited.GetName(), ".metadata.labels.debug")
	h.Logf("%d objects guarded through %d edits by operators", h.once().exits(0).report().Summary[reconcile.Unchanged], edits)
}

func (h *helmWorld) releaseManifests() (found []unstructured.Unstructured) {
	for document := range strings.SplitSeq(must(h.helm("get", "manifest", "app"))(h.T), "\n---\n") {
		var u unstructured.Unstructured
		if yaml.Unmarshal([]byte(document), &u) == nil && u.GetName() != "" {
			found = append(found, u)
		}
	}
	return found
}

// operatorEdit is a JSON patch of an object, or of one of its subresources.
type operatorEdit struct{ manager, patch, subresource string }

func (h *helmWorld) patch(u *unstructured.Unstructured, edit operatorEdit) {
	gvk := u.GroupVersionKind()
	args := []string{"patch", strings.TrimSuffix(gvk.Kind+"."+gvk.Version+"."+gvk.Group, ".v1."), u.GetName(), "--type=json", "--patch", edit.patch}
	h.kubectl(append(args, "--field-manager="+edit.manager, "--subresource="+edit.subresource, "--namespace="+cmp.Or(u.GetNamespace(), h.ns))...)
}

// operatorEdits returns what the operators of well-known charts do to an object with this manifest.
func operatorEdits(manifest *unstructured.Unstructured) (edits []operatorEdit) {
	add := func(manager, path, value string) {
		edits = append(edits, operatorEdit{manager: manager, patch: fmt.Sprintf(`[{"op":"add","path":%q,"value":%s}]`, path, value)})
	}
	bundle := `"` + encoded("a certificate") + `"`
	switch kind := manifest.GetKind(); {
	case strings.HasSuffix(kind, "WebhookConfiguration"):
		webhooks, _, _ := unstructured.NestedSlice(manifest.Object, "webhooks")
		for i, webhook := range webhooks {
			// No server is behind the webhook, so it would refuse every dry run once it is closed.
			if textAt(webhook, "matchConditions") == absent {
				add("test", fmt.Sprintf("/webhooks/%d/matchConditions", i), `[{"name":"never","expression":"false"}]`)
			}
			if given := textAt(webhook, "clientConfig caBundle"); given == absent || given == "" {
				add("cainjector", fmt.Sprintf("/webhooks/%d/clientConfig/caBundle", i), bundle)
			}
			add("kube-webhook-certgen", fmt.Sprintf("/webhooks/%d/failurePolicy", i), `"Fail"`)
		}
	case kind == "APIService" && textAt(manifest.Object, "spec insecureSkipTLSVerify") != "true" && textAt(manifest.Object, "spec caBundle") == absent:
		add("keda", "/spec/caBundle", bundle)
	case kind == "Secret" && manifest.Object["data"] == nil && manifest.Object["stringData"] == nil:
		add("argocd-server", "/data", `{"tls.key":`+bundle+`}`)
	case kind == "Service" && textAt(manifest.Object, "spec type") == "LoadBalancer":
		add("cloud-controller-manager", "/metadata/finalizers", `["service.kubernetes.io/load-balancer-cleanup"]`)
	case kind == "Deployment" && textAt(manifest.Object, "spec replicas") == absent:
		edits = append(edits, operatorEdit{"kube-controller-manager", `[{"op":"add","path":"/spec/replicas","value":3}]`, "scale"})
	case slices.Contains([]string{"Deployment", "StatefulSet"}, kind):
		add("Reloader", "/metadata/annotations/reloaded", `"once"`)
	}
	return edits
}
