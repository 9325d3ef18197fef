package reconcile

import (
	"time"

	"go.uber.org/zap"
)

const (
	// saveDelay gathers the inventory changes of a burst of corrections into one write.
	saveDelay = time.Second
	// savePause is how many times its own duration a save is followed by no other that can wait. It matters for a large inventory.
	savePause        = 20
	longestSavePause = 15 * time.Second
)

// SaveSoon implements engine.Daemon.
func (s *service) SaveSoon(urgent bool) {
	if urgent {
		s.saveNow.Raise()
	} else {
		s.unsaved.Raise()
	}
}

// keepSaved stores the inventory between passes, and once more when the set is stopped.
func (s *service) keepSaved() {
	var due <-chan time.Time
	var restUntil time.Time
	for {
		select {
		case <-s.life.Done():
			if err := s.set.Save(s.life); err != nil {
				s.set.Log.Warn("cannot store the inventory before stopping", zap.Error(err))
			}
			return
		case <-s.saveNow:
			due = time.After(0)
		case <-s.unsaved:
			if due == nil {
				due = time.After(max(saveDelay, time.Until(restUntil)))
			}
		case <-due:
			due = nil
			if s.runner.IsPassing() {
				due = time.After(saveDelay) // The pass stores it at its end.
				continue
			}
			began := time.Now()
			if err := s.set.Inventory.Save(s.life); err != nil && s.life.Err() == nil {
				s.set.Log.Warn("cannot store the inventory; the next pass tries again", zap.Error(err))
			}
			restUntil = time.Now().Add(min(savePause*time.Since(began), longestSavePause))
		}
	}
}
