package group

import (
	"context"
	"path"

	"github.com/trueup-gitops/trueup/internal/setsfile"
)

// firstUnmet returns a set that m depends on, even through others, and that is not deployed and ready at the latest commit.
// m is woken when that set changes.
func (g *Group) firstUnmet(ctx context.Context, m *member) (name, why string, err error) {
	g.mu.Lock()
	v := g.view
	g.mu.Unlock()
	visited := map[string]bool{}
	for queue := []*entry{m.entry}; len(queue) > 0; queue = queue[1:] {
		for _, name := range queue[0].keys[setsfile.DependsOnKey] {
			e := v.byName[name]
			if e == nil {
				return "", "", queue[0].listed.Errorf(setsfile.DependsOnKey, "the set %s depends on %s, which is not in the file", queue[0].name, name)
			}
			if visited[name] {
				continue
			}
			visited[name] = true
			if why := g.whyUnmet(ctx, e, m.sibling); why != "" {
				return name, why, nil
			}
			queue = append(queue, e)
		}
	}
	return "", "", nil
}

// whyUnmet returns "" if a set is deployed and ready. Else it has waiter woken when that may have changed.
func (g *Group) whyUnmet(ctx context.Context, e *entry, waiter *sibling) (why string) {
	g.mu.Lock()
	needsOutlook := e.member == nil && g.onRecord(e.key).Current != "" && (g.onRecord(e.key).Current != g.view.commit || e.From != nil)
	isPinned := e.member == nil && g.onRecord(e.key).Pinned
	g.mu.Unlock()
	// The record lags behind the end of a pin.
	isPinned = isPinned && g.isPinned(ctx, path.Dir(e.key), e.name)
	var seen *outlook
	if needsOutlook {
		seen = g.outlookOf(ctx, e)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	if e.member != nil {
		why = e.member.whyUnmet()
	} else {
		why = g.whyUnmetElsewhere(e, seen, isPinned)
	}
	if why != "" {
		g.await(waiter, e.name)
	}
	return why
}

// whyUnmet is called with mu held.
func (m *member) whyUnmet() string {
	switch current := m.counts(); {
	case !current && m.outcome.Fault != "" && m.group.isFresh(m.outlook, m.slot):
		return "which has failed"
	case !current:
		return "which has yet to be deployed at this commit"
	case m.outcome.Unready != "" && !m.slot.Settings.DryRun:
		return "which is not ready"
	}
	return ""
}

// whyUnmetElsewhere goes by the record. The other process need not have run for a commit that leaves its set's inputs
// the same. seen may be nil. The caller holds mu.
func (g *Group) whyUnmetElsewhere(e *entry, seen *outlook, isPinned bool) string {
	stored := g.onRecord(e.key)
	current := stored.Current == g.view.commit
	if seen != nil && seen.files != "" {
		current = stored.Entry == seen.entry && stored.Files == seen.files
	}
	switch {
	case !current && !isPinned:
		return "which another process has yet to deploy at this commit"
	case !stored.Ready:
		return "which another process has yet to find ready"
	}
	return ""
}
