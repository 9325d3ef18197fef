package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
)

// manyReads is the number of objects of a kind from which a list is cheaper than reading each.
const manyReads = 50

// pass takes one snapshot to the cluster: plan all, note the intent, write in stages, prune, store, wait.
type pass struct {
	*set
	snap   *snapshot
	steps  []*step
	byID   map[object.ID]*step
	stale  []inventory.Record
	report Report
	// driftOnly keeps the pass from deploying and pruning.
	driftOnly bool
	// refused is set if the snapshot did not come into force, as some deployment could be foreseen to fail.
	refused bool
	// withheld says why the remaining deployments are not made.
	withheld string
	// marked has the objects that this pass, and none before it, marked as being deployed or pruned.
	marked []object.ID
	// previous is the revision that was in force before.
	previous string
}

func (s *set) newPass(snap *snapshot, full bool) *pass {
	p := &pass{set: s, snap: snap, byID: make(map[object.ID]*step, len(snap.manifests)), report: newReport(s.name, s.options.DryRun)}
	p.report.Revision, p.report.Warnings = snap.revision, slices.Clone(snap.warnings)
	for _, manifest := range snap.manifests {
		st := s.newStep(snap, manifest, full)
		p.steps, p.byID[manifest.ID] = append(p.steps, st), st
	}
	p.stale = where(s.inventory.All(), func(record inventory.Record) bool { return snap.byID[record.ID] == nil })
	slices.SortFunc(p.stale, func(a, b inventory.Record) int { return object.Compare(b.ID, a.ID) })
	return p
}

func (p *pass) run(ctx context.Context) Report {
	p.deploying.Store(true)
	defer p.deploying.Store(false)
	if notice := p.tendSetPause(ctx); notice != "" {
		p.report.Warnings = append(p.report.Warnings, notice)
	}
	if p.driftOnly {
		for _, st := range where(p.steps, func(st *step) bool { return st.deployment }) {
			st.withhold("not applied, because of the errors in its revision")
		}
	}
	p.watch(ctx, p.snap, p.inForce.Load())
	p.observe(ctx)
	p.plan(ctx)

	err := p.checkHome(ctx)
	if p.refused = err != nil || anyRefused(p.steps); !p.refused {
		err = p.begin(ctx)
		p.refused = err != nil
	}
	p.report.fail(err)
	if p.refused {
		for _, st := range where(p.steps, (*step).pending) {
			st.withhold("nothing is written, because of the errors in this pass")
		}
		return p.conclude(nil)
	}

	p.write(ctx)
	p.noteHalfway(ctx)
	pruned := p.prune(ctx)
	p.report.fail(p.save(ctx))
	p.conclude(pruned)
	p.afterwards(ctx)
	return p.report
}

func timeLeft(ctx context.Context) time.Duration {
	deadline, _ := ctx.Deadline()
	return time.Until(deadline)
}

func (st *step) pending() bool { return st.entry.Action == "" }

// changes reports whether the assessment found something to write.
func (st *step) changes() bool {
	return st.err == nil && st.plan != nil && st.plan.Action != apply.None
}

func (st *step) isPaused() bool {
	return !st.untouchable && st.withSetPause(st.ownPause(st.manifest.ID, st.seen)).active()
}

// withhold concludes a step without acting on it.
func (st *step) withhold(reason string) {
	st.describe()
	switch {
	case st.skip != "":
		st.conclude(Skipped, st.skip)
	case st.changes() || (st.deployment && st.plan == nil && st.err == nil):
		st.conclude(Skipped, reason)
	case st.err != nil:
		st.conclude(Failed, st.err.Error())
	default:
		st.conclude(Unchanged, "")
	}
}

// observe finds the set's objects: in the watch cache, or else with a list for each kind.
func (p *pass) observe(ctx context.Context) {
	unwatched, toRead := map[cluster.Resource]bool{}, map[cluster.Resource]int{}
	for _, st := range p.steps {
		resource, err := p.cluster.Resource(st.manifest.GVK())
		if err != nil {
			continue
		}
		if !st.lookUp() {
			unwatched[resource] = true
		} else if st.seen != nil && st.needsPlan() {
			toRead[resource]++
		}
	}
	kinds := p.kindsOf(p.snap.manifests)
	for resource := range kinds {
		if !unwatched[resource] && toRead[resource] < manyReads {
			delete(kinds, resource)
		}
	}
	live.List(ctx, p.snap.planner.Cluster, kinds, p.selector, func(u *unstructured.Unstructured, item cluster.Item) {
		if st := p.byID[object.IDOf(u)]; st != nil && st.manifest.GVK() == u.GroupVersionKind() {
			if st.seen, st.listed = live.Sight(u, p.self), nil; st.needsPlan() {
				st.listed = &item
			}
		}
	})
}

// plan assesses every object. Definitions go first, as they tell which of the others cannot be validated yet.
func (p *pass) plan(ctx context.Context) {
	isDefinition := func(st *step) bool { return st.stage() == object.StageDefinitions }
	open := where(p.steps, (*step).pending)
	each(p.engine, "planning", where(open, isDefinition), func(st *step) { st.assess(ctx) })
	each(p.engine, "planning", where(open, func(st *step) bool { return !isDefinition(st) }), func(st *step) {
		if prerequisite := p.missingHome(st); prerequisite != nil && st.notWanted() == "" {
			st.awaitHome(ctx, prerequisite)
		} else {
			st.assess(ctx)
		}
	})
	p.deferFailures(ctx, open)
	for _, st := range where(open, func(st *step) bool { return st.deployment && st.err != nil && st.isPaused() }) {
		st.invalid = st.reread(ctx) == nil && p.snap.planner.IsInvalid(ctx, st.request(), st.err)
	}
}

// anyRefused reports whether the dry-run refused a deployment among steps.
func anyRefused(steps []*step) bool {
	return slices.ContainsFunc(steps, func(st *step) bool {
		return st.deployment && st.pending() && st.err != nil && !errors.Is(st.err, errDeleting) && (st.invalid || !st.isPaused())
	})
}

func (p *pass) homeID() object.ID {
	return object.ID{Kind: object.Namespace.Kind, Name: p.options.Namespace}
}

// checkHome fails if there is no namespace for the inventory, and will be none.
func (p *pass) checkHome(ctx context.Context) error {
	if p.flux != nil || p.inventory.Head() != nil || p.byID[p.homeID()] != nil {
		return nil
	}
	// Whoever may not read the namespace finds out when the inventory is written.
	if ref, err := p.cluster.Ref(p.homeID(), ""); err == nil {
		if found, err := p.cluster.GetMetadata(ctx, ref); err == nil && found == nil {
			return fmt.Errorf("the namespace %s, which is to hold the inventory, does not exist; create it, add it to the source, or change --namespace", p.options.Namespace)
		}
	}
	return nil
}

// deploys reports whether the pass may write its revision, and so has to keep the inventory's account of that.
func (p *pass) deploys() bool { return p.flux == nil && !p.options.DryRun && !p.driftOnly }

// begin puts the snapshot in force. First the inventory learns of every object that is about to be written, so
// that none is orphaned by a crash, and no other process takes the deployment for drift.
func (p *pass) begin(ctx context.Context) error {
	if p.deploys() {
		if home := p.byID[p.homeID()]; home != nil && home.seen == nil && p.inventory.Head() == nil {
			home.lockAndSettle(ctx)
		}
		mustSave := len(p.stale) > 0
		for _, st := range p.steps {
			if st.pending() && st.deployment && st.changes() && !st.isPaused() {
				p.mark(st.manifest.ID)
				mustSave = true
			}
			// Noted here, as an object that is skipped or paused never gets the annotation.
			if record, recorded := p.inventory.Get(st.manifest.ID); recorded && record.Protected != (st.manifest.Protection() != "") {
				p.inventory.Update(record.ID, func(record *inventory.Record) { record.Protected = !record.Protected })
				mustSave = true
			}
		}
		for _, record := range p.stale {
			p.mark(record.ID)
		}
		p.previous = p.inventory.Revision()
		if p.inventory.SetRevision(p.snap.revision); mustSave {
			if err := p.inventory.Save(ctx); err != nil {
				p.inventory.SetRevision(p.previous)
				return err
			}
		}
	}
	p.inForce.Store(p.snap)
	return nil
}

func (p *pass) mark(id object.ID) {
	if p.inventory.Update(id, func(record *inventory.Record) { record.Deploying = true }) {
		p.marked = append(p.marked, id)
	}
}

// noteHalfway records whether the revision stopped halfway. If so, the objects that it never reached are unmarked,
// so that they are guarded as they were last applied.
func (p *pass) noteHalfway(ctx context.Context) {
	switch {
	case !p.deploys():
	case p.withheld == "":
		p.inventory.SetEarlier("")
	// The marks stay if another run has begun meanwhile, as it relies on them.
	case p.inventory.Refresh(ctx) == nil && p.inventory.Revision() == p.snap.revision:
		p.inventory.SetEarlier(cmp.Or(p.inventory.Earlier(), p.previous))
		for _, id := range p.marked {
			if st := p.byID[id]; st == nil || !st.attempted {
				p.inventory.Update(id, func(record *inventory.Record) { record.Deploying = false })
			}
		}
	}
}

func (st *step) lockAndSettle(ctx context.Context) {
	st.track.Lock()
	defer st.track.Unlock()
	st.settle(ctx)
	st.plan = nil
}

// write settles the objects stage by stage, in parallel within each.
func (p *pass) write(ctx context.Context) {
	for stage := object.StageDefinitions; stage <= object.StageAdmission; stage++ {
		p.validateAwaiting(ctx, stage)
		steps := where(p.steps, func(st *step) bool { return st.pending() && st.stage() == stage })
		troubled := stage == object.StageAdmission && p.anyFailed()
		each(p.engine, "applying", steps, func(st *step) {
			switch {
			case st.deployment && p.withheld != "" && !st.isPaused():
				st.withhold(p.withheld)
			case st.deployment && troubled && st.seen == nil:
				st.withhold("not created, as the service behind it may be among the objects that failed")
			default:
				st.lockAndSettle(ctx)
			}
		})
		if stage == object.StageDefinitions {
			p.report.fail(p.awaitDefinitions(ctx, steps))
		}
	}
}

func (p *pass) anyFailed() bool {
	return slices.ContainsFunc(p.steps, func(st *step) bool { return st.deployment && st.entry.Action == Failed })
}

func (p *pass) conclude(pruned []Object) Report {
	for _, st := range p.steps {
		p.report.add(st.entry)
	}
	for _, entry := range pruned {
		p.report.add(entry)
	}
	return p.report
}

// afterwards waits for readiness, and under Run tidies up and catches up with the watch.
func (p *pass) afterwards(ctx context.Context) {
	var awaited []*object.Manifest
	deployed := false
	for _, st := range p.steps {
		if action := st.entry.Action; action == Unchanged || action == Created || action == Configured || action == Recreated {
			awaited, deployed = append(awaited, st.manifest), deployed || (st.deployment && action != Unchanged)
		}
	}
	waits := p.options.Wait && !p.options.DryRun && len(p.report.Errors) == 0
	if p.daemon == nil {
		if waits {
			p.report.fail(p.waitUntilReady(ctx, awaited))
		}
		return
	}
	if waits && deployed {
		p.waitInBackground(p.snap.revision, awaited)
	}
	p.watch(ctx, p.snap)
	p.forgetGone(p.snap)
	for _, st := range p.steps {
		// An event that came while the object was still to be deployed, or no snapshot was in force, was dropped.
		settled := st.seen
		st.lookUp()
		changed := st.seen != nil && (settled == nil || settled.State != st.seen.State)
		vanished := st.seen == nil && settled != nil && st.entry.Action == Unchanged
		if changed || vanished {
			st.wakeIn(0)
		}
	}
}
