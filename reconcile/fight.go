package reconcile

import (
	"fmt"
	"slices"
	"time"
)

const (
	// A fight begins with fightCount corrections of one object within fightWindow, or that many writes within
	// fightBurst. A takeover is two writes, and a person's edits must not count double.
	fightCount  = 8
	fightWindow = 30 * time.Second
	fightBurst  = 10 * time.Second
	// It ends when a correction has stood for fightCalm.
	fightCalm       = 10 * time.Second
	firstFightDelay = 2 * time.Second
	maxFightDelay   = 30 * time.Second
)

// fight spaces out the corrections of an object that another writer keeps changing back.
type fight struct {
	corrections, writes []time.Time
	last                time.Time
	// delay is zero unless there is a fight.
	delay time.Duration
}

func (f *fight) active() bool { return f.delay > 0 }

// wait returns how long the next correction has to wait.
func (f *fight) wait(now time.Time) time.Duration { return max(0, f.last.Add(f.delay).Sub(now)) }

// wrote counts the writes of one correction, and reports whether a fight began with it.
func (f *fight) wrote(now time.Time, writes int) (began bool) {
	waited := f.wait(now) == 0
	f.last = now
	if f.active() {
		if waited { // A correction's second attempt is not another round.
			f.delay = min(2*f.delay, maxFightDelay)
		}
		return false
	}
	f.corrections, f.writes = tally(f.corrections, now, 1, fightWindow), tally(f.writes, now, writes, fightBurst)
	if max(len(f.corrections), len(f.writes)) >= fightCount {
		f.corrections, f.writes, f.delay = nil, nil, firstFightDelay
	}
	return f.active()
}

// tally adds count times now, and forgets what lies further back than window.
func tally(times []time.Time, now time.Time, count int, window time.Duration) []time.Time {
	times = slices.DeleteFunc(times, func(at time.Time) bool { return now.Sub(at) > window })
	return append(times, slices.Repeat([]time.Time{now}, count)...)
}

// calm is told that the object matches, and reports whether that ends a fight.
func (f *fight) calm(now time.Time) (ended bool) {
	if ended = f.active() && now.Sub(f.last) >= fightCalm; ended {
		*f = fight{}
	}
	return ended
}

func (st *step) countTowardsFight(writes int) {
	if writes > 0 && st.track.fight.wrote(time.Now(), writes) {
		st.metrics.Fights(st.name, 1)
		st.announce(true, "DriftFight", fmt.Sprintf("fight: another writer keeps changing the object back (%s); corrections are spaced out until it stops; "+
			"stop that writer, or ignore the field in --drift-rules", st.summarise()))
	}
	if st.track.fight.active() {
		st.wakeIn(fightCalm)
	}
}

func (st *step) endFightIfCalm() {
	if st.track.fight.calm(time.Now()) {
		st.metrics.Fights(st.name, -1)
		st.announce(false, "DriftFightEnded", "the other writer has stopped; corrections are immediate again")
	} else if st.track.fight.active() {
		st.wakeIn(time.Until(st.track.fight.last.Add(fightCalm)))
	}
}
