package e2e

import (
	"net/http"
	"path"
	"strings"
	"sync/atomic"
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

// A rename that is cut short leaves objects with the labels of a set that has no inventory any more.
func TestObjectsOfAnUnfinishedRenameFollowTheNextChange(t *testing.T) {
	t.Parallel()
	for name, next := range map[string]files{"a rename": appsOf("third one two", "other other"), "a move": appsOf("other other one two")} {
		t.Run(name, func(t *testing.T) {
			s := newSetsWorld(t)
			var refusing atomic.Bool
			s.proxy(func(out http.ResponseWriter, in *http.Request) bool {
				refuses := refusing.Load() && isWrite(in) && strings.Contains(in.URL.Path, "/configmaps")
				if refuses {
					out.WriteHeader(http.StatusForbidden)
				}
				return refuses
			})
			s.push(appsOf("first one two", "other other"))
			s.once().exits(0)
			uid := s.uidOf("ConfigMap/one")
			refusing.Store(true)
			for _, content := range []files{appsOf("second one two", "other other"), next, next} {
				s.push(content)
				s.once().exits(2)
			}
			s.expectGone("Secret/trueup-inventory-first")
			s.expect("ConfigMap/one", setLabel, "first")
			refusing.Store(false)
			s.once().exits(0)
			s.expect("ConfigMap/one", setLabel, map[string]string{"a rename": "third", "a move": "other"}[name])
			s.expect("ConfigMap/one", "metadata uid", uid)
			s.expectGone("Secret/trueup-inventory-second")
		})
	}
}

func TestRenameThatIsOnRecordIsCarriedOut(t *testing.T) {
	s := newSetsWorld(t)
	var refusing atomic.Bool
	s.proxy(func(out http.ResponseWriter, in *http.Request) bool {
		refuses := refusing.Load() && in.Method == http.MethodPost && strings.HasSuffix(in.URL.Path, "/secrets")
		if refuses {
			out.WriteHeader(http.StatusForbidden)
		}
		return refuses
	})
	s.push(appsOf("old one two three", "other other"))
	s.once().exits(0)
	uid := s.uidOf("ConfigMap/one")
	refusing.Store(true)
	s.push(appsOf("new one two three", "other other"))
	s.once().exits(2)
	refusing.Store(false)
	s.push(appsOf("new one", "other other")) // By itself this would not look like a rename.
	s.once().exits(0)
	s.expect("ConfigMap/one", "metadata uid", uid)
	s.expectGone("ConfigMap/two", "ConfigMap/three", "Secret/trueup-inventory-old")
}

func TestSetDoesNotWaitForAnHeirThatHasMadeItsOwnStart(t *testing.T) {
	s := newSetsWorld(t)
	s.push(appsOf("old one two", "other other"))
	s.once().exits(0)
	d := s.daemon("--only=old")
	s.push(appsOf("new one two", "other other"))
	d.trigger()
	d.awaitLog("it is renamed to new")
	s.start(binary, "--source", s.git.url, "--path=apps/new", "--name=new", "--adopt", "--once").exits(0)
	s.once("--only=new").exits(0)
	s.awaitGone("Secret/trueup-inventory-old")
	s.expect("ConfigMap/one", setLabel, "new")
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
	s.awaitStatus("the group prod goes on with its last good sets file", "trueup.yaml:1")
	s.push(appsOf("a a new"))
	d.trigger()
	s.awaitGone("ConfigMap/dropped")
	s.awaitGone("ConfigMap/b")
}

func TestNothingIsPrunedThatMayHaveGoneWhereItCannotBeRead(t *testing.T) {
	overlay := files{"apps/b/b.yaml": "", "apps/b/kustomization.yaml": "resources: [../../base"}
	for name, c := range map[string]struct {
		before, after files
		says          string
	}{
		"the base of a broken overlay": {overlay, with(overlay, files{"base/one.yaml": configMap("one", "a: x")}), "fails to render: b"},
		"a file that is emptied":       {nil, files{"apps/b/one.yaml": ""}, "apps/b/one.yaml is empty"},
		"a set that renders nothing":   {nil, files{"apps/new/other.yaml": ""}, "fails to render: new"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newSetsWorld(t)
			s.push(with(appsOf("a a one", "b b"), c.before))
			s.once()
			s.once()
			s.push(with(appsOf("a a", "b b"), c.after))
			s.once().in("a", reconcile.Skipped, "ConfigMap/one").says(c.says)
			s.exist("ConfigMap/one")
		})
	}
}

func TestGeneratedConfigStaysUntilWhatUsesItHasMoved(t *testing.T) {
	s := newSetsWorld(t)
	const generated = "settings-2456789bcd"
	s.push(appsOf("a a user plain "+generated, "b b"))
	d := s.daemon()
	s.push(with(appsOf("a a", "b b user"), files{"apps/b/refused.yaml": service("refused", "ports: []")}))
	d.trigger()
	eventually(t, "the report says why it stays", func() bool { return strings.Contains(d.get("/report"), "may still use a generated") })
	s.awaitGone("ConfigMap/plain")
	s.exist("ConfigMap/" + generated)
	s.push(appsOf("a a", "b b user"))
	d.trigger()
	s.awaitGone("ConfigMap/" + generated)
}

func TestMoveBetweenSetsThatNameOneBranchDifferently(t *testing.T) {
	s := newSetsWorld(t)
	file := files{"trueup.yaml": setsFile("name: a, path: apps/a, ref: main, interval: 1s", "name: b, path: apps/b")}
	s.push(with(appsOf("a a one", "b b"), file))
	s.daemon()
	s.await("ConfigMap/one", setLabel, "a")
	uid := s.uidOf("ConfigMap/one")
	s.push(with(appsOf("a a", "b b one"), file))
	s.await("ConfigMap/one", setLabel, "b")
	s.expect("ConfigMap/one", "metadata uid", uid)
}

func TestRenamedFolderGetsItsNewNamespace(t *testing.T) {
	s := newSetsWorld(t)
	named := func(name string) files {
		return files{
			"trueup.yaml":              setsFile(everyApp + ", namespace: '$NS-{name}', create-namespace: true"),
			"apps/" + name + "/c.yaml": "{apiVersion: v1, kind: ConfigMap, metadata: {name: c, namespace: $NS}}",
		}
	}
	s.push(named("old"))
	s.once().exits(0)
	uid := s.uidOf("ConfigMap/c")
	s.push(named("new"))
	s.once().exits(0)
	s.expect("ConfigMap/c", setLabel, "new")
	s.expect("ConfigMap/c", "metadata uid", uid)
	s.expectGone("Secret/$NS-old/trueup-inventory-old")
	s.settled()
}

func TestNewSetDoesNotPruneWhatAnAbandonedOneHas(t *testing.T) {
	s := newSetsWorld(t)
	s.push(appsOf("old one two three", "other other"))
	s.once().exits(0)
	s.push(appsOf("other other"))
	s.once().exits(0)
	s.push(appsOf("new one two", "other other"))
	s.once().exits(0)
	s.expect("ConfigMap/one", setLabel, "new")
	s.expect("ConfigMap/three", setLabel, "old")
}

func TestPreviewShowsWhichSetsTheDaemonWillRemove(t *testing.T) {
	s := newSetsWorld(t)
	s.push(with(appsOf("gone gone", "kept kept", "x x", "y y"), files{"trueup.yaml": setsFile("name: kept, path: apps/kept, prune: false", everyApp)}))
	s.daemon("--prune-sets").stop()
	s.push(appsOf("x x", "y y"))
	s.once("--dry-run").exits(1).in("gone", reconcile.Deleted, "ConfigMap/gone").says("its entry had prune: false")
	s.once().exits(0)
	s.exist("ConfigMap/gone")
	s.once("--prune-sets").exits(0)
	s.expectGone("ConfigMap/gone")
	s.exist("ConfigMap/kept")
}

func TestPreviewShowsTheRemovalOfMostSetsIfTheDaemonMay(t *testing.T) {
	s := newSetsWorld(t)
	s.push(appsOf("x x", "y y", "z z"))
	s.daemon("--prune-sets", "--max-prune=100%").stop()
	s.push(appsOf("x x"))
	s.once("--dry-run").exits(1).in("y", reconcile.Deleted, "ConfigMap/y")
}

func TestFolderCannotTakeTheNameOfASetThatRuns(t *testing.T) {
	s := newSetsWorld(t)
	file := files{"trueup.yaml": setsFile("path: aaa/*", everyApp, "path: zzz/*"), "aaa/x/x.yaml": configMap("x", ""), "zzz/z/z.yaml": configMap("z", "")}
	s.push(with(appsOf("a one"), file))
	s.once().exits(0)
	s.edit("node-fetch", "ConfigMap/one", `{data: {a: edited}}`)
	s.git.commit(files{"aaa/a/c.yaml": configMap("early", ""), "zzz/a/c.yaml": configMap("late", "")})
	s.once().exits(2).says("both give the name a").in("a", reconcile.Configured, "ConfigMap/one")
	s.expectGone("ConfigMap/early", "ConfigMap/late")
}

func TestNothingIsPrunedThatMayHaveMovedToABrokenSetOfAnotherSourceAndProcess(t *testing.T) {
	s := newSetsWorld(t)
	file := files{"trueup.yaml": setsFile("name: a, path: apps/a, ref: other", "name: b, path: apps/b, ref: other")}
	s.push(with(appsOf("a a one", "b b"), file))
	s.git.run("branch", "other")
	s.once().exits(0)
	s.git.run("checkout", "--quiet", "other")
	s.push(with(appsOf("a a", "b b one"), files{"apps/b/broken.yaml": "a: ["}))
	s.git.run("checkout", "--quiet", "main")
	s.once("--only=a").in("a", reconcile.Skipped, "ConfigMap/one")
	s.exist("ConfigMap/one")
}

func TestPruningThatWaitsForABranchSaysWhich(t *testing.T) {
	s := newSetsWorld(t)
	file := files{"trueup.yaml": setsFile("name: a, path: apps/a", "name: b, path: apps/b, ref: doomed")}
	s.push(with(appsOf("a a one", "b b"), file))
	s.git.run("branch", "doomed")
	d := s.daemon()
	s.await("ConfigMap/b", "data a", "x")
	s.git.run("branch", "-D", "doomed")
	s.push(with(appsOf("a a", "b b"), file))
	eventually(t, "the report names the branch", func() bool {
		d.trigger()
		return hasLine(strings.ReplaceAll(d.get("/report"), "}", "\n"), "a set of the same repository that cannot be fetched", "doomed")
	})
	s.exist("ConfigMap/one")
}
