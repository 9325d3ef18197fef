package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
	"github.com/trueup-gitops/trueup/reconcile"
)

const webImage = container + "image"

// pin runs a command in the world's namespace, while a daemon may be writing.
func (w *world) pin(args ...string) *run {
	w.Helper()
	r := w.start(binary, append(args, "-n", "$NS")...)
	r.status()
	return r
}

// heals checks that a daemon guards a ConfigMap's key.
func (w *world) heals(address, path, want string) {
	w.Helper()
	w.edit("node-fetch", address, fmt.Sprintf("{data: {%s: edited}}", strings.TrimPrefix(path, "data ")))
	w.await(address, path, want)
}

func TestRollbackHoldsUntilTheFix(t *testing.T) {
	w := newWorld(t)
	g, node := w.git(), w.node()
	url, received := w.receiver()
	w.flags = append(w.flags, "--notify-url", url)
	shop := func(image, labels string, more ...string) string {
		migration := job(keyed("migrate", argoHook, "PreSync"), "", image)
		return g.manifests(append(more, running("web, labels: {"+labels+"}", image), configMap("c", "a: x"), migration)...)
	}
	good := shop("shop:1", "")
	d := w.daemon()
	w.await(web, webImage, "shop:1")
	w.pin("rollback", "app").exits(2).says("no earlier deploy")
	added := []string{configMap("added", ""), claim("data", ""), secret("key", "a: hunter22")}
	bad := shop("shop:2", "", added...)
	d.trigger()
	eventually(t, "the bad commit is deployed", func() bool { return strings.HasSuffix(w.stored().Delivery().Revision, bad) })
	w.keeps("PersistentVolumeClaim/data", "Secret/key")
	node.forget()

	w.pin("rollback", "app", "--dry-run").exits(0).says(good[:7], "Deployment/$NS/web configured: shop:2 → shop:1", "ConfigMap/$NS/added deleted",
		"PersistentVolumeClaim/$NS/data kept", "Job/$NS/migrate has run since")
	if w.stored().Pin().IsSet() {
		t.Fatal("a dry run has pinned the set")
	}
	w.pin("rollback", "app", "--reason", "INC-42").exits(0)
	w.await(web, webImage, "shop:1")
	w.awaitGone("ConfigMap/added")
	w.pin("rollback", "app").exits(2).says("already", "--to")
	w.heals("ConfigMap/c", "data a", "x")
	eventually(t, "the team is told", func() bool { return hasLine(received.String(), "rolled back to", good, "INC-42") })
	if d.metric("trueup_pinned", `kind="rollback"`) != 1 || d.metric("trueup_source_waiting_info", bad) != 1 {
		t.Fatal(d.get("/metrics"))
	}

	relabelled := shop("shop:2", "team: web", added...)
	d.kill()
	d = w.daemon()
	w.stays(web, webImage, "shop:1")
	w.heals("ConfigMap/c", "data a", "x")
	if pin := w.once().exits(1).report().Pin; pin == nil || pin.Reason != "INC-42" || pin.By == "" || !strings.HasSuffix(pin.Holds, relabelled) {
		t.Fatalf("%+v", pin)
	}
	w.pin("status").exits(0).says("rolled back to main@"+good[:7], "INC-42", relabelled[:7]+" waits", "containers[app].image")
	preview := w.once("--dry-run").exits(1)
	if entry := preview.did(reconcile.Skipped, web); len(entry.Fields) != 2 || !strings.Contains(entry.Reason, "pinned") {
		t.Fatalf("%+v", entry)
	}
	w.once("--dry-run", "-o=markdown").says("rolled back to", "shop:2")
	node.hasRun("web:shop:1")

	shop("shop:3", "team: web", added[1:]...)
	w.once("--dry-run").exits(1).says("this revision ends the rollback")
	d.trigger()
	w.await(web, webImage, "shop:3")
	eventually(t, "the team is told of the end", func() bool { return hasLine(received.String(), "the rollback has ended") })
	w.pin("status").exits(0).neverSays("rolled back")
	w.pin("rollback", "app", "--dry-run").exits(0).says("to main@" + good[:7])
}

func TestRollbackFromACheckout(t *testing.T) {
	w := newWorld(t)
	checkout := must(rig.NewRepository(filepath.Join(w.home, "checkout")))(t)
	w.flags = append(w.flags, "--source", filepath.Join(checkout.Dir, "deploy"), "--path=prod")
	commit := func(version string) string {
		return must(checkout.Commit(files{"deploy/prod/c.yaml": configMap("c", "version: "+version)}))(t)
	}
	first := commit("one")
	w.once().exits(0)
	idle := must(checkout.Commit(files{"README.md": "news"}))(t)
	w.once().exits(0)
	commit("two")
	w.once().exits(0)
	bad := commit("three")
	w.once().exits(0)
	w.pin("status", "app").exits(0).says(first[:7])
	w.pin("rollback", "app", "--to=abcdef0").exits(2).says("no deploy in the set's history")
	w.pin("rollback", "app", "--to="+bad).exits(2).says("trueup freeze")
	w.pin("rollback", "app", "--to="+first[:7], "--wait", "--timeout=2s").exits(2).says("no daemon or run has begun")
	w.converge("--exit-code=false")
	w.expect("ConfigMap/c", "data version", "one")
	w.once("--exit-code=source").exits(1)

	for _, old := range []string{first, idle} { // Somebody starts an old pipeline again.
		must(checkout.Git("checkout", "--quiet", old))(t)
		w.once().exits(0)
	}
	must(checkout.Git("checkout", "--quiet", "main"))(t)
	w.once().exits(1)
	w.expect("ConfigMap/c", "data version", "one")
	w.pin("resume", "app").exits(0).says("is deployed next")
	w.once().exits(0)
	w.expect("ConfigMap/c", "data version", "three")
}

func TestRollbackThatCannotBeRenderedChangesNothing(t *testing.T) {
	for name, c := range map[string]struct {
		spoil func(*world, *gitServer)
		says  string
	}{
		"a variable has changed": {func(w *world, _ *gitServer) { w.flags = append(w.flags, "--var=A=other") }, "would now render differently"},
		"the commit is gone": {func(w *world, g *gitServer) {
			g.run("checkout", "--quiet", "--orphan=fresh")
			g.run("commit", "--quiet", "--message=rewritten")
			g.run("branch", "-M", "main")
			g.run("reflog", "expire", "--expire=now", "--all")
			g.run("gc", "--quiet", "--prune=now")
			w.flags = append(w.flags, "--cache-dir", w.TempDir())
		}, "cannot be fetched"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			g := w.git()
			w.flags = append(w.flags, "--var=A=first")
			g.manifests(configMap("c", "a: '${A}'"))
			w.once().exits(0)
			g.manifests(configMap("c", "a: bad"))
			w.once().exits(0)
			c.spoil(w, g)
			d := w.daemon()
			w.pin("rollback", "app", "--wait").exits(2).says("the rollback has failed", c.says)
			w.heals("ConfigMap/c", "data a", "bad")
			w.once().exits(2).says(c.says)
			w.pin("status").says("which has failed")
			g.manifests(configMap("c", "a: fixed"))
			d.trigger()
			w.await("ConfigMap/c", "data a", "fixed")
		})
	}
}

func TestRollbackChecksSignaturesAgain(t *testing.T) {
	w := newWorld(t)
	g := w.git()
	g.version("unsigned")
	w.once().exits(0)
	key := filepath.Join(w.home, "key")
	tool(t, w.home, nil, "ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key)
	g.run("config", "gpg.format", "ssh")
	g.version("signed", "--gpg-sign="+key)
	w.flags = append(w.flags, "--verify-key", key+".pub")
	w.once().exits(0)
	w.pin("rollback", "app").exits(0)
	w.once().exits(2).says("the rollback to", "signed")
	w.expect("ConfigMap/c", "data version", "signed")
}

func TestRollbackOfAnArtifactGoesByItsDigest(t *testing.T) {
	w := newWorld(t)
	o := w.registry()
	o.push("latest", "good")
	w.once().exits(0)
	o.push("latest", "bad")
	w.once().exits(0)
	w.daemon("--cache-dir", t.TempDir())
	w.pin("rollback", "app", "--wait").exits(0).says("the rollback is deployed and ready")
	w.expect("ConfigMap/c", "data version", "good")
	w.heals("ConfigMap/c", "data version", "good")
}

func TestRollbackIsNotDoneWhileItsObjectsCannotBeRead(t *testing.T) {
	w := newWorld(t)
	o := w.registry()
	for _, version := range []string{"good", "bad"} {
		o.push("latest", version)
		w.once().exits(0)
	}
	w.daemon("--cache-dir", t.TempDir())
	w.create("test", manifest("Role", "pins", "rules: [{apiGroups: [''], resources: [secrets], verbs: [get, list, patch]}]"))
	w.create("test", manifest("RoleBinding", "pins", "roleRef: {kind: Role, name: pins}\nsubjects: [{kind: User, name: on-call}]"))
	w.pin("rollback", "app", "--wait", "--as=on-call").exits(2).says("the rollback stays in force", "right to read configmaps")
	w.await("ConfigMap/c", "data version", "good")
}

func TestRollbackDestroysNothing(t *testing.T) {
	w := newWorld(t)
	g := w.git()
	w.flags = append(w.flags, "--recreate")
	g.manifests(widgetCRD(""), configMap("c", "a: good"), job("once", "", "1"))
	w.once().exits(0)
	g.manifests(widgetCRD("more: {type: string},"), configMap("c", "a: bad"), job("twice", "", "2"), widget("db", "size: 1"), namespace("$NS-new"))
	w.once().exits(0)
	owner := fmt.Sprintf("ownerReferences: [{apiVersion: $NS.example.com/v1, kind: Widget, name: db, uid: %s}]", w.uidOf("Widget/db"))
	w.create("operator", claim("data, "+owner, ""))
	w.keeps("Widget/db", "Namespace/$NS-new", "Job/twice")
	w.pin("rollback", "app").exits(0)
	w.converge("--exit-code=false").says("a rollback leaves a CRD as it is", "a rollback deletes no Namespace", "may own some")
	w.expect("ConfigMap/c", "data a", "good")
	w.expectGone("Job/once")
	w.expect(widgetCRDAddress, "spec versions 0 schema openAPIV3Schema properties spec properties more type", "string")

	g.manifests("a: [")
	d := w.daemon()
	w.pin("resume", "app").exits(0)
	w.stays("ConfigMap/c", "data a", "good")
	d.stop()
	w.expectGone("Job/once")
}

func TestRollbackLeavesWhatWasAdopted(t *testing.T) {
	w := newWorld(t)
	g := w.git()
	w.create("helm", configMap("theirs, annotations: {meta.helm.sh/release-name: old, meta.helm.sh/release-namespace: $NS}", "a: x"))
	g.manifests(configMap("c", "a: good"))
	w.once().exits(0)
	g.manifests(configMap("c", "a: bad"), configMap("theirs", "a: x"))
	w.once("--adopt").exits(0)
	w.keeps("ConfigMap/theirs")
	w.pin("rollback", "app").exits(0)
	w.once().exits(1).says("has come from another set or tool")
}

func TestRollbackDoesNotRecreateASecret(t *testing.T) {
	w := newWorld(t)
	g := w.git()
	w.flags = append(w.flags, "--recreate")
	for _, version := range []string{"one", "two"} {
		g.manifests(secret("s", "a: x")+"\ntype: example.com/"+version, configMap("c", "a: "+version))
		w.once().exits(0)
	}
	w.keeps("Secret/s")
	w.pin("rollback", "app").exits(0)
	w.once().exits(2).says("a rollback deletes no Secret")
	w.expect("ConfigMap/c", "data a", "two")
}

func TestRollbackOfAChartAmongManySets(t *testing.T) {
	s := newSetsWorld(t)
	repository := s.chartRepository("")
	for _, version := range []string{"1.0.0", "2.0.0"} {
		repository.publish(with(versionedChart("shop", version, ""), files{
			"templates/s.yaml": secret("s", "a: '{{ randAlphaNum 20 }}'"), "templates/n.yaml": configMap("'n'", "number: '{{ .Release.Revision }}'"),
		}))
	}
	cluster := func(name, version, colour, other string) files {
		entry := fmt.Sprintf("name: %s, source: '%s', chart: shop, semver: %s, values: [shop.yaml], release-name: shop", name, repository.url, version)
		return files{
			"trueup.yaml": setsFile(entry, "name: other, path: other, depends-on: ["+name+"]"), "shop.yaml": "colour: " + colour,
			"other/c.yaml": configMap("other", "a: "+other),
		}
	}
	s.push(cluster("shop", "1.0.0", "green", "one"))
	s.once().exits(0)
	password := s.value("Secret/s", "data a")
	s.push(cluster("shop", "2.0.0", "black", "one"))
	s.once().exits(0)
	d := s.daemon()
	s.pin("rollback", "shop", "--to=1.0.0", "--wait").exits(0)
	s.expect("ConfigMap/shop", "data", `{"colour":"green","version":"1.0.0"}`)
	s.expect("ConfigMap/n", "data number", "1")

	s.push(cluster("store", "2.0.0", "blue", "two"))
	d.kill()
	d = s.daemon("--prune-sets")
	s.await("ConfigMap/other", "data a", "two")
	s.await("ConfigMap/shop", setLabel, "store")
	s.heals("ConfigMap/shop", "data version", "1.0.0")
	s.awaitStatus("store", "still has what was rolled back", "ConfigMap/"+s.ns+"/shop .data.version")

	s.push(cluster("store", "1.0.0", "blue", "two"))
	d.trigger()
	s.await("ConfigMap/shop", "data", `{"colour":"blue","version":"1.0.0"}`)
	s.await("ConfigMap/n", "data number", "4")
	s.expect("Secret/s", "data a", password)
}

func TestRollbackLeavesWhatHasMovedBetweenSets(t *testing.T) {
	s := newSetsWorld(t)
	s.push(appsOf("a a given", "b b taken"))
	s.once().exits(0)
	s.push(with(appsOf("a taken", "b b given"), files{"apps/a/a.yaml": configMap("a", "a: bad")}))
	s.once().exits(0)
	s.keeps("ConfigMap/given", "ConfigMap/taken")
	s.pin("rollback", "a").exits(0)
	s.once().exits(1).in("a", reconcile.Skipped, "ConfigMap/given").says("it has come from another set")
	s.expect("ConfigMap/a", "data a", "x")
	s.expect("ConfigMap/given", setLabel, "b")
}

func TestPinBesideFluxSaysWhatToRun(t *testing.T) {
	f := newMergeWorld(t)
	f.tree = both(inGit("1.0.0"), files{"cluster/shop.yaml": plainShop})
	f.merge(pullRequest{}, nil)
	f.pin("rollback", "shop").exits(2).says("flux suspend helmrelease shop -n $NS", "helm rollback")
	f.pin("freeze", "apps").exits(2).says("flux suspend kustomization apps -n $NS")
	f.pin("resume", "nothing").exits(2).says(`there is no set named "nothing"`)
}
