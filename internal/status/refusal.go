package status

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/scan"
)

// Refusal is a revision that was refused after the one in force was deployed.
type Refusal struct {
	Time    time.Time `json:"time"`
	Message string    `json:"message"`
}

// findRefusal goes by the Events on the inventory, as a refused revision writes nothing else.
func (r *reading) findRefusal(ctx context.Context, head *unstructured.Unstructured, since time.Time) {
	events, err := r.client.Ref(object.ID{Kind: "Event", Namespace: head.GetNamespace()}, "v1")
	if err == nil {
		query := cluster.Query{Ref: events, Fields: "reason=RevisionRefused,involvedObject.name=" + head.GetName()}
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
	at, known := event.LastTimestamp.UTC(), r.set.Refused
	if at.After(since) && (known == nil || at.After(known.Time)) {
		r.set.Refused = &Refusal{Time: at, Message: event.Message}
	}
}
