package apply

import (
	"context"
	"fmt"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cascade"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/inventory"
)

// Result is what carrying out a plan did. Writes, TookOver and Deleted hold after an error too.
type Result struct {
	Object   *unstructured.Unstructured
	Memory   inventory.Admission
	Writes   int
	TookOver bool
	Deleted  bool
}

// Execute carries the plan out. It fails with ErrStale if the object changed since it was read.
func (p *Planner) Execute(ctx context.Context, plan *Plan) (Result, error) {
	var result Result
	var err error
	payload := &unstructured.Unstructured{Object: plan.payload.Thaw()}
	if plan.Action == Create { // By now the set's other objects have shown which manager it has.
		plan.Manager = p.actingFor(nil).Rules.Self
	}
	meant := plan.meant
	switch {
	case plan.Action == Create:
		meant = onlyIfAbsent
	case plan.Action == Recreate:
		result.Writes++
		if err := p.makeWay(ctx, plan, &result); err != nil {
			return result, plan.explain(err)
		}
		meant = onlyIfAbsent
	case plan.patch != nil:
		return p.executePatch(ctx, plan)
	case plan.TakesOver():
		if result, err = p.HandOver(ctx, plan); err != nil {
			return result, err
		}
		meant = preconditionOf(result.Object)
	}
	result.Writes++
	if result.Object, err = p.write(ctx, plan, payload, meant); err != nil {
		return result, plan.explain(err)
	}
	result.Memory, err = p.remember(ctx, plan, result.Object)
	return result, err
}

// makeWay deletes an object that is to be recreated.
func (p *Planner) makeWay(ctx context.Context, plan *Plan, result *Result) error {
	meant := plan.meant
	err := p.despiteStatus(ctx, plan.ref, &meant, func() error {
		permit := plan.permit
		permit.ResourceVersion = meant.version
		return cascade.Delete(ctx, p.Cluster, plan.ref, permit, false)
	})
	if err != nil {
		return err
	}
	result.Deleted = true
	return p.awaitGone(ctx, plan)
}

// executePatch writes the values in one patch. The server takes that for an update, so an ordinary plan follows,
// which changes only who owns them.
func (p *Planner) executePatch(ctx context.Context, plan *Plan) (Result, error) {
	meant := plan.meant
	patched, err := p.replace(ctx, plan, &meant, plan.patch, false)
	if err != nil {
		return Result{Writes: 1}, plan.explain(err)
	}
	request := plan.request
	request.Live = patched
	request.State = preconditionOf(patched).state
	rest, err := p.Plan(ctx, request)
	if err != nil || rest.Action == None || rest.patch != nil {
		return Result{Object: patched, Writes: 1}, err
	}
	result, err := p.Execute(ctx, rest)
	result.Writes++
	return result, err
}

// HandOver does only the plan's takeover: it changes who owns fields, and no value.
func (p *Planner) HandOver(ctx context.Context, plan *Plan) (Result, error) {
	entries, err := plan.handover.Entries()
	if err != nil {
		return Result{}, err
	}
	var patched *unstructured.Unstructured
	meant := plan.meant
	err = p.despiteStatus(ctx, plan.ref, &meant, func() (err error) {
		patched, err = p.Cluster.PatchMetadata(ctx, plan.ref, meant.version, map[string]any{"managedFields": entries}, plan.Manager)
		return err
	})
	if err != nil {
		return Result{Writes: 1}, plan.explain(err)
	}
	return Result{Object: patched, Writes: 1, TookOver: true}, nil
}

// awaitGone returns once the name of the deleted object is free.
func (p *Planner) awaitGone(ctx context.Context, plan *Plan) error {
	var finalizers []string
	for {
		found, err := p.Cluster.GetMetadata(ctx, plan.ref)
		switch {
		case ctx.Err() != nil && finalizers != nil:
			return fmt.Errorf("%w %v", ErrLingering, finalizers)
		case err != nil || found == nil:
			return err
		case found.GetUID() != plan.meant.uid:
			return ErrStale
		}
		finalizers = append([]string{}, found.GetFinalizers()...)
		_ = cluster.Sleep(ctx, 200*time.Millisecond) // The next request fails if the time is up.
	}
}
