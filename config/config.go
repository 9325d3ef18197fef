// Package config turns flags and the environment into one validated value.
package config

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/reconcile"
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
