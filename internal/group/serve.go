package group

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/engine"
	"github.com/trueup-gitops/trueup/internal/group/record"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/owner"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/telemetry"
)

// maxGathering bounds how long the news of a deploy waits for the other sets of its commit.
const maxGathering = 10 * time.Minute

// Serve keeps a daemon's roster as the file has it, until ctx ends.
func (g *Group) Serve(ctx context.Context, roster owner.Roster) {
	g.life = ctx
	g.heads = newHeads(g.Engine.Cluster)
	tried := make(chan struct{})
	g.background.Go(func() { g.heads.run(ctx, sync.OnceFunc(func() { close(tried) })) })
	g.background.Go(func() { g.followRecord(ctx) })
	g.background.Go(func() {
		g.keepSaved(ctx, func() {
			g.noteBusy()
			g.dropGone(roster)
		})
	})
	select {
	case <-tried:
	case <-ctx.Done():
	}
	var last report.Report
	var logged map[string]bool
	for retry := time.Second; ctx.Err() == nil; {
		began, asked := time.Now(), g.asked.Swap(false)
		err := g.poll(ctx, roster)
		if ctx.Err() != nil {
			break
		}
		g.notePoll(g.main, began, err)
		made := g.report(err)
		logged = made.LogProblems(g.Log.With(zap.String("set", g.Name)), logged)
		g.announce(last, made, time.Since(began))
		if asked || !slices.Equal(made.Errors, last.Errors) || !slices.Equal(made.Warnings, last.Warnings) {
			g.OnReport(made)
		}
		last = made
		roster.Listed()
		g.unsaved.Raise()
		retry = g.awaitPoll(ctx, g.main, g.Interval, retry, err)
	}
	graced, cancel := engine.WithGrace(ctx)
	defer cancel()
	g.saveOrWarn(graced)
}

func (g *Group) poll(ctx context.Context, roster owner.Roster) error {
	if g.main.latest == nil {
		if err := g.prepare(ctx); err != nil {
			return err
		}
	}
	return g.refresh(ctx, roster)
}

// prepare reads what every set would otherwise ask for at once.
func (g *Group) prepare(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, g.Timeout)
	defer cancel()
	if err := g.Engine.Cluster.Discover(ctx); err != nil {
		return err
	}
	return g.load(ctx)
}

// Poll has every source fetched now.
func (g *Group) Poll() {
	g.asked.Store(true)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.main.due.Raise()
	for _, f := range g.feeds {
		f.due.Raise()
	}
}

// followRecord takes what other processes store. If one has seen a commit that this one has not, the source is polled.
func (g *Group) followRecord(ctx context.Context) {
	query := record.Query(g.Namespace, g.Name)
	query.MetadataOnly = true
	g.Engine.Cluster.Follow(ctx, query, cluster.Follower{Live: func(error) {}, Changed: func(u *unstructured.Unstructured, deleted bool) {
		g.saving.Lock() // It may be the write that is just finishing.
		g.mu.Lock()
		before := g.stored
		g.mu.Unlock()
		g.saving.Unlock()
		if (u.GetResourceVersion() == before.ResourceVersion && !deleted) || g.load(ctx) != nil {
			return
		}
		g.mu.Lock()
		defer g.mu.Unlock()
		if g.view != nil && g.stored.Revision != before.Revision && g.stored.Revision != g.view.revision {
			g.main.due.Raise()
		}
		g.unsaved.Raise()
	}})
}

// dropGone stops serving the sets that have left the record too.
func (g *Group) dropGone(roster owner.Roster) {
	g.mu.Lock()
	var gone []*leaver
	for key, l := range g.leavers {
		if _, onRecord := g.stored.Sets[key]; l.gone && !onRecord {
			gone = append(gone, l)
			delete(g.leavers, key)
		}
	}
	g.mu.Unlock()
	for _, l := range gone {
		roster.Remove(l)
	}
}

// noteBusy holds the news of deploys back for as long as some set is on its way to the commit.
func (g *Group) noteBusy() {
	g.mu.Lock()
	defer g.mu.Unlock()
	busy := false
	for _, m := range g.members {
		busy = busy || m.isOnItsWay()
	}
	if !busy {
		g.busySince = time.Time{}
	} else if g.busySince.IsZero() {
		g.busySince = time.Now()
	}
	g.Engine.Events.Gather(busy && time.Since(g.busySince) < maxGathering)
}

// isOnItsWay counts a set that waits for another only while that is becoming ready, and only for --timeout.
// The caller holds mu.
func (m *member) isOnItsWay() bool {
	if !m.busy || m.blockedBy == "" {
		return m.busy
	}
	e := m.group.view.byName[m.blockedBy]
	return e != nil && e.member != nil && e.member.counts() && time.Since(m.blockedSince) < m.slot.Settings.Timeout
}

// report is about the group itself. err is that of the last poll.
func (g *Group) report(err error) report.Report {
	g.mu.Lock()
	defer g.mu.Unlock()
	made := report.New(g.Name, g.DryRun)
	made.Fail(err)
	v := g.view
	if v == nil {
		return made
	}
	made.Revision = v.revision
	made.Fail(v.fault)
	if v.fault != nil {
		made.Warnings = append(made.Warnings, "the last good "+g.File+" stays in force, and nothing is pruned")
	}
	made.Warnings = append(made.Warnings, v.unmatched...)
	for _, e := range v.entries {
		if g.picks(e.name) {
			made.Fail(e.listed.Fault)
		}
	}
	for _, glob := range g.Only {
		if !slices.ContainsFunc(v.entries, func(e *entry) bool { return object.Glob(glob, e.name) }) {
			made.Warnings = append(made.Warnings, fmt.Sprintf("--only %s matches no set of %s", glob, g.File))
		}
	}
	return made
}

func (g *Group) announce(last, made report.Report, took time.Duration) {
	result := telemetry.Success
	if len(made.Errors) > 0 {
		result = telemetry.Error
	}
	g.Engine.Metrics.Passed(g.Name, took, result)
	event := telemetry.Event{Set: g.Name, OfSet: true, Audience: telemetry.Team}
	switch {
	case len(made.Errors) > 0 && len(last.Errors) == 0:
		event.Reason, event.Warning, event.Message = "PassFailed", true, "failed: "+made.Errors[0]
		g.Engine.Events.Record(event)
	case len(made.Errors) == 0 && len(last.Errors) > 0:
		event.Reason, event.Message = "Recovered", "the errors have ended"
		g.Engine.Events.Record(event)
	}
}
