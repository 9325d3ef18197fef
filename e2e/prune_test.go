package e2e

import (
	"crypto/rand"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
	"github.com/trueup-gitops/trueup/internal/cluster"
	inventories "github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/inventory/secrets"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/reconcile"
)

func TestBrokenSourcePrunesNothing(t *testing.T) {
	w := newWorld(t)
	w.deploy(configMap("a", ""), configMap("b", ""))
	w.manifests("# nothing")
	w.refuses(nil, "renders no objects", "--allow-empty")
	w.refuses([]string{"--path=nowhere", "--allow-empty"}, "--path nowhere does not exist")
	w.manifests(configMap("a", ""), strings.Replace(configMap("b", ""), "name:", "nome:", 1))
	w.refuses(nil, "app.yaml:6", "metadata.name is missing")

	w.manifests("# nothing")
	w.converge("--allow-empty").did(reconcile.Deleted, "ConfigMap/a")
	w.expectGone("ConfigMap/a", "ConfigMap/b")
}

func TestWithoutPruneNothingIsForgotten(t *testing.T) {
	w := newWorld(t)
	w.deploy(configMap("a", ""), configMap("b", ""))
	w.manifests(configMap("a", ""))
	w.converge("--prune=false").did(reconcile.Skipped, "ConfigMap/b")
	w.converge().did(reconcile.Deleted, "ConfigMap/b")
}

func TestNamespaceIsKeptForWhatItHolds(t *testing.T) {
	w := newWorld(t)
	inside := configMap("c, namespace: $NS-x", "")
	w.deploy(namespace("$NS-x"), inside, configMap("last", ""))
	w.manifests(inside, configMap("last", ""))
	w.converge().says("would also delete ConfigMap/$NS-x/c").did(reconcile.Skipped, "Namespace/$NS-x")

	w.create("somebody", secret("theirs, namespace: $NS-x", ""))
	w.create("kube-controller-manager", configMap("kube-root-ca.crt, namespace: $NS-x", ""))
	w.create("kube-controller-manager", manifest("ServiceAccount", "default, namespace: $NS-x", ""))
	w.create("operator", configMap("child, namespace: $NS-x, ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: c, uid: '1'}]", ""))
	w.manifests(configMap("last", ""))
	w.converge().says("would also delete Secret/$NS-x/theirs\"").did(reconcile.Skipped, "Namespace/$NS-x")

	w.remove("Secret/$NS-x/theirs")
	w.converge().did(reconcile.Deleted, "Namespace/$NS-x")
}

func TestCRDIsKeptForItsObjects(t *testing.T) {
	w := newWorld(t)
	w.deploy(widgetCRD(""), widget("ours", ""), configMap("last", ""))
	w.manifests(widget("ours", ""), configMap("last", ""))
	w.converge().did(reconcile.Skipped, widgetCRDAddress)

	w.create("somebody", widget("theirs", ""))
	w.manifests(configMap("last", ""))
	w.converge().says("Widget/$NS/theirs").did(reconcile.Skipped, widgetCRDAddress)
	w.expectGone("Widget/ours")

	w.remove("Widget/theirs")
	w.converge().did(reconcile.Deleted, widgetCRDAddress)
}

func TestNewAPIVersionIsTheSameObject(t *testing.T) {
	w := newWorld(t)
	autoscaler := manifest("HorizontalPodAutoscaler", "web", "spec: {maxReplicas: 9, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}")
	w.deploy(strings.Replace(autoscaler, "autoscaling/v2", "autoscaling/v1", 1), manifest("ClusterRole", "$NS, namespace: stray", ""))
	w.keeps("HorizontalPodAutoscaler/web", "ClusterRole/$NS")
	w.manifests(autoscaler, manifest("ClusterRole", "$NS", ""))
	w.converge().neverSays("deleted")
}

func TestObjectThatMovedToAnotherOwnerIsKept(t *testing.T) {
	w := newWorld(t)
	w.deploy(configMap("to-flux", ""), configMap("to-set", ""), configMap("remade", ""), configMap("last", ""))
	w.apply("kustomize-controller", configMap("to-flux, labels: {kustomize.toolkit.fluxcd.io/name: apps, kustomize.toolkit.fluxcd.io/namespace: x}", ""))
	w.remove("ConfigMap/remade")
	w.create("somebody", configMap("remade", ""))
	w.manifests(configMap("to-set", ""))
	w.once("--name=other", "--adopt").exits(0)
	w.keeps("ConfigMap/to-flux", "ConfigMap/to-set", "ConfigMap/remade")

	w.manifests(configMap("last", ""))
	w.converge().says("Flux Kustomization x/apps", "--name other", "dropped from the inventory")
	w.once().exits(0).neverSays("skipped")
}

func TestSimilarNamesAreToldApart(t *testing.T) {
	w := newWorld(t)
	role := func(name string) string { return manifest("Role", "'"+name+"'", "") }
	w.deploy(role("ops_read"), role("ops:write"), role("ops__write"))
	w.keeps("Role/ops_read", "Role/ops:write")
	w.manifests(role("ops_read"), role("ops:write"))
	w.converge().did(reconcile.Deleted, "Role/ops__write")
}

func TestFailedWritesOrphanNothing(t *testing.T) {
	w := newWorld(t)
	var denied atomic.Value
	denied.Store("")
	w.webhook(func(request *admissionv1.AdmissionRequest, u *unstructured.Unstructured) error {
		if denied.Load() == string(request.Operation)+" "+u.GetName() && !*request.DryRun {
			return errors.New("not now")
		}
		return nil
	})
	w.deploy(configMap("old", ""))
	denied.Store("CREATE bad")
	w.manifests(configMap("good", ""), configMap("bad", ""))
	w.once().exits(2).did(reconcile.Skipped, "ConfigMap/old")

	denied.Store("DELETE old")
	w.manifests(configMap("last", ""))
	w.once().exits(2).did(reconcile.Failed, "ConfigMap/old")
	w.expectGone("ConfigMap/good")

	denied.Store("")
	w.converge().did(reconcile.Deleted, "ConfigMap/old")
}

func TestTwoRunsAtOnceLoseNothing(t *testing.T) {
	w := newWorld(t)
	w.flags = slices.Clip(append(w.flags, "--max-prune=100%")) // Each run has a source of its own.
	for round := range 3 {
		var runs []*run
		for writer := range 3 {
			dir := filepath.Join(w.home, fmt.Sprint("writer", round, writer))
			documents := numbered(15, func(name string) string { return configMap(fmt.Sprintf("r%d-w%d-%s", round, writer, name), "") })
			check(t, rig.WriteFiles(dir, files{"app.yaml": strings.Join(documents, "\n---\n")}))
			runs = append(runs, w.start(binary, append(w.flags, "--once", "--source", dir, fmt.Sprint("--prune=", round > 0))...))
		}
		for _, r := range runs {
			if r.status() != 0 {
				r.exits(2).says("another run")
			}
		}
	}
	w.deploy(configMap("last", ""))
	if left := w.list("ConfigMap"); len(left) != 1 {
		t.Fatalf("%d objects are left", len(left))
	}
}

func TestUnreadableInventoryIsAnError(t *testing.T) {
	for why, patch := range map[string]string{
		"is damaged":        `{data: {inventory.json.gz: ` + encoded("junk") + `}}`,
		"format version":    `{data: null}`,
		"upgrade trueup":    `{data: {version: ` + encoded("99") + `}}`,
		"part x is missing": `{data: {parts: ` + encoded("x") + `}}`,
	} {
		t.Run(why, func(t *testing.T) {
			w := newWorld(t)
			w.deploy(configMap("a", ""))
			w.edit("test", inventory, patch)
			w.manifests(configMap("b", ""))
			w.refuses(nil, "trueup-inventory-app", why)
		})
	}
}

func TestLargeInventoryIsSplit(t *testing.T) {
	w := newWorld(t)
	client := must(cluster.New(w.plane.Admin))(t)
	open := func() *inventories.Inventory {
		inv := secrets.Open(client, w.ns, "app", false)
		check(t, inv.Refresh(t.Context()))
		return inv
	}
	const count = 25_000
	inv := open()
	for i := range count {
		inv.Update(object.ID{Kind: "ConfigMap", Name: fmt.Sprint(i)}, func(r *inventories.Record) { r.State = rand.Text() + rand.Text() + rand.Text() })
	}
	check(t, inv.Save(t.Context()))
	secretNames := func() (names []string) {
		for _, u := range w.list("Secret") {
			names = append(names, u.GetName())
		}
		return names
	}
	// saveRevision returns how many of the Secrets are new.
	saveRevision := func(revision string) int {
		t.Helper()
		before := secretNames()
		check(t, inv.Transact(t.Context(), func(draft *inventories.Draft) error {
			draft.SetRevisions(inventories.Revisions{Revision: revision})
			return nil
		}))
		check(t, inv.Save(t.Context()))
		if again := open(); len(again.All()) != count || again.Revision() != revision {
			t.Fatalf("%d records at %q", len(again.All()), again.Revision())
		}
		return len(slices.DeleteFunc(secretNames(), func(name string) bool { return slices.Contains(before, name) }))
	}
	parts := len(secretNames()) - 1
	if written := saveRevision("same objects"); parts < 2 || written != 0 {
		t.Errorf("%d of %d parts were written again", written, parts)
	}
	w.remove("Secret/" + secretNames()[1])
	if written := saveRevision("a part is lost"); written != 1 {
		t.Errorf("%d parts were written in place of one", written)
	}
	first := object.ID{Kind: "ConfigMap", Name: "0"}
	inv.Update(first, func(r *inventories.Record) { r.State = "changed" })
	saveRevision("an object changes")
	if record, _ := open().Get(first); record.State != "changed" || len(secretNames()) != parts+1 {
		t.Errorf("%+v is in %v", record, secretNames())
	}
}

func TestProtectionHoldsThoughItWasNeverApplied(t *testing.T) {
	w := newWorld(t)
	const seeded = "s, annotations: {kustomize.toolkit.fluxcd.io/ssa: IfNotPresent"
	w.deploy(secret(seeded+"}", ""), namespace("$NS-x"), configMap("owner, namespace: $NS-x", ""), configMap("last", ""))
	w.create("somebody", configMap("child, namespace: $NS-x, annotations: {trueup.gitops/prune: disabled}, ownerReferences: [{apiVersion: v1, kind: ConfigMap, name: owner, uid: '1'}]", ""))
	w.keeps("Secret/s", "Namespace/$NS-x")
	w.deploy(secret(seeded+", trueup.gitops/prune: disabled}", ""), configMap("last", ""))
	w.deploy(configMap("last", ""))
}

func TestOperatorOutlivesTheObjectsThatItFinalizes(t *testing.T) {
	w := newWorld(t)
	w.deploy(widgetCRD(""), widget("w, finalizers: [example.com/hold]", ""), deployment("operator", "", ""))
	w.manifests(widgetCRD(""))
	pruning := w.start(binary, append(w.flags, "--once")...)
	eventually(t, "the Widget is being deleted", func() bool { return w.gone("Widget/w") })
	eventually(t, "trueup waits for it", func() bool {
		asked := w.requestsDuring(func() { time.Sleep(500 * time.Millisecond) })
		return slices.ContainsFunc(asked, func(r rig.Request) bool { return r.Verb == "get" && r.ObjectRef.Resource == "widgets" })
	})
	throughout(t, "the operator stays", func() bool { return !w.gone("Deployment/operator") })
	w.edit("operator", "Widget/w", `{metadata: {finalizers: null}}`)
	pruning.exits(0).neverSays("still held")
	w.expectGone("Deployment/operator")
}
