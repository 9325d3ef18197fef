package reconcile

import (
	"context"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/admission"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/rollout"
	"github.com/trueup-gitops/trueup/internal/watch"
)

// manyReads is the number of objects of a kind from which a list is cheaper than reading each.
const manyReads = 50

// pass takes one revision to the cluster: plan all, note the intent, write in waves, wait, prune, store.
type pass struct {
	set *set
	// inForce is what the pass puts in force, and snap its target.
	inForce *rollout.InForce
	snap    *desired.Snapshot
	steps   []*step
	byID    map[object.ID]*step
	// stale has the objects that have left the set, in the order of pruning.
	stale    []inventory.Record
	mutators *admission.Mutators
	order    rollout.Order
	// disorder is why there is no order.
	disorder error
	progress rollout.Progress
	// resumes is set if an earlier pass left a rollout unfinished, and rollsOut if so or if this one has work.
	resumes, rollsOut bool
	gateFailed        bool
	ownWatch          ownWatch
	report            Report
	nextAt            time.Time
}

// passOver returns a pass that deploys snap, or guards it if that is not trueup's job.
func (s *set) passOver(snap *desired.Snapshot, full bool) *pass {
	p := s.newPass(rollout.Only(snap), rollout.Guard())
	if s.deploys() {
		p = s.newPass(s.inForce.Load().Succeed(snap, s.inventory.All()), rollout.Of(snap.Revision, snap.Origin))
		p.order, p.disorder = rollout.Arrange(snap)
		p.resumes = s.inventory.Revisions().Underway
	}
	for _, manifest := range snap.Manifests {
		p.add(snap, manifest, full)
	}
	if !p.order.IsPlain() {
		slices.SortStableFunc(p.steps, func(a, b *step) int { return p.order.Compare(a.key, b.key) })
	}
	p.findStale()
	return p
}

// passGuarding returns a pass that guards each object as it was last applied.
func (s *set) passGuarding(inForce *rollout.InForce, full bool) *pass {
	p := s.newPass(inForce, rollout.Guard())
	for _, candidate := range inForce.Snapshots() {
		for _, m := range candidate.Manifests {
			if snap, manifest := inForce.Lookup(s.record(m.ID)); manifest != nil && p.byID[m.ID] == nil {
				p.add(snap, manifest, full)
			}
		}
	}
	slices.SortFunc(p.steps, func(a, b *step) int { return object.Compare(a.manifest.ID, b.manifest.ID) })
	p.findStale()
	return p
}

func (s *set) newPass(inForce *rollout.InForce, progress rollout.Progress) *pass {
	snap := inForce.Target
	p := &pass{set: s, inForce: inForce, snap: snap, progress: progress, byID: map[object.ID]*step{}, report: newReport(s.identity.Name, s.settings.DryRun)}
	p.mutators = &admission.Mutators{Cluster: s.engine.cluster}
	p.report.Revision = snap.Revision
	p.report.Warnings = slices.Clone(snap.Warnings)
	return p
}

func (p *pass) add(snap *desired.Snapshot, manifest *object.Manifest, full bool) {
	st := p.set.newStep(snap, manifest, full || (p.set.deploys() && len(p.set.record(manifest.ID).Admission.Dropped) > 0), p.mutators)
	if wave, placed := p.order.WaveOf(manifest.ID); placed {
		st.wave = &wave.Number
		st.rank = p.order.RankOf(manifest.ID)
	}
	if st.hook = p.set.hookOf(manifest); st.hook != nil { // It rests, unless planRuns finds it due.
		st.deployment = false
		st.run = st.record().Run
		st.describe()
		st.conclude(Unchanged, "")
	}
	p.steps = append(p.steps, st)
	p.byID[st.manifest.ID] = st
}

func (p *pass) findStale() {
	p.stale = where(p.set.inventory.All(), func(record inventory.Record) bool { return p.byID[record.ID] == nil })
	slices.SortFunc(p.stale, func(a, b inventory.Record) int { return object.Compare(b.ID, a.ID) })
}

func (p *pass) run(ctx context.Context) passResult {
	if service := p.set.service; service != nil {
		service.passing.Store(true)
		defer service.passing.Store(false)
	}
	defer func() { p.ownWatch.close() }()
	if p.disorder != nil {
		p.progress = p.progress.Refuse()
		p.report.fail(p.disorder)
		return passResult{report: p.report}
	}
	notice, until := p.set.tendSetPause(ctx)
	if notice != "" {
		p.report.Warnings = append(p.report.Warnings, notice)
	}
	p.nextAt = until
	if p.progress.State == rollout.Guarding {
		p.withhold(where(p.steps, func(st *step) bool { return st.deployment }))
	}
	p.set.watch(ctx, slices.Concat(p.inForce.Snapshots(), p.set.inForce.Load().Snapshots())...)
	p.doubtMutations(ctx)
	p.observe(ctx)
	p.plan(ctx)

	p.report.fail(p.begin(ctx))
	if p.progress.State == rollout.Refused {
		p.withhold(where(p.steps, (*step).pending))
		p.conclude(nil)
		return passResult{report: p.report, nextAt: p.nextAt}
	}
	p.write(ctx)
	p.end()
	p.linkGenerated(ctx)
	pruned := p.prune(ctx)
	deployed := p.noteDeploy(pruned)
	p.report.fail(p.store(ctx))
	p.conclude(pruned)
	if p.set.service != nil {
		p.catchUp(ctx)
	}
	return passResult{report: p.report, nextAt: p.nextAt, deployed: deployed}
}

func (st *step) pending() bool { return st.entry.Action == "" }

func (p *pass) withhold(steps []*step) {
	for _, st := range steps {
		st.withhold(p.progress.Withholds())
	}
}

// withhold concludes a step without acting on it.
func (st *step) withhold(reason string) {
	st.describe()
	switch {
	case st.screening.Reason != "":
		st.conclude(Skipped, st.screening.Reason)
	case st.changes() || (st.deployment && st.plan == nil && st.err == nil):
		st.conclude(Skipped, reason)
	case st.err != nil:
		st.conclude(Failed, st.err.Error())
	default:
		st.conclude(Unchanged, "")
	}
}

// doubtMutations has those objects planned that a webhook changed, if no webhook could do so now. A daemon leaves
// that to its hourly check.
func (p *pass) doubtMutations(ctx context.Context) {
	for _, st := range p.steps {
		if p.set.settings.Continuous || st.full || !st.record().Admission.Mutated {
			continue
		}
		ref, err := p.set.engine.cluster.Ref(st.manifest.ID, st.manifest.Version)
		st.full = err == nil && !p.mutators.Cover(ctx, ref, st.manifest.Labels)
	}
}

// observe finds the set's objects: in the watch cache, or else with a list for each kind.
func (p *pass) observe(ctx context.Context) {
	unwatched, toRead := map[cluster.Resource]bool{}, map[cluster.Resource]int{}
	manifests := make([]*object.Manifest, len(p.steps))
	for i, st := range p.steps {
		manifests[i] = st.manifest
		resource, err := p.set.engine.cluster.Resource(st.manifest.GVK())
		if err != nil {
			continue
		}
		if !st.lookUp() {
			unwatched[resource] = true
		} else if st.seen != nil && st.needsPlan() {
			toRead[resource]++
		}
	}
	kinds := p.set.kindsOf(manifests)
	for resource := range kinds {
		if !unwatched[resource] && toRead[resource] < manyReads {
			delete(kinds, resource)
		}
	}
	watch.List(ctx, p.snap.Planner.Cluster, kinds, p.set.identity.Selector, func(u *unstructured.Unstructured, item cluster.Item) {
		st := p.byID[object.IDOf(u)]
		if st == nil || st.manifest.GVK() != u.GroupVersionKind() {
			return
		}
		st.seen = live.Sight(u, p.set.identity.View)
		st.listed = nil
		if st.needsPlan() && item.Size() < object.BulkySize { // A large one is read again when its turn comes.
			st.listed = &item
		}
	})
}

// plan assesses every object. Definitions go first, as they tell which of the others cannot be validated yet.
func (p *pass) plan(ctx context.Context) {
	isDefinition := func(st *step) bool { return st.stage == object.StageDefinitions }
	open := where(p.steps, (*step).pending)
	p.set.engine.eachStep("planning", where(open, isDefinition), func(st *step) { st.assess(ctx) })
	p.set.engine.eachStep("planning", where(open, func(st *step) bool { return !isDefinition(st) }), func(st *step) {
		if prerequisite := p.missingHome(st); prerequisite != nil && decide.Unwanted(st.subject()) == "" {
			st.awaitHome(ctx, prerequisite)
		} else {
			st.assess(ctx)
		}
	})
	p.deployGainedFields(open)
	p.planRuns(ctx)
	p.deferFailures(ctx, where(p.steps, (*step).pending))
	p.checkNeeds(ctx)
	for _, st := range where(open, func(st *step) bool { return st.deployment && st.err != nil && st.isPaused() }) {
		if st.reread(ctx) == nil {
			st.invalid = st.snap.Planner.IsInvalid(ctx, st.request(), st.err)
		}
	}
}

func (st *step) lockAndSettle(ctx context.Context) {
	st.track.Lock()
	defer st.track.Unlock()
	later := st.settle(ctx)
	st.set.lookAgain(st.manifest.ID, later.at) // What failed is for the next pass, which backs off by itself.
	st.plan = nil
}

func (p *pass) anyFailed() bool {
	return slices.ContainsFunc(p.steps, func(st *step) bool { return st.deployment && st.entry.Action == Failed })
}

func (p *pass) conclude(pruned []Object) {
	listed := where(p.steps, func(st *step) bool { return st.entry.worthListing() })
	p.report.Objects = slices.Grow(p.report.Objects, len(listed)+len(pruned))
	for _, st := range p.steps {
		p.report.add(st.entry)
	}
	for _, entry := range pruned {
		p.report.add(entry)
	}
}

// catchUp tidies up, and queues the objects whose events were dropped: those that came while the object was marked
// as being deployed, or no revision was in force.
func (p *pass) catchUp(ctx context.Context) {
	s := p.set
	if p.progress.IsShort() {
		s.inForce.Store(s.withEarlier(ctx, s.inForce.Load()))
	}
	inForce := s.inForce.Load()
	s.watch(ctx, inForce.Snapshots()...)
	s.forgetGone(p.snap)
	now := time.Now()
	for _, st := range p.steps {
		settled := st.seen
		st.lookUp()
		changed := st.seen != nil && (settled == nil || settled.State != st.seen.State)
		vanished := st.seen == nil && settled != nil && st.entry.Action == Unchanged
		if changed || vanished {
			s.lookAgain(st.manifest.ID, now)
		}
	}
	p.takeVitals(ctx)
	if p.progress.IsShort() {
		for _, record := range s.inventory.All() {
			if snap, _ := inForce.Lookup(record); snap != inForce.Target {
				s.lookAgain(record.ID, now)
			}
		}
	}
}
