package decide

import (
	"reflect"
	"testing"
	"time"

	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
)

func TestReadPause(t *testing.T) {
	now := time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	const kept, removed, unreadable = "kept", "removed", "unreadable"
	for _, c := range []struct {
		value string
		age   time.Duration
		want  string
	}{
		{"30m", 0, "2030-01-01T12:30:00Z"},
		{" 30m ", 10*time.Minute + time.Second, "2030-01-01T12:20:00Z"},
		{"30m", time.Hour, removed},
		{"0s", 0, removed},
		{"100h", 0, "2030-01-01T16:00:00Z"},
		{"2031-01-01T00:00:00Z", 0, "2030-01-01T16:00:00Z"},
		{"2031-01-01T00:00:00Z", 5 * time.Hour, removed},
		{"2030-01-01T14:00:00+01:00", 0, kept},
		{"2030-01-01T12:00:00Z", 0, removed},
		{"-1h", 0, unreadable}, {"30", 0, unreadable}, {"true", 0, unreadable}, {"", 0, unreadable},
	} {
		p := readPause(&live.Sighting{Meta: annotated(object.PauseKey, c.value), PauseSetAt: now.Add(-c.age)}, time.Time{}, now, 4*time.Hour)
		var got string
		switch edit, edited := p.Edit[object.PauseKey]; {
		case p.Fault != "" && !p.Active():
			got = unreadable
		case !edited && p.Active():
			got = kept
		case edit == nil && !p.Active():
			got = removed
		case edit != nil && *edit == Timestamp(p.Until):
			got = *edit
		}
		if got != c.want {
			t.Errorf("%q, %s old: %+v", c.value, c.age, p)
		}
	}
	if p := readPause(&live.Sighting{Meta: annotated(object.PauseKey, "30m")}, time.Time{}, now, 0); p.Active() || p.Edit != nil || p.Fault == "" {
		t.Errorf("with pausing off: %+v", p)
	}
}

func TestOnlyAPauseThatNobodyGrantedIsShortened(t *testing.T) {
	far := now.Add(72 * time.Hour)
	for name, c := range map[string]struct {
		value, by string
		granted   time.Time
		stands    bool
	}{
		"a duration":                  {value: "72h", by: "kubectl-annotate"},
		"a time":                      {value: Timestamp(far), by: "kubectl-annotate"},
		"a time beyond the record":    {value: Timestamp(far), by: "kubectl-annotate", granted: far.Add(-time.Hour)},
		"a duration that trueup owns": {value: "72h", by: object.PauseManager},
		"a time that trueup wrote":    {value: Timestamp(far), by: object.PauseManager, stands: true},
		"a time on record":            {value: Timestamp(far), by: "kubectl-annotate", granted: far, stands: true},
	} {
		p := readPause(&live.Sighting{Meta: annotated(object.PauseKey, c.value), PauseSetAt: now, PauseSetBy: c.by}, c.granted, now, 4*time.Hour)
		if p.Until.Equal(far) != c.stands || (p.Shortened == "") != c.stands || (p.Edit == nil) != c.stands {
			t.Errorf("%s: %+v", name, p)
		}
	}
}

func TestOwnPause(t *testing.T) {
	running, earlier, expired := now.Add(time.Hour), now.Add(time.Minute), now.Add(-time.Hour)
	paused := inventory.Pause{PausedUntil: running, PausedUID: "u", PausedContent: "same"}
	ended := inventory.Pause{EndedPauses: []time.Time{running}, PausedUID: "u", PausedContent: "same"}
	seen := func(content, by string, until ...time.Time) *live.Sighting {
		s := &live.Sighting{UID: "u", Content: content, PauseSetBy: by}
		for _, value := range until {
			s.Meta = annotated(object.PauseKey, Timestamp(value))
		}
		return s
	}
	var none time.Time
	for name, c := range map[string]struct {
		record inventory.Pause
		seen   *live.Sighting
		until  time.Time
		edits  bool
	}{
		"the object is deleted":          {paused, nil, running, false},
		"it is made anew":                {paused, &live.Sighting{UID: "new", Content: "same"}, running, true},
		"it is edited":                   {paused, seen("other", "kubectl-annotate", running), running, false},
		"the annotation alone goes":      {paused, seen("same", ""), none, false},
		"it goes with other changes":     {paused, seen("other", ""), running, true},
		"an old copy has an expired one": {paused, seen("other", "kubectl", expired), running, true},
		"an old copy has a shorter one":  {paused, seen("other", "kubectl", earlier), running, true},
		"it is shortened by hand":        {paused, seen("other", "kubectl-annotate", earlier), earlier, false},
		"an old copy has an ended one":   {ended, seen("other", "kubectl", running), none, true},
		"that one is set again by hand":  {ended, seen("other", "kubectl-annotate", running), running, false},
		"a new one comes with the fix":   {ended, seen("other", "kubectl-edit", earlier), earlier, false},
		"an earlier release's record":    {inventory.Pause{PausedUntil: running, PausedUID: "u"}, seen("other", ""), none, false},
	} {
		got := OwnPause(c.seen, c.record, now, 4*time.Hour)
		again := OwnPause(c.seen, got.Record, now, 4*time.Hour)
		if !got.Until.Equal(c.until) || (got.Edit != nil) != c.edits || !reflect.DeepEqual(again, got) {
			t.Errorf("%s: %+v, and then %+v", name, got, again)
		}
	}
}

func TestFight(t *testing.T) {
	start := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	for _, writesEach := range []int{1, 2} {
		var f Fight
		writes, now := 0, start
		for range 100 {
			now = now.Add(100 * time.Millisecond)
			if f.Wait(now) == 0 {
				f = f.AfterWrites(now, writesEach)
				writes += writesEach
			}
		}
		calm := f.afterMatching(now.Add(fightCalm))
		if writes > 15 || !f.Active() || !f.afterMatching(now).Active() || calm.Active() || calm.Wait(now) != 0 {
			t.Errorf("%d writes; %+v", writes, f)
		}
	}
	for apart, isFight := range map[time.Duration]bool{time.Minute: false, 5 * time.Second: false, 4 * time.Second: true} {
		var f Fight
		for i := range 100 {
			f = f.AfterWrites(start.Add(time.Duration(i)*apart), 2)
		}
		if f.Active() != isFight {
			t.Errorf("takeovers %s apart: %+v", apart, f)
		}
	}
}
