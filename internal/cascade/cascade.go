// Package cascade finds what Kubernetes would delete along with an object, and deletes what the guard permits.
package cascade

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Delete is the only call that deletes a user's object.
func Delete(ctx context.Context, client *cluster.Client, ref cluster.Ref, permit decide.Permit, dryRun bool) error {
	if permit.UID() == "" {
		return errors.New("the delete has no permit")
	}
	return client.Delete(ctx, ref, permit.UID(), permit.ResourceVersion, cluster.Deletion{DryRun: dryRun, Orphans: permit.Orphans()})
}

// Finder gathers the evidence for deletes. Calls that come close together share their lists.
// It is safe for concurrent use, but its fields must not change during a call.
type Finder struct {
	Cluster *cluster.Client
	// Wanted has the objects of the source.
	Wanted object.Catalog
	// Labelled reports whether an object has the set's labels. It may be nil.
	Labelled func(object.Meta) bool
	// ManyNamespaces is set if one list of a kind in the whole cluster is cheaper than one in each Namespace that is to go.
	ManyNamespaces bool
	// Blockers remembers what kept a Namespace. It may be nil.
	Blockers *Blockers

	// going has the objects that were deleted already, or in a dry run would have been.
	going    map[object.ID]bool
	goingUID map[types.UID]bool

	mu       sync.Mutex
	owners   map[string]*recent[ownerIndex]
	contents recent[namespaceContents]
}

// NoteDeleted tells of an object that no longer keeps its Namespace or CRD.
func (f *Finder) NoteDeleted(u *unstructured.Unstructured) {
	if f.going == nil {
		f.going = map[object.ID]bool{}
		f.goingUID = map[types.UID]bool{}
	}
	f.going[object.IDOf(u)] = true
	f.goingUID[u.GetUID()] = true
	f.contents.forget()
}

// Rule has the guard rule on the delete of u, which was just read and may be nil.
func (f *Finder) Rule(ctx context.Context, deletion decide.Deletion, u *unstructured.Unstructured) decide.Ruling {
	if ruling := decide.Delete(deletion); ruling.Do != decide.AskDependents {
		return ruling
	}
	deletion.Dependents = f.Dependents(ctx, deletion.Purpose, u)
	return decide.Delete(deletion)
}

// Dependents returns what would go with u.
func (f *Finder) Dependents(ctx context.Context, purpose decide.Purpose, u *unstructured.Unstructured) *decide.Answer[decide.Dependents] {
	answer := &decide.Answer[decide.Dependents]{}
	switch kind := object.IDOf(u).GroupKind(); {
	case kind != object.Namespace && kind != object.CRD:
		answer.Value, answer.Err = f.owned(ctx, u)
	case !purpose.Replaces(): // Whoever asks for such an object to be recreated gives up what it holds.
		answer.Value.Held, answer.Err = f.held(ctx, u)
	}
	return answer
}

// listLife bounds the time in which an object can be made, and then be deleted unseen with its owner or Namespace.
const listLife = 500 * time.Millisecond

// recent is the result of a list, for as long as it counts as fresh.
type recent[T any] struct {
	mu    sync.Mutex
	value T
	err   error
	until time.Time
}

func (r *recent[T]) get(list func() (T, error)) (T, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if began := time.Now(); began.After(r.until) {
		r.value, r.err = list()
		// A slow list lasts as long as it took, or a large pruning would do little but list.
		r.until = time.Now().Add(max(listLife, time.Since(began)))
	}
	return r.value, r.err
}

func (r *recent[T]) forget() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.until = time.Time{}
}

func sortedNames(ids []object.ID) []string {
	var names []string
	for _, id := range ids {
		names = append(names, id.String())
	}
	slices.Sort(names)
	return names
}

// isGuarded reports whether an object's own keys ask for it to stay.
func isGuarded(u *unstructured.Unstructured) bool {
	meta := object.MetaOf(u)
	return meta.Protection() != "" || meta.Annotations[object.PauseKey] != ""
}
