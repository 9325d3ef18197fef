package reconcile

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/flux"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

// handOffInterval is how long Flux is given before the same drift is handed to it again.
const handOffInterval = time.Minute

// handOff is the last time that an object's drift was handed to Flux.
type handOff struct {
	at     time.Time
	events int64
}

// clearWithFlux applies the write rule. If there is nothing more to do, it concludes the step.
func (s *settling) clearWithFlux(ctx context.Context) (verdict flux.Verdict, proceed bool, err error) {
	if s.flux == nil {
		return verdict, true, nil
	}
	// Drift that is known and stays needs no new check. Should the policy change its mind, the write is planned anew.
	if s.remembered() != nil {
		if phase := s.flux.phase(); phase.Blocked {
			verdict = phase
		}
		return verdict, true, nil
	}
	if verdict, err = flux.Check(ctx, s.cluster, s.name, s.snap.render, s.manifest.ID); err != nil {
		s.hold = holdAsItIs
		return verdict, false, err
	}
	edited := s.plan.Action == apply.Create || s.plan.TakesOver() ||
		slices.ContainsFunc(s.plan.Changes, func(c apply.Change) bool { return c.Manager != "" && c.Manager != flux.Manager })
	switch {
	case verdict.Course == flux.Wait && s.daemon == nil:
		s.hold = holdAsItIs
		s.conclude(Drifted, verdict.Reason)
	case verdict.Course >= flux.Wait:
		s.hold, s.postponed = holdAsItIs, verdict.Course == flux.Wait
		s.skipQuietly(verdict.Reason)
	case verdict.Failing && !edited:
		s.skipQuietly(verdict.Reason + ", and the difference may be a change that it has yet to deploy")
	case verdict.Course == flux.Write && s.plan.Action == apply.Create:
		return flux.Verdict{Course: flux.HandOff, Reason: "only Flux creates objects"}, true, nil
	case verdict.Course == flux.Write && s.manifest.IsOpaque():
		return flux.Verdict{Course: flux.HandOff, Reason: "its manifest is encrypted"}, true, nil
	default:
		return verdict, true, nil
	}
	return verdict, false, nil
}

// planByOwnership plans for an object that is gone, or whose manifest is unknown.
func (st *step) planByOwnership() (err error) {
	var had []field.Path
	if st.object != nil {
		owners, err := ownership.Of(st.object)
		if err != nil {
			return err
		}
		// What Flux applied stands in for the manifest, so that its policy and the rules still hold.
		applied := unstructured.Unstructured{}
		applied.Object, _ = field.Extract(st.object.Object, owners.AppliedBy(st.self)).(map[string]any)
		st.track.fluxMeta.Store(&object.Meta{Labels: applied.GetLabels(), Annotations: applied.GetAnnotations()})
		st.applyRules()
		if st.seen.HoldIsOurs { // A hold from before a restart was for some other manager's edit.
			had = field.Paths(owners.Where(func(o ownership.Owner) bool {
				return o.Subresource == "" && !o.Is(st.self) && o.Manager != object.PauseManager
			}).Fields().Leaves())
		}
	}
	if owned := st.track.owned.Load(); owned != nil && owned.of == st.snap {
		had = owned.paths
	}
	st.plan, st.owned, err = st.snap.planner.PlanOwnership(st.request(), had)
	return err
}

// skipQuietly concludes a step whose difference may be no drift at all.
func (st *step) skipQuietly(reason string) {
	st.entry.Cause, st.entry.Fields, st.entry.RestorePatch = "", nil, nil
	st.conclude(Skipped, reason)
}

// handOff moves the overridden managers' fields to Flux and asks it to run. It changes no value.
func (s *settling) handOff(ctx context.Context, verdict flux.Verdict) error {
	if s.options.DryRun {
		s.conclude(Drifted, "would be handed to Flux: "+verdict.Reason)
		return nil
	}
	s.conclude(Drifted, "handed to Flux: "+verdict.Reason)
	if last := s.track.handedOff; !s.plan.TakesOver() && last.events == s.track.events.Load() && time.Since(last.at) < handOffInterval {
		return nil
	}
	result := apply.Result{Writes: 1}
	var err error
	if s.plan.TakesOver() {
		result, err = s.snap.planner.HandOver(ctx, s.plan)
	}
	if s.wrote(result); err != nil {
		return err
	}
	s.track.handedOff = handOff{at: time.Now(), events: s.track.events.Load()}
	s.track.owned.Store(nil)
	s.flux.nudge()
	s.logDrift("drift handed to Flux", verdict.Reason)
	s.event(s.ref, s.seen, false, "DriftHandedToFlux", "handed to Flux ("+verdict.Reason+"): "+s.summarise())
	return nil
}
