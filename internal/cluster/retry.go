package cluster

import (
	"context"
	"time"

	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/trueup-gitops/trueup/internal/apierror"
)

const attempts = 6

// retry repeats call while it fails for a reason that may pass. client-go itself already honours Retry-After.
// Repeating a write is safe, as each carries a precondition or is idempotent. go-retryablehttp does not serve here:
// only the decoded error tells the HTTP 500 of an overloaded server from that of a misspelt field.
func retry(ctx context.Context, call func() error) error {
	delay := 50 * time.Millisecond
	for attempt := 1; ; attempt++ {
		err := call()
		// A webhook that is down has used up its own timeout, and will not be back within a second.
		if attempt == attempts || !apierror.Is(err, apierror.Unanswered, apierror.Overloaded) {
			return err
		}
		if Sleep(ctx, wait.Jitter(delay, 0.5)) != nil {
			return err
		}
		delay *= 2
	}
}

// Sleep waits for d, or until ctx ends.
func Sleep(ctx context.Context, d time.Duration) error {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-timer.C:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// TimeLeft returns how long it is until ctx's deadline.
func TimeLeft(ctx context.Context) time.Duration {
	deadline, _ := ctx.Deadline()
	return time.Until(deadline)
}
