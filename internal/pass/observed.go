package pass

import (
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/report"
)

// noteOwnersDeploy puts in the history what Flux or Helm has deployed since the last pass. That history is only in memory.
func (r *Runner) noteOwnersDeploy() {
	s := r.set
	snap, verdict := s.Target(), s.Owner.LastVerdict()
	if s.Deploys() || snap == nil || verdict.Halts() || verdict.Status == decide.Blocked || !isComparable(snap) {
		return
	}
	before := r.observed
	if before == nil {
		r.observed = snap
	}
	if before == nil || before.Content == snap.Content {
		return
	}
	deploy := inventory.Deploy{Revision: snap.Revision, Time: time.Now().UTC().Truncate(time.Millisecond), Result: inventory.Complete}
	if verdict.Status == decide.Failing { // It is not known how far the run has come.
		deploy.Result = inventory.Failed
		deploy.Failure = verdict.Reason
	} else {
		deploy.Objects, deploy.Changes = changesBetween(before, snap)
		r.observed = snap
	}
	s.Inventory.NoteDeploy(deploy)
	r.health.news.Raise()
}

// isComparable reports whether the manifests are known. Some may be encrypted all the same.
func isComparable(snap *desired.Snapshot) bool {
	return slices.ContainsFunc(snap.Manifests, func(m *object.Manifest) bool { return !m.IsOpaque() })
}

func changesBetween(before, after *desired.Snapshot) (counts map[string]int, changes []inventory.Change) {
	counts = map[string]int{}
	note := func(id object.ID, action report.Action) {
		change := inventory.Change{ID: id, Action: string(action)}
		if now := after.ByID[id]; now != nil && !now.Sensitive {
			change.FormerImages, change.Images = report.ImageChange(report.ImagesOf(before.ByID[id]), report.ImagesOf(now))
		}
		counts[change.Action]++
		changes = append(changes, change)
	}
	for _, m := range after.Manifests {
		if was := before.ByID[m.ID]; was == nil {
			note(m.ID, report.Created)
		} else if was.Digest != m.Digest {
			note(m.ID, report.Configured)
		}
	}
	for _, m := range before.Manifests {
		if after.ByID[m.ID] == nil {
			note(m.ID, report.Deleted)
		}
	}
	return counts, inventory.MostTelling(changes)
}
