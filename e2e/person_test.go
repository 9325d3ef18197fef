package e2e

import (
	"io"
	"net/http"
	"os"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
	"github.com/trueup-gitops/trueup/reconcile"
)

const stampPath = "metadata annotations trueup.gitops/edited-by"

// as runs kubectl as a user, and returns all that it says.
func (w *world) as(user string, args ...string) string {
	w.Helper()
	return w.start(must(rig.Asset("kubectl"))(w.T), append([]string{"--as", user, "--as-group=system:masters"}, args...)...).exits(0).output()
}

func TestEditorIsWarned(t *testing.T) {
	t.Parallel()
	w := worldOn(t, ownPlane(t))
	w.deploy(configMap("c", "a: x"), deployment("web", "", ""), namespace("$NS"))
	w.create("test", configMap("unguarded", ""))
	w.kubectl("apply", "-k", "../deploy/edit-warning")
	edit := func(user, name string) string {
		return w.as(user, "patch", "configmap", name, "-p", `{"data": {"a": "`+noise(9)+`"}}`)
	}
	eventually(t, "the policy is in force", func() bool { return strings.Contains(edit("alice", "c"), "will be reverted") })
	if said := w.as("alice", "label", "namespace", w.ns, "a=x"); !strings.Contains(said, "kubectl annotate namespaces "+w.ns+" trueup.gitops/pause=1h") {
		t.Fatal(said)
	}
	w.once().exits(0).neverSays("will be reverted")
	_, advice, _ := strings.Cut(w.as("alice", "set", "image", "deployment/web", "app=other"), "first run: kubectl ")
	advice, _, _ = strings.Cut(advice, "\n")
	for name, said := range map[string]string{
		"a controller": edit("system:serviceaccount:a:b", "c"), "an unguarded object": edit("alice", "unguarded"),
		"a restart": w.as("alice", "rollout", "restart", "deployment/web"),
		"the pause": w.as("alice", strings.Fields(advice)...), "a paused object": w.as("alice", "set", "image", "deployment/web", "app=fixed"),
	} {
		if strings.Contains(said, "Warning") {
			t.Errorf("%s: %s", name, said)
		}
	}
	w.once().exits(1).did(reconcile.Paused, "Deployment/web")
}

func stampingPlane(t *testing.T) *rig.Plane {
	t.Helper()
	if !rig.HasMutatingPolicies() {
		t.Skip("needs Kubernetes 1.34")
	}
	return ownPlane(t, "--feature-gates=MutatingAdmissionPolicy=true", "--runtime-config=admissionregistration.k8s.io/v1beta1=true")
}

func TestPersonIsNamed(t *testing.T) {
	t.Parallel()
	w := worldOn(t, stampingPlane(t))
	w.deploy(configMap("c", "a: x, b: x"), deployment("web", "replicas: 1,", ""))
	w.kubectl("apply", "-k", "../deploy/edited-by")
	edit := func(user, manager, patch string) {
		time.Sleep(time.Second) // managedFields have whole seconds.
		w.as(user, "patch", "configmap", "c", "--field-manager", manager, "-p", patch)
	}
	eventually(t, "the policy is in force", func() bool {
		edit("alice", "kubectl-edit", `{"data": {"a": "`+noise(9)+`"}}`)
		return w.value("ConfigMap/c", stampPath) == "alice"
	})
	blames := func(want, address string) {
		t.Helper()
		if got := w.once("--dry-run").exits(1).neverSays("edited-by").did(reconcile.Configured, address).User; got != want {
			t.Fatalf("it blames %q, want %q", got, want)
		}
	}
	blames("alice", "ConfigMap/c")
	w.command("scan").exits(1).says("kubectl-edit, last used by alice")

	// Nobody is named for what may be another's.
	edit("bob", "kubectl-edit", `{"data": {"b": "edited"}}`)
	w.expect("ConfigMap/c", stampPath, "bob")
	blames("", "ConfigMap/c")
	w.command("scan").exits(1).neverSays("bob")
	edit("erin", "k9s", `{"data": {"hers": "x"}}`)
	w.command("scan").exits(1).says("k9s, last used by erin")
	w.converge("--override-manager=k9s")
	w.expect("ConfigMap/c", "metadata annotations trueup.gitops/edited-after", absent)
	edit("alice", "kubectl-edit", `{"data": {"a": "edited"}}`)
	edit("bob", "kubectl-label", `{"metadata": {"annotations": {"trueup.gitops/prune": "disabled"}}}`)
	blames("", "ConfigMap/c")
	edit("system:serviceaccount:a:b", "operator", `{"data": {"theirs": "x"}}`)
	w.expect("ConfigMap/c", stampPath, absent)
	w.as("alice", "annotate", "deployment/web", "reconcile.fluxcd.io/requestedAt=now")
	w.as("bob", "scale", "deployment/web", "--replicas=3")
	blames("", "Deployment/web")
	w.converge()

	// A stamp alone is no drift, and a write that changes nothing gets none.
	w.as("alice", "annotate", "deployment/web", "reconcile.fluxcd.io/requestedAt=later", "--overwrite")
	w.expect("Deployment/web", stampPath, "alice")
	w.once().exits(0).did(reconcile.Unchanged, "Deployment/web")
	w.as("bob", "patch", "deployment/web", "-p", `{"spec": {"replicas": 1}}`)
	w.expect("Deployment/web", stampPath, "alice")

	url, received := w.receiver()
	var asked lockedBuffer
	decider := w.serve(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		_, _ = io.Copy(&asked, in.Body)
		_, _ = io.WriteString(out, `{}`)
	}))
	d := w.daemon("--notify-url", url, "--drift-decider", decider.URL)
	edit("carol", "node-fetch", `{"data": {"added": "x"}}`)
	d.awaitLog("drift corrected", `"user":"carol"`)
	w.awaitEvent("c", "DriftCorrected", "last written by carol")
	eventually(t, "the team is told", func() bool { return hasLine(received.String(), "last written by carol") })
	w.expect("ConfigMap/c", stampPath, absent)
	edit("dave", "node-fetch", `{"data": {"b": null}}`)
	d.awaitLog("drift corrected", `"user":"dave"`)
	if w.quiet(); !strings.Contains(asked.String(), `"user":"carol"`) {
		t.Fatal(asked.String())
	}
}

func TestStampStartsNoFightWithFlux(t *testing.T) {
	t.Parallel()
	plane := stampingPlane(t)
	program(t, "flux")
	installFluxCRDs(t, plane)
	f := newFluxWorld(worldOn(t, plane))
	f.standIn = newStandIn(f.world)
	f.install("", configMap("c", "a: x"))
	f.kubectl("apply", "-k", "../deploy/edited-by")
	eventually(t, "the policy is in force", func() bool {
		f.as("alice", "annotate", "configmap/c", "--overwrite", "--field-manager=tolerated", "note="+noise(9))
		return f.value("ConfigMap/c", stampPath) == "alice"
	})
	version := f.value("ConfigMap/c", "metadata resourceVersion")
	f.daemon()
	f.runFlux()
	f.stays("ConfigMap/c", "metadata resourceVersion", version)
}

func TestPersonWhoPausesAndUndoesIsNamed(t *testing.T) {
	t.Parallel()
	plane := stampingPlane(t)
	check(t, plane.StartControllers(program(t, "kube-controller-manager"), "deployment", "replicaset"))
	w := worldOn(t, plane)
	w.kubectl("apply", "-k", "../deploy/edited-by")
	for _, image := range []string{"good", "bad"} {
		w.manifests(withImage(image), configMap("c", "a: x"))
		w.once().exits(0)
		w.awaitReplicaSet()
	}
	eventually(t, "the policy is in force", func() bool {
		w.as("alice", "annotate", "--overwrite", "configmap/c", "--field-manager=tolerated", "note="+noise(9))
		return w.value("ConfigMap/c", stampPath) == "alice"
	})
	d := w.daemon()
	w.as("alice", "annotate", "deployment/web", pauseKey+"=1h")
	w.awaitEvent("web", "Paused")
	w.expect(web, stampPath, absent) // Nothing is left of her write.
	w.awaitReplicaSet()
	w.as("alice", "rollout", "undo", "deployment/web")
	d.awaitLog("drift detected", `"user":"alice"`)
	w.awaitEvent("web", "DriftDetected", "last written by alice")
	w.command("scan").exits(1).says("last used by alice")
}

func TestStampingPolicyIsShippedForTheStableAPI(t *testing.T) {
	w := newWorld(t)
	built := must(os.ReadFile(w.overlay(files{"kustomization.yaml": "resources: [deploy/edited-by-v1]"})))(t)
	decoder := serializer.NewCodecFactory(scheme.Scheme, serializer.EnableStrict).UniversalDeserializer()
	var found []string
	for document := range strings.SplitSeq(string(built), "\n---\n") {
		_, kind, err := decoder.Decode([]byte(document), nil, nil)
		check(t, err)
		found = append(found, kind.Version+" "+kind.Kind)
	}
	if got := strings.Join(found, ", "); got != "v1 MutatingAdmissionPolicy, v1 MutatingAdmissionPolicyBinding" {
		t.Fatal(got)
	}
}
