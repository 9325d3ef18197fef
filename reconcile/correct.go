package reconcile

import (
	"context"
	"time"

	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
)

const correctionTimeout = time.Minute

// correct handles one object between passes, and reports whether to try again later.
func (s *set) correct(id object.ID) (retry bool) {
	t := s.track(id)
	t.Lock()
	defer t.Unlock()
	// Read under the lock, so that a pass which has moved on to another revision is never undone.
	snap := s.inForce.Load()
	var st *step
	if snap != nil && snap.byID[id] != nil {
		st = s.newStep(snap, snap.byID[id], false)
	}
	if st == nil || st.deployment {
		if t.paused { // Deploying and pruning are for a pass.
			t.paused = false
			s.trigger()
		}
		return false
	}
	if st.lookUp(); t.written != nil && st.seen != nil && st.seen.Before(t.written.ResourceVersion) {
		st.seen = t.written
	} else {
		t.written = nil
	}
	if backoff := t.fight.wait(time.Now()); backoff > 0 && !st.converged() && !st.isPaused() {
		st.wakeIn(backoff)
		return false
	}
	ctx, cancel := context.WithTimeout(s.life, min(correctionTimeout, s.options.Timeout))
	defer cancel()
	if st.assess(ctx); st.changes() && s.flux == nil && st.remembered() == nil {
		// Another process may be deploying this set, or someone may just have paused it.
		if st.err = s.inventory.Refresh(ctx); st.isDeployment() {
			return false
		}
	}
	if st.deployment {
		return false
	}
	st.settle(ctx)
	s.count(s.status.amend(st.entry))
	if st.entry.Action == Created && st.stage() == object.StageDefinitions {
		s.trigger() // What it held went with it.
	}
	if st.entry.Action == Failed && s.life.Err() == nil {
		s.log.Error(redact.Printable(st.entry.failure()))
	}
	return st.entry.Action == Failed || st.postponed
}

// lookUp takes the object from the watch cache, and reports whether a watch covers it.
func (st *step) lookUp() bool {
	resource, err := st.cluster.Resource(st.manifest.GVK())
	if st.daemon == nil || err != nil {
		return false
	}
	seen, watched := st.daemon.watcher.Lookup(resource, st.manifest.ID)
	if watched {
		st.seen = seen
	}
	return watched
}

// wakeIn has the object looked at again after delay.
func (st *step) wakeIn(delay time.Duration) {
	if st.daemon != nil {
		st.daemon.queue.AddAfter(task{st.set, st.manifest.ID}, delay)
	}
}
