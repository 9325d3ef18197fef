package cluster

import (
	"sync"
	"sync/atomic"
)

// Newest keeps the answer to the read that began last, in whatever order the answers arrive. It does not compare
// resourceVersions, as those fall when etcd is restored. The zero value has no answer.
type Newest[T any] struct {
	answer atomic.Pointer[T]

	mu sync.Mutex
	// begun is the last read that has begun, and answered is the read whose answer is kept.
	begun, answered Read
	// outdated is the last read that had begun when Outdate was called.
	outdated Read
}

// Read numbers the reads of one Newest in the order in which they began.
type Read uint64

// Begin must be called before the request is sent.
func (n *Newest[T]) Begin() Read {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.begun++
	return n.begun
}

// Store keeps the answer, unless a later read has been answered already. It reports whether it kept it.
func (n *Newest[T]) Store(read Read, answer *T) bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	if read < n.answered {
		return false
	}
	n.answered = read
	n.answer.Store(answer)
	return true
}

// Load returns the answer, or nil.
func (n *Newest[T]) Load() *T { return n.answer.Load() }

// Outdate says that the server has changed. A read that is under way may have missed that too.
func (n *Newest[T]) Outdate() {
	n.mu.Lock()
	defer n.mu.Unlock()
	n.outdated = n.begun
}

// UpToDate reports whether there is an answer to a read that began after the last call of Outdate.
func (n *Newest[T]) UpToDate() bool {
	n.mu.Lock()
	defer n.mu.Unlock()
	return n.answered > n.outdated
}
