package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"filippo.io/age"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
	"github.com/trueup-gitops/trueup/reconcile"
)

func TestSkipEncryptedListsWhatNoKeyOpens(t *testing.T) {
	w := newWorld(t)
	key := must(age.GenerateX25519Identity())(t)
	w.write(files{
		"s.yaml": w.encrypt(key, "s.yaml", secret("s", "a: x"), onlyData), "c.yaml": configMap("c", "a: x"), "old.yaml": configMap("old", ""),
		"app/kustomization.yaml": "resources: [web.yaml, other.yaml]\nsecretGenerator: [{name: env, envs: [a.env]}]", "app/other.yaml": configMap("other", "a: x"),
		"app/web.yaml": deployment("web", "", "envFrom: [{secretRef: {name: env}}],"), "app/a.env": w.encrypt(key, "a.env", "A=x\n"),
	})
	w.once("--sops-age-key-file", w.file("key", key.String())).exits(0)
	w.once("--dry-run").exits(2).says("encrypted with SOPS")
	w.once("--skip-encrypted").exits(2).says("add --dry-run")
	if report := w.once("--dry-run", "--skip-encrypted").exits(0).report(); !hasLine(report.Unverified, "Secret/"+w.ns+"/s", "/env-") {
		t.Fatalf("%+v", report)
	}
	w.once("--dry-run", "--skip-encrypted", "--strict").exits(2).says("which --strict refuses")

	w.write(files{"c.yaml": configMap("c", "a: z"), "app/other.yaml": configMap("other", "a: z")})
	check(t, os.Remove(filepath.Join(w.source, "old.yaml")))
	r := w.once("--dry-run", "--skip-encrypted").exits(1)
	for address, action := range (actions{"ConfigMap/c": reconcile.Configured, "ConfigMap/other": reconcile.Configured, "Secret/s": reconcile.Skipped, "Deployment/web": reconcile.Skipped}) {
		r.did(action, address)
	}
	if r.did(reconcile.Deleted, "ConfigMap/old"); r.report().Summary[reconcile.Deleted] != 1 {
		t.Fatal(r.output())
	}

	w.write(files{"s.yaml": w.encrypt(key, "s.yaml", secret("s", "a: x"))})
	if r = w.once("--dry-run", "--skip-encrypted").exits(1).says("s.yaml:1"); r.report().Summary[reconcile.Deleted] != 0 {
		t.Fatal("an object whose name is encrypted could be any: ", r.output())
	}
}

func TestSkipEncryptedLeavesAChartWithEncryptedValuesUnverified(t *testing.T) {
	w := newWorld(t)
	key := must(age.GenerateX25519Identity())(t)
	w.write(both(versionedChart("shop", "1.0.0", ""), files{"secret.yaml": w.encrypt(key, "secret.yaml", "colour: blue")}))
	w.once("--values=secret.yaml", "--sops-age-key-file", w.file("key", key.String())).exits(0)
	if report := w.once("--values=secret.yaml", "--dry-run", "--skip-encrypted").exits(0).report(); len(report.Objects) > 0 || !strings.Contains(report.Unverified, "secret.yaml") {
		t.Fatalf("%+v", report)
	}
}

func TestPreviewOfFluxDoubtsWhatItCannotFollow(t *testing.T) {
	f := besideStandIn(t)
	key := must(age.GenerateX25519Identity())(t)
	tree := webTree("", nil)
	f.installTree(tree, "web")
	f.propose(changed(tree, threeChanges), "--strict").exits(1)
	for doubt, change := range map[string]files{
		"trueup does not know spec.future":                 {"cluster/web.yaml": webAt("future: true,")},
		"spec.healthCheckExprs of":                         {"cluster/web.yaml": webAt("healthCheckExprs: [{apiVersion: v1, kind: Pod, current: 'true'}],")},
		"former spec first, which deletes ConfigMap/$NS/b": {"cluster/web.yaml": webAt("suspend: true,"), "web/b.yaml": ""},
		"gets another URL or ref": {"cluster/source.yaml": manifest("GitRepository", "shop",
			fmt.Sprintf("spec: {url: %q, interval: 1h, ref: {branch: typo}}", f.repository.url))},
		"checks the signature": {"web/a.yaml": configMap("a", "a: z"), "cluster/source.yaml": manifest("GitRepository", "shop",
			fmt.Sprintf("spec: {url: %q, interval: 1h, ref: {branch: main}, verify: {secretRef: {name: keys}}}", f.repository.url))},
		"Secret/$NS/s cannot be decrypted": {
			"cluster/web.yaml": webAt("decryption: {provider: sops},"), "web/s.yaml": f.encrypt(key, "s.yaml", manifest("Secret", "s", "data: {a: eA==}"), onlyData),
		},
	} {
		f.propose(changed(tree, change)).exits(1).says(doubt)
		f.propose(changed(tree, change), "--strict").exits(2).says("which --strict refuses")
	}
}

func TestPreviewOfFluxGoesByTheControllersFlags(t *testing.T) {
	f := besideStandIn(t)
	f.installTree(variableTree, "web")
	undefined := changed(variableTree, files{"web/b.yaml": configMap("b", "a: 'x${COLOR}z'")})
	f.propose(undefined).exits(2)
	controller := func(tag, args string) {
		f.apply("test", strings.Replace(deployment("kustomize-controller", "",
			"image: 'kustomize-controller:"+tag+"', args: ["+args+"],"), "name: app}", "name: manager}", 1))
	}
	controller("v1.9.0", "--feature-gates=StrictPostBuildSubstitutions=false")
	f.propose(undefined).exits(1).says(`"desired":"xz"`, "Flux leaves it empty")
	controller("v1.8.5", "--no-cross-namespace-refs=true")
	f.propose(undefined).exits(1)
	f.propose(changed(variableTree, files{"cluster/web.yaml": webAt("sourceRef: {kind: GitRepository, name: shop, namespace: other},")})).
		exits(2).says("--no-cross-namespace-refs")
}

func TestPreviewShowsAllButWhatASecretMade(t *testing.T) {
	f := newMergeWorld(t)
	f.create("test", secret("vars", "DOMAIN: hidden-domain.example"))
	f.create("test", configMap("plain", "TZ: Europe/Berlin"))
	release := func(tag, host string) string {
		return shopWith("values: {tag: '"+tag+"', zone: '${TZ}', host: '"+host+".${DOMAIN}'},", "", "")
	}
	app := func(name, env string) string {
		return deployment(name, "", "image: 'shop:{{ .Values.tag }}', env: [{name: A, value: '"+env+"'}],")
	}
	f.tree = releaseTree(release("1", "shop"), inGit("1.0.0", app("web", "{{ .Values.zone }}"), app("proxy", "{{ upper .Values.host }}")),
		files{"cluster/web.yaml": webAt("postBuild: {substituteFrom: [{kind: Secret, name: vars}, {kind: ConfigMap, name: plain}]},")})
	f.merge(pullRequest{}, nil)
	text := f.propose(changed(f.tree, files{releaseFile: release("2", "shop")}), "--output=text").exits(1).neverSays("***").output()
	if strings.Count(text, `"shop:1" -> "shop:2"`) != 2 {
		t.Fatal(text)
	}
	f.propose(changed(f.tree, files{releaseFile: release("2", "store")}), "--output=text").exits(1).
		says(`"***" -> "***"`, `-> "shop:2"`).neverSays("hidden-domain", "HIDDEN-DOMAIN")
}

func TestFluxPreviewAccountCanOnlyPreview(t *testing.T) {
	f := besideStandIn(t)
	tree := webTree("", nil)
	f.installTree(tree, "web")
	own := []string{"--source", filepath.Dir(f.file("own/c.yaml", configMap("pruned", ""))), "--name=own", "--prune", "--once"}
	f.start(binary, own...).exits(0)
	doomed := f.file("doomed.yaml", strings.Join([]string{
		manifest("Namespace", "$NS-doomed", ""), manifest("ClusterRole", "$NS-doomed", ""), widgetCRD(""),
		"apiVersion: admissionregistration.k8s.io/v1\nkind: ValidatingWebhookConfiguration\nmetadata: {name: $NS-doomed}",
	}, "\n---\n"))
	f.kubectl("create", "-f", doomed)
	f.kubectl("apply", "-f", f.overlay(files{"kustomization.yaml": "namespace: $NS\nresources: [deploy/preview-flux]"}))
	f.useToken(f.kubectl("create", "token", "trueup-preview"))
	refused := func(why string, documents ...string) func() bool {
		return func() bool {
			probe := f.start(must(rig.Asset("kubectl"))(t), "create", "-f", f.file("probe.yaml", strings.Join(documents, "\n---\n")))
			return probe.status() != 0 && strings.Count(probe.output(), why) == len(documents)
		}
	}
	eventually(t, "the policy is in force", refused("may only make dry runs", configMap("probe", "")))
	role := manifest("ClusterRole", "$NS", "rules: [{apiGroups: ['*'], resources: ['*'], verbs: ['*']}]")
	service := manifest("APIService", "v1.$NS.example.com", "spec: {group: $NS.example.com, version: v1, groupPriorityMinimum: 1, versionPriority: 1}")
	if !refused("may only make dry runs", role, openWebhook("$NS"), widgetCRD(""), service)() ||
		!refused("is forbidden", manifest("ValidatingAdmissionPolicyBinding", "$NS", "spec: {policyName: x, validationActions: [Deny]}"))() {
		t.Fatal("the account can write")
	}
	if deleting := f.start(must(rig.Asset("kubectl"))(t), "delete", "-f", doomed).exits(1); strings.Count(deleting.output(), "may only make dry runs") != 4 {
		t.Fatal("the account can delete:\n", deleting.output())
	}
	f.file("own/c.yaml", configMap("next", ""))
	f.start(binary, append(own, "--dry-run")...).exits(1).says("configmap/pruned deleted")
	change := both(both(threeChanges, inGit("1.0.0", dataClaim)), files{
		releaseFile: plainShop, "web/role.yaml": role, "web/hook.yaml": openWebhook("$NS"), "web/crd.yaml": widgetCRD(""), "cluster/web.yaml": webAt("serviceAccountName: team,"),
	})
	entries := f.propose(changed(tree, change), "--strict").exits(1).says("may not impersonate").entries()
	if entries["ClusterRole/"+f.ns].Action != reconcile.Created || entries["PersistentVolumeClaim/data"].Action != reconcile.Created {
		t.Fatal(entries)
	}
}
