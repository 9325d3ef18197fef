package proposal

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/flux"
	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/object"
)

// dependenciesOf returns the objects that a Kustomization or HelmRelease waits for.
func dependenciesOf(ctx context.Context, read gotk.Reader, id object.ID) (needed []object.ID) {
	u, _, _ := read(ctx, id) // The set has reported any error already.
	if u == nil {
		return nil
	}
	dependencies, _, _ := unstructured.NestedSlice(u.Object, "spec", "dependsOn")
	for _, dependency := range dependencies {
		fields, _ := dependency.(map[string]any)
		named := &unstructured.Unstructured{Object: fields}
		namespace := cmp.Or(object.StringAt(named, "namespace"), id.Namespace)
		needed = append(needed, object.ID{Group: id.Group, Kind: id.Kind, Namespace: namespace, Name: object.StringAt(named, "name")})
	}
	return needed
}

// findObstacles says of each set what keeps Flux from starting on it.
func (p *preview) findObstacles(ctx context.Context, sets []*Set) {
	found := map[*Set]bool{}
	var find func(set *Set, waiting []*Set)
	find = func(set *Set, waiting []*Set) {
		if found[set] {
			return
		}
		found[set] = true
		set.obstacle, set.isStuck = p.ownObstacle(ctx, set)
		for _, id := range dependenciesOf(ctx, p.after, set.id) {
			needed := p.sets[id]
			if needed == nil || set.obstacle != "" {
				continue
			}
			if needed == set || slices.Contains(waiting, needed) {
				set.obstacle, set.isStuck = fmt.Sprintf("it depends on %s, which in turn depends on it", id), true
				continue
			}
			find(needed, append(slices.Clip(waiting), set))
			if p.staysBehind(ctx, needed, set) {
				set.obstacle, set.isStuck = fmt.Sprintf("it depends on %s, which is suspended and stays at the former revision", id), true
			}
			// A HelmRelease goes by its dependency's last result, which may still be the old one.
			if needed.fails() && (set.id.GroupKind() == object.Kustomization || p.isNew(id)) {
				set.obstacle, set.isStuck = fmt.Sprintf("it depends on %s, which fails", id), true
			}
		}
	}
	for _, set := range sets {
		find(set, nil)
	}
}

// staysBehind reports whether a Kustomization waits in vain for one that it needs to reach their source's new revision.
func (p *preview) staysBehind(ctx context.Context, needed, waiting *Set) bool {
	before, _, _ := p.before(ctx, needed.id)
	after, _, _ := p.after(ctx, needed.id)
	sharesSource := needed.id.GroupKind() == object.Kustomization && needed.source == waiting.source
	return sharesSource && isSuspended(before) && isSuspended(after) && p.folders.isNew(ctx, needed.source)
}

func isSuspended(u *unstructured.Unstructured) bool {
	return u != nil && object.BoolAt(u, "spec", "suspend")
}

func (p *preview) isNew(id object.ID) bool { return p.defined[id] != nil && p.defined[id].Live == nil }

func (p *preview) ownObstacle(ctx context.Context, set *Set) (obstacle string, lasts bool) {
	// What is withheld and new is followed all the same, so that one preview shows all errors.
	if o := p.defined[set.id]; p.isNew(set.id) && (o.Withheld != "" || o.Err != nil) {
		return set.id.String() + " is not created", false
	}
	for _, id := range dependenciesOf(ctx, p.after, set.id) {
		if u, _, err := p.after(ctx, id); u == nil && err == nil {
			return fmt.Sprintf("it depends on %s, which will not exist", id), true
		}
	}
	before, _, _ := p.before(ctx, set.source)
	after, _, _ := p.after(ctx, set.source)
	if isSuspended(before) && isSuspended(after) && p.folders.isProposed(ctx, set.source) {
		return fmt.Sprintf("%s is suspended, so Flux does not see the merge until it is resumed", set.source), false
	}
	return "", false
}

// runsAfter reports whether Flux is sure to have applied all of earlier before it prunes or builds later.
func (p *preview) runsAfter(ctx context.Context, later, earlier *Set, passed map[*Set]bool) bool {
	if passed[later] || later.id.GroupKind() != object.Kustomization {
		return false
	}
	passed[later] = true
	var before []*Set
	dependencies := dependenciesOf(ctx, p.before, later.id) // It may begin its run before its own spec has changed.
	if p.isNew(later.id) {
		dependencies = dependenciesOf(ctx, p.after, later.id)
		before = append(before, p.defined[later.id].set)
	}
	for _, id := range dependencies {
		// Only for one source does Flux wait until the dependency has the same revision.
		if needed := p.sets[id]; needed != nil && needed.source == later.source {
			before = append(before, needed)
		}
	}
	return slices.ContainsFunc(before, func(set *Set) bool { return set == earlier || p.runsAfter(ctx, set, earlier, passed) })
}

// checkFormerSpec doubts a Kustomization whose spec and files change together, if the former spec would prune anything
// from the new files. Flux may run it in that state, before its parent has given it the new spec.
func (p *preview) checkFormerSpec(ctx context.Context, set *Set) {
	defined := p.defined[set.id]
	if set.id.GroupKind() != object.Kustomization || defined == nil || defined.Deleted() || p.runsAfter(ctx, set, defined.set, map[*Set]bool{}) {
		return
	}
	before, _, err := p.before(ctx, set.id)
	was, _ := parsed(before, err, flux.Parse) // The set has reported any error.
	if was == nil || !was.Spec.Prune || was.Spec.Suspend || !p.changes(ctx, set.id) || !p.folders.isNew(ctx, was.SourceID()) {
		return
	}
	var lost []string
	for _, id := range p.droppedUnder(ctx, was) {
		live, _ := p.live.get(ctx, id, "")
		if o := p.defined[id]; live != nil && was.WhyKept(live) == "" && (o == nil || !o.Deleted()) {
			lost = append(lost, id.String())
		}
	}
	if len(lost) > 0 {
		set.doubt("Flux may run the new revision with the former spec first, which deletes " + object.Few(lost) +
			"; change the spec in an earlier commit than the files")
	}
}

// droppedUnder returns the objects that a spec has applied, and does not build from the new revision. A build that
// fails drops none.
func (p *preview) droppedUnder(ctx context.Context, was *flux.Kustomization) []object.ID {
	var in flux.Inputs
	_ = in.ReadKeys(ctx, was, p.before, p.Keys) // What stays encrypted still has a name.
	from, err := p.folders.of(ctx, was.SourceID(), true)
	if err != nil || from.lacks != "" || in.ReadVariables(ctx, was, p.before, nil) != nil {
		return nil
	}
	from.Lock()
	defer from.Unlock()
	built, err := was.Propose(ctx, from.dir, in)
	if err != nil {
		return nil
	}
	manifests := byAnyID(built.Manifests)
	return slices.DeleteFunc(was.Inventory(), func(id object.ID) bool {
		return manifests[id] != nil || slices.ContainsFunc(built.Manifests, func(m *object.Manifest) bool { return m.IsOpaque() && object.Succeeds(m.ID, id) })
	})
}

// followMoves works out what becomes of each object that one set deletes and another applies. A Kustomization spares
// an object that another has given its labels by then. Helm spares none.
func (p *preview) followMoves(ctx context.Context, sets []*Set) {
	applied := map[object.ID]*Object{}
	for _, set := range sets {
		for _, o := range set.Objects {
			if o.Manifest != nil && o.Hook == "" {
				applied[o.ID] = o
			}
		}
	}
	for _, giver := range sets {
		for _, given := range giver.Objects {
			taken := applied[given.ID]
			if !given.pruned || taken == nil || taken.set == giver {
				continue
			}
			takesIt := taken.Plan != nil && taken.Withheld == "" && taken.set.id.GroupKind() == object.Kustomization
			if takesIt && p.runsAfter(ctx, giver, taken.set, map[*Set]bool{}) {
				given.handedOver = true
				given.Move = fmt.Sprintf("it moves to %s, which applies it first", taken.set.Name)
				continue
			}
			given.Move = fmt.Sprintf("it moves to %s, and is deleted if this set runs first; protect it from pruning in an earlier commit", taken.set.Name)
			if given.Withheld == "" {
				taken.lost = true
				taken.Move = fmt.Sprintf("it moves here from %s, which may delete it first", giver.Name)
			}
		}
	}
}
