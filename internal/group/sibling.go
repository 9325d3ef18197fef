package group

import (
	"cmp"
	"context"
	"path"
	"sync"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/engine"
	"github.com/trueup-gitops/trueup/internal/group/record"
	"github.com/trueup-gitops/trueup/internal/inventory/secrets"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/owner"
)

// sibling is what a member and a leaver have in common: a standalone set that knows of the others.
type sibling struct {
	*reader
	// wake asks for a pass. It is nil until the set is followed, and woken says whether one was asked for before.
	wake  func()
	woken bool
	// outcome is that of its last pass. busy is set from a change until the pass for that has ended, or failed.
	outcome owner.Outcome
	busy    bool
	// moving has the objects that it keeps until another set has applied them.
	moving []object.ID
}

func (g *Group) newSibling(ctx context.Context, s *slot) (*sibling, error) {
	r, err := g.newReader(ctx, s, s.Settings.DryRun)
	if err != nil {
		return nil, err
	}
	r.Share(g.sharedWith(s.key, true))
	return &sibling{reader: r, busy: true}, nil
}

// Settings returns those of this set.
func (s *sibling) Settings() engine.Settings { return s.slot.Settings }

// Client implements owner.Sibling.
func (s *sibling) Client() *cluster.Client { return s.client }

// Follow also tells when the group has news for the set.
func (s *sibling) Follow(ctx context.Context, changed func()) {
	s.group.mu.Lock()
	s.wake = changed
	if s.woken {
		changed()
	}
	s.group.mu.Unlock()
	s.Set.Follow(ctx, changed)
}

// Transfer implements owner.Sibling.
func (s *sibling) Transfer(ctx context.Context, id object.ID, meta object.Meta, deployment bool) decide.Transfer {
	g := s.group
	claimant := meta.Claimant(id, object.BySet)
	if claimant.By == nil || s.Labelled(meta) {
		return decide.Transfer{}
	}
	key := record.Key(claimant.Namespace, claimant.Name)
	g.mu.Lock()
	v := g.view
	former, hasLeft := v.left[key]
	e := v.byName[claimant.Name]
	keys := []string{key}
	for _, heir := range g.stored.Heirs(key) {
		if !hasLeft { // The first name that the file lists is the set's present one.
			break
		}
		keys = append(keys, heir)
		if listed := v.byName[path.Base(heir)]; listed != nil {
			key, e, hasLeft = heir, listed, false
		}
	}
	g.await(s, path.Base(key))
	g.mu.Unlock()

	holder := decide.Sibling{Name: former.Name, Wants: map[object.ID]bool{}, InStep: true}
	switch {
	case hasLeft && v.fault == nil:
	case e != nil && e.key == key:
		seen := g.outlookOf(ctx, e)
		g.mu.Lock()
		holder = g.asSibling(e, seen)
		g.mu.Unlock()
	default:
		return decide.Transfer{}
	}
	if holder.Wants != nil && !holder.Wants[id] {
		for _, key := range keys { // During a rename the inventory may be under any of the names.
			holder.Paused = holder.Paused || g.isPaused(ctx, path.Dir(key), path.Base(key), s.slot.Settings.MaxPause)
			holder.Pinned = holder.Pinned || g.isPinned(ctx, path.Dir(key), path.Base(key))
		}
	}
	return decide.Receive(id, holder, deployment)
}

// isPinned also holds for a set whose inventory cannot be read.
func (g *Group) isPinned(ctx context.Context, namespace, name string) bool {
	stored := secrets.Open(g.Engine.Cluster, namespace, name, true)
	return stored.Refresh(ctx) != nil || stored.Pin().At(time.Now()).IsSet()
}

// isPaused also holds for a set whose inventory cannot be read.
func (g *Group) isPaused(ctx context.Context, namespace, name string, limit time.Duration) bool {
	head, err := g.Engine.Cluster.GetMetadata(ctx, secrets.Ref(namespace, name))
	if err != nil || head == nil {
		return err != nil
	}
	// Whatever time the annotation names may have been granted.
	granted, _ := time.Parse(time.RFC3339, head.GetAnnotations()[object.PauseKey])
	return decide.SetPause(live.Sight(head, live.View{}), decide.Pause{}, granted, time.Now(), limit).Active()
}

// Whereabouts implements owner.Sibling.
func (s *sibling) Whereabouts(ctx context.Context, dropped []object.ID) decide.Whereabouts {
	g := s.group
	g.mu.Lock()
	v := g.view
	lagged := s.awaitLagging() // A source that catches up during the survey may have been surveyed before that.
	g.mu.Unlock()
	outlooks := s.survey(ctx, v)
	damaged := s.damagedCopies(dropped, v, outlooks)

	g.mu.Lock()
	var siblings []decide.Sibling
	for i, e := range v.entries {
		if e.key != s.slot.key { // What a rollback drops, the set's own latest commit may still have.
			siblings = append(siblings, g.asSibling(e, outlooks[i]))
		}
	}
	found := decide.Give(dropped, siblings, g.onRecord(s.slot.key).Despite)
	for _, name := range found.Awaited {
		g.await(s, name)
	}
	switch lags := cmp.Or(s.awaitLagging(), lagged); {
	case v.fault != nil:
		found.Doubt = "not pruned while the sets file cannot be read, as it may have moved to another set"
		g.await(s, afterPoll)
	case v != g.view:
		found.Doubt = "not pruned yet, as a newer commit has come"
		s.requestPass()
	case lags != "":
		found.Doubt = lags
	case damaged != "":
		found.Doubt = "not pruned, as it may have moved to another set, where " + damaged
		g.await(s, afterPoll)
	}
	g.mu.Unlock()

	moving := s.forgetApplied(ctx, found.Moving)
	g.mu.Lock()
	defer g.mu.Unlock()
	s.moving = moving
	if (found.Doubt != "" || len(found.InUse) > 0) && len(moving) < len(found.Moving) && !s.slot.Settings.DryRun {
		s.requestPass() // The doubt may have ended with the move.
	}
	return found
}

// awaitLagging says why nothing may be pruned while another set of the same repository may lack this commit, or is "".
// The set is woken after the next fetch. The caller holds mu.
func (s *sibling) awaitLagging() string {
	lagging := s.group.pollLagging(cmp.Or(s.feed, s.group.main))
	if lagging == nil {
		return ""
	}
	s.group.await(s, afterPoll)
	if lagging.fault != nil {
		return "not pruned, as it may have moved to a set of the same repository that cannot be fetched: " + lagging.fault.Error()
	}
	return "not pruned yet, as other sets of the same repository have yet to fetch this commit"
}

// damagedCopies describes a file of another set that has no manifests, and has the name of one that a dropped object
// was in. It returns "" if there is none.
func (s *sibling) damagedCopies(dropped []object.ID, v *view, outlooks []*outlook) string {
	fileNames := map[string]bool{}
	for _, id := range dropped {
		if r, _ := s.Inventory().Get(id); r.File != "" {
			fileNames[path.Base(r.File)] = true
		}
	}
	for i, o := range outlooks {
		for _, damage := range o.damage {
			if v.entries[i].key != s.slot.key && !damage.Partial && fileNames[path.Base(damage.Name)] {
				return damage.Name + " " + damage.Why
			}
		}
	}
	return ""
}

// forgetApplied drops the records of the objects that are gone or have another set's labels, and returns the others.
func (s *sibling) forgetApplied(ctx context.Context, moving map[object.ID]string) (kept []object.ID) {
	var mu sync.Mutex
	var reads errgroup.Group
	reads.SetLimit(parallelProbes)
	for id := range moving {
		reads.Go(func() error {
			u, _, err := s.client.Find(ctx, id)
			if err == nil && (u == nil || !s.Labelled(object.MetaOf(u))) {
				s.Inventory().Drop(id)
				return nil
			}
			mu.Lock()
			defer mu.Unlock()
			kept = append(kept, id)
			return nil
		})
	}
	_ = reads.Wait() // What cannot be read is kept.
	return kept
}

// requestPass is called with mu held.
func (s *sibling) requestPass() {
	s.woken = true
	if s.wake != nil {
		s.wake()
	}
}
