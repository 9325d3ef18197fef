package engine

import (
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/apierror"
	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/report"
)

// This file has what a pass may tell a step to do, beyond what a correction does.

// Label gives the step's entry its wave, which may be nil, and the events that it is a hook for.
// A hook is no deployment until it is to run.
func (st *Step) Label(wave *int, hook *object.Hook) {
	st.wave = wave
	if hook != nil {
		st.hook = hook.Events
		st.deployment = false
	}
}

// Pin holds the step to the rules of a pinned set.
func (st *Step) Pin() { st.pinned = true }

// Listed takes the object from a list of its kind.
func (st *Step) Listed(u *unstructured.Unstructured, item cluster.Item) {
	st.seen = st.set.Sight(u)
	st.listed = nil
	if st.hook == "" && st.NeedsPlan() && item.Size() < object.BulkySize { // A large one is read again when its turn comes.
		st.listed = &item
	}
}

// Read gets the object from the server. An object whose kind is not served is left as it was.
func (st *Step) Read(ctx context.Context) error {
	ref, err := st.set.Cluster.Ref(st.manifest.ID, st.manifest.Version)
	if err != nil {
		return nil // Its plan fails on that, or waits for it.
	}
	st.ref = ref
	return st.Reread(ctx)
}

// See takes a newer state of the object.
func (st *Step) See(seen *live.Sighting) { st.seen = seen }

// DoubtMutation asks for a dry run if a webhook once changed the object, and no webhook could do so now.
func (st *Step) DoubtMutation(ctx context.Context) {
	if !st.full && st.record().Admission.Mutated {
		ref, err := st.set.Cluster.Ref(st.manifest.ID, st.manifest.Version)
		st.full = err == nil && !st.mutators.Cover(ctx, ref, st.manifest.Labels)
	}
}

// Rerun makes the step a deployment, whatever the record says. replaces reports whether an object must make way for it.
func (st *Step) Rerun(replaces func(*live.Sighting) bool) {
	st.deployment = true
	st.replaces = replaces
}

// DeployGainedFields makes the step a deployment if the schema has gained a field that was dropped from the manifest
// before, or if schemaChanges says that it may be about to. That part of the manifest has yet to be applied.
func (st *Step) DeployGainedFields(schemaChanges bool) {
	if st.err != nil || st.plan == nil {
		return
	}
	isGained := func(path string) bool { return !slices.Contains(st.plan.Memory.Dropped, path) }
	if slices.ContainsFunc(st.record().Admission.Dropped, isGained) || (st.DropsFields() && schemaChanges) {
		st.deployment = true
	}
}

// Await replaces the assessment with an estimate, until the prerequisite of this name is met.
// refusal is what the server says today, if nothing shows that it will change its mind.
func (st *Step) Await(ctx context.Context, prerequisite string, refusal error) {
	if st.seen != nil && st.ref.Name != "" {
		// An object that the server refuses even to show is estimated as new.
		if st.err = st.Reread(ctx); st.err != nil && refusal == nil {
			return
		}
	} else {
		st.seen = nil
		st.ref = cluster.Ref{Resource: cluster.Resource{GVK: st.manifest.GVK()}, Namespace: st.manifest.Namespace, Name: st.manifest.Name}
	}
	st.plan, st.err = st.snap.Planner.Estimate(st.request())
	st.awaits = prerequisite
	st.refusal = refusal
	st.screening = decide.Screening{Reach: decide.Open}
	st.object = nil
}

// CheckSchema finds the faults of an estimate that the kind's schema shows.
func (st *Step) CheckSchema(ctx context.Context) {
	if st.err != nil {
		return
	}
	if st.err = st.snap.Planner.CheckSchema(ctx, st.plan); st.err != nil {
		st.plan = nil
		st.awaits = ""
	}
}

// IsInvalid reports whether the step's error is the manifest's own fault, and has nothing to do with the live object.
func (st *Step) IsInvalid(ctx context.Context) bool {
	return st.Reread(ctx) == nil && st.snap.Planner.IsInvalid(ctx, st.request(), st.err)
}

// Refuse fails the assessment.
func (st *Step) Refuse(err error) { st.err = err }

// Place corrects the identity of an object whose kind was not served when the snapshot was made,
// so that it was not known whether the object has a namespace.
func (st *Step) Place() {
	resource, err := st.set.Cluster.Resource(st.manifest.GVK())
	if err != nil || resource.Namespaced == (st.manifest.Namespace != "") {
		return
	}
	namespace := ""
	if resource.Namespaced {
		namespace = st.set.Settings.Namespace
	}
	st.manifest = st.manifest.InNamespace(namespace)
	st.state = st.set.stateOf(st.manifest.ID)
	st.writes = st.state.writes.Load()
	st.read = false
	st.applyRules()
}

// Resolve decides about the assessed object, and acts. With a reason in withheld, it makes no deployment.
func (st *Step) Resolve(ctx context.Context, withheld string) {
	st.whileLocked(func() Again { return st.resolve(ctx, withheld) })
}

// Start plans the object afresh and writes it, with nothing in between.
func (st *Step) Start(ctx context.Context) {
	st.whileLocked(func() Again {
		st.full = true
		st.Assess(ctx)
		return st.resolve(ctx, "")
	})
}

func (st *Step) whileLocked(work func() Again) {
	st.state.Lock()
	defer st.state.Unlock()
	st.locked = true
	again := work()
	st.locked, st.justPlanned = false, false
	st.plan = nil
	if !st.Entry().IsWorthListing() {
		spareEntries.Put(st.entry)
		st.entry = nil // A pass keeps all its steps until it ends.
	}
	if st.set.Daemon != nil { // What has failed is for the next pass, which backs off by itself.
		st.set.Daemon.LookAgain(st.manifest.ID, again.At)
	}
}

// Withhold ends the step without acting on the object, not even on its pause.
func (st *Step) Withhold(reason string) {
	st.describe()
	facts := decide.Facts{Screening: st.screening, Deployment: st.deployment, Err: st.err}
	if st.Changes() {
		facts.Difference = decide.InValues
	}
	switch outcome := decide.Withhold(facts, reason); outcome.Do {
	case decide.Skip:
		st.conclude(report.Skipped, outcome.Reason)
	case decide.Fail:
		st.conclude(report.Failed, outcome.Err.Error())
	default:
		st.conclude(report.Unchanged, "")
	}
}

// Rest ends the step of a hook or a Job that this pass has not started, and drops any plan for that.
func (st *Step) Rest(reason string) {
	warnings := st.Entry().Warnings
	st.deployment = false
	st.plan, st.err, st.refusal = nil, nil, nil
	st.describe()
	st.entry.Warnings = append(st.entry.Warnings, warnings...)
	st.conclude(report.Unchanged, reason)
}

// IsRefusedByCluster reports whether the step's error is about the cluster's state, and is no fault of the manifest.
func (st *Step) IsRefusedByCluster() bool {
	if errors.Is(st.err, cluster.ErrUnknownKind) {
		return !object.IsBuiltIn(st.manifest.Group)
	}
	return errors.Is(st.err, cluster.ErrUnavailable) || apierror.Of(st.err).Circumstantial
}

// ChangesLabel reports whether the plan changes a label that matters.
func (st *Step) ChangesLabel(matters func(label string) bool) bool {
	return slices.ContainsFunc(st.plan.Changes, func(change apply.Change) bool {
		path := change.Path
		return len(path) == 3 && field.HasPrefix(path, field.Named("metadata", "labels")) && matters(*path[2].FieldName)
	})
}
