package e2e

import (
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
)

const sealedText = "pl41nt3xt-m4rk3r"

// keyHolder has a PGP key, and perhaps a Vault's token. trueup gets neither.
type keyHolder struct {
	w *world
	// dir is short, as sockets are in it.
	dir, fingerprint, vault string
	env                     []string
}

func (w *world) keyHolder() *keyHolder {
	w.Helper()
	program(w.T, "gpg")
	k := &keyHolder{w: w, dir: must(os.MkdirTemp("", "keys"))(w.T)}
	k.env = []string{"GNUPGHOME=" + k.dir, "SOPS_DISABLE_VERSION_CHECK=1"}
	w.Cleanup(func() {
		_, err := rig.Run(exec.Command("gpgconf", "--homedir", k.dir, "--kill", "gpg-agent"))
		check(w.T, err)
		check(w.T, os.RemoveAll(k.dir))
	})
	tool(w.T, k.dir, k.env, "gpg", "--batch", "--passphrase", "", "--quick-generate-key", "trueup <trueup@example.com>", "future-default", "default")
	_, listed, _ := strings.Cut(tool(w.T, k.dir, k.env, "gpg", "--list-keys", "--with-colons"), "fpr:::::::::")
	k.fingerprint, _, _ = strings.Cut(listed, ":")
	return k
}

func (k *keyHolder) startProgram(name, network, address string, args ...string) *rig.Process {
	k.w.Helper()
	command := exec.Command(program(k.w.T, name), args...)
	command.Env = append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + k.dir}, k.env...)
	process := must(rig.Start(command, filepath.Join(k.dir, name+".log")))(k.w.T)
	k.w.Cleanup(process.Kill)
	check(k.w.T, process.Await(func() bool {
		connection, err := net.Dial(network, address)
		return err == nil && connection.Close() == nil
	}))
	return process
}

func (k *keyHolder) socket() string { return filepath.Join(k.dir, "sops.sock") }

func (k *keyHolder) serve(network, address string) *rig.Process {
	k.w.Helper()
	return k.startProgram("sops", network, address, "keyservice", "--network", network, "--address", address)
}

// startVault has a transit key of each name.
func (k *keyHolder) startVault(keys ...string) {
	k.w.Helper()
	address := must(rig.FreeAddress())(k.w.T)
	k.vault = "http://" + address
	k.env = append(k.env, "VAULT_ADDR="+k.vault, "VAULT_TOKEN=t0ken-of-the-service")
	config := k.w.file("vault.hcl", "disable_clustering = true") // Else it takes the next port too, which may be in use.
	process := k.startProgram("vault", "tcp", address, "server", "-dev", "-config="+config, "-dev-listen-address="+address, "-dev-root-token-id=t0ken-of-the-service")
	post := func(path, body string) bool {
		request := must(http.NewRequest(http.MethodPost, k.vault+"/v1/"+path, strings.NewReader(body)))(k.w.T)
		request.Header.Set("X-Vault-Token", "t0ken-of-the-service")
		response, err := http.DefaultClient.Do(request)
		return err == nil && response.Body.Close() == nil && response.StatusCode < http.StatusMultipleChoices
	}
	check(k.w.T, process.Await(func() bool { return post("sys/mounts/sops", `{"type": "transit"}`) }))
	for _, key := range keys {
		check(k.w.T, process.Await(func() bool { return post("sops/keys/"+key, "{}") }))
	}
}

func (k *keyHolder) vaultKey(name string) string { return k.vault + "/v1/sops/keys/" + name }

func (k *keyHolder) encrypt(name, text string, flags ...string) string {
	k.w.Helper()
	return tool(k.w.T, k.dir, k.env, "sops", append(append([]string{"--encrypt"}, flags...), k.w.file("plain/"+name, text))...)
}

func TestKeyServiceOpensPGP(t *testing.T) {
	w := newWorld(t)
	k := w.keyHolder()
	pgp := "--pgp=" + k.fingerprint
	g := w.git()
	g.commit(files{
		"s.yaml":               k.encrypt("s.yaml", secret("s", "a: "+sealedText), pgp, onlyData),
		"g/kustomization.yaml": "generatorOptions: {disableNameSuffixHash: true}\nsecretGenerator: [{name: g, envs: [a.env]}]",
		"g/a.env":              k.encrypt("a.env", "A="+sealedText+"\n", pgp),
	})
	w.refuses(nil, "s.yaml", "--sops-keyservice")
	w.refuses([]string{"--sops-keyservice=" + k.socket()}, "must be unix:///")
	w.flags = append(w.flags, "--sops-keyservice=unix://"+k.socket())
	w.refuses(nil, "s.yaml", "the key service has failed", "no such file")
	w.once("--dry-run", "--skip-encrypted").says("not verified")

	// A daemon may start before the container beside it.
	d := w.daemon()
	service := k.serve("unix", k.socket())
	w.await("Secret/s", "data a", encoded(sealedText))
	w.await("Secret/g", "data A", encoded(sealedText))
	service.Kill()
	g.commit(files{"c.yaml": configMap("c", "a: x")})
	d.pass()
	w.expect("ConfigMap/c", "data a", "x")
	d.stop()
	d.neverSays(sealedText, encoded(sealedText))

	address := must(rig.FreeAddress())(t)
	k.serve("tcp", address)
	w.settled("--sops-keyservice=tcp://" + address)
}

func TestKeyServiceAsksOnlyTheVaultsThatAreListed(t *testing.T) {
	s := newSetsWorld(t)
	k := s.keyHolder()
	k.startVault("team", "platform")
	k.serve("unix", k.socket())
	var contacted atomic.Bool
	stranger := s.serve(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { contacted.Store(true) }))
	sealed := func(name, flag string) string {
		return k.encrypt("s.yaml", secret(name, "a: "+sealedText), flag, onlyData)
	}
	team, platform := "--hc-vault-transit="+k.vaultKey("team"), "--hc-vault-transit="+k.vaultKey("platform")
	s.push(files{
		"trueup.yaml":          setsFile(everyApp, "path: teams/*, sops-recipients: ['"+k.vaultKey("team")+"', "+k.fingerprint+"]", "name: chart, path: chart, values: [chart/s.yaml]"),
		"apps/platform/s.yaml": sealed("platform", platform),
		"apps/moved/s.yaml":    strings.ReplaceAll(sealed("moved", platform), k.vault, stranger.URL),
		"apps/astray/s.yaml":   strings.ReplaceAll(sealed("astray", platform), "key_name: platform", "key_name: ../../sys/seal"),
		"teams/own/s.yaml":     sealed("own", team),
		"teams/copied/s.yaml":  sealed("copied", platform),
		"teams/renamed/s.yaml": strings.ReplaceAll(sealed("renamed", platform), "key_name: platform", "key_name: team"),
		"teams/pgp/s.yaml":     sealed("pgp", "--pgp="+k.fingerprint),
		"chart/Chart.yaml":     chartYAML("chart", "1.0.0", ""), "chart/templates/s.yaml": secret("chart", "a: '{{ .Values.a }}'"),
		"chart/s.yaml": k.encrypt("values.yaml", "a: "+sealedText+"\n", platform),
	})
	s.flags = append(s.flags, "--sops-keyservice=unix://"+k.socket())
	s.once().exits(2).says("its key is in the vault " + k.vault + "; if that is yours, list it with --sops-vault")
	s.expectGone("Secret/platform")
	reports := s.once("--sops-vault", k.vault+"/").exits(2).neverSays(sealedText, encoded(sealedText), "t0ken").bySet()
	for name, want := range map[string]string{
		"platform": "", "own": "", "chart": "", "moved": "list it with --sops-vault", "astray": "not plain",
		"copied": "sops-recipients lack its key", "renamed": "the key service has failed", "pgp": "no PGP key",
	} {
		if got := strings.Join(reports[name].Errors, " "); !strings.Contains(got, want) || (want == "") != (got == "") {
			t.Errorf("%s: %q, want %q", name, got, want)
		} else if want == "" {
			s.expect("Secret/"+name, "data a", encoded(sealedText))
		}
	}
	s.env = append(s.env, "VAULT_ADDR="+k.vault)
	if s.once("--only=platform").exits(0); contacted.Load() {
		t.Fatal("a server that a file names was contacted")
	}
}

func TestKeyServiceStandsInForFluxsIdentity(t *testing.T) {
	f := besideStandIn(t)
	k := f.keyHolder()
	plain := files{"app.yaml": secret("s", "a: "+sealedText)}
	f.standIn.plaintext.Store(&plain)
	f.install("decryption: {provider: sops},", k.encrypt("app.yaml", plain["app.yaml"], "--pgp="+k.fingerprint, onlyData))
	f.flags = append(f.flags, "--sops-keyservice=unix://"+k.socket())
	d := f.daemon()
	d.awaitLog("the key service has failed")
	k.serve("unix", k.socket())
	eventually(t, "the build is verified", func() bool { return !strings.Contains(d.get("/report"), "unverified") })
	f.freeze() // So that it is trueup that corrects the edit.
	defer f.standIn.busy.Unlock()
	f.edit("node-fetch", "Secret/s", `{data: {a: eA==}}`)
	f.await("Secret/s", "data a", encoded(sealedText))
}

func TestKeyServiceComponentFitsBothWaysToRun(t *testing.T) {
	w := newWorld(t)
	w.kubectl("apply", "-f", w.overlay(files{"kustomization.yaml": "namespace: $NS\nresources: [deploy/namespace]\ncomponents: [deploy/sops-keyservice]" + deployedSettings}))
	check(t, os.RemoveAll(filepath.Join(w.home, "overlay")))
	built := w.overlay(files{
		"gotk-components.yaml": fluxInstall(t), "kustomization.yaml": "resources: [gotk-components.yaml]\ncomponents: [deploy/flux-sidecar, deploy/sops-keyservice]",
	})
	for document := range strings.SplitSeq(string(must(os.ReadFile(built))(t)), "\n---\n") {
		if strings.Contains(document, "name: trueup\n") {
			w.create("test", strings.NewReplacer("namespace: flux-system", "namespace: $NS", "priorityClassName: system-cluster-critical", "").Replace(document))
		}
	}
	for _, address := range []string{"Deployment/trueup", "Deployment/kustomize-controller"} {
		w.admitsRestrictedPod(address)
		w.remove("Pod/probe")
		containers := w.value(address, "spec template spec containers")
		if !strings.Contains(containers, `"value":"unix:///run/sops/keyservice.sock"`) || strings.Count(containers, `"mountPath":"/run/sops"`) != 2 {
			t.Error(containers)
		}
	}
	w.expect("Deployment/kustomize-controller", container+"name", "manager")

	// The container's own command must start again where a socket was left behind.
	k := w.keyHolder()
	script := strings.ReplaceAll(w.value("Deployment/trueup", "spec template spec containers 1 command 2"), "/run/sops", k.dir)
	k.env = append(k.env, "PATH="+filepath.Dir(program(t, "sops"))+":"+os.Getenv("PATH"))
	socket := filepath.Join(k.dir, "keyservice.sock")
	k.startProgram("sh", "unix", socket, "-c", script).Kill()
	k.startProgram("sh", "unix", socket, "-c", script)
	w.write(files{"s.yaml": k.encrypt("s.yaml", secret("s", "a: "+sealedText), "--pgp="+k.fingerprint, onlyData)})
	w.env = append(w.env, "TRUEUP_SOPS_KEYSERVICE=unix://"+socket)
	w.once().exits(0)
}
