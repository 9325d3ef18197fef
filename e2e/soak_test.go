//go:build soak

package e2e

import (
	"flag"
	"fmt"
	"slices"
	"testing"
	"time"
)

var soakTime = flag.Duration("soak", 10*time.Minute, "how long to soak")

func TestSoak(t *testing.T) {
	w := newWorld(t)
	g := w.git()
	const width = 200
	source := func(version int) []string {
		data := fmt.Sprintf("version: v%04d, noise: none", version)
		lasting := numbered(width, func(name string) string { return configMap(name, "noise: none") })
		return append(lasting, configMap("changing", data), configMap(fmt.Sprint("only-", version), data))
	}
	g.manifests(source(0)...)
	d := w.daemon("--interval=500ms")
	w.watchHistory()
	stop := w.keepEditing(100*time.Millisecond, func(n int) string { return fmt.Sprint("ConfigMap/n", n%width) })
	samples := map[string][]float64{}
	version := 0
	for end := time.Now().Add(*soakTime); time.Now().Before(end); time.Sleep(time.Second) {
		version++
		g.manifests(source(version)...)
		w.await("ConfigMap/changing", "data version", fmt.Sprintf("v%04d", version))
		for _, metric := range []string{"go_goroutines", "go_memstats_next_gc_bytes", "process_open_fds"} {
			samples[metric] = append(samples[metric], d.metric(metric))
		}
	}
	stop()
	eventually(t, "the cluster equals the source", func() bool { return w.once("--dry-run").status() == 0 })
	t.Logf("%d commits, %v corrections, %v failed passes", version, d.metric("trueup_drift_corrected_total"), d.metric("trueup_reconcile_total", "error"))
	for metric, values := range samples {
		fifth := len(values) / 5
		median := func(part []float64) float64 { return slices.Sorted(slices.Values(part))[len(part)/2] }
		early, late := median(values[fifth:2*fifth]), median(values[4*fifth:])
		if t.Logf("%s: %.0f in the second fifth, %.0f in the last", metric, early, late); late > 1.1*early+2 {
			t.Errorf("%s grows", metric)
		}
	}
}
