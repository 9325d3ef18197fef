package inventory

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Inventory is the stored inventory with this process's unsaved changes on top. Saving merges those with whatever
// another run stored meanwhile, so neither loses an object. It is safe for concurrent use.
type Inventory struct {
	secrets  *secrets
	readOnly bool

	// io orders reads and writes of the Secrets. mu is never held during one.
	io sync.Mutex

	mu       sync.RWMutex
	head     head
	stored   contents
	current  contents
	modified map[object.ID]struct{}
}

// Open returns the inventory of a set. It makes no request. A read-only inventory keeps its changes in memory.
func Open(client *cluster.Client, namespace, name string, readOnly bool) *Inventory {
	inventory := InMemory()
	inventory.secrets, inventory.readOnly = &secrets{cluster: client, namespace: namespace, name: name}, readOnly
	return inventory
}

// InMemory returns an inventory that is never stored.
func InMemory() *Inventory {
	return &Inventory{readOnly: true, current: contents{records: map[object.ID]Record{}}, modified: map[object.ID]struct{}{}}
}

// Ref addresses the head Secret.
func (inv *Inventory) Ref() cluster.Ref { return inv.secrets.headRef() }

// Head returns the head Secret without its data, or nil if there is none. The caller must not change it.
func (inv *Inventory) Head() *unstructured.Unstructured {
	inv.mu.RLock()
	defer inv.mu.RUnlock()
	return inv.head.metadata
}

// Refresh reads the stored inventory, if it has changed.
func (inv *Inventory) Refresh(ctx context.Context) error {
	if known := inv.Head(); known != nil {
		latest, err := inv.secrets.cluster.GetMetadata(ctx, inv.Ref())
		if err != nil {
			return fmt.Errorf("cannot read the inventory, %s: %w", inv.secrets, err)
		}
		if latest != nil && latest.GetResourceVersion() == known.GetResourceVersion() {
			return nil
		}
	}
	inv.io.Lock()
	defer inv.io.Unlock()
	return inv.reload(ctx)
}

// Knows reports whether the head Secret with this resourceVersion, or a later one, is in memory.
func (inv *Inventory) Knows(resourceVersion string) bool {
	inv.io.Lock() // It may be the write that is just finishing.
	defer inv.io.Unlock()
	order, err := resourceversion.CompareResourceVersion(resourceVersion, inv.head.version())
	return err == nil && order <= 0
}

func (inv *Inventory) reload(ctx context.Context) error {
	latest, latestHead, err := inv.secrets.load(ctx)
	if err != nil {
		return err
	}
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if latestHead.metadata == nil {
		// If it was deleted under a running daemon, the next save brings it back.
		for id := range inv.current.records {
			inv.modified[id] = struct{}{}
		}
	} else {
		inv.current = merge(inv.stored, inv.current, latest, inv.modified)
	}
	inv.stored, inv.head = latest, latestHead
	return nil
}

// merge redoes this process's changes on what another run stored. Where both changed a record, the one that
// keeps the object wins, and else the other run's: a wrong digest costs a dry-run, a lost record an orphan.
func merge(base, ours, theirs contents, modified map[object.ID]struct{}) contents {
	merged := contents{revisions: theirs.revisions, records: maps.Clone(theirs.records)}
	// What this run says of its own revision is void once another run has begun a different one.
	if ours.Revision != base.Revision || (ours.Earlier != base.Earlier && ours.Revision == theirs.Revision) {
		merged.revisions = ours.revisions
	}
	for id := range modified {
		their, theyHave := theirs.records[id]
		if theyHave && !reflect.DeepEqual(their, base.records[id]) {
			delete(modified, id)
		} else if our, weHave := ours.records[id]; weHave {
			merged.records[id] = our
		} else {
			delete(merged.records, id)
		}
	}
	return merged
}

// Get returns the record of an object. Without one, it returns the zero record for that identity.
func (inv *Inventory) Get(id object.ID) (Record, bool) {
	inv.mu.RLock()
	defer inv.mu.RUnlock()
	record, ok := inv.current.records[id]
	record.ID = id
	return record, ok
}

// All returns every record.
func (inv *Inventory) All() []Record {
	inv.mu.RLock()
	defer inv.mu.RUnlock()
	return slices.Collect(maps.Values(inv.current.records))
}

// Update changes the record of an object, making one if there is none, and reports whether that changed anything.
func (inv *Inventory) Update(id object.ID, change func(*Record)) bool {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	before, existed := inv.current.records[id]
	after := before
	change(&after)
	after.ID = id
	if existed && reflect.DeepEqual(before, after) {
		return false
	}
	inv.current.records[id], inv.modified[id] = after, struct{}{}
	return true
}

// Drop forgets an object.
func (inv *Inventory) Drop(id object.ID) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	delete(inv.current.records, id)
	inv.modified[id] = struct{}{}
}

// Revision returns the revision in force.
func (inv *Inventory) Revision() string {
	inv.mu.RLock()
	defer inv.mu.RUnlock()
	return inv.current.Revision
}

// SetRevision names the revision in force.
func (inv *Inventory) SetRevision(revision string) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	inv.current.Revision = revision
}

// Earlier returns the last revision that was applied in full, if the one in force stopped halfway, or else "".
func (inv *Inventory) Earlier() string {
	inv.mu.RLock()
	defer inv.mu.RUnlock()
	return inv.current.Earlier
}

// SetEarlier sets what Earlier returns.
func (inv *Inventory) SetEarlier(revision string) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	inv.current.Earlier = revision
}

const saveAttempts = 20

// Save stores the changes, if there are any.
func (inv *Inventory) Save(ctx context.Context) error {
	if inv.readOnly {
		return nil
	}
	inv.io.Lock()
	defer inv.io.Unlock()
	for attempt := 1; ; attempt++ {
		err := inv.store(ctx)
		if !errors.Is(err, errOvertaken) || attempt == saveAttempts {
			return err
		}
		if err := cluster.Sleep(ctx, wait.Jitter(10*time.Millisecond, float64(attempt))); err != nil {
			return err
		}
		if err := inv.reload(ctx); err != nil {
			return err
		}
	}
}

func (inv *Inventory) store(ctx context.Context) error {
	inv.mu.Lock()
	maps.DeleteFunc(inv.modified, func(id object.ID, _ struct{}) bool {
		return reflect.DeepEqual(inv.current.records[id], inv.stored.records[id])
	})
	if len(inv.modified) == 0 && inv.current.revisions == inv.stored.revisions {
		inv.mu.Unlock()
		return nil
	}
	next, previous := contents{revisions: inv.current.revisions, records: maps.Clone(inv.current.records)}, inv.head
	inv.mu.Unlock()

	stored, err := inv.secrets.store(ctx, next, previous)
	if err != nil {
		return err
	}
	inv.mu.Lock()
	defer inv.mu.Unlock()
	inv.stored, inv.head = next, stored
	maps.DeleteFunc(inv.modified, func(id object.ID, _ struct{}) bool {
		return reflect.DeepEqual(inv.current.records[id], next.records[id])
	})
	return nil
}
