package e2e

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trueup-gitops/trueup/reconcile"
)

// formerChartWorld has a set as a release left it that kept no record of generated values.
func formerChartWorld(t *testing.T) (*world, *node) {
	w := newWorld(t)
	check(t, os.CopyFS(w.source, os.DirFS(generatedSample+"source")))
	return w, w.restoreFormerChart("")
}

const generatedSample = "testdata/inventory/v1/generated/"

func (w *world) restoreFormerChart(revision string) *node {
	for document := range strings.SplitSeq(w.read(generatedSample+"objects.yaml"), "\n---\n") {
		w.apply("trueup", strings.ReplaceAll(document, "stored-generated", "$NS"))
	}
	n := w.node()
	n.work()
	n.forget()
	w.restoreInventory(generatedSample+"secret.yaml", "stored-generated", revision)
	w.keeps("Secret/first", "PersistentVolumeClaim/data")
	return n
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

func TestFirstCommitAfterAnUpgradeOfTrueupIsToldFromWhatIsGenerated(t *testing.T) {
	w := newWorld(t)
	g, chart := w.git(), files{}
	for _, name := range must(filepath.Glob(generatedSample + "source/templates/*"))(t) {
		chart["templates/"+filepath.Base(name)] = w.read(name)
	}
	for _, name := range []string{"Chart.yaml", "values.yaml"} {
		chart[name] = w.read(generatedSample + "source/" + name)
	}
	g.commit(chart)
	w.restoreFormerChart(w.once("--dry-run").report().Revision)
	want, login := w.generatedValues(), chart["templates/login.yaml"]

	chart["templates/login.yaml"] = strings.Replace(login, "16 | sha256sum", `16 | print "salt" | sha256sum`, 1)
	g.commit(chart)
	w.refuses(nil, "/data/hashed cannot be changed")
	chart["templates/login.yaml"] = login
	chart["values.yaml"] = strings.Replace(chart["values.yaml"], "shop:1", "shop:2", 1)
	g.commit(chart)
	w.once().exits(0).did(reconcile.Configured, "Deployment/web")
	w.settled()
	w.expectValues(want)
}
