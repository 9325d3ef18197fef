package engine

import (
	"context"
	"errors"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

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
	"github.com/trueup-gitops/trueup/internal/report"
)

// MaxAttempts bounds how often an object is read and planned again because others wrote it meanwhile.
const MaxAttempts = 10

// Step is the work on one object, in a pass or for one watch event. This file observes and plans, and writes nothing.
type Step struct {
	set      *Set
	snap     *desired.Snapshot
	manifest *object.Manifest
	state    *objectState
	began    time.Time
	// full asks for a dry run even if the digests match.
	full bool
	// deployment is set if the manifest had yet to be applied when the step began.
	deployment bool
	// pinned is set if a pin has chosen the snapshot.
	pinned bool
	// replaces is set for another run of a hook or a Job. It reports whether the live object must make way.
	replaces func(*live.Sighting) bool
	rules    *rules
	mutators *admission.Mutators

	observation
	assessment
	conclusion
	asked *earlyQuestion
}

// observation is the object as the step last saw it.
type observation struct {
	// seen is nil if the object is absent. Unless read is set, it may merely lack the set's labels.
	seen *live.Sighting
	read bool
	// writes is how many writes by trueup seen is known to include.
	writes int64
	// listed and object are the whole object, while it is at hand.
	listed *cluster.Item
	object *unstructured.Unstructured
}

// assessment is what the object needs. A nil plan with no error means that the digests prove it unchanged.
type assessment struct {
	ref       cluster.Ref
	screening decide.Screening
	transfer  decide.Transfer
	// hadRival is set once the object was seen with the marks of another set or tool.
	hadRival   bool
	plan       *apply.Plan
	err        error
	assessedAt time.Time
	// locked is set while the step holds the object's lock, and justPlanned if the plan was made since it took that.
	locked, justPlanned bool
	// outdated is set if the object was read again after the plan was made.
	outdated bool
	// owned is what the applying manager owns, if the manifest is unknown.
	owned []field.Path
	// awaits names what must be written before the server can validate the object. The plan is an estimate until then.
	awaits string
	// refusal is what the server says of such an object today, if nothing shows that it will change its mind.
	refusal error
}

// conclusion is what became of the object.
type conclusion struct {
	// action is "" until the step has ended.
	action report.Action
	// attempted is set once a write may have reached the server, and deleted once a recreation has begun.
	attempted, deleted bool
	// shortened is the warning about a pause that the step has cut, which the object no longer shows.
	shortened string

	// entry is the object's part of the report. describe makes it, and must come before conclude. It is nil
	// again once the step has ended with nothing to say. wave and hook are for that entry.
	entry *report.Entry
	wave  *int
	hook  string
}

// NewStep begins the work on an object. It makes no request.
func (s *Set) NewStep(snap *desired.Snapshot, manifest *object.Manifest, full bool, mutators *admission.Mutators) *Step {
	st := &Step{set: s, snap: snap, manifest: manifest, state: s.stateOf(manifest.ID), full: full, mutators: mutators, began: time.Now()}
	st.writes = st.state.writes.Load()
	st.deployment = st.IsUndeployed()
	st.applyRules()
	return st
}

// named returns a Drift that says only which object it is about.
func (st *Step) named() drift.Drift {
	m := st.manifest
	return drift.Drift{
		Set: st.set.Identity.Name, APIVersion: m.GVK().GroupVersion().String(), Kind: m.Kind, Namespace: m.Namespace, Name: m.Name,
		Labels: m.Labels, Annotations: m.Annotations,
	}
}

func (st *Step) record() inventory.Record { return st.set.Record(st.manifest.ID) }

// converged reports whether the digests prove that there is nothing to do.
func (st *Step) converged() bool {
	record := st.record()
	return st.seen != nil && record.StandsAt(st.manifest) && record.UID == st.seen.UID && record.State == st.seen.State && record.Rules == st.rules.digest
}

// isAtRest reports whether the step is expected to need no request.
func (st *Step) isAtRest() bool {
	if st.full || st.deployment || st.hook != "" || object.RunsOnce(st.manifest.GroupKind()) || !st.converged() {
		return false
	}
	return !slices.ContainsFunc(object.PauseKeys, func(key string) bool { return st.seen.Annotations[key] != "" })
}

// NeedsPlan reports whether assessing the object takes a dry run.
func (st *Step) NeedsPlan() bool {
	return st.full || ((st.replaces != nil || !st.converged()) && st.cachedPlan() == nil)
}

// planKey returns all that a plan depends on. Only a daemon caches plans, and only for an object that its watch shows.
func (st *Step) planKey() (key planKey, cacheable bool) {
	if st.set.Daemon == nil {
		return key, false
	}
	key = planKey{manifest: st.manifest.Digest, rules: st.rules.digest, rerun: st.replaces != nil}
	if st.deployment { // Another revision is validated afresh.
		key.content = st.snap.Content
	}
	if st.seen != nil {
		key.uid, key.state = st.seen.UID, st.seen.State
		return key, true
	}
	_, watched := st.watched()
	return key, watched && st.deployment
}

func (st *Step) cachedPlan() *apply.Plan {
	if cached := st.state.cached.Load(); cached != nil {
		if key, cacheable := st.planKey(); cacheable && cached.key == key {
			return cached.plan
		}
	}
	return nil
}

// LookUp takes the object from the watch cache, and reports whether a watch covers it.
func (st *Step) LookUp() bool {
	seen, watched := st.watched()
	if watched {
		st.seen = seen
	}
	return watched
}

// ShareSighting takes the watch's copy of what the step has seen, if it has that, so that a long pass holds only one.
func (st *Step) ShareSighting() {
	if st.seen == nil || !st.read {
		return
	}
	if watched, _ := st.watched(); watched != nil && watched.UID == st.seen.UID && watched.ResourceVersion == st.seen.ResourceVersion {
		st.seen = watched
	}
}

func (st *Step) watched() (seen *live.Sighting, watched bool) { return st.set.Watched(st.manifest) }

// Reread gets the object as it is now.
func (st *Step) Reread(ctx context.Context) error {
	writes := st.state.writes.Load()
	u, err := st.snap.Planner.Cluster.Get(ctx, st.ref)
	if err != nil {
		return err
	}
	st.object = u
	st.seen = st.set.Sight(u)
	st.listed = nil
	st.read = true
	st.writes = writes
	return nil
}

// Assess works out what the object needs.
func (st *Step) Assess(ctx context.Context) {
	for attempt := 1; ; attempt++ {
		st.err = st.examine(ctx)
		// A new object is not read first: the dry-run tells whether it exists, unless it fails.
		assumedAbsent := st.err != nil && st.seen == nil && !st.read && st.ref.Name != ""
		stale := errors.Is(st.err, apply.ErrStale)
		if (!stale && !assumedAbsent) || attempt == MaxAttempts {
			break
		}
		if err := st.Reread(ctx); err != nil || (!stale && st.seen == nil) {
			break
		}
	}
	st.object = nil
	st.listed = nil
	st.assessedAt = time.Now()
}

func (st *Step) examine(ctx context.Context) (err error) {
	st.plan = nil
	st.awaits = ""
	st.refusal = nil
	st.justPlanned = false
	st.outdated = false
	st.screening = decide.Screening{Reason: decide.Unwanted(st.subject())}
	if st.screening.Reason != "" {
		return nil
	}
	if st.ref, err = st.set.Cluster.Ref(st.manifest.ID, st.manifest.Version); err != nil {
		st.ref = cluster.Ref{}
		return err
	}
	expected := !st.deployment || st.record().UID != ""
	if expected && st.seen == nil && !st.read && st.NeedsPlan() {
		if err := st.Reread(ctx); err != nil {
			return err
		}
	}
	subject := st.subject()
	st.hadRival = st.hadRival || subject.Rival != ""
	st.transfer = decide.Transfer{}
	if subject.Rival != "" && st.set.Sibling != nil {
		st.transfer = st.set.Sibling.Transfer(ctx, st.manifest.ID, st.seen.Meta, st.deployment)
		subject.Transfer = st.transfer
	}
	if st.screening, err = decide.Screen(subject); st.screening.Reach != decide.Open || err != nil {
		return err
	}
	switch {
	case !subject.NeedsPlan && st.converged() && st.replaces == nil:
		return nil
	case !subject.NeedsPlan && st.cachedPlan() != nil:
		st.plan = st.cachedPlan()
		return nil
	case st.object == nil && st.listed != nil:
		if st.object, err = st.listed.Decode(); err != nil {
			return err
		}
	case st.object == nil && st.seen != nil:
		if err := st.Reread(ctx); err != nil {
			return err
		}
		return st.examine(ctx)
	}
	if st.manifest.IsOpaque() || (st.seen == nil && !st.set.Identity.Creates) {
		return st.planByOwnership()
	}
	request := st.request()
	request.OnSimulation = func() { st.renewQuestion(ctx) }
	st.plan, err = st.snap.Planner.Plan(ctx, request)
	st.justPlanned = st.locked
	return err
}

func (st *Step) subject() decide.Subject {
	subject := decide.Subject{
		Manifest: st.manifest, Seen: st.seen, Deploys: st.set.Deploys(), Adopt: st.set.Settings.Adopt, Creates: st.set.Identity.Creates,
		Deployment: st.deployment, Overtaken: st.overtaken(), LastVerdict: st.set.Owner.LastVerdict(),
		HoldKey: st.set.holdKey(), Departed: st.snap.Departed[st.manifest.ID], NeedsPlan: st.NeedsPlan(), Pinned: st.pinned,
	}
	if st.snap.Basis != nil {
		subject.Exemption = st.snap.Basis.Exemption(st.manifest)
	}
	if st.seen != nil {
		subject.Rival = st.set.Owner.Rival(st.manifest.ID, st.seen.Meta, st.manifest).Name
	}
	return subject
}

// IsBehind reports whether the object is guarded at an earlier revision than the one in force.
func (st *Step) IsBehind() bool {
	target := st.set.Target()
	return st.set.Deploys() && !st.deployment && (target == nil || st.snap.Content != target.Content)
}

// overtaken reports whether a deployment of the object has begun since the step took it up as drift.
func (st *Step) overtaken() bool { return !st.deployment && st.IsUndeployed() }

func (st *Step) request() apply.Request {
	record := st.record()
	request := apply.Request{Manifest: st.manifest, Live: st.object, Ignore: st.rules.ignore, Mutators: st.mutators, Deployment: st.deployment}
	request.Pinned = st.pinned
	request.Admitted = record.Admission.Fields
	if key := st.set.holdKey(); st.seen.Owns(key) { // The hold may stand where the manifest says "enabled".
		request.Ignore.Paths = append(slices.Clip(request.Ignore.Paths), field.Annotation(key).String())
	}
	if st.seen == nil {
		return request
	}
	request.State = st.seen.State
	request.Anew = st.replaces != nil && st.replaces(st.seen)
	request.Autoscaled = st.snap.Autoscaled[st.manifest.ID]
	if early := st.state.createdEarly.Load(); early != nil {
		request.FromEarlier = early.uid == st.seen.UID
	}
	request.Targeted = st.snap.Targeted[st.manifest.ID]
	request.History = apply.History{Known: record.UID == st.seen.UID, Labelled: true, Adopt: st.set.Settings.Adopt}
	if st.set.Deploys() {
		request.Disown = st.set.Owner.Rival(st.manifest.ID, st.seen.Meta, st.manifest).Marks
		request.History.Labelled = st.set.Deployer.Labelled(st.seen.Meta) || st.transfer.Is == decide.Yielded
	}
	return request
}

// Changes reports whether the assessment found something to write.
func (st *Step) Changes() bool {
	return st.err == nil && st.plan != nil && st.plan.Action != apply.None
}
