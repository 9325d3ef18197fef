package report

import (
	"maps"
	"slices"
	"sync"

	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Latest is a set's latest report, without values, as amended by what the watch has handled since.
type Latest struct {
	mu      sync.Mutex
	latest  *Report
	entries map[object.ID]Entry
	// during has the corrections made while a pass runs, which are newer than what that pass may report.
	during map[object.ID]Entry
}

// BeginPass notes that a pass has begun.
func (s *Latest) BeginPass() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.during = map[object.ID]Entry{}
}

// EndPass replaces the report, and returns the summary.
func (s *Latest) EndPass(report Report) map[Action]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.entries = make(map[object.ID]Entry, len(report.Entries))
	failures := map[string]bool{}
	for _, entry := range report.Entries {
		s.entries[entry.ID] = entry.withoutValues()
		if entry.Action == Failed {
			failures[entry.Failure()] = true
		}
	}
	report.Entries = nil
	report.Summary = maps.Clone(report.Summary)
	report.Errors = list.Where(report.Errors, func(message string) bool { return !failures[message] })
	s.latest = &report
	for id, entry := range s.during {
		if _, listed := s.entries[id]; !listed {
			s.replace(entry)
		}
	}
	s.during = nil
	return maps.Clone(report.Summary)
}

// Amend records what happened to one object, and returns the summary.
func (s *Latest) Amend(entry Entry) map[Action]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	entry = entry.withoutValues()
	if s.during != nil && entry.IsWorthListing() {
		s.during[entry.ID] = entry
	} else {
		delete(s.during, entry.ID)
	}
	if s.latest == nil {
		return nil
	}
	s.replace(entry)
	return maps.Clone(s.latest.Summary)
}

func (s *Latest) replace(entry Entry) {
	previous, listed := s.entries[entry.ID]
	was := Unchanged
	if listed {
		was = previous.Action
	}
	// The watch event of a write finds the object unchanged, which is no news.
	echo := entry.Action == Unchanged && !entry.IsWorthListing() && was.Applies() && !s.latest.DryRun
	// Guarding an object as it was last applied does not deploy it.
	undeployed := previous.Cause == CauseSource && (was == Failed || (was == Skipped && entry.Action == Unchanged))
	if echo || undeployed {
		return
	}
	s.latest.uncount(was)
	s.latest.Summary[entry.Action]++
	s.entries[entry.ID] = entry
	if !entry.IsWorthListing() {
		delete(s.entries, entry.ID)
	}
}

// Report returns the report with the health of the objects that are not ready. There is none before the first pass.
func (s *Latest) Report(unready []Entry) (Report, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.latest == nil {
		return Report{}, false
	}
	report := *s.latest
	report.Summary = maps.Clone(report.Summary)
	report.Errors = slices.Clone(report.Errors)
	entries := maps.Clone(s.entries)
	for _, ailing := range unready {
		entry, listed := entries[ailing.ID]
		if !listed {
			entry = ailing
		}
		entry.Health = ailing.Health
		entries[ailing.ID] = entry
	}
	for _, id := range slices.SortedFunc(maps.Keys(entries), object.Compare) {
		report.Entries = append(report.Entries, entries[id])
		if entries[id].Action == Failed {
			report.Errors = append(report.Errors, entries[id].Failure())
		}
	}
	return report, true
}
