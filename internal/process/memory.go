package process

import (
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
)

// Garbage says how much may pile up between collections: Percent of a small heap, and Most bytes of a larger one,
// but never less than leastPercent.
type Garbage struct {
	Percent int
	Most    uint64
}

const leastPercent = 20

var (
	// OfSinglePass trades memory for time.
	OfSinglePass = Garbage{Percent: 300, Most: 64 << 20}
	// OfDaemon is little, as a daemon mostly waits, and its peak is what a Pod must reserve.
	OfDaemon = Garbage{Percent: 150, Most: 32 << 20}
)

// The libraries allocate 15 MB as they start, and collecting that four times would take a third of the start.
// This package imports so little that it starts before nearly all of them.
func init() {
	const startPercent = 800
	if os.Getenv("GOGC") != "" {
		return
	}
	usual := debug.SetGCPercent(startPercent)
	runtime.AddCleanup(new(*byte), func(percent int) { // This runs after the first collection.
		if chosen := debug.SetGCPercent(percent); chosen != startPercent {
			debug.SetGCPercent(chosen) // The program has made its own choice meanwhile.
		}
	}, usual)
}

// AllowGarbage paces the collector from now on. $GOGC overrides it.
func AllowGarbage(garbage Garbage) {
	if os.Getenv("GOGC") != "" {
		return
	}
	live := []metrics.Sample{{Name: "/gc/heap/live:bytes"}}
	metrics.Read(live)
	affordable := int(100 * garbage.Most / max(live[0].Value.Uint64(), 1<<20))
	debug.SetGCPercent(min(garbage.Percent, max(affordable, leastPercent)))
	runtime.AddCleanup(new(*byte), AllowGarbage, garbage) // This runs after the next collection.
}
