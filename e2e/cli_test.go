package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"k8s.io/client-go/rest"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
)

func TestFlagReferenceEqualsHelp(t *testing.T) {
	w := newWorld(t)
	help := w.start(binary, "--help").exits(0).stdout.String()
	if reference := string(must(os.ReadFile("../docs/reference/flags.md"))(t)); !strings.Contains(reference, "```text\n"+help+"```\n") {
		t.Fatal("docs/reference/flags.md differs from trueup --help; paste that output into its text block")
	}
}

func TestBadFlagIsOneLineAndNoRequest(t *testing.T) {
	w := newWorld(t)
	w.manifests(configMap("c", ""))
	for flag, why := range map[string]string{
		"--sorce=x": "--sorce", "--override-manager=": "--override-manager", "--name=Shop": "DNS label", "--output=xml": "--output",
		"--context=nope": "nope", "--kubeconfig=nope": "--kubeconfig", "--source=nope": "not a folder", "--drift-rules=nope": "--drift-rules",
		"--flux-selector=*": "--source", "--sops-age-key-file=kubeconfig": "age identities",
	} {
		var r *run
		if requests := w.requestsDuring(func() { r = w.once(flag).exits(2).says(why) }); len(requests) > 0 || strings.Count(r.output(), "\n") != 1 {
			t.Errorf("%s: %v\n%s", flag, requests, r.output())
		}
	}
}

func TestFaultsAreNamed(t *testing.T) {
	w := newWorld(t)
	w.write(files{"a.yaml": configMap("c", ""), "deep/b.yaml": "kind: ConfigMap\nmetadata:\n  name: x\n a: b: c\n"})
	w.refuses(nil, "deep/b.yaml:4", "invalid YAML")
	w.write(files{"deep/b.yaml": "---\n" + configMap("c, namespace: $NS", "")})
	w.refuses(nil, "deep/b.yaml:2", "defined twice", "a.yaml:1")

	w.write(files{"deep/b.yaml": ""})
	closed := rest.CopyConfig(w.user.Config)
	closed.Host = "https://" + must(rig.FreeAddress())(t)
	check(t, rig.WriteKubeconfig(w.kubeconfig, closed, w.ns))
	if r := w.once("--output=text").exits(2).says("cannot reach the cluster at " + closed.Host); strings.Count(r.output(), "\n") != 1 {
		t.Fatal(r.output())
	}
}

func TestTextAndMarkdown(t *testing.T) {
	w := newWorld(t)
	w.flags = nil
	w.env = []string{"TRUEUP_SOURCE=" + w.source, "TRUEUP_OVERRIDE_MANAGER=lens,node-fetch"}
	w.deploy(deployment("web", "replicas: 2,", ""))
	w.edit("node-fetch", "Deployment/web", `{spec: {replicas: 5}, metadata: {annotations: {debug: "\e[2J\n`+"```"+`<b>"}}}`)
	w.once("--dry-run", "--output=text").exits(1).neverSays("\x1b").says(
		"deployment.apps/web configured (namespace $NS, drift, dry run)\n", "  ~ .spec.replicas: 5 -> 2  (node-fetch, 20", "  - .metadata.annotations.debug: ", ": 1 configured (dry run)\n")
	markdown := w.once("--dry-run", "--output=markdown").exits(1).neverSays("\x1b", "<b>").says("### trueup: 1 configured", ".spec.replicas").stdout.String()
	if strings.Count(markdown, "```") != 2 {
		t.Fatal(markdown)
	}
}

func TestColourAndProgressOnATerminal(t *testing.T) {
	w := newWorld(t)
	w.manifests(deployment("web", "", ""))
	// script gives the command a terminal.
	w.onTerminal("--dry-run").exits(1).says("\x1b[32mdeployment.apps/web created")
	w.env = append(w.env, "NO_COLOR=1")
	w.onTerminal("--wait --timeout=3s").exits(2).says("\r\x1b[Kwaiting ", "error: ").neverSays("\x1b[32m")
}

// onTerminal makes a pass over the source, with flags that a shell reads.
func (w *world) onTerminal(flags string) *run {
	w.Helper()
	return w.start(program(w.T, "script"), "--quiet", "--return", "--command", binary+" --once --source source --name app "+flags, filepath.Join(w.home, "typescript"))
}
