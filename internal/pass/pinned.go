package pass

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/engine"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/owner"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/telemetry"
)

// This file has the passes of a set that is rolled back or frozen.

// waitsForPin is the reason for not deploying an object of the newest revision.
const waitsForPin = "it waits, as the set is pinned"

// passUnderPin deploys what is offered if that ends the rollback. Else it deploys or guards what the pin has chosen.
func (r *Runner) passUnderPin(ctx context.Context, pin inventory.Pin, offer owner.Offer, request Request) Result {
	s := r.set
	why := r.whyHeld(ctx, pin, offer.Snapshot)
	var newest Result
	if why == "" {
		if newest = r.passOverOffer(ctx, offer, request); !newest.isRefused || newest.outdated {
			return r.endRollback(pin, newest)
		}
		why = "it would end the rollback, but is refused"
	}
	if s.Daemon != nil { // A source that hung has used up the pass's time.
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeout(s.Daemon.Life(), s.Settings.Timeout)
		defer cancel()
	}
	holds := isHeldBack(offer, pin, s.Inventory)
	result, p, failure := r.passOverPinned(ctx, pin, offer.Snapshot, request)
	if result.outdated {
		return result
	}
	if holds && !newest.isRefused && s.Settings.DryRun && s.Daemon == nil { // A reviewer still wants to see the change, and its faults.
		newest = r.passOverOffer(ctx, offer, request)
		result.Report.AddWaiting(newest.Report, p.actionOn, waitsForPin)
	}
	result.Report.Overlay(newest.Report, p.actionOn)
	result.Report.Fail(offer.Fault)
	result.Report.Warnings = append(result.Report.Warnings, offer.Warnings...)
	result.NextAt = decide.Earliest(result.NextAt, pin.Freeze.Until)
	result.outcome.Deployed = result.outcome.Pinned && !holds && offer.Snapshot != nil && failure == nil

	pin.Holds, pin.Why = "", ""
	if holds {
		pin.Holds, pin.Why = nameOf(offer), why
	}
	pin.Rollback = withFailure(pin.Rollback, failure, offer.Snapshot)
	if failure != nil {
		result.Report.Fail(errors.New(describeFailure(pin.Rollback, s.Inventory.Revisions())))
	}
	result.Report.Pin = pin
	result.Report.Warnings = append(result.Report.Warnings, r.describePin(pin))
	result.Report.Fail(r.notePin(ctx, pin))
	return result
}

// passOverPinned also returns the pass, which is nil if there is nothing to guard by, and why a rollback cannot be deployed.
func (r *Runner) passOverPinned(ctx context.Context, pin inventory.Pin, newest *desired.Snapshot, request Request) (result Result, p *pass, failure error) {
	s := r.set
	stored := s.Inventory.Revisions()
	then := pin.Rollback.To
	if !pin.Rollback.IsSet() {
		then = stored.Rendering()
	}
	// A freeze stops a rollout where it is.
	if pin.Rollback.IsSet() || !isUnfinished(s.Inventory) {
		var snap *desired.Snapshot
		if snap, failure = r.recall(ctx, then, newest); failure == nil {
			p = r.passOver(snap, pin, request)
			if result = p.run(ctx); !p.wasRefused() || result.outdated {
				result.outcome = p.outcome(ctx)
				return result, p, nil
			}
			failure = errors.New(object.Few(result.Report.Errors))
		}
	}
	if !pin.Rollback.IsSet() {
		failure = nil
	}
	snap := r.lastGood(ctx, stored, newest)
	if snap == nil {
		return Result{Report: report.New(s.Identity.Name, s.Settings.DryRun)}, nil, failure
	}
	p = r.passGuarding(r.withEarlier(ctx, r.succeed(snap)), pin, request)
	result = p.run(ctx)
	result.outcome = p.outcome(ctx)
	result.Report.Revision = stored.Revision
	result.Report.Warnings = append(result.Report.Warnings, p.unguarded()...)
	return result, p, failure
}

// unguarded returns a warning for each reason why a pass that only guards has left objects out.
func (p *pass) unguarded() (warnings []string) {
	var lacking, marked []string
	for _, record := range list.Where(p.set.Inventory.All(), func(record inventory.Record) bool { return !record.Hook }) {
		if record.Deploying && p.snap.ByID[record.ID] != nil {
			marked = append(marked, record.String())
		} else if p.inForce.Lacks(record) {
			lacking = append(lacking, record.String())
		}
	}
	if len(lacking) > 0 {
		warnings = append(warnings, fmt.Sprintf("%d objects are not guarded, as the revision that they have cannot be rendered again", len(lacking)))
	}
	if len(marked) > 0 {
		warnings = append(warnings, "what was about to be deployed when the set was pinned is not guarded: "+object.Few(marked))
	}
	return warnings
}

func isUnfinished(stored *inventory.Inventory) bool {
	inForce := stored.Revisions()
	return inForce.IsUnfinished() || stored.Delivery().Lags(inForce)
}

// recall needs no source for the revision in force, if that is at hand.
func (r *Runner) recall(ctx context.Context, then inventory.Rendering, newest *desired.Snapshot) (*desired.Snapshot, error) {
	stored := r.set.Inventory.Revisions()
	for _, snap := range []*desired.Snapshot{newest, r.set.Target()} {
		if snap.IsInForce(stored) && snap.Identity == then.Identity && snap.Release.Number == stored.Release.Number {
			return snap, nil
		}
	}
	ctx, cancel := context.WithTimeout(ctx, r.set.Settings.Timeout/2) // If the source hangs, there must be time left to guard.
	defer cancel()
	snap, err := r.set.Deployer.Recall(ctx, then)
	if err != nil && newest != nil && newest.Content == then.Content {
		return newest, nil
	}
	return snap, err
}

// whySpared says why the pass's pin keeps an object that its revision lacks, or is "".
func (p *pass) whySpared(record inventory.Record) string {
	switch {
	case p.pinned.Rollback.IsSet():
		return decide.Spared(record)
	case p.pinned.IsSet():
		return "a frozen set prunes nothing"
	}
	return ""
}

// isHeldBack reports whether the offer would change the set, were there no pin.
func isHeldBack(offer owner.Offer, pin inventory.Pin, stored *inventory.Inventory) bool {
	switch newest, to := offer.Snapshot, pin.Rollback.To; {
	case newest == nil:
		return offer.Revision != ""
	case pin.Rollback.IsSet():
		return newest.Inputs != to.Inputs && newest.Content != to.Content
	default:
		return !newest.IsInForce(stored.Revisions()) || isUnfinished(stored)
	}
}

func nameOf(offer owner.Offer) string {
	if offer.Snapshot == nil {
		return offer.Revision
	}
	return offer.Snapshot.Rendering().Name()
}

// withFailure keeps the inputs of the first failure, so that a later commit can be told from those.
func withFailure(rollback inventory.Rollback, failure error, newest *desired.Snapshot) inventory.Rollback {
	if failure == nil {
		rollback.Failure, rollback.FailedWith = "", ""
		return rollback
	}
	rollback.Failure = cmp.Or(rollback.Failure, redact.Shorten(failure.Error(), 2*maxHeldReason))
	if rollback.FailedWith == "" && newest != nil {
		rollback.FailedWith = newest.Inputs
	}
	return rollback
}

func describeFailure(rollback inventory.Rollback, inForce inventory.Revisions) string {
	if rollback.IsRestored(inForce) {
		return fmt.Sprintf("the set stays rolled back to %s, but %s", rollback.To.Name(), rollback.Failure)
	}
	return fmt.Sprintf("the rollback to %s has failed, and changes nothing: %s; roll back to another deploy, or resume", rollback.To.Name(), rollback.Failure)
}

func (r *Runner) describePin(pin inventory.Pin) string {
	if pin.Holds == "" {
		return "the set is " + pin.String()
	}
	return fmt.Sprintf("the set is %s; %s waits, as %s; trueup resume %s deploys it", pin, pin.Holds, pin.Why, r.set.Identity.Name)
}

// notePin stores what the pass has found of the pin. Of several runs, the one that stores the news tells the team.
func (r *Runner) notePin(ctx context.Context, pin inventory.Pin) error {
	s := r.set
	if s.Settings.DryRun {
		return nil
	}
	ctx, cancel := engine.WithGrace(ctx)
	defer cancel()
	pin.Told = true
	before := pin
	err := s.Inventory.Transact(ctx, func(draft *inventory.Draft) error {
		if before = draft.Pin(); before.Key() != r.pin.Key() {
			before = pin
			return nil
		}
		draft.SetPin(pin)
		return nil
	})
	r.toldPin = pin.Key()
	if err == nil && (!before.Told || (pin.Holds != "" && pin.Holds != before.Holds)) {
		s.Tell(telemetry.Event{Reason: "Pinned", Message: r.describePin(pin)})
	}
	if err == nil && pin.Rollback.Failure != "" && before.Rollback.Failure == "" {
		message := "the rollback to " + pin.Rollback.To.Name() + " has failed; trueup status says why"
		s.Tell(telemetry.Event{Reason: "RollbackFailed", Warning: true, Message: message})
	}
	return err
}

func (r *Runner) endRollback(pin inventory.Pin, result Result) Result {
	if r.set.Settings.DryRun {
		result.Report.Warnings = append(result.Report.Warnings, "the set is "+pin.String()+"; this revision ends the rollback")
	} else if !result.outdated {
		r.toldPin = pin.Key()
	}
	return result
}

// announcePinsEnd tells of the end of a pin that this process has obeyed.
func (r *Runner) announcePinsEnd() {
	stored := r.set.Inventory
	if r.toldPin == "" || stored.Pin().At(time.Now()).IsSet() {
		return
	}
	r.toldPin = ""
	message := "the freeze has run out"
	if changes := stored.PinChanges(); len(changes) > 0 && !stored.Pin().IsSet() {
		switch last := changes[len(changes)-1]; {
		case last.Kind == inventory.Resumed:
			message = strings.TrimSuffix("the set is resumed by "+last.By, " by ")
		case last.Revision != "":
			message = "the rollback has ended with " + last.Revision
		}
	}
	r.set.Log.Info(redact.Printable(message))
	r.set.Tell(telemetry.Event{Reason: "Resumed", Message: message})
}
