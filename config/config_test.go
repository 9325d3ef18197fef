package config

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/trueup-gitops/trueup/internal/setsfile"
)

const kubeconfig = `{current-context: c, contexts: [{name: c, context: {cluster: c, namespace: shop}}], clusters: [{name: c, cluster: {server: "https://127.0.0.1:1"}}]}`

func parse(t *testing.T, line string, env map[string]string) (Config, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "kubeconfig")
	if err := os.WriteFile(path, []byte(kubeconfig), 0o600); err != nil {
		t.Fatal(err)
	}
	return Parse(append(strings.Fields(line), "--kubeconfig", path), func(name string) string { return env[name] })
}

func TestFlagBeatsEnvironment(t *testing.T) {
	cfg, err := parse(t, "--interval=5s --var=A=b,c", map[string]string{
		"TRUEUP_SOURCE": ".", "TRUEUP_INTERVAL": "1h", "TRUEUP_OVERRIDE_MANAGER": "a, b:Apply", "TRUEUP_FORCE_CONFLICTS": "false", "TRUEUP_VAR": "X=y", "TRUEUP_VERSION": "1.2.3",
	})
	o := cfg.Reconcile
	if err != nil || o.Interval != 5*time.Second || !slices.Equal(o.OverrideManagers, []string{"a", "b:Apply"}) || !o.ReportConflicts ||
		len(o.Vars) != 1 || o.Vars["A"] != "b,c" || o.Namespace != "shop" || len(cfg.Warnings) != 1 || !strings.Contains(cfg.Warnings[0], `just "b"`) {
		t.Fatalf("%v\n%+v", err, cfg)
	}
	if _, err := parse(t, "--source=.", map[string]string{"TRUEUP_PRUNE": "maybe"}); err == nil || !strings.Contains(err.Error(), "TRUEUP_PRUNE") {
		t.Fatal(err)
	}
}

func TestBadFlagsSayWhatToChange(t *testing.T) {
	for line, want := range map[string]string{
		"":                                        "give --source",
		"apply":                                   "trueup --help lists the commands",
		"--source=. --force-conflicts false":      "--flag=false",
		"--source=. --prune":                      "--prune needs --name",
		"--source=. --ref=main":                   "file://",
		"--source=. --path=../x":                  "leads out",
		"--source=. --interval=0":                 "--interval",
		"--source=. --max-source-size=big":        "512Mi",
		"--source=. --var=hunter2":                "NAME=value",
		"--source=. --drift-decider=opa:8181":     "http://",
		"--source=. --events-addr=http://x":       "--flux-kustomization",
		"--source=. --trigger-secret-file=x":      "--listen-addr",
		"--source=. --once --listen-addr=:1":      "--once",
		"--flux-selector=* --prune":               "--prune cannot",
		"--source=ftp://u:hunter2@x/y":            "https://",
		"--source=u:hunter2@example.com/y":        "not a folder",
		"--source=https://x/y --semver=new":       "--semver",
		"--source=https://x/y --semver=1 --ref=a": "give one",
		"--source=https://x/y --verify-key=none":  "--verify-key",
		"--source=oci://x.example/y --ref=a":      "tag in the URL",
		"--source=oci://x.example/y:1 --semver=1": "leave the tag",
		"--source=oci://u:hunter2@x.example":      "oci://registry/repository",
	} {
		if _, err := parse(t, line, nil); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: got %v, want %s", line, err, want)
		}
	}
}

// These names are stored in clusters. A change here would make every such set a stranger to its own objects.
func TestDefaultNameNeverChanges(t *testing.T) {
	for _, source := range []string{
		"https://git.example.com/team/shop.git", "https://user:token@git.example.com/team/shop/", "git@git.example.com:team/shop.git",
		"ssh://git@git.example.com/team/shop", "oci://git.example.com/team/shop:v3", "oci://git.example.com/team/shop:v3@sha256:abc",
	} {
		if got := defaultName(source, "./deploy/"); got != "shop-deploy-03004839" {
			t.Errorf("%s: %s", source, got)
		}
	}
}

func TestEachKeyOfTheSetsFileIsAFlagOfItsShape(t *testing.T) {
	flags := newFlags().set
	for _, key := range slices.Concat(setsfile.SingleKeys, setsfile.ListKeys) {
		flag := flags.Lookup(key)
		if isOwn := key == setsfile.DependsOnKey || key == setsfile.RecipientsKey; isOwn != (flag == nil) {
			t.Errorf("%s: the flag is %v", key, flag)
		} else if !isOwn && (flag.Value.Type() == "stringArray") != slices.Contains(setsfile.ListKeys, key) {
			t.Errorf("%s is a %s", key, flag.Value.Type())
		}
	}
}
