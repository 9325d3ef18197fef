package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"time"

	"github.com/trueup-gitops/trueup/internal/group/record"
	"github.com/trueup-gitops/trueup/internal/owner"
	"github.com/trueup-gitops/trueup/internal/render"
)

// refresh fetches the source, and makes the group follow it. An error leaves the group as it was. The calls never overlap.
func (g *Group) refresh(ctx context.Context, roster owner.Roster) error {
	g.mu.Lock()
	previous, stored := g.view, g.stored
	g.mu.Unlock()
	fetched, fetchErr := g.fetchInTime(ctx, g.main)
	if fetchErr != nil && previous == nil && g.isDaemon() && stored.Revision != "" && g.main.hasHistory() {
		limited, cancel := context.WithTimeout(ctx, g.Timeout)
		fetched, _ = g.main.revisit(limited, stored.Revision) // The cache may have it. If not, fetchErr says why.
		cancel()
	}
	if fetched == nil && (fetchErr != nil || previous == nil || sameKeys(previous.left, previous.lacks(stored.Sets))) {
		return fetchErr
	}
	at := cmp.Or(fetched, g.main.latest)
	next, err := g.readView(at, previous, stored)
	if err != nil {
		fetched.done()
		return errors.Join(fetchErr, err)
	}
	if fetchErr != nil { // What is known to be old removes nothing.
		next.fault = fetchErr
		next.left = nil
		fetched.damaged.Store(true)
	}
	return errors.Join(fetchErr, g.adopt(ctx, next, fetched, roster))
}

func sameKeys(a, b map[string]record.Set) bool {
	return maps.EqualFunc(a, b, func(record.Set, record.Set) bool { return true })
}

// readView lets a daemon go on with the last good file.
func (g *Group) readView(at *revision, previous *view, stored record.Record) (*view, error) {
	files := at.files.View(nil)
	file, fault := render.Options{Files: files}.ReadText(g.File)
	if errors.Is(fault, fs.ErrNotExist) {
		fault = fmt.Errorf("--sets %s is not in the source; give its path from the top of --source", g.File)
	}
	var next *view
	if fault == nil {
		next, fault = g.newView(at, file, previous, stored.Sets)
	}
	if unread := files.Close(); unread != nil {
		at.damaged.Store(true)
		at.files.Condemn()
		return nil, unread
	}
	lastGood := []byte(stored.File)
	if previous != nil {
		lastGood = previous.file
	}
	if fault == nil || !g.isDaemon() || len(lastGood) == 0 {
		return next, fault
	}
	next, err := g.newView(at, lastGood, previous, stored.Sets)
	if err != nil {
		return nil, fault
	}
	next.fault = fault
	return next, nil
}

// adopt puts a view in force. fetched is nil if its revision is the latest already. roster is nil under Once.
func (g *Group) adopt(ctx context.Context, next *view, fetched *revision, roster owner.Roster) error {
	members, leavers, err := g.setsOf(ctx, next)
	if err != nil {
		fetched.done()
		return err
	}
	g.mu.Lock()
	if fetched != nil {
		g.main.latest.done()
		g.main.latest = fetched
	}
	var gone, come []owner.Set
	for key, m := range g.members {
		if members[key] != m {
			gone = append(gone, m)
		}
	}
	for key, l := range g.leavers {
		if leavers[key] != l {
			gone = append(gone, l)
		}
	}
	for _, e := range next.entries {
		if m := members[e.key]; m != nil && g.members[e.key] != m {
			if former := g.members[e.key]; former != nil && former.slot.writesAs(m.slot) {
				m.inForce = former.inForce
			}
			e.member = m
			come = append(come, m)
		}
	}
	for key, l := range leavers {
		if g.leavers[key] != l {
			come = append(come, l)
		}
	}
	g.view, g.members, g.leavers = next, members, leavers
	g.keepFeedsOf(next)
	g.wakeChanged()
	g.mu.Unlock()
	if roster == nil {
		return nil
	}
	for _, set := range gone {
		roster.Remove(set)
	}
	g.noteBusy()
	if len(come) > 0 { // A set is on record before it has an object, or its removal could go unnoticed.
		g.saveOrWarn(ctx)
	}
	for _, set := range come {
		roster.Add(set)
	}
	return nil
}

// setsOf returns the sets that this process is to run for a view. It keeps those that it has.
func (g *Group) setsOf(ctx context.Context, v *view) (members map[string]*member, leavers map[string]*leaver, err error) {
	g.mu.Lock()
	known, hasSet := maps.Clone(g.leavers), maps.Clone(g.members)
	g.mu.Unlock()
	members, leavers = map[string]*member{}, map[string]*leaver{}
	for _, e := range v.byName {
		switch m := hasSet[e.key]; {
		case !g.picks(e.name):
		case m != nil && m.slot == e.slot:
			members[e.key] = m
		default:
			if members[e.key], err = g.newMember(ctx, e.slot); err != nil {
				return nil, nil, err
			}
		}
	}
	for key, set := range v.left {
		switch {
		case !g.picks(set.Name):
		case known[key] != nil && known[key].name == v.nameOfLeaver(set):
			leavers[key] = known[key]
		default:
			if leavers[key], err = g.newLeaver(ctx, set, v); err != nil {
				return nil, nil, err
			}
		}
	}
	return members, leavers, nil
}

// keepFeedsOf starts the feeds of the members, and stops those that no set has any more. The caller holds mu.
func (g *Group) keepFeedsOf(v *view) {
	intervals := map[string]time.Duration{}
	for _, e := range v.byName {
		if shortest, used := intervals[e.feedKey]; !used || e.Settings.Interval < shortest {
			intervals[e.feedKey] = e.Settings.Interval
		}
		if e.member != nil {
			g.feedOf(e.slot)
		}
	}
	for key, f := range g.feeds {
		interval, used := intervals[key]
		if !used {
			f.stop()
			delete(g.feeds, key)
			continue
		}
		if interval < f.interval && g.isDaemon() {
			f.due.Raise()
		}
		f.interval = interval
	}
}

// wakeChanged starts a pass of each set whose inputs have changed, and of each that waits for another. The caller holds mu.
func (g *Group) wakeChanged() {
	for _, m := range g.members {
		if m.outlook != nil && !g.isFresh(m.outlook, m.slot) { // Before its first look there is nothing to repeat.
			m.busy = true
			m.requestPass()
		}
	}
	for _, l := range g.leavers {
		l.requestPass()
	}
	for name := range g.waiters {
		g.wakeWaitersOf(name)
	}
	g.unsaved.Raise()
}
