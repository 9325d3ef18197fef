package engine

import (
	"context"
	"errors"
	"slices"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

func (st *Step) holdFacts() decide.HoldFacts {
	holder := st.set.holder
	if holder == nil || st.screening.Reach == decide.Untouchable {
		return decide.HoldFacts{}
	}
	holder.NoteHold(st.manifest.ID, st.seen)
	return decide.HoldFacts{
		Holding: holder.Holding(st.manifest.ID), Ours: st.seen.Owns(holder.HoldKey()), Departed: st.snap.Departed[st.manifest.ID] != "",
		Unverified: st.snap.OutOfReach, MayDelay: st.set.Engine.Policy.mayDelay,
		NewOwners: (st.screening.Reach == decide.Postponed || st.err != nil) && st.hasNewOwners(),
	}
}

func (st *Step) noteOthers() {
	if st.set.holder != nil && st.seen != nil {
		st.state.past.others = new(st.seen.Others)
	}
}

// hasNewOwners reports whether another manager has gained a field since the object last matched.
// That tells an edit from the owner's own write when no plan can be made.
func (st *Step) hasNewOwners() bool {
	if st.state.past.others == nil {
		st.noteOthers()
	}
	return st.seen != nil && slices.ContainsFunc(st.seen.Others, func(now ownership.Other) bool {
		return !slices.ContainsFunc(*st.state.past.others, func(before ownership.Other) bool {
			return before.Manager == now.Manager && !slices.ContainsFunc(now.Paths, func(path string) bool { return !slices.Contains(before.Paths, path) })
		})
	})
}

// tendHold sets or lifts trueup's hold on the owner. It does not plan again after a conflict: a hold is urgent.
func (st *Step) tendHold(ctx context.Context, hold decide.Hold) error {
	if st.set.Settings.DryRun || (hold == decide.SetHold && !st.set.Settings.MayAnnotate) {
		return nil
	}
	for attempt := 1; st.seen != nil; attempt++ {
		edit := hold.Edit(st.set.holdKey(), st.seen, st.driftedSince())
		if edit == nil {
			return nil
		}
		err := st.annotate(ctx, edit)
		if err == nil {
			st.set.holder.NoteHold(st.manifest.ID, st.seen)
			if hold == decide.LiftHold {
				st.set.requestRun() // Lifting triggers nothing, and the owner may have skipped a deployment.
			}
			return nil
		}
		if !errors.Is(err, apply.ErrStale) || attempt == MaxAttempts {
			return err
		}
		st.outdated = true
		if err := st.Reread(ctx); err != nil {
			return err
		}
	}
	return nil
}
