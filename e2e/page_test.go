package e2e

import (
	"fmt"
	"net/http"
	"net/http/httputil"
	"net/url"
	"strings"
	"testing"
	"time"

	"filippo.io/age"

	stored "github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/page"
	"github.com/trueup-gitops/trueup/internal/status"
)

// shopSets has a database, and four apps of which one depends on it. That one has a migration and two waves.
func shopSets(cartImage string) files {
	content := files{
		"trueup.yaml": setsFile("name: db, path: db", "name: cart, path: cart, depends-on: [db]", everyApp),
		"db/db.yaml":  running("db", "postgres:17.2") + "\n---\n" + secret("db", "password: h1dden-password"),
		"cart/cart.yaml": strings.Join([]string{
			job(keyed("migrate", argoHook, "PreSync"), "", "shop/migrate:1.8.0"), running("cart", cartImage), configMap(keyed("cart-routes", waveKey, "1"), "version: '"+cartImage+"'"),
		}, "\n---\n"),
	}
	for name, image := range map[string]string{"search": "shop/search:4.2.1", "payments": "shop/payments:2.0.3", "web": "shop/web:12.1.0"} {
		content["apps/"+name+"/app.yaml"] = running(name, image) + "\n---\n" + configMap(name, "host: pr1vate.internal")
	}
	return content
}

func TestPageTellsATeammateWhatIsGoingOn(t *testing.T) {
	s := newSetsWorld(t)
	b := newBrowser(t)
	node := s.node()
	s.push(shopSets("shop/cart:1.8.0"))
	s.git.sign("dev-one", "Move the shop to trueup")
	d := s.daemon("--web")
	b.open(d.url)
	b.shows("Nothing is wrong", "5 Healthy", "cart", "Move the shop to trueup", "cart:1.8.0", "2 of 2 ready")
	b.readsWell("healthy")

	// The page follows the incident by itself, and keeps the keyboard where it is.
	b.tabTo("cart")
	s.edit("node-fetch", "ConfigMap/web", `{data: {host: ed1ted.internal}}`)
	s.await("ConfigMap/web", "data host", "pr1vate.internal")
	s.edit("kubectl-annotate", "Deployment/search", `{metadata: {annotations: {trueup.gitops/pause: 2h, trueup.gitops/pause-reason: INC-42}}}`)
	s.edit("kubectl-edit", "Deployment/search", `{spec: {revisionHistoryLimit: 31337}}`)
	s.start(binary, "freeze", "$NS/payments", "--for=3d", "--reason=End of the quarter").exits(0)
	b.shows("search", "kubectl-edit changed")
	s.await("Deployment/search", "status observedGeneration", s.value("Deployment/search", "metadata generation"))
	node.hangsDeployments.Store(true)
	s.push(shopSets("shop/cart:1.9.0"))
	s.git.sign("dev-two", "Speed up the cart")
	d.trigger()
	s.await("Deployment/cart", container+"image", "shop/cart:1.9.0")
	s.podOf("Deployment/cart", "cart-1", appStatus(`state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {exitCode: 3, reason: Error, message: no such column}}`))
	s.edit("controller", "Deployment/cart", `{status: {observedGeneration: 2, conditions: [{type: Progressing, status: 'False', reason: ProgressDeadlineExceeded}]}}`, "status")
	b.shows("3 of 5 sets need attention", "Needs attention", "Failed cart", "Speed up the cart", "CrashLoopBackOff", "Drifted", "Paused search", "kubectl-edit changed .spec.revisionHistoryLimit",
		"Frozen payments", "End of the quarter", "Healthy db")
	b.readsWell("incident")
	b.press(enterKey)
	b.shows("cart ✕ Failed", "exited with code 3", "kubectl logs", "What is deployed", "Speed up the cart", "partly deployed", "Depends on db ✓ Healthy",
		"PreSync hooks", "Wave 0 ✕ 1 not ready", "Wave 1 … 1 waiting", "Today", "dev-two deployed", "Speed up the cart", "shop/cart:1.8.0 → shop/cart:1.9.0")
	b.readsWell("set")
	b.tabTo("Hand edits")
	b.press(enterKey)
	b.shows("search: kubectl-edit edited", "left as it is", "web: node-fetch edited", "corrected", ".data.host")
	b.hides("deployed main")
	b.tabTo("Changes")
	b.press(enterKey)
	b.shows("Today", "dev-two deployed", "froze the set", "paused Deployment", "INC-42")
	b.readsWell("changes")
	b.press("/dev-two")
	b.hides("froze the set")
	b.open(b.evaluate("location.href"))
	b.shows("dev-two deployed")
	b.hides("froze the set")

	var all string
	for _, query := range []string{"", "view=changes", "view=edits", "set=" + s.ns + "/cart", "set=" + s.ns + "/search", "set=" + s.ns + "/db", "set=" + s.ns + "/web"} {
		all += d.get("/?" + query)
	}

	// The file says the same, from the cluster alone.
	d.stop()
	b.shows("trueup does not answer")
	file := s.command("status", "-o", "html").exits(0).stdout.String()
	b.open("file://" + s.file("page.html", file))
	check(t, b.Call("/se/log", map[string]string{"type": "browser"}, nil)) // It has the requests that the daemon did not answer.
	b.shows("3 of 5 sets need attention", "Failed cart", "Speed up the cart", "CrashLoopBackOff", "Drifted", "Paused search", "kubectl-edit changed .spec.revisionHistoryLimit", "Frozen payments")
	b.hides("What is deployed")
	b.readsWell("file")
	b.press("/postgres")
	b.hides("Frozen payments")
	b.tabTo("db")
	b.press(enterKey)
	b.shows("What is deployed", "postgres:17.2", "Needed by cart")
	b.hides("need attention")
	for _, value := range []string{"h1dden", "pr1vate", "ed1ted", "31337", "private@"} {
		if strings.Contains(all+file, value) {
			t.Error("the page has ", value)
		}
	}
}

func TestPageIsSafeToShow(t *testing.T) {
	w := newWorld(t)
	g := w.git()
	key := must(age.GenerateX25519Identity())(t)
	const markup = `<img src=x onerror="document.title='run'"></q></script>`
	good := []string{configMap("c", "a: x"), w.encrypt(key, "d.yaml", running("sealed", "h1dden/image:1"), "--encrypted-regex=^image$")}
	g.commit(files{"c.yaml": good[0], "d.yaml": good[1]})
	g.sign("dev & co", markup+"\u202e")
	w.flags = append(w.flags, "--sops-age-key-file", w.file("key", key.String()))
	if text := w.daemon().get("/"); !strings.Contains(text, "404") {
		t.Fatal("the page is not off by default: ", text)
	}
	w.daemons[0].stop()
	w.start(binary, "--source", g.url, "--web").exits(2).says("--web needs --listen-addr")
	w.once("-o", "html").exits(2).says("--output")
	d := w.daemon("--web")
	w.edit("<b>tool", "ConfigMap/c", `{data: {a: z}}`)
	w.await("ConfigMap/c", "data a", "x")
	w.start(binary, "freeze", "$NS/app", "--reason", markup).exits(0)
	w.start(binary, "resume", "$NS/app").exits(0)
	w.awaitHistory("deploy correction freeze resume")
	d.pass()
	eventually(t, "the daemon has come to rest, and a view sends no request", func() bool {
		return len(w.requestsDuring(func() {
			time.Sleep(300 * time.Millisecond) // Views that follow at once share one look.
			d.get("/")
			d.get("/?view=changes")
			d.get("/?set=" + w.ns + "/app")
		})) == 0
	})

	w.podOf("Deployment/sealed", "sealed-1", appStatus("state: {waiting: {reason: ErrImagePull, message: pull access denied for h1dden/image}}"))
	w.edit("controller", "Deployment/sealed", `{status: {observedGeneration: 1, conditions: [{type: Progressing, status: 'False', reason: ProgressDeadlineExceeded}]}}`, "status")
	g.commit(files{"later.yaml": configMap(keyed("later", waveKey, "1"), "")})
	d.trigger()
	eventually(t, "the page has the cause", func() bool { return strings.Contains(d.get("/"), "pull access denied") })

	g.commit(files{"bad.yaml": service("bad", "type: Pr1vateType, ports: [{port: 77777}]")})
	g.sign("dev-two", "Add a Service")
	d.pass()
	target := must(url.Parse(d.url))(t)
	behindProxy := w.serve(http.StripPrefix("/trueup", httputil.NewSingleHostReverseProxy(target))).URL + "/trueup/"
	b := newBrowser(t)
	b.open(behindProxy + "?q=" + url.QueryEscape(`"><img src=x>`))
	b.shows("No set matches")
	b.open(behindProxy)
	b.tabTo("app")
	b.press(enterKey)
	b.shows("Failed", "dev-two's commit", "was refused", "Add a Service", "must be between 1 and 65535", "dev-two committed", "refused", "froze the set", markup, "<b>tool edited", "dev & co deployed", markup+`\u202e`)
	b.readsWell("markup")
	if found := b.evaluate(`document.querySelectorAll("img").length + " " + performance.getEntriesByType("resource").filter(r => r.name !== location.href).length`); found != "0 0" {
		t.Error("images and other resources: ", found)
	}
	for _, text := range []string{b.evaluate("document.documentElement.outerHTML"), w.command("status", "-o", "html").exits(0).output()} {
		if strings.Contains(text, "77777") || strings.Contains(text, "Pr1vate") || strings.Contains(text, "h1dden") || !strings.Contains(text, "65535") {
			t.Error(text)
		}
	}
	b.evaluate(`document.body.append(Object.assign(document.createElement("script"), {text: "document.title = 'run'"}))`)
	if b.evaluate("document.title") == "run" {
		t.Error("the policy lets any script run")
	}
	response, err := http.Post(d.url, "text/plain", nil)
	check(t, err)
	defer response.Body.Close()
	if response.StatusCode != http.StatusMethodNotAllowed {
		t.Error(response.Status)
	}
}

func TestPageServesTheSidecar(t *testing.T) {
	h := besideHelmCLI(newWorld(t), true)
	h.node()
	h.upgrade(running("web", "shop:1"), configMap("c", "a: x"))
	d := h.daemon("--web", "--enable-leader-election")
	d.awaitLog("pass ended")
	standby := h.daemon("--web", "--enable-leader-election")
	h.upgrade(running("web", "shop:2"), configMap("c", "a: x"))
	shows := func(query string, parts ...string) {
		t.Helper()
		eventually(t, fmt.Sprintf("the page has %q", parts), func() bool { return hasLine(strings.ReplaceAll(d.get("/?"+query), "\n", " "), parts...) })
	}
	shows("", "Nothing is wrong", "Helm release in "+h.ns, "shop.v2", "shop:2", "2 of 2 ready")
	h.edit("node-fetch", "ConfigMap/c", `{data: {a: z}}`)
	h.await("ConfigMap/c", "data a", "x")
	h.edit("operator", "ConfigMap/c", `{data: {a: z}}`)
	shows("set=Helm-release/"+h.ns+"/shop", "Drifted", "<b>operator</b> changed", "<b>node-fetch</b> edited", "<code>shop:1</code> → <code>shop:2</code>", "what the daemon has seen since")
	stop := repeat(20*time.Millisecond, func(int) { _ = h.tryEdit("node-fetch", "Deployment/web", `{metadata: {labels: {debug: "on"}}}`) })
	shows("q=fight", "Drifted", "another writer keeps changing it back")
	stop()
	shows("set=nonesuch", "No such set")
	if text := standby.get("/"); !strings.Contains(text, "This replica stands by") {
		t.Error(text)
	}
	eventually(t, "the file has the drift", func() bool {
		return hasLine(strings.ReplaceAll(h.start(binary, "status", "-n", "$NS", "-o", "html").exits(0).output(), "\n", " "), "shop needs attention", "<b>operator</b> changed")
	})
}

// The sets are made up, as deploying so many is the benchmark's job.
func TestPageWithNoSetAndWithAThousand(t *testing.T) {
	w := newWorld(t)
	b := newBrowser(t)
	b.open("file://" + w.file("empty.html", w.command("status", "-o", "html").exits(0).stdout.String()))
	b.shows("No sets yet")
	b.readsWell("empty")

	overview := page.Overview{Name: "prod", Time: time.Now()}
	for i := range 1000 {
		history := stored.InMemory()
		for n := range 30 {
			history.NoteDeploy(stored.Deploy{
				Revision: fmt.Sprintf("main@sha1:%040x", n), Time: overview.Time.Add(time.Duration(n-30)*24*time.Hour + time.Duration(i)*time.Second),
				Result: stored.Complete, Objects: map[string]int{"configured": 1},
			})
		}
		set := status.Running{Namespace: fmt.Sprint("team-", i/10), Name: fmt.Sprintf("app-%03d", i), Inventory: history}.Set(overview.Time)
		set.Waiting, set.Revision, set.Deployed, set.Objects, set.Ready = nil, set.Deploys[0].Revision, set.Deploys[0].Time, 4, 4
		if set.Images = []string{fmt.Sprintf("shop/app:1.%d.0", i)}; i == 777 {
			set.Failures = []string{"apps/app-777/app.yaml:12: invalid YAML"}
		}
		overview.Sets = append(overview.Sets, set)
	}
	address := w.serve(page.Handler(func() (page.Overview, bool) { return overview, true })).URL
	b.open(address)
	b.shows("1 of 1000 sets needs attention", "app-777", "invalid YAML", "app-000", "app-999")
	b.readsWell("thousand")
	t.Logf("the browser had the page after %s ms", b.evaluate(`Math.round(performance.getEntriesByType("navigation")[0].duration)`))
	b.press("/1.512")
	b.hides("app-000")
	b.shows("app-512")
	b.open(address + "?view=changes")
	b.shows("Yesterday", "29800 older")
	b.open(address + "?view=changes&q=app-512")
	b.shows("app-512")
	b.hides("older")
}
