package e2e

import (
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
)

const (
	shopRelease = "HelmRelease/shop"
	// firstRecord is the record of the release's installation.
	firstRecord  = "Secret/sh.helm.release.v1.shop.v1"
	helmHoldPath = "metadata annotations helm.toolkit.fluxcd.io/driftDetection"
)

// helmWorld is a world with the Helm release shop, which trueup guards.
type helmWorld struct {
	*world
	// manager is whom Helm writes as.
	manager string
	// spec has more fields of the HelmRelease's spec, with a trailing comma.
	spec string
	// deployChart installs or upgrades. A failed upgrade is rolled back.
	deployChart  func(chart files) error
	chartVersion int
}

// besideHelm runs a scenario beside the Helm CLI in both apply modes, and then as besideHelmController does.
func besideHelm(t *testing.T, scenario func(*helmWorld)) {
	t.Helper()
	t.Run("server-side CLI", func(t *testing.T) { scenario(besideHelmCLI(newWorld(t), true)) })
	t.Run("client-side CLI", func(t *testing.T) { scenario(besideHelmCLI(newWorld(t), false)) })
	besideHelmController(t, scenario)
}

// besideHelmController runs a scenario beside a stand-in, and beside helm-controller itself if that is on PATH.
func besideHelmController(t *testing.T, scenario func(*helmWorld)) {
	t.Helper()
	t.Parallel()
	t.Run("stand-in", func(t *testing.T) { scenario(besideHelmStandIn(besideStandIn(t).world)) })
	if hasRealHelmController() {
		t.Run("real", func(t *testing.T) { scenario(besideRealHelmController(t)) })
	}
}

func hasRealHelmController() bool {
	_, err := exec.LookPath("helm-controller")
	return err == nil && hasRealFlux()
}

func besideHelmCLI(w *world, serverSide bool) *helmWorld {
	h := &helmWorld{world: w, manager: "helm"}
	w.flags = []string{"--helm-release=$NS/*", "--override-manager=node-fetch"}
	h.deployChart = func(chart files) error { return h.upgradeOrRollBack(chart, serverSide) }
	return h
}

func (h *helmWorld) helm(args ...string) (string, error) {
	h.Helper()
	config := filepath.Join(h.home, "helm.kubeconfig")
	check(h.T, rig.WriteKubeconfig(config, h.plane.Admin, h.ns))
	command := exec.Command(program(h.T, "helm"), args...)
	command.Args[0] = h.manager // Helm writes under the name of its program.
	command.Env = []string{"KUBECONFIG=" + config, "HOME=" + filepath.Join(h.home, "helm-home")}
	return rig.Run(command)
}

func (h *helmWorld) chartDir(chart files) string {
	dir := h.TempDir()
	check(h.T, rig.WriteFiles(dir, chart))
	return dir
}

func (h *helmWorld) upgradeOrRollBack(chart files, serverSide bool) error {
	mode := []string{fmt.Sprint("--server-side=", serverSide), fmt.Sprint("--force-conflicts=", serverSide), "--history-max=5"}
	good := h.newestRecord()
	_, failure := h.helm(slices.Concat([]string{"upgrade", "--install", "shop", h.chartDir(chart)}, mode)...)
	if failure != nil && good > 0 {
		eventually(h.T, "the release is rolled back", func() bool {
			_, err := h.helm(slices.Concat([]string{"rollback", "shop", strconv.Itoa(good)}, mode)...)
			return err == nil
		})
	}
	return failure
}

func (h *helmWorld) newestRecord() (newest int) {
	for _, u := range h.list("Secret") {
		number, _ := strconv.Atoi(u.GetLabels()["version"])
		newest = max(newest, number)
	}
	return newest
}

func (h *helmWorld) helmRelease() string {
	return manifest("HelmRelease", "shop", `spec: {`+h.spec+` interval: 1h,
  chart: {spec: {chart: ., sourceRef: {kind: GitRepository, name: shop}}},
  install: {disableWait: true}, rollback: {disableWait: true}, uninstall: {disableWait: true},
  upgrade: {disableWait: true, remediation: {remediateLastFailure: true}}}`)
}

// besideHelmStandIn has the CLI deploy, and writes the HelmRelease's status in helm-controller's order.
func besideHelmStandIn(w *world) *helmWorld {
	h := &helmWorld{world: w, manager: "helm"}
	w.flags = []string{"--flux-helmrelease=$NS/shop", "--override-manager=node-fetch"}
	status := func(fields string) { w.edit("helm-controller", shopRelease, "{status: {"+fields+"}}", "status") }
	h.deployChart = func(chart files) error {
		if w.get(shopRelease) == nil {
			w.create("test", h.helmRelease())
		}
		status(conditions(1, "Ready", "Unknown", "Progressing", "Reconciling", "True", "Progressing"))
		failure := h.upgradeOrRollBack(chart, true)
		if failure != nil {
			status(conditions(1, "Ready", "False", "RollbackSucceeded", "Stalled", "True", "RetriesExceeded"))
		} else {
			status(conditions(1, "Ready", "True", "UpgradeSucceeded"))
		}
		status(h.history())
		return failure
	}
	return h
}

// history returns the fields of a HelmRelease's status that name the newest record.
func (h *helmWorld) history() string {
	return fmt.Sprintf(`storageNamespace: $NS, history: [{name: shop, namespace: $NS, version: %d, status: deployed, chartName: shop, chartVersion: "1",
  configDigest: x, digest: x, firstDeployed: "2020-01-01T00:00:00Z", lastDeployed: "2020-01-01T00:00:00Z"}]`, h.newestRecord())
}

var realHelmOnce sync.Once

func startRealHelmController(t *testing.T) {
	t.Helper()
	realHelmOnce.Do(func() {
		startController(t, realFlux, "helm-controller", "--requeue-dependency=200ms", "--concurrent=20")
	})
}

func besideRealHelmController(t *testing.T) *helmWorld {
	t.Helper()
	f := besideRealFlux(t)
	startRealHelmController(t)
	h := &helmWorld{world: f.world, manager: "helm-controller"}
	h.flags = []string{"--flux-helmrelease=$NS/shop", "--override-manager=node-fetch"}
	h.Cleanup(func() {
		if h.Failed() {
			h.Log(h.value(shopRelease, "status"))
		}
	})
	h.deployChart = func(chart files) error {
		before := h.newestRecord()
		f.publishFiles(chart)
		if h.get(shopRelease) == nil {
			h.create("test", h.helmRelease())
		}
		return h.awaitHelmController(before)
	}
	return h
}

func (h *helmWorld) awaitHelmController(before int) error {
	var said string
	eventually(h.T, "helm-controller has finished", func() bool {
		release := h.get(shopRelease).Object
		newest := h.newestRecord()
		said = textAt(release, "status conditions")
		recorded := newest > before && strings.Contains(textAt(release, "status history"), fmt.Sprintf(`"version":%d}`, newest))
		return recorded && !strings.Contains(said, `"type":"Reconciling"`)
	})
	if strings.Contains(said, `"type":"Stalled"`) {
		return errors.New(said)
	}
	return nil
}

// chart returns the next version of a chart with these documents.
func (h *helmWorld) chart(documents ...string) files {
	h.chartVersion++
	return files{
		"Chart.yaml":         fmt.Sprintf("{apiVersion: v2, name: shop, version: 0.0.%d}", h.chartVersion),
		"templates/app.yaml": h.expand(strings.Join(documents, "\n---\n")),
	}
}

func (h *helmWorld) upgrade(documents ...string) {
	h.Helper()
	check(h.T, h.deployChart(h.chart(documents...)))
}

// expectOnlyHelm checks that nobody but Helm owns any of the object.
func (h *helmWorld) expectOnlyHelm(address string) {
	h.Helper()
	if managers := slices.Compact(h.managers(address)); !slices.Equal(managers, []string{h.manager}) {
		h.Fatalf("%s is managed by %v", address, managers)
	}
}
