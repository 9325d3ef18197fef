package group

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync/atomic"
	"time"

	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/pace"
	"github.com/trueup-gitops/trueup/internal/tree"
	"github.com/trueup-gitops/trueup/sources"
)

// firstFetchTime is how long a set waits for its source before it says so, and lets the others go on.
const firstFetchTime = 5 * time.Second

// feed fetches one source for all the sets that are in it.
type feed struct {
	source     sources.Source
	scratchDir string
	// turn admits one fetch at a time, as a source needs. It guards earlier, which is the last earlier revision that was wanted.
	turn    chan struct{}
	earlier *revision
	// tried is closed once the first fetch has ended, either way. due asks for the next.
	tried chan struct{}
	due   pace.Signal
	stop  context.CancelFunc

	// interval is the shortest that one of its sets asks for.
	interval time.Duration
	// latest is nil until a fetch has succeeded, and fault is that of the last one.
	latest *revision
	fault  error
	// polledAt is when the last fetch began that has succeeded.
	polledAt time.Time
}

func newFeed(source sources.Source, scratchDir string) *feed {
	return &feed{source: source, scratchDir: scratchDir, turn: make(chan struct{}, 1), tried: make(chan struct{}), due: pace.NewSignal()}
}

// revision is one revision of a source, whose files stay open for as long as it has users.
type revision struct {
	name string
	// serial differs between two fetches, even of one revision.
	serial               int64
	fetchedAt            time.Time
	files                *tree.Files
	address, dir, commit string
	submodules           []string
	users                atomic.Int32
	// damaged is set if some file could not be read, so that it must be fetched again.
	damaged atomic.Bool
}

var serials atomic.Int64

// use and done take nil.
func (r *revision) use() *revision {
	if r != nil {
		r.users.Add(1)
	}
	return r
}

func (r *revision) done() {
	if r != nil && r.users.Add(-1) == 0 {
		_ = r.files.Close() // Its users have seen their own failures.
	}
}

// label is the same for a commit whether it was fetched or checked out.
func (r *revision) label() string { return cmp.Or(r.commit, r.name) }

// fetch returns the newest revision, or nil if that is still have, which may be nil.
func (f *feed) fetch(ctx context.Context, have *revision) (*revision, error) {
	request := tree.Request{ScratchDir: f.scratchDir}
	if have != nil && !have.damaged.Load() {
		request.Have = have.name
	}
	if err := f.takeTurn(ctx); err != nil {
		return nil, err
	}
	defer f.endTurn()
	if have != nil && have.damaged.Load() {
		have.files.Condemn()
	}
	return f.open(ctx, request)
}

// revisit returns an earlier revision, which the caller must be done with.
func (f *feed) revisit(ctx context.Context, name string) (*revision, error) {
	if err := f.takeTurn(ctx); err != nil {
		return nil, err
	}
	defer f.endTurn()
	if f.earlier == nil || f.earlier.name != name || f.earlier.damaged.Load() {
		opened, err := f.open(ctx, tree.Request{Earlier: name, ScratchDir: f.scratchDir})
		if err != nil {
			return nil, err
		}
		f.earlier.done()
		f.earlier = opened
	}
	return f.earlier.use(), nil
}

func (f *feed) takeTurn(ctx context.Context) error {
	select {
	case f.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (f *feed) endTurn() { <-f.turn }

// open takes a panic in a source for its failure.
func (f *feed) open(ctx context.Context, request tree.Request) (opened *revision, err error) {
	var name string
	var files *tree.Files
	if crash := pace.Catch(func() { name, files, err = tree.Open(ctx, tree.OpenerOf(f.source), request) }); crash != nil {
		return nil, crash
	}
	if err != nil || files == nil {
		return nil, err
	}
	opened = &revision{name: name, serial: serials.Add(1), fetchedAt: time.Now(), files: files}
	if source, ok := f.source.(desired.Locator); ok {
		opened.address, opened.dir, opened.commit = source.Locate(name)
	}
	if checkout, ok := f.source.(desired.Checkout); ok {
		opened.submodules = checkout.Submodules()
	}
	return opened.use(), nil
}

func (f *feed) hasHistory() bool {
	_, has := f.source.(sources.History)
	return has
}

// close is called when nothing fetches any more.
func (f *feed) close() {
	f.latest.done()
	f.earlier.done()
	f.latest, f.earlier = nil, nil
}

// awaitFirst returns once the first fetch has ended, or the time is up.
func (f *feed) awaitFirst(ctx context.Context, patience time.Duration) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	select {
	case <-f.tried:
	case <-ctx.Done():
	}
}

// feedOf returns the feed of a set's source, and starts it if no other set has. The caller holds mu.
func (g *Group) feedOf(s *slot) *feed {
	if s.From == nil {
		return g.main
	}
	if g.feeds[s.feedKey] == nil {
		f := newFeed(nil, g.ScratchDir)
		f.interval = s.Settings.Interval
		g.feeds[s.feedKey] = f
		ctx, stop := context.WithCancel(g.life)
		f.stop = stop
		g.background.Go(func() { g.follow(ctx, f, s) })
	}
	return g.feeds[s.feedKey]
}

// pollLagging asks for a fetch of each other feed of the same repository that may lack the latest commit of f, and
// returns one of them, or nil. Two entries may name one branch in different ways. The caller holds mu.
func (g *Group) pollLagging(f *feed) (lagging *feed) {
	if !g.isDaemon() || f.latest == nil || f.latest.commit == "" {
		return nil
	}
	for _, other := range slices.AppendSeq([]*feed{g.main}, maps.Values(g.feeds)) {
		if !other.mayLack(f.latest) {
			continue
		}
		lagging = other
		if other.fault == nil { // One that fails has a back-off.
			other.due.Raise()
		}
	}
	return lagging
}

// mayLack reports whether the feed is of the same repository as a revision, and has not been fetched since that was.
func (f *feed) mayLack(r *revision) bool {
	if at := f.latest; at != nil {
		return at.address == r.address && at.commit != r.commit && f.polledAt.Before(r.fetchedAt)
	}
	source, locates := f.source.(desired.Locator)
	if !locates {
		return f.source == nil && f.fault == nil // Its source is about to be opened.
	}
	address, _, _ := source.Locate("")
	return address == r.address && f.fault == nil
}

// follow polls the source of the set s, and of any other with the same, until ctx ends.
func (g *Group) follow(ctx context.Context, f *feed, s *slot) {
	source, remove, unusable := s.openSource()
	defer remove()
	g.mu.Lock()
	f.source = source
	g.mu.Unlock()
	for retry, first := time.Second, true; ctx.Err() == nil; first = false {
		began := time.Now()
		fetched, err := (*revision)(nil), unusable
		if err == nil {
			fetched, err = g.fetchInTime(ctx, f)
		}
		g.takeFetch(f, fetched, err)
		g.notePoll(f, began, err)
		if first {
			close(f.tried)
		}
		g.mu.Lock()
		interval := f.interval
		g.mu.Unlock()
		retry = g.awaitPoll(ctx, f, interval, retry, err)
	}
	_ = f.takeTurn(context.Background()) // A set that has just left may still be at it.
	defer f.endTurn()
	g.mu.Lock()
	defer g.mu.Unlock()
	f.close()
}

// fetchInTime is called only by the goroutine that changes f.latest.
func (g *Group) fetchInTime(ctx context.Context, f *feed) (*revision, error) {
	limited, cancel := context.WithTimeout(ctx, g.Timeout)
	defer cancel()
	fetched, err := f.fetch(limited, f.latest)
	if err != nil && errors.Is(limited.Err(), context.DeadlineExceeded) {
		err = fmt.Errorf("%w (after --timeout %s)", err, g.Timeout)
	}
	return fetched, err
}

// awaitPoll returns when the next fetch is due, and how long the one after is to wait if that fails too.
func (g *Group) awaitPoll(ctx context.Context, f *feed, interval, retry time.Duration, failure error) (nextRetry time.Duration) {
	var timer <-chan time.Time
	switch {
	case !g.isDaemon():
	case failure != nil:
		timer = time.After(min(retry, interval))
	default:
		timer = time.After(interval)
	}
	select {
	case <-ctx.Done():
	case <-f.due:
	case <-timer:
	}
	if failure == nil {
		return time.Second
	}
	return min(2*retry, 5*time.Minute)
}

func (g *Group) takeFetch(f *feed, fetched *revision, err error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	isNews := fetched != nil || (err == nil) != (f.fault == nil)
	f.fault = err
	if fetched != nil {
		f.latest.done()
		f.latest = fetched
	}
	if isNews {
		g.wakeChanged()
	}
}
