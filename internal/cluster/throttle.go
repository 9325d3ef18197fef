package cluster

import (
	"io"
	"net/http"
	"path"
	"strings"
	"sync"

	"github.com/trueup-gitops/trueup/internal/pace"
)

const (
	// wideOpen is more requests than any caller has in flight.
	wideOpen = 1 << 12
	// roundsToWiden is how often each slot must have served before there is one more.
	roundsToWiden = 8
	// eagerTries bounds how often a request is sent again at once.
	eagerTries = 12
)

// throttle halves the requests in flight when the server answers 429, and widens them slowly. A request that may
// have been crowded out by trueup's own queues again at once. Only one that was refused though it came alone is
// left to client-go, which waits for Retry-After.
type throttle struct {
	next  http.RoundTripper
	slots *pace.Slots

	mu        sync.Mutex
	limit     int
	succeeded int
}

func newThrottle(next http.RoundTripper) *throttle {
	return &throttle{next: next, slots: pace.NewSlots(wideOpen), limit: wideOpen}
}

func (t *throttle) RoundTrip(request *http.Request) (*http.Response, error) {
	// A watch lasts, and a Lease that waited its turn would be lost.
	if request.URL.Query().Has("watch") || strings.Contains(request.URL.Path, "/coordination.k8s.io/") {
		return t.next.RoundTrip(request)
	}
	for try := 1; ; try++ {
		response, crowded, err := t.send(request)
		if !crowded || try == eagerTries || (request.Body != nil && request.GetBody == nil) {
			return response, err
		}
		_, _ = io.Copy(io.Discard, response.Body) // This keeps the connection.
		_ = response.Body.Close()
		request = request.Clone(request.Context())
		if request.Body != nil {
			if request.Body, err = request.GetBody(); err != nil {
				return nil, err
			}
		}
	}
}

func (t *throttle) send(request *http.Request) (response *http.Response, crowded bool, err error) {
	// The requests for one kind in one namespace hang together if a webhook does.
	lane := pace.Lane{Kind: path.Dir(request.URL.Path)}
	if err := t.slots.Acquire(request.Context(), lane); err != nil {
		return nil, false, err
	}
	defer t.slots.Release(lane)
	among := t.slots.Held()
	if response, err = t.next.RoundTrip(request); err != nil {
		return nil, false, err
	}
	if response.StatusCode != http.StatusTooManyRequests {
		t.widen()
		return response, false, nil
	}
	among = max(among, t.slots.Held())
	t.narrow(among)
	return response, among > 1, nil
}

// narrow halves the width that a request was refused at, so that a volley of refusals counts once.
func (t *throttle) narrow(among int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.limit = min(t.limit, max(1, among/2))
	t.succeeded = 0
	t.slots.SetLimit(t.limit)
}

func (t *throttle) widen() {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.succeeded++
	if t.limit < wideOpen && t.succeeded >= roundsToWiden*t.limit {
		t.limit++
		t.succeeded = 0
		t.slots.SetLimit(t.limit)
	}
}
