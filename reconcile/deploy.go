package reconcile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/internal/apierror"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/rollout"
)

// anyRefused reports whether the dry-run refused a deployment among steps.
func anyRefused(steps []*step) bool {
	return slices.ContainsFunc(steps, func(st *step) bool {
		return st.deployment && st.pending() && st.err != nil && !errors.Is(st.err, decide.ErrDeleting) && (st.invalid || !st.isPaused())
	})
}

// begin puts the revision in force, or refuses it.
func (p *pass) begin(ctx context.Context) error {
	err := errors.Join(p.checkHome(ctx), p.checkRadius(ctx))
	switch {
	case err != nil || anyRefused(p.steps):
		p.progress = p.progress.Refuse()
		p.giveUp()
	case p.progress.State == rollout.Validating:
		err = p.noteIntent(ctx)
	}
	if p.progress.State != rollout.Refused {
		p.putInForce()
	}
	return err
}

// homeID is the Namespace that holds the inventory.
func (s *set) homeID() object.ID {
	return object.ID{Kind: object.Namespace.Kind, Name: s.settings.Namespace}
}

// checkHome fails if there is no namespace for the inventory, and will be none.
func (p *pass) checkHome(ctx context.Context) error {
	if !p.set.deploys() || p.set.inventory.Head() != nil || p.byID[p.set.homeID()] != nil || len(p.steps) == 0 {
		return nil
	}
	client := p.set.engine.cluster
	// Whoever may not read the namespace finds out when the inventory is written.
	if ref, err := client.Ref(p.set.homeID(), ""); err == nil {
		if found, err := client.GetMetadata(ctx, ref); err == nil && found == nil {
			return fmt.Errorf("the namespace %s, which is to hold the inventory, does not exist; create it, add it to the source, or change --namespace", ref.Name)
		}
	}
	return nil
}

// noteIntent tells the inventory of every object that is about to be written, so that none is orphaned by a crash,
// and no other process takes the deployment for drift.
func (p *pass) noteIntent(ctx context.Context) error {
	inv := p.set.inventory
	before := inv.Revisions()
	if p.set.settings.DryRun { // Its marks would stay in memory, with no deployment to clear them.
		p.progress = p.progress.Begin(before, nil, p.size(), time.Now())
		return nil
	}
	if home := p.byID[p.set.homeID()]; home != nil && home.seen == nil && inv.Head() == nil {
		home.lockAndSettle(ctx)
	}
	// What must wait is marked only when its turn comes, so that it stays guarded until then.
	steps, stale := p.steps, p.stale
	if !p.order.IsPlain() {
		steps = nil
	}
	if p.set.settings.Prune && (!p.order.IsPlain() || p.set.settings.Wait) {
		stale = nil
	}
	marked := p.mark(steps, stale)
	scheduled := p.noteSchedule()
	reprotected := p.noteManifests()
	p.progress = p.progress.Begin(before, marked, p.size(), time.Now())
	inv.Advance(inv.Revision(), p.progress.Stored())
	// A run that is about to prune what is marked must learn that its revision is no longer in force.
	supersedes := before.Revision != p.snap.Revision && slices.ContainsFunc(inv.All(), func(record inventory.Record) bool { return record.Deploying })
	if len(marked) == 0 && !scheduled && !reprotected && !supersedes {
		return nil
	}
	err := inv.Save(ctx)
	if err != nil {
		p.progress = p.progress.Refuse()
		p.noteProgress(nil)
	}
	return err
}

// markLate is noteIntent for objects that had to wait.
func (p *pass) markLate(ctx context.Context, steps []*step, stale []inventory.Record) {
	if p.set.settings.DryRun || p.progress.State != rollout.Writing {
		return
	}
	marked := p.mark(steps, stale)
	if len(marked) == 0 {
		return
	}
	p.progress = p.progress.Marking(marked)
	if err := p.set.inventory.Save(ctx); err != nil {
		p.report.fail(err)
		p.progress = p.progress.Shut(awaitsInventory)
	}
}

const awaitsInventory = "not applied, as the inventory cannot be written"

// mark marks what is to be deployed or pruned, and returns those objects that had no mark yet.
func (p *pass) mark(steps []*step, stale []inventory.Record) map[object.ID]bool {
	marked := map[object.ID]bool{}
	mark := func(id object.ID, change func(*inventory.Record)) {
		if !p.set.record(id).Deploying {
			marked[id] = true
		}
		p.set.inventory.Update(id, change)
	}
	for _, st := range steps {
		// Until its kind is known, so is not whether the object has a namespace.
		if !st.pending() || !st.deployment || (!st.isServed() && !p.snap.Defines(st.manifest)) {
			continue
		}
		// When a pause ends, its object must get this revision and not go back to the last.
		if paused := st.isPaused(); (paused && st.record().Manifest != "") || (!paused && st.changes()) {
			mark(st.manifest.ID, func(record *inventory.Record) {
				record.Deploying = true
				if st.hook == nil && p.order.IsAwaited(st.key) && st.manifest.DeletesItself() {
					record.Run.Due = []object.Phase{object.Sync} // Its absence is not to pass for success.
				}
			})
		}
	}
	for _, record := range stale {
		mark(record.ID, func(record *inventory.Record) { record.Deploying = true })
	}
	return marked
}

// noteManifests records where each manifest is and whether it disables pruning, as that counts even for an object
// that is skipped or paused. It reports whether any protection has changed.
func (p *pass) noteManifests() (reprotected bool) {
	for _, st := range p.steps {
		protected := st.manifest.IsProtected()
		place := p.snap.PlaceOf(st.manifest, st.rank)
		if record, recorded := p.set.inventory.Get(st.manifest.ID); recorded && (record.Protected != protected || record.Place != place) {
			reprotected = reprotected || record.Protected != protected
			p.set.inventory.Update(record.ID, func(record *inventory.Record) {
				record.Protected = protected
				record.Place = place
			})
		}
	}
	return reprotected
}

func (p *pass) putInForce() {
	s := p.set
	s.inForce.Store(p.inForce)
	if s.service == nil {
		return
	}
	ids := make([]object.ID, 0, len(p.steps)+len(p.stale))
	for _, st := range p.steps {
		ids = append(ids, st.manifest.ID)
	}
	for _, record := range p.stale {
		if s.deploys() {
			ids = append(ids, record.ID)
		} else {
			s.inventory.Drop(record.ID) // It is the owner's to prune.
		}
	}
	s.service.daemon.index.replace(s, ids)
}

// end concludes the writing. Whatever the revision has not reached goes back to being guarded as last applied.
func (p *pass) end() {
	if p.progress.State == rollout.Guarding {
		return
	}
	results := rollout.Results{}
	for _, st := range p.steps {
		if st.deployment {
			results[st.manifest.ID] = st.result()
		}
	}
	if !p.set.settings.Prune || p.set.settings.Orphan {
		for _, record := range p.stale {
			results[record.ID] = rollout.Held
		}
	}
	p.progress = p.progress.End(results)
	if p.progress.State == rollout.Complete {
		p.set.inForce.Store(rollout.Only(p.snap))
		p.set.notes.revisited = ""
		p.set.notes.gate = gateNotes{}
	}
	if !p.set.settings.DryRun {
		if p.progress.State == rollout.Complete {
			p.forgetRuns()
		}
		p.noteProgress(results)
	}
}

// noteProgress leaves the inventory alone if another run has begun meanwhile, as that relies on the marks.
func (p *pass) noteProgress(results rollout.Results) {
	inv := p.set.inventory
	if !inv.Advance(p.snap.Revision, p.progress.Stored()) {
		return
	}
	for _, id := range p.progress.Unmarks(results) {
		if _, recorded := inv.Get(id); recorded {
			inv.Update(id, func(record *inventory.Record) { record.Deploying = false })
		}
	}
}

// store ends the pass's account in the inventory. A set that has nothing left keeps none.
func (p *pass) store(ctx context.Context) error {
	inv := p.set.inventory
	awaitsPruning := func(record inventory.Record) bool { _, recorded := inv.Get(record.ID); return recorded }
	moveAccepted := p.set.settings.Prune && p.set.settings.MaxPrune != (decide.Limit{})
	awaited := slices.ContainsFunc(p.stale, awaitsPruning)
	if p.progress.State != rollout.Complete || p.set.settings.DryRun || (awaited && !moveAccepted) {
		return p.set.save(ctx)
	}
	p.progress = p.progress.Pruned()
	p.noteProgress(nil)
	if len(p.steps) > 0 || awaited {
		return p.set.save(ctx)
	}
	removed, err := inv.Remove(ctx)
	if err != nil {
		p.report.Warnings = append(p.report.Warnings, err.Error())
	}
	if removed {
		return nil
	}
	return p.set.save(ctx)
}

// result says what came of a deployment.
func (st *step) result() rollout.Result {
	switch action := st.entry.Action; {
	case action == Paused, action == Unchanged && st.isDeployment():
		return rollout.Held
	case action == Unchanged || action.applies():
		return rollout.Reached
	case action != Failed:
		return rollout.Untried
	case st.attempted && !apierror.IsVerdict(st.err):
		return rollout.Unknown
	case st.deleted:
		return rollout.Broken
	case apierror.MayPass(st.err), errors.Is(st.err, decide.ErrDeleting):
		return rollout.Deferred
	case st.isIntact():
		return rollout.Intact
	}
	return rollout.Rejected
}

// isIntact reports whether nobody has written the object since it last matched a manifest.
func (st *step) isIntact() bool {
	record := st.record()
	return st.seen != nil && st.seen.UID == record.UID && st.seen.State == record.State
}

// giveUp is for a revision that a dead run began, and that is now refused. What that run never reached loses its mark.
func (p *pass) giveUp() {
	if stored := p.set.inventory.Revisions(); stored.Earlier == "" || stored.Revision != p.snap.Revision || p.set.settings.DryRun {
		return
	}
	for _, st := range where(p.steps, (*step).isIntact) {
		if !st.isPaused() {
			st.update(false, func(record *inventory.Record) { record.Deploying = false })
		}
	}
}
