package engine

import (
	"cmp"
	"context"
	"fmt"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
)

// ownPause returns an object's own pause.
func (s *Set) ownPause(id object.ID, seen *live.Sighting, now time.Time) decide.Pause {
	return decide.OwnPause(seen, s.Record(id).Pause, now, s.Settings.MaxPause)
}

// CoveringPause returns the object's own pause or the set's, whichever lasts longer.
func (s *Set) CoveringPause(id object.ID, seen *live.Sighting, now time.Time) decide.Pause {
	return decide.Longer(s.ownPause(id, seen, now), s.WholePause(now))
}

// rememberPause returns an object's own pause, and stores it so that it outlasts its annotation.
func (s *Set) rememberPause(id object.ID, seen *live.Sighting, now time.Time) decide.Pause {
	known := s.Record(id).Pause
	pause := decide.OwnPause(seen, known, now, s.Settings.MaxPause)
	if pause.Record.Equal(known) {
		return pause
	}
	s.Inventory.Update(id, func(record *inventory.Record) {
		pause = decide.OwnPause(seen, record.Pause, now, s.Settings.MaxPause) // The watch may have come between.
		record.Pause = pause.Record
	})
	s.notePause(id, pause, seen, now)
	s.saveSoon(!pause.Until.Equal(known.PausedUntil))
	return pause
}

// pauses returns the object's own pause, which it also puts on record, and the set's.
func (st *Step) pauses(now time.Time) (own, whole decide.Pause) {
	if st.screening.Reach == decide.Untouchable {
		return own, whole
	}
	own = st.set.rememberPause(st.manifest.ID, st.seen, now)
	return own, st.set.WholePause(now)
}

// IsPaused reports whether a pause covers the object now.
func (st *Step) IsPaused() bool {
	return st.screening.Reach != decide.Untouchable && st.set.CoveringPause(st.manifest.ID, st.seen, time.Now()).Active()
}

// editPause writes the pause's end out, or removes its annotations once it has ended.
func (st *Step) editPause(ctx context.Context, pause decide.Pause) error {
	_, annotated := st.seen.Annotations[object.PauseKey]
	if err := st.annotate(ctx, pause.Edit); err != nil {
		return err
	}
	if !pause.Active() {
		st.state.past.announced.ownPause = false
		st.announce(false, "PauseEnded", "the pause has ended, and its annotation is removed")
	} else if pause.Fault != "" {
		st.announce(true, "InvalidPause", pause.Fault+"; the object stays "+pause.String())
	} else if pause.Shortened != "" {
		st.shortened = pause.Shortened
		st.announce(true, "PauseShortened", pause.Shortened)
	} else if !annotated {
		const restored = "the annotation went with other changes, and is back; remove it alone to end the pause"
		st.announce(false, "Paused", restored+"; the object stays "+pause.String())
	}
	return nil
}

// pauseScope says what a pause covers, for the kinds whose pause could be taken to cover more.
var pauseScope = map[schema.GroupKind]string{
	object.Namespace:     "; it covers only the Namespace itself, not the objects in it",
	object.Kustomization: "; it covers the Kustomization itself, and its objects only if trueup guards it too",
	object.HelmRelease:   "; it covers the HelmRelease itself, and its chart's objects only if trueup guards it too",
}

func (st *Step) holdWarning(ctx context.Context) string {
	if !st.seen.Owns(st.set.holdKey()) {
		return ""
	}
	return st.set.holder.HoldWarning(ctx, st.manifest.ID)
}

// announcePause says what is new about the object's own pause.
func (st *Step) announcePause(ctx context.Context, facts decide.Facts) {
	if facts.Screening.Reach == decide.Untouchable {
		return
	}
	pause, announced := facts.Pause, &st.state.past.announced
	notice := pause.Fault
	if pause.Active() {
		notice = pause.String()
		if st.set.holder != nil && st.seen != nil {
			notice += "; " + st.set.holder.HoldNotice(st.seen)
		}
		notice += pauseScope[st.manifest.GroupKind()]
		st.Warn(cmp.Or(pause.Shortened, st.shortened))
	} else {
		st.Warn(pause.Fault)
	}
	switch {
	case notice == announced.pause:
	case pause.Active():
		if warning := st.holdWarning(ctx); warning != "" {
			st.announce(true, "Paused", notice+"; "+warning)
		} else {
			st.announce(false, "Paused", notice)
		}
	case notice != "":
		st.announce(true, "InvalidPause", notice)
	}
	if announced.ownPause && !pause.Active() {
		st.announce(false, "PauseEnded", "the pause has ended: it ran out, or its annotation was removed")
	}
	announced.pause = notice
	announced.ownPause = pause.Active()
}

// annotate edits the object's annotations, provided that it has not changed since it was seen.
func (st *Step) annotate(ctx context.Context, edit decide.Annotations) error {
	patched, err := annotate(ctx, st.snap.Planner.Cluster, st.ref, st.seen, edit)
	if err == nil {
		st.noteWrite(patched)
		st.object = patched
	}
	return err
}

func annotate(ctx context.Context, client *cluster.Client, ref cluster.Ref, seen *live.Sighting, edit decide.Annotations) (*unstructured.Unstructured, error) {
	patched, err := client.PatchMetadata(ctx, ref, seen.ResourceVersion, map[string]any{"annotations": edit}, object.PauseManager)
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil, apply.ErrStale
	} else if err != nil {
		// The message is left out, as a webhook may quote a Secret in it.
		return nil, fmt.Errorf("the server refuses to update its pause annotations (%s)", apierrors.ReasonForError(err))
	}
	return patched, nil
}
