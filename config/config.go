// Package config turns flags and the environment into one validated value.
package config

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/reconcile"
	"github.com/trueup-gitops/trueup/sources"
)

// Config is a validated command line.
type Config struct {
	// Help is the text to print, if help was asked for. With Help or Version, nothing else is set.
	Help    string
	Version bool

	// Command is its name, or "" for a deployment. For any but keep, Reconcile has the cluster, a namespace only if one was
	// given, and the name of the set that was asked for. All is --all.
	Command   string
	Arguments Arguments
	All       bool

	// Reconcile is complete but for its logger, metrics and callbacks.
	Reconcile reconcile.Options
	Once      bool
	// ExitCode is whether a difference makes the exit status 1.
	ExitCode bool
	// ExitCodeSparesDrift is set if only a change of the source that was not made counts as one.
	ExitCodeSparesDrift bool
	Output              string
	ListenAddr          string
	Web                 bool
	TriggerSecretFile   string
	LogLevel            string
	// LogEncoding is "" if it depends on the terminal.
	LogEncoding string
	// Warnings are about values that are valid but look like mistakes.
	Warnings []string
}

// Parse reads args, without the program's name, and the environment. It makes no network call.
// An error is one line that says what to change.
func Parse(args []string, getenv func(string) string) (Config, error) {
	f := newFlags()
	if err := f.set.ParseAll(args, f.take); err != nil {
		help := "trueup --help"
		if _, isCommand := commands[args[0]]; isCommand || args[0] == "keep" {
			help = "trueup " + args[0] + " --help"
		}
		return Config{}, errors.New(redact.URLs(err.Error()) + "; see " + help)
	}
	if f.set.Arg(0) == "keep" {
		return f.parseKeep(getenv)
	}
	if _, isCommand := commands[f.set.Arg(0)]; isCommand {
		return f.parseCommand(f.set.Arg(0), getenv)
	}
	switch {
	case f.help:
		return Config{Help: f.usage()}, nil
	case f.version:
		return Config{Version: true}, nil
	case f.set.NArg() > 0 && slices.Contains([]string{"true", "false"}, f.set.Arg(0)):
		return Config{}, fmt.Errorf("unexpected argument %s; write a switch as --flag=%[1]s", f.set.Arg(0))
	case f.set.NArg() > 0:
		return Config{}, fmt.Errorf("unexpected argument %q; trueup --help lists the commands", redact.URLs(f.set.Arg(0)))
	}
	return f.finish(f.refuseCommandFlags, func() error { return f.readEnvironment(getenv) }, f.checkCombinations, f.checkValues, f.readVars,
		f.openSource, f.loadCluster, f.takeSets)
}

func (f *flags) finish(steps ...func() error) (Config, error) {
	for _, step := range steps {
		if err := step(); err != nil {
			return Config{}, err
		}
	}
	return f.Config, nil
}

// take sets one flag. Of one that is not repeatable the last value counts, which for these may not be what is meant.
func (f *flags) take(flag *pflag.Flag, value string) error {
	if flag.Changed && flag.Value.String() != value && (flag.Name == "path" || flag.Name == "source") {
		f.Warnings = append(f.Warnings, fmt.Sprintf("--%s is given more than once, and only the last, %s, counts; a set has one source and one path",
			flag.Name, redact.URLs(value)))
	}
	return f.set.Set(flag.Name, value)
}

func (f *flags) readEnvironment(getenv func(string) string) (err error) {
	f.set.VisitAll(func(flag *pflag.Flag) {
		name := "TRUEUP_" + strings.ToUpper(strings.ReplaceAll(flag.Name, "-", "_"))
		values := []string{getenv(name)}
		// CI jobs use TRUEUP_VERSION to say which trueup to install.
		if flag.Changed || values[0] == "" || flag.Name == "version" || flag.Name == "help" || f.isOnlyTyped(flag.Name) {
			return
		}
		if flag.Name == "regenerate" {
			err = cmp.Or(err, fmt.Errorf("%s would make new values in every run; unset it, and give --regenerate on the command line", name))
			return
		}
		if flag.Value.Type() == "stringArray" {
			values = strings.Split(values[0], ",")
		}
		for _, value := range values {
			if f.set.Set(flag.Name, strings.TrimSpace(value)) != nil && err == nil {
				err = fmt.Errorf("%s=%q is not a valid %s", name, value, flag.Value.Type())
			}
		}
	})
	if f.Command != "" || err != nil {
		return err
	}
	if f.set.Changed("sops-age-key-file") {
		keys, _ := desired.ReadAgeKeys(f.Reconcile.AgeKeyFile, "")
		err = keys.Fault
	} else if !f.guards() {
		f.Reconcile.AgeKeyFile = getenv("SOPS_AGE_KEY_FILE")
		f.Reconcile.AgeKeyFileOptional = true // What the environment names may be for other programs.
	}
	if o := &f.Reconcile; len(o.KeyServices) > 0 && len(o.Vaults) == 0 {
		o.Vaults = strings.Fields(getenv("VAULT_ADDR"))
	}
	if !f.guards() {
		f.Reconcile.AgeKeys = getenv("SOPS_AGE_KEY")
	}
	return err
}

// isOnlyTyped keeps the environment from saying what a command is to do, as it may be set up for a deployment.
func (f *flags) isOnlyTyped(flag string) bool {
	if f.Command == "scan" {
		return false
	}
	return f.ofCommands.Lookup(flag) != nil || (f.Command == "rollback" && flag == "wait") || (f.Command == "wait" && flag == "flux-kustomization")
}

// guards reports whether another program deploys the objects.
func (f *flags) guards() bool { return f.firstGiven(guardFlags) != "" }

// foresees reports whether the source is a pull request against Flux.
func (f *flags) foresees() bool {
	return f.source.URL != "" && len(f.Reconcile.Flux.Kustomizations) > 0
}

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

var (
	withOperation = regexp.MustCompile(`(?i)^(.*):(apply|update)$`)
	variableName  = regexp.MustCompile(`^[A-Za-z_]\w*$`)
)

func (f *flags) readVars() error {
	f.Reconcile.Vars = map[string]string{}
	for i, assignment := range f.vars {
		name, value, assigned := strings.Cut(assignment, "=")
		if !assigned || !variableName.MatchString(name) { // It may be a secret, so it is not shown.
			return fmt.Errorf("--var number %d must be NAME=value, with a name of letters, digits and _", i+1)
		}
		f.Reconcile.Vars[name] = value
	}
	return nil
}

func (f *flags) openSource() (err error) {
	o := &f.Reconcile
	if userCache, err := os.UserCacheDir(); err == nil && f.source.CacheDir == "" {
		f.source.CacheDir = filepath.Join(userCache, "trueup")
	}
	o.ScratchDir = f.source.CacheDir
	if f.guards() && !f.foresees() {
		o.Name = cmp.Or(o.Name, guardName(o))
		return nil
	}
	o.Name = cmp.Or(o.Name, defaultName(f.source.URL, path.Join(f.source.Chart, o.Path, o.Sets.File)))
	if f.hosts, err = readHostAuth(f.hostAuth, f.source); err != nil {
		return err
	}
	f.source.AuthDir = cmp.Or(f.source.AuthDir, f.hosts.authFor(f.source.URL))
	o.Chart.Dependency = dependencies(len(f.source.VerifyKeys) > 0, f.source, f.hosts)
	o.Source, err = sources.New(f.source)
	return err
}

// guardName names the Lease. Turning Helm on beside Kustomizations keeps it, so that an old and a new Pod share one.
func guardName(o *reconcile.Options) string {
	guarded := append(slices.Sorted(slices.Values(o.Flux.Kustomizations)), o.Flux.Selector)
	if len(o.Flux.Kustomizations) > 0 || o.Flux.Selector != "" {
		return "flux-" + shortHash(guarded...)
	}
	ofFlux, ofCLI := slices.Sorted(slices.Values(o.Flux.HelmReleases)), slices.Sorted(slices.Values(o.HelmReleases))
	return "helm-" + shortHash(slices.Concat(ofFlux, []string{o.Flux.HelmReleaseSelector}, ofCLI)...)
}

var (
	scpUser    = regexp.MustCompile(`^[\w.-]+@([\w.-]+):`)
	ociVersion = regexp.MustCompile(`(:[^/:@]+)?(@[^/]+)?$`)
	notInLabel = regexp.MustCompile(`[^a-z0-9]+`)
)

// defaultName is stored in clusters, so it must never change for the same source and path.
func defaultName(source, dir string) string {
	scheme, location, isURL := strings.Cut(redact.URLs(source), "://")
	switch {
	case scheme == "oci" && isURL:
		location = ociVersion.ReplaceAllString(strings.TrimRight(location, "/"), "")
	case isURL:
	case scpUser.MatchString(source):
		location = scpUser.ReplaceAllString(source, "$1/")
	default:
		location, _ = filepath.Abs(source)
	}
	location = strings.TrimSuffix(path.Clean(filepath.ToSlash(location)), ".git")
	dir = path.Clean("/" + filepath.ToSlash(dir))
	slug := notInLabel.ReplaceAllString(strings.ToLower(path.Base(location)+dir), "-")
	slug = strings.Trim(slug[:min(len(slug), 40)], "-")
	return cmp.Or(slug, "set") + "-" + shortHash(location, dir)
}

func shortHash(parts ...string) string {
	return fmt.Sprintf("%.4x", sha256.Sum256([]byte(strings.Join(parts, "\n"))))
}
