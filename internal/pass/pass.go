package pass

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/internal/admission"
	"github.com/trueup-gitops/trueup/internal/chart"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/rollout"
)

// pass takes one revision to the cluster, or guards what is in force.
type pass struct {
	*Runner
	request Request
	// inForce is what the pass puts in force, and snap its target.
	inForce *desired.InForce
	snap    *desired.Snapshot
	// deploys is set unless the pass only corrects drift. disorder is why its revision has no order.
	deploys  bool
	revision rollout.Revision
	disorder error

	items []*item
	byID  map[object.ID]*item
	// stale has the objects that have left the set, in the order of pruning.
	stale []inventory.Record
	// kept has those that are not to be pruned, each with the reason.
	kept map[object.ID]string
	// pinned is the pin that has chosen the revision, if any.
	pinned inventory.Pin
	// whereabouts has those that other sets want, which are not among stale.
	whereabouts decide.Whereabouts
	// after is the Offer's.
	after    string
	mutators *admission.Mutators
	board    *rollout.Board
	ownWatch ownWatch

	// outdated is set if the pass must begin again, as another run has deployed the chart meanwhile, or the pin has changed.
	outdated bool

	// rules has the health rule of each object that has one.
	rules map[object.ID]*health.Rule
	// unreadyBefore has the health of the objects that were not ready when the pass began.
	unreadyBefore []health.Health
	// changedAt is when the pass last deployed or pruned an object other than a hook.
	changedAt time.Time
	// counted has the actions that the history has been told of.
	counted map[report.Action]int
	// unready is for Result.
	unready []string

	report report.Report
	pruned []report.Entry
	nextAt time.Time
}

// passOver returns a pass that deploys snap, or guards it if that is not trueup's job. pinned is the pin that has chosen snap.
func (r *Runner) passOver(snap *desired.Snapshot, pinned inventory.Pin, request Request) *pass {
	s := r.set
	p := r.newPass(desired.Only(snap), pinned, request)
	if s.Deploys() {
		p.deploys = true
		p.inForce = r.succeed(snap)
		p.revision = rollout.Revision{
			Name: snap.Revision, Identity: snap.Identity, Origin: snap.Origin, Release: snap.Release.Release, Basis: snap.Release.Basis, Damage: snap.Damage,
			Recipe: snap.Recipe, Pin: r.pin.Key(), Pinned: pinned.IsSet(),
			Restored: pinned.Rollback.IsSet() || (pinned.IsSet() && s.Inventory.Revisions().Restored),
		}
		// A commit that changes nothing of a group's set is not even noted in its inventory. The group's record has that.
		if stored := s.Inventory.Revisions(); s.Sibling != nil && stored.Identity == snap.Identity && !snap.Origin.Replaces(stored.Origin) {
			p.revision.Name = stored.Revision
			p.revision.Origin = stored.Origin
			p.revision.Recipe = cmp.Or(stored.Recipe, snap.Recipe)
		}
		p.revision.Order, p.disorder = rollout.Arrange(snap.Catalog, chart.HookOrder)
	}
	for _, manifest := range snap.Manifests {
		p.add(snap, manifest)
	}
	if order := p.revision.Order; !order.IsPlain() {
		slices.SortStableFunc(p.items, func(a, b *item) int { return order.Compare(a.id, b.id) })
	}
	p.findStale()
	return p
}

// succeed returns snap as the target, with the earlier revisions that objects still stand at.
func (r *Runner) succeed(snap *desired.Snapshot) *desired.InForce {
	return r.set.InForce().Succeed(snap, r.set.Inventory.Where(desired.Only(snap).Lacks))
}

// passGuarding returns a pass that guards each object as it was last applied.
func (r *Runner) passGuarding(inForce *desired.InForce, pinned inventory.Pin, request Request) *pass {
	p := r.newPass(inForce, pinned, request)
	for _, candidate := range inForce.Snapshots() {
		for _, m := range candidate.Manifests {
			if snap, manifest := inForce.Lookup(r.set.Record(m.ID)); manifest != nil && p.byID[m.ID] == nil {
				p.add(snap, manifest)
			}
		}
	}
	slices.SortFunc(p.items, func(a, b *item) int { return object.Compare(a.id, b.id) })
	p.findStale()
	return p
}

func (r *Runner) newPass(inForce *desired.InForce, pinned inventory.Pin, request Request) *pass {
	p := &pass{Runner: r, request: request, inForce: inForce, snap: inForce.Target, pinned: pinned}
	p.byID = make(map[object.ID]*item, len(p.snap.Manifests))
	p.mutators = &admission.Mutators{Cluster: r.set.Cluster}
	p.report = report.New(r.set.Identity.Name, r.set.Settings.DryRun)
	p.report.Revision = p.snap.Revision
	p.report.Warnings = slices.Clone(p.snap.Warnings)
	p.report.Commit = p.snap.Origin.Commit
	if origin := p.snap.Origin; origin.Chart != "" {
		p.report.Chart = report.Chart{Name: origin.Chart, Version: origin.ChartVersion, FormerVersion: r.set.Inventory.Revisions().ChartVersion}
	}
	return p
}

func (p *pass) add(snap *desired.Snapshot, manifest *object.Manifest) {
	s := p.set
	// The schema may have gained a field that was dropped before, which only a dry run shows.
	full := p.request.Full || (s.Deploys() && len(s.Record(manifest.ID).Admission.Dropped) > 0)
	it := &item{Step: s.NewStep(snap, manifest, full, p.mutators), id: manifest.ID, stage: object.StageOf(manifest.GroupKind())}
	var number *int
	if wave, placed := p.revision.Order.WaveOf(manifest.ID); placed {
		number = new(wave.Number)
	}
	hook := s.HookOf(manifest)
	it.isHook = hook != nil
	it.Label(number, hook)
	if p.pinned.IsSet() {
		it.Pin()
	}
	p.items = append(p.items, it)
	p.byID[it.id] = it
}

func (p *pass) findStale() {
	p.kept = map[object.ID]string{}
	hasLeft := func(record inventory.Record) bool {
		return p.byID[record.ID] == nil && !p.snap.Unverified.Covers(record.ID)
	}
	for _, record := range p.set.Inventory.Where(hasLeft) {
		if reason := cmp.Or(p.snap.Kept[record.ID], p.whySpared(record)); reason != "" {
			p.kept[record.ID] = reason
		} else {
			p.stale = append(p.stale, record)
		}
	}
	slices.SortFunc(p.stale, func(a, b inventory.Record) int { return object.Compare(b.ID, a.ID) })
}

func (p *pass) run(ctx context.Context) Result {
	if p.disorder != nil {
		p.report.Fail(p.disorder)
		return Result{Report: p.report}
	}
	p.passing.Store(true)
	defer p.passing.Store(false)
	defer p.ownWatch.close()
	p.ownWatch.life = ctx
	notice, until := p.set.TendPause(ctx)
	if notice != "" {
		p.report.Warnings = append(p.report.Warnings, notice)
	}
	p.nextAt = until
	p.assignRules()
	p.Watch(ctx, slices.Concat(p.inForce.Snapshots(), p.set.InForce().Snapshots())...)
	p.list(ctx)
	p.unreadyBefore = p.unreadyHealth()

	p.findMoves(ctx)
	p.board = p.newBoard()
	p.drive(ctx)

	var result Result
	if !p.wasRefused() {
		p.noteDelivery("")
		result.deployed = p.noteDeploy(ctx)
		p.report.Fail(p.store(ctx))
	}
	p.writeReport()
	if p.set.Daemon != nil && !p.wasRefused() {
		p.catchUp(ctx)
	}
	result.Report = p.report
	result.unready = p.unready
	result.outdated = p.outdated
	result.NextAt = decide.Earliest(p.nextAt, p.board.RetryAt())
	return result
}

func (p *pass) newBoard() *rollout.Board {
	s := p.set
	if !p.deploys {
		withheld := "not applied, because of the errors in its revision"
		if p.pinned.IsSet() {
			withheld = waitsForPin
		}
		return rollout.Guard(p.findings(list.Where(p.items, func(it *item) bool { return !it.isHook })), withheld)
	}
	settings := rollout.Settings{
		DryRun: s.Settings.DryRun, Wait: s.Settings.Wait || p.request.Wait, Prune: s.Settings.Prune, Orphan: s.Settings.Orphan,
		AcceptsMove: s.Settings.Prune && s.Settings.MaxPrune != decide.Limit{},
		Daemon:      s.Daemon != nil, BacksOff: s.Daemon != nil && !p.request.RetryNow, Claimant: p.claimant,
	}
	if s.Inventory.Head() == nil {
		settings.Home = s.Home()
	}
	return rollout.Deploy(p.revision, p.findings(p.items), p.staleIDs(), s.Inventory, settings)
}

func (p *pass) wasRefused() bool {
	return p.disorder != nil || p.board.Progress().Status == rollout.Refused
}

func (p *pass) staleIDs() []object.ID {
	ids := make([]object.ID, len(p.stale))
	for i, record := range p.stale {
		ids[i] = record.ID
	}
	return ids
}
