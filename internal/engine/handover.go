package engine

import (
	"context"
	"time"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/telemetry"
)

// handOverInterval is how long the owner is given before the same drift is handed to it again.
const handOverInterval = time.Minute

// handOver is the last time that an object's drift was handed to its owner.
type handOver struct {
	at     time.Time
	events int64
}

// handOver moves the overridden managers' fields to the owner and asks it to run. It changes no value.
func (s *resolution) handOver(ctx context.Context, reason string) error {
	st := s.step
	program := st.set.Identity.Program
	if st.set.Settings.DryRun {
		st.conclude(report.Drifted, "would be handed to "+program+": "+reason)
		return nil
	}
	st.conclude(report.Drifted, "handed to "+program+": "+reason)
	last := st.state.past.handedOver
	if !st.plan.TakesOver() && last.events == st.state.events.Load() && time.Since(last.at) < handOverInterval {
		return nil
	}
	result := apply.Result{Writes: 1}
	var err error
	if st.plan.TakesOver() {
		result, err = st.snap.Planner.HandOver(ctx, st.plan)
	}
	s.wrote(result)
	if err != nil {
		return err
	}
	st.state.past.handedOver = handOver{at: time.Now(), events: st.state.events.Load()}
	st.state.opaque.owned.Store(nil)
	st.set.requestRun()
	st.logDrift("drift handed to "+program, reason)
	st.noteEdit(inventory.HandedOver, st.driftedFields())
	st.driftEvent(telemetry.Event{Reason: "DriftHandedTo" + program, Message: "handed to " + program + " (" + reason + "): " + st.summarise()})
	return nil
}

// requestRun asks the owner to run, if it can be asked.
func (s *Set) requestRun() {
	if s.delegate != nil {
		s.delegate.Request()
	}
}
