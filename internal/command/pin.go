package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/trueup-gitops/trueup/config"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/output"
	"github.com/trueup-gitops/trueup/internal/pin"
	"github.com/trueup-gitops/trueup/internal/status"
)

// pollInterval is how often a command that waits reads a set.
const pollInterval = time.Second

func runPin(ctx context.Context, client *cluster.Client, cfg config.Config, printer output.Printer) error {
	o, args := cfg.Reconcile, cfg.Arguments
	report, err := pin.Run(ctx, client, pin.Request{
		Command: cfg.Command, Names: args.Names, Namespace: o.Namespace, To: args.To, For: args.For, Reason: args.Reason, DryRun: o.DryRun,
	})
	if err != nil {
		return err
	}
	var options status.Options
	if first := &report.Sets[0]; cfg.Command == "rollback" && first.Error == "" {
		options = status.Options{Namespace: first.Namespace, Name: first.Name, MaxPause: o.MaxPause}
		set, _ := status.ReadSet(ctx, client, options) // The pin stands all the same.
		if len(set.Pauses) > 0 {
			first.Warnings = append(first.Warnings, "what is paused goes back only when its pause ends; trueup status lists the pauses")
		}
		if set.Abandoned {
			first.Warnings = append(first.Warnings, "the set has left its sets file, so nothing deploys it")
		}
	}
	if err := cmp.Or(printer.PrintPins(report), report.Fault()); err != nil || !o.Wait || o.DryRun {
		return err
	}
	return awaitRollback(ctx, client, options, *report.Sets[0].Pin, o.Timeout)
}

// awaitRollback returns once the set has the revision of the rollback, and is ready.
func awaitRollback(ctx context.Context, client *cluster.Client, options status.Options, wanted inventory.PinSummary, timeout time.Duration) error {
	waitsFor := "its status cannot be read"
	for {
		switch set, err := status.ReadSet(ctx, client, options); {
		case err != nil:
			if ctx.Err() == nil {
				waitsFor = err.Error()
			}
		case set.Pin == nil || !set.Pin.Since.Equal(wanted.Since):
			return errors.New("the rollback has ended or been replaced meanwhile; see trueup status " + options.Name)
		case set.Pin.Failure != "":
			return errors.New("the rollback has failed, and changes nothing: " + set.Pin.Failure + "; roll back to another deploy, or resume")
		case set.Pin.Pending:
			waitsFor = "no daemon or run has begun to deploy it"
		default:
			if waitsFor = set.Unsettled(); waitsFor == "" {
				return nil
			}
		}
		if cluster.Sleep(ctx, pollInterval) != nil {
			return fmt.Errorf("the rollback stays in force, but is not done within --timeout %s: %s", timeout, waitsFor)
		}
	}
}
