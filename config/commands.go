package config

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/trueup-gitops/trueup/internal/redact"
)

// command is one that only reads.
type command struct {
	usage string
	// flags are those that it takes besides sharedFlags.
	flags     []string
	takesName bool
}

var (
	sharedFlags = []string{"kubeconfig", "context", "as", "namespace", "output", "override-manager", "timeout", "log-level", "log-encoding", "help"}
	commands    = map[string]command{
		"scan": {flags: []string{"all", "exit-code"}, usage: `Usage: trueup scan [flags]

Lists the hand edits on what Flux, Helm, Argo CD and trueup have deployed, in all namespaces unless -n is given.
It reads only metadata. --override-manager names more tools of people. It exits 1 if there is a hand edit.
`},
		"status": {flags: []string{"max-pause", "health-rules"}, takesName: true, usage: `Usage: trueup status [NAME] [flags]

Lists every set with its revision, health, drift and pauses, in all namespaces unless -n is given.
With a name it adds the objects that need attention, and the last ten deploys. It exits 2 if it cannot read the inventories.
`},
	}
)

func (c command) takes(flag string) bool {
	return slices.Contains(sharedFlags, flag) || slices.Contains(c.flags, flag)
}

func (f *flags) parseCommand(name string, getenv func(string) string) (Config, error) {
	c := commands[name]
	own := pflag.NewFlagSet(name, pflag.ContinueOnError)
	var stray string
	f.set.VisitAll(func(flag *pflag.Flag) {
		if c.takes(flag.Name) {
			own.AddFlag(flag)
		} else if flag.Changed {
			stray = flag.Name
		}
	})
	args := f.set.Args()[1:]
	switch {
	case f.help:
		return Config{Help: c.usage + "\nFlags:\n" + own.FlagUsagesWrapped(helpWidth)}, nil
	case stray != "":
		return Config{}, fmt.Errorf("trueup %s does not take --%s; see trueup %[1]s --help", name, stray)
	case len(args) > 1 || (len(args) == 1 && (!c.takesName || len(validation.IsDNS1123Label(args[0])) > 0)):
		return Config{}, fmt.Errorf("unexpected argument %q; see trueup %s --help", redact.URLs(args[len(args)-1]), name)
	}
	f.set = own // The environment may be set up for a deployment.
	f.Command = name
	f.Reconcile.Name = strings.Join(args, "")
	return f.finish(func() error { return f.readEnvironment(getenv) }, f.checkValues, f.checkCommand, f.loadCluster)
}

func (f *flags) checkCommand() error {
	if namespace := f.Reconcile.Namespace; namespace != "" && len(validation.IsDNS1123Label(namespace)) > 0 {
		return fmt.Errorf("--namespace %q is not the name of a namespace", namespace)
	}
	if slices.ContainsFunc(f.Reconcile.OverrideManagers, func(name string) bool { return strings.TrimSpace(name) == "" }) {
		return errors.New("--override-manager is empty, which would match every manager; give a name")
	}
	return nil
}
