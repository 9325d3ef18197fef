package pace

import (
	"testing"
	"testing/synctest"
	"time"
)

func TestOtherWorkYieldsToARushWithinLimits(t *testing.T) {
	const step = 100 * time.Millisecond
	for name, c := range map[string]struct {
		// The urgent work is so many pieces that overlap, each of which takes so long.
		pieces     int
		each       time.Duration
		cannotWait bool
		want       time.Duration
	}{
		"no urgent work":     {},
		"a burst":            {pieces: 10, each: 2 * step, want: 11 * step},
		"work that hangs":    {pieces: 1, each: time.Minute, want: longestLull},
		"work without end":   {pieces: 100, each: 2 * step, want: longestYield},
		"a queue that fills": {pieces: 10, each: 2 * step, cannotWait: true},
	} {
		synctest.Test(t, func(t *testing.T) { // Its clock is simulated.
			var rush Rush
			for i := range c.pieces {
				go func() {
					time.Sleep(time.Duration(i) * step)
					rush.Do(func() { time.Sleep(c.each) })
				}()
			}
			synctest.Wait()
			began := time.Now()
			rush.Yield(began, func() bool { return c.cannotWait })
			if waited := time.Since(began); waited < c.want || waited > c.want+yieldStep {
				t.Errorf("%s: it waited %s, and not %s", name, waited, c.want)
			}
			time.Sleep(time.Hour)
		})
	}
}
