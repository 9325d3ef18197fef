package e2e

import (
	"net/http"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
	"github.com/trueup-gitops/trueup/reconcile"
)

func TestOneFileDeploysFoldersAndCharts(t *testing.T) {
	s := newSetsWorld(t)
	charts := s.chartRepository("")
	charts.publish(versionedChart("cache", "1.0.0", ""))
	content := with(appsOf("cart c", "shop s", ".hidden h"), files{
		"trueup.yaml": setsFile(
			"name: cache, source: '"+charts.url+"', chart: cache, semver: 1.x, values: [values.yaml], namespace: $NS-cache, create-namespace: true",
			"name: local, path: charts/local, set: [colour=green]", everyApp+", var: ['WHO={name}'], depends-on: [cache]"),
		"values.yaml": "colour: blue", "apps/README.md": "no folder", "apps/cart/c.yaml": configMap("c", "who: '${WHO}'"),
	})
	s.push(with(content, under("charts/local", versionedChart("local", "1.0.0", ""))))
	s.withoutWrites(func() { s.once("--dry-run").exits(1).in("cart", reconcile.Created, "ConfigMap/c") })
	comment := s.once("--dry-run", "--output=markdown").exits(1).stdout.String()
	if strings.Count(comment, "### trueup") != 1 || !strings.Contains(comment, "`cache`") || !strings.Contains(comment, "`shop`") {
		t.Fatal(comment)
	}
	if reports := s.once().exits(0).bySet(); len(reports) != 4 {
		t.Fatal(reports)
	}
	s.expect("ConfigMap/$NS-cache/cache", "data colour", "blue")
	s.expect("ConfigMap/local", "data colour", "green")
	s.expect("ConfigMap/c", "data who", "cart")
	s.expectGone("ConfigMap/h")
	s.settled()

	commit := s.git.commit(files{"values.yaml": "colour: black"})
	for _, write := range s.writesDuring(func() { s.once().exits(0) }) {
		if !strings.Contains(write.RequestURI, "-cache/") && !strings.Contains(write.RequestURI, "trueup-group-prod") {
			t.Error("a set that has not changed wrote ", write)
		}
	}
	s.expect("ConfigMap/$NS-cache/cache", "data colour", "black")
	s.awaitStatus(" shop ", commit[:7])
}

func TestSetThatRanByItselfJoinsWithNoWrite(t *testing.T) {
	s := newSetsWorld(t)
	s.git.commit(files{"apps/cart/c.yaml": configMap("c", "a: x")})
	s.start(binary, "--source", s.git.url, "--path=apps/cart", "--name=cart", "--prune", "--override-manager=node-fetch", "--once").exits(0)
	s.git.commit(files{"trueup.yaml": setsFile(everyApp)})
	for _, write := range s.writesDuring(func() { s.once().exits(0) }) {
		if strings.Contains(write.RequestURI, "inventory-cart") || !strings.Contains(write.RequestURI, "/secrets") {
			t.Error("it wrote ", write)
		}
	}
}

func TestCommitCostsOnlyWhatItChanges(t *testing.T) {
	s := newSetsWorld(t)
	url, received := s.receiver()
	s.push(appsOf(numbered(30, func(name string) string { return name + " " + name })...))
	d := s.daemon("--notify-url", url)
	eventually(t, "the team is told", func() bool { return received.String() != "" })
	s.quiet()
	watches := 0
	for _, request := range must(s.plane.Requests(s.user))(t) {
		watches += strings.Count(request.RequestURI, "watch=true")
	}
	if messages := received.String(); strings.Count(messages, "\n") != 1 || !strings.Contains(messages, "and 18 more") || watches > 3 {
		t.Fatalf("%d watches, and these messages:\n%s", watches, messages)
	}
	passes, downloads := d.passes(), s.git.downloads.Load()
	requests := s.requestsDuring(func() {
		s.git.commit(files{"apps/n7/n7.yaml": configMap("n7", "a: new"), "README.md": "words"})
		d.trigger()
		s.await("ConfigMap/n7", "data a", "new")
		s.quiet()
	})
	// One report is the set's, and one the group's.
	if len(requests) > 12 || d.passes() != passes+2 || s.git.downloads.Load() != downloads+1 {
		t.Fatalf("%d passes, %d downloads, and %v", d.passes()-passes, s.git.downloads.Load()-downloads, requests)
	}
	s.edit("node-fetch", "ConfigMap/n3", `{data: {a: edited}}`)
	s.await("ConfigMap/n3", "data a", "x")
	s.edit("node-fetch", "ConfigMap/n4", `{metadata: {labels: {trueup.gitops/name: null}}}`)
	s.await("ConfigMap/n4", setLabel, "n4")
	if report := d.get("/report"); strings.Count(report, "\n") != 30 || d.metric("trueup_source_info") != 30 {
		t.Fatal(report)
	}
	s.pause("Secret/trueup-inventory-n5", "1h")
	s.edit("node-fetch", "ConfigMap/n5", `{data: {a: fixed}}`)
	s.stays("ConfigMap/n5", "data a", "fixed")
}

func TestDependentWaitsUntilItsDependencyIsReadyAtTheCommit(t *testing.T) {
	s := newSetsWorld(t)
	version := func(image string) files {
		return files{
			"trueup.yaml": setsFile("name: db, path: db", "name: api, path: api, depends-on: db", "name: web, path: web, depends-on: [api]", "name: free, path: free"),
			"db/a.yaml":   running("db", image) + "\n---\n" + widgetCRD(""), "api/a.yaml": widget("api", ""),
			"web/a.yaml": configMap("web", "v: v"+image), "free/a.yaml": configMap("free", "v: v"+image),
		}
	}
	s.push(version("1"))
	s.once("--dry-run").exits(1).in("api", reconcile.Created, "Widget/api").says("the set db")
	s.once("--timeout=6s").exits(2).says("it depends on the set db, which is not ready: Deployment/$NS/db is not ready").in("free", reconcile.Created, "ConfigMap/free")
	s.expectGone("ConfigMap/web")
	r := s.rollOut().awaitOutput("waiting for Deployment")
	s.setAvailable(s.get("Deployment/db"), 1)
	r.exits(0).in("web", reconcile.Created, "ConfigMap/web")

	d := s.daemon()
	s.push(version("2"))
	d.trigger()
	s.await("ConfigMap/free", "data v", "v2")
	s.awaitStatus("/web", "waits for the set db, which is not ready")
	s.edit("node-fetch", "ConfigMap/web", `{data: {v: edited}}`)
	s.await("ConfigMap/web", "data v", "v1")
	d.kill()
	s.edit("node-fetch", "ConfigMap/web", `{data: {v: edited}}`)
	s.daemon()
	s.await("ConfigMap/web", "data v", "v1")
	s.setAvailable(s.get("Deployment/db"), 1)
	s.await("ConfigMap/web", "data v", "v2")
}

func TestBadSetsFileIsRefusedWithItsLine(t *testing.T) {
	s := newSetsWorld(t)
	for entry, want := range map[string]string{
		"name: a, prun: true":                    "trueup.yaml:5: unknown key",
		"name: a, source-auth: /etc":             "other flags are the process's",
		"name: a, timeout: soon":                 "trueup.yaml:5: the set a: --timeout",
		"name: a, source: /etc":                  "must be the URL of a server",
		"name: a, source: 'file:///etc'":         "must be the URL of a server",
		"name: a, path: ../up":                   "leads out of the source",
		"name: a, path: c, values: [/etc/hosts]": "the values file /etc/hosts is not in the source",
		"name: a, path: c, depends-on: [a]":      "is a cycle",
		"name: a, path: c, depends-on: [b]":      "depends on b, which is not in the file",
	} {
		s.push(with(under("c", versionedChart("c", "1.0.0", "")), files{"trueup.yaml": setsFile(entry)}))
		s.once("--dry-run").exits(2).says(want)
	}
	s.once("--path=apps").exits(2).says("--path cannot be combined with --sets")
	s.once("--sets=none.yaml").exits(2).says("--sets none.yaml is not in the source")
}

func TestCommandLineLimitsTheFile(t *testing.T) {
	s := newSetsWorld(t)
	s.push(with(appsOf("a one two three", "b b"), files{"trueup.yaml": setsFile(everyApp + ", dry-run: false, max-prune: 100%")}))
	s.withoutWrites(func() { s.once("--dry-run").exits(1) })
	s.once().exits(0)
	s.push(with(appsOf("a one", "b b new"), files{"trueup.yaml": setsFile("name: b, path: apps/b, dry-run: true", everyApp+", max-prune: 100%")}))
	s.once("--max-prune=1").exits(2).says("more than --max-prune 1").in("b", reconcile.Created, "ConfigMap/new")
	s.exist("ConfigMap/two")
	s.expectGone("ConfigMap/new")
}

func TestTextHasTheManifestsOfASetThatIsOnlyPreviewed(t *testing.T) {
	s := newSetsWorld(t)
	s.push(with(appsOf("a one", "b two"), files{"trueup.yaml": setsFile("name: b, path: apps/b, dry-run: true", everyApp)}))
	s.once("--output=text").says("configmap/one created", "+   name: two").neverSays("+   name: one")
}

func TestTeamGetsOnlyTheRightsAndKeysOfItsSet(t *testing.T) {
	s := newSetsWorld(t)
	own, other := must(age.GenerateX25519Identity())(t), must(age.GenerateX25519Identity())(t)
	s.restrict(`[{apiGroups: [""], resources: [configmaps, secrets], verbs: ["*"]}]`)
	s.flags = append(s.flags[:len(s.flags)-1], "--sops-age-key-file", s.file("keys", own.String()+"\n"+other.String()))
	s.create("test", namespace("$NS-other"))
	s.create("test", secret("theirs, namespace: $NS-other", "a: h1dden"))
	s.push(files{
		"trueup.yaml":               setsFile(everyApp+", as: 'system:serviceaccount:$NS:limited', sops-recipients: ["+own.Recipient().String()+"]", "name: platform, path: platform"),
		"platform/s.yaml":           s.encrypt(other, "s.yaml", secret("platform", "a: h1dden"), onlyData),
		"apps/good/s.yaml":          s.encrypt(own, "s.yaml", secret("good", "a: x"), onlyData),
		"apps/thief/s.yaml":         s.encrypt(other, "s.yaml", secret("stolen", "a: h1dden"), onlyData),
		"apps/stray/c.yaml":         configMap("stray, namespace: $NS-other", ""),
		"apps/spy/Chart.yaml":       chartYAML("spy", "1.0.0", ""),
		"apps/spy/templates/c.yaml": configMap("spy", `a: '{{ (lookup "v1" "Secret" "$NS-other" "theirs").data.a }}'`),
	})
	reports := s.once().exits(2).neverSays("h1dden").bySet()
	for name, want := range map[string]string{"good": "", "platform": "", "thief": "not for any of the given age keys", "stray": "forbidden", "spy": "forbidden"} {
		if got := strings.Join(reports[name].Errors, " "); !strings.Contains(got, want) || (want == "") != (got == "") {
			t.Errorf("%s: %q, want %q", name, got, want)
		}
	}
	s.expectGone("Secret/stolen", "ConfigMap/spy", "ConfigMap/$NS-other/stray")

	s.apply("test", manifest("ServiceAccount", "limited", ""))
	s.useToken(s.kubectl("create", "token", "limited"))
	s.once("--dry-run", "--only=good").exits(0).says("are not checked, as this account may not impersonate it")
}

func TestOneSetCannotHurtAnother(t *testing.T) {
	s := newSetsWorld(t)
	hanging := s.serve(http.HandlerFunc(func(_ http.ResponseWriter, in *http.Request) {
		select {
		case <-t.Context().Done():
		case <-in.Context().Done():
		}
	})).URL
	entries := numbered(12, func(name string) string { return "name: " + name + ", source: '" + hanging + "/" + name + "'" })
	s.push(with(appsOf("good good", "Bad_Name x"), files{
		"trueup.yaml": setsFile(append(entries, everyApp)...), "apps/broken/a.yaml": "a: [",
		"apps/migrating/a.yaml":   job(keyed("migrate", argoHook, "PreSync"), "", hangingImage) + "\n---\n" + configMap("late", ""),
		"apps/endless/Chart.yaml": chartYAML("endless", "1.0.0", ""), "apps/endless/templates/a.yaml": "{{ range until 100000 }}{{ range until 100000 }}{{ end }}{{ end }}",
	}))
	d := s.launch()
	s.await("ConfigMap/good", "data a", "x")
	s.git.commit(files{"apps/good/good.yaml": configMap("good", "a: urgent")})
	d.trigger()
	s.await("ConfigMap/good", "data a", "urgent")
	eventually(t, "the daemon is ready", func() bool { return rig.Answers(http.DefaultClient, d.url+"/readyz") })
	report := d.get("/report")
	for _, want := range [][]string{{`"name":"n3"`, "has yet to answer"}, {`"name":"broken"`, "a.yaml:1"}, {`"name":"prod"`, "apps/Bad_Name gives the name"}} {
		if !hasLine(report, want...) {
			t.Errorf("no %q in %s", want, report)
		}
	}
	d.stop()
}

func TestSetWhoseRenderingHangsHoldsUpNoOtherAndIsTriedAgain(t *testing.T) {
	s := newSetsWorld(t)
	charts := s.chartRepository("")
	charts.publish(versionedChart("cache", "1.0.0", ""))
	answers := make(chan struct{})
	slow := s.serve(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		select {
		case <-answers:
			http.ServeFile(out, in, filepath.Join(charts.dir, in.URL.Path))
		case <-in.Context().Done():
		}
	})).URL
	file := files{"trueup.yaml": setsFile("name: app, path: apps/app, timeout: 10s", "name: shop, path: shop, timeout: 15s")}
	s.push(with(with(appsOf("app app dropped"), file), under("shop", versionedChart("shop", "1.0.0", ""))))
	d := s.daemon()
	dependent := versionedChart("shop", "2.0.0", "dependencies: [{name: cache, version: 1.0.0, repository: '"+slow+"'}]")
	s.push(with(with(appsOf("app app urgent"), file), under("shop", dependent)))
	d.trigger()
	s.await("ConfigMap/urgent", "data a", "x")
	d.neverSays(`"level":"error"`)
	d.awaitLog("the dependency cache: it cannot be fetched")
	s.exist("ConfigMap/dropped")
	close(answers)
	d.trigger()
	s.await("ConfigMap/shop", "data version", "2.0.0")
	s.awaitGone("ConfigMap/dropped")
}

func TestSetStaysGuardedWhenItsEntryChangesAndItsValuesBreak(t *testing.T) {
	s := newSetsWorld(t)
	charts := s.chartRepository("")
	charts.publish(versionedChart("cache", "1.0.0", ""))
	entry := "name: cache, source: '" + charts.url + "', chart: cache, values: [values.yaml]"
	s.push(files{"trueup.yaml": setsFile(entry), "values.yaml": "colour: blue"})
	d := s.daemon()
	s.await("ConfigMap/cache", "data colour", "blue")
	s.quiet()
	s.push(files{"trueup.yaml": setsFile(entry + ", timeout: 6m"), "values.yaml": "colour: ["})
	d.trigger()
	d.awaitLog("values.yaml:1")
	s.edit("node-fetch", "ConfigMap/cache", `{data: {colour: edited}}`)
	s.await("ConfigMap/cache", "data colour", "blue")
}

func TestSetDeployedFromACheckoutIsGuardedThoughItsNextCommitIsBroken(t *testing.T) {
	s := newSetsWorld(t)
	s.push(appsOf("app app"))
	checkout := filepath.Join(t.TempDir(), "checkout")
	s.git.run("clone", "--quiet", ".", checkout)
	s.start(binary, "--source", checkout, "--sets=trueup.yaml", "--name=prod", "--override-manager=node-fetch", "--once").exits(0)
	s.git.commit(files{"apps/app/app.yaml": "a: ["})
	s.launch().awaitLog("app.yaml:1")
	s.edit("node-fetch", "ConfigMap/app", `{data: {a: edited}}`)
	s.await("ConfigMap/app", "data a", "x")
}

func TestCredentialsGoOnlyToTheirHost(t *testing.T) {
	s := newSetsWorld(t)
	private, public := s.chartRepository("s3cret"), s.chartRepository("")
	private.publish(versionedChart("private", "1.0.0", ""))
	public.publish(versionedChart("public", "1.0.0", ""))
	s.file("auth/username", "bot")
	auth := filepath.Dir(s.file("auth/password", "s3cret"))
	s.push(files{"trueup.yaml": setsFile("name: private, chart: private, source: '"+private.url+"'", "name: public, chart: public, source: '"+public.url+"'")})
	s.once("--source-auth", auth).exits(2).in("public", reconcile.Created, "ConfigMap/public")
	if private.sawLogin.Load() {
		t.Fatal("the credentials of --source went to another host")
	}
	s.once("--host-auth", strings.TrimPrefix(private.url, "http://")+"="+auth).exits(0).in("private", reconcile.Created, "ConfigMap/private")
	if public.sawLogin.Load() {
		t.Fatal("credentials went to a host that has none")
	}
}

func TestTwoProcessesShareOneFile(t *testing.T) {
	s := newSetsWorld(t)
	version := func(image, holder string) files {
		return files{
			"trueup.yaml": setsFile("name: db, path: db", "name: web, path: web, depends-on: [db]"),
			"db/a.yaml":   running("db", image), "web/a.yaml": configMap("web", "v: v"+image), holder + "/moved.yaml": configMap("moved", ""),
		}
	}
	s.push(version("1", "db"))
	first, second := s.daemon("--only=db", "--enable-leader-election", "--prune-sets"), s.daemon("--only=w*", "--enable-leader-election", "--prune-sets")
	s.awaitStatus("/web", "waits for the set db")
	s.await("ConfigMap/moved", setLabel, "db")
	s.setAvailable(s.get("Deployment/db"), 1)
	s.await("ConfigMap/web", "data v", "v1")
	if leases := s.list("Lease"); len(leases) != 2 {
		t.Fatal(leases)
	}
	uid := s.uidOf("ConfigMap/moved")
	s.push(version("2", "web"))
	first.trigger()
	s.await("Deployment/db", container+"image", "2")
	s.stays("ConfigMap/web", "data v", "v1")
	s.setAvailable(s.get("Deployment/db"), 1)
	s.await("ConfigMap/moved", setLabel, "web")
	s.stays("ConfigMap/moved", setLabel, "web")
	s.expect("ConfigMap/moved", "metadata uid", uid)
	first.neverSays("abandoned", `"level":"error"`)
	second.neverSays("abandoned", `"level":"error"`)
	first.stop()
	second.stop()

	s.git.commit(files{"web/a.yaml": configMap("web", "v: v3")})
	s.once("--only=web").exits(0).in("web", reconcile.Configured, "ConfigMap/web")
	s.once("--only=nonesuch").exits(2).says("--only picks no set")
}

func TestDaemonOfSetsDoesNotUndoANewerRun(t *testing.T) {
	s := newSetsWorld(t)
	s.push(appsOf("a a"))
	d := s.daemon()
	s.git.commit(files{"apps/a/a.yaml": configMap("a", "a: new")})
	s.start(binary, "--source", s.git.url, "--path=apps/a", "--name=a", "--override-manager=node-fetch", "--once").exits(0)
	s.quiet()
	s.annotate("Secret/trueup-inventory-a", pauseKey, "0s") // This starts a pass of the set alone.
	eventually(t, "the daemon has the commit", func() bool { return strings.Contains(d.stdout.String(), s.git.run("rev-parse", "HEAD")) })
	s.expect("ConfigMap/a", "data a", "new")
	s.edit("node-fetch", "ConfigMap/a", `{data: {a: edited}}`)
	s.await("ConfigMap/a", "data a", "new")
	d.neverSays(`"summary":{"configured"`)
}

func TestExampleClusterDeploysBothEnvironments(t *testing.T) {
	t.Parallel()
	w := worldOn(t, ownPlane(t))
	for _, environment := range []string{"staging", "prod"} {
		w.flags = []string{"--source", must(filepath.Abs("../examples/cluster"))(t), "--sets", environment + ".yaml", "--name", environment}
		w.once("--dry-run").exits(1)
		w.once().exits(0)
		w.expect("Deployment/cart-"+environment+"/cart", "kind", "Deployment")
		w.settled()
	}
}
