package pace

import (
	"sync/atomic"
	"time"
)

const (
	// longestLull is how long a rush lasts after work last began or ended. Work that is slower than that is waiting
	// for something other than the API server.
	longestLull = 500 * time.Millisecond
	// longestYield is how long other work gives way.
	longestYield = 5 * time.Second
	yieldStep    = 10 * time.Millisecond
)

// Rush tells whether urgent work is under way, so that work which can wait leaves the API server to it.
// The zero value has none.
type Rush struct {
	running atomic.Int64
	moved   atomic.Pointer[time.Time]
}

// Do does urgent work.
func (r *Rush) Do(work func()) {
	r.count(1)
	defer r.count(-1)
	work()
}

func (r *Rush) count(change int64) {
	r.moved.Store(new(time.Now()))
	r.running.Add(change)
}

// Yield returns once no urgent work is under way, or the caller's own has been due for a few seconds,
// or cannotWait holds.
func (r *Rush) Yield(due time.Time, cannotWait func() bool) {
	for r.running.Load() > 0 && time.Since(*r.moved.Load()) < longestLull && time.Since(due) < longestYield && !cannotWait() {
		time.Sleep(yieldStep)
	}
}
