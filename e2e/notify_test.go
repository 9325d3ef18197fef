package e2e

import (
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"testing"
)

// receiver collects the text of each notification, on one line.
func (w *world) receiver() (url string, received *lockedBuffer) {
	received = &lockedBuffer{}
	return w.serve(http.HandlerFunc(func(_ http.ResponseWriter, in *http.Request) {
		var message struct{ Text string }
		if err := json.NewDecoder(in.Body).Decode(&message); err != nil {
			w.Error(err)
		}
		_, _ = fmt.Fprintln(received, strings.ReplaceAll(message.Text, "\n", " | "))
	})).URL + "/services/t0ken-in-the-path", received
}

func TestTeamIsTold(t *testing.T) {
	w := newWorld(t)
	url, received := w.receiver()
	told := func(parts ...string) {
		t.Helper()
		eventually(t, fmt.Sprintf("a notification has %q", parts), func() bool { return hasLine(received.String(), parts...) })
	}
	w.flags = append(w.flags, "--notify-url-file", w.file("url", "\ufeff"+url+"\r\n"))
	documents := append(numbered(40, func(name string) string { return configMap(name, "a: x") }), running("web", "1"))
	w.manifests(documents...)
	w.once("--dry-run").exits(1)
	if received.String() != "" {
		t.Fatal("a dry run sent ", received)
	}
	w.once().exits(0)
	told("app: deployed sha256:", "41 created")
	w.awaitEvent("trueup-inventory-app", "Normal Deployed", "41 created")

	for i := range 40 {
		w.edit("node-fetch", fmt.Sprint("ConfigMap/n", i), `{data: {a: h1dden}}`)
	}
	w.once().exits(0)
	told("drift corrected: .data.a by node-fetch", "and 28 more")

	w.setAvailable(w.get("Deployment/web"), 1)
	d := w.daemon()
	w.edit("kubectl-annotate", "ConfigMap/n0", `{metadata: {annotations: {trueup.gitops/pause: 1h, trueup.gitops/pause-reason: "<!channel> & co"}}}`)
	told("n0: paused until", "&lt;!channel&gt; &amp; co")

	w.manifests(append(documents, service("bad", "type: h1dden"))...)
	d.pass()
	d.pass()
	told("app: refused sha256:", "Service/"+w.ns+"/bad")
	w.awaitEvent("trueup-inventory-app", "Warning RevisionRefused")
	refused := w.once("--dry-run").exits(2).report().Revision
	told("refused " + refused)
	w.command("status").exits(0).says("refused " + refused)
	w.manifests(documents...)
	d.pass()
	told("the errors have ended")
	if text := received.String(); strings.Contains(text, "h1dden") || strings.Count(text, "refused") != 1 || strings.Contains(d.output(), "t0ken") {
		t.Fatal(text, d.output())
	}
}

func TestDeadReceiverHoldsUpNothing(t *testing.T) {
	w := newWorld(t)
	hanging := w.serve(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { <-t.Context().Done() })).URL
	w.manifests(configMap("c", "a: x"))
	w.once("--notify-url=http://127.0.0.1:1/t0ken").exits(0).says("cannot deliver a notification").neverSays("t0ken")
	w.refuses([]string{"--notify-url=hooks.example.com/t0ken"}, "must be an http").neverSays("t0ken")
	d := w.daemon("--notify-url", hanging+"/t0ken")
	for range 3 {
		w.edit("node-fetch", "ConfigMap/c", `{data: {a: edited}}`)
		w.await("ConfigMap/c", "data a", "x")
	}
	d.stop()
	d.neverSays("t0ken")
}

func TestDashboardsQueriesParseAndUseMetricsThatExist(t *testing.T) {
	w := newWorld(t)
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	text := must(os.ReadFile("../deploy/monitoring/dashboard.json"))(t)
	check(t, json.Unmarshal(text, &dashboard))
	rules := "groups:\n- name: dashboard\n  rules:\n"
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			rules += fmt.Sprintf("  - {record: query, expr: %q}\n", strings.ReplaceAll(target.Expr, "$__rate_interval", "5m"))
		}
	}
	if out := tool(t, ".", nil, "promtool", "check", "rules", "--lint=none", w.file("rules.yaml", rules)); len(dashboard.Panels) == 0 || !strings.Contains(out, "SUCCESS") {
		t.Fatal(out)
	}
	w.manifests(configMap("c", "a: x"))
	d := w.daemon()
	w.edit("node-fetch", "ConfigMap/c", `{data: {a: edited}}`)
	d.awaitLog("drift corrected")
	served := d.get("/metrics")
	for _, name := range regexp.MustCompile(`trueup_\w+`).FindAllString(string(text), -1) {
		if !regexp.MustCompile(`(?m)^` + name + `[{ ]`).MatchString(served) {
			t.Errorf("there is no metric %s", name)
		}
	}
}
