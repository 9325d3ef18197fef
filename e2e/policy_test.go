package e2e

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
	"github.com/trueup-gitops/trueup/reconcile"
)

func TestReportPolicy(t *testing.T) {
	w := newWorld(t)
	w.flags = append(w.flags, "--drift=report")
	strict := configMap("strict, annotations: {trueup.gitops/drift: correct}", "a: x")
	w.deploy(configMap("c", "a: x"), configMap("deleted", ""), strict)
	w.edit("node-fetch", "ConfigMap/c", `{data: {a: edited}, metadata: {annotations: {trueup.gitops/drift: correct}}}`)
	w.edit("node-fetch", "ConfigMap/strict", `{data: {a: edited}}`)
	w.remove("ConfigMap/deleted")
	for range 2 {
		r := w.once().exits(1)
		r.did(reconcile.Drifted, "ConfigMap/c")
		r.did(reconcile.Drifted, "ConfigMap/deleted")
	}
	w.once("--exit-code=false").exits(0)
	w.expect("ConfigMap/c", "data a", "edited")
	w.expect("ConfigMap/strict", "data a", "x")
	w.awaitEvent("c", "Warning DriftDetected", "reported, not corrected")

	w.manifests(configMap("c", "a: deployed"), strict)
	if entry := w.converge().did(reconcile.Configured, "ConfigMap/c"); entry.Cause != reconcile.CauseSource {
		t.Fatalf("%+v", entry)
	}
}

func TestIgnoredFields(t *testing.T) {
	w := newWorld(t)
	w.flags = append(w.flags, w.rules(`ignore:
- {match: {kind: Deploy*}, paths: [.spec.replicas, '.spec.template.spec.containers[*].resources', /metadata/annotations/example.com~1note]}
- managers: [vpa-*]`))
	source := func(replicas, image string) string {
		return deployment("web", "replicas: "+replicas+",", "image: "+image+", args: [a], resources: {limits: {cpu: 1, memory: 1Gi}},")
	}
	w.deploy(source("2", "one"))
	w.expect("Deployment/web", "spec replicas", "2")

	w.manifests(source("3", "two"))
	if entry := w.converge().did(reconcile.Configured, "Deployment/web"); !slices.Equal(entry.Ignored, []string{".spec.replicas"}) {
		t.Fatalf("%+v", entry)
	}
	w.expect("Deployment/web", "spec replicas", "2")

	w.edit("kubectl-edit", "Deployment/web", `[{op: replace, path: /spec/replicas, value: 5}, {op: add, path: /metadata/annotations, value: {example.com/note: x}},
	  {op: replace, path: /spec/template/spec/containers/0/resources/limits/cpu, value: 4}]`)
	w.apply("vpa-updater", manifest("Deployment", "web", "spec: {template: {spec: {containers: [{name: app, args: [b]}]}}}"))
	w.converge().did(reconcile.Unchanged, "Deployment/web")

	w.edit("node-fetch", "Deployment/web", `{spec: {minReadySeconds: 5}}`)
	w.expectFields(w.converge().did(reconcile.Configured, "Deployment/web"), "remove .spec.minReadySeconds node-fetch")
	w.expect("Deployment/web", "spec replicas", "5")
	w.expect("Deployment/web", container+"resources limits", `{"cpu":"4","memory":"1Gi"}`)
	w.expect("Deployment/web", container+"args 0", "b")
}

func TestAfterCountsFromFirstDetection(t *testing.T) {
	w := newWorld(t)
	rule := func(after string) string {
		return w.rules(`rules: [{match: {manager: "kubectl*"}, action: correct, after: ` + after + `}]`)
	}
	w.manifests(configMap("c", "a: x"), configMap("other", "a: x"))
	d := w.daemon(rule("1h"))
	w.edit("kubectl-edit", "ConfigMap/c", `{data: {a: edited}}`)
	reason := d.awaitAction(reconcile.Drifted, "ConfigMap/c").Reason
	w.edit("node-fetch", "ConfigMap/other", `{data: {a: edited}}`)
	w.await("ConfigMap/other", "data a", "x")
	w.stays("ConfigMap/c", "data a", "edited")
	w.quiet()
	d.kill()

	w.edit("kubectl-edit", "ConfigMap/c", `{data: {b: again}}`)
	if again := w.once(rule("1h")).exits(1).did(reconcile.Drifted, "ConfigMap/c").Reason; again != reason {
		t.Fatalf("it was %q, and now is %q", reason, again)
	}
	w.daemon(rule("6s"))
	w.await("ConfigMap/c", "data", `{"a":"x"}`)
}

func TestRulesAreReloaded(t *testing.T) {
	w := newWorld(t)
	w.manifests(configMap("c", "a: x"))
	w.refuses([]string{w.rules("rules:\n- action: report\n  mtach: {}")}, "rules.yaml:5", "mtach")
	d := w.daemon(w.rules("rules: [{action: report}]"))
	w.rules("rules: [{action: explode}]")
	d.awaitLog("the old ones stay", "rules.yaml:3")
	w.edit("node-fetch", "ConfigMap/c", `{data: {a: edited}}`)
	d.awaitAction(reconcile.Drifted, "ConfigMap/c")
	w.rules("rules: []")
	w.await("ConfigMap/c", "data a", "x")
}

func TestDecider(t *testing.T) {
	w := newWorld(t)
	var answer, asked atomic.Value
	decider := httptest.NewServer(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		question, _ := io.ReadAll(in.Body)
		asked.Store(string(question))
		if answer.Load() == "hang" {
			<-in.Context().Done()
		}
		_, _ = fmt.Fprint(out, answer.Load())
	}))
	defer decider.Close()
	w.flags = append(w.flags, "--drift-decider", decider.URL)
	w.deploy(configMap("c", "a: x"))
	w.edit("node-fetch", "ConfigMap/c", `{data: {a: edited-value}}`)
	for _, c := range []struct {
		answer string
		status int
		says   string
	}{
		{`{"result": {"action": "report", "reason": "change freeze"}}`, 1, "change freeze"},
		{`{"result": {"action": "correct", "after": "1h"}}`, 1, "to be corrected at"},
		{`{}`, 1, "reported, not corrected"},
		{`{"result": {"action": "delete"}}`, 2, "neither correct nor report"},
		{`<html>`, 2, "drift decider"},
		{`hang`, 2, "drift decider"},
	} {
		answer.Store(c.answer)
		w.once("--drift=report").exits(c.status).says(c.says)
		w.expect("ConfigMap/c", "data a", "edited-value")
	}
	if question := fmt.Sprint(asked.Load()); !hasLine(question, `{"input":{`, `"name":"c"`, `"path":".data.a"`, `"manager":"node-fetch"`) || strings.Contains(question, "edited-value") {
		t.Fatal(question)
	}

	answer.Store(`<html>`)
	d := w.daemon("--drift=report")
	d.awaitAction(reconcile.Failed, "ConfigMap/c")
	answer.Store(`{"result": {"action": "correct"}}`)
	w.await("ConfigMap/c", "data a", "x")
}

func TestCustomPolicyAndSource(t *testing.T) {
	w := newWorld(t)
	example := must(rig.Build(w.home, "embed", "./examples/embed"))(t)
	w.start(example, "hello").exits(0).says("created")
	w.edit("on-call", "ConfigMap/greeting", `{data: {text: edited}}`)
	w.start(example, "hello").exits(0).says("drifted", "on-call changed .data.text")
	w.edit("somebody", "ConfigMap/greeting", `{data: {text: again}}`)
	w.start(example, "hello").exits(0).says("configured")
	w.expect("ConfigMap/greeting", "data text", "hello")
}

const (
	pauseKey  = "trueup.gitops/pause"
	pausePath = "metadata annotations " + pauseKey
)

// pause annotates an object, and returns the time to which trueup rewrites that.
func (w *world) pause(address, value string) (until time.Time) {
	w.Helper()
	w.annotate(address, pauseKey, "'"+value+"'")
	eventually(w.T, "the pause is rewritten", func() bool {
		text := w.value(address, pausePath)
		until, _ = time.Parse(time.RFC3339, text)
		return text != value && !until.IsZero()
	})
	return until
}

func TestPauseLetsAFixStandAndEndsByItself(t *testing.T) {
	w := newWorld(t)
	w.manifests(configMap("c", "a: x"))
	d := w.daemon("--max-pause=2h")
	w.annotate("ConfigMap/c", pauseKey+"-reason", "incident 7")
	until := w.pause("ConfigMap/c", "2999-01-01T00:00:00Z")
	if left := time.Until(until); left > 2*time.Hour || left < time.Hour {
		t.Fatalf("paused for %s", left)
	}
	w.edit("kubectl-edit", "ConfigMap/c", `{data: {a: fix}}`)
	w.awaitEvent("c", "Paused", "incident 7")
	d.awaitAction(reconcile.Paused, "ConfigMap/c")
	d.kill()

	w.once("--max-pause=2h").exits(1).says("incident 7").did(reconcile.Paused, "ConfigMap/c")
	w.daemon("--max-pause=2h")
	w.stays("ConfigMap/c", pausePath, until.Format(time.RFC3339))
	w.expect("ConfigMap/c", "data a", "fix")

	w.annotate("ConfigMap/c", pauseKey, "2s")
	w.await("ConfigMap/c", "data a", "x")
	w.expect("ConfigMap/c", "metadata annotations", absent)
}

func TestPauseHoldsBackDeploymentPruningAndRecreation(t *testing.T) {
	w := newWorld(t)
	w.manifests(configMap("changed", "a: one"), configMap("dropped", ""), configMap("deleted", ""), configMap("still-used", ""))
	d := w.daemon()
	for _, name := range []string{"changed", "dropped", "deleted"} {
		w.pause("ConfigMap/"+name, "1h")
	}
	w.remove("ConfigMap/deleted")
	d.awaitAction(reconcile.Paused, "ConfigMap/deleted")
	d.stop()

	w.manifests(configMap("changed", "a: two"), configMap("deleted", ""))
	d = w.daemon()
	for _, name := range []string{"changed", "dropped", "deleted", "still-used"} {
		d.awaitAction(reconcile.Paused, "ConfigMap/"+name)
	}
	w.expect("ConfigMap/changed", "data a", "one")

	w.annotate("ConfigMap/changed", pauseKey, "2s")
	w.await("ConfigMap/changed", "data a", "two")
	w.awaitGone("ConfigMap/still-used")
	w.expect("ConfigMap/dropped", "kind", "ConfigMap")
	w.annotate("ConfigMap/dropped", pauseKey, "null")
	w.awaitGone("ConfigMap/dropped")
	w.expectGone("ConfigMap/deleted")
	d.stop()
	w.converge("--max-pause=0").did(reconcile.Created, "ConfigMap/deleted")
}

func TestWholeSetCanBePaused(t *testing.T) {
	w := newWorld(t)
	w.manifests(configMap("c", "a: x"))
	d := w.daemon()
	w.pause(inventory, "1h")
	w.edit("node-fetch", "ConfigMap/c", `{data: {a: fix}}`)
	w.manifests(configMap("c", "a: x"), configMap("new", ""))
	d.pass()
	d.awaitAction(reconcile.Paused, "ConfigMap/c")
	d.awaitAction(reconcile.Paused, "ConfigMap/new")
	w.expectGone("ConfigMap/new")

	w.annotate(inventory, pauseKey, "2s")
	w.await("ConfigMap/c", "data a", "x")
	w.await("ConfigMap/new", "kind", "ConfigMap")
	w.await(inventory, pausePath, absent)
}

func TestUnreadablePauseSaysHowToWriteIt(t *testing.T) {
	w := newWorld(t)
	w.manifests(configMap("c", "a: x"))
	w.daemon()
	w.annotate("ConfigMap/c", pauseKey, "half an hour")
	w.awaitEvent("c", "Warning InvalidPause", "half an hour", "30m")
	w.edit("node-fetch", "ConfigMap/c", `{data: {a: edited}}`)
	w.await("ConfigMap/c", "data a", "x")
}

func TestUnreadableValueDoesNotEndARunningPause(t *testing.T) {
	w := newWorld(t)
	w.manifests(configMap("c", "a: x"))
	w.daemon()
	for _, address := range []string{"ConfigMap/c", inventory} {
		w.pause(address, "1h")
		until := w.value(address, pausePath)
		w.edit("node-fetch", "ConfigMap/c", `{data: {a: fix}}`)
		w.annotate(address, pauseKey, "1d")
		w.awaitEvent(w.get(address).GetName(), "Warning InvalidPause", `"1d"`, "paused until "+until)
		w.await(address, pausePath, until)
		w.stays("ConfigMap/c", "data a", "fix")
		w.annotate(address, pauseKey, "null")
		w.await("ConfigMap/c", "data a", "x")
	}
	w.awaitEvent("c", "PauseEnded", "was removed")
}

func TestPauseExcusesACollisionButNoInvalidManifest(t *testing.T) {
	w := newWorld(t)
	w.deploy(deployment("web", "", httpProbe), configMap("c", "a: one"))
	w.annotate("Deployment/web", pauseKey, "1h")
	w.edit("somebody", "Deployment/web", swapProbe)
	for why, spec := range map[string]string{"not declared in schema": "replica: 2,", "greater than or equal to 0": "replicas: -1,"} {
		w.manifests(deployment("web", spec, httpProbe), configMap("c", "a: two"))
		w.refuses(nil, why).did(reconcile.Failed, "Deployment/web")
	}
	w.manifests(deployment("web", "replicas: 2,", httpProbe), configMap("c", "a: two"))
	w.once().exits(1).says("will fail when the pause ends", "--override-manager=somebody").did(reconcile.Paused, "Deployment/web")
	w.expect("ConfigMap/c", "data a", "two")
}

func TestFixThatADeploymentOverwritesIsInTheLog(t *testing.T) {
	w := newWorld(t)
	w.deploy(configMap("c", "a: x, b: one"))
	w.edit("kubectl-edit", "ConfigMap/c", `{data: {a: fix}}`)
	w.manifests(configMap("c", "a: x, b: two"))
	w.daemon().awaitLog("edit overwritten by a deployment", `"restorePatch":[{"value":"fix","op":"replace","path":"/data/a"}]`)
}

func TestFightBacksOffAndRecovers(t *testing.T) {
	for name, field := range map[string]string{"changed field": "a", "added field": "added"} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			w.manifests(configMap("c", "a: x"), configMap("calm", "a: x"))
			d := w.daemon()
			// Bounded by the clock, not by a count, as a slow machine must not give the daemon more time to write.
			writes := w.writesDuring(func() {
				for n, end := 0, time.Now().Add(10*time.Second); time.Now().Before(end); n++ {
					w.edit("node-fetch", "ConfigMap/c", fmt.Sprintf(`{data: {%s: v%d}}`, field, n))
					time.Sleep(90 * time.Millisecond)
				}
			})
			if writes = slices.DeleteFunc(writes, func(r rig.Request) bool { return r.ObjectRef.Resource != "configmaps" }); len(writes) > 15 {
				t.Fatalf("%d writes", len(writes))
			}
			t.Logf("%d writes to the object", len(writes))
			d.awaitLog("fight", "node-fetch", ".data."+field)
			w.awaitEvent("c", "Warning DriftFight", "fight", "node-fetch", ".data."+field)
			if d.metric("trueup_fights") != 1 {
				t.Fatal("the fight is not counted")
			}
			w.edit("node-fetch", "ConfigMap/calm", `{data: {a: edited}}`)
			w.await("ConfigMap/calm", "data a", "x")
			w.await("ConfigMap/c", "data", `{"a":"x"}`)
			eventually(t, "the fight has ended", func() bool { return d.metric("trueup_fights") == 0 })
		})
	}
}

func TestFightEndsWhenItsObjectLeavesTheSource(t *testing.T) {
	w := newWorld(t)
	w.manifests(configMap("c", "a: x"), configMap("calm", ""))
	d := w.daemon()
	stop := repeat(50*time.Millisecond, func(n int) {
		_ = w.tryEdit("node-fetch", "ConfigMap/c", fmt.Sprintf(`{data: {a: v%d}}`, n)) // The object goes meanwhile.
	})
	defer stop()
	eventually(t, "there is a fight", func() bool { return d.metric("trueup_fights") == 1 })
	w.manifests(configMap("calm", ""))
	d.pass()
	w.awaitGone("ConfigMap/c")
	eventually(t, "the fight has ended", func() bool { return d.metric("trueup_fights") == 0 })
}

func TestEditThatWasTakenBackDoesNotShortenTheNextDelay(t *testing.T) {
	w := newWorld(t)
	w.flags = append(w.flags, "--drift=report", w.rules(`rules: [{match: {manager: "kubectl*"}, action: correct, after: 1h}]`))
	w.deploy(configMap("c", "a: x"))
	due := func() string {
		w.edit("kubectl-edit", "ConfigMap/c", `{data: {a: edited}}`)
		return w.once().exits(1).did(reconcile.Drifted, "ConfigMap/c").Reason
	}
	first := due()
	w.edit("kubectl-edit", "ConfigMap/c", `{data: {a: x}}`)
	w.once().exits(0)
	time.Sleep(time.Second) // The reason has whole seconds.
	if due() == first {
		t.Fatal("the delay still counts from the first edit")
	}
}

func TestSetsPauseIsWrittenOutThoughItsCarrierChanges(t *testing.T) {
	w := newWorld(t)
	w.deploy(configMap("c", "a: x"))
	w.annotate(inventory, pauseKey, "1h")
	var overtake sync.Once
	w.proxy(func(_ http.ResponseWriter, in *http.Request) bool {
		if in.URL.Query().Get("fieldManager") == "trueup-pause" {
			overtake.Do(func() { w.annotate(inventory, "note", "x") })
		}
		return false
	})
	w.once().exits(0)
	must(time.Parse(time.RFC3339, w.value(inventory, pausePath)))(t)
}
