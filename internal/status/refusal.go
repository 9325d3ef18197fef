package status

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/inventory/secrets"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/scan"
	"github.com/trueup-gitops/trueup/internal/telemetry"
)

// Refusal is a revision that was refused after the one in force was deployed.
type Refusal struct {
	Time     time.Time `json:"time"`
	Message  string    `json:"message"`
	Revision string    `json:"revision"`
	object.Authorship
	Cause string `json:"-"`
}

// findRefusal goes by the Events on the inventory, as a refused revision writes nothing else.
func (r *reading) findRefusal(ctx context.Context, since time.Time) {
	head := secrets.Ref(r.set.Namespace, r.set.Name)
	events, err := r.client.Ref(object.ID{Kind: "Event", Namespace: head.Namespace}, "v1")
	if err == nil {
		query := cluster.Query{Ref: events, Fields: "reason=" + telemetry.RevisionRefused + ",involvedObject.name=" + head.Name}
		_, err = r.client.List(ctx, query, func(u *unstructured.Unstructured, _ cluster.Item) { r.noteRefusal(u, since) })
	}
	if err != nil {
		r.unseen = append(r.unseen, scan.UnseenBecause(events.Resource, err))
	}
}

func (r *reading) noteRefusal(u *unstructured.Unstructured, since time.Time) {
	var event corev1.Event
	if runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, &event) != nil {
		return
	}
	refusal := report.RefusalOf(event.LastTimestamp.UTC(), event.Message, event.Annotations)
	// An Event has whole seconds. Within one, only its revision shows whether the set has moved on.
	isDeployed := refusal.Revision == r.set.Revision || (r.set.Waiting != nil && refusal.Revision == r.set.Waiting.Revision)
	stands := refusal.Time.After(since) || (refusal.Time.Equal(since) && !isDeployed)
	if known := r.set.Refused; stands && (known == nil || !refusal.Time.Before(known.Time)) {
		r.set.Refused = refusalOf(refusal)
	}
	if stands { // It must come after a deploy of the same second.
		refusal.Time = refusal.Time.Add(time.Second - 1)
	}
	r.set.log.refusals = append(r.set.log.refusals, refusal)
}

func refusalOf(r report.Refusal) *Refusal {
	return &Refusal{Time: r.Time, Message: r.Message(), Revision: r.Revision, Authorship: r.Authorship, Cause: r.Cause}
}

// ReadRefusal returns the last refusal of a set that has no inventory, or nil. Its namespace may be "".
func ReadRefusal(ctx context.Context, client *cluster.Client, namespace, name string) *Refusal {
	r := &reading{client: client, account: &account{set: &Set{Namespace: namespace, Name: name}}}
	r.findRefusal(ctx, time.Time{})
	return r.set.Refused
}
