package pass

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/rollout"
)

// store saves the inventory at the end of a pass. A set that has nothing left keeps none.
func (p *pass) store(ctx context.Context) error {
	s := p.set
	if p.board.Progress().Status != rollout.Complete {
		return s.Save(ctx)
	}
	s.PutInForce(desired.Only(p.snap))
	p.revisited = ""
	p.shutGate = shutGate{}
	if len(p.items) > 0 || s.Settings.DryRun {
		return s.Save(ctx)
	}
	generated := s.Inventory.Revisions().Release.Generated
	removed, err := s.Inventory.Remove(ctx)
	if removed && generated {
		err = s.Deployer.Forget(ctx)
	}
	if err != nil {
		p.report.Warnings = append(p.report.Warnings, err.Error())
	}
	if removed {
		return nil
	}
	return s.Save(ctx)
}

func (p *pass) writeReport() {
	changed := 0
	for _, it := range p.items {
		if it.Action() == "" {
			it.Rest(p.whyResting(it))
		}
		if it.Action() != report.Unchanged {
			changed++
		}
	}
	p.report.Entries = make([]report.Entry, 0, changed)
	for _, it := range p.items {
		entry := it.Entry()
		if it.predecessor.object != nil {
			entry.Follow(it.Manifest(), it.predecessor.object, it.predecessor.hidden)
		}
		p.report.Add(entry)
	}
	for _, entry := range p.pruned {
		p.report.Add(entry)
	}
	p.reportMoves()
	for _, id := range slices.SortedFunc(maps.Keys(p.kept), object.Compare) {
		ref, _ := p.set.Cluster.Ref(id, "") // A kind that is gone has no version.
		p.report.Add(report.Entry{ID: id, Version: ref.GVK.Version, Action: report.Unchanged, Reason: p.kept[id]})
	}
	p.report.Unverified = p.snap.Unverified.String()
	for _, m := range p.snap.Unverified.Objects {
		entry := report.Entry{ID: m.ID, Version: m.Version, Origin: m.Origin, Action: report.Skipped, Reason: "not verified: no key opens it"}
		if !m.IsOpaque() {
			entry.Reason = "not verified: it names a generated Secret that no key opens, whose true name is not known"
		}
		p.report.Add(entry)
	}
}

// whyResting says what is known of a hook or a Job that the pass has not started.
func (p *pass) whyResting(it *item) string {
	failure := p.set.Record(it.Manifest().ID).Run.Failure
	switch task := p.board.Task(it.id); {
	case failure == "" || task == nil:
		return ""
	case task.RetryAt.IsZero():
		return "its last run failed: " + failure
	default:
		return fmt.Sprintf("its last run failed: %s; it runs again at %s, or at once on a change or SIGHUP", failure, decide.Timestamp(task.RetryAt))
	}
}

// catchUp prepares a daemon for the time until its next pass. It queues the objects whose events were dropped,
// because they came while the object was marked as being deployed, or while no revision was in force.
func (p *pass) catchUp(ctx context.Context) {
	s := p.set
	short := p.board.Progress().IsShort()
	if short {
		s.PutInForce(p.withEarlier(ctx, s.InForce()))
	}
	inForce := s.InForce()
	p.Watch(ctx, inForce.Snapshots()...)
	s.ForgetGone(p.snap)
	now := time.Now()
	written := make([]*live.Sighting, len(p.items))
	for i, it := range p.items {
		before := it.Seen()
		if it.Action().Applies() && !s.Settings.DryRun {
			written[i] = before
		}
		it.LookUp()
		changed := it.Seen() != nil && (before == nil || before.State != it.Seen().State)
		vanished := it.Seen() == nil && before != nil && it.Action() == report.Unchanged
		if changed || vanished {
			s.Daemon.LookAgain(it.Manifest().ID, now)
		}
	}
	p.takeHealth(ctx, written)
	if !short {
		return
	}
	for _, record := range s.Inventory.All() {
		if snap, _ := inForce.Lookup(record); !snap.Is(inForce.Target) {
			s.Daemon.LookAgain(record.ID, now)
		}
	}
}
