package e2e

import (
	"fmt"
	"io/fs"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/trueup-gitops/trueup/internal/object"
)

// keep runs trueup keep with the world's flags, and checks that it writes nothing to the cluster.
func (w *world) keep(args ...string) (r *run) {
	w.Helper()
	w.withoutWrites(func() {
		r = w.start(binary, slices.Concat([]string{"keep"}, w.flags, []string{"--source", w.source}, args)...)
		r.status()
	})
	return r
}

// checkout returns the files of the source.
func (w *world) checkout() files {
	found := files{}
	check(w.T, fs.WalkDir(os.DirFS(w.source), ".", func(name string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			found[name] = string(must(os.ReadFile(filepath.Join(w.source, name)))(w.T))
		}
		return err
	}))
	return found
}

func (w *world) expectCheckout(want files) {
	w.Helper()
	got := w.checkout()
	for name, text := range want {
		if got[name] != w.expand(text) {
			w.Fatalf("%s is\n%s\nwant\n%s", name, got[name], text)
		}
	}
	if len(got) != len(want) {
		w.Fatal("the checkout has ", slices.Sorted(maps.Keys(got)))
	}
}

const writtenByHand = `# The shop.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web   # not the API
spec:
  replicas: 2 # enough
  selector:
    matchLabels: {app: web}

  template:
    metadata:
      labels: {app: web}
    spec:
      containers:
        # The proxy comes first.
        - name: proxy
          image: proxy:1
        - name: app
          image: "shop:1"
          args: [--fast, --safe]
          env:
            - name: MODE
              value: 'a'
            - name: OLD
              value: x
          resources:
            limits:
              cpu: 0.5
              memory: 4Gi
`

const appPatch = `{"spec":{"template":{"spec":{"containers":[{"name":"app",%s}]}}}}`

func TestKeepEditsPlainYAMLInPlace(t *testing.T) {
	w := newWorld(t)
	script := "apiVersion: v1\r\nkind: ConfigMap\r\nmetadata: {name: c}\r\ndata:\r\n    run.sh: |  # sourced\r\n        one\r\n        two\r\n"
	w.write(files{"web.yaml": writtenByHand, "c.yaml": "\ufeff" + script})
	w.once().exits(0)
	w.keep().exits(0).says("No edit by hand")
	w.annotate(web, pauseKey, "1h")
	w.kubectl("set", "image", "deployment/web", "app=shop:2")
	w.kubectl("scale", "deployment/web", "--replicas=5")
	w.kubectl("set", "env", "deployment/web", "-c=app", "MODE=b", "OLD-", "NEW=yes")
	w.kubectl("patch", "deployment/web", "-p", fmt.Sprintf(appPatch, `"args":["--fast","--slow","--safe"],"readinessProbe":{"httpGet":{"port":80}}`))
	w.kubectl("rollout", "restart", "deployment/web")
	w.edit("operator", web, "{metadata: {labels: {operated: x}}}")
	w.edit("node-fetch", "ConfigMap/c", `{data: {run.sh: "one\nthree\n"}}`)

	before := w.checkout()
	w.keep("--dry-run").exits(0).says("+  replicas: 5 # enough", "dry run")
	w.keep("Deployment/nothing").exits(2).says("renders no Deployment/nothing")
	w.expectCheckout(before)
	w.keep("configmap/c").exits(0).neverSays("Deployment")
	w.keep().exits(0).says(`"shop:1" → "shop:2" (kubectl-set)`, "Changed web.yaml")
	w.expectCheckout(files{"c.yaml": "\ufeff" + strings.Replace(script, "two", "three", 1), "web.yaml": strings.NewReplacer(
		"replicas: 2", "replicas: 5", "shop:1", "shop:2", "--fast, ", "--fast, --slow, ", "'a'", "'b'",
		"name: OLD\n              value: x", "name: NEW\n              value: \"yes\"",
		"4Gi\n", "4Gi\n          readinessProbe:\n            httpGet:\n              port: 80\n",
	).Replace(writtenByHand)})
	w.keep().exits(0).says("No edit by hand")
}

func TestKeepWritesToTheOverlay(t *testing.T) {
	w := newWorld(t)
	const overlay = "namePrefix: prod-\nresources:\n- ../base\n- own.yaml\npatches:\n- path: limits.yaml\n"
	limits := manifest("Deployment", "web", "spec: {template: {spec: {containers: [{name: app, resources: {limits: {memory: 6Gi}}}]}}}")
	tree := files{
		"base/web.yaml": writtenByHand, "base/kustomization.yaml": "resources: [web.yaml]", "staging/kustomization.yaml": "resources: [../base]",
		"prod/kustomization.yaml": overlay, "prod/own.yaml": configMap("own", "a: x"), "prod/limits.yaml": limits,
	}
	w.write(tree)
	w.flags = append(w.flags, "--path=prod")
	w.once().exits(0)
	w.kubectl("set", "image", "deployment/prod-web", "app=shop:2")
	w.kubectl("scale", "deployment/prod-web", "--replicas=5")
	w.kubectl("set", "resources", "deployment/prod-web", "-c=app", "--limits=memory=8Gi")
	w.edit("kubectl-edit", "ConfigMap/prod-own", "{data: {a: fixed}}")
	w.keep().exits(0)
	w.expectCheckout(with(tree, files{
		"prod/own.yaml": configMap("own", "a: fixed"), "prod/limits.yaml": strings.Replace(limits, "6Gi", "8Gi", 1),
		"prod/kustomization.yaml": overlay + "replicas:\n- name: web\n  count: 5\nimages:\n- name: shop\n  newTag: \"2\"\n",
	}))

	w.kubectl("set", "env", "deployment/prod-web", "-c=app", "NEW=1")
	w.keep().exits(0).says("+++ b/prod/kustomization.yaml", "name: NEW").neverSays("base/")
	w.once("--override-manager=kubectl").exits(0)
	w.expect("Deployment/prod-web", "spec template spec containers 0 env 2 name", "NEW")
	w.kubectl("set", "env", "deployment/prod-web", "-c=app", "MODE=b")
	w.keep().exits(0).says("target:")
	w.kubectl("set", "env", "deployment/prod-web", "-c=app", "MODE=c")
	w.keep().exits(0).neverSays("target:")

	w.flags = append(w.flags, "--path=base", "--name=base")
	w.once().exits(0)
	w.kubectl("scale", "deployment/web", "--replicas=3")
	w.keep().exits(2).says("base/kustomization.yaml is a base of prod/kustomization.yaml")
}

func TestKeepRefusesAndChangesNoFile(t *testing.T) {
	generated := files{"kustomization.yaml": "resources: [ok.yaml]\nconfigMapGenerator: [{name: c, literals: [a=x]}]"}
	for name, c := range map[string]struct {
		tree                files
		address, edit, says string
	}{
		"a Secret":         {files{"s.yaml": secret("s", "a: x")}, "Secret/s", "{stringData: {a: hunter22}}", "never writes a secret"},
		"a password":       {files{"c.yaml": configMap("c", "")}, "ConfigMap/c", "{data: {dbPassword: hunter22}}", "never writes a secret"},
		"a Secret's value": {files{"c.yaml": configMap("c", ""), "s.yaml": secret("s", "a: hunter22")}, "ConfigMap/c", "{data: {a: x-hunter22}}", "never writes"},
		"a variable":       {files{"c.yaml": configMap("c", "a: '${A}'")}, "ConfigMap/c", "{data: {a: edited}}", "has a variable"},
		"an anchor":        {files{"c.yaml": configMap("c", "a: &a x, b: *a")}, "ConfigMap/c", "{data: {a: edited}}", "anchor"},
		"a variable in a base": {files{"kustomization.yaml": "resources: [ok.yaml, base]", "base/kustomization.yaml": "resources: [c.yaml]",
			"base/c.yaml": configMap("c", "a: '${A}'")}, "ConfigMap/c", "{data: {a: edited}}", "has a variable"},
		"a password in a flag": {files{"c.yaml": configMap("c", "")}, "ConfigMap/c", "{data: {args: '--db-password=hunter22'}}", "never writes a secret"},
		"a generator without a hash": {files{"kustomization.yaml": generated["kustomization.yaml"] + "\ngeneratorOptions: {disableNameSuffixHash: true}"},
			"ConfigMap/c", "{data: {a: edited}}", "generator of Kustomize"},
		"a generated object": {generated, "ConfigMap/c-", "{data: {a: edited}}", "generator of Kustomize"},
		"a chart": {files{"Chart.yaml": chartYAML("shop", "1.0.0", ""), "templates/c.yaml": configMap("c", "a: x"), "templates/ok.yaml": configMap("ok", "a: x")},
			"ConfigMap/c", "{data: {a: edited}}", "does not guess"},
	} {
		t.Run(name, func(t *testing.T) {
			w := newWorld(t)
			tree := with(c.tree, files{"ok.yaml": configMap("ok", "a: x")})
			w.write(tree)
			if strings.HasPrefix(name, "a variable") {
				w.flags = append(w.flags, "--var=A=x")
			}
			w.once().exits(0)
			for _, u := range w.list("ConfigMap") {
				if c.address == "ConfigMap/c-" && strings.HasPrefix(u.GetName(), "c-") {
					c.address = "ConfigMap/" + u.GetName()
				}
			}
			w.edit("kubectl-edit", c.address, c.edit)
			w.edit("kubectl-edit", "ConfigMap/ok", "{data: {a: fine}}")
			w.keep().exits(2).says(c.says, "no file is changed", ".data.").neverSays("hunter22", encoded("hunter22"))
			w.keep("-o=json").exits(2).neverSays("hunter22", encoded("hunter22"))
			w.expectCheckout(tree)
		})
	}
}

func TestKeepWritesNeitherHashesNorDefaults(t *testing.T) {
	w := newWorld(t)
	const generator = "namePrefix: prod-\nresources: [web.yaml, db.yaml, c.yaml]\nconfigMapGenerator: [{name: settings, literals: [a=x]}]"
	policy := "apiVersion: networking.k8s.io/v1\nkind: NetworkPolicy\nmetadata: {name: db}\nspec:\n  podSelector: {}\n  ingress:\n  - ports: [{port: 1}]\n"
	tree := files{
		"kustomization.yaml": generator, "db.yaml": policy, "c.yaml": configMap("c", "run: 'echo ${HOME}'"),
		"web.yaml": writtenByHand + "          envFrom:\n            - configMapRef: {name: settings}\n",
	}
	w.write(tree)
	w.once().exits(0)
	w.kubectl("patch", "deployment/prod-web", "--type=json",
		`-p=[{"op":"add","path":"/spec/template/spec/containers/1/envFrom/-","value":{"configMapRef":{"name":"more"}}}]`)
	w.kubectl("patch", "netpol/prod-db", "--type=json", `-p=[{"op":"add","path":"/spec/ingress/-","value":{"from":[{"podSelector":{}}]}}]`)
	w.edit("kubectl-edit", "ConfigMap/prod-c", "{data: {run: 'cd ${HOME}'}}")
	w.keep("deploy/prod-web", "netpol/prod-db", "cm/prod-c").exits(0)
	w.expectCheckout(with(tree, files{
		"web.yaml": tree["web.yaml"] + "            - configMapRef:\n                name: more\n",
		"db.yaml":  policy + "  - from:\n    - podSelector: {}\n", "c.yaml": configMap("c", "run: 'cd ${HOME}'"),
	}))

	w.kubectl("set", "env", "deployment/prod-web", "-c=app", "OLD-")
	w.keep().exits(0).says(`env[name="OLD"], which is not kept`)
}

func TestKeepLeavesAnAutoscalersZero(t *testing.T) {
	w := newWorld(t)
	w.write(files{"web.yaml": writtenByHand})
	w.once().exits(0)
	w.kubectl("autoscale", "deployment/web", "--max=3")
	w.kubectl("scale", "deployment/web", "--replicas=0")
	w.keep().exits(0).says("No edit by hand")
	w.kubectl("delete", "hpa/web")
	w.keep().exits(0).says("+  replicas: 0")
}

func TestKeepOfAScaleAndACommonWord(t *testing.T) {
	w := newWorld(t)
	w.flags = append(w.flags, "--path=manifests")
	tree := files{
		"manifests/web.yaml": strings.Replace(writtenByHand, "  replicas: 2 # enough\n", "", 1), "manifests/s.yaml": secret("s", "type: prometheus"),
		"manifests/c.yaml": configMap("c", "a: prometheus 30s"), "kustomization.yaml": "resources: [manifests/c.yaml]",
	}
	w.write(tree)
	w.once().exits(0)
	w.keep().exits(0).says("No edit by hand")
	w.kubectl("scale", "deployment/web", "--replicas=5")
	w.edit("kubectl-edit", "ConfigMap/c", "{data: {a: prometheus 5m}}")
	w.keep("--dry-run").exits(0).says("+  replicas: 5", "prometheus 5m")
	w.write(with(tree, files{"staging/kustomization.yaml": "resources: [../manifests/c.yaml]"}))
	w.keep().exits(2).says("also part of staging/kustomization.yaml")
}

func TestKeepAmongManySets(t *testing.T) {
	w := newWorld(t)
	w.flags = []string{"--source", w.source, "--sets", "trueup.yaml", "--name", "prod"}
	shared := "path: shared, create-namespace: true, namespace: '$NS-{name}', name: "
	tree := with(appsOf("a a", "b b"), files{"trueup.yaml": setsFile(everyApp, shared+"one", shared+"two"), "shared/c.yaml": configMap("c", "a: x")})
	w.write(tree)
	w.once().exits(0)
	w.edit("kubectl-edit", "ConfigMap/b", "{data: {a: fixed}}")
	w.edit("kubectl-edit", "ConfigMap/$NS-one/c", "{data: {a: fixed}}")
	w.keep("--only=one").exits(2).says("would change more of ConfigMap/$NS-two/c")
	w.keep("ConfigMap/b", "--listen-addr=:0", "--enable-leader-election").exits(0)
	w.expectCheckout(with(tree, files{"apps/b/b.yaml": configMap("b", "a: fixed")}))
}

func TestKeepBesideFlux(t *testing.T) {
	f := newMergeWorld(t)
	f.tree = with(releaseTree(plainShop, inGit("1.0.0", deployment("web", "", ""))), files{"web/s.yaml": service("s", "ports: [{name: web, port: 80}]")})
	f.merge(pullRequest{}, nil)
	f.write(f.tree)
	f.annotate("ConfigMap/a", "kustomize.toolkit.fluxcd.io/reconcile", "disabled")
	f.edit("kubectl-edit", "ConfigMap/a", "{data: {a: fixed}}")
	f.kubectl("set", "image", "deployment/web", "app=shop:2")
	f.kubectl("patch", "service/s", "-p", `{"spec":{"ports":[{"name":"more","port":81}]}}`)
	f.keep().exits(0).says("+++ b/web/a.yaml", "+++ b/"+releaseFile, "postRenderers", "shop:2").neverSays("chart/", "disabled")
	f.keep().exits(0).says("No edit by hand")
	if entry := f.propose(f.checkout()).entries()[web]; len(entry.Fields) > 0 {
		t.Fatalf("Flux would still change the Deployment: %+v", entry)
	}
}

// TestKeepOfRandomEdits checks that what keep writes deploys with no change of any value, and that it touches no other file.
func TestKeepOfRandomEdits(t *testing.T) {
	for stream, tree := range []files{
		{"prod/web.yaml": writtenByHand},
		{"prod/kustomization.yaml": "resources:\n  - ../base\n", "base/web.yaml": writtenByHand, "base/kustomization.yaml": "resources: [web.yaml]"},
	} {
		t.Run(fmt.Sprint(stream), func(t *testing.T) {
			w, random := newWorld(t), rand.New(rand.NewPCG(*seed, uint64(stream)))
			w.flags = append(w.flags, "--path=prod", "--override-manager=kubectl")
			w.write(with(tree, files{"prod/README": "x"}))
			w.once().exits(0)
			for range 6 {
				for range 1 + random.IntN(3) {
					edit := randomEdit(random)
					t.Log(edit)
					resource, name := w.at(web)
					must(resource.Patch(t.Context(), name, types.StrategicMergePatchType, []byte(edit), metav1.PatchOptions{FieldManager: "kubectl-edit"}))(t)
				}
				before, edited := w.checkout(), w.value(web, "spec")+w.value(web, "metadata labels")
				w.keep().exits(0)
				w.once().exits(0)
				if deployed := w.value(web, "spec") + w.value(web, "metadata labels"); deployed != edited {
					t.Fatalf("the deploy has changed\n%s\nto\n%s\n%v", edited, deployed, w.checkout())
				}
				for name, text := range w.checkout() {
					if text != before[name] && (!strings.HasPrefix(name, "prod/") || strings.Count(text, "#") < strings.Count(before[name], "#")) {
						t.Fatalf("%s has become\n%s", name, text)
					}
				}
			}
		})
	}
}

func randomEdit(random *rand.Rand) string {
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	text := object.JSON(pick("on", "1.10", "a: b", "", "two\nlines\n", "# no comment", "é", "007", "[x]"))
	name := pick("MODE", "OLD", "A", "B")
	inApp := func(format string, args ...any) string { return fmt.Sprintf(appPatch, fmt.Sprintf(format, args...)) }
	return pick(
		fmt.Sprintf(`{"spec":{"replicas":%d}}`, random.IntN(4)),
		fmt.Sprintf(`{"metadata":{"labels":{"a.example.com/b":%s}}}`, pick(`"1"`, `"x"`, "null")),
		fmt.Sprintf(`{"spec":{"template":{"metadata":{"annotations":{"note":%s}}}}}`, text),
		`{"spec":{"template":{"spec":{"tolerations":[{"key":"`+name+`","operator":"Exists"}]}}}}`,
		inApp(`"image":%q`, pick("shop:2", "mirror.example.com:5000/shop:1.0", "shop@sha256:"+strings.Repeat("a", 64))),
		inApp(`"env":[{"name":%q,"value":%s}]`, name, text),
		inApp(`"env":[{"name":%q,"$patch":"delete"}]`, name),
		inApp(`"args":[%s]`, pick(`"--safe"`, `"--safe","--fast"`, `"--fast",`+string(text))),
		inApp(`"ports":[{"containerPort":%d}]`, 80+random.IntN(3)),
		inApp(`"resources":{"limits":{"memory":%s}}`, pick(`"8Gi"`, "null")),
	)
}
