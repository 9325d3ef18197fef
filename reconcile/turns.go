package reconcile

import (
	"context"
	"sync"
	"time"
)

const (
	// parallelSets bounds the sets that make a pass at once.
	parallelSets = 8
	// longestTurn is when a pass of a group's set stops counting against that. It most likely waits for something.
	longestTurn = 2 * time.Second
)

// turns admits the passes of many sets.
type turns struct {
	taken chan struct{}
	// expire is set if a turn ends after longestTurn, so that a few sets that hang cannot hold up all others.
	expire bool
}

func newTurns(expire bool) turns {
	return turns{taken: make(chan struct{}, parallelSets), expire: expire}
}

// take returns the function that ends the turn. It also returns once ctx has ended.
func (t turns) take(ctx context.Context) (end func()) {
	select {
	case t.taken <- struct{}{}:
	case <-ctx.Done():
		return func() {}
	}
	release := sync.OnceFunc(func() { <-t.taken })
	if !t.expire {
		return release
	}
	expiry := time.AfterFunc(longestTurn, release)
	return func() {
		expiry.Stop()
		release()
	}
}
