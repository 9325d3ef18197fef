package reconcile

import (
	"slices"
	"sync"

	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
)

// index says which sets want to hear of an object, so that an event costs the same however many sets there are.
type index struct {
	mu sync.RWMutex
	// sets' slices are replaced, never changed, so that they can be read without the lock.
	sets map[object.ID][]*service
	ids  map[*service][]object.ID
}

func (x *index) setsOf(id object.ID) []*service {
	x.mu.RLock()
	defer x.mu.RUnlock()
	return x.sets[id]
}

// replace gives a set these objects in place of those that it had.
func (x *index) replace(s *service, ids []object.ID) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if slices.Equal(x.ids[s], ids) {
		return
	}
	if x.sets == nil {
		x.sets = map[object.ID][]*service{}
		x.ids = map[*service][]object.ID{}
	}
	for _, id := range x.ids[s] {
		x.sets[id] = list.Where(x.sets[id], func(other *service) bool { return other != s })
		if len(x.sets[id]) == 0 {
			delete(x.sets, id)
		}
	}
	for _, id := range ids {
		x.sets[id] = append(slices.Clip(x.sets[id]), s)
	}
	x.ids[s] = ids
	if len(ids) == 0 {
		delete(x.ids, s)
	}
}
