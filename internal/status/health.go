package status

import (
	"cmp"
	"context"

	"github.com/trueup-gitops/trueup/internal/cause"
	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
)

// maxReason bounds a controller's message.
const maxReason = 400

func (r *reading) assignRules(records []inventory.Record, stored []health.Spec) {
	ofLastRun, _ := health.Compile(stored) // That run has compiled them.
	rules := map[object.ID]*health.Rule{}
	for _, record := range records {
		if rule := cmp.Or(r.options.HealthRules.For(record.GroupKind()), ofLastRun.For(record.GroupKind())); rule != nil {
			rules[record.ID] = rule
		}
	}
	r.health = &health.Judge{HasStatus: r.client.HasStatus}
	r.health.Assign(r.set.Name, rules)
}

// readiness counts the object, and says why it is not ready, or "".
func (r *reading) readiness(ctx context.Context, record inventory.Record, seen *live.Sighting) string {
	run := record.Run
	if seen == nil && (isTransient(record) || (record.UID == "" && r.held[record.ID] != "")) && run.Failure == "" {
		return ""
	}
	r.set.Objects++
	var now health.Health
	if seen != nil {
		now = r.underItsClass(ctx, seen.Health)
	}
	switch {
	case seen == nil:
	case now.State == health.Unknown:
		r.set.Unknown = append(r.set.Unknown, r.targetOf(record.ID))
		return ""
	case !now.IsUnready():
		r.set.Ready++
		return ""
	}
	if !record.Hook {
		r.unready++
	}
	switch {
	case run.Failure != "" && (seen == nil || seen.UID == run.Spent):
		return "failed: " + run.Failure
	case seen == nil:
		return "it does not exist"
	}
	secrets := r.secrets.Long()
	reason := "not ready: " + redact.Abridge(redact.URLs(secrets.Text(now.Reason)), maxReason)
	if record.Sensitive {
		reason = "not ready"
	}
	if r.explained == cause.Most {
		return reason
	}
	r.explained++
	return cause.Of(ctx, r.client, record.ID, seen.UID, cause.Secrets{Values: secrets, InObject: record.Sensitive}).After(reason)
}

func (r *reading) underItsClass(ctx context.Context, h health.Health) health.Health {
	if h.Class == "" {
		return h
	}
	class, _, err := r.client.Find(ctx, health.ClassID(h.Class))
	return h.Under(health.BindingOf(class, err))
}

// noteLastDeploy says how the last deploy fares now, unless a run has seen it become ready.
func (r *reading) noteLastDeploy() {
	if len(r.set.Deploys) == 0 || r.unjudged > 0 {
		return
	}
	switch last := &r.set.Deploys[0]; {
	case last.Health == inventory.BecameReady, r.set.Waiting != nil:
	case r.unready > 0:
		last.Health = inventory.NotReady
	case last.Result == inventory.Complete:
		last.Health = inventory.BecameReady
	}
}
