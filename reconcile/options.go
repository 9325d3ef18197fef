package reconcile

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/util/validation"
	"k8s.io/client-go/rest"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/chart"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/engine"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/owner"
	"github.com/trueup-gitops/trueup/internal/sops"
	"github.com/trueup-gitops/trueup/internal/telemetry"
	"github.com/trueup-gitops/trueup/internal/tree"
	"github.com/trueup-gitops/trueup/sources"
)

// Options configure a Reconciler. Most match a flag, which docs/reference/flags.md describes.
// Cluster is required, and either Source and Name, or Flux or HelmReleases. A Source with Flux.Kustomizations and DryRun
// previews a pull request against Flux.
type Options struct {
	Cluster *rest.Config
	// Namespace is for objects that name none, the inventory and the Lease. The default is "default".
	Namespace string
	// Name names the set of objects. Beside Flux it names only the Lease.
	Name string

	Source     sources.Source
	Path       string
	Vars       map[string]string
	AgeKeyFile string
	// AgeKeyFileOptional makes an AgeKeyFile that cannot be read an error only once something is encrypted.
	AgeKeyFileOptional bool
	// AgeKeys are more age identities, as such a file has them.
	AgeKeys string
	// KeyServices and Vaults are --sops-keyservice and --sops-vault.
	KeyServices, Vaults []string
	AllowRemoteBases    bool
	AllowEmpty          bool
	CreateNamespace     bool
	// ScratchDir is where a source is unpacked if the system's temporary folder cannot be written.
	ScratchDir string
	// Chart is for a source that is a Helm chart.
	Chart ChartOptions
	// Sets makes Source that of many sets, and Name that of their group.
	Sets SetsOptions

	OverrideManagers []string
	// FieldManager is "trueup" by default.
	FieldManager string
	// ReportConflicts is --force-conflicts=false.
	ReportConflicts bool
	// DropUnknownFields is --validate=warn.
	DropUnknownFields bool
	Adopt             bool
	Prune             bool
	Recreate          bool
	Wait              bool
	Partial           bool
	DryRun            bool
	FullCheck         bool
	// Strict and SkipEncrypted are only for a dry run.
	Strict        bool
	SkipEncrypted bool
	// HealthRulesFile has the user's rules for when an object is ready. Run reloads it when it changes.
	HealthRulesFile string
	// MaxPrune is a count, or a percentage of the set such as "25%". "" is no limit.
	MaxPrune string
	// Orphan releases what has left the source, in place of deleting it.
	Orphan bool
	// Timeout, Interval and Concurrency are 5 minutes, 1 minute and 64 by default.
	Timeout     time.Duration
	Interval    time.Duration
	Concurrency int

	// Drift is decided by the object's annotation, else by RulesFile, else by Policy, else by Drift, whose
	// default is to correct.
	RulesFile string
	Policy    drift.Policy
	Drift     drift.Action
	// MaxPause is the longest pause that is honoured. Zero turns pausing off.
	MaxPause time.Duration

	Flux FluxOptions
	// HelmReleases are releases that no HelmRelease manages, written namespace/name with globs.
	HelmReleases   []string
	LeaderElection bool
	// NotifyURL, or else the URL in NotifyURLFile, is told what happens.
	NotifyURL, NotifyURLFile string

	// Logger and Metrics may be nil.
	Logger  *zap.Logger
	Metrics prometheus.Registerer
	// OnReport, if set, gets the report of each pass of Run, one call at a time.
	OnReport func(Report)
	// OmitCreatedContent leaves Fields and Manifest out of what reports say of created objects, except in a dry run.
	// They are most of the memory that a large first deploy takes.
	OmitCreatedContent bool
	// OnProgress, if set, is told concurrently how far a phase of a pass has come.
	OnProgress func(phase string, done, total int)
	// OnWaiting, if set, is told twice a second what a rollout waits for, and why.
	OnWaiting func(what string)

	// keyServices is shared by all sets, and made by New.
	keyServices *sops.Services
}

// ChartOptions say how a Helm chart is rendered.
type ChartOptions struct {
	// ReleaseName is the set's name by default.
	ReleaseName string
	// ValuesFiles, Set and SetString are Helm's --values, --set and --set-string.
	ValuesFiles []string
	Set         []string
	SetString   []string
	// CRDs is "create", which is the default, "update" or "skip".
	CRDs string
	// Regenerate has the objects whose generated values are to be made anew, written KIND/NAME. It is only for Once.
	Regenerate []string
	// Dependency returns the source of a dependency that is not vendored. The default uses no credentials but Docker's.
	Dependency func(repository, name, version string) (sources.Source, error)
}

func (c ChartOptions) settings() chart.Settings {
	return chart.Settings{
		ReleaseName: c.ReleaseName, ValuesFiles: c.ValuesFiles, Set: c.Set, SetString: c.SetString, CRDs: chart.CRDPolicy(c.CRDs), Regenerate: c.Regenerate,
	}
}

// FluxOptions choose the Flux Kustomizations and HelmReleases to guard, in place of a source.
type FluxOptions struct {
	// Kustomizations are written namespace/name.
	Kustomizations []string
	// Selector is a label selector, or "*" for all.
	Selector string
	// HelmReleases and HelmReleaseSelector are the same for HelmReleases.
	HelmReleases          []string
	HelmReleaseSelector   string
	DefaultServiceAccount string
	// EventsAddr is the URL of Flux's notification-controller.
	EventsAddr string
	// MaxArtifactSize limits an unpacked artifact, in bytes. The default is 512 MiB.
	MaxArtifactSize int64
}

func (f FluxOptions) guardsKustomizations() bool {
	return len(f.Kustomizations) > 0 || f.Selector != ""
}
func (f FluxOptions) guardsHelmReleases() bool {
	return len(f.HelmReleases) > 0 || f.HelmReleaseSelector != ""
}

// settings returns the options that hold for one set. The others are the process's.
func (o Options) settings(deploys bool) engine.Settings {
	limit, _ := decide.ParseLimit(o.MaxPrune) // validate has checked it.
	return engine.Settings{
		Settings:  decide.Settings{DryRun: o.DryRun, MayAnnotate: !o.DryRun && (deploys || o.Drift != drift.Report), MaxPause: o.MaxPause},
		Namespace: o.Namespace, Adopt: o.Adopt, Wait: o.Wait, Partial: o.Partial, FullCheck: o.FullCheck, Strict: o.Strict,
		Prune: o.Prune || o.Orphan, Orphan: o.Orphan, MaxPrune: limit, Timeout: o.Timeout, Interval: o.Interval, Drift: o.Drift,
		OverrideManagers: o.OverrideManagers, ReportConflicts: o.ReportConflicts, DropUnknownFields: o.DropUnknownFields,
	}
}

// leaseName differs for each choice of sets, so that several Deployments can share one file.
func (o Options) leaseName() string {
	if len(o.Sets.Only) > 0 {
		return "trueup-" + o.Name + "-" + object.Digest(slices.Compact(slices.Sorted(slices.Values(o.Sets.Only))))[:8]
	}
	return "trueup-" + o.Name
}

func (o Options) receiver() telemetry.Receiver {
	return telemetry.Receiver{URL: o.NotifyURL, File: o.NotifyURLFile}
}

// foresees reports whether Source stands in for that of Flux.Kustomizations.
func (o Options) foresees() bool { return o.Source != nil && len(o.Flux.Kustomizations) > 0 }

var errForeseesOnce = errors.New("--source with --flux-kustomization previews a pull request, and needs --once --dry-run")

func (o Options) withDefaults() Options {
	o.Chart.ReleaseName = cmp.Or(o.Chart.ReleaseName, o.Name)
	if o.Chart.Dependency == nil {
		o.Chart.Dependency = func(repository, name, version string) (sources.Source, error) {
			return sources.New(sources.Options{URL: repository, Chart: name, SemVer: version})
		}
	}
	o.Namespace = cmp.Or(o.Namespace, "default")
	o.FieldManager = cmp.Or(o.FieldManager, "trueup")
	o.Timeout = cmp.Or(o.Timeout, 5*time.Minute)
	o.Interval = cmp.Or(o.Interval, time.Minute)
	o.Concurrency = cmp.Or(o.Concurrency, 64)
	o.Drift = cmp.Or(o.Drift, drift.Correct)
	o.Logger = cmp.Or(o.Logger, zap.NewNop())
	o.Flux.MaxArtifactSize = cmp.Or(o.Flux.MaxArtifactSize, tree.DefaultMaxSize)
	o.OverrideManagers = slices.Compact(slices.Sorted(slices.Values(o.OverrideManagers)))
	o.Flux.Kustomizations = slices.Compact(slices.Sorted(slices.Values(o.Flux.Kustomizations)))
	o.Flux.HelmReleases = slices.Compact(slices.Sorted(slices.Values(o.Flux.HelmReleases)))
	return o
}

func (o Options) validate() error {
	switch {
	case o.foresees() && !o.DryRun:
		return errForeseesOnce
	case o.foresees() && (o.Flux.Selector != "" || o.Flux.guardsHelmReleases() || len(o.HelmReleases) > 0):
		return errors.New("a pull request's preview follows what is nested in --flux-kustomization; drop the selectors and releases")
	case o.foresees() && o.AllowRemoteBases:
		return errors.New("--allow-remote-bases would let a pull request choose where Git sends this machine's credentials; drop it")
	case !o.foresees() && (o.Source != nil) == (o.Flux.guardsKustomizations() || o.Flux.guardsHelmReleases() || len(o.HelmReleases) > 0):
		return errors.New("give either --source, or what to guard: --flux-kustomization or --flux-selector, --flux-helmrelease or --helm-release")
	case len(validation.IsDNS1123Label(o.Name)) > 0 && (o.Name != "" || (o.Source != nil && !o.foresees()) || o.LeaderElection):
		return fmt.Errorf("--name %q must be a DNS label: at most 63 lower-case letters, digits and hyphens", o.Name)
	case len(validation.IsDNS1123Label(o.Namespace)) > 0:
		return fmt.Errorf("--namespace %q is not the name of a namespace", o.Namespace)
	case slices.ContainsFunc(o.OverrideManagers, func(name string) bool { return strings.TrimSpace(name) == "" }):
		return errors.New("--override-manager is empty, which would match every manager; give a name")
	case o.Drift != drift.Correct && o.Drift != drift.Report:
		return fmt.Errorf("--drift %q must be correct or report", o.Drift)
	case o.Timeout < 0 || o.Interval < 0 || o.Concurrency < 0 || o.MaxPause < 0:
		return errors.New("--timeout, --interval, --concurrency and --max-pause cannot be negative")
	case o.NotifyURL != "" && o.NotifyURLFile != "":
		return errors.New("give --notify-url or --notify-url-file, not both")
	case o.Strict && !o.DryRun:
		return errors.New("--strict is for a preview; add --dry-run, or drop it")
	case o.SkipEncrypted && !o.DryRun:
		return errors.New("--skip-encrypted is for a preview, as a deployment needs all of its objects; add --dry-run, or drop it")
	case o.LeaderElection && o.DryRun:
		return errors.New("--dry-run writes no Lease; drop --enable-leader-election")
	}
	if err := cmp.Or(
		o.checkSets(),
		o.Chart.settings().Check(),
		checkSelection("--flux-kustomization", o.Flux.Kustomizations, "--flux-selector", o.Flux.Selector),
		checkSelection("--flux-helmrelease", o.Flux.HelmReleases, "--flux-helmrelease-selector", o.Flux.HelmReleaseSelector),
	); err != nil {
		return err
	}
	for _, pattern := range o.HelmReleases {
		if parts := strings.Split(pattern, "/"); len(parts) != 2 || slices.Contains(parts, "") || object.CheckGlob(pattern) != nil {
			return fmt.Errorf("--helm-release %q must be namespace/name, such as shop/web, shop/* or */*", pattern)
		}
	}
	if _, err := decide.ParseLimit(o.MaxPrune); err != nil {
		return err
	}
	if _, err := o.receiver().Address(); err != nil && o.receiver().IsSet() && !o.DryRun {
		return err
	}
	if o.Cluster == nil {
		return errors.New("no cluster is configured")
	}
	return nil
}

func checkSelection(nameFlag string, names []string, selectorFlag, selector string) error {
	for _, name := range names {
		namespace, short, _ := strings.Cut(name, "/")
		if len(validation.IsDNS1123Label(namespace))+len(validation.IsDNS1123Subdomain(short)) > 0 {
			return fmt.Errorf("%s %q must be namespace/name, such as flux-system/apps", nameFlag, name)
		}
	}
	if _, err := labels.Parse(owner.LabelSelector(selector)); err != nil {
		return fmt.Errorf("%s %q is neither a label selector nor *: %w", selectorFlag, selector, err)
	}
	return nil
}

// settingsOf prefers those that a set of a group has of its own.
func (o Options) settingsOf(member owner.Set) engine.Settings {
	if configured, ok := member.(interface{ Settings() engine.Settings }); ok {
		return configured.Settings()
	}
	_, deploys := member.(owner.Deployer)
	return o.settings(deploys)
}
