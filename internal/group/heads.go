package group

import (
	"cmp"
	"context"
	"errors"
	"sync"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/inventory/secrets"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/pace"
)

// heads is one watch of the inventories of all sets. Each set's goroutine takes its own news from it, so that a set
// whose requests hang holds up no other.
type heads struct {
	client *cluster.Client

	mu sync.Mutex
	// lists counts the lists that have begun. fault is nil while the watch is live.
	lists int
	fault error
	// versions has the inventories that exist, each with no more than a set goes by.
	versions  map[object.ID]*unstructured.Unstructured
	followers map[object.ID]map[pace.Signal]bool
}

var errNotLive = errors.New("the watch has not begun yet")

func newHeads(client *cluster.Client) *heads {
	return &heads{client: client, fault: errNotLive, followers: map[object.ID]map[pace.Signal]bool{}}
}

// run watches until ctx ends. It calls tried after each attempt to begin.
func (h *heads) run(ctx context.Context, tried func()) {
	h.client.Follow(ctx, secrets.Heads("", ""), cluster.Follower{
		Listing: func() {
			h.mu.Lock()
			defer h.mu.Unlock()
			h.lists++
			h.versions = map[object.ID]*unstructured.Unstructured{}
		},
		Changed: h.take,
		Live: func(err error) {
			defer tried()
			h.mu.Lock()
			defer h.mu.Unlock()
			if err == nil && h.fault == nil {
				return
			}
			h.fault = err
			for id := range h.followers {
				h.wake(id)
			}
		},
	})
}

func (h *heads) take(u *unstructured.Unstructured, deleted bool) {
	id := object.ID{Namespace: u.GetNamespace(), Name: u.GetName()}
	head := &unstructured.Unstructured{}
	head.SetResourceVersion(u.GetResourceVersion())
	if pause, paused := u.GetAnnotations()[object.PauseKey]; paused {
		head.SetAnnotations(map[string]string{object.PauseKey: pause})
	}
	h.mu.Lock()
	defer h.mu.Unlock()
	h.versions[id] = head
	if deleted {
		delete(h.versions, id)
	}
	h.wake(id)
}

// wake is called with the lock held.
func (h *heads) wake(id object.ID) {
	for news := range h.followers[id] {
		news.Raise()
	}
}

// follow is cluster.Client.Follow for one inventory. It skips a version that a newer one has replaced.
func (h *heads) follow(ctx context.Context, query cluster.Query, f cluster.Follower) {
	id, news := object.ID{Namespace: query.Namespace, Name: query.Name}, pace.NewSignal()
	defer h.register(id, news)()
	var told *unstructured.Unstructured
	for lists := 0; ; {
		h.mu.Lock()
		latest, latestLists, fault := h.versions[id], h.lists, h.fault
		h.mu.Unlock()
		switch {
		case apierrors.IsForbidden(fault): // The rights may be in this set's namespace alone.
			h.client.Follow(ctx, query, f)
		case fault != nil:
			f.Live(fault)
		default:
			if lists != latestLists && (lists > 0 || latest != nil) {
				f.Listing()
			}
			if latest != told {
				f.Changed(cmp.Or(latest, told), latest == nil)
			}
			f.Live(nil)
			told, lists = latest, latestLists
		}
		select {
		case <-ctx.Done():
			return
		case <-news:
		}
	}
}

func (h *heads) register(id object.ID, news pace.Signal) (unregister func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.followers[id] == nil {
		h.followers[id] = map[pace.Signal]bool{}
	}
	h.followers[id][news] = true
	return func() {
		h.mu.Lock()
		defer h.mu.Unlock()
		delete(h.followers[id], news)
		if len(h.followers[id]) == 0 {
			delete(h.followers, id)
		}
	}
}
