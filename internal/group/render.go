package group

import (
	"context"

	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/owner"
)

// Render renders the sets, and deploys none. It calls take for each, one at a time. A chart is left out unless wanted accepts
// its name, and so is a set from another source that this process does not deploy.
func (g *Group) Render(ctx context.Context, wanted func(name string) bool, take func(Rendered)) error {
	life, stop := context.WithCancel(ctx)
	defer stop()
	g.life = life
	if err := g.prepare(ctx); err != nil {
		return err
	}
	if err := g.refresh(ctx, nil); err != nil {
		return err
	}
	for _, e := range list.Where(g.view.entries, func(e *entry) bool { return e.listed.Fault == nil }) {
		made := Rendered{Name: e.name, IsPicked: e.member != nil, HasOwnSource: e.From != nil}
		if made.HasOwnSource && (!made.IsPicked || !wanted(e.name)) {
			continue
		}
		r, err := g.newReader(ctx, e.slot, true)
		if err != nil {
			return err
		}
		if made.Offer, _, err = r.fetch(ctx, g.Timeout); err != nil {
			made.Offer.Fault = err
		}
		if _, origin := r.source.Fetched(); origin.Chart == "" || (made.IsPicked && wanted(e.name)) {
			made.Source, made.Offer = r.source, r.Render(ctx, made.Offer)
			take(made)
		}
	}
	return ctx.Err()
}

// Rendered is one set as Render has found it.
type Rendered struct {
	Name                   string
	IsPicked, HasOwnSource bool
	Source                 *desired.Source
	Offer                  owner.Offer
}
