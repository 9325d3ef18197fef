package e2e

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"strings"
)

// originLabels are those that helm-controller adds, so that the CLI can stand in for it.
var originLabels = strings.NewReplacer("metadata: {name: ", "metadata: {labels: {helm.toolkit.fluxcd.io/name: shop, helm.toolkit.fluxcd.io/namespace: $NS}, name: ")

// chartWith has a ConfigMap of its values, and these documents.
func chartWith(name, version string, documents ...string) files {
	documents = append(documents, configMap("shop", "colour: '{{ .Values.colour }}', size: '{{ .Values.size }}'"))
	return files{
		"Chart.yaml": chartYAML(name, version, ""), "values.yaml": "{colour: red, size: small}",
		"templates/app.yaml": originLabels.Replace(strings.Join(documents, "\n---\n")),
	}
}

// inGit is a version of the chart shop, in the folder chart.
func inGit(version string, documents ...string) files {
	return under("chart", chartWith("shop", version, documents...))
}

// shopWith is the HelmRelease shop. Each argument has more fields, with a trailing comma.
func shopWith(spec, install, upgrade string) string {
	if !strings.Contains(spec, "chart:") && !strings.Contains(spec, "chartRef:") {
		spec += " chart: {spec: {chart: ./chart, sourceRef: {kind: GitRepository, name: shop}}},"
	}
	if !strings.Contains(spec, "releaseName") {
		spec += " releaseName: shop,"
	}
	return manifest("HelmRelease", "shop", "spec: {"+spec+" interval: 1h, install: {"+install+" disableWait: true},\n  upgrade: {"+upgrade+" disableWait: true}, rollback: {disableWait: true}}")
}

const releaseFile = "web/shop.yaml"

// releaseTree has the HelmRelease in the Kustomization web.
func releaseTree(release string, more ...files) files {
	tree := files{"cluster/web.yaml": webAt(""), "cluster/own.yaml": configMap("own", ""), "web/a.yaml": configMap("a", ""), releaseFile: release}
	for _, content := range more {
		tree = changed(tree, content)
	}
	return tree
}

func both(one, other files) files {
	all := maps.Clone(one)
	maps.Copy(all, other)
	return all
}

func fromRepository(chart, version string) string {
	return fmt.Sprintf("chart: {spec: {chart: %s, version: '%s', sourceRef: {kind: HelmRepository, name: charts}}},", chart, version)
}

func chartSource(url, ref string) string {
	return manifest("OCIRepository", keyed("shop", "first-version", "1.0.0"), fmt.Sprintf("spec: {url: %q, insecure: true, interval: 1h, ref: {%s}}", url, ref))
}

const (
	blue       = "values: {colour: blue},"
	clientSide = "serverSideApply: false,"
	fromOCI    = "chartRef: {kind: OCIRepository, name: shop},"
)

var (
	plainShop    = shopWith("", "", "")
	dataClaim    = claim("data", "")
	keptMap      = configMap(keyed("kept", "helm.sh/resource-policy", "keep"), "a: x")
	oldMap       = configMap("old", "a: x")
	upgradeHook  = configMap(keyed("hook", "helm.sh/hook", "pre-upgrade"), "a: x")
	failingChart = both(inGit("2.0.0", configMap("new", ""), job("j", "", "2")), files{"chart/values.yaml": "{colour: green, size: small}"})
	firstCRD     = files{"chart/crds/crd.yaml": originLabels.Replace(widgetCRD(""))}
	secondCRD    = files{"chart/crds/crd.yaml": originLabels.Replace(widgetCRD("shade: {type: string},"))}
	subchart     = both(under("chart/charts/sub", files{"Chart.yaml": chartYAML("sub", "1.0.0", ""), "values.yaml": "own: x"}),
		files{"chart/Chart.yaml": chartYAML("shop", "1.0.0", "dependencies: [{name: sub, version: 1.0.0}]")})
	patchAll = `postRenderers: [{kustomize: {patches: [{target: {kind: ConfigMap, name: "hook|old"}, patch: '[{"op": "test", "path": "/metadata/name", "value": "old"}]'}]}}],`
)

func failing(upgrade string) func(*mergeWorld) pullRequest {
	return plainly(releaseTree(shopWith("", "", upgrade), inGit("1.0.0", oldMap, job("j", "", "1"))), failingChart)
}

var pullRequestsOfReleases = pullRequests{
	"an uninstall between two attempts": plainly(
		releaseTree(shopWith("", "", "remediation: {retries: 1, remediateLastFailure: false, strategy: uninstall},"), inGit("1.0.0", dataClaim, job("j", "", "1"))),
		inGit("2.0.0", dataClaim, job("j", "", "2"))),
	"a HelmRelease outside the tree": func(f *mergeWorld) pullRequest {
		return pullRequest{base: webTree("", inGit("1.0.0", dataClaim)), change: inGit("2.0.0"), byHand: func() {
			f.create("test", plainShop)
			f.merge(pullRequest{}, files{"notes.txt": "x"})
		}}
	},
	"a new release":              plainly(webTree("", nil), both(inGit("1.0.0", dataClaim), files{releaseFile: plainShop})),
	"values change":              plainly(releaseTree(plainShop, inGit("1.0.0", oldMap)), files{releaseFile: shopWith(blue, "", "")}),
	"a new version of the chart": plainly(releaseTree(plainShop, inGit("1.0.0", oldMap, keptMap)), inGit("2.0.0", configMap("new", ""), upgradeHook), `"formerChartVersion":"1.0.0"`),
	"a release is removed":       plainly(releaseTree(plainShop, inGit("1.0.0", dataClaim, keptMap)), files{releaseFile: ""}, "its data"),
	"the release's name changes": plainly(releaseTree(plainShop, inGit("1.0.0", dataClaim)), files{releaseFile: shopWith("releaseName: store,", "", "")}),
	"the chart's name changes":   plainly(releaseTree(plainShop, inGit("1.0.0", dataClaim, keptMap)), files{"chart/Chart.yaml": chartYAML("store", "1.0.0", "")}, "from shop to store", "its data"),
	"the chart's name changes in place": plainly(releaseTree(shopWith("", "", "chartNameChangeStrategy: InPlaceUpdate,"), inGit("1.0.0", dataClaim)),
		files{"chart/Chart.yaml": chartYAML("store", "1.0.0", "")}),
	"the chart's name changes and its history is kept": plainly(releaseTree(shopWith("uninstall: {keepHistory: true},", "", ""), inGit("1.0.0", oldMap)),
		files{"chart/Chart.yaml": chartYAML("store", "1.0.0", "")}),
	"a release's Kustomization is renamed": plainly(releaseTree(plainShop, inGit("1.0.0", dataClaim)), files{"cluster/web.yaml": kustomization("site", "path: ./web,")}, "its data"),
	"a misspelt field": plainly(releaseTree(plainShop, inGit("1.0.0", oldMap)),
		files{releaseFile: shopWith("chart: {spec: {chart: ./chart, versions: 1.0.0, sourceRef: {kind: GitRepository, name: shop}}}, "+blue, "", "")}, "versions"),
	"a template fails": plainly(releaseTree(plainShop, inGit("1.0.0", oldMap)), inGit("2.0.0", `{{ fail "no" }}`)),
	"values from a ConfigMap change": plainly(releaseTree(shopWith("valuesFrom: [{kind: ConfigMap, name: values}],", "", ""), inGit("1.0.0"), files{"web/v.yaml": configMap("values", "values.yaml: 'size: large'")}),
		files{"web/v.yaml": configMap("values", "values.yaml: 'size: huge'")}, "takes up the change of ConfigMap/$NS/values later"),
	"values from a ConfigMap that does not exist": plainly(releaseTree(plainShop, inGit("1.0.0")), files{releaseFile: shopWith("valuesFrom: [{kind: ConfigMap, name: typo}],", "", "")}),
	"values files": plainly(releaseTree(plainShop, inGit("1.0.0", configMap("version", "a: '{{ .Chart.Name }}'")), files{"prod.yaml": "size: large"}),
		files{releaseFile: shopWith("chart: {spec: {chart: ./chart, valuesFiles: [chart/values.yaml, prod.yaml], sourceRef: {kind: GitRepository, name: shop}}},", "", "")}),

	"crds change":                                 plainly(releaseTree(plainShop, inGit("1.0.0"), firstCRD), both(inGit("2.0.0", widget("w", "shade: dark")), secondCRD)),
	"crds are added":                              plainly(releaseTree(shopWith("", clientSide, ""), inGit("1.0.0")), both(inGit("2.0.0", widget("w", "size: 1")), firstCRD)),
	"crds change client-side":                     plainly(releaseTree(shopWith("", clientSide, ""), inGit("1.0.0"), firstCRD), both(inGit("2.0.0", oldMap), secondCRD)),
	"crds are replaced client-side":               plainly(releaseTree(shopWith("", clientSide, "crds: CreateReplace,"), inGit("1.0.0"), firstCRD), both(inGit("2.0.0"), secondCRD)),
	"crds are skipped":                            plainly(releaseTree(shopWith("", "", "crds: Skip,"), inGit("1.0.0")), both(inGit("2.0.0", oldMap), firstCRD)),
	"a release comes with an object of its kind":  plainly(webTree("", nil), both(both(inGit("1.0.0"), firstCRD), files{releaseFile: plainShop, "web/w.yaml": widget("w", "size: 1")})),
	"a release brings the kind for another set":   plainly(webTree("", nil), both(both(inGit("1.0.0"), firstCRD), files{"cluster/shop.yaml": plainShop, "web/w.yaml": widget("w", "size: 1")})),
	"a duplicate env name client-side":            plainly(releaseTree(shopWith("", clientSide, ""), inGit("1.0.0", twiceTheSameEnv("1"))), inGit("2.0.0", twiceTheSameEnv("2"))),
	"a duplicate env name server-side":            plainly(releaseTree(plainShop, inGit("1.0.0", deployment("web", "", ""))), inGit("2.0.0", twiceTheSameEnv("2"))),
	"Argo's Skip in a chart":                      plainly(releaseTree(plainShop, inGit("1.0.0", oldMap)), inGit("2.0.0", configMap(keyed("old", "argocd.argoproj.io/hook", "Skip"), "a: x"))),
	"hooks are not post-rendered":                 plainly(releaseTree(plainShop, inGit("1.0.0", oldMap, upgradeHook)), files{releaseFile: shopWith("postRenderStrategy: nohooks,"+patchAll, "", "")}),
	"hooks are post-rendered":                     plainly(releaseTree(plainShop, inGit("1.0.0", oldMap, upgradeHook)), files{releaseFile: shopWith(blue+patchAll, "", "")}),
	"new defaults under the same version":         plainly(releaseTree(plainShop, inGit("1.0.0"), subchart), files{"chart/values.yaml": "{colour: green, size: small}"}, "but the same version"),
	"new values and files under the same version": plainly(releaseTree(plainShop, inGit("1.0.0")), both(inGit("1.0.0", oldMap), files{releaseFile: shopWith(blue, "", "")}), "but the same version"),

	"an upgrade fails":                    failing(""),
	"an upgrade fails and is cleaned up":  failing("cleanupOnFail: true,"),
	"an upgrade fails and is rolled back": failing("remediation: {remediateLastFailure: true},"),
	"an upgrade fails and is uninstalled": failing("remediation: {remediateLastFailure: true, strategy: uninstall},"),
	"a failed upgrade is reverted": func(*mergeWorld) pullRequest {
		good := inGit("1.0.0", oldMap, job("j", "", "1"))
		return pullRequest{base: releaseTree(plainShop, good), earlier: failingChart, change: good}
	},
	"an object that the release may not take": func(f *mergeWorld) pullRequest {
		return pullRequest{base: releaseTree(shopWith("", "", "disableTakeOwnership: true,"), inGit("1.0.0")), change: inGit("2.0.0", oldMap, configMap("new", "")),
			byHand: func() { f.create("test", oldMap) }}
	},
	"a client-side upgrade leaves what was added by hand": func(f *mergeWorld) pullRequest {
		return pullRequest{base: releaseTree(shopWith("", clientSide, ""), inGit("1.0.0", oldMap)), change: inGit("2.0.0", oldMap),
			byHand: func() { f.edit("kubectl-edit", "ConfigMap/old", "{data: {added: x, a: hotfix}}") }}
	},
	"a forced upgrade removes what was added by hand": func(f *mergeWorld) pullRequest {
		return pullRequest{base: releaseTree(shopWith("", clientSide, "force: true,"), inGit("1.0.0", oldMap)), change: inGit("2.0.0", oldMap),
			byHand: func() { f.edit("kubectl-edit", "ConfigMap/old", "{data: {added: x}}") }}
	},
	"drift detection is turned on": func(f *mergeWorld) pullRequest {
		const detection = `driftDetection: {mode: enabled, ignore: [{paths: [""], target: {name: old}}]},`
		return pullRequest{base: releaseTree(plainShop, inGit("1.0.0", oldMap)), change: files{releaseFile: shopWith(detection, "", "")}, byHand: func() {
			f.edit("kubectl-edit", "ConfigMap/old", "{data: {a: hotfix}}")
			f.edit("kubectl-edit", "ConfigMap/shop", "{data: {size: hotfix}}")
		}}
	},

	"a version that the repository lacks": func(f *mergeWorld) pullRequest {
		f.charts.publish(chartWith("shop", "1.0.0"))
		base := releaseTree(shopWith(fromRepository("shop", "1.0.0"), "", ""), files{"web/charts.yaml": helmRepository(f.charts.url, "")})
		return pullRequest{base: base, change: files{releaseFile: shopWith(fromRepository("shop", "1.0.1"), "", "")}}
	},
	"a tag that the registry lacks": func(f *mergeWorld) pullRequest {
		url := f.chartRegistry(chartWith("shop", "1.0.0"))
		return pullRequest{base: releaseTree(shopWith(fromOCI, "", ""), files{"web/oci.yaml": chartSource(url, "tag: 1.0.0")}), change: files{"web/oci.yaml": chartSource(url, "tag: 1.0.1")}}
	},
	"a filter on a registry's tags": func(f *mergeWorld) pullRequest {
		url := f.chartRegistry(chartWith("shop", "1.0.0"), chartWith("shop", "1.1.0-rc.1", configMap("candidate", "")), chartWith("shop", "1.2.0", configMap("final", "")))
		return pullRequest{base: releaseTree(shopWith(fromOCI, "", ""), files{"web/oci.yaml": chartSource(url, "tag: 1.0.0")}),
			change: files{"web/oci.yaml": chartSource(url, `semver: ">=1.0.0-0", semverFilter: ".*-rc.*"`)}}
	},
	"a packaged chart in Git": func(f *mergeWorld) pullRequest {
		packaged := func(version string, documents ...string) files {
			f.charts.publish(chartWith("shop", version, documents...))
			name := "shop-" + version + ".tgz"
			return files{
				name: string(must(os.ReadFile(filepath.Join(f.charts.dir, name)))(f.T)), ".sourceignore": "*.md",
				releaseFile: shopWith("chart: {spec: {chart: "+name+", sourceRef: {kind: GitRepository, name: shop}}},", "", ""),
			}
		}
		return pullRequest{base: releaseTree("", packaged("1.0.0", oldMap)), change: packaged("2.0.0", configMap("new", ""))}
	},
	"Chart.lock differs from Chart.yaml": func(f *mergeWorld) pullRequest {
		f.charts.publish(files{"Chart.yaml": chartYAML("sub", "1.0.0", ""), "templates/c.yaml": configMap("locked", "")})
		f.charts.publish(files{"Chart.yaml": chartYAML("sub", "1.1.0", ""), "templates/c.yaml": configMap("newest", "")})
		return pullRequest{base: releaseTree(plainShop, inGit("1.0.0")), change: files{
			"chart/Chart.yaml": chartYAML("shop", "2.0.0", "dependencies: [{name: sub, version: 1.x, repository: '"+f.charts.url+"'}]"),
			"chart/Chart.lock": "dependencies: [{name: sub, version: 1.0.0, repository: '" + f.charts.url + "/'}]\ndigest: sha256:0\ngenerated: '2020-01-01T00:00:00Z'",
		}}
	},
}

func twiceTheSameEnv(tag string) string {
	return deployment("web", "", "env: [{name: A, value: a}, {name: A, value: b}], image: 'shop:"+tag+"',")
}
