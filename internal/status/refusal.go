package status

import (
	"context"
	"path"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/group/record"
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

// readRefusals goes by the Events on the inventories, as a refused revision writes nothing else. Its keys are as in a group's record.
func readRefusals(ctx context.Context, client *cluster.Client, namespace string) (map[string][]report.Refusal, []scan.Unseen) {
	found := map[string][]report.Refusal{}
	query := cluster.Query{Ref: cluster.Ref{Resource: cluster.Core("Event", "events"), Namespace: namespace}, Fields: "reason=" + telemetry.RevisionRefused}
	_, err := client.List(ctx, query, func(u *unstructured.Unstructured, _ cluster.Item) {
		var event corev1.Event
		if runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, &event) == nil {
			key := record.Key(event.Namespace, strings.TrimPrefix(event.InvolvedObject.Name, secrets.Ref("", "").Name))
			found[key] = append(found[key], report.RefusalOf(event.LastTimestamp.UTC(), event.Message, event.Annotations))
		}
	})
	if err != nil {
		return nil, []scan.Unseen{scan.UnseenBecause(query.Resource, err)}
	}
	return found, nil
}

// takeRefusals is given the time of the set's last deploy, which may be zero.
func (r *reading) takeRefusals(since time.Time) {
	for _, refusal := range r.refusals {
		r.takeRefusal(refusal, since)
	}
}

func (r *reading) takeRefusal(refusal report.Refusal, since time.Time) {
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

// ReadRefusals returns those of a set that has no inventory. Its namespace may be "".
func ReadRefusals(ctx context.Context, client *cluster.Client, namespace, name string) (refusals []report.Refusal) {
	all, _ := readRefusals(ctx, client, namespace) // Without them a refusal only shows at the timeout.
	for key, ofSet := range all {
		if path.Base(key) == name {
			refusals = append(refusals, ofSet...)
		}
	}
	return refusals
}
