package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"
)

// waitIn starts trueup wait in a checkout.
func (w *world) waitIn(dir string, args ...string) *run {
	w.Helper()
	r := w.start("sh", append([]string{"-c", `cd "$0" && exec "$@"`, dir, binary, "wait", "-n", "$NS", "--timeout=80s"}, args...)...)
	w.Cleanup(func() {
		if w.Failed() {
			w.Logf("wait %s: %s", args, r.output())
		}
	})
	return r
}

func TestWaitEndsWhenTheCommitIsReady(t *testing.T) {
	w := newWorld(t)
	g := w.git()
	first := g.manifests(running("web", "1"))
	r := w.waitIn(g.Dir, "app").awaitOutput("no set of that name so far")
	d := w.daemon()
	r.awaitOutput("Deployment/", "not ready")
	w.setAvailable(w.get("Deployment/web"), 1)
	r.exits(0).says("app: ready at main@" + first[:7])

	second := g.manifests(running("web", "2"))
	w.waitIn(g.Dir, "app", "--revision=HEAD", "--timeout=2s").exits(2).says("has not landed within --timeout 2s")
	shallow := filepath.Join(t.TempDir(), "shallow")
	g.run("clone", "--quiet", "--depth=1", g.url, shallow)
	r = w.waitIn(g.Dir, "app", "--revision", second).awaitOutput("still at main@" + first[:7])
	behind := w.waitIn(shallow, "app")
	g.manifests(running("web", "3"))
	d.pass()
	w.setAvailable(w.get("Deployment/web"), 1)
	r.exits(0)
	behind.awaitOutput("which this checkout lacks")
	g.run("-C", shallow, "fetch", "--quiet")
	behind.exits(0)
	w.withoutWrites(func() {
		w.waitIn(g.Dir, "app", "--revision=main~2", "-o", "json").exits(0).says(`"kind":"Wait"`, `"state":"ready"`, first)
	})

	// A commit of another branch is none of its ancestors.
	g.run("checkout", "--quiet", "-b", "side", first)
	g.manifests(running("web", "side"))
	w.waitIn(g.Dir, "app").awaitOutput("still at").kill()
	w.waitIn(w.home, "app", "--revision", g.run("rev-parse", "--short", "main")).exits(0)
	w.waitIn(w.home, "app").exits(2).says("needs a Git checkout")
	w.waitIn(g.Dir, "app", "--revision=nonesuch").exits(2).says("no commit of this checkout")
	w.waitIn(g.Dir).exits(2).says("usage: trueup wait")
}

func TestWaitEndsAtOnceWithTheCause(t *testing.T) {
	w := newWorld(t)
	g := w.git()
	w.node()
	failsWith := func(d *daemon, cause ...string) {
		t.Helper()
		r := w.waitIn(g.Dir, "app")
		d.trigger()
		r.exits(2).says(cause...).neverSays("--timeout", "77777")
	}
	g.manifests(service("bad", "ports: [{port: 77777}]"))
	d := w.daemon()
	failsWith(d, "Service/$NS/bad", "must be between 1 and 65535")
	good := g.manifests(running("web", "1"))
	d.pass()
	w.waitIn(g.Dir, "app").exits(0)
	g.commit(files{"app.yaml": "a: ["})
	failsWith(d, "app.yaml:1", "invalid YAML")
	w.waitIn(g.Dir, "app", "--revision", good).exits(0)
	g.manifests(running("web", "2"), job(keyed("migrate", argoHook, "PreSync"), "", failingImage))
	failsWith(d, "Job/$NS/migrate", "BackoffLimitExceeded")

	g.manifests(running("web", hangingImage))
	d.pass()
	w.edit("controller", "Deployment/web", `{status: {observedGeneration: `+w.value("Deployment/web", "metadata generation")+
		`, conditions: [{type: Progressing, status: 'False', reason: ProgressDeadlineExceeded}]}}`, "status")
	failsWith(d, "Deployment/$NS/web", "deadline")
	w.start(binary, "rollback", "$NS/app", "--to", good, "--reason=INC-1").exits(0)
	failsWith(d, "rolled back to", "INC-1", "trueup resume app")
	w.waitIn(g.Dir, "app", "--revision", good).exits(0)
}

func TestWaitForTheSetsOfAFile(t *testing.T) {
	s := newSetsWorld(t)
	other := s.world.git()
	s.flags = s.flags[:len(s.flags)-2]
	other.manifests(configMap("foreign", "a: x"))
	s.start(binary, "--source", other.url, "--name=foreign", "--once").exits(0)
	content := with(appsOf("cart cart", "db db"), files{"trueup.yaml": setsFile("name: db, path: apps/db", "name: cart, path: apps/cart, depends-on: [db]")})
	s.push(content)
	d := s.daemon()
	lands := func(change files, args ...string) *run {
		t.Helper()
		s.push(with(content, change))
		r := s.waitIn(s.git.Dir, args...)
		d.trigger()
		return r
	}
	r := lands(files{"README.md": "It changes no set."}, "--all").exits(0)
	if text, head := r.output(), s.git.run("rev-parse", "--short=7", "HEAD"); !hasLine(text, "/cart: ready at main@"+head) || !hasLine(text, "/foreign: skipped") {
		t.Fatal(text)
	}
	lands(files{"apps/db/db.yaml": "a: [", "apps/cart/cart.yaml": configMap("cart", "a: z")}, "cart").exits(2).says("depends on the set db", "invalid YAML")
	lands(files{"trueup.yaml": "sets: ["}, "cart").exits(2).says("the sets file is not in force")
	lands(files{"apps/cart/cart.yaml": configMap("cart", "a: z")}, "cart", "db").exits(0)
	s.expect("ConfigMap/cart", "data a", "z")
	s.start(binary, "rollback", "$NS/cart", "--wait").exits(0)
	s.waitIn(s.git.Dir, "cart").exits(2).says("rolled back")
	bad := s.git.run("rev-parse", "HEAD")
	s.push(with(content, files{"apps/cart/cart.yaml": configMap("cart", "a: z"), "apps/cart/job.yaml": job(keyed("migrate", argoHook, "PreSync"), "", hangingImage)}))
	d.trigger()
	s.awaitStatus("/cart", s.git.run("rev-parse", "--short=7", "HEAD"))
	s.start(binary, "resume", "$NS/cart").exits(0)
	s.waitIn(s.git.Dir, "cart", "--revision", bad).awaitOutput("waits for Job").kill()
	s.waitIn(other.Dir, "--all").exits(0).says("foreign: ready", "cart: skipped")
}

func TestWaitForATreeOfFlux(t *testing.T) {
	besideFlux(t, func(f *fluxWorld) {
		tree := func(image, release string) files {
			return files{
				"root/web.yaml": f.expand(kustomization("web", "path: ./web,")), "web/web.yaml": running("web", image),
				"web/release.yaml": manifest("HelmRelease", "db", "spec: {interval: 1h, chartRef: {kind: OCIRepository, name: db}, values: {a: "+release+"}}"),
			}
		}
		release := func(generation int64, status, reason string) {
			f.await("HelmRelease/db", "metadata generation", fmt.Sprint(generation))
			f.edit("helm-controller", "HelmRelease/db", "{status: {"+conditions(generation, "Ready", status, reason)+"}}", "status")
		}
		wait := func(args ...string) *run {
			return f.waitIn(f.repository.Dir, append(args, "--flux-kustomization=$NS/apps")...)
		}
		f.publishFiles(tree("1", "one"))
		f.create("test", kustomization("apps", "path: ./root,"))
		f.awaitFlux(apps)
		r := wait().awaitOutput("Kustomization", "/web", "Deployment/")
		f.setAvailable(f.get("Deployment/web"), 1)
		r.awaitOutput("HelmRelease", "/db")
		release(1, "True", "InstallSucceeded")
		r.exits(0).says("Kustomization $NS/apps: ready", "Kustomization $NS/web: ready", "HelmRelease $NS/db: ready")

		f.repository.commit(tree("1", "two"))
		r = wait().awaitOutput("still at")
		f.publishFiles(tree("1", "two"))
		r.awaitOutput("HelmRelease", "not reconciled its latest spec")
		release(2, "False", "UpgradeFailed")
		r.exits(2).says("HelmRelease $NS/db: UpgradeFailed").neverSays("--timeout")

		// The fix is a new tag of the chart's source, which leaves the HelmRelease as it is.
		source := manifest("OCIRepository", "db", "spec: {interval: 1h, suspend: true, url: 'oci://127.0.0.1:1/db', ref: {tag: mended}}")
		f.publishFiles(with(tree("1", "two"), files{"web/source.yaml": source}))
		f.awaitFlux("Kustomization/web")
		digest := "sha256:" + strings.Repeat("a", 64)
		r = wait().awaitOutput("waiting for")
		f.edit("source-controller", "OCIRepository/db", `{status: {observedGeneration: 1, `+conditions(1, "Ready", "True", "Succeeded")+`,
		  artifact: {revision: 'mended@`+digest+`', digest: '`+digest+`', path: p, url: u, lastUpdateTime: "2020-01-01T00:00:00Z"}}}`, "status")
		r.awaitOutput("not yet reconciled the latest artifact")
		f.edit("helm-controller", "HelmRelease/db", "{status: {lastAttemptedRevisionDigest: '"+digest+"', "+conditions(2, "Ready", "True", "UpgradeSucceeded")+"}}", "status")
		r.exits(0)

		f.publishFiles(with(tree("1", "two"), files{"web/bad.yaml": service("bad", "ports: [{port: 77777}]")}))
		wait().exits(2).says("Kustomization $NS/web: ReconciliationFailed").neverSays("--timeout")
		f.waitIn(f.repository.Dir, "--flux-kustomization=$NS/absent").exits(2).says("does not exist")
	})
}
