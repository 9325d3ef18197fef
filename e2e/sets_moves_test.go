package e2e

import (
	"path"
	"strings"
	"testing"

	"github.com/trueup-gitops/trueup/reconcile"
)

func TestObjectThatMovesKeepsItsUID(t *testing.T) {
	s := newSetsWorld(t)
	s.push(appsOf("a a one gone", "b b two"))
	s.once().exits(0)
	one, two := s.uidOf("ConfigMap/one"), s.uidOf("ConfigMap/two")
	s.push(appsOf("a a two", "b b one"))
	for _, args := range [][]string{{"--dry-run"}, {"--max-prune=1"}} {
		s.once(args...).in("a", reconcile.Skipped, "ConfigMap/one").in("b", reconcile.Configured, "ConfigMap/one").in("a", reconcile.Deleted, "ConfigMap/gone")
	}
	s.expect("ConfigMap/one", setLabel, "b")
	s.settled()

	d := s.daemon()
	s.push(appsOf("a a one", "b b two"))
	d.trigger()
	s.await("ConfigMap/one", setLabel, "a")
	s.await("ConfigMap/two", setLabel, "b")
	s.quiet()
	d.neverSays(`"level":"error"`)
	d.stop()
	s.settled()
	s.expect("ConfigMap/one", "metadata uid", one)
	s.expect("ConfigMap/two", "metadata uid", two)

	s.push(appsOf("a a one two", "b b two"))
	s.once().exits(2).says("the set b has it too")
}

func TestNothingIsPrunedWhileItMayHaveMovedToABrokenSet(t *testing.T) {
	s := newSetsWorld(t)
	const broken = "apps/b/broken.yaml"
	s.push(appsOf("a a early one", "b b"))
	s.once().exits(0)
	s.push(with(appsOf("a a early one", "b b"), files{broken: "a: ["}))
	s.once().exits(2)
	s.push(with(appsOf("a a one", "b b"), files{broken: "a: ["}))
	s.once().exits(2).in("a", reconcile.Deleted, "ConfigMap/early")

	uid := s.uidOf("ConfigMap/one")
	s.push(with(appsOf("a a", "b b one"), files{broken: "a: ["}))
	s.once().exits(2).says("may have moved to a set that has changed and fails to render: b")
	s.git.commit(files{"apps/a/a.yaml": configMap("a", "a: later")})
	s.once().exits(2).in("a", reconcile.Configured, "ConfigMap/a").in("a", reconcile.Skipped, "ConfigMap/one")
	s.push(with(appsOf("a a", "b b one"), files{broken: service("refused", "ports: []")}))
	s.once().exits(2).says("it moves to the set b")
	s.expect("ConfigMap/one", setLabel, "a")
	s.push(appsOf("a a", "b b one"))
	s.once().exits(0)
	s.expect("ConfigMap/one", "metadata uid", uid)
}

func TestPausedSetKeepsItsObjects(t *testing.T) {
	s := newSetsWorld(t)
	s.push(appsOf("a a one", "b b"))
	s.once().exits(0)
	s.annotate("Secret/trueup-inventory-a", pauseKey, "1h")
	s.edit("kubectl-edit", "ConfigMap/one", `{data: {a: fixed}}`)
	s.push(appsOf("a a", "b b one"))
	s.once().exits(2).says("the set a, which is paused")
	s.expect("ConfigMap/one", "data a", "fixed")
}

func TestRenamedFolderKeepsItsObjectsAndHistory(t *testing.T) {
	s := newSetsWorld(t)
	node := s.node()
	hook := func(set string) files {
		return files{"apps/" + set + "/hook.yaml": job(keyed("migrate", argoHook, "PreSync"), "", "1")}
	}
	s.push(with(appsOf("old one two three", "other other"), hook("old")))
	s.once().exits(0)
	node.hasRun("migrate")
	uid := s.uidOf("ConfigMap/one")
	s.push(with(appsOf("new one two three", "other other"), hook("new")))
	s.withoutWrites(func() {
		s.once("--dry-run", "--prune-sets").exits(1).says("it is renamed to new").neverSays(`"deleted"`)
	})
	s.once("--prune-sets").exits(0)
	node.hasRun()
	s.expect("ConfigMap/one", setLabel, "new")
	s.expectGone("Secret/trueup-inventory-old")
	s.command("status", "new").exits(0).says("4 created").neverSays("old")
	s.settled()

	d := s.daemon()
	s.push(appsOf("newer one two", "other other"))
	d.trigger()
	s.await("ConfigMap/one", setLabel, "newer")
	s.awaitGone("ConfigMap/three")
	s.awaitGone("Secret/trueup-inventory-new")
	eventually(t, "the former set is forgotten", func() bool { return !strings.Contains(d.get("/report"), `"name":"new"`) })
	s.expect("ConfigMap/one", "metadata uid", uid)
}

func TestRenamedChartKeepsWhatItGenerated(t *testing.T) {
	s := newSetsWorld(t)
	named := func(entry string) files {
		return files{
			"trueup.yaml": setsFile(entry + ", path: db"), "db/Chart.yaml": chartYAML("db", "1.0.0", ""),
			"db/templates/s.yaml": secret("'{{ .Release.Name }}'", "hash: '{{ randAlphaNum 20 | sha256sum }}', first: '{{ .Release.IsInstall }}'"),
		}
	}
	s.push(named("name: old"))
	s.once().exits(0)
	before := s.value("Secret/old", "data")
	s.push(named("name: new"))
	s.once("--prune-sets").exits(2).says("would get new names; give it release-name: old")
	s.expectGone("Secret/new")
	s.push(named("name: new, release-name: old"))
	s.once("--prune-sets").exits(0)
	s.expect("Secret/old", "data", before)
	s.expect("Secret/old", setLabel, "new")
	s.expectGone("Secret/trueup-generated-old", "Secret/trueup-inventory-old")
	s.settled()
}

func TestSetThatLeavesIsAbandonedOrPruned(t *testing.T) {
	s := newSetsWorld(t)
	all := with(appsOf("db db", "web web", "x x", "y y"), files{"trueup.yaml": setsFile("name: web, path: apps/web, depends-on: [db]", everyApp)})
	s.push(all)
	s.once().exits(0)
	s.push(appsOf("x x", "y y"))
	if reports := s.once().exits(0).bySet(); !reports["web"].Abandoned || !reports["db"].Abandoned {
		t.Fatal(reports)
	}
	s.command("status").exits(0).says("/web: abandoned")
	s.push(all)
	s.once().exits(0).in("web", reconcile.Unchanged, "ConfigMap/web")
	s.command("status").exits(0).neverSays("abandoned")

	s.push(appsOf("x x"))
	s.once("--prune-sets").exits(2).says("3 of the group's 4 sets", "--max-prune 100%")
	s.exist("ConfigMap/y", "ConfigMap/web")
	s.withoutWrites(func() {
		s.once("--prune-sets", "--max-prune=100%", "--dry-run").exits(1).in("db", reconcile.Deleted, "ConfigMap/db")
	})
	var deleted []string
	for _, write := range s.writesDuring(func() { s.once("--prune-sets", "--max-prune=100%").exits(0) }) {
		if name := path.Base(write.RequestURI); write.Verb == "delete" && (name == "web" || name == "db") {
			deleted = append(deleted, name)
		}
	}
	if strings.Join(deleted, " ") != "web db" {
		t.Fatal("deleted in the order ", deleted)
	}
	s.expectGone("ConfigMap/y", "Secret/trueup-inventory-db")
	if reports := s.once("--prune-sets").exits(0).bySet(); len(reports) != 1 {
		t.Fatal(reports)
	}
}

func TestBadListingRemovesNothing(t *testing.T) {
	s := newSetsWorld(t)
	s.flags = append(s.flags, "--prune-sets", "--max-prune=100%")
	s.push(appsOf("a a dropped", "b b"))
	d := s.daemon()
	for file, says := range map[string]string{"": "expected one Sets document", "sets: [": "trueup.yaml:1", setsFile("path: aps/*"): "matches no folder"} {
		s.git.commit(files{"trueup.yaml": file})
		d.trigger()
		d.awaitLog(says)
		s.once().says(says)
		s.exist("ConfigMap/a", "ConfigMap/b")
	}
	s.git.commit(files{"trueup.yaml": setsFile(everyApp)})
	d.trigger()
	s.awaitStatus(" a ", s.git.run("rev-parse", "--short=7", "HEAD"))

	s.push(with(appsOf("a a new", "b b"), files{"trueup.yaml": "sets: ["}))
	d.kill()
	d = s.daemon()
	s.await("ConfigMap/new", "data a", "x")
	s.edit("node-fetch", "ConfigMap/b", `{data: {a: edited}}`)
	s.await("ConfigMap/b", "data a", "x")
	s.exist("ConfigMap/dropped")
	s.push(appsOf("a a new"))
	d.trigger()
	s.awaitGone("ConfigMap/dropped")
	s.awaitGone("ConfigMap/b")
}
