package command

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/trueup-gitops/trueup/config"
	"github.com/trueup-gitops/trueup/internal/await"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/output"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/status"
)

func runWait(ctx context.Context, client *cluster.Client, options status.Options, cfg config.Config, printer output.Printer) error {
	report, err := await.Run(ctx, client, await.Request{
		Names: cfg.Arguments.Names, Kustomizations: cfg.Reconcile.Flux.Kustomizations, Revision: cfg.Arguments.Revision, Folder: ".",
		Status: options, Timeout: cfg.Reconcile.Timeout,
		Progress: func(text string) { fmt.Fprintln(os.Stderr, redact.Printable(text)) },
	})
	if len(report.Sets) == 0 {
		return err
	}
	return errors.Join(err, printer.PrintWait(report))
}
