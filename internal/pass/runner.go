// Package pass carries out the passes of a set. A rollout.Board says what to do next, and one switch does it.
package pass

import (
	"cmp"
	"context"
	"crypto/rand"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/trueup-gitops/trueup/internal/cascade"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/engine"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/owner"
	"github.com/trueup-gitops/trueup/internal/pace"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/telemetry"
)

// Runner makes the passes of one set, which never overlap, and keeps what one leaves for the next.
type Runner struct {
	set           *engine.Set
	health        *setHealth
	circumstances *circumstances
	ownersRules   ownersRules
	// claimant names this process in the inventory's claims.
	claimant string
	// passing is set while a pass works on objects.
	passing atomic.Bool
	// stopWaiting ends a daemon's wait at the gate where the last pass ended.
	stopWaiting context.CancelFunc
	shutGate    shutGate

	// logged has the warnings of the last pass. failure and refused are what the team was last told.
	logged           map[string]bool
	failure, refused string
	// pin is the set's as the pass began, and toldPin the key of the one that the team knows of.
	pin     inventory.Pin
	toldPin string
	mending mending
	// revisited is the earlier revision that was fetched again for the objects that still stand at it.
	revisited string
	// checkedStale is the rendering for which the objects that await --prune were last looked for.
	checkedStale inventory.Identity
	blockers     *cascade.Blockers
	refusals     refusalLog
	// observed is what Flux or Helm was last seen to have deployed.
	observed *desired.Snapshot
}

// NewRunner makes no request.
func NewRunner(set *engine.Set) *Runner {
	return &Runner{
		set: set, health: newSetHealth(), circumstances: newCircumstances(), claimant: rand.Text(), stopWaiting: func() {}, blockers: &cascade.Blockers{},
	}
}

// Request says how to make a pass.
type Request struct {
	// Full asks for a dry run of every object.
	Full bool
	// RetryNow starts a hook that has failed again, whatever its back-off.
	RetryNow bool
	// Wait is --wait for this one pass.
	Wait bool
}

// Result is what came of a pass.
type Result struct {
	Report report.Report
	// NextAt is when the next pass is due at the latest, if that is known.
	NextAt time.Time

	// deployed is the deploy that the pass has completed, if any, and refused the newest revision, if that was refused.
	deployed  *inventory.Deploy
	refused   string
	refusedBy object.Authorship
	// isRefused is set if what was offered has not come into force. outdated is set if the offer must be asked for again.
	isRefused, outdated bool
	// unready has those of the report's errors that say why an object is not ready. They are masked.
	unready []string
	// outcome is for the set's group.
	outcome owner.Outcome
}

// Kind sums the result up.
func (r Result) Kind() telemetry.Result {
	switch {
	case len(r.Report.Errors) > 0:
		return telemetry.Error
	case r.Report.Waiting != "":
		return telemetry.Waiting
	}
	return telemetry.Success
}

// IsPassing reports whether a pass is at work, and so will store the inventory at its end.
func (r *Runner) IsPassing() bool { return r.passing.Load() }

// Pass makes one pass and announces it. A panic in it is this set's error.
func (r *Runner) Pass(ctx context.Context, request Request) (result Result) {
	s, began := r.set, time.Now()
	r.stopWaiting()
	if crash := pace.Catch(func() { result = r.passOverCurrent(ctx, request, renderings) }); crash != nil {
		s.Log.Error(crash.Error(), zap.ByteString("stack", crash.Stack))
		result = Result{Report: report.New(s.Identity.Name, s.Settings.DryRun)}
		result.Report.Fail(crash)
	}
	if s.Settings.Strict {
		result.Report.FailIfUnverified()
	}
	if s.Daemon == nil {
		result.Report.Fail(s.FlushRequests(ctx))
	} else if s.Daemon.Life().Err() != nil {
		return result // What a shutdown interrupts is no fault.
	}
	r.logged = result.Report.LogProblems(s.Log, r.logged)
	r.noteOwnersDeploy()
	r.refusals.note(result)
	r.announcePinsEnd()
	r.announce(result)
	if s.Sibling != nil {
		defer r.tellGroup(result)
	}
	s.Engine.Metrics.Passed(s.Identity.Name, time.Since(began), result.Kind())
	deployed, waiting := r.revisions()
	pin := s.Inventory.Pin().At(time.Now())
	s.Engine.Metrics.Revisions(s.Identity.Name, deployed, cmp.Or(result.Report.Pin.Holds, pin.Holds, waiting))
	s.Engine.Metrics.Pinned(s.Identity.Name, pin.Rollback.IsSet(), pin.Freeze.IsSet())
	s.Engine.Metrics.Coverage(s.Identity.Name, result.Report.Unverified != "", result.Report.Unguarded != "")
	return result
}

// renderings is how often one pass renders a chart that other runs keep deploying.
const renderings = 5

func (r *Runner) passOverCurrent(ctx context.Context, request Request, renderings int) Result {
	s := r.set
	offer, err := s.Owner.Current(ctx)
	result := Result{Report: report.New(s.Identity.Name, s.Settings.DryRun)}
	result.Report.Revision = offer.Revision
	if err != nil {
		result.Report.Fail(err)
		if !s.Deploys() {
			result.Report.Unguarded = "its state cannot be read"
		}
		return result
	}
	r.pin = s.Inventory.Pin()
	if pin := r.pin.At(time.Now()); pin.IsSet() && !offer.Idle {
		result = r.passUnderPin(ctx, pin, offer, request)
	} else if result = r.passOverOffer(ctx, offer, request); result.isRefused && !result.outdated && s.Daemon != nil {
		refused := result.refused
		result = r.fallBack(result, offer.Snapshot, request)
		result.refused = refused
	}
	if result.outdated && renderings > 1 && s.Owner.Refresh(ctx) == nil {
		return r.passOverCurrent(ctx, request, renderings-1)
	}
	result.refusedBy = offer.Authorship
	result.Report.Waiting = cmp.Or(offer.Waiting, result.Report.Waiting)
	return result
}

// passOverOffer deploys or guards what is offered, and nothing else.
func (r *Runner) passOverOffer(ctx context.Context, offer owner.Offer, request Request) Result {
	s := r.set
	result := Result{Report: report.New(s.Identity.Name, s.Settings.DryRun)}
	result.Report.Revision = offer.Revision
	refused := true
	if offer.Snapshot != nil {
		p := r.passOver(offer.Snapshot, inventory.Pin{}, request)
		p.after = offer.After
		result = p.run(ctx)
		refused = p.wasRefused()
		result.outcome = p.outcome(ctx)
	}
	result.Report.Fail(offer.Fault)
	result.Report.Warnings = append(result.Report.Warnings, offer.Warnings...)
	result.Report.Unverified = cmp.Or(offer.Unverified, result.Report.Unverified)
	result.Report.Unguarded = offer.Unguarded
	result.NextAt = decide.Earliest(result.NextAt, offer.AskAgainAt)
	result.Report.Abandoned = offer.Abandoned
	result.isRefused = refused && s.Deploys() && !offer.Idle
	if result.isRefused && offer.Waiting == "" {
		result.refused = offer.Revision
	}
	return result
}

// revisions returns the revision that the set has, and the one that waits. Either may be "".
func (r *Runner) revisions() (deployed, waiting string) {
	s := r.set
	if target := s.Target(); target != nil && (!s.Deploys() || s.Settings.DryRun) {
		return target.Revision, ""
	}
	delivery, inForce := s.Inventory.Delivery(), s.Inventory.Revisions()
	if delivery.Lags(inForce) {
		waiting = inForce.Revision
	}
	return delivery.Revision, waiting
}
