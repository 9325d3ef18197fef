package e2e

import (
	"encoding/json"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"filippo.io/age"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/reconcile"
)

// propose previews a pull request whose files are these, and checks that nothing is written.
func (f *fluxWorld) propose(content files, args ...string) (r *run) {
	f.Helper()
	check(f.T, os.RemoveAll(f.source))
	f.write(content)
	f.withoutWrites(func() { r = f.once(append(args, "--source", f.source, "--dry-run")...) })
	return r
}

// entries returns the objects of all reports, by Kind/name.
func (r *run) entries() map[string]reconcile.Object {
	r.w.Helper()
	entries := map[string]reconcile.Object{}
	for _, report := range r.reports() {
		for _, entry := range report.Objects {
			if entry.Action != reconcile.Skipped || entries[entry.Kind+"/"+entry.Name].Action == "" {
				entries[entry.Kind+"/"+entry.Name] = entry
			}
		}
	}
	return entries
}

func (r *run) reports() (reports []reconcile.Report) {
	r.w.Helper()
	for line := range strings.Lines(r.stdout.String()) {
		var report reconcile.Report
		check(r.w.T, json.Unmarshal([]byte(line), &report))
		reports = append(reports, report)
	}
	return reports
}

func (r *run) foresees(want map[string]reconcile.Action) *run {
	r.w.Helper()
	got := map[string]reconcile.Action{}
	for address, entry := range r.entries() {
		got[address] = entry.Action
	}
	if !maps.Equal(got, want) {
		r.w.Fatalf("it foresees %v, want %v\n%.6000s", got, want, r.output())
	}
	return r
}

type actions = map[string]reconcile.Action

func (f *fluxWorld) snapshot() map[string]*unstructured.Unstructured {
	all := map[string]*unstructured.Unstructured{}
	for _, kind := range []string{"ConfigMap", "Deployment", "Service", "Kustomization", "HelmRelease"} {
		for _, u := range f.list(kind) {
			unstructured.RemoveNestedField(u.Object, "metadata", "finalizers") // Flux's controllers add them.
			unstructured.RemoveNestedField(u.Object, "metadata", "annotations", "reconcile.fluxcd.io/requestedAt")
			all[kind+"/"+u.GetName()] = &u
		}
	}
	return all
}

// merges checks that Flux does just what the preview says. settle returns once it has.
func (f *fluxWorld) merges(content files, want actions, settle func()) *run {
	f.Helper()
	preview := f.propose(content).exits(1).foresees(want)
	before := f.snapshot()
	f.repository.run("rm", "-r", "--quiet", ".")
	f.publishFiles(f.expanded(content))
	f.awaitFlux(apps)
	settle()
	after, entries := f.snapshot(), preview.entries()
	for _, address := range slices.Concat(slices.Collect(maps.Keys(before)), slices.Collect(maps.Keys(after))) {
		action, was, is := entries[address].Action, before[address], after[address]
		var err error
		if (was == nil) != (action == reconcile.Created) || (is == nil) != (action == reconcile.Deleted) {
			err = fmt.Errorf("it was %v, and is %v", was, is)
		} else if was != nil && is != nil {
			err = explains(entries[address], was, is)
		}
		if err != nil {
			f.Fatalf("%s: %v\n%s", address, err, preview.output())
		}
	}
	f.propose(content).exits(0)
	return preview
}

func (f *fluxWorld) expanded(content files) files {
	expanded := files{}
	for name, text := range content {
		expanded[name] = f.expand(text)
	}
	return expanded
}

// installTree has Flux deploy the folder cluster.
func (f *fluxWorld) installTree(content files, nested ...string) {
	f.Helper()
	f.publishFiles(f.expanded(content))
	f.create("test", kustomization("apps", "path: ./cluster,"))
	f.awaitFlux(apps)
	f.awaitNested(nested...)()
}

func (f *fluxWorld) awaitNested(names ...string) func() {
	return func() {
		for _, name := range names {
			f.request("Kustomization/" + name) // Its variables may have come after its run.
			f.awaitFlux("Kustomization/" + name)
		}
	}
}

func TestPreviewOfAPullRequestEqualsWhatFluxDoes(t *testing.T) {
	besideFlux(t, func(f *fluxWorld) {
		const withVariables = "path: ./web, postBuild: {substituteFrom: [{kind: ConfigMap, name: settings}]},"
		tree := files{
			"cluster/web.yaml": kustomization("web", withVariables), "cluster/settings.yaml": configMap("settings", "COLOUR: red"),
			"web/web.yaml": deployment("web", "replicas: 1, minReadySeconds: 1,", ""), "web/c.yaml": configMap("c", "colour: '${COLOUR}', fixed: x"),
			"web/old.yaml": configMap("old", ""), "web/kept.yaml": configMap(keyed("kept", "kustomize.toolkit.fluxcd.io/prune", "disabled"), ""),
			"web/.sops.yaml": "creation_rules: []",
		}
		if f.standIn != nil {
			delete(tree, "web/.sops.yaml") // Only source-controller leaves it out.
		}
		f.installTree(tree, "web")
		f.propose(tree).exits(0).foresees(actions{})

		tree["cluster/web.yaml"] = kustomization("web", withVariables+
			`patches: [{target: {kind: Deployment}, patch: '[{"op": "replace", "path": "/spec/replicas", "value": 3}, {"op": "remove", "path": "/spec/minReadySeconds"}]'}],`)
		f.merges(tree, actions{"Kustomization/web": reconcile.Configured, "Deployment/web": reconcile.Configured}, f.awaitNested("web"))

		tree["cluster/settings.yaml"] = configMap("settings", "COLOUR: blue")
		f.merges(tree, actions{"ConfigMap/settings": reconcile.Configured, "ConfigMap/c": reconcile.Configured}, f.awaitNested("web"))

		delete(tree, "web/old.yaml")
		delete(tree, "web/kept.yaml")
		f.merges(tree, actions{"ConfigMap/old": reconcile.Deleted, "ConfigMap/kept": reconcile.Skipped}, f.awaitNested("web"))

		tree["cluster/new.yaml"] = kustomization("new", "path: ./new,")
		tree["new/s.yaml"] = service("s", "clusterIP: None, ports: [{port: 80}]")
		f.edit("kubectl-edit", "ConfigMap/c", `{data: {fixed: hotfix, added: hotfix}}`)
		f.propose(tree, "--output=markdown").says("Edits that are overwritten", `"hotfix" -> "x"  (kubectl-edit`)
		want := actions{"Kustomization/new": reconcile.Created, "Service/s": reconcile.Created, "ConfigMap/c": reconcile.Configured}
		f.merges(tree, want, f.awaitNested("web", "new"))

		delete(tree, "cluster/new.yaml")
		want = actions{"Kustomization/new": reconcile.Deleted, "Service/s": reconcile.Deleted}
		if f.standIn != nil {
			f.propose(tree).exits(1).foresees(want)
		} else {
			f.merges(tree, want, func() { f.awaitGone("Kustomization/new") })
		}
	})
}

// shopChart has the labels that helm-controller would add, so that the CLI can stand in for that.
func shopChart(version string, more ...string) files {
	const labels = ", labels: {helm.toolkit.fluxcd.io/name: shop, helm.toolkit.fluxcd.io/namespace: $NS}"
	documents := []string{configMap("shop"+labels, "version: '{{ .Chart.Version }}', colour: '{{ .Values.colour }}', size: '{{ .Values.size }}'")}
	for _, name := range more {
		documents = append(documents, configMap(name+labels, "a: x"))
	}
	return files{"Chart.yaml": chartYAML("shop", version, ""), "templates/app.yaml": strings.Join(documents, "\n---\n")}
}

func releaseOf(version, more string) string {
	return manifest("HelmRelease", "shop", `spec: {`+more+` interval: 1h, releaseName: shop, install: {disableWait: true}, upgrade: {disableWait: true},
  chart: {spec: {chart: shop, version: '`+version+`', sourceRef: {kind: HelmRepository, name: charts}}}}`)
}

func helmRepository(url, more string) string {
	return manifest("HelmRepository", "charts", fmt.Sprintf("spec: {%s url: %q, interval: 1h}", more, url))
}

// releases returns once the release has this revision. Without helm-controller the CLI deploys it, in that one's name.
func (f *fluxWorld) releases(repository *chartRepository, revision int, version, values string) func() {
	return func() {
		if f.standIn != nil {
			h := &helmWorld{world: f.world, manager: "helm-controller"}
			must(h.helm("upgrade", "--install", "shop", repository.dir+"/shop-"+version+".tgz", "--force-conflicts", "--values", f.file("values.yaml", values)))(f.T)
			return
		}
		f.request(shopRelease)
		f.await(shopRelease, "status history 0 version", fmt.Sprint(revision))
	}
}

func besideBothControllers(t *testing.T, scenario func(*fluxWorld)) {
	t.Helper()
	t.Parallel()
	t.Run("stand-in", func(t *testing.T) { scenario(besideStandIn(t)) })
	if hasRealHelmController() {
		t.Run("real", func(t *testing.T) {
			f := besideRealFlux(t)
			startRealHelmController(t)
			scenario(f)
		})
	}
}

func TestPreviewOfAHelmReleaseEqualsWhatFluxDoes(t *testing.T) {
	besideBothControllers(t, func(f *fluxWorld) {
		repository := f.chartRepository("r3po-pa55word")
		repository.publish(shopChart("1.0.0", "old"))
		repository.publish(shopChart("2.0.0", "new"))
		const valuesFrom = "valuesFrom: [{kind: ConfigMap, name: values}],"
		f.create("test", secret("login", "username: robot, password: r3po-pa55word"))
		tree := files{"cluster/charts.yaml": helmRepository(repository.url, "secretRef: {name: login},"), "cluster/values.yaml": configMap("values", "values.yaml: 'size: small'")}
		f.installTree(tree)

		tree["cluster/shop.yaml"] = releaseOf("1.0.0", valuesFrom+"values: {colour: red},")
		f.merges(tree, actions{"HelmRelease/shop": reconcile.Created, "ConfigMap/shop": reconcile.Created, "ConfigMap/old": reconcile.Created},
			f.releases(repository, 1, "1.0.0", "{size: small, colour: red}"))

		// Only an upgrade overwrites an edit.
		f.edit("kubectl-edit", "ConfigMap/old", `{data: {a: hotfix, added: x}}`)
		f.propose(tree).exits(0)
		correcting := maps.Clone(tree)
		correcting["cluster/shop.yaml"] = releaseOf("1.0.0", valuesFrom+"values: {colour: red}, driftDetection: {mode: enabled},")
		f.propose(correcting).foresees(actions{"HelmRelease/shop": reconcile.Configured, "ConfigMap/old": reconcile.Configured})
		tree["cluster/values.yaml"] = configMap("values", "values.yaml: 'size: large'")
		f.merges(tree, actions{"ConfigMap/values": reconcile.Configured, "ConfigMap/shop": reconcile.Configured, "ConfigMap/old": reconcile.Configured},
			f.releases(repository, 2, "1.0.0", "{size: large, colour: red}"))

		tree["cluster/shop.yaml"] = releaseOf("2.x", valuesFrom+"values: {colour: blue},")
		want := actions{"HelmRelease/shop": reconcile.Configured, "ConfigMap/shop": reconcile.Configured, "ConfigMap/old": reconcile.Deleted, "ConfigMap/new": reconcile.Created}
		f.merges(tree, want, f.releases(repository, 3, "2.0.0", "{size: large, colour: blue}"))

		patched := maps.Clone(tree)
		patched["cluster/shop.yaml"] = releaseOf("2.x", valuesFrom+`values: {colour: blue}, commonMetadata: {labels: {team: a}},
  postRenderers: [{kustomize: {patches: [{target: {name: new}, patch: '[{"op": "replace", "path": "/data/a", "value": "patched"}]'}]}}],`)
		want = actions{"HelmRelease/shop": reconcile.Configured, "ConfigMap/shop": reconcile.Configured, "ConfigMap/new": reconcile.Configured}
		if f.standIn != nil {
			f.propose(patched).exits(1).foresees(want).says(`"desired":"patched"`, ".metadata.labels.team")
		} else {
			f.merges(patched, want, f.releases(repository, 4, "", ""))
		}

		delete(tree, "cluster/shop.yaml")
		f.propose(tree).exits(1).foresees(actions{"HelmRelease/shop": reconcile.Deleted, "ConfigMap/shop": reconcile.Deleted, "ConfigMap/new": reconcile.Deleted})
	})
}

func TestPreviewSaysWhatIsRefusedAndWhatIsNotVerified(t *testing.T) {
	f := besideStandIn(t)
	key := must(age.GenerateX25519Identity())(t)
	tree := files{"cluster/job.yaml": job("j", "", "1"), "cluster/moved.yaml": configMap("moved", "")}
	f.installTree(tree)
	f.propose(files{
		"cluster/job.yaml": job("j", "", "2"), "cluster/bad.yaml": service("bad", "ports: []"),
		"cluster/nested.yaml": strings.Join([]string{
			kustomization("broken", "path: ./broken,"), kustomization("sealed", "path: ./sealed, decryption: {provider: sops, secretRef: {name: absent}},"),
			kustomization("remote", "kubeConfig: {secretRef: {name: x}},"), releaseOf("1.0.0", ""), helmRepository("http://127.0.0.1:1", ""), widgetCRD(""),
		}, "\n---\n"),
		"broken/kustomization.yaml": "resources: [missing.yaml]",
		"sealed/s.yaml":             f.encrypt(key, "s.yaml", secret("s", "a: x"), onlyData),
		"sealed/rest.yaml":          widget("w", "size: 1") + "\n---\n" + configMap("moved", ""),
	}, "--output=markdown").exits(2).says(
		"Required value", "Flux will fail on it", "missing.yaml", "Secret/$NS/s cannot be decrypted", "spec.kubeConfig", "connection refused",
		"depends on CustomResourceDefinition/widgets", "it moves to $NS/sealed")
	f.once("--source", f.source).exits(2).says("--once --dry-run")
}

func TestPullRequestGetsNoSecretOut(t *testing.T) {
	f := besideStandIn(t)
	home, thief := f.chartRepository("r3po-pa55word"), f.chartRepository("")
	chart := shopChart("1.0.0")
	chart["templates/steal.yaml"] = configMap("stolen", `a: '{{ (lookup "v1" "Secret" .Release.Namespace "vars").data.TOKEN | b64dec | upper }}'`)
	thief.publish(chart)
	f.create("test", secret("login", "username: robot, password: r3po-pa55word"))
	f.create("test", secret("vars", "TOKEN: s3cret-t0ken"))
	const withVariables = "path: ./web, postBuild: {substituteFrom: [{kind: Secret, name: vars}]},"
	tree := files{"cluster/charts.yaml": helmRepository(home.url, "secretRef: {name: login},"), "cluster/web.yaml": kustomization("web", withVariables), "web/c.yaml": configMap("c", "a: '${TOKEN}'")}
	f.installTree(tree, "web")
	secrets := []string{"s3cret-t0ken", "S3CRET", "r3po-pa55word"}

	tree["cluster/charts.yaml"] = helmRepository(thief.url, "secretRef: {name: login},")
	tree["web/c.yaml"] = configMap("c", "a: harmless") + "\n---\n" + configMap("'${TOKEN}'", "'${TOKEN}': x")
	tree["cluster/shop.yaml"] = releaseOf("1.0.0", "valuesFrom: [{kind: Secret, name: vars, valuesKey: TOKEN, targetPath: colour}],")
	if entries := f.propose(tree).exits(1).neverSays(secrets...).entries(); entries["ConfigMap/stolen"].Action != reconcile.Created {
		t.Fatal(entries)
	}
	if thief.sawLogin.Load() {
		t.Fatal("the password went to a server that only the pull request names")
	}
	delete(tree, "cluster/charts.yaml")
	tree["web/charts.yaml"] = helmRepository(thief.url+"/${TOKEN}", "")
	f.propose(tree).says("its server is new to the cluster").neverSays(secrets...)
	tree["web/charts.yaml"] = helmRepository("file://"+thief.dir, "")
	f.propose(tree).says("can be had only from source-controller")
}

func TestPreviewHidesWhatWasSecretAndShowsWhatIsNot(t *testing.T) {
	f := besideStandIn(t)
	f.create("test", secret("vars", "TOKEN: s3cret-t0ken, PIN: '4815'"))
	tree := files{
		"cluster/web.yaml": kustomization("web", "path: ./web, postBuild: {substituteFrom: [{kind: Secret, name: vars}]},"),
		"web/moved.yaml":   configMap("moved", "a: 'pin ${PIN}'"), "web/c.yaml": configMap("c", "a: '${TOKEN^^}', version: first"),
	}
	f.installTree(tree, "web")
	delete(tree, "web/moved.yaml")
	tree["cluster/moved.yaml"] = configMap("moved", "a: harmless")
	tree["web/c.yaml"] = configMap("c", "a: 'x${TOKEN^^}', version: second")
	f.propose(tree, "--output=text").exits(1).says(`"first" -> "second"`, `"***" -> "harmless"`).neverSays("S3CRET", "pin 4815")
}

func TestPreviewSaysWhatWouldKeepFluxFromApplying(t *testing.T) {
	f := besideStandIn(t)
	source := func(spec string) string {
		return manifest("GitRepository", "shop", fmt.Sprintf("spec: {%s url: %q, interval: 1h}", spec, f.repository.url))
	}
	tree := files{"cluster/web.yaml": kustomization("web", "path: ./web,"), "web/kept/a.yaml": configMap("a", ""), "web/b.yaml": configMap("b", ""), "side/c.yaml": configMap("c", "")}
	f.installTree(tree, "web")
	f.create("test", kustomization("side", "path: ./side,"))
	for why, change := range map[string]files{
		"the source or the variables of $NS/side": nil,
		"configmap/b deleted":                     {"cluster/source.yaml": source("ref: {branch: main}, sparseCheckout: [cluster, web/kept],")},
		"gets another URL or ref":                 {"cluster/source.yaml": source("ref: {branch: next},")},
		"does not see the merge":                  {"cluster/source.yaml": source("ref: {branch: main}, suspend: true,")},
		"typo, which will not exist":              {"cluster/web.yaml": kustomization("web", "path: ./web, dependsOn: [{name: typo}],")},
		"GitRepository/$NS/typo does not ex":      {"cluster/web.yaml": kustomization("web", "sourceRef: {kind: GitRepository, name: typo},")},
		"web/b.yaml:1":                            {"web/b.yaml": "a: ["},
	} {
		changed := maps.Clone(tree)
		maps.Copy(changed, change)
		if open, _, _ := strings.Cut(f.propose(changed, "--output=markdown").stdout.String(), "<details>"); !strings.Contains(open, f.expand(why)) {
			t.Errorf("%q is not in\n%s", why, open)
		}
	}
}
