package prune

import (
	"context"
	"slices"
	"sync"

	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/engine"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Check refuses a revision for what it would prune, before any of it is written. The set has size objects.
func (p *Pruning) Check(ctx context.Context, size int) error {
	if err := decide.Vanished(p.Stale, p.Snap.Damage); err != nil || !p.Set.Settings.Prune {
		return err
	}
	if p.judge(p.Stale, size) == nil {
		return nil
	}
	// Only now is it worth a request each to leave out those that are gone, protected or another's.
	return p.judge(p.wouldDelete(ctx), size)
}

func (p *Pruning) judge(going []inventory.Record, size int) error {
	departure := decide.Departure{
		Size: size, Revision: p.Snap.Revision, Origin: p.Snap.Origin, Stored: p.Set.Inventory.Revisions(), Limit: p.Set.Settings.MaxPrune,
	}
	var unexplained []object.ID
	for _, record := range going {
		departure.Going = append(departure.Going, record.ID)
		if decide.IsUnexplained(record, p.Snap.Inputs) {
			unexplained = append(unexplained, record.ID)
		}
	}
	if len(unexplained) > 0 {
		return decide.Unexplained(unexplained)
	}
	return decide.CheckLimit(departure)
}

// wouldDelete returns the objects that pruning would delete, now or later. One that cannot be read counts.
func (p *Pruning) wouldDelete(ctx context.Context) []inventory.Record {
	var mu sync.Mutex
	var going []inventory.Record
	engine.Each(p.Set, "planning", p.Stale, func(record inventory.Record) {
		u, _, err := p.Set.Cluster.Find(ctx, record.ID)
		if err != nil || decide.IsDoomed(p.facts(record, u)) {
			mu.Lock()
			defer mu.Unlock()
			going = append(going, record)
		}
	})
	slices.SortFunc(going, func(a, b inventory.Record) int { return object.Compare(a.ID, b.ID) })
	return going
}
