package e2e

import (
	"net/http"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/trueup-gitops/trueup/reconcile"
)

const givenPassword = "g1ven-pa55word"

func TestPasswordThatAHookNoLongerHasStaysHidden(t *testing.T) {
	w := newWorld(t)
	w.node()
	w.flags = append(w.flags, "--set=password="+givenPassword)
	revision := func(source string) {
		hook := job(keyed("migrate", helmHook, "post-install,post-upgrade"), "", "1")
		w.template(strings.Replace(hook, "name: app,", "name: app, env: [{name: P, "+source+"}],", 1), running("web", "{{ .Values.image }}"))
	}
	revision("value: '{{ .Values.password }}'")
	w.once("--set=image=1").exits(0).neverSays(givenPassword)
	revision("valueFrom: {secretKeyRef: {name: login, key: password}}")
	// The first run ends before the hook's turn.
	w.once("--set=image="+hangingImage, "--wait", "--timeout=3s").exits(2).neverSays(givenPassword)
	w.once("--set=image=2").exits(0).neverSays(givenPassword).did(reconcile.Recreated, "Job/migrate")
}

func TestSecretStaysHiddenAfterAKillJustAfterItsWrite(t *testing.T) {
	w := newWorld(t)
	w.flags = append(w.flags, "--set=password="+givenPassword)
	w.template(configMap("c", ""))
	w.once().exits(0)
	var victim atomic.Pointer[run]
	var armed atomic.Bool
	w.proxy(func(_ http.ResponseWriter, in *http.Request) bool {
		if armed.Load() && isWrite(in) && strings.Contains(in.URL.Path, "/deployments/") {
			eventually(t, "the run is known", func() bool { return victim.Load() != nil })
			victim.Load().kill()
			return true
		}
		return false
	})
	armed.Store(true)
	w.template(configMap("c", ""), configMap("dsn", "url: 'db://{{ .Values.password }}'"), running("web", "1"))
	victim.Store(w.rollOut())
	victim.Load().status()
	armed.Store(false)
	w.template(configMap("c", ""))
	w.converge().neverSays(givenPassword).did(reconcile.Deleted, "ConfigMap/dsn")
}

func TestSecretInALabelOrAKeyIsHidden(t *testing.T) {
	w := newWorld(t)
	w.flags = append(w.flags, "--set=password="+givenPassword)
	forms := []string{givenPassword, strings.ToUpper(givenPassword), encoded("app:" + givenPassword)[:20]}
	w.template(secret("labelled, labels: {hint: '{{ .Values.password }}'}", "a: x"), configMap("keyed", "'{{ .Values.password | upper }}': x"),
		secret("keyed", "'{{ .Values.password }}': x"), secret("open, labels: {team: visible-team}", "visible-key: '{{ .Values.password }}'"),
		configMap("dated", `a: '{{ printf "app:%s" .Values.password | b64enc }} {{ now }}'`))
	for _, format := range []string{"text", "markdown"} {
		w.once("--dry-run", "--output="+format).exits(1).neverSays(forms...)
	}
	w.converge().says("visible-team", "visible-key").neverSays(forms...)
	w.template(secret("labelled", "a: x"), configMap("keyed", "a: x"))
	w.converge().neverSays(forms...)
}

func TestSecretThatTheServerRefusesOrTheChartGeneratesIsHidden(t *testing.T) {
	w := newWorld(t)
	const invalid = "g1ven pa55word!"
	for _, document := range []string{configMap("c, labels: {a: '{{ .Values.password }}'}", ""), configMap("c", "'{{ .Values.password }}': x")} {
		w.template(document)
		w.refuses([]string{"--set=password=" + invalid}, "Invalid value").neverSays(invalid)
	}
	w.template(deployment("web", "", "env: [{name: DB_PASSWORD, value: '{{ randAlphaNum 16 }}'}],"))
	w.converge()
	password := w.value("Deployment/web", container+"env 0 value")
	w.once("--regenerate=Deployment/web").exits(0).neverSays(password).did(reconcile.Configured, "Deployment/web")
}
