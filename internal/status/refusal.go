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
	"github.com/trueup-gitops/trueup/internal/scan"
	"github.com/trueup-gitops/trueup/internal/telemetry"
)

// Refusal is a revision that was refused after the one in force was deployed.
type Refusal struct {
	Time    time.Time `json:"time"`
	Message string    `json:"message"`
	// Revision is "" if an earlier release has refused it.
	Revision string `json:"revision,omitempty"`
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
	refusal := &Refusal{Time: event.LastTimestamp.UTC(), Message: event.Message, Revision: event.Annotations[telemetry.RevisionKey]}
	// An Event has whole seconds. Within one, only its revision shows whether the set has moved on.
	isSameSecond := refusal.Time.Equal(since) && refusal.Revision != ""
	isDeployed := refusal.Revision == r.set.Revision || (r.set.Waiting != nil && refusal.Revision == r.set.Waiting.Revision)
	if known := r.set.Refused; (refusal.Time.After(since) || (isSameSecond && !isDeployed)) && (known == nil || !refusal.Time.Before(known.Time)) {
		r.set.Refused = refusal
	}
}

// ReadRefusal returns the last refusal of a set that has no inventory, or nil. Its namespace may be "".
func ReadRefusal(ctx context.Context, client *cluster.Client, namespace, name string) *Refusal {
	r := &reading{client: client, account: &account{set: &Set{Namespace: namespace, Name: name}}}
	r.findRefusal(ctx, time.Time{})
	return r.set.Refused
}
