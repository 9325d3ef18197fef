package engine

import (
	"slices"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/apierror"
	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/report"
)

// spareEntries are those of unchanged objects, which would else be a fifth of the garbage of a pass.
var spareEntries = sync.Pool{New: func() any { return new(report.Entry) }}

// bareEntry says only which object the step is about.
func (st *Step) bareEntry() report.Entry {
	m := st.manifest
	entry := report.Entry{ID: m.ID, Version: m.Version, Origin: m.Origin, Hook: st.hook}
	if st.deployment {
		entry.Wave = st.wave
	}
	return entry
}

// describe starts the entry from the assessment.
func (st *Step) describe() {
	m := st.manifest
	st.action = ""
	st.entry, _ = spareEntries.Get().(*report.Entry)
	*st.entry = st.bareEntry()
	if st.seen != nil && st.hook == "" {
		st.entry.OtherManagers = report.Managers(st.seen.Others)
	}
	if st.plan != nil {
		st.entry.Ignored = st.plan.Ignored
		st.entry.Warnings = slices.Clone(st.plan.Warnings)
	}
	if st.record().Admission.Unstable && !st.deployment {
		st.Warn(apply.UnstableWarning)
	}
	if st.refusal != nil && st.set.Settings.DryRun {
		st.Warn("the server refuses it today: " + st.refusal.Error())
	}
	// An object that cannot be judged has not been seen to drift.
	if (st.err == nil && !st.Changes()) || (!st.deployment && apierror.MayPass(st.err)) {
		return
	}
	st.entry.Cause = report.CauseDrift
	if st.deployment {
		st.entry.Cause = report.CauseSource
	}
	if st.plan != nil {
		hidden := m.Secrecy
		if st.set.Deploys() && st.seen != nil { // The live object may still hold what its last manifest did.
			hidden = hidden.Or(st.record().Secrecy)
		}
		st.entry.ShowCompactly(st.plan, m, hidden)
		st.entry.User = st.editor()
	}
}

// editor names the person whose edit the plan takes back. It is "" if any of that may be somebody else's.
func (st *Step) editor() string {
	if st.seen == nil || st.seen.Stamp.User == "" {
		return ""
	}
	named, removed := false, false
	for _, change := range list.Where(st.plan.Changes, func(c apply.Change) bool { return !c.Incidental && c.Manager != st.plan.Manager }) {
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
	// A removal leaves no entry in managedFields. If the latest entry is the owner's own, the stamp is the remover's.
	// If it is any other, such as that of a pause, the stamp may be from that later write.
	if named || (removed && !st.deployment && st.seen.Stamp.Manager == st.plan.Manager) {
		return st.seen.Stamp.User
	}
	return ""
}

func (st *Step) conclude(action report.Action, reason string) {
	st.action = action
	st.entry.Reason = reason
	if st.plan != nil && st.plan.Action == apply.Create && action != report.Created {
		st.entry.DropContent()
		if action == report.Drifted || action == report.Paused {
			st.entry.Reason = "it does not exist; " + reason
		}
	}
}

// Warn adds a warning to the object's entry, unless it is "".
func (st *Step) Warn(warning string) {
	if warning == "" {
		return
	}
	if st.entry == nil {
		st.entry = new(st.bareEntry())
	}
	if !slices.Contains(st.entry.Warnings, warning) {
		st.entry.Warnings = append(st.entry.Warnings, warning)
	}
}

// cachePlan stores the plan, so that checking the unchanged object again needs no dry run.
func (st *Step) cachePlan() {
	if key, cacheable := st.planKey(); cacheable && st.plan != nil && st.awaits == "" && !st.outdated {
		st.state.cached.Store(&cachedPlan{key: key, plan: st.plan})
	}
}

// leaveDrift concludes an object that stays as it is. With a decision, its drift is put on record.
func (st *Step) leaveDrift(action report.Action, reason, decision string) {
	if decision != "" {
		if st.plan.Action != apply.Reassign {
			since := st.driftedSince()
			st.update(true, func(record *inventory.Record) { record.DriftedSince = since })
		}
		st.announceDetection(decision, action)
		st.state.past.left = new(*st.entry)
		st.state.past.leftAt = st.manifest.Digest
		st.cachePlan()
	}
	st.conclude(action, reason)
}

// rest concludes an object whose values match, though it is left unconverged.
func (st *Step) rest(reason string) {
	st.entry.Cause = ""
	st.state.past.announced.forgetDrift()
	st.noteOthers()
	if !st.record().DriftedSince.IsZero() {
		st.update(true, func(record *inventory.Record) { record.DriftedSince = time.Time{} })
	}
	st.conclude(report.Unchanged, reason)
	st.cachePlan()
}

// converge remembers the object as matching its manifest. Nothing else advances the digests.
func (st *Step) converge(admission inventory.Admission) {
	st.state.cached.Store(nil)
	if early := st.state.createdEarly.Load(); early != nil && early.manifest != st.manifest.Digest {
		st.state.createdEarly.Store(nil)
	}
	st.state.past.announced.forgetDrift()
	st.noteOthers()
	// A run that has begun another revision relies on the marks that it found.
	superseded := !st.snap.IsInForce(st.set.Inventory.Revisions()) && !st.set.Settings.DryRun
	st.update(false, func(record *inventory.Record) {
		if st.set.Deploys() && !st.deployment && !record.StandsAt(st.manifest) {
			return // A deployment has begun meanwhile, and a correction has no say in it.
		}
		record.Applied = inventory.Applied{
			UID: st.seen.UID, Manifest: st.manifest.Digest, State: st.seen.State, Rules: st.rules.digest, Secrecy: st.manifest.Secrecy, Admission: admission,
		}
		record.Protected = st.manifest.IsProtected()
		record.Received = record.Received || st.hadRival
		record.FixMerged = ""
		record.Deploying = record.Deploying && superseded
		record.DriftedSince = time.Time{}
	})
}

// update changes the object's record. An urgent change, which a restart must not lose, is stored without delay.
func (st *Step) update(urgent bool, change func(*inventory.Record)) {
	hadDrifted := !st.record().DriftedSince.IsZero()
	if st.set.Inventory.Update(st.manifest.ID, change) {
		st.set.saveSoon(urgent || hadDrifted)
	}
}

// remember stores the memory that a decision returned, and announces a fight that has begun or ended.
func (st *Step) remember(memory decide.Memory) {
	wasFighting := st.state.past.memory.Fight.Active()
	st.state.past.memory = memory
	if memory.Fight.Active() != wasFighting {
		st.state.fighting.Store(memory.Fight.Active())
		st.announceFight(memory.Fight.Active())
		st.set.saveSoon(false) // The history has counted the repeats.
	}
}

// noteWrite takes the server's answer to a write as the object's current state.
func (st *Step) noteWrite(result *unstructured.Unstructured) {
	st.seen = st.set.Sight(result)
	st.read = true
	st.writes = st.state.writes.Add(1)
	if daemon := st.set.Daemon; daemon != nil {
		st.state.past.written = st.seen
		st.state.past.writtenIn = daemon.Watcher().Epoch()
	}
}

// drift describes the plan to a policy.
func (st *Step) drift() drift.Drift {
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

func (st *Step) driftedSince() time.Time {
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
