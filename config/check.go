package config

import (
	"cmp"
	"errors"
	"fmt"
	"net"
	"net/url"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/trueup-gitops/trueup/drift"
)

var (
	// fetchFlags say where the source is, and deployFlags what trueup makes of it.
	fetchFlags  = []string{"source", "ref", "semver", "source-auth", "host-auth", "insecure-registry", "verify-key"}
	deployFlags = []string{
		"path", "var", "chart", "values", "set", "set-string", "crds", "regenerate", "release-name", "create-namespace",
		"field-manager", "force-conflicts", "adopt", "validate", "prune", "max-prune", "orphan", "allow-empty", "recreate", "partial", "wait",
		"sets", "only", "prune-sets",
	}
	guardFlags = []string{"flux-kustomization", "flux-selector", "flux-helmrelease", "flux-helmrelease-selector", "helm-release"}
	ofOneSet   = []string{"path", "chart", "release-name"}
	fluxOnly   = []string{"events-addr", "default-service-account"}
	daemonOnly = []string{"enable-leader-election", "listen-addr", "web", "trigger-secret-file"}
)

// firstGiven returns the first of the flags that has another value than its default.
func (f *flags) firstGiven(names []string) string {
	for _, name := range names {
		if flag := f.set.Lookup(name); flag.Value.String() != flag.DefValue {
			return "--" + name
		}
	}
	return ""
}

func (f *flags) checkCombinations() error {
	sourceOnly := slices.Concat(fetchFlags, deployFlags)
	if f.foresees() {
		sourceOnly = deployFlags
	}
	switch {
	case f.foresees() && (!f.Once || !f.Reconcile.DryRun):
		return errors.New("--source cannot be combined with --flux-kustomization, except to preview a pull request; add --once --dry-run, or drop it")
	case f.source.URL == "-" && (!f.Once || f.foresees()):
		return errors.New("--source - reads manifests from standard input, so it needs --once, and cannot stand in for Flux's source")
	case f.guards() && f.firstGiven(sourceOnly) != "":
		return fmt.Errorf("%s cannot be combined with %s, where Flux or Helm decides; drop it", f.firstGiven(sourceOnly), f.firstGiven(guardFlags))
	case !f.guards() && f.source.URL == "":
		return errors.New("give --source, or --flux-kustomization, --flux-helmrelease or --helm-release to guard what Flux or Helm deploys; " +
			"try trueup scan, or see trueup --help")
	case !f.guards() && f.firstGiven(fluxOnly) != "":
		return fmt.Errorf("%s needs --flux-kustomization, or another flag that names what to guard", f.firstGiven(fluxOnly))
	case f.Once && f.firstGiven(daemonOnly) != "":
		return fmt.Errorf("%s is for the daemon; drop it or --once", f.firstGiven(daemonOnly))
	case !f.Once && len(f.Reconcile.Chart.Regenerate) > 0:
		return errors.New("--regenerate needs --once, as a daemon would make new values at every start")
	case f.Reconcile.Sets.File != "" && (f.source.URL == "-" || f.firstGiven(ofOneSet) != ""):
		return fmt.Errorf("%s cannot be combined with --sets, whose file says that for each set", cmp.Or(f.firstGiven(ofOneSet), "--source -"))
	case f.Reconcile.Sets.Prune && f.Reconcile.Name == "":
		return errors.New("--prune-sets needs --name, so that what may be deleted does not depend on how the source is spelt")
	case f.Reconcile.Prune && f.Reconcile.Name == "" && f.Reconcile.Sets.File == "":
		return errors.New("--prune needs --name, so that what may be deleted does not depend on how the source is spelt")
	case f.TriggerSecretFile != "" && f.ListenAddr == "":
		return errors.New("--trigger-secret-file needs --listen-addr")
	case f.Web && f.ListenAddr == "":
		return errors.New("--web needs --listen-addr, such as 127.0.0.1:9441")
	}
	return nil
}

func (f *flags) checkValues() error {
	if given, err := strconv.ParseBool(f.exitCode); err == nil {
		f.exitCode = strconv.FormatBool(given)
	}
	f.ExitCode = f.exitCode != "false"
	f.ExitCodeSparesDrift = f.exitCode == "source"
	formats := []string{"text", "json", "markdown", "none"}
	if f.Command == "status" {
		formats = append(formats, "html")
	}
	for _, choice := range []struct {
		flag, value string
		allowed     []string
	}{
		{"output", f.Output, formats},
		{"exit-code", f.exitCode, []string{"true", "false", "source"}},
		{"validate", f.validate, []string{"strict", "warn"}},
		{"drift", f.drift, []string{"correct", "report"}},
		{"log-level", f.LogLevel, []string{"debug", "info", "warn", "error"}},
		{"log-encoding", cmp.Or(f.LogEncoding, "json"), []string{"console", "json"}},
	} {
		if !slices.Contains(choice.allowed, choice.value) {
			return fmt.Errorf("--%s %q must be one of %s", choice.flag, choice.value, strings.Join(choice.allowed, ", "))
		}
	}
	for flag, address := range map[string]string{"drift-decider": f.decider, "events-addr": f.Reconcile.Flux.EventsAddr} {
		if parsed, err := url.Parse(address); address != "" && (err != nil || parsed.Host == "" || (parsed.Scheme != "http" && parsed.Scheme != "https")) {
			return fmt.Errorf("--%s must be an http:// or https:// URL", flag)
		}
	}
	o := &f.Reconcile
	size, sizeErr := resource.ParseQuantity(f.maxSourceSize)
	_, _, addressErr := net.SplitHostPort(cmp.Or(f.ListenAddr, ":0"))
	switch {
	case sizeErr != nil || size.Value() <= 0 || size.Value() > 1<<50:
		return fmt.Errorf("--max-source-size %q must be a size such as 512Mi", f.maxSourceSize)
	case addressErr != nil:
		return fmt.Errorf("--listen-addr %q must be host:port or :port", f.ListenAddr)
	case o.Timeout <= 0:
		return errors.New("--timeout must be positive, such as 5m")
	case o.Interval <= 0:
		return errors.New("--interval must be positive, such as 1m")
	case o.Concurrency <= 0:
		return errors.New("--concurrency must be at least 1")
	case o.FieldManager == "" || len(o.FieldManager) > 128:
		return errors.New("--field-manager must have between 1 and 128 characters")
	case !filepath.IsLocal(cmp.Or(strings.TrimLeft(o.Path, "/"), ".")):
		return fmt.Errorf("--path %s leads out of the source; point --source at a folder that contains it", o.Path)
	}
	f.source.MaxSize, o.Flux.MaxArtifactSize = size.Value(), size.Value()
	o.ReportConflicts, o.DropUnknownFields, o.Drift = !f.forceConflicts, f.validate == "warn", drift.Action(f.drift)
	if f.decider != "" {
		o.Policy = drift.Decider(f.decider)
	}
	for _, name := range o.OverrideManagers {
		if match := withOperation.FindStringSubmatch(name); match != nil {
			f.Warnings = append(f.Warnings, fmt.Sprintf("--override-manager %q is taken as one manager's name; "+
				"write just %q, which covers both Apply and Update", name, match[1]))
		} else if strings.Contains(name, ",") {
			f.Warnings = append(f.Warnings, fmt.Sprintf("--override-manager %q is taken as one manager's name; repeat the flag for several", name))
		}
	}
	return nil
}
