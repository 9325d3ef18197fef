package e2e

import (
	"fmt"
	"maps"
	"strings"

	"filippo.io/age"
)

type pullRequests = map[string]func(*mergeWorld) pullRequest

func allPullRequests() pullRequests {
	all := maps.Clone(pullRequestsOfKustomizations)
	maps.Copy(all, pullRequestsOfReleases)
	return all
}

// webAt is the nested Kustomization web, with more fields of its spec.
func webAt(spec string) string { return kustomization("web", "path: ./web, "+spec) }

// webTree has the Kustomization web, with two ConfigMaps and a Deployment.
func webTree(spec string, more files) files {
	return changed(files{
		"cluster/web.yaml": webAt(spec), "cluster/own.yaml": configMap("own", "a: x"),
		"web/a.yaml": configMap("a", "a: x"), "web/b.yaml": configMap("b", "a: x"), "web/web.yaml": deployment("web", "", ""),
	}, more)
}

// plainly is a pull request that needs nothing of its world.
func plainly(base, change files, says ...string) func(*mergeWorld) pullRequest {
	return func(*mergeWorld) pullRequest { return pullRequest{base: base, change: change, says: says} }
}

func (f *mergeWorld) ownSource(spec string) string {
	return manifest("GitRepository", "shop", fmt.Sprintf("spec: {%s url: %q, interval: 1h, ref: {branch: main}}", spec, f.repository.url))
}

const fromSettings = "postBuild: {substituteFrom: [{kind: ConfigMap, name: settings}]},"

var (
	threeChanges = files{"web/a.yaml": configMap("a", "a: z"), "web/b.yaml": "", "web/c.yaml": configMap("c", "a: x")}
	variableTree = webTree(fromSettings, files{"cluster/settings.yaml": configMap("settings", "COLOUR: red"), "web/a.yaml": configMap("a", "a: '${COLOUR}'")})
	componentDir = files{"web/kustomization.yaml": "resources: [a.yaml, b.yaml, web.yaml]", "extra/e.yaml": configMap("e", ""),
		"extra/kustomization.yaml": "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, resources: [e.yaml]}"}
	invalidService = service("bad", "ports: []")
)

var pullRequestsOfKustomizations = pullRequests{
	"only a text file changes":         plainly(webTree("", nil), files{"notes.txt": "x"}),
	"objects change, come and go":      plainly(webTree("", nil), threeChanges),
	"an object that may not be pruned": plainly(webTree("", files{"web/b.yaml": configMap(keyed("b", "kustomize.toolkit.fluxcd.io/prune", "disabled"), "")}), threeChanges),
	"an object is only for creating":   plainly(webTree("", nil), files{"web/a.yaml": configMap(keyed("a", "kustomize.toolkit.fluxcd.io/ssa", "IfNotPresent"), "a: z")}),
	"a Kustomization does not prune":   plainly(webTree("", files{"cluster/web.yaml": strings.Replace(webAt(""), "prune: true", "prune: false", 1)}), threeChanges),
	"patches and images": plainly(webTree("", nil), files{"cluster/web.yaml": webAt(
		`images: [{name: shop, newTag: "2"}], patches: [{target: {name: a}, patch: '[{"op": "remove", "path": "/data/a"}]'}],`)}),
	"a name prefix":          plainly(webTree("", nil), files{"cluster/web.yaml": webAt("namePrefix: p-,")}),
	"common metadata":        plainly(webTree("", nil), files{"cluster/web.yaml": webAt("commonMetadata: {labels: {team: a}},")}),
	"build metadata":         plainly(webTree("", nil), files{"cluster/web.yaml": webAt("buildMetadata: [originAnnotations],")}),
	"a component":            plainly(webTree("", componentDir), files{"cluster/web.yaml": webAt("components: [../extra, ../none], ignoreMissingComponents: true,")}),
	"a missing component":    plainly(webTree("", componentDir), files{"cluster/web.yaml": webAt("components: [../none],")}),
	"a generated ConfigMap":  plainly(webTree("", files{"web/kustomization.yaml": "configMapGenerator: [{name: g, literals: [a=x]}]"}), files{"web/kustomization.yaml": "configMapGenerator: [{name: g, literals: [a=z]}]"}),
	"a variable changes":     plainly(variableTree, files{"cluster/settings.yaml": configMap("settings", "COLOUR: blue")}, "takes up the change of ConfigMap/$NS/settings later", "1h"),
	"an undefined variable":  plainly(variableTree, files{"web/b.yaml": configMap("b", "a: 'x${COLOR}'"), "web/c.yaml": configMap("c", "")}, "no value for ${COLOR} in ConfigMap/$NS/b"),
	"a variable's default":   plainly(variableTree, files{"web/b.yaml": configMap("b", "a: '${COLOR:=green} $${KEPT}'")}),
	"the variables are gone": plainly(variableTree, files{"cluster/settings.yaml": ""}),
	"the path is gone":       plainly(webTree("", nil), files{"cluster/web.yaml": kustomization("web", "path: ./typo,")}),
	"broken YAML":            plainly(webTree("", nil), files{"web/a.yaml": "a: [", "web/c.yaml": configMap("c", "")}),

	"an invalid object stops the rest":           plainly(webTree("", nil), files{"web/bad.yaml": invalidService, "web/a.yaml": configMap("a", "a: z")}, "not done, as Flux fails on Service/$NS/bad"),
	"an invalid object stops pruning":            plainly(webTree("", nil), files{"web/bad.yaml": invalidService, "web/b.yaml": ""}),
	"an invalid object does not stop a CRD":      plainly(webTree("", nil), files{"web/bad.yaml": invalidService, "web/crd.yaml": widgetCRD("")}),
	"a failing parent does not stop its child":   plainly(webTree("", nil), files{"cluster/bad.yaml": invalidService, "cluster/web.yaml": webAt("namePrefix: p-,"), "web/a.yaml": configMap("a", "a: z")}),
	"a failing parent creates no child":          plainly(webTree("", nil), files{"cluster/bad.yaml": invalidService, "cluster/new.yaml": kustomization("new", "path: ./new,"), "new/n.yaml": configMap("fresh", "")}),
	"a CRD comes with its first object":          plainly(webTree("", nil), files{"web/crd.yaml": widgetCRD(""), "web/w.yaml": widget("w", "size: 1")}),
	"an immutable field":                         plainly(webTree("", files{"web/j.yaml": job("j", "", "1")}), files{"web/j.yaml": job("j", "", "2")}),
	"an immutable field with force":              plainly(webTree("force: true,", files{"web/j.yaml": job("j", "", "1")}), files{"web/j.yaml": job("j", "", "2")}),
	"a claim's class changes with force":         plainly(webTree("force: true,", files{"web/d.yaml": claim("data", "storageClassName: a,")}), files{"web/d.yaml": claim("data", "storageClassName: b,")}, "its data"),
	"a new Kustomization":                        plainly(webTree("", nil), files{"cluster/new.yaml": kustomization("new", "path: ./new,"), "new/n.yaml": configMap("fresh", "")}),
	"a Kustomization is removed":                 plainly(webTree("", nil), files{"cluster/web.yaml": ""}),
	"a Kustomization that orphans is removed":    plainly(webTree("deletionPolicy: Orphan,", nil), files{"cluster/web.yaml": ""}),
	"a Kustomization is renamed":                 plainly(webTree("", nil), files{"cluster/web.yaml": kustomization("site", "path: ./web,")}),
	"a Kustomization that orphans is renamed":    plainly(webTree("deletionPolicy: Orphan,", nil), files{"cluster/web.yaml": kustomization("site", "path: ./web,")}),
	"a parent takes its removed child's object":  plainly(webTree("dependsOn: [{name: apps}],", nil), files{"cluster/web.yaml": "", "cluster/a.yaml": configMap("a", "a: x")}, "which applies it first"),
	"an object moves to a dependency":            plainly(webTree("dependsOn: [{name: apps}],", nil), files{"web/a.yaml": "", "cluster/a.yaml": configMap("a", "a: x")}),
	"a dependency does not exist":                plainly(webTree("", nil), files{"cluster/web.yaml": webAt("dependsOn: [{name: typo}], namePrefix: p-,")}),
	"a dependency fails":                         plainly(webTree("dependsOn: [{name: apps}],", nil), files{"cluster/bad.yaml": invalidService, "web/a.yaml": configMap("a", "a: z")}),
	"the root gives itself a path that is wrong": plainly(webTree("", nil), files{"cluster/self.yaml": kustomization("apps", "path: ./typo,")}),

	"a suspended Kustomization": func(f *mergeWorld) pullRequest {
		return pullRequest{base: webTree("", nil), change: threeChanges, byHand: func() { f.edit("flux", "Kustomization/web", "{spec: {suspend: true}}") }}
	},
	"a dependency is suspended": func(f *mergeWorld) pullRequest {
		infra := files{"cluster/infra.yaml": kustomization("infra", "path: ./infra,"), "infra/i.yaml": configMap("i", "")}
		return pullRequest{
			base: webTree("dependsOn: [{name: infra}],", infra), change: threeChanges,
			byHand: func() { f.edit("flux", "Kustomization/infra", "{spec: {suspend: true}}") },
		}
	},
	"edits by hand are overwritten": func(f *mergeWorld) pullRequest {
		return pullRequest{base: webTree("ignore: [{paths: [/data/a], target: {name: b}}],", nil), change: files{"notes.txt": "x"}, byHand: func() {
			f.edit("kubectl-edit", "ConfigMap/a", "{data: {a: hotfix, added: hotfix}}")
			f.edit("operator", "ConfigMap/b", "{data: {a: theirs, added: theirs}}")
		}}
	},
	"the source ignores a file": func(f *mergeWorld) pullRequest {
		return pullRequest{base: webTree("", files{"cluster/source.yaml": f.ownSource("")}), change: files{"cluster/source.yaml": f.ownSource("ignore: web/b.yaml,")}}
	},
	"the source includes another": func(f *mergeWorld) pullRequest {
		flags := f.flags
		library := f.git()
		f.flags = flags
		library.commit(files{"shared/lib.yaml": configMap("lib", ""), "other.yaml": configMap("other", "")})
		f.create("test", manifest("GitRepository", "library", fmt.Sprintf("spec: {url: %q, interval: 1h, ref: {branch: main}}", library.url)))
		f.edit("test", "GitRepository/shop", "{spec: {include: [{repository: {name: library}, fromPath: shared, toPath: web/lib}]}}")
		return pullRequest{base: webTree("", nil), change: threeChanges, included: files{"web/lib/lib.yaml": configMap("lib", "")}}
	},

	"encrypted data with no decryption": func(f *mergeWorld) pullRequest {
		sealed := f.encrypt(must(age.GenerateX25519Identity())(f.T), "s.yaml", manifest("Secret", "s", "data: {a: eA==}"), onlyData)
		return pullRequest{base: webTree("", nil), change: files{"web/s.yaml": sealed, "web/c.yaml": configMap("c", "")}, says: []string{"has no spec.decryption"}}
	},
	"encrypted stringData with no decryption": func(f *mergeWorld) pullRequest {
		sealed := f.encrypt(must(age.GenerateX25519Identity())(f.T), "s.yaml", secret("s", "a: x"), onlyData)
		return pullRequest{base: webTree("", nil), change: files{"web/s.yaml": sealed}, says: []string{"Flux applies the ciphertext"}}
	},
	"encrypted data with its key": func(f *mergeWorld) pullRequest {
		key := must(age.GenerateX25519Identity())(f.T)
		f.create("test", secret("keys", "a.agekey: "+key.String()))
		sealed := f.encrypt(key, "s.yaml", manifest("Secret", "s", "data: {a: eA==}"), onlyData)
		return pullRequest{base: webTree("decryption: {provider: sops, secretRef: {name: keys}},", nil), change: files{"web/s.yaml": sealed}}
	},
}
