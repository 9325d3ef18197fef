package rollout

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
)

// process stands in for package pass: it makes a board's moves in a world, one at a time.
type process struct {
	*world
	settings  Settings
	inventory *inventory.Inventory
	// ended is what its watch has seen go.
	ended map[object.ID]*live.Sighting
	// flaky makes some writes fail.
	flaky bool

	// The rest is of the pass under way.
	board                      *Board
	catalog                    object.Catalog
	revision                   Revision
	found                      map[object.ID]*Finding
	stale                      []object.ID
	moves                      int
	epochOfBegin, epochOfClaim int
}

func (w *world) launch(daemon bool) *process {
	p := &process{world: w, inventory: inventory.Open(w, false), ended: map[object.ID]*live.Sighting{}}
	w.uids++
	p.settings = Settings{Prune: true, Daemon: daemon, BacksOff: daemon, Claimant: fmt.Sprint("p", w.uids)}
	w.processes = append(w.processes, p)
	return p
}

func (p *process) kill() {
	p.note("%s exits", p.settings.Claimant)
	p.processes = slices.DeleteFunc(p.processes, func(other *process) bool { return other == p })
}

func (p *process) must(err error) {
	if err != nil {
		p.fail("%v", err)
	}
}

func (p *process) beginPass(catalog object.Catalog) {
	p.must(p.inventory.Refresh(context.Background()))
	var digests []string
	var found []Finding
	p.catalog, p.found, p.stale, p.moves, p.epochOfBegin = catalog, map[object.ID]*Finding{}, nil, 0, -1
	order, err := Arrange(catalog, nil)
	p.must(err)
	for _, m := range slices.SortedStableFunc(slices.Values(catalog.Manifests), func(a, b *object.Manifest) int { return order.Compare(a.ID, b.ID) }) {
		digests = append(digests, m.Digest)
		f := &Finding{ID: m.ID, Manifest: m, Stage: object.StageOf(m.GroupKind()), Served: true, Seen: p.objects[m.ID].sight()}
		f.Deployment = m.Hook() == nil && !recordOf(p.inventory, m.ID).StandsAt(m)
		p.found[m.ID] = f
		found = append(found, *f)
	}
	for _, record := range p.inventory.All() {
		if catalog.ByID[record.ID] == nil {
			p.stale = append(p.stale, record.ID)
		}
	}
	slices.SortFunc(p.stale, object.Compare)
	content := object.Digest(digests)[:4]
	p.revision = Revision{Name: content, Identity: inventory.Identity{Content: content}, Order: order}
	p.note("%s begins a pass over %s: %v", p.settings.Claimant, content, digests)
	p.board = Deploy(p.revision, found, slices.Clone(p.stale), p.inventory, p.settings)
}

// step makes one move. A single pass that has to wait makes none.
func (p *process) step() {
	move := p.board.Next()
	if move.Do == End {
		p.must(p.inventory.Save(context.Background()))
		p.note("%s ends its pass: status %d %s", p.settings.Claimant, p.board.progress.Status, p.board.progress.gate)
		p.board = nil
		return
	}
	results, made := p.make(move)
	if !made {
		return
	}
	if move.Do != Yield {
		p.moves++
	}
	if p.moves > 400 {
		p.fail("the pass does not end")
	}
	p.note("%s: move %d on %v %v: %v %v", p.settings.Claimant, move.Do, idsOf(move.Tasks), move.Gate, results.Outcomes, results.Err)
	for _, t := range move.Tasks {
		results.Found = append(results.Found, *p.found[t.ID])
	}
	p.board.After(results)
	if p.epochOfBegin < 0 && p.board.isWriting() && p.content == p.revision.Content {
		p.epochOfBegin = p.epoch
	}
	if move.Do == Store {
		p.epochOfClaim = p.epoch
	}
}

var errFlaky = errors.New("the server does not answer")

func (p *process) make(move Move) (results Results, made bool) {
	ctx := context.Background()
	switch move.Do {
	case Store:
		if results.Err = errFlaky; !p.flaky || p.random.IntN(30) > 0 {
			results.Err = p.inventory.Transact(ctx, func(draft *inventory.Draft) error { return move.Change(draft, p.now) })
		}
	case Wait:
		return p.wait(move.Gate)
	case Yield:
		p.seen["another's claim"]++
		p.must(p.inventory.Refresh(ctx))
		if p.settings.Daemon {
			results.Shut = "another run"
		}
	case Prune:
		p.prune(move.Reason)
	}
	for _, t := range move.Tasks {
		f := p.found[t.ID]
		switch move.Do {
		case Observe:
			p.read(f)
		case Assess, AssessRuns:
			p.assess(f, t, move.Do == AssessRuns)
		case Write, Start, Withhold:
			results.Outcomes = append(results.Outcomes, p.write(f, t, move))
		case Tidy:
			if th := p.objects[t.ID]; th != nil && th.uid == f.Seen.UID {
				p.seen["a hook tidied"]++
				p.remove(t.ID)
			}
		}
	}
	return results, true
}

func (p *process) read(f *Finding) {
	f.Seen = p.objects[f.ID].sight()
	if ended := p.ended[f.ID]; ended != nil {
		f.Ended = ended.UID
	}
}

func (p *process) assess(f *Finding, t *Task, rerun bool) {
	f.Deployment = f.Deployment || rerun
	f.NewManifest = f.Deployment && !recordOf(p.inventory, f.ID).StandsAt(f.Manifest)
	isJob := f.ID.GroupKind() == object.Job
	switch {
	case f.Seen == nil && isJob && !f.Deployment: // It has deleted itself.
		f.Change = NoChange
	case f.Seen == nil, rerun && t.Replaces(f.Seen), isJob && f.Seen.State != f.Manifest.Digest:
		f.Change = Creation
	case f.Seen.State != f.Manifest.Digest:
		f.Change = ValueChange
	default:
		f.Change = NoChange
	}
}

func (p *process) write(f *Finding, t *Task, move Move) Outcome {
	overtaken := !f.Deployment && !recordOf(p.stored(), f.ID).StandsAt(f.Manifest)
	if move.Do == Withhold || (move.Reason != "" && f.Deployment) || (overtaken && move.Do != Start) {
		return Outcome{Exempt, Untried}
	}
	if (p.flaky && p.random.IntN(15) == 0) || (!move.Deadline.IsZero() && p.now.After(move.Deadline)) {
		return Outcome{Errored, Deferred}
	}
	p.read(f)
	if move.Do == Start || f.Change != NoChange { // A plan that writes nothing is not made again.
		p.assess(f, t, move.Do == Start)
	}
	isJob := f.ID.GroupKind() == object.Job
	if f.Change != NoChange {
		if f.Deployment && t.Role != Hook {
			p.checkDeployment(p, f.Manifest)
		}
		th := p.put(f.Manifest, f.Change == Creation)
		if move.Late && isJob {
			p.checkStart(p, th, object.SyncFail)
		} else if move.Do == Start && isJob {
			p.checkStart(p, th, t.phase)
		}
		p.read(f)
	}
	if f.Seen == nil {
		return Outcome{Exempt, Untried}
	}
	superseded := !p.inventory.Revisions().Has(p.revision.Name, p.revision.Identity)
	p.inventory.Update(f.ID, func(record *inventory.Record) {
		record.Applied = inventory.Applied{UID: f.Seen.UID, Manifest: f.Manifest.Digest}
		record.Deploying = record.Deploying && superseded
	})
	return Outcome{Applied, Reached}
}

// judge returns the verdict of a gate, and records the ends that it sees.
func (p *process) judge(gate Gate) (Verdict, []RunEnd) {
	of := map[object.ID]health.Health{}
	var ends []RunEnd
	for _, id := range slices.Concat(gate...) {
		f, t := p.found[id], p.board.Task(id)
		if t.runner == nil {
			continue
		}
		seen := p.follow(f)
		if seen == nil {
			continue
		}
		of[id] = seen.Health
		if seen.Health.State != health.Progressing {
			ends = append(ends, RunEnd{ID: id, UID: seen.UID, Failure: seen.Health.Reason})
		}
	}
	p.must(p.inventory.Transact(context.Background(), func(draft *inventory.Draft) error {
		RecordEnds(draft, p.revision, ends, p.now)
		return nil
	}))
	return gate.Judge(of), ends
}

// follow returns the latest state of the very object that was last read.
func (p *process) follow(f *Finding) *live.Sighting {
	record, th, ended := recordOf(p.inventory, f.ID), p.objects[f.ID], p.ended[f.ID]
	uid := record.UID
	if f.Seen != nil {
		uid = f.Seen.UID
	}
	switch {
	case th != nil && th.uid == uid:
		f.Seen = th.sight()
		return f.Seen
	case record.Run.Failure != "" && record.Run.Spent == uid:
		return &live.Sighting{UID: uid, Health: health.Failed.Because(record.Run.Failure)}
	case ended != nil && ended.UID == uid && ended.Health.State != health.Progressing:
		return ended
	case f.Seen == nil && len(record.Run.Due) == 0:
		return nil
	}
	return &live.Sighting{UID: uid, Health: health.Failed.Because("it was deleted")}
}

func (p *process) wait(gate Gate) (results Results, made bool) {
	verdict, ends := p.judge(gate)
	if verdict.State == health.Progressing && !p.settings.Daemon {
		p.must(p.inventory.Save(context.Background()))
		return results, false
	}
	results = Results{Ends: ends, Open: verdict.Open, Shut: "a Job", GateFailed: verdict.State == health.Failed}
	for _, id := range slices.Concat(gate...) {
		results.Found = append(results.Found, *p.found[id])
	}
	return results, true
}

func (p *process) prune(reason string) {
	p.must(p.inventory.Refresh(context.Background()))
	if reason != "" || p.inventory.Revisions().Content != p.revision.Content {
		return
	}
	for _, t := range p.board.tasks {
		if t.isUnwritten() || (t.Role == Hook && t.State == Running) {
			p.fail("pruning begins while %s is in state %d", t.ID, t.State)
		}
	}
	for _, id := range p.stale {
		p.seen["a prune"]++
		if p.objects[id] != nil {
			p.remove(id)
		}
		p.inventory.Drop(id)
	}
}

// hadItsScripts reports whether a Job ran with this revision's version of each PreSync ConfigMap of an earlier wave.
func (p *process) hadItsScripts(job *thing) bool {
	return !slices.ContainsFunc(p.catalog.Manifests, func(m *object.Manifest) bool {
		isScript := m.GroupKind() == object.ConfigMap && m.Hook() != nil && slices.Contains(m.Hook().Upgrade, object.PreSync)
		return isScript && p.revision.Order.Compare(m.ID, job.manifest.ID) < 0 && job.scripts[m.ID] != m.Digest
	})
}
