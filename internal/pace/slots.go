// Package pace bounds the work in flight, in such a way that work which hangs does not hold up the rest.
package pace

import (
	"context"
	"slices"
	"sync"
)

// Lane says what a piece of work could hang together with. An empty field groups it with nothing.
type Lane struct{ Set, Namespace, Kind string }

// Slots admits a fixed number of holders. One lane may hold only a share of the slots, and one namespace, kind or set
// only a larger share, so that a hung webhook leaves slots to the others. Lanes take turns.
type Slots struct {
	mu    sync.Mutex
	limit int
	held  int
	// heldBy counts the holders of each share.
	heldBy map[share]int
	// waiting has the queue of each lane, and turns those lanes in the order of their turns.
	waiting map[Lane][]*waiter
	turns   []Lane
}

// share is a group of lanes. Its breadth is 0 for one lane, 1 for a namespace or a kind, and 2 for a set.
type share struct {
	Lane
	breadth int
}

func (l Lane) shares() []share {
	if l == (Lane{}) {
		return nil
	}
	all := []share{{l, 0}, {Lane{Namespace: l.Namespace}, 1}, {Lane{Kind: l.Kind}, 1}, {Lane{Set: l.Set}, 2}}
	return slices.DeleteFunc(all, func(s share) bool { return s.Lane == Lane{} })
}

// waiter is told, with the lock held, that it has a slot.
type waiter struct{ admit func() }

// NewSlots returns limit free slots.
func NewSlots(limit int) *Slots {
	return &Slots{limit: limit, heldBy: map[share]int{}, waiting: map[Lane][]*waiter{}}
}

// most returns how many slots a share may hold. Each breadth leaves a sixteenth more to others than the next.
func (s *Slots) most(breadth int) int {
	spare := max(1, s.limit/16)
	return max(s.limit-(3-breadth)*spare, max(1, s.limit/2)+breadth)
}

// Acquire waits for a slot, which Release gives back.
func (s *Slots) Acquire(ctx context.Context, lane Lane) error {
	admitted := make(chan struct{})
	w := &waiter{func() { close(admitted) }}
	s.enqueue(lane, w, false)
	select {
	case <-admitted:
		return nil
	case <-ctx.Done():
		if !s.withdraw(lane, w) {
			s.Release(lane)
		}
		return ctx.Err()
	}
}

// Go calls work in a goroutine of its own once there is a slot. Until then the work costs no goroutine.
// The context that work gets is ctx, and allows Aside.
func (s *Slots) Go(ctx context.Context, lane Lane, work func(context.Context)) {
	run := func() {
		defer s.Release(lane)
		work(context.WithValue(ctx, holderKey{}, holder{s, lane}))
	}
	s.enqueue(lane, &waiter{func() { go run() }}, false)
}

type holderKey struct{}

type holder struct {
	slots *Slots
	lane  Lane
}

// Aside calls wait without the slot that ctx has from Go, if it has one. It is for a wait that is no load on the cluster.
func Aside(ctx context.Context, wait func()) {
	if h, holds := ctx.Value(holderKey{}).(holder); holds {
		h.slots.Release(h.lane)
		defer func() {
			admitted := make(chan struct{})
			h.slots.enqueue(h.lane, &waiter{func() { close(admitted) }}, true)
			<-admitted
		}()
	}
	wait()
}

func (s *Slots) enqueue(lane Lane, w *waiter, first bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	queue, hasTurn := s.waiting[lane]
	if !hasTurn {
		s.turns = append(s.turns, lane)
	}
	place := len(queue)
	if first {
		place = 0
	}
	s.waiting[lane] = slices.Insert(queue, place, w)
	s.admit()
}

// withdraw reports whether w was still waiting.
func (s *Slots) withdraw(lane Lane, w *waiter) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	place := slices.Index(s.waiting[lane], w)
	if place >= 0 {
		s.waiting[lane] = slices.Delete(s.waiting[lane], place, place+1)
	}
	return place >= 0
}

// Release gives a slot back.
func (s *Slots) Release(lane Lane) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.count(lane, -1)
	s.admit()
}

func (s *Slots) count(lane Lane, change int) {
	s.held += change
	for _, part := range lane.shares() {
		s.heldBy[part] += change
		if s.heldBy[part] == 0 {
			delete(s.heldBy, part)
		}
	}
}

func (s *Slots) hasRoom(lane Lane) bool {
	return !slices.ContainsFunc(lane.shares(), func(part share) bool { return s.heldBy[part] >= s.most(part.breadth) })
}

// admit hands out the free slots. The caller holds mu.
func (s *Slots) admit() {
	for s.held < s.limit {
		turn := slices.IndexFunc(s.turns, s.hasRoom)
		if turn < 0 {
			return
		}
		lane := s.turns[turn]
		s.turns = slices.Delete(s.turns, turn, turn+1)
		queue := s.waiting[lane]
		delete(s.waiting, lane)
		if len(queue) > 1 {
			s.waiting[lane] = queue[1:]
			s.turns = append(s.turns, lane)
		}
		if len(queue) > 0 {
			s.count(lane, 1)
			queue[0].admit()
		}
	}
}

// SetLimit changes the limit for those that have yet to be admitted.
func (s *Slots) SetLimit(limit int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.limit = limit
	s.admit()
}

// Limit returns the number of slots.
func (s *Slots) Limit() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.limit
}

// Held returns the number of holders.
func (s *Slots) Held() int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.held
}
