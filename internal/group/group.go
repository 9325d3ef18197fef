// Package group is the owner of the sets that one sets file lists. Each of them is a standalone set. The group adds what
// only it can know: which sets there are, whether a commit has changed one, what it waits for, and where its objects go.
package group

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/engine"
	"github.com/trueup-gitops/trueup/internal/group/record"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/pace"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/setsfile"
	"github.com/trueup-gitops/trueup/sources"
)

// Config says which group, and how this process serves it.
type Config struct {
	// Name and Namespace are those of the group's record.
	Name, Namespace string
	// Source has the File.
	Source sources.Source
	File   string
	// Only has globs of the names of the sets that this process deploys. It is empty for all.
	Only []string
	// PruneSets removes the sets that have left the file. RemovesAny lets that be more than half of them.
	PruneSets, RemovesAny bool
	DryRun                bool
	Interval, Timeout     time.Duration
	ScratchDir            string
	// Resolve turns a set's keys into its settings. own has those keys that are no defaults.
	Resolve func(keys setsfile.Keys, own []string) (Blueprint, error)

	Engine *engine.Engine
	Log    *zap.Logger
	// OnReport gets a daemon's report on the group itself, whenever that changes or a poll was asked for.
	OnReport func(report.Report)
}

// Blueprint is all that is needed to run one set.
type Blueprint struct {
	Settings engine.Settings
	// As is the user that the file has the set act as, or "".
	As string
	// From is nil for a set in the source that has the file.
	From *sources.Options
	// NewSource returns the set's source without its origin.
	NewSource func(client *cluster.Client) *desired.Source
}

// Group is safe for concurrent use.
type Group struct {
	Config
	store record.Store
	main  *feed
	// heads is nil unless the group serves a daemon.
	heads *heads
	// life ends the work in the background, and background counts that.
	life       context.Context
	background sync.WaitGroup
	// unsaved says that the record may have to change, and saving admits one write of it at a time.
	unsaved pace.Signal
	saving  sync.Mutex
	// probeTurns has a token for each probe that renders.
	probeTurns chan struct{}
	// asked is set from a call of Poll until the poll begins.
	asked atomic.Bool
	// unsavable is set while the last write has failed.
	unsavable atomic.Bool
	// renamed has the heirs of each set of the record that has some. It is read for every watch event, so it takes no lock.
	renamed atomic.Pointer[map[string][]string]

	// mu guards the rest, and all that changes in a feed, a slot, a member or a leaver. It is never held during a request.
	mu   sync.Mutex
	view *view
	// stored is the record as it was last read or written, and said what this process last had to say of each set.
	stored record.Record
	said   map[string]record.Set
	// saidFault is the same for the file.
	saidFault string
	// pending has what is yet to be stored of the sets. nil takes a set off the record.
	pending map[string]*record.Set
	// members are the sets of the view that this process deploys, and leavers those that have left it. Both are by key.
	members map[string]*member
	leavers map[string]*leaver
	feeds   map[string]*feed
	// waiters has, for the name of a set, those that wait for it to change.
	waiters map[string]map[*sibling]bool
	// busySince is zero unless some set is on its way to a commit.
	busySince time.Time
	// mayImpersonate has each user that a preview has asked about.
	mayImpersonate map[string]bool
}

// New makes no request.
func New(config Config) *Group {
	return &Group{
		Config: config, store: record.Store{Cluster: config.Engine.Cluster, Namespace: config.Namespace, Name: config.Name},
		main: newFeed(config.Source, config.ScratchDir), unsaved: pace.NewSignal(), said: map[string]record.Set{}, pending: map[string]*record.Set{},
		members: map[string]*member{}, leavers: map[string]*leaver{}, feeds: map[string]*feed{},
		waiters: map[string]map[*sibling]bool{}, mayImpersonate: map[string]bool{}, probeTurns: make(chan struct{}, parallelProbes),
	}
}

// Close frees the sources' files.
func (g *Group) Close() {
	g.background.Wait()
	g.main.close()
}

func (g *Group) picks(name string) bool {
	return len(g.Only) == 0 || slices.ContainsFunc(g.Only, func(glob string) bool { return object.Glob(glob, name) })
}

func (g *Group) isDaemon() bool { return g.heads != nil }

// afterPoll is what a set awaits in place of a name, to be woken once any source has been fetched.
const afterPoll = ""

// await has a set woken when the one of this name changes. The caller holds mu.
func (g *Group) await(s *sibling, name string) {
	if g.waiters[name] == nil {
		g.waiters[name] = map[*sibling]bool{}
	}
	g.waiters[name][s] = true
}

// wakeWaitersOf is called with mu held.
func (g *Group) wakeWaitersOf(name string) {
	for s := range g.waiters[name] {
		s.requestPass()
	}
	delete(g.waiters, name)
}

// clientFor returns the client of a set, and a warning if that does not act as the set's user.
func (g *Group) clientFor(ctx context.Context, b Blueprint, readOnly bool) (client *cluster.Client, warning string, err error) {
	client = g.Engine.Cluster
	if b.As != "" && g.DryRun && !g.previewsAs(ctx, b.As) {
		warning = "the rights of " + b.As + " are not checked, as this account may not impersonate it"
	} else if b.As != "" {
		client, err = client.As(b.As)
	}
	if err == nil && readOnly {
		client, err = client.ReadOnly()
	}
	return client, warning, err
}

func (g *Group) previewsAs(ctx context.Context, user string) bool {
	g.mu.Lock()
	may, known := g.mayImpersonate[user]
	g.mu.Unlock()
	if !known {
		may = g.Engine.Cluster.MayImpersonate(ctx, user)
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.mayImpersonate[user] = may
	return may
}
