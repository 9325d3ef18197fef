package engine

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/telemetry"
)

// carrier is the summary of one version of the object that can pause the whole set.
type carrier struct {
	of   *unstructured.Unstructured
	seen *live.Sighting
	// before is the pause as of the version before.
	before decide.Pause
}

func (s *Set) setPause(now time.Time) (decide.Pause, *live.Sighting) {
	_, u := s.Owner.PauseCarrier()
	if u == nil {
		return decide.Pause{}, nil
	}
	known := s.carrier.Load()
	if known == nil || known.of != u {
		latest := &carrier{of: u, seen: live.Sight(u, s.Identity.View)}
		if known != nil {
			latest.before = decide.SetPause(known.seen, known.before, s.Inventory.GrantedPause(), now, s.Settings.MaxPause)
		}
		known = latest
		s.carrier.Store(known)
	}
	return decide.SetPause(known.seen, known.before, s.Inventory.GrantedPause(), now, s.Settings.MaxPause), known.seen
}

// WholePause returns the pause of the whole set.
func (s *Set) WholePause(now time.Time) decide.Pause {
	pause, _ := s.setPause(now)
	return pause
}

// TendPause keeps the annotation that pauses the whole set up to date. It returns what there is to say about it,
// and when it ends.
func (s *Set) TendPause(ctx context.Context) (notice string, until time.Time) {
	pause, seen := s.setPause(time.Now())
	if err := s.editSetPause(ctx); err != nil {
		s.Log.Warn("cannot update the set's pause; the next pass tries again", zap.Error(err))
	}
	if pause.Shortened != "" && pause.Shortened != s.shortened {
		s.Tell(telemetry.Event{Warning: true, Reason: "PauseShortened", Message: pause.Shortened})
	}
	s.shortened = pause.Shortened
	if pause.Active() && pause.Edit == nil && seen.PauseSetBy != object.PauseManager { // What trueup has written out shows its grant.
		s.Inventory.GrantPause(pause.Until)
	}
	s.notePause(object.ID{}, pause, seen, time.Now())
	notices := []string{pause.Fault}
	if pause.Active() {
		notices = append(notices, pause.String(), s.keepSetPause(ctx, pause))
	}
	notice = strings.Join(slices.DeleteFunc(notices, func(part string) bool { return part == "" }), "; ")
	switch {
	case notice == s.pauseNotice:
	case notice == "":
		s.Tell(telemetry.Event{Reason: "PauseEnded", Message: "the pause of the whole set has ended"})
	case pause.Fault != "":
		s.Tell(telemetry.Event{Warning: true, Reason: "InvalidPause", Message: notice})
	default:
		s.Tell(telemetry.Event{Reason: "Paused", Message: notice})
	}
	s.pauseNotice = notice
	return strings.TrimSuffix(notice+"; "+pause.Shortened, "; "), pause.Until
}

// editSetPause writes the end of the set's pause out, or removes it. A conflict is tried again here,
// because the other changes of the carrier do not trigger a pass.
func (s *Set) editSetPause(ctx context.Context) error {
	for attempt := 1; ; attempt++ {
		pause, seen := s.setPause(time.Now())
		if pause.Edit == nil || !s.Settings.MayAnnotate {
			return nil
		}
		ref, _ := s.Owner.PauseCarrier()
		_, err := annotate(ctx, s.Cluster, ref, seen, pause.Edit)
		overtaken := errors.Is(err, apply.ErrStale) && attempt < MaxAttempts
		if err != nil && !overtaken {
			return err
		}
		if err := s.Owner.Refresh(ctx); err != nil || !overtaken {
			return err
		}
	}
}

func (s *Set) keepSetPause(ctx context.Context, pause decide.Pause) (caveat string) {
	if s.holder == nil {
		return ""
	}
	caveat, err := s.holder.KeepSetPause(ctx, pause.Edit == nil && s.Settings.MayAnnotate)
	if err != nil {
		s.Log.Warn("cannot keep "+s.Identity.Program+" from removing the set's pause", zap.Error(err))
	}
	return caveat
}
