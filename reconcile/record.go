package reconcile

import (
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/apierror"
	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
)

// describe starts the entry from the assessment.
func (st *step) describe() {
	m := st.manifest
	st.entry = entryFor(m.ID, m.Version)
	st.entry.Origin = m.Origin
	if st.hook != nil {
		st.entry.Hook = st.hook.Events
	}
	if st.deployment {
		st.entry.Wave = st.wave
	}
	if st.seen != nil && st.hook == nil {
		st.entry.OtherManagers = reportManagers(st.seen.Others)
	}
	if st.plan != nil {
		st.entry.Ignored = st.plan.Ignored
		st.entry.Warnings = slices.Clone(st.plan.Warnings)
	}
	if st.record().Admission.Unstable && !st.deployment {
		st.warn(apply.UnstableWarning)
	}
	if st.awaits != nil && st.awaits.refusal != nil && st.set.settings.DryRun {
		st.warn("the server refuses it today: " + st.awaits.refusal.Error())
	}
	// An object that cannot be judged has not been seen to drift.
	if (st.err == nil && !st.changes()) || (!st.deployment && apierror.MayPass(st.err)) {
		return
	}
	st.entry.Cause = CauseDrift
	if st.deployment {
		st.entry.Cause = CauseSource
	}
	if st.plan != nil {
		// The live object may still hold what its last manifest did.
		st.entry.show(st.plan, m, m.Sensitive || (st.set.deploys() && st.seen != nil && st.record().Sensitive))
		st.entry.User = st.editor()
	}
}

// editor names the person whose edit the plan takes back. It is "" if any of that may be somebody else's.
func (st *step) editor() string {
	if st.seen == nil || st.seen.Stamp.User == "" {
		return ""
	}
	named, removed := false, false
	for _, change := range where(st.plan.Changes, func(c apply.Change) bool { return !c.Incidental && c.Manager != st.plan.Manager }) {
		switch {
		case change.Manager == st.seen.Stamp.Manager:
			named = true
		// A scale may leave the replicas with no manager, and is not stamped.
		case change.Manager != "", change.Path.String() == ".spec.replicas":
			return ""
		default:
			removed = true
		}
	}
	// A removal leaves no entry, so the latest is then an earlier write's. That of a pause would be a later one's.
	if named || (removed && !st.deployment && st.seen.Stamp.Manager == st.plan.Manager) {
		return st.seen.Stamp.User
	}
	return ""
}

func (st *step) conclude(action Action, reason string) {
	st.entry.Action = action
	st.entry.Reason = reason
	if st.plan != nil && st.plan.Action == apply.Create && action != Created {
		st.entry.Fields = nil
		st.entry.Manifest = nil
		if action == Drifted || action == Paused {
			st.entry.Reason = "it does not exist; " + reason
		}
	}
}

func (st *step) warn(warning string) {
	if warning != "" && !slices.Contains(st.entry.Warnings, warning) {
		st.entry.Warnings = append(st.entry.Warnings, warning)
	}
}

// keepPlan spares the next look at an object that stays as it is its requests.
func (st *step) keepPlan() {
	if st.set.settings.Continuous && st.seen != nil && st.plan != nil && st.awaits == nil && !st.outdated {
		st.track.memo.Store(&memo{key: st.memoKey(), plan: st.plan})
	}
}

// leaveDrift concludes an object that stays as it is. With a decision, its drift is put on record.
func (st *step) leaveDrift(action Action, reason, decision string) {
	if decision != "" {
		if st.plan.Action != apply.Reassign {
			since := st.driftedSince()
			st.update(true, func(record *inventory.Record) { record.DriftedSince = since })
		}
		st.announceDetection(decision, true)
		st.track.standing = new(st.entry)
		st.track.standingAt = st.manifest
		st.keepPlan()
	}
	st.conclude(action, reason)
}

// rest concludes an object whose values match, though it is left unconverged.
func (st *step) rest(reason string) {
	st.entry.Cause = ""
	st.track.said.forgetDrift()
	st.noteOthers()
	if !st.record().DriftedSince.IsZero() {
		st.update(true, func(record *inventory.Record) { record.DriftedSince = time.Time{} })
	}
	st.conclude(Unchanged, reason)
	st.keepPlan()
}

// converge remembers the object as matching its manifest. Nothing else advances the digests.
func (st *step) converge(admission inventory.Admission) {
	st.track.memo.Store(nil)
	st.track.said.forgetDrift()
	st.noteOthers()
	// A run that has begun another revision relies on the marks that it found.
	superseded := st.set.inventory.Revision() != st.snap.Revision && !st.set.settings.DryRun
	st.update(false, func(record *inventory.Record) {
		if st.set.deploys() && !st.deployment && !record.StandsAt(st.manifest) {
			return // A deployment has begun meanwhile, and a correction has no say in it.
		}
		record.Applied = inventory.Applied{
			UID: st.seen.UID, Manifest: st.manifest.Digest, State: st.seen.State, Rules: st.rules, Sensitive: st.manifest.Sensitive, Admission: admission,
		}
		record.Protected = st.manifest.IsProtected()
		if st.deployment {
			record.Place = st.snap.PlaceOf(st.manifest, st.rank)
		}
		record.Deploying = record.Deploying && superseded
		record.DriftedSince = time.Time{}
	})
}

// update changes the object's record. What a restart must not lose is urgent.
func (st *step) update(urgent bool, change func(*inventory.Record)) {
	hadDrifted := !st.record().DriftedSince.IsZero()
	if st.set.inventory.Update(st.manifest.ID, change) {
		st.set.saveSoon(urgent || hadDrifted)
	}
}

// remember keeps what a decision wants remembered, and tells of a fight that begins or ends with that.
func (st *step) remember(memory decide.Memory) {
	wasFighting := st.track.memory.Fight.Active()
	st.track.memory = memory
	if memory.Fight.Active() != wasFighting {
		st.announceFight(memory.Fight.Active())
	}
}

// noteWrite takes the result of a write for the object as it is now.
func (st *step) noteWrite(result *unstructured.Unstructured) {
	st.seen = live.Sight(result, st.set.identity.View)
	st.read = true
	st.writes = st.track.writes.Add(1)
	if service := st.set.service; service != nil {
		st.track.written = st.seen
		st.track.writtenIn = service.watcher.Epoch()
	}
}

// drift describes the plan to a policy.
func (st *step) drift() drift.Drift {
	d := st.named()
	d.Deleted = st.plan.Action == apply.Create
	d.Since = st.driftedSince()
	d.User = st.entry.User
	d.OtherManagers = st.entry.OtherManagers
	for i, change := range st.plan.Changes {
		if !change.Incidental {
			d.Fields = append(d.Fields, st.entry.Fields[i])
		}
	}
	return d
}

func (st *step) driftedSince() time.Time {
	if since := st.record().DriftedSince; !since.IsZero() {
		return since
	}
	if st.seen != nil && st.set.holder != nil {
		if since, err := time.Parse(time.RFC3339, st.seen.Annotations[object.HeldSinceKey]); err == nil {
			return since
		}
	}
	return st.began.UTC().Truncate(time.Millisecond)
}
