// Package reconcile is trueup's engine. It brings a set of objects in a cluster to the state that a source, a
// Flux Kustomization or a Helm release describes, once or continuously.
package reconcile

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/errgroup"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/engine"
	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/leader"
	"github.com/trueup-gitops/trueup/internal/owner"
	"github.com/trueup-gitops/trueup/internal/pace"
	"github.com/trueup-gitops/trueup/internal/pass"
	"github.com/trueup-gitops/trueup/internal/reload"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/sops"
	"github.com/trueup-gitops/trueup/internal/telemetry"
)

// Reconciler reconciles the sets that its Options name. Run or Once may be called, but only one at a time.
// The other methods are safe to call meanwhile.
type Reconciler struct {
	options     Options
	cluster     *cluster.Client
	policy      *engine.Policy
	healthRules *reload.File[health.Rules]
	metrics     *telemetry.Metrics

	daemon atomic.Pointer[daemon]
	ready  atomic.Bool
}

// New checks the options and reads the files that they name. It makes no network call.
func New(options Options) (*Reconciler, error) {
	r := &Reconciler{options: options.withDefaults()}
	err := r.options.validate()
	if err != nil {
		return nil, err
	}
	if !options.AgeKeyFileOptional {
		if keys, _ := desired.ReadAgeKeys(options.AgeKeyFile, ""); keys.Fault != nil {
			return nil, keys.Fault
		}
	}
	if r.options.keyServices, err = sops.NewServices(options.KeyServices, options.Vaults); err != nil {
		return nil, err
	}
	if r.policy, err = engine.NewPolicy(r.options.RulesFile, r.options.Policy); err != nil {
		return nil, err
	}
	r.healthRules = reload.HealthRules(options.HealthRulesFile)
	if _, err := r.healthRules.Load(); err != nil {
		return nil, err
	}
	if r.cluster, err = cluster.New(options.Cluster); err != nil {
		return nil, err
	}
	if options.DryRun {
		if r.cluster, err = r.cluster.ReadOnly(); err != nil {
			return nil, err
		}
	}
	if r.metrics, err = telemetry.NewMetrics(options.Metrics); err != nil {
		return nil, err
	}
	return r, nil
}

// Once makes one pass over each set, and returns their reports. The error joins the reports' errors.
func (r *Reconciler) Once(ctx context.Context) ([]Report, error) {
	work := r.passOverGroup
	if r.options.Sets.File == "" {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(ctx, r.options.Timeout)
		defer cancel()
		work = r.passOverAll
	}
	if r.options.foresees() {
		work = r.preview
	}
	var reports []Report
	var errs []error
	for _, made := range work(ctx) {
		reports = append(reports, r.options.publish(made))
		for _, message := range made.Errors {
			errs = append(errs, errors.New(message))
		}
	}
	return reports, errors.Join(errs...)
}

func (r *Reconciler) passOverAll(ctx context.Context) []report.Report {
	e := r.newEngine(r.cluster)
	defer e.Events.Close()
	fleets := r.options.fleets(r.cluster)
	for _, fleet := range fleets {
		defer fleet.Close()
	}
	sets, unlisted := r.list(ctx, e, fleets)
	reports := make([]report.Report, len(sets))
	var group errgroup.Group
	group.SetLimit(parallelSets)
	for i, s := range sets {
		group.Go(func() error {
			reports[i] = pass.NewRunner(s).Pass(ctx, pass.Request{Full: s.Settings.FullCheck}).Report
			return nil
		})
	}
	_ = group.Wait() // Errors are in the reports.
	if unlisted != nil {
		reports = append(reports, r.failure(r.options.Name, unlisted))
	}
	return reports
}

// failure is the report of a run that could not find its sets.
func (r *Reconciler) failure(name string, err error) report.Report {
	failed := report.New(name, r.options.DryRun)
	failed.Fail(err)
	failed.LogProblems(r.options.Logger, nil)
	return failed
}

func (r *Reconciler) newEngine(client *cluster.Client) *engine.Engine {
	o := r.options
	process := engine.Process{Cluster: client, Policy: r.policy, HealthRules: r.healthRules, Metrics: r.metrics, Concurrency: o.Concurrency}
	process.OnProgress, process.OnWaiting = o.OnProgress, o.OnWaiting
	process.Corrections = &pace.Rush{}
	if !o.DryRun {
		process.Events = telemetry.NewRecorder(client, o.Flux.EventsAddr, o.receiver(), process.Corrections, o.Logger)
	}
	return engine.New(process)
}

// list returns the sets of all fleets. That a fleet finds nothing to guard is an error only if all of them do.
func (r *Reconciler) list(ctx context.Context, e *engine.Engine, fleets []owner.Fleet) ([]*engine.Set, error) {
	var sets []*engine.Set
	var faults, empty []error
	for _, fleet := range fleets {
		members, err := fleet.List(ctx)
		if errors.Is(err, owner.ErrNone) {
			empty = append(empty, err)
		} else {
			faults = append(faults, err)
		}
		for _, member := range members {
			sets = append(sets, e.NewSet(member, r.options.settingsOf(member), nil, r.options.Logger))
		}
	}
	if len(sets) == 0 {
		faults = append(faults, empty...)
	} else if len(empty) > 0 {
		r.options.Logger.Warn(errors.Join(empty...).Error())
	}
	return sets, errors.Join(faults...)
}

// Run polls the source and corrects drift as it happens, until ctx ends. It carries on after errors.
func (r *Reconciler) Run(ctx context.Context) error {
	if r.options.foresees() {
		return errForeseesOnce
	}
	if len(r.options.Chart.Regenerate) > 0 {
		return errors.New("Chart.Regenerate is only for Once, as a daemon would make new values at every start")
	}
	ctx, cancel := context.WithCancel(ctx)
	var background sync.WaitGroup
	defer background.Wait()
	defer cancel()
	background.Go(func() { r.policy.Rules.Follow(ctx, r.options.Logger, r.requestPasses) })
	background.Go(func() { r.healthRules.Follow(ctx, r.options.Logger, r.requestPasses) })
	if !r.options.LeaderElection {
		r.lead(ctx, r.cluster)
		return nil
	}
	return leader.Election{
		Cluster: r.cluster, Namespace: r.options.Namespace, Name: r.options.leaseName(), Log: r.options.Logger,
		Standby: func() { r.ready.Store(true) }, Lead: r.lead,
	}.Run(ctx)
}

// Trigger makes Run start a pass now. A hook that has failed is started again in that pass, whatever its back-off.
// Of many sets, it polls the sources, and starts only those that have changed or failed.
func (r *Reconciler) Trigger() {
	d := r.daemon.Load()
	if d != nil && d.group != nil {
		d.group.Poll()
	}
	for _, s := range d.allServices() {
		if s.set.Sibling == nil || s.failing.Load() {
			s.retryNow.Store(true)
			s.RequestPass()
		}
	}
}

func (r *Reconciler) requestPasses() {
	for _, s := range r.daemon.Load().allServices() {
		s.RequestPass()
	}
}

// Ready reports whether Run's first pass has ended and its watches are live, or it is standing by.
func (r *Reconciler) Ready() bool {
	if d := r.daemon.Load(); d != nil && d.isReady() {
		r.ready.Store(true)
	}
	return r.ready.Load()
}

// Reports returns, for each set under Run, the latest report with what has happened since. It has no values.
func (r *Reconciler) Reports() []Report {
	var reports []Report
	for _, s := range r.daemon.Load().allServices() {
		if latest, ok := s.latest.Report(s.runner.Health()); ok {
			reports = append(reports, r.options.publish(latest))
		}
	}
	if d := r.daemon.Load(); d != nil {
		if own := d.groupReport.Load(); own != nil && len(own.Errors)+len(own.Warnings) > 0 {
			reports = append(reports, r.options.publish(*own))
		}
	}
	slices.SortFunc(reports, func(a, b Report) int { return cmp.Compare(a.Name, b.Name) })
	return reports
}
