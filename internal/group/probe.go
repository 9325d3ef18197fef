package group

import (
	"context"
	"sync"
	"time"

	"github.com/trueup-gitops/trueup/internal/owner"
	"github.com/trueup-gitops/trueup/internal/pace"
)

// This file renders a set for the sake of others, when its own pass has yet to, or is another process's.

// failureLife is how long the failure of a probe is believed, as it may be the cluster's.
const failureLife = 30 * time.Second

// knownOutlook returns nil if the set has to be probed.
func (g *Group) knownOutlook(s *slot) *outlook {
	g.mu.Lock()
	defer g.mu.Unlock()
	if m := s.member; m != nil && g.isFresh(m.outlook, s) && m.outlook.rendered {
		s.probed = nil
		return m.outlook
	}
	if g.isFresh(s.probed, s) && (s.probed.fault == nil || time.Since(s.probed.made) < failureLife) {
		return s.probed
	}
	return nil
}

// outlookOf returns what a set wants now, whichever process deploys it. If ctx ends first, the outlook has that fault.
func (g *Group) outlookOf(ctx context.Context, e *entry) *outlook {
	if e.listed.Fault != nil {
		return &outlook{entry: e.digest, fault: e.listed.Fault}
	}
	for {
		if known := g.knownOutlook(e.slot); known != nil {
			return known
		}
		p, isNew := g.startProbe(e.slot)
		select {
		case <-ctx.Done():
			return &outlook{fault: ctx.Err()}
		case <-p.ended:
		}
		if isNew { // One that was under way may be of an earlier commit.
			return p.seen
		}
	}
}

// probing is a probe that is under way.
type probing struct {
	// ended is closed once seen is set.
	ended chan struct{}
	seen  *outlook
}

// parallelProbes leaves most of the machine to the sets that deploy.
const parallelProbes = 8

// startProbe returns the set's probe if one is under way. A probe outlasts whoever started it, and wakes those that wait for the set.
func (g *Group) startProbe(s *slot) (p *probing, isNew bool) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if s.probing != nil {
		return s.probing, false
	}
	p = &probing{ended: make(chan struct{})}
	s.probing = p
	g.background.Go(func() {
		defer close(p.ended)
		g.probeTurns <- struct{}{}
		ctx, cancel := context.WithTimeout(g.life, s.Settings.Timeout)
		defer cancel()
		p.seen = g.probe(ctx, s)
		p.seen.made = time.Now()
		<-g.probeTurns
		g.mu.Lock()
		defer g.mu.Unlock()
		s.probing, s.probed = nil, p.seen
		g.wakeWaitersOf(probeOf(s.name))
	})
	return p, true
}

// probeOf is what a set awaits in place of a name, to be woken once the probe of that set has ended.
func probeOf(name string) string { return "probe/" + name }

// probe renders a set as its own pass would, and writes nothing.
func (g *Group) probe(ctx context.Context, s *slot) (seen *outlook) {
	seen = &outlook{}
	crash := pace.Catch(func() {
		r, err := g.newReader(ctx, s, true)
		var offer owner.Offer
		if err == nil {
			offer, seen, err = r.fetch(ctx, firstFetchTime)
		}
		if err == nil && offer.Fault == nil {
			offer, seen.renames = r.renderAsRenamed(ctx, offer)
		}
		seen.take(offer, err)
	})
	if crash != nil {
		seen.take(owner.Offer{}, crash)
	}
	return seen
}

// survey returns the outlook of each entry of a view. It gives up on those that take long, so that a set that hangs does not
// keep s from deploying, and has s woken for them.
func (s *sibling) survey(ctx context.Context, v *view) []*outlook {
	g := s.group
	patience := firstFetchTime
	if !g.isDaemon() {
		patience = s.slot.Settings.Timeout / 2 // There is no later pass.
	}
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	outlooks := make([]*outlook, len(v.entries))
	var waits sync.WaitGroup
	for i, e := range v.entries {
		if outlooks[i] = g.knownOutlook(e.slot); outlooks[i] == nil {
			waits.Go(func() { outlooks[i] = g.outlookOf(ctx, e) })
		}
	}
	waits.Wait()
	g.mu.Lock()
	defer g.mu.Unlock()
	for i, e := range v.entries {
		switch {
		case outlooks[i].rendered || e.listed.Fault != nil:
		case e.probing == nil:
			s.requestPass()
		default:
			g.await(s, probeOf(e.name))
		}
	}
	return outlooks
}
