package pass

import (
	"context"
	"fmt"

	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
)

// diagnose ends the planning of a revision. It finds which refusals the revision itself may end, and which dependencies
// nothing is going to meet.
func (p *pass) diagnose(ctx context.Context, items []*item) {
	p.findPrerequisites(ctx, items)
	p.checkNeeds(ctx, items)
	for _, it := range items {
		it.invalid = it.IsDeployment() && it.Err() != nil && it.IsPaused() && it.IsInvalid(ctx)
	}
}

// findPrerequisites lets those refused objects wait whose refusal may end, and explains the others.
func (p *pass) findPrerequisites(ctx context.Context, items []*item) {
	refused := list.Where(items, func(it *item) bool { return it.Err() != nil || (it.DropsFields() && p.changingDefinition(it) != nil) })
	if len(refused) == 0 || !p.set.Deploys() {
		return
	}
	search := &search{pass: p, policies: map[object.ID][]byte{}}
	search.coming = list.Where(p.pending(), func(it *item) bool { return it.Changes() && (!it.IsEstimate() || !it.prerequisite.last) })
	for _, it := range refused {
		if prerequisite, found := search.prerequisiteOf(ctx, it); found {
			it.await(ctx, prerequisite)
		} else {
			it.Explain(p.explainRefusal(ctx, it))
		}
	}
}

// checkNeeds refuses the deployments that would wait for an object that nothing is going to create.
func (p *pass) checkNeeds(ctx context.Context, items []*item) {
	client := p.set.Cluster
	missing := map[object.ID]bool{}
	for _, it := range list.Where(items, func(it *item) bool { return it.Err() == nil && p.board.Task(it.id).HasWork() }) {
		for _, need := range list.Where(p.revision.Order.Needs[it.id], func(id object.ID) bool { return p.byID[id] == nil }) {
			if resource, err := client.Resource(need.GroupKind().WithVersion("")); err == nil && resource.Namespaced != (need.Namespace != "") {
				it.Refuse(fmt.Errorf("%s names %s; write group/namespaces/NAMESPACE/Kind/name for a kind that has a namespace, "+
					"and else group/Kind/name", object.DependsOnKey, need))
				continue
			}
			if _, asked := missing[need]; !asked {
				found, _, err := client.Find(ctx, need)
				missing[need] = found == nil && err == nil
			}
			if missing[need] && p.after == "" && !p.set.Settings.Partial && !p.board.IsLater(it.id) {
				it.Refuse(fmt.Errorf("it depends on %s, which is neither in the source nor in the cluster; "+
					"correct %s, or if this revision brings it about, %s", need, object.DependsOnKey, waysOut))
			}
		}
	}
}

// checkHome fails if there is no namespace for the inventory, and will be none.
func (p *pass) checkHome(ctx context.Context) error {
	s := p.set
	if s.Inventory.Head() != nil || p.byID[s.Home()] != nil || len(p.items) == 0 || p.after != "" {
		return nil
	}
	if _, exists := s.Engine.Homes.Load(s.Home()); exists {
		return nil
	}
	// Whoever may not read the namespace finds out when the inventory is written.
	if ref, err := s.Cluster.Ref(s.Home(), ""); err == nil {
		if found, err := s.Cluster.GetMetadata(ctx, ref); err == nil && found == nil {
			return fmt.Errorf("the namespace %s, which is to hold the inventory, does not exist; "+
				"create it, add it to the source, pass --create-namespace, or change --namespace", ref.Name)
		} else if found != nil && s.Sibling != nil {
			s.Engine.Homes.Store(s.Home(), true)
		}
	}
	return nil
}
