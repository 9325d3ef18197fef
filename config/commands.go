package config

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/common/model"
	"github.com/spf13/pflag"
	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/redact"
)

// Arguments are what a command is given besides the flags of a deployment.
type Arguments struct {
	// Names are those of sets, or for keep those of objects.
	Names []string
	// To, For and Reason are the flags of a pin.
	To     string
	For    time.Duration
	Reason string
	// Since is zero for the whole history.
	Since time.Duration
	// Revision is what wait waits for.
	Revision string
	// Folder and DryRun are for keep, whose Reconcile is that of a preview.
	Folder string
	DryRun bool
}

// command is one that ends by itself.
type command struct {
	usage string
	// flags are those that it takes besides sharedFlags, each with the command's own help or "".
	flags map[string]string
	// fewest and most bound its names. --all takes their place.
	fewest, most int
}

const allSets = "every set, or with -n those of one namespace"

var (
	sharedFlags = []string{"kubeconfig", "context", "as", "namespace", "output", "override-manager", "timeout", "log-level", "log-encoding", "help"}
	commands    = map[string]command{
		"scan": {flags: map[string]string{"all": "", "exit-code": ""}, usage: `Usage: trueup scan [flags]

Lists the hand edits on what Flux, Helm, Argo CD and trueup have deployed, in all namespaces unless -n is given.
It reads only metadata. --override-manager names more tools of people. It exits 1 if there is a hand edit.
`},
		"status": {flags: map[string]string{
			"max-pause": "", "health-rules": "", "output": "`format` of the report on stdout: text, json, markdown, none, or html for the page as one file",
		}, most: 1, usage: `Usage: trueup status [NAME] [flags]

Lists every set with its revision, health, drift, pauses and pins, in all namespaces unless -n is given.
With a name it adds the objects that need attention, and the last ten deploys. It exits 2 if it cannot read the inventories.
`},
		"history": {flags: map[string]string{"since": ""}, most: 1, usage: `Usage: trueup history [NAME] [flags]

Lists the deploys, rollbacks, freezes, pauses and hand edits of one set or of all, the newest first.
`},
		"wait": {fewest: 1, most: math.MaxInt, flags: map[string]string{
			"all": "every set that this checkout's repository feeds, or with -n those of one namespace", "revision": "", "health-rules": "",
			"flux-kustomization": "wait for the Kustomization `namespace/name` and all that it deploys; repeatable",
		}, usage: `Usage: trueup wait NAME...|--all|--flux-kustomization NAMESPACE/NAME [flags]

Waits until a commit, or one that descends from it in the checkout around the working folder, is deployed and ready.
It exits 2 with the cause as soon as that commit has failed, or at --timeout.
`},
		"rollback": {fewest: 1, most: 1, flags: map[string]string{
			"to": "", "reason": "", "wait": "wait until the earlier deploy is back and ready", "dry-run": "print what would change back, and pin nothing",
		}, usage: `Usage: trueup rollback NAME [flags]

Pins a set to an earlier deploy, which its daemon or its next run then deploys and guards. It runs no hooks, and deletes no
claim, Secret or Namespace. The rollback ends with trueup resume, or when a later commit has mended what was rolled back.
`},
		"freeze": {fewest: 1, most: math.MaxInt, flags: map[string]string{"all": allSets, "for": "", "reason": ""},
			usage: `Usage: trueup freeze NAME...|--all [flags]

Pins sets to what they have now. Nothing is deployed or pruned, and drift is still corrected.
`},
		"resume": {fewest: 1, most: math.MaxInt, flags: map[string]string{"all": allSets}, usage: `Usage: trueup resume NAME...|--all [flags]

Ends a rollback or a freeze, so that the newest revision is deployed.
`},
	}
)

func (c command) takes(flag string) bool {
	_, isOwn := c.flags[flag]
	return isOwn || slices.Contains(sharedFlags, flag)
}

// commandFlags are for commands alone. The help of a deployment does not list them.
func (f *flags) commandFlags(s *pflag.FlagSet) {
	a := &f.Arguments
	s.BoolVar(&f.All, "all", false, "also list the fields of controllers, and what people made and nothing deploys")
	s.StringVar(&a.To, "to", "", "`revision` of a deploy in the history: a commit, digest, tag or version (default: the last that differs and became ready)")
	s.Var((*span)(&a.For), "for", "how long, such as 4h or 3d (default: until trueup resume)")
	s.Var((*span)(&a.Since), "since", "only what is younger than this, such as 2h or 1d (default: all that is kept)")
	s.StringVar(&a.Revision, "revision", "HEAD", "`commit` to wait for, under any name that Git knows it by; or the digest of an OCI artifact")
	s.StringVar(&a.Reason, "reason", "", "`text` to show with the pin")
}

// span is a positive duration that may also be given in days.
type span time.Duration

func (s *span) Type() string { return "duration" }

func (s *span) String() string { return strings.TrimSuffix(time.Duration(*s).String(), "0s") }

func (s *span) Set(text string) error {
	length, err := model.ParseDuration(text)
	if err != nil || length <= 0 {
		return errors.New("write a duration such as 30m, 4h or 3d")
	}
	*s = span(length)
	return nil
}

// refuseCommandFlags is for a deployment.
func (f *flags) refuseCommandFlags() (err error) {
	f.ofCommands.VisitAll(func(flag *pflag.Flag) {
		takers := list.Where(slices.Sorted(maps.Keys(commands)), func(name string) bool { return commands[name].takes(flag.Name) })
		if flag.Changed {
			err = fmt.Errorf("--%s is for trueup %s", flag.Name, strings.Join(takers, ", "))
		}
	})
	return err
}

func (f *flags) parseCommand(name string, getenv func(string) string) (Config, error) {
	c := commands[name]
	own := pflag.NewFlagSet(name, pflag.ContinueOnError)
	var stray string
	f.set.VisitAll(func(flag *pflag.Flag) {
		if c.takes(flag.Name) {
			flag.Usage = cmp.Or(c.flags[flag.Name], usageInCommands[flag.Name], flag.Usage)
			own.AddFlag(flag)
		} else if flag.Changed {
			stray = flag.Name
		}
	})
	args := f.set.Args()[1:]
	// A report writes a set with its namespace, and beside Helm with a kind before that.
	if parts := strings.Split(f.set.Arg(1), "/"); len(args) == 1 && (len(parts) == 2 || len(parts) == 3) && !f.set.Changed("namespace") {
		_ = f.set.Set("namespace", parts[len(parts)-2]) // checkCommand judges it.
		args = parts[len(parts)-1:]
	}
	wrong := slices.IndexFunc(args, func(arg string) bool { return len(validation.IsDNS1123Subdomain(arg)) > 0 })
	if len(args) > c.most {
		wrong = len(args) - 1
	}
	switch {
	case f.help:
		return Config{Help: c.usage + "\nFlags:\n" + usageOf(own)}, nil
	case stray != "":
		return Config{}, fmt.Errorf("trueup %s does not take --%s; see trueup %[1]s --help", name, stray)
	case wrong >= 0:
		return Config{}, fmt.Errorf("unexpected argument %q; see trueup %s --help", redact.URLs(args[wrong]), name)
	case c.fewest > 0 && len(list.Where([]bool{len(args) > 0, f.All, f.guards()}, func(given bool) bool { return given })) != 1:
		return Config{}, errors.New(strings.ToLower(c.usage[:1]) + c.usage[1:strings.Index(c.usage, "\n")] + "; trueup status lists the sets")
	}
	f.set = own // The environment may be set up for a deployment.
	f.Command = name
	f.Arguments.Names = args
	if len(args) == 1 {
		f.Reconcile.Name = args[0]
	}
	return f.finish(func() error { return f.readEnvironment(getenv) }, f.checkValues, f.checkCommand, f.loadCluster)
}

var usageInCommands = map[string]string{
	"namespace":        "`namespace` to look in (default: all)",
	"override-manager": "`prefix` of one more field manager that stands for a person; repeatable",
	"timeout":          "limit on the command, waiting included",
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
