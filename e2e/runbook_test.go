package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
)

// sidecarFlags returns the shipped sidecar's, without those that would reach beyond this machine or this test's namespace.
func sidecarFlags(t *testing.T) []string {
	t.Helper()
	var patch []struct{ Value struct{ Args []string } }
	check(t, yaml.Unmarshal(must(os.ReadFile("../deploy/flux-sidecar/patch.yaml"))(t), &patch))
	flags := slices.DeleteFunc(patch[0].Value.Args, func(arg string) bool { return strings.HasPrefix(arg, "--events-addr") })
	return append(flags, "--flux-selector=world=$NS", "--flux-helmrelease-selector=world=$NS", "--listen-addr=127.0.0.1:0")
}

// runbook types the commands of docs/incidents.md.
type runbook struct {
	*mergeWorld
	sidecar *daemon
	text    string
}

func (f *mergeWorld) runbook() *runbook {
	f.Helper()
	for _, kind := range []string{"Kustomization", "HelmRelease"} {
		for _, u := range f.list(kind) {
			f.edit("test", kind+"/"+u.GetName(), "{metadata: {labels: {world: $NS}}}")
		}
	}
	f.kubectl("version") // This writes the kubeconfig of another user than the previews'.
	d := &daemon{run: f.start(binary, append(sidecarFlags(f.T), "--kubeconfig", filepath.Join(f.home, "admin.kubeconfig"))...)}
	d.awaitLog("listening")
	d.url = "http://" + listening.FindStringSubmatch(d.stderr.String())[1]
	eventually(f.T, "the sidecar is ready", func() bool { return rig.Answers(http.DefaultClient, d.url+"/readyz") })
	f.Cleanup(func() {
		if f.Failed() {
			f.Log(d.output())
		}
	})
	return &runbook{mergeWorld: f, sidecar: d, text: string(must(os.ReadFile("../docs/incidents.md"))(f.T))}
}

// types runs the command of the runbook that has all these words. No kubelet serves a log here, so a function does.
func (r *runbook) types(words ...string) string {
	r.Helper()
	commands := regexp.MustCompile("(?m)^kubectl(.*\\|\\n)*.*$|`kubectl [^`]*`").FindAllString(r.text, -1)
	at := slices.IndexFunc(commands, func(command string) bool { return hasLine(strings.ReplaceAll(command, "\n", " "), words...) })
	if at < 0 {
		r.Fatalf("the runbook has no command with %q", words)
	}
	typed := strings.NewReplacer("`", "", `"shop"`, `"$NS"`, "-n shop", "-n $NS", "-n flux-system", "-n $NS", "helmrelease web", "helmrelease shop").Replace(commands[at])
	script := fmt.Sprintf(`set -eo pipefail; kubectl() { if [ "$3" = logs ]; then cat %q; else %q "$@"; fi; }; %s`,
		r.file("log", r.sidecar.output()), must(rig.Asset("kubectl"))(r.T), r.expand(typed))
	editor := r.file("editor", `sed -i 's/app: db/app: hotfix/' "$1"`)
	return tool(r.T, r.home, []string{"KUBECONFIG=" + filepath.Join(r.home, "admin.kubeconfig"), "KUBE_EDITOR=sh " + editor}, "bash", "-c", script)
}

// values records each value that a field has from now on.
func (w *world) values(address, path string) (stop func() []string) {
	w.Helper()
	resource, name := w.at(address)
	watch := must(resource.Watch(w.Context(), metav1.ListOptions{FieldSelector: "metadata.name=" + name, ResourceVersion: "0"}))(w.T)
	var seen []string
	done := make(chan struct{})
	go func() {
		defer close(done)
		for event := range watch.ResultChan() {
			if u, isObject := event.Object.(*unstructured.Unstructured); isObject && event.Type != "ERROR" {
				seen = append(seen, textAt(u.Object, path))
			}
		}
	}()
	return func() []string {
		watch.Stop()
		<-done
		return slices.Compact(seen)
	}
}

func TestRunbookWorksAsWritten(t *testing.T) {
	const policy, app = "NetworkPolicy/db", "spec podSelector matchLabels app"
	netpol := manifest("NetworkPolicy", "db", "spec: {podSelector: {matchLabels: {app: db}}}")
	t.Parallel()
	for owner, tree := range map[string]files{
		"kustomization": {"cluster/db.yaml": netpol},
		"helmrelease":   both(inGit("1.0.0", netpol), files{"cluster/shop.yaml": plainShop}),
	} {
		t.Run(owner, func(t *testing.T) {
			f := newMergeWorld(t)
			f.tree = tree
			f.merge(pullRequest{}, nil)
			r := f.runbook()
			stands := func() {
				t.Helper()
				throughout(t, "the fix stands", func() bool { return f.value(policy, app) == "hotfix" })
			}
			r.types("annotate netpol", "pause-reason")
			eventually(t, "the pause is announced", func() bool { return hasLine(r.types("events --for"), "paused until", "INC-42") })
			r.types("edit netpol")
			f.write(tree)
			f.typesTrueup("keep", "--flux-kustomization").exits(0).says("+", "app: hotfix")
			r.types("--overwrite netpol", "=1h")
			stands()
			r.types("--overwrite netpol", "=0s")
			f.await(policy, app, "db")

			r.sidecar.awaitLog("drift corrected", "restorePatch")
			for line := range strings.Lines(r.sidecar.output()) {
				if !json.Valid([]byte(line)) {
					t.Fatal("the sidecar's log has a line that is no JSON: ", line)
				}
			}
			r.types("logs deploy/trueup")
			f.edit("test", policy, "{metadata: {annotations: {trueup.gitops/pause: 30m}}}")
			r.types("patch netpol")
			stands()
			r.types("--overwrite netpol", "=0s")
			f.await(policy, app, "db")
			eventually(t, "an Event names the editor", func() bool { return hasLine(r.types("get events"), f.ns, "DriftCorrected", "kubectl-edit") })

			r.types("annotate " + owner)
			f.awaitEvent(map[string]string{"kustomization": "apps", "helmrelease": "shop"}[owner], "Paused")
			r.types("edit netpol")
			stands()
		})
	}
}

func TestFixThatIsMergedDuringAPauseIsNeverReverted(t *testing.T) {
	const limit = container + "resources limits memory"
	f := newMergeWorld(t)
	f.tree = both(inGit("1.0.0", deployment("web", "", "resources: {limits: {memory: '{{ .Values.limit }}'}},")),
		files{"cluster/shop.yaml": shopWith("values: {limit: 4Gi},", "", "")})
	f.merge(pullRequest{}, nil)
	r := f.runbook()
	r.types("annotate helmrelease")
	f.await(shopRelease, holdPath, "disabled")
	f.kubectl("set", "resources", "deployment/web", "--limits=memory=8Gi")
	f.edit("kubectl-edit", "ConfigMap/shop", "{data: {size: other}}")
	seen := f.values("Deployment/web", limit)

	fix := files{"cluster/shop.yaml": shopWith("values: {limit: 8Gi},", "", "")}
	f.propose(changed(f.tree, fix)).exits(1).says(`"desired":"8Gi"`, "HelmRelease/$NS/shop is paused until", "when the pause ends")
	f.tree = changed(f.tree, fix)
	f.publishFiles(f.expanded(f.tree))
	f.awaitFlux(apps)
	f.expect(shopRelease, "spec values limit", "4Gi")
	r.types("--overwrite helmrelease")
	f.await(shopRelease, "spec values limit", "8Gi")
	if f.standIn != nil {
		f.awaitFlux(apps)
		throughout(t, "nothing is corrected before the upgrade", func() bool { return f.value("ConfigMap/shop", "data size") == "other" })
		f.runHelm(f.get(shopRelease))
	}
	f.await("ConfigMap/shop", "data size", "small")
	f.edit("kubectl-edit", "ConfigMap/shop", "{data: {size: again}}")
	f.await("ConfigMap/shop", "data size", "small")
	if values := seen(); !slices.Equal(values, []string{"8Gi"}) {
		t.Fatal("the limit was ", values)
	}
	throughout(t, "the fix is not said to be overwritten", func() bool { return !hasLine(r.sidecar.output(), "edit overwritten", "8Gi") })
}

func TestFixWaitsForAKustomizationThatIsHeldUp(t *testing.T) {
	f := newMergeWorld(t)
	f.tree = releaseTree(plainShop, inGit("1.0.0"), files{
		"cluster/web.yaml": webAt("dependsOn: [{name: infra}],"), "cluster/infra.yaml": kustomization("infra", "path: ./infra,"), "infra/i.yaml": configMap("i", ""),
	})
	f.merge(pullRequest{}, nil)
	r := f.runbook()
	r.types("annotate helmrelease")
	f.await(shopRelease, holdPath, "disabled")
	f.edit("kubectl-edit", "ConfigMap/shop", "{data: {size: large}}")
	f.edit("flux", "Kustomization/infra", "{spec: {suspend: true}}")
	f.publishFiles(f.expanded(changed(f.tree, files{"notes.txt": "x"})))
	f.awaitFlux(apps)
	r.types("--overwrite helmrelease")
	f.await(shopRelease, holdPath, absent)
	// Flux takes note of the request, though it cannot run.
	var request string
	eventually(t, "Flux is asked to run", func() bool {
		request = f.value("Kustomization/web", requestedPath)
		return request != absent
	})
	f.edit("kustomize-controller", "Kustomization/web", "{status: {lastHandledReconcileAt: '"+request+"'}}", "status")
	throughout(t, "the fix stands", func() bool {
		check(t, r.sidecar.command.Process.Signal(syscall.SIGHUP))
		return f.value("ConfigMap/shop", "data size") == "large"
	})
	f.edit("flux", "Kustomization/infra", "{spec: {suspend: false}}")
	f.await("ConfigMap/shop", "data size", "small")
}

// typesTrueup runs the runbook's command of trueup that has all these words, in the source's folder.
func (w *world) typesTrueup(words ...string) *run {
	w.Helper()
	for line := range strings.Lines(string(must(os.ReadFile("../docs/incidents.md"))(w.T))) {
		if strings.HasPrefix(line, "trueup ") && hasLine(line, words...) {
			typed := strings.NewReplacer("-n shop", "-n $NS", "flux-system/", "$NS/").Replace(line)
			r := w.start("sh", "-c", fmt.Sprintf("cd %q && exec %q %s", w.source, binary, strings.TrimPrefix(typed, "trueup ")))
			r.status()
			return r
		}
	}
	w.Fatalf("the runbook has no command with %q", words)
	return nil
}

func TestRunbookOfABadFridayWorksAsWritten(t *testing.T) {
	w := newWorld(t)
	g := w.git()
	w.node()
	w.source = g.Dir
	w.flags = append(w.flags, "--name=shop", "--path=deploy")
	deploy := func(image string) {
		g.commit(files{"deploy/web.yaml": running("web", image), "deploy/c.yaml": configMap("c", "a: x")})
	}
	deploy("shop:1")
	d := w.daemon()
	deploy(hangingImage)
	d.pass()
	w.typesTrueup("status").exits(0).says("not ready")
	w.typesTrueup("rollback", "--dry-run").exits(0).says("hanging → shop:1")
	w.typesTrueup("rollback", "--wait").exits(0)
	w.expect(web, webImage, "shop:1")
	w.typesTrueup("resume").exits(0)
	w.await(web, webImage, hangingImage)

	w.pause(web, "30m")
	w.kubectl("set", "image", "deployment/web", "app=shop:3")
	w.typesTrueup("keep", "--path").exits(0).says("Changed deploy/web.yaml")
	g.commit(nil)
	d.pass()
	w.typesTrueup("status").says("the pause can end")
	w.typesTrueup("history").exits(0).says("rolled back", "kubectl-set")
	w.typesTrueup("freeze").exits(0).says("frozen until")
}
