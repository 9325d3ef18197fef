package await

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/scan"
	"github.com/trueup-gitops/trueup/internal/status"
)

// Rollback returns once the set that options name has the revision of the rollback, and is ready.
func Rollback(ctx context.Context, client *cluster.Client, options status.Options, wanted inventory.PinSummary, timeout time.Duration) error {
	waitsFor := "its status cannot be read"
	for {
		set, unseen, err := status.ReadSet(ctx, client, options)
		if err == nil {
			standing := judgeRollback(set, wanted, unseen)
			switch standing.State {
			case Ready:
				return nil
			case Failed:
				return errors.New(standing.Reason)
			default:
				waitsFor = standing.Reason
			}
		} else if ctx.Err() == nil {
			waitsFor = err.Error()
		}
		if cluster.Sleep(ctx, pollInterval) != nil {
			return fmt.Errorf("the rollback stays in force, but is not done within --timeout %s: %s", timeout, waitsFor)
		}
	}
}

func judgeRollback(s status.Set, wanted inventory.PinSummary, unseen []scan.Unseen) Standing {
	standing := readinessOf(s, unseen, time.Now())
	switch {
	case s.Error != "":
		return standing.as(Waiting, s.Error)
	case s.Pin == nil || !s.Pin.Since.Equal(wanted.Since):
		return standing.as(Failed, "the rollback has ended or been replaced meanwhile; see trueup status "+s.Name)
	case s.Pin.Failure != "":
		return standing.as(Failed, "the rollback has failed, and changes nothing: "+s.Pin.Failure+"; roll back to another deploy, or resume")
	case s.Pin.Pending:
		return standing.as(Waiting, "no daemon or run has begun to deploy it")
	// Until the rollback has reached every object, one that has failed may still have the bad revision.
	case s.Waiting != nil && !s.Waiting.Since.IsZero():
		return standing.as(Waiting, cmp.Or(standing.Reason, s.Waiting.Reason))
	case s.Unfinished:
		return standing.as(Waiting, standing.Reason)
	case standing.State == Failed:
		return standing.as(Failed, "the rollback stays in force, but "+standing.Reason)
	}
	return standing
}
