package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/flux"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
)

// maxAttempts bounds how often an object is read and planned again because others wrote it meanwhile.
const maxAttempts = 10

// step is the work on one object, in a pass or for one watch event: first assess, then settle.
type step struct {
	*set
	snap     *snapshot
	manifest *object.Manifest
	track    *track
	full     bool
	began    time.Time

	// seen is nil if the object is absent. Unless read is set, it may merely lack the set's labels.
	seen *live.Sighting
	read bool
	// listed and object are the whole object, while it is at hand.
	listed *cluster.Item
	object *unstructured.Unstructured

	// The assessment. A nil plan means that the digests prove the object unchanged.
	ref        cluster.Ref
	ignore     apply.Ignore
	rules      string
	deployment bool
	writes     int64
	skip       string
	// untouchable is set if not even a pause annotation may be written.
	untouchable bool
	// unjudged is set if the object is skipped because of the state that Flux is in.
	unjudged bool
	plan     *apply.Plan
	owned    []field.Path
	err      error
	// invalid is set if a paused object's error is its manifest's own fault, which the pause does not excuse.
	invalid bool
	// awaits is what must be written before the server can validate the object. The plan is an estimate until then.
	awaits *step

	entry Object
	// attempted is set once a write may have reached the server.
	attempted bool
	// postponed is set if the object had to wait for Flux.
	postponed bool
}

func (s *set) newStep(snap *snapshot, manifest *object.Manifest, full bool) *step {
	st := &step{set: s, snap: snap, manifest: manifest, track: s.track(manifest.ID), full: full, began: time.Now()}
	st.writes = st.track.writes.Load()
	st.deployment = st.isDeployment()
	st.applyRules()
	return st
}

// applyRules looks up what is ignored in the object.
func (st *step) applyRules() {
	if known := st.track.fluxMeta.Load(); known != nil && st.manifest.IsOpaque() {
		st.manifest = st.manifest.WithMeta(*known)
	}
	st.ignore.Paths, st.ignore.Managers = st.policy.rules.Load().Ignored(st.subject())
	if st.snap.render != nil {
		st.ignore.Paths = append(st.ignore.Paths, st.snap.render.Ignored(st.manifest)...)
	}
	o := st.options
	// Everything that could change the plan for the same manifest and the same live object.
	st.rules = object.Digest([]any{st.self, o.OverrideManagers, o.ReportConflicts, o.DropUnknownFields, st.ignore, st.snap.autoscaled[st.manifest.ID]})
}

// subject names the object for a policy.
func (st *step) subject() drift.Drift {
	m := st.manifest
	return drift.Drift{
		Set: st.name, APIVersion: m.GVK().GroupVersion().String(), Kind: m.Kind, Namespace: m.Namespace, Name: m.Name,
		Labels: m.Labels, Annotations: m.Annotations,
	}
}

func (st *step) record() inventory.Record {
	record, _ := st.inventory.Get(st.manifest.ID)
	return record
}

// isDeployment reports whether the manifest has yet to be applied. Beside Flux, that is never trueup's job.
func (st *step) isDeployment() bool {
	record := st.record()
	return st.flux == nil && (record.Manifest != st.manifest.Digest || record.Deploying)
}

// converged reports whether the digests prove that there is nothing to do.
func (st *step) converged() bool {
	record := st.record()
	return st.seen != nil && !st.isDeployment() && record.Manifest == st.manifest.Digest &&
		record.UID == st.seen.UID && record.State == st.seen.State && record.Rules == st.rules
}

func (st *step) needsPlan() bool {
	return st.full || (!st.converged() && st.remembered() == nil)
}

func (st *step) memoKey() string {
	return fmt.Sprint(st.manifest.Digest, st.seen.UID, st.seen.State, st.rules, st.deployment)
}

func (st *step) remembered() *apply.Plan {
	if memo := st.track.memo.Load(); memo != nil && st.seen != nil && memo.key == st.memoKey() {
		return memo.plan
	}
	return nil
}

// reread gets the object as it is now.
func (st *step) reread(ctx context.Context) error {
	writes := st.track.writes.Load()
	u, err := st.snap.planner.Cluster.Get(ctx, st.ref)
	if err == nil {
		st.see(u)
		st.writes = writes
	}
	return err
}

func (st *step) see(u *unstructured.Unstructured) {
	st.object, st.seen, st.listed, st.read = u, live.Sight(u, st.self), nil, true
}

// assess works out what the object needs. It writes nothing.
func (st *step) assess(ctx context.Context) {
	defer func() { st.object, st.listed = nil, nil }()
	for attempt := 1; ; attempt++ {
		st.err = st.examine(ctx)
		// A new object is not read first: the dry-run tells whether it exists, unless it fails.
		assumedAbsent := st.err != nil && st.seen == nil && !st.read && st.ref.Name != ""
		stale := errors.Is(st.err, apply.ErrStale)
		if (!stale && !assumedAbsent) || attempt == maxAttempts || st.reread(ctx) != nil || (!stale && st.seen == nil) {
			return
		}
	}
}

func (st *step) examine(ctx context.Context) (err error) {
	st.plan, st.skip, st.untouchable, st.unjudged, st.awaits, st.deployment = nil, "", true, false, nil, st.isDeployment()
	if st.skip = st.notWanted(); st.skip != "" {
		return nil
	}
	var phase flux.Verdict
	if st.flux != nil {
		phase = st.flux.phase()
	}
	if phase.Course == flux.Abstain && !phase.Suspended {
		st.skip = phase.Reason
		return nil
	}
	if st.ref, err = st.cluster.Ref(st.manifest.ID, st.manifest.Version); err != nil {
		st.ref = cluster.Ref{}
		return err
	}
	if st.seen == nil && !st.read && (st.record().UID != "" || st.flux != nil) {
		if err := st.reread(ctx); err != nil {
			return err
		}
	}
	if done, err := st.screen(); done || err != nil {
		return err
	}
	if phase.Suspended || (phase.Course == flux.Wait && st.needsPlan()) {
		st.skip, st.unjudged = phase.Reason, true
		return nil
	}
	if !st.needsPlan() {
		if !st.converged() {
			st.plan = st.remembered()
		}
		return nil
	}
	if st.object == nil && st.listed != nil {
		st.object, err = st.listed.Decode()
	} else if st.object == nil && st.seen != nil {
		if err = st.reread(ctx); err == nil {
			return st.examine(ctx)
		}
	}
	if err != nil {
		return err
	}
	return st.makePlan(ctx)
}

// notWanted says why the manifest is not to be applied, or "".
func (st *step) notWanted() string {
	if key := st.manifest.OptOut(); key != "" {
		return "the manifest has " + key
	}
	if st.flux == nil && st.manifest.IsIdleHook() {
		return fmt.Sprintf("Helm creates it only for %s; remove %s to have it applied", st.manifest.Annotations[object.HelmHookKey], object.HelmHookKey)
	}
	return ""
}

// screen settles what needs no plan: objects that opt out, are another's, or are going away.
func (st *step) screen() (done bool, err error) {
	if st.seen == nil {
		st.untouchable = false
		if st.snap.departed[st.manifest.ID] {
			st.skip = "it has left the Kustomization"
		} else if st.finishedAndCleanedUp() {
			st.skip = "the Job is gone, as its ttlSecondsAfterFinished asks; it runs again when its manifest changes"
		}
		return st.skip != "", nil
	}
	switch owner, _ := st.otherOwner(st.seen.Meta, st.manifest); {
	case st.manifest.Is(object.FluxSSAKey, "ifnotpresent"):
		st.skip = "it exists, and the manifest has " + object.FluxSSAKey + ": IfNotPresent"
	case owner != "" && st.flux != nil:
		st.skip = "it belongs to " + owner
	case owner != "" && !st.options.Adopt && st.seen.OptOut() == "":
		return true, fmt.Errorf("it belongs to %s; remove it from one of the two, or pass --adopt to take it", owner)
	}
	if st.skip != "" {
		return true, nil
	}
	st.untouchable = false
	heldByUs := st.flux != nil && st.seen.HoldIsOurs && !st.seen.Is(object.FluxSSAKey, "ignore")
	if key := st.seen.OptOut(); key != "" && !heldByUs {
		st.skip = "the live object has " + key
		return true, nil
	}
	if st.snap.departed[st.manifest.ID] {
		st.skip = "it has left the Kustomization"
		return true, nil
	}
	switch {
	case st.seen.Deleting && st.flux != nil:
		st.skip = "it is being deleted" // Most often by Flux, which prunes it.
	case st.seen.Deleting:
		return true, errDeleting
	}
	return st.skip != "", nil
}

var errDeleting = errors.New("it is being deleted, and can be created again only once its finalizers have let it go")

// finishedAndCleanedUp recognises a Job that deleted itself. Creating it again would run it in a loop.
func (st *step) finishedAndCleanedUp() bool {
	if st.manifest.GroupKind() != object.Job || st.deployment {
		return false
	}
	return st.manifest.IsOpaque() || deletesItself(st.manifest)
}

// otherOwner names who else has marked the object as theirs, and lists those marks. A mark that the manifest
// itself sets says nothing.
func (s *set) otherOwner(meta object.Meta, manifest *object.Manifest) (owner string, marks []field.Path) {
	claim := func(what string, values map[string]string, at func(string) field.Path, nameKey, namespaceKey string) {
		if values[nameKey] != "" && (manifest == nil || manifest.Value(nameKey) != values[nameKey]) {
			owner, marks = what+" "+values[namespaceKey]+"/"+values[nameKey], append(marks, at(nameKey), at(namespaceKey))
		}
	}
	if s.flux != nil {
		if name := meta.Kustomization(); name != s.name && name != "" {
			owner = "the Flux Kustomization " + name
		}
		return owner, nil
	}
	claim("the Helm release", meta.Annotations, field.Annotation, object.HelmNameKey, object.HelmNamespaceKey)
	claim("the Flux Kustomization", meta.Labels, field.Label, object.FluxNameLabel, object.FluxNamespaceLabel)
	name, namespace := meta.Labels[object.SetNameLabel], meta.Labels[object.SetNamespaceLabel]
	if name != "" && (name != s.name || (namespace != "" && namespace != s.options.Namespace)) {
		owner = fmt.Sprintf("another trueup set (--name %s --namespace %s)", name, namespace)
	}
	return owner, marks
}

func (s *set) labelled(meta object.Meta) bool {
	return meta.Labels[object.SetNameLabel] == s.name && meta.Labels[object.SetNamespaceLabel] == s.options.Namespace
}

func (st *step) request() apply.Request {
	record := st.record()
	request := apply.Request{Manifest: st.manifest, Live: st.object, Ignore: st.ignore, Admitted: record.Admission.Fields, Deployment: st.deployment}
	if st.seen != nil && st.flux != nil && st.seen.HoldIsOurs { // The hold may stand where the manifest says "enabled".
		request.Ignore.Paths = append(slices.Clip(request.Ignore.Paths), field.Annotation(object.FluxReconcileKey).String())
	}
	if st.seen != nil && st.flux == nil {
		_, request.Disown = st.otherOwner(st.seen.Meta, st.manifest)
		request.Autoscaled = st.snap.autoscaled[st.manifest.ID]
		request.FirstContact = !st.options.Adopt && record.UID != st.seen.UID && !st.labelled(st.seen.Meta)
	}
	return request
}

func (st *step) makePlan(ctx context.Context) (err error) {
	if st.manifest.IsOpaque() || (st.flux != nil && st.seen == nil) {
		return st.planByOwnership()
	}
	st.plan, err = st.snap.planner.Plan(ctx, st.request())
	return err
}
