package group

import (
	"slices"
	"time"
)

// This file keeps a daemon's set from undoing what another run has deployed from a newer commit. A set does not fetch
// before its pass, so its files may be as old as the interval.

// isOvertaken reports whether another run has deployed the set since its last pass, and the sources have not been
// fetched since that was noticed. It asks for those fetches. The caller holds mu.
func (m *member) isOvertaken() bool {
	if m.left == nil || *m.left == m.Inventory().Revisions().Identity {
		m.overtakenAt = time.Time{}
		return false
	}
	feeds := []*feed{m.group.main, m.group.feedOf(m.slot)}
	if m.overtakenAt.IsZero() {
		m.overtakenAt = time.Now()
		for _, f := range feeds {
			f.due.Raise()
		}
	}
	return slices.ContainsFunc(feeds, func(f *feed) bool { return f.polledAt.Before(m.overtakenAt) })
}

// notePoll starts a pass of each set that another run has deployed, once the files are newer than that.
func (g *Group) notePoll(f *feed, began time.Time, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if err != nil || !g.isDaemon() {
		return
	}
	f.polledAt = began
	g.wakeWaitersOf(afterPoll)
	for _, m := range g.members {
		if !m.isOvertaken() && !m.overtakenAt.IsZero() {
			m.requestPass()
		}
	}
}

// mayGoOn reports whether the set may go on with the files that the group has.
func (m *member) mayGoOn() bool {
	m.group.mu.Lock()
	defer m.group.mu.Unlock()
	return !m.group.isDaemon() || !m.isOvertaken()
}

// beginPass is mayGoOn for a set that is about to write.
func (m *member) beginPass() bool {
	if !m.mayGoOn() {
		return false
	}
	m.group.mu.Lock()
	defer m.group.mu.Unlock()
	m.left = nil
	m.overtakenAt = time.Time{}
	m.found = m.Inventory().Revisions().Identity
	return true
}

// endPass does not take for its own what another run has deployed during the pass. The caller holds mu.
func (m *member) endPass() {
	switch stored := m.Inventory().Revisions(); {
	case m.left != nil:
	case m.offered.IsInForce(stored):
		m.left, m.inForce = new(stored.Identity), m.offered
	case stored.Restored:
		m.left = new(stored.Identity)
	default:
		m.left = new(m.found)
	}
}
