package group

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/owner"
	"github.com/trueup-gitops/trueup/internal/pace"
	"github.com/trueup-gitops/trueup/internal/tree"
)

// This file tells what each set wants at the latest commit, which every move between sets goes by.

// outlook is what one rendering of a set has shown. Only serial and stale change.
type outlook struct {
	// entry and files are digests of its inputs. files is "" if its source could not be had.
	entry, files string
	reads        *tree.Reads
	// serial is that of the last revision that was checked, and stale is set if that has other files.
	serial int64
	stale  bool
	made   time.Time

	// rendered is set if wants or fault say how the rendering ended. A set that waits for another has not been rendered.
	rendered bool
	wants    map[object.ID]bool
	fault    error
	// renames is the key of the set whose place this one is to take, or "".
	renames string
}

// take completes the outlook from the offer of its rendering.
func (o *outlook) take(offer owner.Offer, err error) {
	o.rendered = true
	o.fault = cmp.Or(err, offer.Fault)
	snap := offer.Snapshot
	if snap == nil {
		if errors.Is(o.fault, desired.ErrEmpty) {
			o.wants = map[object.ID]bool{}
		}
		return
	}
	o.wants = make(map[object.ID]bool, len(snap.Manifests))
	for _, m := range slices.Concat(snap.Manifests, snap.Unverified.Objects) {
		o.wants[m.ID] = true
	}
	for id := range snap.Kept {
		o.wants[id] = true
	}
}

func (o *outlook) mark(name string) string {
	return object.Digest([]string{name, o.entry, o.files})[:12]
}

// isFresh reports whether an outlook, which may be nil, is that of a set's latest inputs. The caller holds mu.
func (g *Group) isFresh(o *outlook, s *slot) bool {
	e := g.view.byName[s.name]
	if o == nil || e == nil || e.slot != s || o.entry != e.digest {
		return false
	}
	f := g.feedOf(s)
	if f.latest == nil || f.fault != nil {
		return o.files == "" && errors.Is(o.fault, errFetching) == (f.fault == nil)
	}
	if o.serial != f.latest.serial {
		o.serial = f.latest.serial
		o.stale = o.files == "" || o.reads.Digest(f.latest.files) != o.files
	}
	return !o.stale
}

// failureLife is how long the failure of a probe is believed, as it may be the cluster's.
const failureLife = 30 * time.Second

// knownOutlook returns nil if the set has to be probed.
func (g *Group) knownOutlook(s *slot) *outlook {
	g.mu.Lock()
	defer g.mu.Unlock()
	if m := s.member; m != nil && g.isFresh(m.outlook, s) && m.outlook.rendered {
		s.probed = nil
		return m.outlook
	}
	if g.isFresh(s.probed, s) && (s.probed.fault == nil || time.Since(s.probed.made) < failureLife) {
		return s.probed
	}
	return nil
}

// outlookOf returns what a set wants now, whichever process deploys it.
func (g *Group) outlookOf(ctx context.Context, e *entry) *outlook {
	if e.listed.Fault != nil {
		return &outlook{entry: e.digest, fault: e.listed.Fault}
	}
	if known := g.knownOutlook(e.slot); known != nil {
		return known
	}
	e.probing.Lock()
	defer e.probing.Unlock()
	if known := g.knownOutlook(e.slot); known != nil {
		return known
	}
	probed := g.probe(ctx, e.slot)
	if ctx.Err() == nil {
		g.mu.Lock()
		defer g.mu.Unlock()
		e.probed = probed
	}
	return probed
}

// probe renders a set as its own pass would, and writes nothing.
func (g *Group) probe(ctx context.Context, s *slot) (seen *outlook) {
	seen = &outlook{}
	crash := pace.Catch(func() {
		r, err := g.newReader(ctx, s, true)
		var offer owner.Offer
		if err == nil {
			offer, seen, err = r.fetch(ctx, firstFetchTime)
		}
		if err == nil && offer.Fault == nil {
			offer, seen.renames = r.renderAsRenamed(ctx, offer)
		}
		seen.take(offer, err)
	})
	if crash != nil {
		seen.take(owner.Offer{}, crash)
	}
	return seen
}

// parallelProbes leaves most of the machine to the sets that deploy.
const parallelProbes = 8

// survey returns the outlook of each entry of a view.
func (g *Group) survey(ctx context.Context, v *view) []*outlook {
	outlooks := make([]*outlook, len(v.entries))
	var probes errgroup.Group
	probes.SetLimit(parallelProbes)
	for i, e := range v.entries {
		if outlooks[i] = g.knownOutlook(e.slot); outlooks[i] == nil {
			probes.Go(func() error {
				outlooks[i] = g.outlookOf(ctx, e)
				return nil
			})
		}
	}
	_ = probes.Wait() // An outlook has its own fault.
	return outlooks
}

// asSibling returns a set as the decisions know it. The caller holds mu.
func (g *Group) asSibling(e *entry, o *outlook) decide.Sibling {
	stored := g.onRecord(e.key)
	s := decide.Sibling{Name: e.name, Wants: o.wants, InStep: e.member != nil || stored.Seen == g.view.commit}
	if o.wants == nil {
		s.Mark = o.mark(e.name)
		s.Unchanged = stored.Entry == o.entry && stored.Entry != "" && (o.files == "" || stored.Files == o.files)
	}
	return s
}
