package engine

import (
	"sync/atomic"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

// opaqueMemory stands in for a manifest that is unknown, with what the owner was last seen to have applied.
type opaqueMemory struct {
	// owned has the fields that the owner had when the object last matched.
	owned atomic.Pointer[ownedFields]
	meta  atomic.Pointer[object.Meta]
}

type ownedFields struct {
	of    *desired.Snapshot
	paths []field.Path
}

// planByOwnership plans for an object whose manifest is unknown, or that only its owner can create.
func (st *Step) planByOwnership() (err error) {
	var had []field.Path
	if st.object != nil {
		owners, err := ownership.Of(st.object)
		if err != nil {
			return err
		}
		// What the owner applied stands in for the manifest, so that its policy and the rules still hold.
		applied := unstructured.Unstructured{}
		applied.Object, _ = field.Extract(st.object.Object, owners.AppliedBy(st.set.Manager())).(map[string]any)
		st.state.opaque.meta.Store(new(object.MetaOf(&applied)))
		st.applyRules()
		if st.seen.Owns(st.set.holdKey()) { // A hold from before a restart was for some other manager's edit.
			had = field.Paths(owners.Where(func(o ownership.Owner) bool {
				return o.Subresource == "" && !o.Is(st.set.Manager()) && o.Manager != object.PauseManager
			}).Fields().Leaves())
		}
	}
	if owned := st.state.opaque.owned.Load(); owned != nil && owned.of.Is(st.snap) {
		had = owned.paths
	}
	st.plan, st.owned, err = st.snap.Planner.PlanOwnership(st.request(), had)
	return err
}

// rememberOwned stores which fields the owner has in an object that matches.
func (st *Step) rememberOwned() {
	if known := st.state.opaque.owned.Load(); known != nil && st.plan == nil {
		st.owned = known.paths // The object is as it was, so they hold for this snapshot too.
	}
	if st.owned != nil {
		st.state.opaque.owned.Store(&ownedFields{of: st.snap, paths: st.owned})
	}
}
