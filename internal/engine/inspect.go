package engine

import (
	"github.com/trueup-gitops/trueup/internal/apierror"
	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/report"
)

// This file has what a pass may ask of a step.

// Manifest returns what the object should be.
func (st *Step) Manifest() *object.Manifest { return st.manifest }

// Seen returns the object as it was last seen, or nil.
func (st *Step) Seen() *live.Sighting { return st.seen }

// Err returns why the object could not be planned or written.
func (st *Step) Err() error { return st.err }

// Planned returns what the plan does.
func (st *Step) Planned() apply.Action {
	if !st.Changes() {
		return apply.None
	}
	return st.plan.Action
}

// Action returns what became of the object, or "" if the step has not ended.
func (st *Step) Action() report.Action { return st.action }

// Entry returns the object's part of the report.
func (st *Step) Entry() report.Entry {
	entry := st.bareEntry()
	if st.entry != nil {
		entry = *st.entry
	}
	entry.Action = st.action
	if st.action == report.Failed {
		entry.Shareable = report.Shareable(entry.Reason, st.manifest)
	}
	return entry
}

// IsDeployment reports whether the step applies a manifest, and corrects no drift.
func (st *Step) IsDeployment() bool { return st.deployment }

// IsUndeployed reports whether the record says that the manifest has yet to be applied.
func (st *Step) IsUndeployed() bool { return st.set.Deploys() && !st.record().StandsAt(st.manifest) }

// IsEstimate reports whether the plan awaits a prerequisite.
func (st *Step) IsEstimate() bool { return st.awaits != "" }

// IsServed reports whether the cluster serves the object's kind.
func (st *Step) IsServed() bool {
	_, err := st.set.Cluster.Resource(st.manifest.GVK())
	return err == nil
}

// IsUnwanted reports whether the object need not even be read.
func (st *Step) IsUnwanted() bool { return decide.Unwanted(st.subject()) != "" }

// IsUnreadable reports whether the step's error came from reading the object, or from its being another's.
func (st *Step) IsUnreadable() bool {
	return st.screening.Reach == decide.Untouchable && st.ref.Name != ""
}

// IsIntact reports whether nobody has written the object since it last matched a manifest.
func (st *Step) IsIntact() bool {
	record := st.record()
	return st.seen != nil && st.seen.UID == record.UID && st.seen.State == record.State
}

// DropsFields reports whether the plan leaves out fields that the schema lacks.
func (st *Step) DropsFields() bool {
	return st.err == nil && st.plan != nil && len(st.plan.Memory.Dropped) > 0
}

// MayHaveWritten reports whether a write has failed with no verdict from the server.
func (st *Step) MayHaveWritten() bool { return st.attempted && !apierror.IsVerdict(st.err) }

// WasDeleted reports whether the object was deleted to be recreated.
func (st *Step) WasDeleted() bool { return st.deleted }

// LastEnded returns the object as the watch last saw it, if it is gone. A watch that lags may not know yet that it is.
func (st *Step) LastEnded() *live.Sighting {
	if lagging, _ := st.watched(); lagging != nil && st.seen == nil {
		return lagging
	}
	return st.state.ended.Load()
}
