package pace

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"sync"
	"sync/atomic"
)

// Pool bounds the items in flight across all calls of Each.
type Pool chan struct{}

// NewPool returns a pool of this size.
func NewPool(size int) Pool { return make(Pool, size) }

// Each calls do for every item. If one panics, no more are begun, and Each panics in its caller's goroutine.
func Each[T any](pool Pool, items []T, do func(T)) {
	var next atomic.Int64
	var crashed atomic.Pointer[Crash]
	var workers sync.WaitGroup
	for range min(len(items), cap(pool)) {
		workers.Go(func() {
			for i := int(next.Add(1)); i <= len(items) && crashed.Load() == nil; i = int(next.Add(1)) {
				pool <- struct{}{}
				if crash := Catch(func() { do(items[i-1]) }); crash != nil {
					crashed.Store(crash)
				}
				<-pool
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
