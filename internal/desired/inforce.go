package desired

import (
	"slices"

	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
)

// InForce is what drift is corrected against: one revision, and the earlier ones that objects still stand at.
// It is immutable, and nil until a revision has come into force.
type InForce struct {
	Target *Snapshot
	// earlier has the newest first.
	earlier []*Snapshot
}

// Only puts a revision in force that has reached every object.
func Only(target *Snapshot) *InForce { return &InForce{Target: target} }

// Snapshots returns the target, and then the earlier revisions.
func (f *InForce) Snapshots() []*Snapshot {
	if f == nil {
		return nil
	}
	return slices.Concat([]*Snapshot{f.Target}, f.earlier)
}

// Succeed puts target in force, and keeps what these records still stand at.
func (f *InForce) Succeed(target *Snapshot, records []inventory.Record) *InForce {
	return Only(target).With(records, f.Snapshots()...)
}

// With adds those of the snapshots that have a manifest which some record names and f lacks.
func (f *InForce) With(records []inventory.Record, snapshots ...*Snapshot) *InForce {
	next := &InForce{Target: f.Target, earlier: slices.Clone(f.earlier)}
	for _, snap := range snapshots {
		if slices.ContainsFunc(records, func(record inventory.Record) bool { return has(snap, record) && next.Lacks(record) }) {
			next.earlier = append(next.earlier, snap)
		}
	}
	return next
}

// Lacks reports whether no revision in force has the manifest that the object was last applied from.
func (f *InForce) Lacks(record inventory.Record) bool {
	return record.Manifest != "" && !has(f.Target, record) && !slices.ContainsFunc(f.earlier, func(snap *Snapshot) bool { return has(snap, record) })
}

func has(snap *Snapshot, record inventory.Record) bool {
	manifest := snap.ByID[record.ID]
	return manifest != nil && manifest.Digest == record.Manifest
}

// Lookup returns the revision that an object stands at, or else the target, with its manifest there or nil.
// It goes by the record, so that it is right even if another run has moved the object on.
func (f *InForce) Lookup(record inventory.Record) (*Snapshot, *object.Manifest) {
	if f == nil {
		return nil, nil
	}
	if !record.Deploying && !has(f.Target, record) {
		for _, snap := range f.earlier {
			if has(snap, record) {
				return snap, snap.ByID[record.ID]
			}
		}
	}
	return f.Target, f.Target.ByID[record.ID]
}
