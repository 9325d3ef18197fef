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
	stored := secrets.Open(r.client, s.Namespace, s.Name, true)
	if err := stored.Refresh(ctx); err != nil || stored.Head() == nil {
		s.Error = fmt.Sprint(cmp.Or(err, errors.New("it has just been removed")))
		return
	}
	revisions := stored.Revisions()
	s.Origin = revisions.Origin
	s.Revision = revisions.Revision
	s.Unfinished = revisions.Earlier != "" || revisions.Underway
	s.Deployed = revisions.Time
	s.Recorded = ownership.LastWritten(stored.Head()).UTC()
	s.Deploys = append(s.Deploys, stored.History()...)
	slices.Reverse(s.Deploys)
	if pause := decide.SetPause(live.Sight(stored.Head(), live.View{}), decide.Pause{}, r.now, r.options.MaxPause); pause.Active() {
		s.Pauses = append(s.Pauses, Pause{Until: pause.Until, Reason: pause.Reason, WholeSet: true})
	}
	r.findRefusal(ctx, stored.Head())
	records := slices.SortedFunc(slices.Values(stored.All()), func(a, b inventory.Record) int { return object.Compare(a.ID, b.ID) })
	r.list(ctx, records)
	for _, record := range records {
		r.judge(ctx, record)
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
	taken := found{seen: live.Sight(u, live.View{}), edits: scan.Examine(target, meta, scan.Options{Tools: r.options.Tools}).Edits}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.found[target.ID()] = taken
	if target.ID().GroupKind() == object.Secret {
		r.secrets.AddObject(u.Object)
	}
}

func (r *reading) judge(ctx context.Context, record inventory.Record) {
	ref, _ := r.client.Ref(record.ID, "") // A kind that is gone has no version.
	apiVersion := record.GroupKind().WithVersion(ref.GVK.Version).GroupVersion().String()
	target := scan.Target{APIVersion: apiVersion, Kind: record.Kind, Namespace: record.Namespace, Name: record.Name}
	if _, listed := r.found[record.ID]; !listed {
		u, _, err := r.client.Find(ctx, record.ID)
		if err != nil {
			r.unseen = append(r.unseen, scan.UnseenBecause(ref.Resource, err))
			return
		}
		if u != nil {
			r.take(u)
		}
	}
	f := r.found[record.ID]
	problems := slices.DeleteFunc([]string{r.readiness(ctx, record, f.seen), r.drift(record, f)}, func(problem string) bool { return problem == "" })
	if pause := decide.OwnPause(f.seen, record.Pause, r.now, r.options.MaxPause); pause.Active() {
		r.set.Pauses = append(r.set.Pauses, Pause{Target: target, Until: pause.Until, Reason: pause.Reason})
		problems = append(problems, pause.String())
	}
	if len(problems) > 0 {
		r.set.Attention = append(r.set.Attention, Attention{Target: target, Problems: problems})
	}
}

// isTransient reports whether the object may be gone: it is a hook, or has run to its end.
func isTransient(record inventory.Record) bool {
	return record.Hook || record.GroupKind() == object.Job
}

// readiness counts the object, and says why it is not ready, or "".
func (r *reading) readiness(ctx context.Context, record inventory.Record, seen *live.Sighting) string {
	if seen == nil && isTransient(record) && record.Run.Failure == "" {
		return ""
	}
	r.set.Objects++
	switch {
	case seen == nil && record.Run.Failure != "":
		return "failed: " + record.Run.Failure
	case seen == nil:
		return "it does not exist"
	case !seen.Health.IsUnready() || r.awaitsOnlyAPod(ctx, seen.Health):
		r.set.Ready++
		return ""
	case record.Sensitive:
		return "not ready"
	}
	return "not ready: " + redact.Shorten(redact.URLs(r.secrets.Long().Text(seen.Health.Reason)), 200)
}

func (r *reading) awaitsOnlyAPod(ctx context.Context, h health.Health) bool {
	if h.Class == "" {
		return false
	}
	class, _, _ := r.client.Find(ctx, health.ClassID(h.Class)) // Without it the claim is not ready.
	return health.BindsLate(class)
}

// drift counts the object, and says how it differs, or "".
func (r *reading) drift(record inventory.Record, f found) string {
	switch {
	case record.Hook, f.seen == nil && isTransient(record):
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
