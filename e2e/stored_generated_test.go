package e2e

import (
	"maps"
	"os"
	"strings"
	"testing"

	"github.com/trueup-gitops/trueup/reconcile"
)

// formerChartWorld has a set as a release left it that kept no record of generated values.
func formerChartWorld(t *testing.T) (*world, *node) {
	const sample = "testdata/inventory/v1/generated/"
	w := newWorld(t)
	check(t, os.CopyFS(w.source, os.DirFS(sample+"source")))
	for document := range strings.SplitSeq(w.read(sample+"objects.yaml"), "\n---\n") {
		w.apply("trueup", strings.ReplaceAll(document, "stored-generated", "$NS"))
	}
	n := w.node()
	n.work()
	n.forget()
	w.restoreInventory(sample+"secret.yaml", "stored-generated")
	w.keeps("Secret/first", "PersistentVolumeClaim/data")
	return w, n
}

// generatedValues returns all that the sample's chart has generated.
func (w *world) generatedValues() map[string]string {
	values := map[string]string{"trust": w.value("ConfigMap/trust", "data"), "ini": w.value("ConfigMap/settings", "data app.ini")}
	for _, name := range []string{"kept", "tls", "hook-login", "first"} {
		values[name] = w.value("Secret/"+name, "data")
	}
	for _, key := range []string{"password", "url", "auth", "hashed"} {
		values[key] = w.plain("login", key)
	}
	for _, key := range []string{"sum", "kept", "rollme"} {
		values["annotation "+key] = w.value("Deployment/web", "metadata annotations "+key)
	}
	return values
}

func (w *world) expectValues(want map[string]string) {
	w.Helper()
	for name, got := range w.generatedValues() {
		if got != want[name] {
			w.Fatalf("%s was %q, and is %q", name, want[name], got)
		}
	}
}

func TestUpgradeOfTrueupRewritesNoGeneratedValue(t *testing.T) {
	w, n := formerChartWorld(t)
	want := w.generatedValues()
	w.withoutWrites(func() { w.once("--dry-run").exits(0) })
	for _, write := range w.writesDuring(func() { w.once().exits(0) }) {
		if write.ObjectRef.Resource != "secrets" || (write.ObjectRef.Name != "" && !strings.HasPrefix(write.ObjectRef.Name, "trueup-")) {
			t.Fatal(write)
		}
	}
	w.settled()
	n.hasRun()

	w.once("--set=image=shop:2").exits(0)
	w.expectValues(want)
	w.expect("ConfigMap/settings", "data release", "2 false")
	w.remove("Secret/login")
	w.remove("Secret/tls")
	w.remove("Secret/kept")
	w.once("--set=image=shop:2").exits(0)
	w.expectValues(want)
}

func TestFirstChangeAfterAnUpgradeOfTrueupKeepsEveryValue(t *testing.T) {
	for name, change := range map[string]string{"image": "image=shop:2", "host": "host=two", "user": "user=bob"} {
		t.Run(name, func(t *testing.T) {
			w, _ := formerChartWorld(t)
			before := w.generatedValues()
			w.once("--set="+change).exits(0).did(reconcile.Configured, "Deployment/web")
			w.settled("--set=" + change)
			want := maps.Clone(before)
			if name == "host" {
				want["url"] = strings.Replace(want["url"], "@one", "@two", 1)
				want["ini"] = strings.Replace(want["ini"], "= one", "= two", 1)
			}
			if name != "image" {
				now := w.generatedValues()
				want["annotation sum"] = now["annotation sum"]
				if now["annotation sum"] == before["annotation sum"] {
					t.Fatal("the checksum has not changed")
				}
			}
			w.expectValues(want)
			w.expect("ConfigMap/settings", "data release", "2 false")
			w.expectTrusted("one.example")
		})
	}
}
