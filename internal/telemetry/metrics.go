// Package telemetry tells the outside what trueup does: metrics, Events, Flux's alerts and the HTTP endpoints.
package telemetry

import (
	"errors"
	"strings"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/trueup-gitops/trueup/internal/redact"
)

// maxManagers bounds the manager label, whose values any client of the cluster can choose.
const maxManagers = 50

// Metrics are trueup's Prometheus metrics.
type Metrics struct {
	detected, corrected, passes *prometheus.CounterVec
	objects, fights, source     *prometheus.GaugeVec
	notReady, waiting, pinned   *prometheus.GaugeVec
	unverified, unguarded       *prometheus.GaugeVec
	correction, duration        prometheus.Histogram
	lastSuccess                 prometheus.Gauge

	mu       sync.Mutex
	managers map[string]bool
}

// NewMetrics registers the metrics with registry, unless that is nil.
func NewMetrics(registry prometheus.Registerer) (*Metrics, error) {
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	gauge := func(name, help string, labels ...string) *prometheus.GaugeVec {
		return prometheus.NewGaugeVec(prometheus.GaugeOpts{Name: name, Help: help}, labels)
	}
	histogram := func(name, help string) prometheus.Histogram {
		buckets := []float64{.005, .01, .025, .05, .1, .25, .5, 1, 2.5, 10, 30, 120, 300}
		return prometheus.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets})
	}
	m := &Metrics{
		detected:    counter("trueup_drift_detected_total", "Drift that was detected.", "name", "kind", "manager"),
		corrected:   counter("trueup_drift_corrected_total", "Drift that was corrected.", "name", "kind", "manager"),
		passes:      counter("trueup_reconcile_total", "Passes, by result: success, error, or waiting at a gate.", "name", "result"),
		objects:     gauge("trueup_objects", "Objects, by what was last done to each.", "name", "state"),
		notReady:    gauge("trueup_objects_not_ready", "Objects that exist and are not ready.", "name"),
		fights:      gauge("trueup_fights", "Objects that another writer keeps changing back.", "name"),
		source:      gauge("trueup_source_info", "The last revision that reached all objects.", "name", "revision"),
		waiting:     gauge("trueup_source_waiting_info", "The revision that a pin, a pause, a gate or an error holds back.", "name", "revision"),
		pinned:      gauge("trueup_pinned", "1 while a set is pinned, by kind: rollback or freeze.", "name", "kind"),
		unverified:  gauge("trueup_unverified", "1 while a set is judged by ownership alone.", "name"),
		unguarded:   gauge("trueup_unguarded", "1 while nothing in a set is corrected, because of the state that its owner is in.", "name"),
		correction:  histogram("trueup_drift_correction_seconds", "Time from starting on drift to having corrected it."),
		duration:    histogram("trueup_reconcile_duration_seconds", "Time that a pass took."),
		lastSuccess: prometheus.NewGauge(prometheus.GaugeOpts{Name: "trueup_last_success_timestamp_seconds", Help: "When a pass last ended without an error."}),
		managers:    map[string]bool{},
	}
	var err error
	if registry != nil {
		for _, c := range []prometheus.Collector{
			m.detected, m.corrected, m.passes, m.objects, m.notReady, m.fights, m.source, m.waiting, m.pinned,
			m.unverified, m.unguarded, m.correction, m.duration, m.lastSuccess,
		} {
			err = errors.Join(err, registry.Register(c))
		}
	}
	return m, err
}

func (m *Metrics) managerLabel(manager string) string {
	manager = redact.Shorten(strings.ToValidUTF8(manager, "?"), 128)
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case manager == "":
		return "unknown"
	case !m.managers[manager] && len(m.managers) >= maxManagers:
		return "other"
	}
	m.managers[manager] = true
	return manager
}

// Detected counts drift by one manager.
func (m *Metrics) Detected(set, kind, manager string) {
	m.detected.WithLabelValues(set, kind, m.managerLabel(manager)).Inc()
}

// Corrected counts a correction of drift by these managers.
func (m *Metrics) Corrected(set, kind string, managers []string, took time.Duration) {
	for _, manager := range managers {
		m.corrected.WithLabelValues(set, kind, m.managerLabel(manager)).Inc()
	}
	m.correction.Observe(took.Seconds())
}

// Result is how a pass ended.
type Result string

// The results.
const (
	Success Result = "success"
	Error   Result = "error"
	Waiting Result = "waiting"
)

// Passed records the end of a pass.
func (m *Metrics) Passed(set string, took time.Duration, result Result) {
	for _, always := range []Result{Success, Error} {
		m.passes.WithLabelValues(set, string(always)).Add(0)
	}
	m.passes.WithLabelValues(set, string(result)).Inc()
	if result == Success {
		m.lastSuccess.SetToCurrentTime()
	}
	m.duration.Observe(took.Seconds())
	m.Fights(set, 0)
}

// Revisions records which revision a set has, and which waits. Either may be "".
func (m *Metrics) Revisions(set, deployed, waiting string) {
	for gauge, revision := range map[*prometheus.GaugeVec]string{m.source: deployed, m.waiting: waiting} {
		gauge.DeletePartialMatch(prometheus.Labels{"name": set})
		if revision != "" {
			gauge.WithLabelValues(set, strings.ToValidUTF8(revision, "?")).Set(1)
		}
	}
}

// Pinned records how a set is pinned. One that is not has no series.
func (m *Metrics) Pinned(set string, rolledBack, frozen bool) {
	for kind, holds := range map[string]bool{"rollback": rolledBack, "freeze": frozen} {
		if holds {
			m.pinned.WithLabelValues(set, kind).Set(1)
		} else {
			m.pinned.DeleteLabelValues(set, kind)
		}
	}
}

// Coverage records what the last pass could not do for a set.
func (m *Metrics) Coverage(set string, unverified, unguarded bool) {
	for gauge, holds := range map[*prometheus.GaugeVec]bool{m.unverified: unverified, m.unguarded: unguarded} {
		value := 0.0
		if holds {
			value = 1
		}
		gauge.WithLabelValues(set).Set(value)
	}
}

// Objects sets how many of a set's objects are in a state.
func (m *Metrics) Objects(set, state string, count int) {
	m.objects.WithLabelValues(set, state).Set(float64(count))
}

// NotReady sets how many of a set's objects are not ready.
func (m *Metrics) NotReady(set string, count int) {
	m.notReady.WithLabelValues(set).Set(float64(count))
}

// Fights adds to the number of a set's objects that are fought over.
func (m *Metrics) Fights(set string, change int) { m.fights.WithLabelValues(set).Add(float64(change)) }

// Forget drops the series of a set that is no longer guarded.
func (m *Metrics) Forget(set string) {
	for _, vector := range []*prometheus.MetricVec{
		m.detected.MetricVec, m.corrected.MetricVec, m.passes.MetricVec, m.objects.MetricVec, m.fights.MetricVec, m.source.MetricVec,
		m.notReady.MetricVec, m.waiting.MetricVec, m.pinned.MetricVec, m.unverified.MetricVec, m.unguarded.MetricVec,
	} {
		vector.DeletePartialMatch(prometheus.Labels{"name": set})
	}
}
