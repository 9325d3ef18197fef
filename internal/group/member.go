package group

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/owner"
)

// member is a set of the file that this process deploys.
type member struct {
	*sibling
	// outlook is that of the revision that it last offered, and deployed the same if a pass has deployed that in full.
	outlook, deployed *outlook
	// heldBack is the same too, if a pass has found that a pin holds it back.
	heldBack *outlook
	// blockedBy is the set that its last offer waited for, or "". blockedSince is when it began to.
	blockedBy    string
	blockedSince time.Time
	// left is what the last pass found or put in force. It is nil during a pass.
	left *inventory.Identity
	// found is what the inventory had when the pass began, and offered what the pass is to deploy. Only its passes use them.
	found   inventory.Identity
	offered *desired.Snapshot
	// inForce is the last snapshot that was put in force, even under an earlier entry of the set. It may be nil.
	inForce *desired.Snapshot
	// overtakenAt is when the inventory was first seen to have something else, or zero.
	overtakenAt time.Time
	// renames is the key of the set whose inventory it has inherited, or "". Only its passes use it.
	renames string
}

var (
	_ owner.Set      = (*member)(nil)
	_ owner.Deployer = (*member)(nil)
	_ owner.Sibling  = (*member)(nil)
)

func (g *Group) newMember(ctx context.Context, s *slot) (*member, error) {
	base, err := g.newSibling(ctx, s)
	return &member{sibling: base}, err
}

// Current offers the newest revision once the sets that this one depends on are ready.
func (m *member) Current(ctx context.Context) (offer owner.Offer, err error) {
	g := m.group
	overtaken := owner.Offer{Idle: true, Waiting: "its source, as another run has deployed it"}
	if !m.mayGoOn() {
		return overtaken, nil
	}
	patience := firstFetchTime
	if !g.isDaemon() {
		patience = g.Timeout
	}
	offer, seen, err := m.fetch(ctx, patience)
	if !m.beginPass() { // The inventory may have been read just now.
		return overtaken, nil
	}
	blockedBy := ""
	defer func() { m.publish(seen, blockedBy) }()
	switch {
	case errors.Is(err, errChanged):
		return owner.Offer{Idle: true}, nil
	case errors.Is(offer.Fault, errFetching) && err == nil && g.isDaemon():
		seen.take(offer, nil)
		return owner.Offer{Idle: true, Waiting: "its source, which has yet to answer"}, nil
	case err != nil:
		seen.take(offer, err)
		return offer, err
	}
	if offer.Fault == nil && m.hasWork() {
		var why string
		if blockedBy, why, offer.Fault = g.firstUnmet(ctx, m); blockedBy != "" && m.slot.Settings.DryRun {
			offer.After = "the set " + blockedBy
			blockedBy = ""
		} else if blockedBy != "" {
			offer.Waiting = fmt.Sprintf("the set %s, %s", blockedBy, why)
		}
		if offer.Waiting != "" || offer.Fault != nil {
			return offer, nil
		}
	}
	if offer.Fault == nil {
		seen.renames, offer.Fault = m.inherit(ctx)
	}
	offer = m.Render(ctx, offer)
	if offer.Authorship == (object.Authorship{}) && m.hasNewEntry() { // A chart has no commit, but whoever has changed its entry has.
		offer.Authorship = m.entry.listedBy
	}
	if offer.Snapshot != nil {
		listed := *offer.Snapshot
		listed.Recipe.Set, listed.Recipe.Listing = m.slot.name, m.entry.listing
		listed.Authorship = offer.Authorship
		offer.Snapshot = &listed
	}
	m.offered = offer.Snapshot
	seen.take(offer, nil)
	if m.warning != "" {
		offer.Warnings = append(offer.Warnings, m.warning)
	}
	return offer, nil
}

// hasNewEntry reports whether the set's keys or values are others than those that it was last deployed with.
func (m *member) hasNewEntry() bool {
	m.group.mu.Lock()
	defer m.group.mu.Unlock()
	return m.group.onRecord(m.slot.key).Entry != m.entry.digest
}

// Revisit implements owner.Deployer. The entry and its values files may have changed since the revision was rendered.
func (m *member) Revisit(ctx context.Context, revision string) (*desired.Snapshot, error) {
	m.group.mu.Lock()
	kept := m.inForce
	m.group.mu.Unlock()
	if stored := m.Inventory().Revisions(); revision == stored.Revision && kept.IsInForce(stored) {
		return kept, nil
	}
	return m.Set.Revisit(ctx, revision)
}

// hasWork reports whether the inputs are others than those that were last deployed in full, and may be deployed now.
func (m *member) hasWork() bool {
	inputs, _ := m.source.Fetched()
	stored := m.Inventory().Revisions()
	if pin := m.Inventory().Pin().At(time.Now()); pin.Freeze.IsSet() || (pin.Rollback.IsSet() && inputs == pin.Rollback.From.Inputs) {
		return false
	}
	return inputs != stored.Inputs || m.Inventory().Delivery().Lags(stored)
}

func (m *member) publish(seen *outlook, blockedBy string) {
	g := m.group
	g.mu.Lock()
	defer g.mu.Unlock()
	isSame := m.outlook != nil && m.outlook.entry == seen.entry && m.outlook.files == seen.files
	if isSame && m.deployed == m.outlook {
		m.deployed = seen // A pass that only looks again does not hold the dependents up.
	}
	if isSame && m.heldBack == m.outlook {
		m.heldBack = seen
	}
	isNews := !isSame || (m.outlook.wants == nil) != (seen.wants == nil)
	if blockedBy != m.blockedBy {
		m.blockedSince = time.Now()
	}
	m.outlook, m.blockedBy = seen, blockedBy
	if isNews {
		g.wakeWaitersOf(m.slot.name)
	}
	if g.members[m.slot.key] == m && !g.isFresh(seen, m.slot) {
		m.requestPass()
	}
}

// NotePass implements owner.Sibling.
func (m *member) NotePass(outcome owner.Outcome) {
	m.change(func() {
		m.endPass()
		m.outcome = outcome
		m.deployed, m.heldBack = nil, nil
		if outcome.Deployed {
			m.deployed = m.outlook
		}
		if outcome.Pinned {
			m.heldBack = m.outlook
		}
		m.busy = outcome.Waiting != "" && outcome.Fault == ""
	})
}

// NoteHealth implements owner.Sibling.
func (m *member) NoteHealth(unready string) { m.change(func() { m.outcome.Unready = unready }) }

// change wakes whoever waits for the set, if do changes what they go by.
func (m *member) change(do func()) {
	g := m.group
	g.mu.Lock()
	defer g.mu.Unlock()
	standing := func() [6]bool {
		o := m.outcome
		return [6]bool{m.isLatest(m.deployed), m.isLatest(m.heldBack), o.Unready == "", o.Tidy, o.Fault == "", m.busy}
	}
	before, waited := standing(), m.outcome.Waiting
	do()
	if standing() != before {
		g.wakeWaitersOf(m.slot.name)
	}
	if standing() != before || m.outcome.Waiting != waited {
		g.unsaved.Raise()
	}
}

// counts reports whether the sets that depend on this one may go on once it is ready. The caller holds mu.
func (m *member) counts() bool { return m.isHeldBack() || m.isCurrent() }

// isHeldBack reports whether a pin keeps the set's latest inputs from being deployed. The caller holds mu.
func (m *member) isHeldBack() bool {
	return m.isLatest(m.heldBack) && m.group.isFresh(m.outlook, m.slot) && m.Inventory().Pin().At(time.Now()).IsSet()
}

// isCurrent reports whether the set has been deployed in full with its latest inputs. The caller holds mu.
func (m *member) isCurrent() bool {
	return m.isLatest(m.deployed) && m.group.isFresh(m.outlook, m.slot)
}

func (m *member) isLatest(o *outlook) bool { return o != nil && o == m.outlook }
