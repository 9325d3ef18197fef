package reconcile

import (
	"context"
	"time"

	"go.uber.org/zap"
)

const (
	// saveDelay gathers the inventory changes of a burst of corrections into one write.
	saveDelay = time.Second
	// saveGrace is how long the inventory may take to store after a pass was cut short.
	saveGrace = 5 * time.Second
)

// save stores the inventory, even if ctx has ended.
func (s *set) save(ctx context.Context) error {
	saving, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() { time.AfterFunc(saveGrace, cancel) })()
	return s.inventory.Save(saving)
}

// saveSoon has the inventory stored outside a pass.
func (s *set) saveSoon(urgent bool) {
	delay := saveDelay
	if urgent {
		delay = 0
	}
	select {
	case s.unsaved <- delay:
	default:
	}
}

func (s *set) keepSaved() {
	var due <-chan time.Time
	for {
		select {
		case <-s.life.Done():
			if err := s.save(s.life); err != nil {
				s.log.Warn("cannot store the inventory before stopping", zap.Error(err))
			}
			return
		case delay := <-s.unsaved:
			if due == nil || delay == 0 {
				due = time.After(delay)
			}
		case <-due:
			if due = nil; s.deploying.Load() {
				due = time.After(saveDelay) // The pass stores it at its end.
			} else if err := s.inventory.Save(s.life); err != nil && s.life.Err() == nil {
				s.log.Warn("cannot store the inventory; the next pass tries again", zap.Error(err))
			}
		}
	}
}
