package e2e

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/client-go/dynamic"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
)

const (
	apps    = "Kustomization/apps"
	holdKey = "kustomize.toolkit.fluxcd.io/reconcile"
	// holdPath is where a hold on Flux shows.
	holdPath = "metadata annotations " + holdKey
)

// fluxWorld is a world with the Kustomization apps, which trueup guards. standIn is nil beside the real Flux.
type fluxWorld struct {
	*world
	standIn    *standIn
	repository *gitServer
	revision   string
}

// besideFlux runs a scenario beside the stand-in, and beside Flux's own controllers if those are on PATH.
func besideFlux(t *testing.T, scenario func(*fluxWorld)) {
	t.Helper()
	t.Parallel()
	t.Run("stand-in", func(t *testing.T) { scenario(besideStandIn(t)) })
	if hasRealFlux() {
		t.Run("real", func(t *testing.T) { scenario(besideRealFlux(t)) })
	}
}

func hasRealFlux() bool {
	_, noKustomize := exec.LookPath("kustomize-controller")
	_, noSource := exec.LookPath("source-controller")
	return noKustomize == nil && noSource == nil
}

var (
	fluxCRDsOnce, realFluxOnce sync.Once
	realFlux                   *rig.Plane
)

func besideStandIn(t *testing.T) *fluxWorld {
	t.Helper()
	w := newWorld(t)
	program(t, "flux")
	fluxCRDsOnce.Do(func() { installFluxCRDs(t, shared) })
	f := newFluxWorld(w)
	f.standIn = newStandIn(w)
	return f
}

func besideRealFlux(t *testing.T) *fluxWorld {
	t.Helper()
	t.Parallel()
	program(t, "flux")
	realFluxOnce.Do(func() {
		plane := must(rig.StartPlane())(t)
		onExit(plane.Stop)
		installFluxCRDs(t, plane)
		check(t, plane.StartControllers(program(t, "kube-controller-manager"), "pvc-protection", "garbagecollector"))
		startController(t, plane, "kustomize-controller", "--requeue-dependency=200ms", "--concurrent=20")
		storage := must(rig.FreeAddress())(t)
		startController(t, plane, "source-controller", "--storage-path="+plane.Dir, "--storage-addr="+storage, "--storage-adv-addr="+storage)
		realFlux = plane
	})
	if realFlux == nil {
		t.Fatal("Flux did not start")
	}
	return newFluxWorld(worldOn(t, realFlux))
}

func startController(t *testing.T, plane *rig.Plane, name string, args ...string) {
	t.Helper()
	kubeconfig, health := filepath.Join(plane.Dir, "kubeconfig"), must(rig.FreeAddress())(t)
	check(t, rig.WriteKubeconfig(kubeconfig, plane.Admin, "default"))
	command := exec.Command(name, append(args, "--metrics-addr="+must(rig.FreeAddress())(t), "--health-addr="+health)...)
	command.Env = []string{"KUBECONFIG=" + kubeconfig, "RUNTIME_NAMESPACE=default", "HOME=" + plane.Dir}
	process := must(rig.Start(command, filepath.Join(plane.Dir, name+".log")))(t)
	onExit(process.Kill)
	check(t, process.Await(func() bool { return rig.Answers(http.DefaultClient, "http://"+health+"/readyz") }))
}

func installFluxCRDs(t *testing.T, plane *rig.Plane) {
	t.Helper()
	w := &world{T: t, client: must(dynamic.NewForConfig(plane.Admin))(t)}
	for document := range strings.SplitSeq(fluxInstall(t), "\n---\n") {
		if !strings.Contains(document, "\nkind: CustomResourceDefinition\n") {
			continue
		}
		crd, resource := w.parse(document)
		// The CLI's CRDs are older than some fields. A HelmRelease's stays strict, so that a misspelt field is refused.
		versions, _, err := unstructured.NestedSlice(crd.Object, "spec", "versions")
		first, _ := versions[0].(map[string]any)
		set := func(value any, path string) {
			err = errors.Join(err, unstructured.SetNestedField(first, value, strings.Fields("schema openAPIV3Schema properties spec "+path)...))
		}
		if strings.HasPrefix(crd.GetName(), "helmreleases.") {
			set("string", "properties postRenderStrategy type")
			set("string", "properties upgrade properties chartNameChangeStrategy type")
		} else {
			set(true, "x-kubernetes-preserve-unknown-fields")
		}
		check(t, errors.Join(err, unstructured.SetNestedSlice(crd.Object, versions, "spec", "versions")))
		must(resource.Create(context.Background(), crd, metav1.CreateOptions{}))(t)
		eventually(t, "the CRD is served", func() bool {
			return strings.Contains(w.value("CustomResourceDefinition/"+crd.GetName(), "status conditions"), `"status":"True","type":"Established"`)
		})
	}
}

func newFluxWorld(w *world) *fluxWorld {
	f := &fluxWorld{world: w, repository: w.git()}
	// A preview follows every source on its URL. A port comes round again, so the URL also has the test's namespace.
	f.repository.url = w.serve(http.StripPrefix("/"+w.ns, f.repository.handler)).URL + "/" + w.ns + "/shop"
	w.flags = []string{"--flux-kustomization=$NS/apps", "--override-manager=node-fetch"}
	w.create("test", manifest("GitRepository", "shop", fmt.Sprintf("spec: {url: %q, interval: 1h, ref: {branch: main}}", f.repository.url)))
	return f
}

// kustomization has more fields of its spec, with a trailing comma.
func kustomization(meta, spec string) string {
	if !strings.Contains(spec, "sourceRef") {
		spec += " sourceRef: {kind: GitRepository, name: shop},"
	}
	return manifest("Kustomization", meta, "spec: {"+spec+" interval: 1h, prune: true, targetNamespace: $NS}")
}

// install has Flux deploy these documents.
func (f *fluxWorld) install(spec string, documents ...string) {
	f.Helper()
	f.publish(documents...)
	f.create("test", kustomization("apps", spec))
	f.awaitFlux(apps)
}

func (f *fluxWorld) publish(documents ...string) {
	f.Helper()
	f.publishFiles(files{"app.yaml": strings.Join(documents, "\n---\n")})
}

func (f *fluxWorld) publishFiles(content files) {
	f.Helper()
	f.revision = "main@sha1:" + f.repository.commit(content)
	if f.standIn != nil {
		f.standIn.offer("GitRepository/shop", f.revision, content)
		return
	}
	f.request("GitRepository/shop")
	f.await("GitRepository/shop", "status artifact revision", f.revision)
}

const requestedPath = "metadata annotations reconcile.fluxcd.io/requestedAt"

func (f *fluxWorld) request(address string) {
	f.Helper()
	f.edit("flux", address, fmt.Sprintf(`{metadata: {annotations: {reconcile.fluxcd.io/requestedAt: %q}}}`, time.Now().Format(time.RFC3339Nano)))
}

// awaitFlux waits until Flux has handled every request and is ready at the latest revision.
func (f *fluxWorld) awaitFlux(address string) {
	f.Helper()
	eventually(f.T, "Flux is ready", func() bool {
		k := f.get(address).Object
		requested := textAt(k, requestedPath)
		return textAt(k, "status lastAppliedRevision") == f.revision && textAt(k, "status observedGeneration") == textAt(k, "metadata generation") &&
			(requested == absent || requested == textAt(k, "status lastHandledReconcileAt")) && !strings.Contains(textAt(k, "status conditions"), "Reconciling")
	})
}

func (f *fluxWorld) runFlux() {
	f.Helper()
	f.request(apps)
	f.awaitFlux(apps)
}

// freeze stops the stand-in, so that the test can write the status.
func (f *fluxWorld) freeze() { f.standIn.busy.Lock() }
