package pass

import (
	"context"
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/engine"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/report"
)

const (
	// cacheLag is how long the server's caches may take to learn of a new schema, policy or role, or an operator to act.
	cacheLag   = 5 * time.Second
	retryDelay = 200 * time.Millisecond
	// establishTimeout is how long a new CRD may take to be served.
	establishTimeout = 30 * time.Second
)

// assess plans objects. Namespaces and CRDs go first, as they tell which of the others cannot be validated yet.
func (p *pass) assess(ctx context.Context, items []*item) {
	isDefinition := func(it *item) bool { return it.stage == object.StageDefinitions }
	p.assessEach(ctx, list.Where(items, isDefinition))
	p.discoverDefined(ctx, items)
	engine.EachObject(p.set, "planning", list.Where(items, func(it *item) bool { return !isDefinition(it) }), func(it *item) {
		home := p.missingHome(it)
		if home == nil || it.IsUnwanted() {
			it.Assess(ctx)
			return
		}
		it.await(ctx, writingOf(home))
		if home.id.GroupKind() == object.Namespace {
			it.CheckSchema(ctx)
		}
	})
	if p.deploys {
		for _, it := range items {
			it.DeployGainedFields(p.changingDefinition(it) != nil)
		}
	}
}

// discoverDefined asks the server again for the kinds whose CRDs are in place. Another run may have created one since
// this one last asked.
func (p *pass) discoverDefined(ctx context.Context, items []*item) {
	unserved := list.Where(items, func(it *item) bool {
		if it.IsServed() || !p.snap.Defines(it.Manifest()) {
			return false
		}
		crd := p.definitionOf(it)
		return crd != nil && crd.Seen() != nil && crd.Err() == nil && !crd.Seen().Deleting && crd.Planned() != apply.Update
	})
	for deadline := time.Now().Add(cacheLag); len(unserved) > 0 && p.set.Cluster.Discover(ctx) == nil; {
		unserved = list.Where(unserved, func(it *item) bool { return !it.IsServed() })
		if len(unserved) > 0 && (time.Now().After(deadline) || cluster.Sleep(ctx, retryDelay) != nil) {
			return // Each of them fails by itself.
		}
	}
}

func (p *pass) assessEach(ctx context.Context, items []*item) {
	engine.EachObject(p.set, "planning", items, func(it *item) { it.Assess(ctx) })
}

func (p *pass) assessRuns(ctx context.Context, items []*item) {
	p.makeReruns(items)
	p.assessEach(ctx, items)
}

func (p *pass) makeReruns(items []*item) {
	for _, it := range items {
		it.Rerun(p.board.Task(it.id).Replaces)
	}
}

// missingHome returns the item that is yet to create the object's Namespace or CRD.
func (p *pass) missingHome(it *item) *item {
	// A kind or version that nothing defines is an error that can be foreseen.
	if !p.set.Deploys() || (!it.IsServed() && !p.snap.Defines(it.Manifest())) {
		return nil
	}
	for _, id := range p.snap.HomesOf(it.Manifest()) {
		if home := p.byID[id]; home != nil && p.isPending(home) && home.Planned() == apply.Create {
			return home
		}
	}
	return nil
}

// definitionOf returns the item of the object's CRD, if that is in the source.
func (p *pass) definitionOf(it *item) *item { return p.byID[p.snap.Defined[it.id.GroupKind()].CRD] }

// changingDefinition returns the item that is yet to change the object's CRD.
func (p *pass) changingDefinition(it *item) *item {
	if crd := p.definitionOf(it); crd != nil && p.isPending(crd) && crd.Changes() && crd.IsDeployment() {
		return crd
	}
	return nil
}

// validate plans the objects whose prerequisites have been written, and gives the server a moment to learn of those.
func (p *pass) validate(ctx context.Context, items []*item) {
	lagging := list.Where(items, func(it *item) bool { return it.prerequisite.mayLag() })
	p.reassess(ctx, items)
	for deadline := time.Now().Add(cacheLag); ; p.reassess(ctx, lagging) {
		lagging = list.Where(lagging, func(it *item) bool { return it.Err() != nil || it.DropsFields() })
		if len(lagging) == 0 || time.Now().After(deadline) || cluster.Sleep(ctx, retryDelay) != nil {
			break
		}
	}
	p.findPrerequisites(ctx, items)
}

// mayLag reports whether the server may yet have to learn of the prerequisite.
func (p prerequisite) mayLag() bool {
	if p.item == nil {
		return true
	}
	action := p.item.Action()
	isNewNamespace := p.item.id.GroupKind() == object.Namespace && action == report.Created
	// It was planned to change, so if it is unchanged, another run has only just written it.
	return (action.Applies() || action == report.Unchanged) && !isNewNamespace
}

// retry is --partial. It plans the refused objects until the server accepts one, and the others then wait for the next
// retry. If it accepts none for a few seconds, they all keep their errors.
func (p *pass) retry(ctx context.Context, items []*item) {
	for deadline := time.Now().Add(cacheLag); ; {
		p.reassess(ctx, items)
		refused := list.Where(items, (*item).IsRefusedByCluster)
		if len(refused) < len(items) {
			for _, it := range refused {
				it.await(ctx, restOfRevision(it))
			}
			return
		}
		if time.Now().After(deadline) || cluster.Sleep(ctx, retryDelay) != nil {
			for _, it := range refused {
				it.Explain(p.explainRefusal(ctx, it))
			}
			return
		}
	}
}

// reassess plans these objects anew, in a cluster that may serve more kinds by now.
func (p *pass) reassess(ctx context.Context, items []*item) {
	if slices.ContainsFunc(items, func(it *item) bool { return !it.IsServed() }) {
		_ = p.set.Cluster.Discover(ctx) // Each object of a kind that is not served fails by itself.
	}
	for _, it := range items {
		it.Place()
		if placed := it.Manifest().ID; placed != it.id {
			p.byID[placed] = it
			p.stale = list.Where(p.stale, func(record inventory.Record) bool { return record.ID != placed })
		}
	}
	p.assessEach(ctx, items)
}

// awaitDefinitions returns once the server serves the kinds of the CRDs that were written among these items.
func (p *pass) awaitDefinitions(ctx context.Context, items []*item) error {
	written := map[object.ID]bool{}
	for _, it := range items {
		if it.id.GroupKind() == object.CRD && it.Action().Applies() {
			written[it.id] = true
		}
	}
	if len(written) == 0 || p.set.Settings.DryRun {
		return nil
	}
	client := p.set.Cluster
	needed := list.Where(p.snap.Manifests, func(m *object.Manifest) bool { return written[p.snap.Defined[m.GroupKind()].CRD] })
	for deadline := time.Now().Add(establishTimeout); len(needed) > 0 && time.Now().Before(deadline); {
		if err := client.Discover(ctx); err != nil {
			return err
		}
		if client.ServesAll(list.Where(needed, p.snap.Defines)) || cluster.Sleep(ctx, 50*time.Millisecond) != nil {
			break
		}
	}
	return nil // Each object of a kind that is not served fails by itself.
}
