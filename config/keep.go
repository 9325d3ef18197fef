package config

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/trueup-gitops/trueup/internal/redact"
)

const keepUsage = `Usage: trueup keep [KIND/NAME...] --source FOLDER [flags]

Writes the edits that people have made in the cluster into a checkout, and prints the diff. It neither commits nor writes to
the cluster. If any edit cannot be kept, it changes no file, says why, and exits 2.

Give it the flags that deploy or preview the set, with the checkout as --source. It takes all of those; these matter most.
`

var keepFlags = map[string]string{
	"source": "the `folder` of the checkout", "dry-run": "print the diff, and change no file", "path": "", "name": "", "namespace": "", "sets": "", "only": "",
	"flux-kustomization": "the Kustomization `namespace/name` whose tree the checkout has", "override-manager": usageInCommands["override-manager"],
	"var": "", "kubeconfig": "", "context": "", "output": "",
}

func (f *flags) parseKeep(getenv func(string) string) (Config, error) {
	if f.help {
		shown := pflag.NewFlagSet("keep", pflag.ContinueOnError)
		for name, usage := range keepFlags {
			flag := f.set.Lookup(name)
			flag.Usage = cmp.Or(usage, flag.Usage)
			shown.AddFlag(flag)
		}
		return Config{Help: keepUsage + "\nFlags:\n" + usageOf(shown)}, nil
	}
	cfg, err := f.finish(f.refuseCommandFlags, func() error { return f.readEnvironment(getenv) }, f.checkKeep, f.checkCombinations, f.checkValues, f.readVars,
		f.openSource, f.loadCluster, f.takeSets)
	cfg.Command = "keep"
	return cfg, err
}

// checkKeep also makes the flags those of a preview, whatever they were copied from.
func (f *flags) checkKeep() error {
	f.Arguments.Names = f.set.Args()[1:]
	for _, name := range f.Arguments.Names {
		if parts := strings.Split(name, "/"); len(parts) < 2 || len(parts) > 3 || slices.Contains(parts, "") {
			return fmt.Errorf("unexpected argument %q; name an object like Deployment/web, or Deployment/shop/web", redact.URLs(name))
		}
	}
	if len(f.Reconcile.HelmReleases) > 0 {
		return errors.New("trueup keep cannot write the fix for a release of the Helm CLI; put it into the chart or its values, and run helm upgrade")
	}
	if info, err := os.Stat(f.source.URL); err != nil || !info.IsDir() {
		return errors.New("trueup keep writes into a checkout; clone the repository, and give its folder as --source")
	}
	f.Arguments.Folder, f.Arguments.DryRun = f.source.URL, f.Reconcile.DryRun
	f.Once, f.Reconcile.DryRun = true, true
	f.Reconcile.LeaderElection, f.Web = false, false
	f.ListenAddr, f.TriggerSecretFile = "", ""
	f.source.Ref, f.source.SemVer, f.source.AuthDir, f.source.VerifyKeys = "", "", "", nil
	f.Reconcile.Chart.Regenerate = nil
	return nil
}
