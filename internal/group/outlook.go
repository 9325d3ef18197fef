package group

import (
	"cmp"
	"errors"
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/owner"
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
	// made is when the probe ended, if it is a probe's.
	made time.Time

	// rendered is set if wants or fault say how the rendering ended. A set that waits for another has not been rendered.
	rendered bool
	wants    map[object.ID]bool
	fault    error
	damage   []object.Damage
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
	o.damage = snap.Damage
	o.wants = make(map[object.ID]bool, len(snap.Manifests))
	for _, m := range slices.Concat(snap.Manifests, snap.Unverified.Objects) {
		o.wants[m.ID] = true
	}
	for id := range snap.Kept {
		o.wants[id] = true
	}
}

// hasFailed also holds for a rendering that is refused for being empty, as its files may be damaged.
func (o *outlook) hasFailed() bool { return o.wants == nil || errors.Is(o.fault, desired.ErrEmpty) }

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

// asSibling returns a set as the decisions know it. The caller holds mu.
func (g *Group) asSibling(e *entry, o *outlook) decide.Sibling {
	stored := g.onRecord(e.key)
	s := decide.Sibling{Name: e.name, Wants: o.wants, InStep: e.member != nil || stored.Seen == g.view.commit}
	if o.hasFailed() {
		// A failed rendering has asked for other files than the one that another process has deployed.
		isDeployedElsewhere := e.member == nil && e.From == nil && stored.Current == g.view.commit
		s.Mark = o.mark(e.name)
		s.Unchanged = stored.Entry == o.entry && stored.Entry != "" && (o.files == "" || stored.Files == o.files || isDeployedElsewhere)
	}
	return s
}
