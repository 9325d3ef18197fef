package proposal

import (
	"context"
	"errors"
	"sync"

	"golang.org/x/sync/errgroup"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/object"
)

const (
	parallelSets = 8
	// After manyReads objects of one kind, one list of all that Flux deploys is cheaper than further reads.
	manyReads = 10
)

func parallel(count, limit int, do func(i int)) {
	var group errgroup.Group
	group.SetLimit(limit)
	for i := range count {
		group.Go(func() error {
			do(i)
			return nil
		})
	}
	_ = group.Wait() // None fails.
}

// liveObjects is the cluster as it is. Each object is read once.
type liveObjects struct {
	client *cluster.Client

	mu    sync.Mutex
	kinds map[cluster.Resource]*liveKind
}

type liveKind struct {
	read map[object.ID]func() (*unstructured.Unstructured, error)
	list func() map[object.ID]cluster.Item
}

func newLiveObjects(client *cluster.Client) *liveObjects {
	return &liveObjects{client: client, kinds: map[cluster.Resource]*liveKind{}}
}

// get returns nil if the object, or its kind, does not exist. The object must not be changed.
func (l *liveObjects) get(ctx context.Context, id object.ID, version string) (*unstructured.Unstructured, error) {
	ref, err := l.client.Ref(id, version)
	if errors.Is(err, cluster.ErrUnknownKind) || id.Name == "" {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	return l.readerOf(ctx, id, ref)()
}

func (l *liveObjects) readerOf(ctx context.Context, id object.ID, ref cluster.Ref) func() (*unstructured.Unstructured, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	kind := l.kinds[ref.Resource]
	if kind == nil {
		kind = &liveKind{read: map[object.ID]func() (*unstructured.Unstructured, error){}}
		kind.list = sync.OnceValue(func() map[object.ID]cluster.Item { return l.list(ctx, ref.Resource) })
		l.kinds[ref.Resource] = kind
	}
	if kind.read[id] == nil {
		listed := len(kind.read) >= manyReads
		kind.read[id] = sync.OnceValues(func() (*unstructured.Unstructured, error) {
			if listed {
				if item, found := kind.list()[id]; found {
					return item.Decode()
				}
			}
			return l.client.Get(ctx, ref)
		})
	}
	return kind.read[id]
}

func (l *liveObjects) list(ctx context.Context, resource cluster.Resource) map[object.ID]cluster.Item {
	items := map[object.ID]cluster.Item{}
	query := cluster.Query{Ref: cluster.Ref{Resource: resource}, Labels: object.FluxNameLabel}
	// If the list fails, each object is read on its own.
	_, _ = l.client.List(ctx, query, func(u *unstructured.Unstructured, item cluster.Item) { items[object.IDOf(u)] = item })
	return items
}
