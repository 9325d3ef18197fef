package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"go.uber.org/zap"

	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/sources"
)

// fallBack goes on with the revision in force when the newest cannot be had, or the cluster refuses it.
func (p *sourceProvider) fallBack(failed Report, refused *snapshot, full bool) Report {
	if p.daemon == nil {
		return failed
	}
	// A source that hung has used up the pass's time.
	ctx, cancel := context.WithTimeout(p.life, p.options.Timeout)
	defer cancel()
	snap, revision := p.inForce.Load(), p.inventory.Revision()
	if snap != nil && snap.mixedFrom != nil {
		snap = snap.mixedFrom // Another run may have completed it since.
	}
	if refused != nil && refused.revision == revision {
		snap = refused
	} else if revision != "" && (snap == nil || snap.revision != revision) {
		snap = cmp.Or(p.revisit(ctx, revision), snap)
	}
	if snap == nil && revision != "" {
		snap = refused // The manifests that it did not change are still the ones in force.
	}
	if snap == nil {
		return failed
	}
	halfway := p.inventory.Earlier() != ""
	if halfway {
		snap = p.asApplied(ctx, snap)
	}
	guarding := p.newPass(snap, full)
	guarding.driftOnly = halfway || snap == refused || snap.revision != revision
	report := guarding.run(ctx)
	report.overlay(failed, guarding.byID)
	if report.Revision = cmp.Or(revision, snap.revision); failed.Revision != "" && failed.Revision != report.Revision {
		report.Warnings = append(report.Warnings, fmt.Sprintf("revision %s is not applied; %s stays in force", failed.Revision, report.Revision))
	}
	return report
}

// revisit returns the snapshot of an earlier revision, or nil if it cannot be had.
func (p *sourceProvider) revisit(ctx context.Context, revision string) *snapshot {
	history, hasHistory := p.options.Source.(sources.History)
	if !hasHistory {
		return nil
	}
	var earlier rendering
	err := p.fetch(ctx, &earlier, func(_, dir string) (string, error) { return revision, history.FetchRevision(ctx, revision, dir) })
	if err = errors.Join(err, earlier.err); err == nil {
		_, err = p.place(ctx, &earlier, false)
	}
	if err != nil {
		p.log.Warn("cannot get the last good revision again", zap.String("revision", revision), zap.Error(err))
	}
	return earlier.snapshot
}

// rememberApplied keeps those manifests of an earlier snapshot that objects still stand at, if a revision stopped halfway.
func (p *sourceProvider) rememberApplied(earlier *snapshot) {
	if p.inventory.Earlier() == "" {
		p.applied, p.revisited = nil, ""
		return
	}
	if earlier == nil {
		return
	}
	if p.applied == nil {
		p.applied = map[object.ID]*object.Manifest{}
	}
	for _, m := range earlier.manifests {
		if p.standsAt(m) {
			p.applied[m.ID] = m
		}
	}
}

func (p *sourceProvider) standsAt(m *object.Manifest) bool {
	record, _ := p.inventory.Get(m.ID)
	return record.Manifest == m.Digest && !record.Deploying
}

// asApplied returns a revision that stopped halfway, with each object that it never reached as that was last applied.
func (p *sourceProvider) asApplied(ctx context.Context, halfway *snapshot) *snapshot {
	if current := p.inForce.Load(); current != nil && current.mixedFrom == halfway {
		return current
	}
	if earlier := p.inventory.Earlier(); p.revisited != earlier {
		snap := p.revisit(ctx, earlier)
		if p.rememberApplied(snap); snap != nil {
			p.revisited = earlier
		}
	}
	if len(p.applied) == 0 {
		return halfway
	}
	manifests := maps.Clone(halfway.byID)
	for id, m := range p.applied {
		if p.standsAt(m) {
			manifests[id] = m
		}
	}
	mixed, err := p.newSnapshot(halfway.revision, slices.Collect(maps.Values(manifests)), p.planner)
	if err != nil {
		return halfway
	}
	mixed.warnings, mixed.mixedFrom = halfway.warnings, halfway
	return mixed
}

// overlay puts the failures of a newer revision into the report of the pass that guarded these steps.
func (r *Report) overlay(newer Report, guarded map[object.ID]*step) {
	failures := where(newer.Objects, func(entry Object) bool { return entry.Action == Failed })
	superseded := map[object.ID]bool{}
	for _, failure := range failures {
		if st := guarded[failure.id()]; st != nil && slices.Contains([]Action{Unchanged, Skipped, Failed}, st.entry.Action) {
			superseded[failure.id()] = true
			if r.Summary[st.entry.Action]--; r.Summary[st.entry.Action] == 0 {
				delete(r.Summary, st.entry.Action)
			}
		}
		r.Summary[Failed]++
	}
	r.Objects = append(slices.DeleteFunc(r.Objects, func(entry Object) bool { return superseded[entry.id()] }), failures...)
	for _, message := range newer.Errors {
		r.fail(errors.New(message))
	}
}
