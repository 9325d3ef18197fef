package pace

import (
	"context"
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
)

// Each calls do for every item, each in a slot. If one panics, no more are begun, and Each panics in its caller's goroutine.
func Each[T any](slots *Slots, lane Lane, items []T, do func(T)) {
	var next atomic.Int64
	var crashed atomic.Pointer[Crash]
	var workers sync.WaitGroup
	for range min(len(items), slots.Limit()) {
		workers.Go(func() {
			for i := int(next.Add(1)); i <= len(items) && crashed.Load() == nil; i = int(next.Add(1)) {
				_ = slots.Acquire(context.Background(), lane) // The holders end with their own time.
				if crash := Catch(func() { do(items[i-1]) }); crash != nil {
					crashed.Store(crash)
				}
				slots.Release(lane)
			}
		})
	}
	workers.Wait()
	if crash := crashed.Load(); crash != nil {
		panic(crash)
	}
}

// Crash is a panic that was caught, so that it fails one set and not the process.
type Crash struct {
	cause string
	// Stack is that of the goroutine that panicked.
	Stack []byte
}

func (c *Crash) Error() string {
	return "internal error (" + c.cause + "); the log has its stack, which belongs in a bug report"
}

// Catch calls do, and returns nil unless that panics.
func Catch(do func()) (crash *Crash) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case *Crash:
			crash = cause
		case runtime.Error:
			crash = &Crash{cause: cause.Error(), Stack: debug.Stack()}
		default: // Any other value may quote a Secret.
			crash = &Crash{cause: fmt.Sprintf("a panic with a %T", cause), Stack: debug.Stack()}
		}
	}()
	do()
	return nil
}
