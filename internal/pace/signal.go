package pace

import "context"

// Signal says that something is due. Raising it twice before it is taken is as good as once.
type Signal chan struct{}

// NewSignal returns a signal that is not raised.
func NewSignal() Signal { return make(Signal, 1) }

// Raise never blocks.
func (s Signal) Raise() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// Each calls do whenever the signal is raised, until ctx ends.
func (s Signal) Each(ctx context.Context, do func()) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-s:
			do()
		}
	}
}
