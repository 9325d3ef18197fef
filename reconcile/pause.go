package reconcile

import (
	"context"
	"fmt"
	"strings"
	"time"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/flux"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
)

// pause is what a pause annotation means at one moment.
type pause struct {
	// until is zero unless the pause is in force.
	until  time.Time
	reason string
	ofSet  bool
	// uid is of the object that carries the annotation, or last did.
	uid types.UID
	// edit is the change that the annotations need: the time written out, or their removal.
	edit map[string]any
	// fault says why the annotation has no effect.
	fault string
}

// orRunning lets a running pause outlast an unreadable value that was meant to extend it, and writes its end back.
func (p pause) orRunning(running pause, now time.Time) pause {
	if p.fault == "" || !running.until.After(now) {
		return p
	}
	return pause{until: running.until, reason: running.reason, fault: p.fault, edit: map[string]any{object.PauseKey: timestamp(running.until)}}
}

func (p pause) active() bool { return !p.until.IsZero() }

func (p pause) String() string {
	text := "paused until " + timestamp(p.until)
	if p.ofSet {
		text = "the whole set is " + text
	}
	if p.reason != "" {
		text += ": " + p.reason
	}
	return text
}

// readPause reads the annotations. A duration, and the cap, count from setAt, when the server says they were written.
func readPause(annotations map[string]string, setAt, now time.Time, limit time.Duration) pause {
	value, annotated := annotations[object.PauseKey]
	if !annotated {
		return pause{}
	}
	if limit == 0 {
		return pause{fault: object.PauseKey + " has no effect, as --max-pause is 0"}
	}
	start := now
	// The server keeps whole seconds, so the annotation may be up to one younger.
	if !setAt.IsZero() && setAt.Add(time.Second).Before(now) {
		start = setAt.Add(time.Second)
	}
	until, err := time.Parse(time.RFC3339, strings.TrimSpace(value))
	written := err == nil
	if !written {
		length, err := time.ParseDuration(strings.TrimSpace(value))
		if err != nil || length < 0 {
			return pause{fault: fmt.Sprintf("%s=%q cannot be read, and has no effect; write a duration such as 30m or 2h, or an RFC 3339 time such as %s",
				object.PauseKey, redact.Shorten(value, 64), timestamp(start.Truncate(time.Hour).Add(time.Hour)))}
		}
		until = start.Add(length)
	}
	if latest := start.Add(limit); until.After(latest) {
		until, written = latest.Truncate(time.Second), false
	} else if !written && until.After(start) {
		until = earlier(until.Add(time.Second-1).Truncate(time.Second), latest.Truncate(time.Second))
	}
	if !until.After(now) {
		return pause{edit: map[string]any{object.PauseKey: nil, object.PauseReasonKey: nil}}
	}
	p := pause{until: until.UTC(), reason: redact.Shorten(annotations[object.PauseReasonKey], 256)}
	if !written {
		p.edit = map[string]any{object.PauseKey: timestamp(until)}
	}
	return p
}

func earlier(a, b time.Time) time.Time {
	if b.Before(a) {
		return b
	}
	return a
}

// ownPause returns an object's own pause. One that went with a deleted object is still in the record.
func (s *set) ownPause(id object.ID, seen *live.Sighting) pause {
	now := time.Now()
	record, _ := s.inventory.Get(id)
	var running pause
	if s.options.MaxPause > 0 && now.Before(record.PausedUntil) {
		running = pause{until: record.PausedUntil, reason: record.PauseReason, uid: record.PausedUID}
	}
	if seen == nil {
		return running
	}
	if _, annotated := seen.Annotations[object.PauseKey]; annotated {
		p := readPause(seen.Annotations, seen.PauseSetAt, now, s.options.MaxPause).orRunning(running, now)
		if p.active() {
			p.uid = seen.UID
		}
		return p
	}
	if !running.active() || seen.UID == running.uid {
		return pause{}
	}
	// The object was made anew. It gets the annotations back, so that the pause can be seen, and ended.
	if running.edit = map[string]any{object.PauseKey: timestamp(running.until)}; running.reason != "" {
		running.edit[object.PauseReasonKey] = running.reason
	}
	return running
}

// withSetPause returns p, or the pause of the whole set if that lasts longer.
func (s *set) withSetPause(p pause) pause {
	if whole, _ := s.setPause(); whole.until.After(p.until) {
		return whole
	}
	return p
}

// rememberPause stores a pause, so that it outlasts its object.
func (s *set) rememberPause(id object.ID, p pause) {
	if record, _ := s.inventory.Get(id); !record.PausedUntil.Equal(p.until) || record.PauseReason != p.reason || record.PausedUID != p.uid {
		s.inventory.Update(id, func(record *inventory.Record) {
			record.PausedUntil, record.PauseReason, record.PausedUID = p.until, p.reason, p.uid
		})
		s.saveSoon(true)
	}
}

// mayAnnotate reports whether pause and hold annotations may be written.
func (s *set) mayAnnotate() bool {
	return !s.options.DryRun && (s.flux == nil || s.options.Drift != drift.Report)
}

// tendPause returns the pause that covers the object, and keeps its annotations up to date.
func (s *settling) tendPause(ctx context.Context) (pause, error) {
	own := s.ownPause(s.manifest.ID, s.seen)
	s.rememberPause(s.manifest.ID, own)
	if own.edit != nil && s.mayAnnotate() {
		if err := s.annotate(ctx, own.edit); err != nil {
			return own, err
		}
		if !own.active() {
			s.track.heldUntil, s.track.ownPause = time.Now(), false
			s.announce(false, "PauseEnded", "the pause has ended, and its annotation is removed")
		} else if own.fault != "" {
			s.announce(true, "InvalidPause", own.fault+"; the object stays "+own.String())
		}
		return own, errAgain
	}
	notice := own.fault
	if own.active() {
		notice = own.String()
		if s.flux != nil && s.seen != nil {
			s.hold = holdWanted
			if err := s.tendHold(ctx); err != nil {
				return own, err
			}
			notice += "; " + s.holdNotice()
		}
	} else if own.fault != "" {
		s.warn(own.fault)
	}
	if notice != s.track.pauseNotice && own.active() {
		s.announce(false, "Paused", notice)
	} else if notice != s.track.pauseNotice && notice != "" {
		s.announce(true, "InvalidPause", notice)
	}
	if s.track.ownPause && !own.active() {
		s.announce(false, "PauseEnded", "the pause has ended: it ran out, or its annotation was removed, as kubectl replace does")
	}
	covering := s.withSetPause(own)
	if s.track.paused && !covering.active() {
		s.track.heldUntil = time.Now()
	}
	s.track.pauseNotice, s.track.paused, s.track.ownPause = notice, covering.active(), own.active()
	if own.active() {
		s.wakeIn(time.Until(own.until))
	}
	return covering, nil
}

func (s *settling) holdNotice() string {
	switch {
	case !s.seen.Is(object.FluxReconcileKey, object.Disabled):
		return "Flux is not held back, as trueup changes no object"
	case s.flux.phase().Course == flux.Wait:
		return "Flux is mid-run and may still revert the object; the pause is in force once Flux is idle"
	}
	return "Flux is idle and held back, so the pause is in force"
}

// annotate edits the object's annotations, provided that it has not changed since it was seen.
func (st *step) annotate(ctx context.Context, edit map[string]any) error {
	patched, err := annotate(ctx, st.snap.planner.Cluster, st.ref, st.seen, edit)
	if err == nil {
		st.noteWrite(live.Sight(patched, st.self))
		st.object = patched
	}
	return err
}

func annotate(ctx context.Context, client *cluster.Client, ref cluster.Ref, seen *live.Sighting, edit map[string]any) (*unstructured.Unstructured, error) {
	patched, err := client.PatchMetadata(ctx, ref, seen.ResourceVersion, map[string]any{"annotations": edit}, object.PauseManager)
	if apierrors.IsConflict(err) || apierrors.IsNotFound(err) {
		return nil, apply.ErrStale
	} else if err != nil {
		// The message is left out, as a webhook may quote a Secret in it.
		return nil, fmt.Errorf("the server refuses to update its pause annotations (%s)", apierrors.ReasonForError(err))
	}
	return patched, nil
}

// carrier is the summary of one version of the object that can pause the whole set.
type carrier struct {
	of   *unstructured.Unstructured
	seen *live.Sighting
	// before is the pause as of the version before.
	before pause
}

func (c *carrier) pause(limit time.Duration) pause {
	now := time.Now()
	p := readPause(c.seen.Annotations, c.seen.PauseSetAt, now, limit).orRunning(c.before, now)
	p.ofSet = true
	return p
}

func (s *set) setPause() (pause, *live.Sighting) {
	_, u := s.provider.pauseCarrier()
	if u == nil {
		return pause{}, nil
	}
	known := s.carrier.Load()
	if known == nil || known.of != u {
		latest := &carrier{of: u, seen: live.Sight(u, s.self)}
		if known != nil {
			latest.before = known.pause(s.options.MaxPause)
		}
		known = latest
		s.carrier.Store(known)
	}
	return known.pause(s.options.MaxPause), known.seen
}

// tendSetPause keeps the annotation that pauses the whole set up to date, and returns what there is to say about it.
func (s *set) tendSetPause(ctx context.Context) (notice string) {
	p, seen := s.setPause()
	ref, _ := s.provider.pauseCarrier()
	if p.edit != nil && s.mayAnnotate() {
		_, err := annotate(ctx, s.cluster, ref, seen, p.edit)
		if err == nil {
			err = s.provider.refresh(ctx)
		}
		if err != nil {
			s.log.Warn("cannot update the set's pause; the next pass tries again", zap.Error(err))
		}
	}
	if s.flux != nil && p.active() && p.edit == nil && s.mayAnnotate() {
		if err := s.flux.shareInPause(ctx); err != nil {
			s.log.Warn("cannot keep Flux from removing the Kustomization's pause", zap.Error(err))
		}
	}
	notice, reason := p.fault, "InvalidPause"
	if p.active() {
		if s.triggerIn(time.Until(p.until)); p.fault == "" {
			notice, reason = p.String(), "Paused"
		} else {
			notice += "; " + p.String()
		}
	}
	if s.flux != nil && p.active() {
		notice += "; Flux still deploys to the objects that nobody edits, unless it is suspended"
	}
	if notice != "" && notice != s.setPauseNotice {
		s.event(ref, seen, p.fault != "", reason, notice)
	}
	s.setPauseNotice = notice
	return notice
}
