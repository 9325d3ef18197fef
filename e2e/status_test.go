package e2e

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/trueup-gitops/trueup/internal/status"
)

func (w *world) status() status.Set {
	w.Helper()
	return decoded[status.Report](w.start(binary, "status", "app", "-n", "$NS", "-o", "json").exits(0)).Sets[0]
}

const inventorySecret = "Secret/trueup-inventory-app"

func TestCommitThatAPauseHoldsBackIsNotDeployed(t *testing.T) {
	w := newWorld(t)
	g := w.git()
	first := g.manifests(configMap("c", "v: one"))
	d := w.daemon()
	w.pause(inventorySecret, "1h")
	second := g.manifests(configMap("c", "v: two"))
	d.trigger()
	eventually(t, "the commit waits", func() bool { return d.metric("trueup_source_waiting_info", second) == 1 })
	w.command("status").exits(0).says("main@"+first[:7]+" (main@"+second[:7]+" waits)", "ConfigMap/$NS/c: the whole set is paused until")
	if set := w.status(); set.Commit != first || set.Waiting.Commit != second || d.metric("trueup_source_info", first) != 1 {
		t.Fatalf("%+v\n%s", set, d.get("/metrics"))
	}
	w.annotate(inventorySecret, pauseKey, "0s")
	eventually(t, "it is deployed", func() bool {
		return d.metric("trueup_source_info", second) == 1 && d.metric("trueup_source_waiting_info") == 0
	})
	if set := w.status(); set.Commit != second || set.Waiting != nil || len(set.Attention) > 0 {
		t.Fatalf("%+v", set)
	}
}

func TestDeployedIsWhenTheObjectsLastChanged(t *testing.T) {
	w := newWorld(t)
	g := w.git()
	g.manifests(configMap("c", "v: '${V}'"))
	deployed := func(value string) time.Time {
		time.Sleep(time.Second) // The inventory has whole seconds.
		w.once("--var=V=" + value).exits(0)
		return w.status().Deployed
	}
	first := deployed("one")
	unrelated := g.manifests(configMap("c", "v: '${V}'") + "\n# A comment\n")
	w.edit("node-fetch", "ConfigMap/c", `{data: {v: edited}}`)
	if at := deployed("one"); !at.Equal(first) || w.status().Commit != unrelated {
		t.Fatalf("a comment and a correction have moved %s: %+v", first, w.status())
	}
	if at := deployed("two"); !at.After(first) {
		t.Fatal("a new value has not moved ", first)
	}
}

func TestHistorySaysWhetherADeployBecameReady(t *testing.T) {
	w := newWorld(t)
	expect := func(want string) {
		t.Helper()
		var healths []string
		for _, deploy := range w.status().Deploys {
			healths = append(healths, string(deploy.Health))
		}
		if got := strings.Join(healths, ", "); got != want {
			t.Fatalf("newest first: %s; want %s", got, want)
		}
	}
	w.deploy(running("web", "good"))
	w.setAvailable(w.get("Deployment/web"), 1)
	expect("ready")
	w.settled()
	w.deploy(running("web", "crashing"))
	expect("not ready, ready")

	d := w.daemon()
	w.manifests(running("web", "mended"))
	d.pass()
	w.quiet()
	expect("not ready, not ready, ready")
	version := w.value(inventorySecret, "metadata resourceVersion")
	w.setAvailable(w.get("Deployment/web"), 1)
	eventually(t, "that is recorded", func() bool { return w.value(inventorySecret, "metadata resourceVersion") != version })
	expect("ready, not ready, ready")
	w.setAvailable(w.get("Deployment/web"), 0)
	eventually(t, "that is taken back", func() bool { return w.status().Deploys[0].Health == "not ready" })
}

func TestRunThatIsKilledWhileItWaitsIsInTheHistory(t *testing.T) {
	w := newWorld(t)
	w.manifests(running("web", "bad"), configMap(keyed("later", waveKey, "1"), ""))
	w.rollOut().awaitOutput("waiting for Deployment").kill()
	if deploys := w.status().Deploys; len(deploys) != 1 || deploys[0].Result != "waiting" {
		t.Fatalf("%+v", deploys)
	}
	r := w.rollOut().awaitOutput("waiting for Deployment")
	w.setAvailable(w.get("Deployment/web"), 1)
	r.exits(0)
	if deploys := w.status().Deploys; len(deploys) != 1 || deploys[0].Summary() != "2 created" || deploys[0].Result != "complete" {
		t.Fatalf("%+v", deploys)
	}
}

func TestRevertUnderAPauseWaitsForNothing(t *testing.T) {
	w := newWorld(t)
	w.deploy(configMap("c", "v: one"))
	w.annotate("ConfigMap/c", pauseKey, "1h")
	for _, value := range []string{"two", "one"} {
		w.manifests(configMap("c", "v: "+value))
		w.once().status()
		if waiting := w.status().Waiting; (waiting == nil) != (value == "one") {
			t.Fatalf("with %s: %+v", value, waiting)
		}
	}
}

func TestPauseThatWasGrantedStands(t *testing.T) {
	w := newWorld(t)
	w.deploy(configMap("duration", ""), configMap("time", ""), configMap("short", ""))
	typed := time.Now().Add(72 * time.Hour).UTC().Format(time.RFC3339)
	w.kubectl("annotate", "configmap/duration", pauseKey+"=72h")
	w.kubectl("annotate", "configmap/time", "secret/trueup-inventory-app", pauseKey+"="+typed)
	w.once("--max-pause=96h").exits(0).neverSays("is longer than")
	w.once().exits(0).neverSays("is longer than")
	pauses := w.status().Pauses
	if len(pauses) != 3 || slices.ContainsFunc(pauses, func(p status.Pause) bool { return time.Until(p.Until) < 71*time.Hour }) {
		t.Fatalf("%+v", pauses)
	}

	const warning = "=90h is longer than --max-pause 4h0m0s allows"
	for _, c := range []struct{ address, name string }{{"configmap/short", "short"}, {"secret/trueup-inventory-app", "trueup-inventory-app"}} {
		w.kubectl("annotate", "--overwrite", c.address, pauseKey+"=90h")
		w.once("--dry-run").says(warning)
		if r := w.once().exits(0); !strings.Contains(r.stdout.String(), warning) {
			t.Fatal(r.output())
		}
		w.awaitEvent(c.name, "Warning PauseShortened", warning)
	}
}
