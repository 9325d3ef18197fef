package group

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"path"
	"reflect"
	"slices"
	"time"

	"go.uber.org/zap"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/group/record"
	"github.com/trueup-gitops/trueup/internal/owner"
	"github.com/trueup-gitops/trueup/internal/redact"
)

// saveDelay gathers the news of many sets into one write of the record.
const saveDelay = 500 * time.Millisecond

// maxWaiting bounds the words on why a set is not current.
const maxWaiting = 400

// onRecord returns what is known of a set, even if that has yet to be stored. The caller holds mu.
func (g *Group) onRecord(key string) record.Set {
	if set, unstored := g.pending[key]; unstored && set != nil {
		return *set
	}
	return g.stored.Sets[key]
}

// Standing returns what the record says, or is about to say, of one of the group's sets.
func (g *Group) Standing(set owner.Set) (standing record.Set) {
	g.mu.Lock()
	defer g.mu.Unlock()
	switch set := set.(type) {
	case *member:
		standing = set.standing(nil)
	case *leaver:
		standing = g.onRecord(set.slot.key)
	}
	return standing
}

// takeRecord is called with mu held.
func (g *Group) takeRecord(latest record.Record) {
	for key, set := range latest.Sets {
		if !reflect.DeepEqual(set, g.stored.Sets[key]) && g.members[key] == nil {
			g.wakeWaitersOf(set.Name)
		}
	}
	renamed := map[string][]string{}
	for key, set := range g.stored.Sets {
		if _, kept := latest.Sets[key]; !kept {
			g.wakeWaitersOf(set.Name)
		}
	}
	for key, set := range latest.Sets {
		if set.RenamedTo != "" {
			renamed[key] = latest.Heirs(key)
		}
	}
	g.stored = latest
	g.renamed.Store(&renamed)
}

func (g *Group) load(ctx context.Context) error {
	g.saving.Lock()
	defer g.saving.Unlock()
	latest, err := g.store.Load(ctx)
	if err == nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		g.takeRecord(latest)
	}
	return err
}

// noteRename stores that a set has taken another's place, before any object shows it.
func (g *Group) noteRename(ctx context.Context, from, to string) error {
	var rival string
	err := g.update(ctx, func(r *record.Record) {
		set, onRecord := r.Sets[from]
		if rival = set.RenamedTo; onRecord && rival == "" {
			set.RenamedTo = to
			r.Sets[from] = set
		}
	})
	if err == nil && rival != "" && rival != to {
		return fmt.Errorf("the set %s has just taken the place of %s", path.Base(rival), path.Base(from))
	}
	return err
}

func (g *Group) update(ctx context.Context, change func(*record.Record)) error {
	g.saving.Lock()
	defer g.saving.Unlock()
	g.mu.Lock()
	known := g.stored
	g.mu.Unlock()
	latest, err := g.store.Update(ctx, known, change)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.takeRecord(latest)
	return err
}

// save stores what has changed in this process's own sets. What it has said before it does not say again, or two
// processes that deploy the same set would overwrite each other for ever.
func (g *Group) save(ctx context.Context) error {
	g.mu.Lock()
	v := g.view
	if v == nil || g.DryRun {
		g.mu.Unlock()
		return nil
	}
	g.noteNews()
	news := maps.Clone(g.pending)
	fault := ""
	if v.fault != nil {
		fault = redact.Shorten(v.fault.Error(), maxWaiting)
	}
	isSaid := fault == g.saidFault
	g.mu.Unlock()
	if len(news) == 0 && isSaid {
		return nil
	}
	err := g.update(ctx, func(r *record.Record) {
		if r.Fault = fault; fault == "" {
			r.File, r.Revision = string(v.file), v.revision
		}
		for key, set := range news {
			if set == nil {
				delete(r.Sets, key)
				continue
			}
			next := *set
			if next.Abandoned {
				next.RenamedTo = r.Sets[key].RenamedTo
			}
			r.Sets[key] = next
		}
	})
	g.mu.Lock()
	defer g.mu.Unlock()
	if err == nil {
		g.saidFault = fault
		maps.DeleteFunc(g.pending, func(key string, set *record.Set) bool { return news[key] == set })
	}
	return err
}

// noteNews is called with mu held.
func (g *Group) noteNews() {
	broken := g.brokenMarks()
	say := func(key string, set record.Set) {
		if _, onRecord := g.stored.Sets[key]; !onRecord || !reflect.DeepEqual(set, g.said[key]) {
			g.said[key] = set
			g.pending[key] = &set
		}
	}
	for key, m := range g.members {
		say(key, m.standing(broken))
	}
	for key, l := range g.leavers {
		set, onRecord := g.stored.Sets[key]
		switch {
		case !onRecord:
		case l.gone && !g.labelsMayRemain(key):
			delete(g.said, key)
			g.pending[key] = nil
		case !set.Abandoned && g.view.fault == nil:
			set.Abandoned, set.Since, set.Ready, set.Waiting, set.Broken = true, g.view.commit, false, "", ""
			say(key, set)
		}
	}
}

// labelsMayRemain reports whether a renamed set's last heir may have yet to give the objects its own labels. The caller holds mu.
func (g *Group) labelsMayRemain(key string) bool {
	heirs := g.stored.Heirs(key)
	if len(heirs) == 0 {
		return false
	}
	last := g.onRecord(heirs[len(heirs)-1])
	hasFinished := !last.Abandoned && last.Tidy && last.Current == g.view.commit
	return last.Name != "" && !hasFinished
}

// brokenMarks returns the marks of the sets that are known to fail to render at the latest commit. The caller holds mu.
func (g *Group) brokenMarks() (marks []string) {
	for _, e := range g.view.entries {
		switch stored := g.onRecord(e.key); {
		case e.listed.Fault != nil:
			marks = append(marks, (&outlook{entry: e.digest}).mark(e.name))
		case e.member != nil && e.member.isBroken():
			marks = append(marks, e.member.outlook.mark(e.name))
		case e.member == nil && stored.Broken != "" && stored.Seen == g.view.commit:
			marks = append(marks, stored.Broken)
		}
	}
	return marks
}

// isBroken is called with mu held.
func (m *member) isBroken() bool {
	return m.group.isFresh(m.outlook, m.slot) && m.outlook.rendered && m.outlook.hasFailed()
}

// standing returns what the record is to say of the set. The caller holds mu.
func (m *member) standing(broken []string) record.Set {
	g, s := m.group, m.slot
	set := g.onRecord(s.key)
	if set.Name == "" || set.Abandoned {
		set = record.Set{Name: s.name, Namespace: s.Settings.Namespace, Since: g.view.commit}
	}
	set.OwnSource = s.From != nil
	set.Path = s.keys.One("path")
	if g.isDaemon() {
		set.Removable = g.PruneSets
		set.Unlimited = g.PruneSets && g.RemovesAny
	}
	set.Keys = maps.Clone(s.keys)
	maps.DeleteFunc(set.Keys, func(key string, _ []string) bool { return !slices.Contains(keysOfRemoval, key) })
	if !g.isFresh(m.outlook, s) || (m.busy && m.outcome.Waiting == "") {
		return set // Its pass for this commit has yet to end.
	}
	_, isNeeded := g.view.needed[s.name]
	set.Seen = g.view.commit
	set.Ready = isNeeded && m.counts() && m.outcome.Unready == ""
	set.Pinned = m.outcome.Pinned
	set.Tidy = m.isCurrent() && m.outcome.Tidy
	set.Waiting, set.Failed, set.BlockedBy, set.Broken = "", false, "", ""
	if m.isBroken() {
		set.Broken = m.outlook.mark(s.name)
	}
	if m.Inventory().Revisions().Restored { // A rollback has taken it from the commit at which it was current.
		set.Current = ""
	}
	switch {
	case m.isCurrent():
		set.Current, set.Entry, set.Files = g.view.commit, m.outlook.entry, m.outlook.files
	case m.outcome.Fault != "":
		set.Waiting = "it has failed: " + redact.Abridge(m.outcome.Fault, maxWaiting)
		set.Failed = true
	case m.blockedBy != "" || errors.Is(m.outlook.fault, errFetching):
		set.Waiting = redact.Shorten("it waits for "+m.outcome.Waiting, maxWaiting)
		set.BlockedBy = m.blockedBy
	}
	if set.Tidy {
		set.Despite = broken
	}
	return set
}

// saveOrWarn goes on without the record, as only removals and other processes need it.
func (g *Group) saveOrWarn(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, g.Timeout)
	defer cancel()
	err := g.save(ctx)
	if apierrors.IsNotFound(err) && !g.isDaemon() {
		return // One of the sets may bring the namespace. If none does, the last attempt fails the run.
	}
	if before := g.unsavable.Swap(err != nil); err != nil && !before && ctx.Err() == nil {
		g.Log.Warn("the sets are deployed all the same, but none that leaves the file is noticed", zap.Error(err))
	}
}

// keepSaved stores the record as the sets get on, until ctx ends.
func (g *Group) keepSaved(ctx context.Context, after func()) {
	g.unsaved.Each(ctx, func() {
		g.saveOrWarn(ctx)
		after()
		_ = cluster.Sleep(ctx, saveDelay) // Each ends with ctx.
	})
}
