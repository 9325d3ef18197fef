package e2e

import (
	"slices"
	"strings"
	"testing"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
)

func TestStatusListsWhatADaemonGuards(t *testing.T) {
	h := besideHelmCLI(newWorld(t), true)
	h.upgrade(configMap("c", "a: first-value"), configMap("held", "a: x"), configMap("edited", "a: x"))
	must(h.helm("install", "failed", h.chartDir(h.chart(configMap("other", "")))))(t)
	if _, err := h.helm("upgrade", "failed", h.chartDir(h.chart(service("bad", "ports: []")))); err == nil {
		t.Fatal("the upgrade is meant to fail")
	}
	h.flags = append(h.flags, "--name=guard", "--enable-leader-election")
	const record = "ConfigMap/trueup-status-guard"
	d := h.daemon()
	status := func(args ...string) string {
		return h.start(binary, append([]string{"status", "-n", "$NS"}, args...)...).exits(0).output()
	}
	if text := status(); !hasLine(text, "helm/"+h.ns+"/shop", "shop.v1", " guarded") || !hasLine(text, "/failed", "unguarded: Helm has left version 2 failed") {
		t.Fatal(text)
	}

	written := h.value(record, "metadata resourceVersion")
	h.edit("node-fetch", "ConfigMap/edited", `{data: {a: z}}`)
	h.await("ConfigMap/edited", "data a", "x")
	h.stays(record, "metadata resourceVersion", written)
	d.stop()
	if text := status(); !hasLine(text, "/shop", "not running") {
		t.Fatal(text)
	}
	h.daemon()
	h.stays(record, "metadata resourceVersion", written)

	h.edit("operator", "ConfigMap/c", `{data: {a: second-value}}`)
	h.annotate("ConfigMap/held", pauseKey, "1h")
	h.edit("node-fetch", "ConfigMap/held", `{data: {a: hotfix}}`)
	eventually(t, "the status has the drift and the pause", func() bool {
		text := status("shop")
		return hasLine(text, "/c drifted: .data.a by operator") && hasLine(text, "/held paused") && hasLine(text, "configmap/held", "until") && !strings.Contains(text, "/failed")
	})
	if stored := h.value(record, "data"); strings.Contains(stored, "-value") || strings.Contains(stored, "hotfix") || len(stored) > 1000 {
		t.Fatal(stored)
	}
}

func TestStatusFollowsAnUpgradeAtOnce(t *testing.T) {
	h := besideHelmCLI(newWorld(t), true)
	h.upgrade(configMap("c", "a: x"))
	h.daemon()
	h.upgrade(configMap("c", "a: z"))
	eventually(t, "the status has the new version", func() bool {
		return hasLine(h.start(binary, "status", "helm/$NS/shop").exits(0).output(), "shop.v2", " guarded")
	})
}

func TestStatusThatCannotBeStoredStopsNothing(t *testing.T) {
	h := besideHelmCLI(newWorld(t), true)
	h.upgrade(configMap("c", "a: x"))
	d := h.daemon("--namespace=absent")
	d.awaitLog("warn", "trueup status will not show")
	h.edit("node-fetch", "ConfigMap/c", `{data: {a: edited}}`)
	h.await("ConfigMap/c", "data a", "x")
	h.awaitEvent("c", "DriftCorrected")
	d.pass()
	if requests := h.requestsDuring(func() { h.stays("ConfigMap/c", "data a", "x") }); slices.ContainsFunc(requests, rig.Request.IsWrite) {
		t.Fatal(requests)
	}
}
