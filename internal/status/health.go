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

// healthOf looks into the first objects that are not ready. seen may be nil.
func (r *reading) healthOf(ctx context.Context, record inventory.Record, seen *live.Sighting) health.Health {
	if seen == nil {
		return health.Health{}
	}
	now := r.underItsClass(ctx, seen.Health)
	if !now.IsUnready() || hasRecordedFailure(record, seen) {
		return now
	}
	secrets := r.secrets.Long()
	now.Reason = "not ready: " + redact.Abridge(redact.URLs(secrets.Text(now.Reason)), maxReason)
	if record.Sensitive {
		now.Reason = "not ready"
	}
	if r.explained < cause.Most && !r.options.SparesCauses {
		r.explained++
		now.Reason = cause.Of(ctx, r.client, record.ID, seen.UID, cause.Secrets{Values: secrets, InObject: record.Sensitive}).After(now.Reason)
	}
	return now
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
	if len(r.set.Deploys) == 0 || r.set.Unjudged > 0 {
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
