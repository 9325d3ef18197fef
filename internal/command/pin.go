package command

import (
	"cmp"
	"context"
	"fmt"

	"github.com/trueup-gitops/trueup/config"
	"github.com/trueup-gitops/trueup/internal/await"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/output"
	"github.com/trueup-gitops/trueup/internal/pin"
	"github.com/trueup-gitops/trueup/internal/status"
)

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
		set, _, _ := status.ReadSet(ctx, client, options) // The pin stands all the same.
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
	if err := await.Rollback(ctx, client, options, *report.Sets[0].Pin, o.Timeout); err != nil || printer.Format != "text" {
		return err
	}
	_, err = fmt.Fprintf(printer.Out, "%s/%s: the rollback is deployed and ready\n", options.Namespace, options.Name)
	return err
}
