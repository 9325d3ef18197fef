package cluster

import (
	"context"
	"errors"
	"fmt"
	"net/http"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// WritingWhile returns a client that asks allowed just before each request that could write.
func (c *Client) WritingWhile(allowed func() error) (*Client, error) {
	return c.through(writeFilter{next: c.http.Transport, admit: func(*http.Request) error { return allowed() }})
}

// ErrReadOnly is the error of a write through a ReadOnly client.
var ErrReadOnly = errors.New("a dry run cannot write")

// ReadOnly returns a client that refuses every write but a dry run, and so do all clients made from it.
func (c *Client) ReadOnly() (*Client, error) {
	return c.through(writeFilter{next: c.http.Transport, admit: func(request *http.Request) error {
		if request.URL.Query().Get("dryRun") == metav1.DryRunAll {
			return nil
		}
		return fmt.Errorf("%w (%w)", ErrReadOnly, context.Canceled) // What is cancelled is not tried again.
	}})
}

type writeFilter struct {
	admit func(*http.Request) error
	next  http.RoundTripper
}

func (g writeFilter) RoundTrip(request *http.Request) (*http.Response, error) {
	if request.Method != http.MethodGet {
		if err := g.admit(request); err != nil {
			return nil, err
		}
	}
	return g.next.RoundTrip(request)
}
