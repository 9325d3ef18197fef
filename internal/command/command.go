// Package command runs the commands that only read: scan and status.
package command

import (
	"cmp"
	"context"
	"time"

	"github.com/trueup-gitops/trueup/config"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/output"
	"github.com/trueup-gitops/trueup/internal/reload"
	"github.com/trueup-gitops/trueup/internal/scan"
	"github.com/trueup-gitops/trueup/internal/status"
)

// Run prints the command's report, and says whether a scan has found a hand edit.
func Run(ctx context.Context, cfg config.Config, printer output.Printer) (edited bool, err error) {
	o := cfg.Reconcile
	ctx, cancel := context.WithTimeout(ctx, o.Timeout)
	defer cancel()
	client, err := cluster.New(o.Cluster)
	if err == nil {
		client, err = client.ReadOnly()
	}
	if err != nil {
		return false, err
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
	report, err := status.Read(ctx, client, options)
	if err != nil {
		return false, err
	}
	return false, cmp.Or(printer.PrintStatus(report, o.Name != ""), report.Fault())
}
