package e2e

import (
	"bytes"
	"cmp"
	"compress/gzip"
	"encoding/base64"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trueup-gitops/trueup/reconcile"
)

// Each folder holds an inventory as a release stored it.
func TestEveryReleasedInventoryFormatOpens(t *testing.T) {
	versions := must(filepath.Glob("testdata/inventory/v*"))(t)
	if len(versions) == 0 {
		t.Fatal("no stored inventories")
	}
	for _, dir := range versions {
		t.Run(filepath.Base(dir), func(t *testing.T) {
			w := newWorld(t)
			w.flags = append(w.flags, "--namespace=stored-"+filepath.Base(dir))
			w.ns = "stored-" + filepath.Base(dir)
			w.create("test", namespace("$NS"))
			w.create("trueup-inventory", string(must(os.ReadFile(filepath.Join(dir, "secret.yaml")))(t)))
			const labels = ", labels: {trueup.gitops/name: app, trueup.gitops/namespace: $NS}"
			for _, name := range []string{"drifted", "removed", "protected"} {
				w.apply("trueup", configMap(name+labels, "a: edited"))
			}
			w.keeps("ConfigMap/protected")
			w.manifests(configMap("drifted", "a: x"))
			r := w.once("--drift=report").exits(1)
			r.did(reconcile.Drifted, "ConfigMap/drifted") // Only a manifest that is on record can have drifted.
			r.did(reconcile.Deleted, "ConfigMap/removed")
			r.did(reconcile.Skipped, "ConfigMap/protected")

			// An upgrade that finds the object as it was left writes only the inventory.
			w.remove(inventory)
			w.create("trueup-inventory", string(must(os.ReadFile(filepath.Join(dir, "secret.yaml")))(t)))
			w.apply("trueup", configMap("drifted"+labels, "a: x"))
			for _, write := range w.writesDuring(func() { w.once().exits(0).did(reconcile.Unchanged, "ConfigMap/drifted") }) {
				if write.ObjectRef.Resource != "secrets" {
					t.Fatal(write)
				}
			}
			if stored := w.stored().Revisions(); stored.Source != w.source || stored.Path != "." || stored.Time.IsZero() {
				t.Fatalf("%+v", stored)
			}
		})
	}
}

// The sample was stored by a release that was killed in the upgrade of a chart, while it waited for the second hook.
func TestRolloutThatAnEarlierReleaseBeganGoesOn(t *testing.T) {
	const sample = "testdata/inventory/v1/chart/"
	w := newWorld(t)
	w.ns = "stored-chart"
	w.flags = append(w.flags, "--namespace=$NS")
	w.create("test", namespace("$NS"))
	check(t, os.CopyFS(w.source, os.DirFS(sample+"source")))
	const labels = ", labels: {trueup.gitops/name: app, trueup.gitops/namespace: $NS}"
	hook := func(name string) string { return job(keyed(name, helmHook, "pre-upgrade")+labels, "", "shop") }
	for _, object := range []string{
		configMap("constant"+labels, "a: x"), configMap("settings"+labels, "version: 1.0.0"), configMap("dropped"+labels, ""),
		manifest("Secret", "login"+labels, "data: {password: "+encoded("generated-before")+"}"), hook("backup"), hook("migrate"),
	} {
		w.apply("trueup", object)
	}
	w.endJob(w.get("Job/backup"), jobCompleted)
	w.restoreInventory(sample+"secret.yaml", w.ns, "")
	w.keeps("Job/backup", "Job/migrate")
	untouched := func() string {
		return w.value("ConfigMap/constant", "metadata resourceVersion") + " " + w.value("Secret/login", "metadata resourceVersion")
	}
	before := untouched()

	r := w.rollOut().awaitOutput("waiting for Job", "migrate")
	w.expect("ConfigMap/settings", "data version", "1.0.0")
	w.endJob(w.get("Job/migrate"), jobCompleted)
	r.awaitOutput("waiting for Job", "notify")
	w.endJob(w.get("Job/notify"), jobCompleted)
	r.exits(0).did(reconcile.Configured, "ConfigMap/settings")
	r.did(reconcile.Deleted, "ConfigMap/dropped")
	if untouched() != before {
		t.Fatal("an object that has not changed was written")
	}
	w.settled()
	if history := w.stored().History(); len(history) != 2 {
		t.Fatalf("%+v", history)
	}
}

// restoreInventory stores a sample, with the UIDs of this cluster's objects, and this test's source and namespace.
// revision, if given, takes the place of the stored one.
func (w *world) restoreInventory(file, itsNamespace, revision string) {
	const key = "inventory.json.gz"
	text := string(must(os.ReadFile(file))(w.T))
	stored, _ := w.parse(text)
	packed := textAt(stored.Object, "data "+key)
	unpacked := must(gzip.NewReader(base64.NewDecoder(base64.StdEncoding, strings.NewReader(packed))))(w.T)
	content := string(must(io.ReadAll(unpacked))(w.T))
	var sample struct {
		Source, Revision string
		Objects          []struct{ Kind, Name, UID string }
	}
	check(w.T, json.Unmarshal([]byte(content), &sample))
	content = strings.ReplaceAll(content, sample.Source, w.source)
	content = strings.ReplaceAll(content, itsNamespace, w.ns)
	content = strings.ReplaceAll(content, sample.Revision, cmp.Or(revision, sample.Revision))
	for _, record := range sample.Objects {
		if record.UID != "" {
			content = strings.ReplaceAll(content, record.UID, w.value(record.Kind+"/"+record.Name, "metadata uid"))
		}
	}
	var repacked bytes.Buffer
	zipper := gzip.NewWriter(&repacked)
	must(io.WriteString(zipper, content))(w.T)
	check(w.T, zipper.Close())
	w.create("trueup-inventory", strings.Replace(text, packed, encoded(repacked.String()), 1))
}
