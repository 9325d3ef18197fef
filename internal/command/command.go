// Package command runs the commands, which need no daemon.
package command

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/config"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/output"
	"github.com/trueup-gitops/trueup/internal/reload"
	"github.com/trueup-gitops/trueup/internal/scan"
	"github.com/trueup-gitops/trueup/internal/status"
	"github.com/trueup-gitops/trueup/reconcile"
)

// Run prints the command's report, and says whether a scan has found a hand edit.
func Run(ctx context.Context, cfg config.Config, printer output.Printer) (edited bool, err error) {
	o := cfg.Reconcile
	ctx, cancel := context.WithTimeout(ctx, o.Timeout)
	defer cancel()
	if cfg.Command == "keep" {
		return false, runKeep(ctx, cfg, printer)
	}
	client, err := cluster.New(o.Cluster)
	pins := slices.Contains([]string{"rollback", "freeze", "resume"}, cfg.Command)
	if err == nil && !pins {
		client, err = client.ReadOnly()
	}
	if err != nil {
		return false, err
	}
	if pins {
		return false, runPin(ctx, client, cfg, printer)
	}
	if cfg.Command == "scan" {
		report, err := scan.Run(ctx, client, scan.Options{Namespace: o.Namespace, Tools: o.OverrideManagers, All: cfg.All})
		if err != nil {
			return false, err
		}
		return report.HandEdits > 0, printer.PrintScan(report, time.Now())
	}
	rules := reload.HealthRules(o.HealthRulesFile)
	if _, err := rules.Load(); err != nil {
		return false, err
	}
	options := status.Options{Namespace: o.Namespace, Name: o.Name, Tools: o.OverrideManagers, MaxPause: o.MaxPause, HealthRules: rules.Value()}
	switch cfg.Command {
	case "history":
		return false, runHistory(ctx, client, options, cfg.Arguments.Since, printer)
	case "wait":
		return false, runWait(ctx, client, options, cfg, printer)
	}
	report, err := status.Read(ctx, client, options)
	if err != nil {
		return false, err
	}
	return false, cmp.Or(printer.PrintStatus(report, o.Name != ""), report.Fault())
}

func runKeep(ctx context.Context, cfg config.Config, printer output.Printer) error {
	reconciler, err := reconcile.New(cfg.Reconcile)
	if err != nil {
		return err
	}
	args := cfg.Arguments
	kept, err := reconciler.Keep(ctx, reconcile.KeepOptions{Folder: args.Folder, Objects: args.Names, DryRun: args.DryRun})
	if err != nil && len(kept.Objects) == 0 {
		return err
	}
	return errors.Join(err, printer.PrintKept(kept, err == nil))
}
