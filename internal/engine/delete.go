package engine

import (
	"context"
	"errors"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/cascade"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/report"
)

// Delete reads the object with this UID afresh, and deletes it if the guard permits that.
// It fails if the guard is in doubt, or if an undone create must stay.
func (st *Step) Delete(ctx context.Context, finder *cascade.Finder, purpose decide.Purpose, uid types.UID) (err error) {
	for range MaxAttempts {
		if err := st.Read(ctx); err != nil {
			return err
		}
		// Another revision may have come to use this very object. If one does so after this check, the delete conflicts.
		if purpose == decide.Tidying && st.seen != nil {
			if err := st.set.CheckInForce(ctx, st.snap); err != nil {
				return err
			}
		}
		deletion := decide.Deletion{Purpose: purpose, ID: st.manifest.ID, UID: uid, Seen: st.seen, Manifest: st.manifest.Meta}
		if purpose != decide.Undoing {
			deletion.Pause = st.set.CoveringPause(st.manifest.ID, st.seen, time.Now())
		}
		ruling := finder.Rule(ctx, deletion, st.object)
		st.object = nil
		st.Warn(ruling.Warning)
		switch {
		case ruling.Do == decide.KeepInDoubt, ruling.Do == decide.Keep && purpose == decide.Undoing:
			return errors.New(ruling.Reason)
		case ruling.Do != decide.Remove:
			return nil
		}
		if err = cascade.Delete(ctx, finder.Cluster, st.ref, ruling.Permit, false); !apierrors.IsConflict(err) {
			return err
		}
	}
	return err
}

// undoLostCreate deletes an object that its owner began to drop while trueup created it.
func (st *Step) undoLostCreate(ctx context.Context, created *unstructured.Unstructured) (undone bool, err error) {
	if st.set.dropper == nil || st.plan.Action != apply.Create {
		return false, nil
	}
	// Not even a shutdown may leave the object behind.
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), SaveGrace)
	defer cancel()
	manifest, err := st.set.dropper.Wants(ctx, st.intent())
	wanted := manifest != nil
	if wanted && manifest.Digest != st.manifest.Digest {
		st.state.createdEarly.Store(&earlyCreate{uid: created.GetUID(), manifest: st.manifest.Digest})
		if !st.set.Settings.Continuous {
			return false, fmt.Errorf("it was created again just as %s deployed another manifest for it; delete it, and run again", st.set.Identity.Program)
		}
		st.set.Daemon.RequestPass()
	}
	if err == nil && !wanted {
		err = st.Delete(ctx, &cascade.Finder{Cluster: st.snap.Planner.Cluster}, decide.Undoing, created.GetUID())
	}
	if err != nil {
		return false, fmt.Errorf("it was created again, but %s may have dropped it meanwhile: %w", st.set.Identity.Program, err)
	}
	if !wanted {
		*st.entry = st.entry.WithoutDifference()
		st.conclude(report.Skipped, st.set.Identity.Program+" has just dropped it")
	}
	return !wanted, nil
}
