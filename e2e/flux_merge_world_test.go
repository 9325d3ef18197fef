package e2e

import (
	"fmt"
	"io"
	"log"
	"maps"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-containerregistry/pkg/registry"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
)

// mergeWorld merges pull requests into a repository that Flux's three controllers deploy, or stand-ins for them.
type mergeWorld struct {
	*fluxWorld
	tree   files
	charts *chartRepository
	// installed has the HelmReleases that the stand-in has installed.
	installed map[string]bool
}

func newMergeWorld(t *testing.T) *mergeWorld {
	t.Helper()
	f := &mergeWorld{installed: map[string]bool{}}
	if hasRealHelmController() {
		f.fluxWorld = besideRealFlux(t)
		startRealHelmController(t)
		t.Cleanup(f.suspendAll)
	} else {
		f.fluxWorld = besideStandIn(t)
	}
	f.charts = f.chartRepository("")
	return f
}

// suspendAll keeps the controllers from retrying, for the rest of the run, what was meant to fail.
func (f *mergeWorld) suspendAll() {
	for _, kind := range []string{"Kustomization", "HelmRelease", "GitRepository", "OCIRepository", "HelmChart"} {
		for _, u := range f.list(kind) {
			_ = f.tryEdit("test", kind+"/"+u.GetName(), "{spec: {suspend: true}}") // It may be gone.
		}
	}
}

func changed(tree, change files) files {
	next := maps.Clone(tree)
	maps.Copy(next, change)
	maps.DeleteFunc(next, func(_, text string) bool { return text == "" })
	return next
}

// merge commits a change, and returns once Flux has done all that it is going to.
func (f *mergeWorld) merge(pr pullRequest, change files) {
	f.Helper()
	f.tree = changed(f.tree, change)
	first := f.revision == ""
	if !first {
		f.repository.run("rm", "-r", "--quiet", ".")
	}
	f.publishFiles(f.expanded(f.tree))
	if f.standIn != nil && pr.included != nil {
		f.standIn.offer("GitRepository/shop", f.revision, f.expanded(changed(f.tree, pr.included)))
	}
	if first {
		f.create("test", kustomization("apps", "path: ./cluster,"))
	}
	if f.standIn == nil {
		f.awaitControllers()
		return
	}
	f.awaitFlux(apps)
	for _, k := range f.list("Kustomization") {
		f.awaitNested(k.GetName())()
	}
	for _, release := range f.list("HelmRelease") {
		f.runHelm(&release)
	}
}

// awaitControllers has every one of Flux's objects reconciled, as their intervals would in time, until nothing changes.
func (f *mergeWorld) awaitControllers() {
	f.Helper()
	state := func() string {
		all := map[string]any{}
		for address, u := range f.objects() {
			all[address] = []any{u.GetUID(), u.GetDeletionTimestamp(), flat("", u.Object)}
		}
		return fmt.Sprint(all, f.newestRecords(), strings.Count(f.failures(), "\n"))
	}
	rest := func() (now string) {
		since := time.Now()
		eventually(f.T, "Flux is at rest", func() bool {
			if next := state(); next != now {
				now, since = next, time.Now()
			}
			time.Sleep(300 * time.Millisecond)
			return time.Since(since) > 3*time.Second
		})
		return now
	}
	for before, after := "", rest(); before != after; before, after = after, rest() {
		for _, kind := range []string{"GitRepository", "OCIRepository", "HelmChart", "Kustomization", "HelmRelease"} {
			for _, u := range f.list(kind) {
				address, stamp := kind+"/"+u.GetName(), time.Now().Format(time.RFC3339Nano)
				_ = f.tryEdit("flux", address, fmt.Sprintf(`{metadata: {annotations: {reconcile.fluxcd.io/requestedAt: %q}}}`, stamp)) // It may be gone.
				eventually(f.T, address+" is reconciled", func() bool {
					return f.value(address, "status lastHandledReconcileAt") == stamp || f.value(address, requestedPath) != stamp || f.value(address, "spec suspend") == "true"
				})
			}
		}
	}
}

func (f *mergeWorld) newestRecords() (names []string) {
	for _, u := range f.list("Secret") {
		names = append(names, u.GetName()+u.GetLabels()["status"])
	}
	return names
}

// failures has a line for each of Flux's objects that has failed.
func (f *mergeWorld) failures() string {
	var text strings.Builder
	for _, kind := range []string{"GitRepository", "OCIRepository", "Kustomization", "HelmRelease"} {
		for _, u := range f.list(kind) {
			conditions, _, _ := unstructured.NestedSlice(u.Object, "status", "conditions")
			for _, condition := range conditions {
				if textAt(condition, "type") == "Ready" && textAt(condition, "status") == "False" {
					fmt.Fprintf(&text, "%s/%s: %.400s\n", kind, u.GetName(), strings.ReplaceAll(textAt(condition, "message"), "\n", " "))
				}
			}
		}
	}
	return text.String()
}

type objects = map[string]*unstructured.Unstructured

// objects returns all that a pull request may change, without what Flux's controllers add for themselves.
func (f *mergeWorld) objects() objects {
	all := objects{}
	kinds := []string{"ConfigMap", "Secret", "Service", "Deployment", "Job", "PersistentVolumeClaim", "Kustomization", "HelmRelease", "GitRepository", "OCIRepository", "HelmRepository"}
	if crd := f.get(widgetCRDAddress); crd != nil {
		all[f.expand(widgetCRDAddress)] = crd
		resource, _ := f.at("Widget/")
		if _, err := resource.List(f.Context(), listAll); err == nil { // It is served only a moment after it is created.
			kinds = append(kinds, "Widget")
		}
	}
	for _, kind := range kinds {
		for _, u := range f.list(kind) {
			if u.GetLabels()["owner"] != "helm" {
				all[kind+"/"+u.GetName()] = &u
			}
		}
	}
	for _, u := range all {
		unstructured.RemoveNestedField(u.Object, "metadata", "finalizers")
		unstructured.RemoveNestedField(u.Object, "metadata", "annotations", "reconcile.fluxcd.io/requestedAt")
	}
	return all
}

// runHelm stands in for helm-controller. The charts have the labels that it would add.
func (f *mergeWorld) runHelm(release *unstructured.Unstructured) {
	f.Helper()
	spec := func(path string) string { return textAt(release.Object, "spec "+path) }
	args := []string{"upgrade", "--install", spec("releaseName")}
	switch {
	case spec("chartRef") != absent:
		source := f.get("OCIRepository/" + spec("chartRef name")).Object
		args = append(args, textAt(source, "spec url"), "--version", textAt(source, "metadata annotations first-version"), "--plain-http")
	case spec("chart spec sourceRef kind") == "HelmRepository":
		args = append(args, fmt.Sprintf("%s/%s-%s.tgz", f.charts.dir, spec("chart spec chart"), spec("chart spec version")))
	default:
		dir := f.TempDir()
		check(f.T, rig.WriteFiles(dir, f.expanded(f.tree)))
		args = append(args, filepath.Join(dir, spec("chart spec chart")), "--dependency-update")
	}
	if name := spec("valuesFrom 0 name"); name != absent {
		values := f.value("ConfigMap/"+name, "data values.yaml")
		if spec("valuesFrom 0 kind") == "Secret" {
			values = f.plain(name, "values.yaml")
		}
		args = append(args, "--values", f.file("from.yaml", values))
	}
	if spec("values") != absent {
		args = append(args, "--values", f.file("values.yaml", string(must(yaml.JSONToYAML([]byte(spec("values"))))(f.T))))
	}
	serverSide := spec("install serverSideApply") != "false"
	args = append(args, fmt.Sprint("--server-side=", serverSide), fmt.Sprint("--force-conflicts=", serverSide))
	installs := !f.installed[release.GetName()]
	f.installed[release.GetName()] = true
	h := &helmWorld{world: f.world, manager: "helm-controller"}
	if _, err := h.helm(args...); installs { // An earlier merge may be meant to fail.
		check(f.T, err)
	}
	generation := release.GetGeneration()
	status := fmt.Sprintf("{status: {observedGeneration: %d, %s, %s}}", generation, conditions(generation, "Ready", "True", "UpgradeSucceeded"), h.history())
	f.edit("helm-controller", "HelmRelease/"+release.GetName(), status, "status")
}

// chartRegistry pushes each chart, and returns the address of their repository.
func (f *mergeWorld) chartRegistry(versions ...files) string {
	f.Helper()
	host := strings.TrimPrefix(f.serve(registry.New(registry.Logger(log.New(io.Discard, "", 0)))).URL, "http://")
	for _, chart := range versions {
		f.charts.publish(chart)
	}
	for _, packaged := range must(filepath.Glob(f.charts.dir + "/*.tgz"))(f.T) {
		tool(f.T, f.home, nil, "helm", "push", packaged, "oci://"+host, "--plain-http")
	}
	return "oci://" + host + "/shop"
}
