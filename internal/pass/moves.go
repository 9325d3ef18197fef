package pass

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/cascade"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/engine"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/rollout"
)

// drive makes the board's moves until it says that the pass has ended.
func (p *pass) drive(ctx context.Context) {
	for move := p.board.Next(); move.Do != rollout.End; move = p.board.Next() {
		results := p.make(ctx, move)
		results.Cancelled = errors.Is(ctx.Err(), context.Canceled)
		p.outdated = p.outdated || errors.Is(results.Err, inventory.ErrOutdated) ||
			(errors.Is(results.Err, inventory.ErrRepinned) && p.board.Progress().Status == rollout.Validating)
		p.report.Fail(results.Err)
		p.board.After(results)
	}
}

// make carries one move out.
func (p *pass) make(ctx context.Context, move rollout.Move) (results rollout.Results) {
	ctx, cancel := contextOf(ctx, move)
	defer cancel()
	items := p.itemsOf(move.Tasks)
	switch move.Do {
	case rollout.Observe:
		results.Err = p.observe(ctx, items)
	case rollout.Assess:
		p.assess(ctx, items)
	case rollout.AssessRuns:
		p.assessRuns(ctx, items)
	case rollout.Diagnose:
		p.diagnose(ctx, items)
	case rollout.Validate:
		p.validate(ctx, items)
		items = p.pending() // Another object may have been moved to an earlier stage.
	case rollout.Retry:
		p.retry(ctx, items)
	case rollout.Check:
		results.Err = errors.Join(p.checkHome(ctx), p.checkPruning(ctx))
	case rollout.Remember:
		results.Err = p.set.Deployer.Remember(ctx, p.snap)
	case rollout.Store:
		results.Err = p.transact(ctx, move.Change)
	case rollout.PutInForce:
		p.putInForce()
	case rollout.Write:
		results = p.write(ctx, items, func(it *item) { it.Resolve(ctx, move.Reason) })
	case rollout.Start:
		p.makeReruns(items)
		results = p.write(ctx, items, func(it *item) { it.Start(ctx) })
	case rollout.Vacate:
		results.Err = p.awaitGone(ctx, items)
	case rollout.Withhold:
		results = p.write(ctx, items, func(it *item) { it.Withhold(move.Reason) })
	case rollout.Wait:
		results, items = p.wait(ctx, move.Name, move.Gate)
	case rollout.Yield:
		results = p.yield(ctx, items)
	case rollout.Tidy:
		p.tidy(ctx, items)
	case rollout.Prune:
		return p.prune(ctx, items, move.Reason)
	default:
		panic(fmt.Sprint("no action is known for the move ", move.Do))
	}
	results.Found = p.findings(items)
	return results
}

func contextOf(ctx context.Context, move rollout.Move) (context.Context, context.CancelFunc) {
	switch {
	case move.Late:
		return context.WithTimeout(context.WithoutCancel(ctx), 2*engine.SaveGrace)
	case !move.Deadline.IsZero():
		return context.WithDeadlineCause(ctx, move.Deadline, engine.ErrClaimExpired)
	}
	return ctx, func() {} // The pass's own watch outlasts the move.
}

// observe reads hooks and Jobs. The watch starts first, as a Job may be gone the moment that it ends.
func (p *pass) observe(ctx context.Context, items []*item) error {
	p.watchRuns(ctx, items)
	var mu sync.Mutex
	var faults []error
	engine.EachObject(p.set, "planning", items, func(it *item) {
		if err := it.Read(ctx); err != nil {
			mu.Lock()
			defer mu.Unlock()
			faults = append(faults, fmt.Errorf("%s: %s: %w", it.Manifest().Origin, it.Manifest().ID, err))
		}
	})
	return errors.Join(faults...)
}

// transact changes the inventory, even if ctx has ended.
func (p *pass) transact(ctx context.Context, change func(*inventory.Draft, time.Time) error) error {
	ctx, cancel := engine.WithGrace(ctx)
	defer cancel()
	return p.set.Inventory.Transact(ctx, func(draft *inventory.Draft) error { return change(draft, time.Now()) })
}

func (p *pass) write(ctx context.Context, items []*item, do func(*item)) (results rollout.Results) {
	if p.board.Progress().Status == rollout.Writing && p.set.Settings.Wait {
		p.watchRuns(ctx, list.Where(items, (*item).Changes))
	}
	engine.EachObject(p.set, "applying", items, do)
	p.circumstances.noteCreations(items)
	results.Outcomes = make([]rollout.Outcome, len(items))
	for i, it := range items {
		it.ShareSighting()
		if it.IsDeployment() && !it.isHook && it.Action().Applies() {
			p.changedAt = time.Now()
		}
		results.Outcomes[i] = it.outcome()
		if errors.Is(it.Err(), apply.ErrLingering) && errors.Is(context.Cause(ctx), engine.ErrClaimExpired) {
			results.Outcomes[i] = rollout.Outcome{Ending: rollout.Lingering, Result: rollout.Broken}
		}
	}
	results.Err = p.awaitDefinitions(ctx, items)
	return results
}

// awaitGone returns once the objects that were deleted under the names of these hooks or Jobs are gone.
func (p *pass) awaitGone(ctx context.Context, items []*item) error {
	for _, it := range items {
		for it.Read(ctx) != nil || (it.Seen() != nil && it.Seen().Deleting) {
			if cluster.Sleep(ctx, retryDelay) != nil {
				return fmt.Errorf("%s was deleted to run again, but its finalizers still hold it after --timeout %s", it.Manifest().ID, p.set.Settings.Timeout)
			}
		}
	}
	return nil
}

func (p *pass) tidy(ctx context.Context, hooks []*item) {
	finder := &cascade.Finder{Cluster: p.set.Cluster, Wanted: p.snap.Catalog}
	engine.EachObject(p.set, "applying", hooks, func(it *item) {
		if err := it.Delete(ctx, finder, decide.Tidying, it.Seen().UID); err != nil {
			// The server's message is left out, as a webhook may quote a Secret in it.
			reason := cmp.Or(string(apierrors.ReasonForError(err)), err.Error())
			it.Warn(fmt.Sprintf("it could not be deleted as its policy asks (%s)", reason))
		}
	})
}

func (p *pass) putInForce() {
	s := p.set
	s.PutInForce(p.inForce)
	if p.board.RollsOut() {
		p.doubtHealth()
		p.circumstances.forgetClasses() // The revision may bring a class that was missing.
	}
	if s.Daemon == nil {
		return
	}
	ids := make([]object.ID, 0, len(p.items)+len(p.stale))
	for _, it := range p.items {
		ids = append(ids, it.Manifest().ID)
	}
	for _, record := range p.stale {
		if s.Deploys() {
			ids = append(ids, record.ID)
		} else {
			s.Inventory.Drop(record.ID) // It is the owner's to prune.
		}
	}
	s.Daemon.Route(ids)
}
