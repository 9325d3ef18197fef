package pass

import (
	"context"
	"maps"
	"sync"
	"time"

	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/report"
)

// circumstances are what an object's health depends on besides the object itself.
type circumstances struct {
	mu sync.Mutex
	// classes has each StorageClass that was looked up.
	classes map[string]health.Binding
	// young has the objects that this process has just created, each with the end of its FirstStatusTime.
	// The clock is this process's, as the server's may differ by more than that time.
	young map[object.ID]time.Time
}

func newCircumstances() *circumstances {
	return &circumstances{classes: map[string]health.Binding{}, young: map[object.ID]time.Time{}}
}

// learnClass looks up the StorageClass of a pending claim, unless it is known. name may be "".
func (p *pass) learnClass(ctx context.Context, name string) {
	c := p.circumstances
	c.mu.Lock()
	_, known := c.classes[name]
	c.mu.Unlock()
	if known || name == "" {
		return
	}
	class, _, err := p.snap.Planner.Cluster.Find(ctx, health.ClassID(name))
	c.mu.Lock()
	defer c.mu.Unlock()
	c.classes[name] = health.BindingOf(class, err)
}

// forgetClasses has those classes looked up again that were not found to bind late.
func (c *circumstances) forgetClasses() {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.classes, func(_ string, binding health.Binding) bool { return binding != health.BindsForAPod })
}

// noteCreations starts the FirstStatusTime of those items that have just been created.
func (c *circumstances) noteCreations(items []*item) {
	c.mu.Lock()
	defer c.mu.Unlock()
	now := time.Now()
	maps.DeleteFunc(c.young, func(_ object.ID, until time.Time) bool { return until.Before(now) })
	for _, it := range items {
		isNew := it.Action() == report.Created || it.Action() == report.Recreated
		if isNew && it.Seen() != nil && it.Seen().Health.Untouched {
			c.young[it.id] = now.Add(health.FirstStatusTime)
		}
	}
}

// lasting returns an object's health, however young it is.
func (c *circumstances) lasting(h health.Health) health.Health {
	c.mu.Lock()
	defer c.mu.Unlock()
	return h.Under(c.classes[h.Class])
}

// now returns the health to wait by.
func (c *circumstances) now(id object.ID, h health.Health) health.Health {
	h = c.lasting(h)
	c.mu.Lock()
	defer c.mu.Unlock()
	if h.Untouched && !h.IsUnready() && time.Now().Before(c.young[id]) {
		return health.Progressing.Because("it is new, and its controller has yet to see it")
	}
	return h
}

// grownUpAt returns when the last FirstStatusTime ends.
func (c *circumstances) grownUpAt() (last time.Time) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, until := range c.young {
		if until.After(last) {
			last = until
		}
	}
	return last
}
