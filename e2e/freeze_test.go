package e2e

import (
	"testing"

	"github.com/trueup-gitops/trueup/reconcile"
)

func TestFreezeDeploysNothingAndStillHeals(t *testing.T) {
	s := newSetsWorld(t)
	s.flags = append(s.flags, "--prune-sets")
	s.push(appsOf("a a dropped moved", "b b", "gone gone"))
	d := s.daemon()
	s.await("ConfigMap/gone", "data a", "x")
	s.pin("freeze").exits(2).says("NAME...|--all")
	s.pin("freeze", "a", "typo").exits(2).says(`no set named "typo"`)
	s.pin("freeze", "--all", "--for=3d", "--reason=Friday").exits(0).says("$NS/a: frozen until", "$NS/gone: frozen until")
	s.once().exits(0)
	s.keeps("ConfigMap/moved")

	s.push(with(appsOf("a new", "b b moved"), files{"apps/a/a.yaml": configMap("a", "a: later")}))
	d.kill()
	d = s.daemon()
	s.heals("ConfigMap/a", "data a", "x")
	s.heals("ConfigMap/dropped", "data a", "x")
	s.once().exits(1).says("it is pinned; to have it deleted")
	s.awaitStatus("/a: frozen until", "Friday")
	s.pin("resume", "b").exits(0)
	d.awaitLog("the set a, which is pinned")
	s.exist("ConfigMap/gone")
	s.expectGone("ConfigMap/new")

	s.pin("freeze", "--all", "--for=1s").exits(0)
	s.await("ConfigMap/a", "data a", "later")
	s.await("ConfigMap/moved", setLabel, "b")
	s.awaitGone("ConfigMap/dropped")
	s.awaitGone("ConfigMap/gone")
}

func TestEndOfAFreezeKeepsTheOrderOfSets(t *testing.T) {
	s := newSetsWorld(t)
	cluster := func(version string) files {
		return files{
			"trueup.yaml": setsFile("name: app, path: app, depends-on: [db]", "name: db, path: db"),
			"db/web.yaml": running("web", version), "app/c.yaml": configMap("c", "a: "+version),
		}
	}
	s.push(cluster("one"))
	d := s.daemon()
	s.await(web, webImage, "one")
	s.setAvailable(s.get(web), 1)
	s.await("ConfigMap/c", "data a", "one")
	s.pin("freeze", "--all").exits(0)
	s.push(cluster("two"))
	d.trigger()
	s.awaitStatus("/app: main@", "is not deployed")
	s.awaitStatus("/db: main@", "is not deployed")
	s.pin("resume", "--all").exits(0)
	s.await(web, webImage, "two")
	s.stays("ConfigMap/c", "data a", "one")
	s.setAvailable(s.get(web), 1)
	s.await("ConfigMap/c", "data a", "two")
}

func TestFreezeOfAFolderGuardsWhatIsUnchanged(t *testing.T) {
	w := newWorld(t)
	w.deploy(configMap("same", "a: x"), configMap("c", "a: x"), configMap("dropped", ""))
	w.pin("freeze", "app").exits(0)
	w.manifests(configMap("same", "a: x"), configMap("c", "a: later"))
	w.edit("node-fetch", "ConfigMap/same", "{data: {a: edited}}")
	w.once().exits(1).says("2 objects are not guarded").did(reconcile.Configured, "ConfigMap/same")
	w.expect("ConfigMap/c", "data a", "x")
	w.exist("ConfigMap/dropped")
	w.manifests(service("bad", "ports: []"))
	w.once("--dry-run").exits(2).did(reconcile.Failed, "Service/bad")
}

func TestFreezeStopsARolloutThatAnotherRunIsMaking(t *testing.T) {
	w := newWorld(t)
	g := w.git()
	waves := func(version string) {
		g.manifests(running(keyed("web", waveKey, "-1"), version), configMap("late", "a: "+version))
	}
	waves("one")
	first := w.rollOut().awaitOutput("waiting for")
	w.setAvailable(w.get(web), 1)
	first.exits(0)
	waves("two")
	second := w.rollOut().awaitOutput("waiting for")
	w.pin("freeze", "app").exits(0).says("stops where it is")
	w.setAvailable(w.get(web), 1)
	second.exits(2).says("pinned or resumed")
	w.daemon()
	w.heals("ConfigMap/late", "data a", "one")
	w.expect(web, webImage, "two")
	w.pin("resume", "--all").exits(0)
	w.await("ConfigMap/late", "data a", "two")
}

func TestEndOfAFreezeDoesNotEndARollback(t *testing.T) {
	w := newWorld(t)
	g := w.git()
	for _, version := range []string{"good", "bad"} {
		g.version(version)
		w.once().exits(0)
	}
	w.pin("rollback", "app").exits(0)
	w.pin("freeze", "--all", "--for=1s").exits(0).says("rolled back to", "and frozen")
	eventually(t, "the freeze has run out", func() bool { return !w.once().exits(1).report().Pin.Frozen })
	w.expect("ConfigMap/c", "data version", "good")
}

func TestMergedFixHoldsNothingBack(t *testing.T) {
	w := newWorld(t)
	waves := func(fix, late string, more ...string) {
		w.manifests(append(more, configMap(keyed("c", waveKey, "-1"), "a: "+fix), configMap("late", "a: "+late))...)
	}
	waves("broken", "one", configMap("dropped", ""))
	d := w.daemon()
	w.pause("ConfigMap/c", "1h")
	w.edit("kubectl-edit", "ConfigMap/c", "{data: {a: fixed}}")
	d.awaitAction(reconcile.Paused, "ConfigMap/c")
	w.pin("status").neverSays("can end")
	d.neverSays("trueup keep")
	w.pause("ConfigMap/c", "9m")
	w.awaitEvent("c", "Warning PauseEnding", "trueup keep ConfigMap/c")

	waves("fixed", "two")
	d.pass()
	w.expect("ConfigMap/late", "data a", "two")
	w.expectGone("ConfigMap/dropped")
	w.pin("status").says("the pause can end").neverSays("waits")
	w.edit("kubectl-edit", "ConfigMap/c", "{data: {a: again}}")
	w.pin("status").neverSays("can end")
	w.annotate("ConfigMap/c", pauseKey, "0s")
	w.await("ConfigMap/c", "data a", "fixed")
}
