package inventory

import (
	"context"
	"errors"
	"maps"
	"reflect"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Inventory is the stored inventory with this process's unsaved changes on top. Saving merges those with whatever
// another run stored meanwhile, so neither loses an object. It is safe for concurrent use.
type Inventory struct {
	store    Store
	readOnly bool

	// io orders reads and writes of the Secrets. mu is never held during one.
	io sync.Mutex
	// written has the resourceVersions of this process's latest writes of the head Secret. io guards it.
	written []string

	// checking admits one call of RefreshSince at a time. It guards checked, which is when the last refresh began.
	checking chan struct{}
	checked  time.Time

	mu      sync.RWMutex
	head    Head
	stored  contents
	current contents
	// modified must have every record in which current differs from stored, as a save without any keeps the stored ones.
	modified map[object.ID]struct{}
	// changing is where Update works, as most of its calls change nothing and should allocate nothing.
	changing Record
}

// Open returns the inventory in a store. It makes no request. A read-only inventory keeps its changes in memory.
func Open(store Store, readOnly bool) *Inventory {
	inventory := InMemory()
	inventory.store = store
	inventory.readOnly = readOnly
	return inventory
}

// InMemory returns an inventory that is never stored.
func InMemory() *Inventory {
	return &Inventory{
		readOnly: true, checking: make(chan struct{}, 1),
		current: contents{records: records{}}, modified: map[object.ID]struct{}{},
	}
}

// Head returns the head Secret without its data, or nil if there is none. The caller must not change it.
func (inv *Inventory) Head() *unstructured.Unstructured {
	inv.mu.RLock()
	defer inv.mu.RUnlock()
	return inv.head.Metadata
}

// Refresh reads the stored inventory, if it has changed.
func (inv *Inventory) Refresh(ctx context.Context) error {
	if known := inv.Head(); known != nil {
		version, err := inv.store.Version(ctx)
		// This process may have stored the inventory while the request was under way.
		if err != nil || version == known.GetResourceVersion() || (version != "" && version == inv.storedVersion()) {
			return err
		}
	}
	inv.io.Lock()
	defer inv.io.Unlock()
	return inv.reload(ctx)
}

// storedVersion returns the version of the head that is in memory, once any write under way has ended.
func (inv *Inventory) storedVersion() string {
	inv.io.Lock()
	defer inv.io.Unlock()
	return inv.head.Version()
}

// RefreshSince is Refresh, unless one has begun after since. So a burst of callers shares its requests.
func (inv *Inventory) RefreshSince(ctx context.Context, since time.Time) error {
	select {
	case inv.checking <- struct{}{}:
		defer func() { <-inv.checking }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if inv.checked.After(since) {
		return nil
	}
	began := time.Now()
	if err := inv.Refresh(ctx); err != nil {
		return err
	}
	inv.checked = began
	return nil
}

// Knows reports whether this version of the head Secret is in memory, or was replaced by this process itself.
// Versions are never ordered, as they fall when etcd is restored.
func (inv *Inventory) Knows(resourceVersion string) bool {
	inv.io.Lock() // It may be the write that is just finishing.
	defer inv.io.Unlock()
	return resourceVersion == inv.head.Version() || slices.Contains(inv.written, resourceVersion)
}

// ForgetWrites is called when the watch begins anew. A new watch does not deliver the earlier writes.
func (inv *Inventory) ForgetWrites() {
	inv.io.Lock()
	defer inv.io.Unlock()
	inv.written = nil
}

func (inv *Inventory) reload(ctx context.Context) error {
	packed, latestHead, err := inv.store.Load(ctx)
	if err != nil {
		return err
	}
	var latest contents
	if latestHead.Metadata != nil {
		if latest, err = decode(packed); err != nil {
			return inv.store.Damaged(err)
		}
	}
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if latestHead.Metadata == nil {
		// If it was deleted under a running daemon, the next save brings it back.
		for id := range inv.current.records {
			inv.modified[id] = struct{}{}
		}
	} else {
		inv.current = merge(inv.stored, inv.current, latest, inv.modified)
	}
	inv.stored = latest
	inv.head = latestHead
	inv.written = nil
	return nil
}

// Get returns the record of an object. Without one, it returns the zero record for that identity.
func (inv *Inventory) Get(id object.ID) (Record, bool) {
	kept := inv.find(id)
	return kept.expand(id), kept != nil
}

func (inv *Inventory) find(id object.ID) *compact {
	inv.mu.RLock()
	defer inv.mu.RUnlock()
	return inv.current.records[id]
}

// All returns every record.
func (inv *Inventory) All() []Record { return inv.Where(func(Record) bool { return true }) }

// Where returns the records that keep holds for.
func (inv *Inventory) Where(keep func(Record) bool) []Record {
	inv.mu.RLock()
	all := make([]entry, 0, len(inv.current.records))
	for id, kept := range inv.current.records {
		all = append(all, entry{id, kept})
	}
	inv.mu.RUnlock() // A correction must not wait for the search.
	var found []Record
	for _, e := range all {
		if record := e.kept.expand(e.id); keep(record) {
			found = append(found, record)
		}
	}
	return found
}

// Update changes the record of an object, making one if there is none, and reports whether that changed anything.
func (inv *Inventory) Update(id object.ID, change func(*Record)) bool {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	before := inv.current.records[id]
	inv.changing = before.expand(id)
	change(&inv.changing)
	after := compactOf(inv.changing)
	if after.equals(before) {
		return false
	}
	inv.current.records[id] = new(after)
	inv.modified[id] = struct{}{}
	return true
}

// Drop forgets an object.
func (inv *Inventory) Drop(id object.ID) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	delete(inv.current.records, id)
	inv.modified[id] = struct{}{}
}

// Revisions returns where the set stands.
func (inv *Inventory) Revisions() Revisions {
	inv.mu.RLock()
	defer inv.mu.RUnlock()
	return inv.current.Revisions
}

// Revision returns the revision in force.
func (inv *Inventory) Revision() string { return inv.Revisions().Revision }

// HealthRules returns the rules that the last run judged the set's objects by.
func (inv *Inventory) HealthRules() []health.Spec {
	inv.mu.RLock()
	defer inv.mu.RUnlock()
	return inv.current.HealthRules
}

// SetHealthRules changes those.
func (inv *Inventory) SetHealthRules(rules []health.Spec) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	inv.current.HealthRules = rules
}

// GrantedPause returns the end of the whole set's last pause, or the zero time.
func (inv *Inventory) GrantedPause() time.Time {
	inv.mu.RLock()
	defer inv.mu.RUnlock()
	return inv.current.PausedUntil
}

// GrantPause keeps a run with a lower limit from cutting the whole set's pause short.
func (inv *Inventory) GrantPause(until time.Time) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	inv.current.PausedUntil = until
}

const (
	saveAttempts = 20
	// rememberedWrites is more than a watch lags behind.
	rememberedWrites = 8
)

// Save stores the changes, if there are any.
func (inv *Inventory) Save(ctx context.Context) error {
	if inv.readOnly {
		return nil
	}
	inv.io.Lock()
	defer inv.io.Unlock()
	return inv.despiteConflicts(ctx, func() error { return inv.write(ctx, nil) })
}

// despiteConflicts calls attempt again, on what another run has stored, for as long as that run gets there first.
func (inv *Inventory) despiteConflicts(ctx context.Context, attempt func() error) error {
	for count := 1; ; count++ {
		err := attempt()
		if !errors.Is(err, ErrConflict) || count == saveAttempts {
			return err
		}
		select {
		case <-time.After(wait.Jitter(10*time.Millisecond, float64(count))):
		case <-ctx.Done():
			return ctx.Err()
		}
		if err := inv.reload(ctx); err != nil {
			return err
		}
	}
}

// write stores the unsaved changes, and those of draft, which may be nil. The caller holds io.
func (inv *Inventory) write(ctx context.Context, draft *Draft) error {
	inv.mu.Lock()
	inv.keepModified(inv.stored)
	unchanged := inv.current.Equal(inv.stored.Revisions) && reflect.DeepEqual(inv.current.account, inv.stored.account)
	if unchanged && len(inv.modified) == 0 && draft == nil {
		inv.mu.Unlock()
		return nil
	}
	next := contents{Revisions: inv.current.Revisions, account: inv.current.account, pinning: inv.current.pinning}
	if len(inv.modified) == 0 && (draft == nil || len(draft.records) == 0) {
		next.records, next.packedRecords = inv.stored.records, inv.stored.packedRecords
	} else {
		next.records = maps.Clone(inv.current.records)
	}
	previous := inv.head
	inv.mu.Unlock()

	if draft != nil {
		draft.applyTo(&next)
	}
	packed, err := encode(&next)
	if err != nil {
		return err
	}
	head, err := inv.store.Replace(ctx, packed, previous)
	if err != nil {
		return err
	}
	defer inv.store.Sweep(ctx, previous, head) // This comes last, so that the new head is known meanwhile.
	inv.mu.Lock()
	defer inv.mu.Unlock()
	if draft != nil {
		draft.applyTo(&inv.current)
	}
	inv.stored = next
	inv.head = head
	inv.written = append(inv.written[max(0, len(inv.written)-rememberedWrites):], head.Version())
	inv.keepModified(next)
	return nil
}

// keepModified leaves in modified only the records that differ from stored. The caller holds mu.
func (inv *Inventory) keepModified(stored contents) {
	maps.DeleteFunc(inv.modified, func(id object.ID, _ struct{}) bool {
		return inv.current.records[id].equals(stored.records[id])
	})
	if len(inv.modified) == 0 {
		inv.modified = map[object.ID]struct{}{} // A map never gives its room back.
	}
}

// Remove deletes the inventory if it has no record, and reports whether there is none now. One that another run has
// changed meanwhile stays.
func (inv *Inventory) Remove(ctx context.Context) (removed bool, err error) {
	inv.io.Lock()
	defer inv.io.Unlock()
	if inv.readOnly || len(inv.All()) > 0 {
		return false, nil
	}
	if err := inv.store.Remove(ctx, inv.head); errors.Is(err, ErrConflict) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	inv.mu.Lock()
	defer inv.mu.Unlock()
	inv.head = Head{}
	inv.stored = contents{}
	inv.current.Revisions = Revisions{}
	inv.current.account = account{}
	inv.current.pinning = pinning{}
	return true, nil
}

// Inherit makes an empty inventory that of a set which had another name. Each object is marked, as it has yet to get the
// new labels. A hook or a Job is not, or it would run again.
func (inv *Inventory) Inherit(former *Inventory) {
	former.mu.RLock()
	defer former.mu.RUnlock()
	inv.mu.Lock()
	defer inv.mu.Unlock()
	inv.current = former.current
	inv.current.records = maps.Clone(former.current.records)
	inv.current.Path = "" // A renamed folder is no other source.
	for id, shared := range inv.current.records {
		record := shared.expand(id)
		record.Inherited = !record.Hook && !object.RunsOnce(id.GroupKind())
		record.Deploying = record.Deploying || record.Inherited
		inv.current.records.put(record)
		inv.modified[id] = struct{}{}
	}
}
