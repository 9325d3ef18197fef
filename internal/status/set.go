package status

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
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
	"github.com/trueup-gitops/trueup/internal/ownership"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/scan"
	"github.com/trueup-gitops/trueup/internal/standalone"
	"github.com/trueup-gitops/trueup/internal/watch"
)

// reading is the work on one set.
type reading struct {
	client  *cluster.Client
	options Options
	now     time.Time
	set     *Set
	unseen  []scan.Unseen
	health  *health.Judge
	// held has the reason for each object that a newer revision has yet to reach.
	held map[object.ID]string
	// unready counts the objects other than hooks that are not ready, explained those that were looked into,
	// and unjudged those that could not be read.
	unready, explained, unjudged int

	mu    sync.Mutex
	found map[object.ID]found
	// secrets are the values of the set's Secrets, which a controller may quote.
	secrets redact.Secrets
}

// found is what is kept of a live object.
type found struct {
	seen  *live.Sighting
	edits []scan.Write
}

func (r *reading) read(ctx context.Context) {
	s := r.set
	s.Pauses, s.Attention, s.Deploys = []Pause{}, []Attention{}, []inventory.Deploy{}
	if s.undeployed {
		return
	}
	stored := secrets.Open(r.client, s.Namespace, s.Name, true)
	if err := stored.Refresh(ctx); err != nil || stored.Head() == nil {
		s.Error = fmt.Sprint(cmp.Or(err, errors.New("it has just been removed")))
		return
	}
	revisions, delivery := stored.Revisions(), stored.Delivery()
	s.takeRevisions(revisions, delivery)
	s.Recorded = ownership.LastWritten(stored.Head()).UTC()
	s.takePin(stored.Pin().At(r.now), revisions)
	for _, deploy := range slices.Backward(stored.History()) {
		deploy.Rendering = inventory.Rendering{Origin: deploy.Rendering.Origin} // Its digests tell nobody anything.
		deploy.Alike = nil
		s.Deploys = append(s.Deploys, deploy)
	}
	if pause := decide.SetPause(live.Sight(stored.Head(), live.View{}), decide.Pause{}, stored.GrantedPause(), r.now, r.options.MaxPause); pause.Active() {
		s.Pauses = append(s.Pauses, Pause{Until: pause.Until, Reason: pause.Reason, WholeSet: true})
	}
	r.findRefusal(ctx, stored.Head(), slices.MaxFunc([]time.Time{revisions.Time, s.Deployed}, time.Time.Compare))
	records := slices.SortedFunc(slices.Values(stored.All()), func(a, b inventory.Record) int { return object.Compare(a.ID, b.ID) })
	r.assignRules(records, stored.HealthRules())
	r.list(ctx, records)
	r.held = map[object.ID]string{}
	for _, held := range delivery.Held {
		r.held[held.ID] = held.Reason
	}
	for _, record := range records {
		r.judge(ctx, record)
	}
	for _, held := range delivery.Held {
		if _, recorded := stored.Get(held.ID); !recorded {
			s.Attention = append(s.Attention, Attention{Target: r.targetOf(held.ID), Problems: []string{"not created: " + held.Reason}})
		}
	}
	r.noteLastDeploy()
}

func (s *Set) takeRevisions(inForce inventory.Revisions, delivery inventory.Delivery) {
	s.Origin = inForce.Origin
	s.Revision = cmp.Or(delivery.Revision, inForce.Revision)
	s.Unfinished = inForce.Earlier != "" || inForce.Underway
	s.Deployed = delivery.Changed
	if !delivery.Lags(inForce) {
		s.Revision = inForce.Revision // A later commit may have the same manifests.
		return
	}
	s.Waiting = &Waiting{Revision: inForce.Revision, Commit: inForce.Commit, Since: inForce.Time, Objects: delivery.HeldCount}
	s.Waiting.Reason = "a run has begun to deploy it, and has not ended"
	if len(delivery.Held) > 0 {
		s.Waiting.Reason = fmt.Sprintf("%s: %s", delivery.Held[0].ID, delivery.Held[0].Reason)
	}
	if delivery.Revision != "" {
		s.Origin = cmp.Or(delivery.Origin, inventory.Origin{Source: inForce.Source, Path: inForce.Path})
	}
}

func (s *Set) takePin(pin inventory.Pin, inForce inventory.Revisions) {
	if !pin.IsSet() {
		return
	}
	s.Pin = &Pin{PinSummary: pin.Summary(), Pending: pin.Rollback.IsSet() && !pin.Rollback.IsRestored(inForce), Text: pin.String()}
	if pin.Holds != "" && (s.Waiting == nil || !pin.Rollback.IsSet()) {
		s.Waiting = &Waiting{Revision: pin.Holds, Reason: pin.Why}
	}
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
	r.mu.Lock()
	defer r.mu.Unlock()
	r.found[target.ID()] = taken
	if target.ID().GroupKind() == object.Secret {
		r.secrets.AddObject(u.Object)
	}
}

func (r *reading) targetOf(id object.ID) scan.Target {
	ref, _ := r.client.Ref(id, "") // A kind that is gone has no version.
	apiVersion := id.GroupKind().WithVersion(ref.GVK.Version).GroupVersion().String()
	return scan.Target{APIVersion: apiVersion, Kind: id.Kind, Namespace: id.Namespace, Name: id.Name}
}

func (r *reading) judge(ctx context.Context, record inventory.Record) {
	target := r.targetOf(record.ID)
	if _, listed := r.found[record.ID]; !listed {
		u, ref, err := r.client.Find(ctx, record.ID)
		if err != nil {
			r.unseen = append(r.unseen, scan.UnseenBecause(ref.Resource, err))
			r.unjudged++
			return
		}
		if u != nil {
			r.take(u)
		}
	}
	f := r.found[record.ID]
	unready := r.readiness(ctx, record, f.seen)
	problems := slices.DeleteFunc([]string{unready, r.drift(record, f)}, func(problem string) bool { return problem == "" })
	if reason, held := r.held[record.ID]; held {
		problems = append(problems, "held back: "+reason)
	}
	if hasFixMerged(record, f) {
		problems = append(problems, decide.PauseCanEnd)
	}
	if pause := decide.OwnPause(f.seen, record.Pause, r.now, r.options.MaxPause); pause.Active() {
		r.set.Pauses = append(r.set.Pauses, Pause{Target: target, Until: pause.Until, Reason: pause.Reason, CanEnd: hasFixMerged(record, f)})
		if !strings.HasSuffix(r.held[record.ID], pause.String()) {
			problems = append(problems, pause.String())
		}
	}
	if len(problems) > 0 {
		r.set.Attention = append(r.set.Attention, Attention{Target: target, Problems: problems, Unready: unready != ""})
	}
}

func hasFixMerged(record inventory.Record, f found) bool {
	return f.seen != nil && record.FixMerged == f.seen.Content && record.FixMerged != ""
}

// isTransient reports whether the object may be gone: it is a hook, or has run to its end.
func isTransient(record inventory.Record) bool {
	return record.Hook || record.GroupKind() == object.Job
}

// drift counts the object, and says how it differs, or "".
func (r *reading) drift(record inventory.Record, f found) string {
	switch {
	case record.Hook, f.seen == nil && isTransient(record), hasFixMerged(record, f):
		return ""
	case record.Deploying && r.held[record.ID] != "":
		return ""
	case record.Deploying:
		return "it awaits a deployment, or pruning"
	case f.seen == nil:
		r.set.Drifted++
		return ""
	case f.seen.UID == record.UID && f.seen.State == record.State:
		return ""
	case len(f.edits) > 0:
		r.set.Drifted++
		return "edited by " + describe(f.edits)
	case !record.DriftedSince.IsZero():
		r.set.Drifted++
		return "drifted since " + decide.Timestamp(record.DriftedSince)
	case f.seen.Annotations[object.PauseKey] != "":
		return ""
	}
	r.set.Unchecked++
	return "written since it last matched; only a pass can tell whether it differs"
}

func describe(edits []scan.Write) string {
	var parts []string
	for _, edit := range edits {
		who := edit.Manager
		if edit.User != "" {
			who = edit.Manager + ", last used by " + edit.User
		}
		parts = append(parts, fmt.Sprintf("%s (%s)", who, object.Few(edit.Paths)))
	}
	return strings.Join(parts, ", ")
}
