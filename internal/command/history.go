package command

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/output"
	"github.com/trueup-gitops/trueup/internal/status"
)

func runHistory(ctx context.Context, client *cluster.Client, options status.Options, length time.Duration, printer output.Printer) error {
	// The objects can only tell whether the last deploy has become ready since a run last looked.
	options.Judges = func(s status.Set) bool { return len(s.Deploys) > 0 && s.Deploys[0].Health != inventory.BecameReady }
	options.SparesCauses = true
	report, err := status.Read(ctx, client, options)
	const elsewhere = "the history of what Flux or Helm deploys is on the page of the daemon that guards it (--web), and in flux events and helm history"
	switch {
	case errors.Is(err, status.ErrNoSet):
		return fmt.Errorf("trueup deploys no set named %q; trueup status lists the sets, and %s", options.Name, elsewhere)
	case err != nil:
		return err
	case len(report.Sets) == 0:
		report.Warnings = append(report.Warnings, "no set that trueup deploys was found; "+elsewhere)
	}
	var since time.Time
	if length > 0 {
		since = time.Now().Add(-length)
	}
	return cmp.Or(printer.PrintHistory(report.History(since), options.Name != ""), report.Fault())
}
