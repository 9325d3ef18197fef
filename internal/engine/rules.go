package engine

import (
	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/object"
)

// rules say what is ignored in an object. They are immutable.
type rules struct {
	ignore apply.Ignore
	// digest covers all that could change the plan for the same manifest and live object. Inventories store it.
	digest string
}

func (s *Set) newRules(ignore apply.Ignore, autoscaled bool) *rules {
	o := s.Settings
	return &rules{ignore, object.Digest([]any{s.Manager(), o.OverrideManagers, o.ReportConflicts, o.DropUnknownFields, ignore, autoscaled})}
}

// applyRules looks up what is ignored in the object.
func (st *Step) applyRules() {
	if known := st.state.opaque.meta.Load(); known != nil && st.manifest.IsOpaque() {
		st.manifest = st.manifest.WithMeta(*known)
	}
	var ignore apply.Ignore
	ignore.Paths, ignore.Managers = st.set.Engine.Policy.currentRules().Ignored(st.named())
	if st.snap.Basis != nil {
		ignore.Paths = append(ignore.Paths, st.snap.Basis.Ignored(st.manifest)...)
	}
	st.rules = st.set.plainRules
	if autoscaled := st.snap.Autoscaled[st.manifest.ID]; autoscaled || len(ignore.Paths)+len(ignore.Managers) > 0 {
		st.rules = st.set.newRules(ignore, autoscaled)
	}
}
