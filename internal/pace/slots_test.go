package pace

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"
)

func TestSlowWorkKeepsToTheLimit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots := NewSlots(4)
		var running, most atomic.Int64
		var workers sync.WaitGroup
		for i := range 100 {
			workers.Add(1)
			slots.Go(t.Context(), Lane{Namespace: fmt.Sprint(i % 7)}, func(context.Context) {
				defer workers.Done()
				if now := running.Add(1); now >= 4 {
					most.Store(max(most.Load(), now))
				}
				time.Sleep(time.Hour)
				running.Add(-1)
			})
		}
		workers.Wait()
		synctest.Wait()
		if slots.Held() != 0 || most.Load() != 4 {
			t.Fatalf("%d are still held, and %d ran at once", slots.Held(), most.Load())
		}
	})
}

func TestWorkThatHangsLeavesSlotsToOthers(t *testing.T) {
	for name, c := range map[string]struct {
		limit int
		hung  func(n string) Lane
		other Lane
	}{
		"one kind in one namespace": {2, func(string) Lane { return Lane{"s", "a", "Secret"} }, Lane{"s", "a", "Job"}},
		"a namespace":               {3, func(n string) Lane { return Lane{"s", "a", n} }, Lane{"s", "b", "1"}},
		"a kind":                    {64, func(n string) Lane { return Lane{"s", n, "Secret"} }, Lane{"s", "1", "Job"}},
		"a set":                     {64, func(n string) Lane { return Lane{"s", n, n} }, Lane{"t", "1", "1"}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				slots := NewSlots(c.limit)
				for i := range 200 {
					slots.Go(t.Context(), c.hung(fmt.Sprint(i)), func(ctx context.Context) { <-ctx.Done() })
				}
				impatient, cancel := context.WithTimeout(t.Context(), time.Second)
				defer cancel()
				if err := slots.Acquire(impatient, c.other); err != nil {
					t.Fatal("no slot was left")
				}
				if slots.Acquire(impatient, c.hung("0")) == nil {
					t.Fatal("a full share admitted another")
				}
			})
		})
	}
}

func TestAsideGivesTheSlotUpAndTakesItBack(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		slots, answer := NewSlots(1), make(chan struct{})
		var resumed atomic.Bool
		slots.Go(t.Context(), Lane{}, func(ctx context.Context) {
			Aside(ctx, func() { <-answer })
			resumed.Store(true)
		})
		if err := slots.Acquire(t.Context(), Lane{}); err != nil {
			t.Fatal(err)
		}
		close(answer)
		synctest.Wait()
		if resumed.Load() {
			t.Fatal("it went on without a slot")
		}
		slots.Release(Lane{})
		synctest.Wait()
		if !resumed.Load() || slots.Held() != 0 {
			t.Fatalf("resumed: %v, with %d held", resumed.Load(), slots.Held())
		}
	})
}

func TestPanicReachesTheCallerWithoutItsValue(t *testing.T) {
	pool := NewSlots(3)
	crash := Catch(func() { Each(pool, Lane{}, []string{"a", "hunter2"}, func(item string) { panic(item) }) })
	if crash == nil || strings.Contains(crash.Error(), "hunter2") || !strings.Contains(string(crash.Stack), "slots_test.go") || pool.Held() > 0 {
		t.Fatalf("%v, with %d slots held", crash, pool.Held())
	}
}
