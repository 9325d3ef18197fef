package group

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	"go.uber.org/zap"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/engine"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/owner"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/setsfile"
)

// recordPoll is how often a single run reads the record while it waits for another process's set.
const recordPoll = time.Second

// Passer makes one pass over a set, and waits for the set to be ready if wait is set. The passes of one set never overlap.
type Passer func(set owner.Set, wait bool) report.Report

// single is one run over all sets.
type single struct {
	*Group
	pass Passer
	runs map[string]*run
}

// run is a single run's work on one set.
type run struct {
	report report.Report
	// ended is closed once the report is there.
	ended chan struct{}
	// awaitReady makes another pass, which waits for the set to be ready. It returns the errors of that.
	awaitReady func() []string
}

// Once deploys every set after those that it depends on, and then deals with the sets that have left the file.
func (g *Group) Once(ctx context.Context, pass Passer) []report.Report {
	life, stop := context.WithCancel(ctx)
	defer stop()
	g.life = life
	g.Engine.Events.Gather(true)
	err := g.prepare(ctx)
	if err == nil {
		err = g.refresh(ctx, nil)
	}
	own := g.report(err)
	var reports []report.Report
	if err == nil {
		if len(g.Only) > 0 && len(g.members)+len(g.leavers) == 0 {
			own.Fail(fmt.Errorf("--only picks no set of %s", g.File))
		}
		g.saveOrWarn(ctx)
		g.background.Go(func() { g.keepSaved(life, func() {}) })
		o := &single{Group: g, pass: pass, runs: map[string]*run{}}
		reports = append(o.deploy(ctx), o.remove()...)
		graced, cancel := engine.WithGrace(ctx)
		defer cancel()
		own.Fail(g.save(graced))
	}
	if own.LogProblems(g.Log, nil); len(own.Errors)+len(own.Warnings) > 0 {
		reports = append(reports, own)
	}
	return reports
}

func (o *single) deploy(ctx context.Context) (reports []report.Report) {
	picked := list.Where(o.view.entries, func(e *entry) bool { return e.member != nil })
	for _, e := range picked {
		o.runs[e.name] = &run{ended: make(chan struct{}), awaitReady: sync.OnceValue(func() []string { return o.pass(e.member, true).Errors })}
	}
	var work sync.WaitGroup
	for _, e := range picked {
		work.Go(func() {
			r := o.runs[e.name]
			r.report = o.deployOne(ctx, e)
			close(r.ended)
			if o.view.needed[e.name] && o.isOnlyUnready(e.member) { // Another process goes by what the record says of it.
				r.awaitReady()
			}
		})
	}
	work.Wait()
	for _, e := range picked {
		made := o.runs[e.name].report
		made.Fail(e.member.letGo(ctx))
		reports = append(reports, made)
	}
	return reports
}

func (o *single) deployOne(ctx context.Context, e *entry) report.Report {
	for _, name := range e.keys[setsfile.DependsOnKey] {
		if needed := o.runs[name]; needed != nil {
			<-needed.ended
		}
	}
	ctx, cancel := context.WithTimeout(ctx, e.Settings.Timeout)
	defer cancel()
	for {
		made := o.pass(e.member, false)
		o.mu.Lock()
		blockedBy := e.member.blockedBy
		o.mu.Unlock()
		if blockedBy == "" {
			return made
		}
		if err := o.await(ctx, o.view.byName[blockedBy], e.member); err != nil {
			made.Waiting = ""
			made.Fail(err)
			made.LogProblems(o.Log.With(zap.String("set", e.name)), nil)
			return made
		}
	}
}

// await returns nil once a set that m depends on is deployed and ready.
func (o *single) await(ctx context.Context, needed *entry, m *member) error {
	var causes []string
	if r := o.runs[needed.name]; r != nil {
		<-r.ended
		if o.isOnlyUnready(needed.member) {
			causes = r.awaitReady()
		}
	} else {
		o.Log.Info(fmt.Sprintf("the set %s waits for %s, which another process deploys", m.slot.name, needed.name))
	}
	for {
		why := o.whyUnmet(ctx, needed, m.sibling)
		switch {
		case why == "":
			return nil
		case len(causes) > 0:
			return fmt.Errorf("not deployed, as it depends on the set %s, which is not ready: %s", needed.name, causes[0])
		case needed.member != nil || cluster.Sleep(ctx, recordPoll) != nil:
			return fmt.Errorf("not deployed, as it depends on the set %s, %s", needed.name, why)
		}
		_ = o.load(ctx) // The next round tries again.
	}
}

func (o *single) isOnlyUnready(m *member) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	return !m.slot.Settings.DryRun && m.counts() && m.outcome.Unready != ""
}

// letGo drops the records of the objects that other sets have applied since the set's pass.
func (m *member) letGo(ctx context.Context) error {
	if len(m.moving) == 0 {
		return nil
	}
	moving := m.moving
	m.Whereabouts(ctx, moving)
	m.change(func() { m.outcome.Tidy = len(m.moving) == 0 && len(m.Inventory().All()) <= len(m.outlook.wants) })
	return m.Inventory().Save(ctx)
}

// remove takes each set that has left after those that depended on it. It leaves out those of which nothing was left.
func (o *single) remove() (reports []report.Report) {
	keys := slices.Sorted(maps.Keys(o.leavers))
	ended := map[string]chan struct{}{}
	dependents := map[string][]string{}
	for _, key := range keys {
		ended[key] = make(chan struct{})
		for _, name := range o.leavers[key].slot.keys[setsfile.DependsOnKey] {
			dependents[name] = append(dependents[name], key)
		}
	}
	reports = make([]report.Report, len(keys))
	var work sync.WaitGroup
	for i, key := range keys {
		work.Go(func() {
			defer close(ended[key])
			l := o.leavers[key]
			// Entries from different commits may make a cycle, so the wait has an end.
			limit, cancel := context.WithTimeout(o.life, o.Timeout)
			defer cancel()
			for _, dependent := range dependents[l.slot.name] {
				select {
				case <-ended[dependent]:
				case <-limit.Done():
				}
			}
			reports[i] = o.pass(l, false)
		})
	}
	work.Wait()
	return list.Where(reports, func(r report.Report) bool { return len(r.Summary)+len(r.Errors)+len(r.Warnings) > 0 })
}
