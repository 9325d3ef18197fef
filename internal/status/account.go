package status

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
	"github.com/trueup-gitops/trueup/internal/scan"
)

// Finding is what is known of one object, whether it was read just now or a daemon has it in memory.
type Finding struct {
	Record inventory.Record
	Target scan.Target
	// Seen is nil if it does not exist.
	Seen *live.Sighting
	// Health has a Reason that is masked.
	Health health.Health
	Drift  Drift
	Images []string
}

// Drift says whether an object Differs from its manifest. If it is Unchecked, only a pass can tell.
type Drift struct {
	Differs, Unchecked bool
	// Fight is set while another writer keeps changing it back. Only a daemon knows that.
	Fight bool
	Edits []scan.Write
}

// account sums a set's inventory and findings up. It makes no request.
type account struct {
	set      *Set
	now      time.Time
	maxPause time.Duration
	// held has the objects that a newer revision has yet to reach, until they are added.
	held  map[object.ID]inventory.Held
	waves map[inventory.Rank]*Wave
	// unready counts the objects other than hooks that are not ready.
	unready int
}

func newAccount(set *Set, now time.Time, maxPause time.Duration) *account {
	set.Pauses, set.Attention, set.Deploys = []Pause{}, []Attention{}, []inventory.Deploy{}
	return &account{set: set, now: now, maxPause: maxPause, held: map[object.ID]inventory.Held{}, waves: map[inventory.Rank]*Wave{}}
}

func (a *account) takeInventory(stored *inventory.Inventory) {
	s, revisions, delivery := a.set, stored.Revisions(), stored.Delivery()
	s.takeRevisions(revisions, delivery)
	if head := stored.Head(); head != nil {
		s.Recorded = ownership.LastWritten(head).UTC()
	}
	if last := stored.LastDeploy(); s.Waiting != nil && last.Result == inventory.Failed && last.Rendering.Content == revisions.Content {
		s.Waiting.Failed = true
		s.Failures = []string{cmp.Or(last.Failure, s.Waiting.Reason)}
	}
	s.takePin(stored.Pin().At(a.now), revisions)
	s.log = log{deploys: stored.History(), pins: stored.PinChanges(), pauses: stored.Pauses(), edits: stored.Edits()}
	for _, deploy := range slices.Backward(s.log.deploys) {
		deploy.Time = deploy.Time.Truncate(time.Second)
		deploy.Rendering = inventory.Rendering{Origin: deploy.Rendering.Origin} // Its digests tell nobody anything.
		deploy.Alike = nil
		s.Deploys = append(s.Deploys, deploy)
	}
	for _, held := range delivery.Held {
		a.held[held.ID] = held
	}
}

func (s *Set) takeRevisions(inForce inventory.Revisions, delivery inventory.Delivery) {
	s.Origin = inForce.Origin
	s.Revision = cmp.Or(delivery.Revision, inForce.Revision)
	s.Unfinished = inForce.IsUnfinished()
	s.Restored = inForce.Restored
	s.Deployed = delivery.Changed
	if !delivery.Lags(inForce) {
		s.Revision = inForce.Revision // A later commit may have the same manifests.
		return
	}
	s.Waiting = &Waiting{Revision: inForce.Revision, Commit: inForce.Commit, Since: inForce.Time, Objects: delivery.HeldCount}
	s.Waiting.Reason = "a run has begun to deploy it, and has not ended"
	if len(delivery.Held) > 0 {
		s.Waiting.Reason = fmt.Sprintf("%s: %s", delivery.Held[0].ID, delivery.Held[0].Reason)
	}
	if delivery.Revision != "" {
		s.Origin = cmp.Or(delivery.Origin, inventory.Origin{Source: inForce.Source, Path: inForce.Path})
	}
}

func (s *Set) takePin(pin inventory.Pin, inForce inventory.Revisions) {
	if !pin.IsSet() {
		return
	}
	s.Pin = &Pin{PinSummary: pin.Summary(), Pending: pin.Rollback.IsSet() && !pin.Rollback.IsRestored(inForce), Text: pin.String()}
	s.Pin.To = pin.Rollback.To.Commit
	if pin.Holds != "" && (s.Waiting == nil || !pin.Rollback.IsSet()) {
		s.Waiting = &Waiting{Revision: pin.Holds, Reason: pin.Why}
	}
}

func (a *account) takeWholePause(pause decide.Pause) {
	if pause.Active() {
		a.set.Pauses = append(a.set.Pauses, Pause{Until: pause.Until, Reason: pause.Reason, WholeSet: true})
	}
}

func (a *account) add(f Finding) {
	s, record := a.set, f.Record
	held, isHeld := a.held[record.ID]
	delete(a.held, record.ID)
	attention := Attention{Target: f.Target}
	note := func(problem string) {
		if problem != "" {
			attention.Problems = append(attention.Problems, problem)
		}
	}
	note(a.readiness(f, isHeld))
	attention.Unready = len(attention.Problems) > 0
	attention.Failed = attention.Unready && (f.Health.State == health.Failed || record.Run.Failure != "")
	fixMerged := f.Seen != nil && record.FixMerged == f.Seen.Content && record.FixMerged != ""
	switch {
	case record.Hook, f.Seen == nil && isTransient(record), fixMerged, record.Deploying && isHeld:
	case record.Deploying:
		note("a run has yet to deploy or prune it")
	case f.Drift.Differs:
		s.Drifted++
		attention.Drifted = true
		attention.Fight = f.Drift.Fight
		attention.Edits = f.Drift.Edits
		note(describeDrift(f))
	case f.Drift.Unchecked:
		s.Unchecked++
		note("unchecked: something has written it since the last run")
	}
	if isHeld {
		attention.Held = held.Reason
		note("held back: " + held.Reason)
	}
	if fixMerged {
		note(decide.PauseCanEnd)
	}
	if pause := decide.OwnPause(f.Seen, record.Pause, a.now, a.maxPause); pause.Active() {
		s.Pauses = append(s.Pauses, Pause{Target: f.Target, Until: pause.Until, Reason: pause.Reason, CanEnd: fixMerged})
		if !strings.HasSuffix(held.Reason, pause.String()) {
			note(pause.String())
		}
	}
	if len(attention.Problems) > 0 {
		s.Attention = append(s.Attention, attention)
	}
	if !record.Hook {
		s.Images = append(s.Images, f.Images...)
	}
	a.addToWave(record.ID, record.Rank, isHeld, attention.Unready)
}

// readiness counts the object, and says why it is not ready, or "".
func (a *account) readiness(f Finding, isHeld bool) string {
	record := f.Record
	if f.Seen == nil && (isTransient(record) || (record.UID == "" && isHeld)) && record.Run.Failure == "" {
		return ""
	}
	a.set.Objects++
	if f.Health.Untouched {
		a.set.Untouched++
	}
	switch {
	case f.Seen == nil:
	case f.Health.State == health.Unknown:
		a.set.Unknown = append(a.set.Unknown, f.Target)
		return ""
	case !f.Health.IsUnready():
		a.set.Ready++
		return ""
	}
	if !record.Hook {
		a.unready++
	}
	switch {
	case hasRecordedFailure(record, f.Seen):
		return "failed: " + record.Run.Failure
	case f.Seen == nil:
		return "it does not exist"
	}
	return f.Health.Reason
}

// hasRecordedFailure reports whether the inventory says why this very Job has failed. seen may be nil.
func hasRecordedFailure(record inventory.Record, seen *live.Sighting) bool {
	return record.Run.Failure != "" && (seen == nil || seen.UID == record.Run.Spent)
}

// isTransient reports whether the object may be gone: it is a hook, or has run to its end.
func isTransient(record inventory.Record) bool {
	return record.Hook || record.GroupKind() == object.Job
}

func describeDrift(f Finding) string {
	var parts []string
	for _, edit := range f.Drift.Edits {
		who := cmp.Or(edit.Manager, "somebody")
		if edit.User != "" {
			who += ", last used by " + edit.User
		}
		parts = append(parts, fmt.Sprintf("%s (%s)", who, object.Few(edit.Paths)))
	}
	switch {
	case f.Seen == nil:
		return ""
	case len(parts) > 0:
		return "edited by " + strings.Join(parts, ", ")
	case f.Record.DriftedSince.IsZero():
		return "drifted"
	}
	return "drifted since " + decide.Timestamp(f.Record.DriftedSince)
}

func (a *account) addToWave(id object.ID, rank inventory.Rank, isHeld, isUnready bool) {
	const named = 5
	rank.Depth = 0
	if a.waves[rank] == nil {
		a.waves[rank] = &Wave{Phase: cmp.Or(rank.Phase, object.Sync), Wave: rank.Wave}
	}
	wave := a.waves[rank]
	wave.Objects++
	if isHeld {
		wave.Held++
	}
	if isUnready {
		wave.Unready++
	}
	if len(wave.First) < named {
		wave.First = append(wave.First, id.Kind+"/"+id.Name)
	}
}

// end adds the objects that have yet to be created.
func (a *account) end(targetOf func(object.ID) scan.Target) {
	s := a.set
	for _, id := range slices.SortedFunc(maps.Keys(a.held), object.Compare) {
		reason := a.held[id].Reason
		s.Attention = append(s.Attention, Attention{Target: targetOf(id), Problems: []string{"not created: " + reason}, Held: reason})
		a.addToWave(id, a.held[id].Rank, true, false)
	}
	s.Images = slices.Compact(slices.Sorted(slices.Values(s.Images)))
	if len(a.waves) < 2 {
		return
	}
	for _, wave := range a.waves {
		s.Waves = append(s.Waves, *wave)
	}
	phases := append(slices.Clip(object.Phases), object.SyncFail)
	slices.SortFunc(s.Waves, func(a, b Wave) int {
		return cmp.Or(slices.Index(phases, a.Phase)-slices.Index(phases, b.Phase), cmp.Compare(a.Wave, b.Wave))
	})
}
