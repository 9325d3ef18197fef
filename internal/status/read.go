package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/inventory/secrets"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/scan"
	"github.com/trueup-gitops/trueup/internal/standalone"
	"github.com/trueup-gitops/trueup/internal/watch"
)

// reading reads one set from the cluster.
type reading struct {
	client  *cluster.Client
	options Options
	*account
	refusals []report.Refusal
	unseen   []scan.Unseen
	health   *health.Judge
	// explained counts the objects that were looked into.
	explained int

	mu    sync.Mutex
	found map[object.ID]found
	// secrets are the values of the set's Secrets, which a controller may quote.
	secrets redact.Secrets
}

// found is what is kept of a live object.
type found struct {
	seen   *live.Sighting
	edits  []scan.Write
	images []string
}

func (r *reading) read(ctx context.Context) {
	s := r.set
	if s.undeployed {
		r.takeRefusals(time.Time{})
		return
	}
	stored := secrets.Open(r.client, s.Namespace, s.Name, true)
	if err := stored.Refresh(ctx); err != nil || stored.Head() == nil {
		s.Error = fmt.Sprint(cmp.Or(err, errors.New("it has just been removed")))
		return
	}
	r.takeInventory(stored)
	r.takeWholePause(decide.SetPause(live.Sight(stored.Head(), live.View{}), decide.Pause{}, stored.GrantedPause(), r.now, r.options.MaxPause))
	r.takeRefusals(slices.MaxFunc([]time.Time{stored.Revisions().Time, s.Deployed}, time.Time.Compare))
	records := slices.SortedFunc(slices.Values(stored.All()), func(a, b inventory.Record) int { return object.Compare(a.ID, b.ID) })
	if judges := r.options.Judges; judges != nil && !judges(*s) {
		s.Unjudged = len(records)
		return
	}
	r.assignRules(records, stored.HealthRules())
	r.list(ctx, records)
	for _, record := range records {
		r.judge(ctx, record)
	}
	r.end(r.targetOf)
	r.noteLastDeploy()
}

func (r *reading) list(ctx context.Context, records []inventory.Record) {
	r.found = map[object.ID]found{}
	kinds := watch.Kinds{}
	for _, record := range records {
		if ref, err := r.client.Ref(record.ID, ""); err == nil && !slices.Contains(kinds[ref.Resource], record.Namespace) {
			kinds[ref.Resource] = append(kinds[ref.Resource], record.Namespace)
		}
	}
	watch.List(ctx, r.client, kinds, standalone.Selector(r.set.Name, r.set.Namespace), func(u *unstructured.Unstructured, _ cluster.Item) { r.take(u) })
}

func (r *reading) take(u *unstructured.Unstructured) {
	meta := &metav1.ObjectMeta{
		Labels: u.GetLabels(), Annotations: u.GetAnnotations(), ManagedFields: u.GetManagedFields(), CreationTimestamp: u.GetCreationTimestamp(),
	}
	target := scan.Target{APIVersion: u.GetAPIVersion(), Kind: u.GetKind(), Namespace: u.GetNamespace(), Name: u.GetName()}
	taken := found{seen: live.SightWith(r.health, u, live.View{}), edits: scan.Examine(target, meta, scan.Options{Tools: r.options.Tools}).Edits}
	taken.images = report.ImagesIn(u)
	r.mu.Lock()
	defer r.mu.Unlock()
	r.found[target.ID()] = taken
	if target.ID().GroupKind() == object.Secret {
		r.secrets.AddObject(u.Object)
	}
}

func (r *reading) targetOf(id object.ID) scan.Target {
	ref, _ := r.client.Ref(id, "") // A kind that is gone has no version.
	return scan.TargetOf(id, ref.GVK.Version)
}

func (r *reading) judge(ctx context.Context, record inventory.Record) {
	if _, listed := r.found[record.ID]; !listed {
		u, ref, err := r.client.Find(ctx, record.ID)
		if err != nil {
			r.unseen = append(r.unseen, scan.UnseenBecause(ref.Resource, err))
			r.set.Unjudged++
			return
		}
		if u != nil {
			r.take(u)
		}
	}
	f := r.found[record.ID]
	finding := Finding{Record: record, Target: r.targetOf(record.ID), Seen: f.seen, Health: r.healthOf(ctx, record, f.seen)}
	if !record.Sensitive {
		finding.Images = f.images
	}
	finding.Drift = r.drift(record, f)
	r.add(finding)
}

// drift goes by the digests and the managers, as there is no manifest to compare with.
func (r *reading) drift(record inventory.Record, f found) Drift {
	switch {
	case f.seen == nil:
		return Drift{Differs: true}
	case f.seen.UID == record.UID && f.seen.State == record.State:
		return Drift{}
	case len(f.edits) > 0:
		for i := range f.edits {
			if record.SecretKeys {
				f.edits[i].Paths = []string{redact.Mask}
			}
		}
		return Drift{Differs: true, Edits: f.edits}
	case !record.DriftedSince.IsZero():
		return Drift{Differs: true}
	}
	return Drift{Unchecked: f.seen.Annotations[object.PauseKey] == ""}
}
