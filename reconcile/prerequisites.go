package reconcile

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/internal/apierror"
	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/rollout"
)

const (
	// The server's caches take a moment to learn of a new schema, policy or role, and an operator to act.
	settleTime  = 5 * time.Second
	settleDelay = 200 * time.Millisecond
	// establishTimeout is how long a new CRD may take to be served.
	establishTimeout = 30 * time.Second
)

// prerequisite is what must happen before the server can validate an object.
type prerequisite struct {
	name string
	// step is nil if that is no one object, but an earlier wave or the rest of the revision.
	step *step
	// refusal is what the server says today, if nothing shows that it will change its mind.
	refusal error
	// last is set under --partial: the object is tried again when all else is written.
	last bool
}

func writingOf(st *step) *prerequisite { return &prerequisite{name: st.manifest.String(), step: st} }

// lags reports whether the server may yet have to learn of the prerequisite.
func (p *prerequisite) lags() bool {
	if p.step == nil {
		return true
	}
	isNewNamespace := p.step.manifest.GroupKind() == object.Namespace && p.step.entry.Action == Created
	return p.step.entry.Action.applies() && !isNewNamespace
}

func (st *step) isAwaiting() bool {
	return st.awaits != nil && (st.awaits.last || (st.awaits.step != nil && st.awaits.step.pending()))
}

func (st *step) isServed() bool {
	_, err := st.set.engine.cluster.Resource(st.manifest.GVK())
	return err == nil
}

// missingHome returns the step that is yet to create the object's Namespace or CRD.
func (p *pass) missingHome(st *step) *step {
	// A kind or version that nothing defines is an error that can be foreseen.
	if !st.isServed() && !p.snap.Defines(st.manifest) {
		return nil
	}
	for _, id := range []object.ID{p.snap.Defined[st.manifest.GroupKind()].CRD, {Kind: object.Namespace.Kind, Name: st.manifest.Namespace}} {
		if home := p.byID[id]; home != nil && home.pending() && home.changes() && home.plan.Action == apply.Create && p.set.deploys() {
			return home
		}
	}
	return nil
}

// await replaces the assessment with an estimate, until the prerequisite is met.
func (st *step) await(ctx context.Context, prerequisite *prerequisite) {
	if st.seen != nil && st.ref.Name != "" {
		// What cannot be read now is estimated as new.
		if st.err = st.reread(ctx); st.err != nil && prerequisite.refusal == nil {
			return
		}
	} else {
		st.seen = nil
		st.ref = cluster.Ref{Resource: cluster.Resource{GVK: st.manifest.GVK()}, Namespace: st.manifest.Namespace, Name: st.manifest.Name}
	}
	st.plan, st.err = st.snap.Planner.Estimate(st.request())
	st.awaits = prerequisite
	st.screening = decide.Screening{Reach: decide.Open}
	st.object = nil
}

// awaitHome is await for an object whose Namespace or CRD is yet to be created.
func (st *step) awaitHome(ctx context.Context, home *step) {
	st.await(ctx, writingOf(home))
	if st.err == nil && home.manifest.GroupKind() == object.Namespace {
		if st.err = st.snap.Planner.CheckSchema(ctx, st.plan); st.err != nil {
			st.plan = nil
			st.awaits = nil
		}
	}
}

// deferFailures lets those failed steps wait whose refusal may end, and explains the others.
func (p *pass) deferFailures(ctx context.Context, steps []*step) {
	failed := where(steps, func(st *step) bool { return st.err != nil || (st.dropsFields() && p.changingDefinition(st) != nil) })
	if len(failed) == 0 || !p.set.deploys() {
		return
	}
	cures := p.newCures()
	for _, st := range failed {
		if prerequisite := cures.prerequisiteOf(ctx, st); prerequisite != nil {
			st.await(ctx, prerequisite)
		} else {
			st.err = explained{st.err, p.explainRefusal(ctx, st)}
		}
	}
}

func (st *step) dropsFields() bool {
	return st.err == nil && st.plan != nil && len(st.plan.Memory.Dropped) > 0
}

// deployGainedFields makes a deployment of each object whose schema has gained a field that was dropped before, or
// may be about to. That part of its manifest has yet to be applied.
func (p *pass) deployGainedFields(steps []*step) {
	if p.progress.State != rollout.Validating {
		return
	}
	for _, st := range where(steps, func(st *step) bool { return st.err == nil && st.plan != nil }) {
		gained := slices.ContainsFunc(st.record().Admission.Dropped, func(path string) bool { return !slices.Contains(st.plan.Memory.Dropped, path) })
		st.deployment = st.deployment || gained || (st.dropsFields() && p.changingDefinition(st) != nil)
	}
}

// definitionOf returns the step of the object's CRD, if that is in the source.
func (p *pass) definitionOf(st *step) *step {
	return p.byID[p.snap.Defined[st.manifest.GroupKind()].CRD]
}

// changingDefinition returns the step that is yet to change the object's CRD.
func (p *pass) changingDefinition(st *step) *step {
	if crd := p.definitionOf(st); crd != nil && crd.pending() && crd.changes() && crd.deployment {
		return crd
	}
	return nil
}

// validateAwaiting assesses the deployments whose prerequisites are met. If the server refuses one, the other
// deployments stop there.
func (p *pass) validateAwaiting(ctx context.Context, steps []*step) {
	due := where(steps, func(st *step) bool { return st.pending() && st.deployment && st.awaits != nil && !st.isAwaiting() })
	if len(due) == 0 || p.set.settings.DryRun || p.progress.State != rollout.Writing {
		return
	}
	lagging := where(due, func(st *step) bool { return st.awaits.lags() })
	p.reassess(ctx, due)
	for deadline := time.Now().Add(settleTime); ; p.reassess(ctx, lagging) {
		lagging = where(lagging, func(st *step) bool { return st.err != nil || st.dropsFields() })
		if len(lagging) == 0 || time.Now().After(deadline) || cluster.Sleep(ctx, settleDelay) != nil {
			break
		}
	}
	p.deferFailures(ctx, due)
	if anyRefused(where(due, func(st *step) bool {
		return st.err != nil && !apierror.Is(st.err, apierror.Overloaded, apierror.WebhookDown)
	})) {
		p.progress = p.progress.Stop()
	}
}

// retryRefused is --partial. It writes each refused object that the server accepts now, while there is progress and
// for a few seconds after. The others fail.
func (p *pass) retryRefused(ctx context.Context, steps []*step) {
	refused := where(steps, func(st *step) bool { return st.pending() && st.awaits != nil && st.awaits.last })
	if p.set.settings.DryRun || p.progress.State != rollout.Writing {
		p.writeStage(ctx, refused)
		return
	}
	for deadline := time.Now().Add(settleTime); len(refused) > 0; refused = where(refused, (*step).pending) {
		p.reassess(ctx, refused)
		if accepted := where(refused, func(st *step) bool { return !st.isRefusedByCluster() }); len(accepted) > 0 {
			p.writeStage(ctx, accepted)
			deadline = time.Now().Add(settleTime)
		} else if time.Now().After(deadline) || cluster.Sleep(ctx, settleDelay) != nil {
			for _, st := range refused {
				st.err = explained{st.err, p.explainRefusal(ctx, st)}
			}
			p.writeStage(ctx, refused)
		}
	}
}

// reassess plans these steps anew, in a cluster that may serve more kinds by now.
func (p *pass) reassess(ctx context.Context, steps []*step) {
	if slices.ContainsFunc(steps, func(st *step) bool { return !st.isServed() }) {
		_ = p.set.engine.cluster.Discover(ctx) // Each object of a kind that is not served fails by itself.
	}
	for _, st := range steps {
		p.place(st)
	}
	p.set.engine.eachStep("planning", steps, func(st *step) { st.assess(ctx) })
}

// place corrects the identity of an object whose kind was not served when the snapshot was made, so that it was not
// known whether it has a namespace.
func (p *pass) place(st *step) {
	resource, err := p.set.engine.cluster.Resource(st.manifest.GVK())
	if err != nil || resource.Namespaced == (st.manifest.Namespace != "") {
		return
	}
	namespace := ""
	if resource.Namespaced {
		namespace = p.set.settings.Namespace
	}
	st.manifest = st.manifest.InNamespace(namespace)
	st.track = p.set.track(st.manifest.ID)
	st.writes = st.track.writes.Load()
	st.read = false
	st.applyRules()
	p.byID[st.manifest.ID] = st
	p.stale = where(p.stale, func(record inventory.Record) bool { return record.ID != st.manifest.ID })
}

// awaitDefinitions returns once the server serves the kinds of the CRDs that these steps wrote.
func (p *pass) awaitDefinitions(ctx context.Context, steps []*step) error {
	written := map[object.ID]bool{}
	for _, st := range steps {
		if st.manifest.GroupKind() == object.CRD && st.entry.Action.applies() {
			written[st.manifest.ID] = true
		}
	}
	if len(written) == 0 || p.set.settings.DryRun {
		return nil
	}
	needed := where(p.snap.Manifests, func(m *object.Manifest) bool { return written[p.snap.Defined[m.GroupKind()].CRD] })
	for deadline := time.Now().Add(establishTimeout); len(needed) > 0 && time.Now().Before(deadline); {
		if err := p.set.engine.cluster.Discover(ctx); err != nil {
			return err
		}
		if p.set.engine.cluster.ServesAll(where(needed, p.snap.Defines)) || cluster.Sleep(ctx, 50*time.Millisecond) != nil {
			break
		}
	}
	return nil // Each object of a kind that is not served fails by itself.
}

// checkNeeds refuses the deployments that would wait for an object that nothing is going to create.
func (p *pass) checkNeeds(ctx context.Context) {
	missing := map[object.ID]bool{}
	for _, st := range where(p.steps, func(st *step) bool { return st.pending() && st.hasWork() && st.err == nil }) {
		for _, need := range where(p.order.Needs[st.key], func(id object.ID) bool { return p.byID[id] == nil }) {
			if resource, err := p.set.engine.cluster.Resource(need.GroupKind().WithVersion("")); err == nil && resource.Namespaced != (need.Namespace != "") {
				st.err = fmt.Errorf("%s names %s; write group/namespaces/NAMESPACE/Kind/name for a kind that has a namespace, and else group/Kind/name", object.DependsOnKey, need)
				continue
			}
			if _, asked := missing[need]; !asked {
				found, _, err := p.set.engine.cluster.Find(ctx, need)
				missing[need] = found == nil && err == nil
			}
			if missing[need] && !p.set.settings.Partial && !p.isLater(st) {
				st.err = fmt.Errorf("it depends on %s, which is neither in the source nor in the cluster; correct %s, or if this revision brings it about, %s",
					need, object.DependsOnKey, waysOut)
			}
		}
	}
}
