package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/reconcile"
)

// These tests are about the evidence that a delete needs.

func TestRecreateIsPlannedAgainJustBeforeTheDelete(t *testing.T) {
	w := newWorld(t)
	var refusing atomic.Bool
	w.webhook(func(request *admissionv1.AdmissionRequest, _ *unstructured.Unstructured) error {
		if refusing.Load() && request.Operation == admissionv1.Create {
			return errors.New("no new Secrets today")
		}
		return nil
	})
	w.deploy(secret("s", "a: x"))
	w.keeps("Secret/s")
	w.manifests(secret("s", "a: x")+"\ntype: example.com/other", running(keyed("db", waveKey, "-1"), "1"))
	r := w.rollOut("--recreate").awaitOutput("waiting for Deployment")
	refusing.Store(true)
	w.setAvailable(w.get("Deployment/db"), 1)
	r.exits(2).says("no new Secrets today").did(reconcile.Failed, "Secret/s")
}

func TestOwnerIsKeptWhenItsDependentsCannotAllBeListed(t *testing.T) {
	w := newWorld(t)
	var answer atomic.Int64
	w.proxy(func(out http.ResponseWriter, in *http.Request) bool {
		status := int(answer.Load())
		refused := status != 0 && in.Method == http.MethodGet && strings.HasSuffix(in.URL.Path, "/secrets") && in.URL.Query().Get("watch") == ""
		if refused {
			http.Error(out, "no list", status)
		}
		return refused
	})
	w.deploy(widgetCRD(""), widget("db", ""), widget("bare", ""))
	owner := fmt.Sprintf("ownerReferences: [{apiVersion: $NS.example.com/v1, kind: Widget, name: db, uid: %s}]", w.value("Widget/db", "metadata uid"))
	w.create("operator", claim(keyed("data", "trueup.gitops/prune", "disabled")+", "+owner, ""))
	w.keeps("Widget/db")
	w.manifests(widgetCRD(""))

	answer.Store(http.StatusInternalServerError)
	r := w.once().exits(2).says("trueup cannot find out what depends on it")
	r.did(reconcile.Failed, "Widget/db")
	r.did(reconcile.Failed, "Widget/bare")

	answer.Store(http.StatusForbidden)
	r = w.once().exits(0).says("would also delete PersistentVolumeClaim/$NS/data")
	r.did(reconcile.Skipped, "Widget/db")
	if entry := r.did(reconcile.Deleted, "Widget/bare"); !hasLine(strings.Join(entry.Warnings, " "), "cannot find out", "cannot list secrets") {
		t.Fatalf("%+v", entry)
	}
}

func TestSameInputsNeverPrune(t *testing.T) {
	w := newWorld(t)
	w.create("somebody", configMap("switch", ""))
	chart := []string{`{{ if lookup "v1" "ConfigMap" "$NS" "switch" }}` + "\n" + claim("data", "") + "\n{{ end }}", configMap("c", "")}
	w.template(chart...)
	w.once().exits(0)
	w.remove("ConfigMap/switch")
	w.refuses(nil, "PersistentVolumeClaim/$NS/data", "no file, value or flag has changed")
	w.once("--dry-run").exits(2)

	w.template(configMap("c", ""))
	w.converge().did(reconcile.Deleted, "PersistentVolumeClaim/data")
}

// generatedConfig writes a source with a Deployment that mounts a generated ConfigMap.
func (w *world) generatedConfig(level, image string) {
	w.write(files{
		"web.yaml":           deployment("web", "", "image: '"+image+"', envFrom: [{configMapRef: {name: app}}],"),
		"kustomization.yaml": "resources: [web.yaml]\nconfigMapGenerator: [{name: app, literals: [level=" + level + "]}]",
	})
}

func (w *world) mountedConfig() string {
	return "ConfigMap/" + w.value("Deployment/web", container+"envFrom 0 configMapRef name")
}

func TestGeneratedConfigOutlastsThePodsThatUseIt(t *testing.T) {
	w := newWorld(t)
	w.generatedConfig("info", "1")
	w.once().exits(0)
	w.setAvailable(w.get("Deployment/web"), 1)
	first := w.mountedConfig()

	w.generatedConfig("debug", "bad")
	if entry := w.converge().did(reconcile.Skipped, first); !hasLine(entry.Reason, "old Pods need it", "Deployment/"+w.ns+"/web") {
		t.Fatalf("%+v", entry)
	}
	second := w.mountedConfig()
	w.setAvailable(w.get("Deployment/web"), 1)
	w.converge().did(reconcile.Deleted, first)

	// A daemon needs no interval to notice that the workload is ready.
	w.generatedConfig("warn", "2")
	w.daemon().awaitAction(reconcile.Skipped, second)
	w.setAvailable(w.get("Deployment/web"), 1)
	w.awaitGone(second)
}
