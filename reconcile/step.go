package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"k8s.io/apimachinery/pkg/types"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/admission"
	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
)

// maxAttempts bounds how often an object is read and planned again because others wrote it meanwhile.
const maxAttempts = 10

// step is the work on one object, in a pass or for one watch event. This file observes and plans, and writes nothing.
type step struct {
	set      *set
	snap     *desired.Snapshot
	manifest *object.Manifest
	// key is the manifest's identity in the snapshot, which may have lacked or had a namespace wrongly.
	key   object.ID
	stage object.Stage
	track *track
	began time.Time
	// full asks for a dry-run even if the digests match.
	full bool
	// deployment is set if the manifest had yet to be applied when the step began.
	deployment bool
	ignore     apply.Ignore
	rules      string
	mutators   *admission.Mutators

	// seen is nil if the object is absent. Unless read is set, it may merely lack the set's labels.
	seen *live.Sighting
	read bool
	// writes is how many writes by trueup seen is known to include.
	writes int64
	// listed and object are the whole object, while it is at hand.
	listed *cluster.Item
	object *unstructured.Unstructured

	// The assessment. A nil plan means that the digests prove the object unchanged.
	ref        cluster.Ref
	screening  decide.Screening
	plan       *apply.Plan
	err        error
	assessedAt time.Time
	// owned is what the applying manager owns, if the manifest is unknown.
	owned []field.Path
	// invalid is set if a paused object's error is its manifest's own fault, which the pause does not excuse.
	invalid bool
	// awaits is what must be written before the server can validate the object. The plan is an estimate until then.
	awaits *prerequisite

	// wave is nil unless the source has waves, and hook unless the object is one.
	wave *int
	rank inventory.Rank
	hook *object.Hook
	// run is the record of a hook as this pass has it, and rescheduled is set if that is for a new rollout.
	run         inventory.Run
	rescheduled bool
	// started is set while the run that is due exists, and replaces names the object that is to make way for it.
	started  bool
	replaces types.UID

	asked *earlyQuestion

	// outdated is set if the object was read again after the plan was made.
	outdated bool

	entry Object
	// attempted is set once a write may have reached the server, and deleted once a recreation has begun.
	attempted, deleted bool
}

func (s *set) newStep(snap *desired.Snapshot, manifest *object.Manifest, full bool, mutators *admission.Mutators) *step {
	st := &step{set: s, snap: snap, manifest: manifest, key: manifest.ID, stage: object.StageOf(manifest.GroupKind()), track: s.track(manifest.ID), full: full, mutators: mutators, began: time.Now()}
	st.writes = st.track.writes.Load()
	st.deployment = st.isDeployment()
	st.applyRules()
	return st
}

// applyRules looks up what is ignored in the object.
func (st *step) applyRules() {
	if known := st.track.opaque.meta.Load(); known != nil && st.manifest.IsOpaque() {
		st.manifest = st.manifest.WithMeta(*known)
	}
	st.ignore.Paths, st.ignore.Managers = st.set.engine.policy.rules.Load().Ignored(st.named())
	if st.snap.Basis != nil {
		st.ignore.Paths = append(st.ignore.Paths, st.snap.Basis.Ignored(st.manifest)...)
	}
	// Everything that could change the plan for the same manifest and the same live object. Inventories store this.
	o := st.set.settings
	st.rules = object.Digest([]any{st.set.manager(), o.OverrideManagers, o.ReportConflicts, o.DropUnknownFields, st.ignore, st.snap.Autoscaled[st.manifest.ID]})
}

// named names the object for a policy.
func (st *step) named() drift.Drift {
	m := st.manifest
	return drift.Drift{
		Set: st.set.identity.Name, APIVersion: m.GVK().GroupVersion().String(), Kind: m.Kind, Namespace: m.Namespace, Name: m.Name,
		Labels: m.Labels, Annotations: m.Annotations,
	}
}

func (st *step) record() inventory.Record { return st.set.record(st.manifest.ID) }

// isDeployment reports whether it is trueup's job to apply the manifest, and that has yet to be done.
func (st *step) isDeployment() bool { return st.set.deploys() && !st.record().StandsAt(st.manifest) }

// converged reports whether the digests prove that there is nothing to do.
func (st *step) converged() bool {
	record := st.record()
	return st.seen != nil && record.StandsAt(st.manifest) && record.UID == st.seen.UID && record.State == st.seen.State && record.Rules == st.rules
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

// lookUp takes the object from the watch cache, and reports whether a watch covers it.
func (st *step) lookUp() bool {
	seen, watched := st.watched()
	if watched {
		st.seen = seen
	}
	return watched
}

func (st *step) watched() (seen *live.Sighting, watched bool) {
	resource, err := st.set.engine.cluster.Resource(st.manifest.GVK())
	if st.set.service == nil || err != nil {
		return nil, false
	}
	return st.set.service.watcher.Lookup(resource, st.manifest.ID)
}

// reread gets the object as it is now.
func (st *step) reread(ctx context.Context) error {
	writes := st.track.writes.Load()
	u, err := st.snap.Planner.Cluster.Get(ctx, st.ref)
	if err != nil {
		return err
	}
	st.object = u
	st.seen = live.Sight(u, st.set.identity.View)
	st.listed = nil
	st.read = true
	st.writes = writes
	return nil
}

// assess works out what the object needs.
func (st *step) assess(ctx context.Context) {
	for attempt := 1; ; attempt++ {
		st.err = st.examine(ctx)
		// A new object is not read first: the dry-run tells whether it exists, unless it fails.
		assumedAbsent := st.err != nil && st.seen == nil && !st.read && st.ref.Name != ""
		stale := errors.Is(st.err, apply.ErrStale)
		if (!stale && !assumedAbsent) || attempt == maxAttempts {
			break
		}
		if err := st.reread(ctx); err != nil || (!stale && st.seen == nil) {
			break
		}
	}
	st.object = nil
	st.listed = nil
	st.assessedAt = time.Now()
}

func (st *step) examine(ctx context.Context) (err error) {
	st.plan = nil
	st.awaits = nil
	st.outdated = false
	st.screening = decide.Screening{Reason: decide.Unwanted(st.subject())}
	if st.screening.Reason != "" {
		return nil
	}
	if st.ref, err = st.set.engine.cluster.Ref(st.manifest.ID, st.manifest.Version); err != nil {
		st.ref = cluster.Ref{}
		return err
	}
	if expected := !st.deployment || st.record().UID != ""; expected && st.seen == nil && !st.read {
		if err := st.reread(ctx); err != nil {
			return err
		}
	}
	subject := st.subject()
	if st.screening, err = decide.Screen(subject); st.screening.Reach != decide.Open || err != nil {
		return err
	}
	switch {
	case !subject.NeedsPlan && st.converged():
		return nil
	case !subject.NeedsPlan && st.remembered() != nil:
		st.plan = st.remembered()
		return nil
	case st.object == nil && st.listed != nil:
		if st.object, err = st.listed.Decode(); err != nil {
			return err
		}
	case st.object == nil && st.seen != nil:
		if err := st.reread(ctx); err != nil {
			return err
		}
		return st.examine(ctx)
	}
	if st.manifest.IsOpaque() || (st.seen == nil && !st.set.identity.Creates) {
		return st.planByOwnership()
	}
	st.plan, err = st.snap.Planner.Plan(ctx, st.request())
	return err
}

func (st *step) subject() decide.Subject {
	subject := decide.Subject{
		Manifest: st.manifest, Seen: st.seen, Deploys: st.set.deploys(), Adopt: st.set.settings.Adopt, Creates: st.set.identity.Creates,
		Deployment: st.deployment, Overtaken: st.overtaken(), LastVerdict: st.set.owner.LastVerdict(),
		HoldKey: st.set.holdKey(), Departed: st.snap.Departed[st.manifest.ID], NeedsPlan: st.needsPlan(),
	}
	if st.seen != nil {
		subject.Rival = st.set.owner.Rival(st.manifest.ID, st.seen.Meta, st.manifest).Name
	}
	return subject
}

// isBehind reports whether the object is guarded at an earlier revision than the one in force.
func (st *step) isBehind() bool {
	return st.set.deploys() && !st.deployment && st.snap != st.set.target()
}

// overtaken reports whether a deployment of the object has begun since the step took it up as drift.
func (st *step) overtaken() bool { return !st.deployment && st.isDeployment() }

func (st *step) request() apply.Request {
	record := st.record()
	request := apply.Request{Manifest: st.manifest, Live: st.object, Ignore: st.ignore, Admitted: record.Admission.Fields, Mutators: st.mutators, Deployment: st.deployment}
	if key := st.set.holdKey(); st.seen.Owns(key) { // The hold may stand where the manifest says "enabled".
		request.Ignore.Paths = append(slices.Clip(request.Ignore.Paths), field.Annotation(key).String())
	}
	if st.seen == nil {
		return request
	}
	request.State = st.seen.State
	request.Anew = st.seen.UID == st.replaces
	request.Autoscaled = st.snap.Autoscaled[st.manifest.ID]
	request.Targeted = st.snap.Targeted[st.manifest.ID]
	request.History = apply.History{Known: record.UID == st.seen.UID, Labelled: true, Adopt: st.set.settings.Adopt}
	if st.set.deploys() {
		request.Disown = st.set.owner.Rival(st.manifest.ID, st.seen.Meta, st.manifest).Marks
		request.History.Labelled = st.set.deployer.Labelled(st.seen.Meta)
	}
	return request
}

// changes reports whether the assessment found something to write.
func (st *step) changes() bool {
	return st.err == nil && st.plan != nil && st.plan.Action != apply.None
}
