package cluster

import (
	"context"
	"crypto/tls"
	"errors"
	"net/http"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/wait"
)

const attempts = 6

// retry repeats call while it fails for a reason that may pass. client-go itself already honours Retry-After.
// Repeating a write is safe, as each carries a precondition or is idempotent.
func retry(ctx context.Context, call func() error) error {
	delay := 50 * time.Millisecond
	for attempt := 1; ; attempt++ {
		err := call()
		// A webhook that is down has used up its own timeout, and will not be back within a second.
		if err == nil || attempt == attempts || !IsTransient(err) || IsWebhookDown(err) {
			return err
		}
		if Sleep(ctx, wait.Jitter(delay, 0.5)) != nil {
			return err
		}
		delay *= 2
	}
}

// IsTransient reports whether err is a fault of the server or the network, and no verdict on the request.
func IsTransient(err error) bool {
	var status apierrors.APIStatus
	if !errors.As(err, &status) {
		var untrusted *tls.CertificateVerificationError
		return !errors.As(err, &untrusted) && !errors.Is(err, context.Canceled)
	}
	code := status.Status().Code
	return code == http.StatusTooManyRequests || (code >= http.StatusInternalServerError && !isSchemaError(status))
}

// isSchemaError recognises an apply that does not fit the schema, which the server answers with HTTP 500.
func isSchemaError(status apierrors.APIStatus) bool {
	message := status.Status().Message
	return strings.Contains(message, "failed to create typed") || strings.Contains(message, "field not declared in schema") ||
		strings.Contains(message, "failed to convert") || strings.Contains(message, "quantities must match")
}

// IsWebhookDown reports whether the server could not reach an admission webhook.
func IsWebhookDown(err error) bool { return strings.Contains(err.Error(), "failed calling webhook") }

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
