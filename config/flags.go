package config

import (
	"io"
	"strings"
	"time"

	"github.com/spf13/pflag"

	"github.com/trueup-gitops/trueup/sources"
)

// flags is a Config in the making, with the values that are not yet in their final form.
type flags struct {
	Config
	set        *pflag.FlagSet
	groups     []*pflag.FlagSet
	ofCommands *pflag.FlagSet

	source                                            sources.Options
	vars, hostAuth                                    []string
	hosts                                             hosts
	kubeconfig, context, as                           string
	maxSourceSize, validate, drift, decider, exitCode string
	forceConflicts, help, version                     bool
}

func newFlags() *flags {
	f := &flags{set: pflag.NewFlagSet("trueup", pflag.ContinueOnError)}
	f.set.SetOutput(io.Discard)
	for _, group := range []struct {
		name   string
		define func(*pflag.FlagSet)
	}{
		{"Source", f.sourceFlags}, {"Chart", f.chartFlags}, {"Many sets", f.setsFlags}, {"Cluster", f.clusterFlags}, {"Apply", f.applyFlags}, {"Run", f.runFlags},
		{"Drift", f.driftFlags}, {"Flux and Helm", f.fluxFlags}, {"Operate", f.operateFlags},
	} {
		set := pflag.NewFlagSet(group.name, pflag.ContinueOnError)
		set.SortFlags = false
		group.define(set)
		f.groups = append(f.groups, set)
		f.set.AddFlagSet(set)
	}
	f.ofCommands = pflag.NewFlagSet("commands", pflag.ContinueOnError)
	f.commandFlags(f.ofCommands)
	f.set.AddFlagSet(f.ofCommands)
	return f
}

func (f *flags) sourceFlags(s *pflag.FlagSet) {
	s.StringVar(&f.source.URL, "source", "", "Git `URL` (https://, http://, ssh://, git@host:path, file://), oci://repo[:tag|@digest], a folder, or - for standard input")
	s.StringVar(&f.source.Ref, "ref", "", "Git branch, tag, commit or full `ref` (default: the remote's HEAD)")
	s.StringVar(&f.source.SemVer, "semver", "", "use the highest Git or OCI tag, or chart version, in this `range`")
	s.StringVar(&f.Reconcile.Path, "path", ".", "`folder` to render: by Kustomize if it has a kustomization, by Helm if it has a Chart.yaml, else every manifest below it")
	s.StringVar(&f.source.AuthDir, "source-auth", "", "`folder` with a mounted Secret in Flux's layout: username, password, bearerToken, identity, known_hosts, ca.crt, tls.crt, tls.key, .dockerconfigjson, githubApp*")
	s.StringArrayVar(&f.hostAuth, "host-auth", nil, "`HOST=FOLDER` with credentials for one more host, in the layout of --source-auth; repeatable")
	s.BoolVar(&f.source.InsecureRegistry, "insecure-registry", false, "allow plain HTTP to a registry that is not on loopback")
	s.StringArrayVar(&f.source.VerifyKeys, "verify-key", nil, "public key `file` that must have signed the revision: cosign for OCI, PGP or SSH for Git; repeatable")
	s.StringVar(&f.Reconcile.AgeKeyFile, "sops-age-key-file", "", "`file` with age identities for SOPS (default: $SOPS_AGE_KEY_FILE); $SOPS_AGE_KEY adds to them")
	s.StringArrayVar(&f.Reconcile.KeyServices, "sops-keyservice", nil, "`URL` of a sops keyservice, unix:// or tcp://, which opens PGP, Vault and cloud keys; repeatable")
	s.StringArrayVar(&f.Reconcile.Vaults, "sops-vault", nil, "`URL` of a HashiCorp or Azure vault that an encrypted file may name (default: $VAULT_ADDR); repeatable")
	s.StringArrayVar(&f.vars, "var", nil, "`NAME=value` for ${NAME}, with Flux's syntax; repeatable")
	s.BoolVar(&f.Reconcile.AllowRemoteBases, "allow-remote-bases", false, "let Kustomize fetch URLs, which are neither pinned nor verified")
	s.StringVar(&f.maxSourceSize, "max-source-size", "512Mi", "limit on the `size` of the unpacked source")
	s.StringVar(&f.source.CacheDir, "cache-dir", "", "`folder` for downloads, safe to delete at any time (default: trueup in the user's cache folder)")
}

func (f *flags) chartFlags(s *pflag.FlagSet) {
	o := &f.Reconcile.Chart
	s.StringVar(&f.source.Chart, "chart", "", "`name` of the chart, when --source is a Helm repository")
	s.StringArrayVar(&o.ValuesFiles, "values", nil, "values `file`, in the source or else on disk; may be encrypted with SOPS; repeatable")
	s.StringArrayVar(&o.Set, "set", nil, "`path=value`, as in Helm; repeatable")
	s.StringArrayVar(&o.SetString, "set-string", nil, "`path=value` whose value stays text, as in Helm; repeatable")
	s.StringVar(&o.CRDs, "crds", "create", "`what` to do with the chart's crds/: create what is missing, update, or skip; they are never deleted")
	s.StringArrayVar(&o.Regenerate, "regenerate", nil, "make the values that the chart generated for `kind/name` anew; needs --once; only on the command line; repeatable")
	s.StringVar(&o.ReleaseName, "release-name", "", "`name` that templates see as .Release.Name (default: --name)")
}

func (f *flags) setsFlags(s *pflag.FlagSet) {
	o := &f.Reconcile.Sets
	s.StringVar(&o.File, "sets", "", "`file` in the source that lists many sets; --name then names their group, and the other flags are their defaults")
	s.StringArrayVar(&o.Only, "only", nil, "deploy only the sets whose names match this `glob`; repeatable")
	s.BoolVar(&o.Prune, "prune-sets", false, "delete the objects of a set that has left the file; needs --name")
}

func (f *flags) clusterFlags(s *pflag.FlagSet) {
	s.StringVar(&f.kubeconfig, "kubeconfig", "", "kubeconfig `file` (default: as kubectl, then in-cluster)")
	s.StringVar(&f.context, "context", "", "`name` of the kubeconfig context")
	s.StringVar(&f.as, "as", "", "`user` to impersonate")
	s.StringVarP(&f.Reconcile.Namespace, "namespace", "n", "", "`namespace` for objects that name none, the inventory and the Lease (default: the context's)")
	s.StringVar(&f.Reconcile.Name, "name", "", "`name` of this set of objects, a DNS label (default: made from --source and --path)")
}

func (f *flags) applyFlags(s *pflag.FlagSet) {
	o := &f.Reconcile
	s.StringArrayVar(&o.OverrideManagers, "override-manager", nil, "take back the fields of managers with this `prefix`, by both Apply and Update; repeatable")
	s.StringVar(&o.FieldManager, "field-manager", "trueup", "`name` to apply as")
	s.BoolVar(&f.forceConflicts, "force-conflicts", true, "if false, a conflict with a manager that is not overridden is an error")
	s.BoolVar(&o.Adopt, "adopt", false, "take objects that another set, Flux, Helm or Argo CD owns, or that hold values set by hand")
	s.StringVar(&f.validate, "validate", "strict", "`mode` for a field that the schema lacks: strict refuses it, warn drops it")
	s.BoolVar(&o.Prune, "prune", false, "delete what this set applied and the source no longer has; needs --name")
	s.StringVar(&o.MaxPrune, "max-prune", "", "refuse a revision that would prune more than this `count`, or percentage of the set (default: no limit)")
	s.BoolVar(&o.Orphan, "orphan", false, "release what the source no longer has, in place of deleting it: it stays, and loses the set's labels")
	s.BoolVar(&o.AllowEmpty, "allow-empty", false, "accept a source that renders no objects")
	s.BoolVar(&o.CreateNamespace, "create-namespace", false, "create --namespace if it is missing; it is never pruned")
	s.BoolVar(&o.Recreate, "recreate", false, "delete and create an object whose immutable field changed")
	s.BoolVar(&o.Partial, "partial", false, "when the cluster's state refuses some objects, write the others and try those again")
	s.BoolVar(&o.Wait, "wait", false, "wait until objects are ready and Jobs complete, and prune only then")
	s.StringVar(&o.HealthRulesFile, "health-rules", "", "`file` with rules in CEL for when a kind is ready, reloaded when it changes")
	s.DurationVar(&o.Timeout, "timeout", 5*time.Minute, "limit on one pass, waiting included; for a daemon, also on each wait")
	s.IntVar(&o.Concurrency, "concurrency", 64, "most requests to the API server at a time")
}

func (f *flags) runFlags(s *pflag.FlagSet) {
	s.BoolVar(&f.Once, "once", false, "make one pass, then exit")
	s.BoolVar(&f.Reconcile.DryRun, "dry-run", false, "write nothing at all")
	s.BoolVar(&f.Reconcile.Strict, "strict", false, "in a dry run, fail if anything is not verified")
	s.BoolVar(&f.Reconcile.SkipEncrypted, "skip-encrypted", false, "in a dry run, list what no key opens as not verified, and go on")
	s.StringVar(&f.exitCode, "exit-code", "true", "`when` a difference exits 1: true, false, or source for only a change of the source that is not made")
	s.Lookup("exit-code").NoOptDefVal = "true"
	s.DurationVar(&f.Reconcile.Interval, "interval", time.Minute, "how often to poll the source")
	s.BoolVar(&f.Reconcile.FullCheck, "full-check", false, "dry-run even the objects known to be unchanged, as the daemon does hourly")
	s.StringVarP(&f.Output, "output", "o", "text", "`format` of the report on stdout: text, json, markdown or none")
}

func (f *flags) driftFlags(s *pflag.FlagSet) {
	s.StringVar(&f.drift, "drift", "correct", "`action` when no rule decides: correct or report")
	s.StringVar(&f.Reconcile.RulesFile, "drift-rules", "", "rules `file`, reloaded when it changes")
	s.StringVar(&f.decider, "drift-decider", "", "`URL` to ask when no rule decides, in the form of OPA's data API")
	s.DurationVar(&f.Reconcile.MaxPause, "max-pause", 4*time.Hour, "shorten any pause to this; 0 turns pausing off")
}

func (f *flags) fluxFlags(s *pflag.FlagSet) {
	o := &f.Reconcile.Flux
	s.StringArrayVar(&o.Kustomizations, "flux-kustomization", nil, "guard the objects of the Kustomization `namespace/name`; with --source --once --dry-run, preview that source in place of its own; repeatable")
	s.StringVar(&o.Selector, "flux-selector", "", "guard every Kustomization that matches this label `selector`; * for all")
	s.StringArrayVar(&o.HelmReleases, "flux-helmrelease", nil, "guard the objects of the HelmRelease `namespace/name`; repeatable")
	s.StringVar(&o.HelmReleaseSelector, "flux-helmrelease-selector", "", "guard every HelmRelease that matches this label `selector`; * for all")
	s.StringArrayVar(&f.Reconcile.HelmReleases, "helm-release", nil, "guard the Helm releases `namespace/name`, with globs, that no HelmRelease manages; repeatable")
	s.StringVar(&o.DefaultServiceAccount, "default-service-account", "", "service account `name` to impersonate when a Kustomization or release names none")
	s.StringVar(&o.EventsAddr, "events-addr", "", "`URL` of Flux's notification-controller")
}

func (f *flags) operateFlags(s *pflag.FlagSet) {
	s.StringVar(&f.ListenAddr, "listen-addr", "", "`host:port` for /healthz, /readyz, /metrics, /report and POST /reconcile (default: off)")
	s.BoolVar(&f.Web, "web", false, "serve the page at / of --listen-addr; it only reads, and has no login")
	s.StringVar(&f.TriggerSecretFile, "trigger-secret-file", "", "`file` with the secret that turns on POST /reconcile: GitHub's HMAC, GitLab's token or a bearer token")
	s.StringVar(&f.Reconcile.NotifyURL, "notify-url", "", "POST deploys, failures, drift, pauses and changes of health to this `URL`, such as a Slack incoming webhook")
	s.StringVar(&f.Reconcile.NotifyURLFile, "notify-url-file", "", "`file` with that URL, which is a credential")
	s.BoolVar(&f.Reconcile.LeaderElection, "enable-leader-election", false, "work only while holding a Lease, so that replicas can stand by")
	s.StringVar(&f.LogLevel, "log-level", "info", "`level` of the log on stderr: debug, info, warn or error")
	s.StringVar(&f.LogEncoding, "log-encoding", "", "`encoding` of the log: console or json (default: console on a terminal, else json)")
	s.BoolVar(&f.version, "version", false, "print the version")
	s.BoolVarP(&f.help, "help", "h", false, "print this help")
}

const helpWidth = 116

const introduction = `trueup keeps a Kubernetes cluster true to the manifests in Git, an OCI artifact or a folder.

Commands:
  trueup scan            Who has edited what by hand, in the whole cluster. It only reads, and needs no set-up
  trueup status [NAME]   Every set: its revision, health, drift and pauses
  trueup history [NAME]  What has changed, when, and who did it
  trueup wait NAME       Wait until a commit is deployed and ready
  trueup rollback NAME   Put an earlier deploy back, with no merge, and keep it guarded
  trueup freeze NAME     Deploy nothing new, and go on correcting drift
  trueup resume NAME     End a rollback or a freeze
  trueup keep FLAGS      Write the edits that were made by hand into a checkout
  trueup FLAGS           Deploy a source, or guard what Flux or Helm deploys

Examples:
  # Run as a daemon, and take back what Lens changes
  trueup --source https://git.example.com/shop.git --path deploy --override-manager node-fetch
  # Run a whole cluster from one file
  trueup --source https://git.example.com/cluster.git --sets trueup.yaml --name prod
  # Deploy from CI
  trueup --source oci://registry.example.com/shop:v3 --name shop --prune --once --wait
  # Preview a pull request
  trueup --source . --path deploy --name shop --once --dry-run --output markdown
  # Preview a pull request against Flux
  trueup --flux-kustomization flux-system/flux-system --source . --once --dry-run --output markdown
  # Deploy a Helm chart
  trueup --source oci://registry.example.com/charts/shop:1.4.0 --values prod.yaml --name shop -n shop
  # Guard all that Flux deploys
  trueup --flux-selector '*' --flux-helmrelease-selector '*' --override-manager node-fetch
  # See how Helm releases differ from the cluster
  trueup --helm-release 'shop/*' --once --dry-run
`

const conclusion = `
To turn a switch off, write it as --force-conflicts=false.
You can also set each flag as the variable TRUEUP_<FLAG_NAME>, with commas for a repeatable one. The flag wins.
With --once, trueup exits 0 if the cluster matches the source, 1 if it differs and was left so, and 2 on an error.
`

func (f *flags) usage() string {
	var text strings.Builder
	text.WriteString(introduction)
	for _, group := range f.groups {
		text.WriteString("\n" + group.Name() + ":\n" + usageOf(group))
	}
	return text.String() + conclusion
}

// usageOf lists flags as pflag does, but without the [=true|false] that it puts after every switch.
func usageOf(flags *pflag.FlagSet) string {
	shown := pflag.NewFlagSet(flags.Name(), pflag.ContinueOnError)
	shown.SortFlags = flags.SortFlags
	flags.VisitAll(func(flag *pflag.Flag) {
		plain := *flag
		if flag.Value.Type() == "bool" {
			plain.Value = struct{ pflag.Value }{flag.Value} // This hides the method by which pflag knows a switch.
		}
		shown.AddFlag(&plain)
	})
	return shown.FlagUsagesWrapped(helpWidth)
}
