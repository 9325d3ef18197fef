package group

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/group/record"
	"github.com/trueup-gitops/trueup/internal/owner"
	"github.com/trueup-gitops/trueup/internal/render"
	"github.com/trueup-gitops/trueup/internal/standalone"
	"github.com/trueup-gitops/trueup/internal/tree"
)

// errFetching is the fault of a set whose source has yet to answer for the first time.
var errFetching = errors.New("its source has yet to answer")

// errChanged is the fault of a set whose entry has changed under it. Another has taken its place.
var errChanged = errors.New("its entry in the sets file has just changed")

// reader renders one set from the files of its feed. It is not safe for concurrent use.
type reader struct {
	*standalone.Set
	group  *Group
	slot   *slot
	client *cluster.Client
	source *desired.Source
	// warning is that of clientFor.
	warning string

	// entry and feed are as of the last call of fetch, and at and fault are set only during that call.
	entry *entry
	feed  *feed
	at    *revision
	fault error
	// opened is the last revision that the source was given. reads is what it last asked of a newest one.
	opened *revision
	reads  *tree.Reads
	// files is the digest of reads, once that has been worked out.
	files string
}

func (g *Group) newReader(ctx context.Context, s *slot, readOnly bool) (r *reader, err error) {
	r = &reader{group: g, slot: s}
	if r.client, r.warning, err = g.clientFor(ctx, s.Blueprint, readOnly); err != nil {
		return nil, err
	}
	r.source = s.NewSource(r.client)
	r.source.Origin = r
	r.source.Chart.Outside = r.readValues
	r.Set = standalone.New(s.name, r.source, readOnly)
	r.Share(g.sharedWith(s.key, false))
	return r, nil
}

func (g *Group) sharedWith(key string, followed bool) standalone.Shared {
	shared := standalone.Shared{Discovery: true, WasNamed: func(name, namespace string) bool {
		renamed := g.renamed.Load()
		return renamed != nil && len(*renamed) > 0 && slices.Contains((*renamed)[record.Key(namespace, name)], key)
	}}
	if followed && g.isDaemon() {
		shared.FollowHead = g.heads.follow
	}
	return shared
}

func (r *reader) readValues(name string) ([]byte, error) {
	if file, beside := r.entry.values[name]; beside {
		return file.text, file.err
	}
	return nil, fs.ErrNotExist
}

// fetch is standalone's Fetch on the group's latest files. The outlook that it returns has no objects yet.
func (r *reader) fetch(ctx context.Context, patience time.Duration) (owner.Offer, *outlook, error) {
	g := r.group
	g.mu.Lock()
	r.feed = g.main
	if e := g.view.byName[r.slot.name]; e != nil && e.slot == r.slot {
		r.feed = g.feedOf(r.slot)
	}
	g.mu.Unlock()
	if r.feed != g.main {
		r.feed.awaitFirst(ctx, patience)
	}
	if err := r.pin(); err != nil {
		return owner.Offer{}, &outlook{}, err
	}
	defer r.at.done()
	offer, err := r.Fetch(ctx)
	seen := &outlook{entry: r.entry.digest}
	if r.fault != nil {
		return offer, seen, err
	}
	if offer.Fault != nil && r.files == "" && r.reads != nil {
		for _, name := range render.Reach(r.at.files.View(nil), r.source.Render.Start()) {
			r.reads.AddTree(r.at.files, name)
		}
	}
	if errors.Is(offer.Fault, render.ErrUnfetched) {
		r.at.damaged.Store(true)
	}
	if r.files == "" && r.reads != nil {
		r.files = r.reads.Digest(r.at.files)
	}
	seen.reads, seen.files, seen.serial = r.reads, r.files, r.at.serial
	if offer.Revision == "" { // The source gave up, so what it has is still from other files.
		r.reads, r.files = nil, ""
	}
	return offer, seen, err
}

// pin takes the set's entry and files as they are at one moment.
func (r *reader) pin() error {
	g := r.group
	g.mu.Lock()
	defer g.mu.Unlock()
	e := g.view.byName[r.slot.name]
	if e == nil || e.slot != r.slot {
		return errChanged
	}
	r.entry, r.at, r.fault = e, r.feed.latest.use(), r.feed.fault
	if r.at == nil && r.fault == nil {
		r.fault = errFetching
	}
	r.source.HasHistory = r.feed.hasHistory()
	return nil
}

// Open implements tree.Opener. A revision that gives the same answers counts as the one that the source has.
func (r *reader) Open(ctx context.Context, request tree.Request) (string, *tree.Files, error) {
	if request.Earlier != "" {
		earlier, err := r.feed.revisit(ctx, request.Earlier)
		if err != nil {
			return "", nil, err
		}
		return earlier.name, r.view(earlier, nil), nil
	}
	switch {
	case r.fault != nil:
		return "", nil, r.fault
	case request.Have != "" && r.files != "" && r.reads.Digest(r.at.files) == r.files:
		return request.Have, nil, nil
	}
	r.reads, r.files = &tree.Reads{}, ""
	return r.at.name, r.view(r.at.use(), r.reads), nil
}

// view hands a revision to the source, which is done with it when it closes the files.
func (r *reader) view(of *revision, reads *tree.Reads) *tree.Files {
	r.opened = &revision{address: of.address, dir: of.dir, commit: of.commit, submodules: of.submodules}
	files := of.files.View(reads)
	files.Release = func(fault error) {
		if fault != nil && !of.damaged.Swap(true) {
			r.feed.due.Raise()
		}
		of.done()
	}
	return files
}

// Locate implements desired.Locator.
func (r *reader) Locate(string) (address, dir, commit string) {
	return r.opened.address, r.opened.dir, r.opened.commit
}

// Submodules implements desired.Checkout.
func (r *reader) Submodules() []string { return r.opened.submodules }
