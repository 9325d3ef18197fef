package rollout

import (
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
)

func id(name string) object.ID { return object.ID{Kind: "ConfigMap", Name: name} }

func TestProgress(t *testing.T) {
	var (
		one      = inventory.Revisions{Revision: "1"}
		two      = inventory.Revisions{Revision: "2"}
		underway = inventory.Revisions{Revision: "2", Earlier: "1", Underway: true}
		halfway  = inventory.Revisions{Revision: "2", Earlier: "1"}
	)
	// The pass has marked a, b and the stale object. An earlier run may have marked old.
	begun := func(before inventory.Revisions) Progress {
		return Of(inventory.Revisions{Revision: "2"}).Begin(before, 3, false, time.Time{}).Marking([]object.ID{id("a"), id("b"), id("stale")})
	}
	for name, c := range map[string]struct {
		progress Progress
		results  Tally
		state    Status
		stored   inventory.Revisions
		unmarks  string
	}{
		"all is written":             {begun(one), Tally{id("a"): Reached, id("b"): Reached}, Complete, two, ""},
		"one is paused":              {begun(one), Tally{id("a"): Reached, id("b"): Untried}, Complete, two, ""},
		"a write is refused":         {begun(one), Tally{id("a"): Reached, id("b"): Rejected}, Halfway, halfway, "b stale"},
		"a late dry-run is refused":  {begun(one).Stop(), Tally{id("a"): Reached, id("b"): Untried}, Halfway, halfway, "b stale"},
		"an answer is lost":          {begun(one), Tally{id("a"): Unknown, id("b"): Untried}, Interrupted, underway, "b stale"},
		"a webhook is down":          {begun(one), Tally{id("a"): Deferred, id("b"): Reached}, Interrupted, underway, "a stale"},
		"a pause outlasts a refusal": {begun(one), Tally{id("a"): Held, id("b"): Rejected, id("stale"): Held}, Halfway, halfway, "b"},
		"a replacement is refused":   {begun(one), Tally{id("a"): Broken, id("b"): Reached}, Halfway, halfway, "stale"},
		"a dead run may have been":   {begun(underway), Tally{id("a"): Reached, id("b"): Reached, id("old"): Rejected}, Halfway, halfway, "stale"},
		"a dead run has not been":    {begun(underway), Tally{id("a"): Reached, id("b"): Reached, id("old"): Intact}, Halfway, halfway, "old stale"},
		"a second try fails by luck": {begun(halfway), Tally{id("a"): Unknown, id("b"): Reached}, Interrupted, halfway, "stale"},
		"a second try succeeds":      {begun(halfway), Tally{id("a"): Reached, id("b"): Reached}, Complete, two, ""},
	} {
		got := c.progress.End(c.results)
		var unmarked []string
		for _, id := range got.Unmarks(c.results) {
			unmarked = append(unmarked, id.Name)
		}
		slices.Sort(unmarked)
		if got.Status != c.state || !got.Stored().Equal(c.stored) || strings.Join(unmarked, " ") != c.unmarks {
			t.Errorf("%s: state %d, stored %+v, unmarks %v", name, got.Status, got.Stored(), unmarked)
		}
	}
	if stored := begun(one).Stored(); !stored.Equal(underway) || StandsHalfway(stored) || !StandsHalfway(halfway) {
		t.Errorf("a run that dies leaves %+v", stored)
	}
	if guard := Guard(nil, "").Progress().Begin(one, 0, false, time.Time{}).Stop().End(nil); guard.Status != Guarding || begun(one).Withholds() != "" {
		t.Errorf("a guarding pass became %+v", guard)
	}
}

func TestOriginAndTime(t *testing.T) {
	then, now := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC), time.Date(2031, 1, 1, 0, 0, 0, 0, time.UTC)
	prod, dev := inventory.Origin{Source: "s", Path: "prod"}, inventory.Origin{Source: "s", Path: "dev"}
	before := inventory.Revisions{Revision: "1", Origin: prod, Time: then}
	if again := Of(inventory.Revisions{Revision: "1", Origin: prod}).Begin(before, 9, false, now).End(nil).Stored(); !again.Equal(before) {
		t.Errorf("a pass without news stores %+v", again)
	}
	moved := Of(inventory.Revisions{Revision: "1", Origin: dev}).Begin(before, 9, false, now).End(nil)
	if stored := moved.Stored(); stored.Origin != dev || stored.Time != now || stored.Former != (inventory.Former{Origin: prod, Objects: 9}) {
		t.Errorf("another path stores %+v", stored)
	}
	if stored := moved.Pruned().Stored(); stored.Former != (inventory.Former{}) {
		t.Errorf("after pruning: %+v", stored)
	}
}
