package page

import (
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/status"
)

// A daemon's page has a link to what is older. A file has the rest on the page of each set.
const momentsOnAPage, momentsInAFile = 200, 2000

// manyRepeats is more than a person would try.
const manyRepeats = 5

// timeline has the newest first.
type timeline struct {
	Moments []moment
	// Older counts what is left out, and OlderLink leads there, unless it is "".
	Older     int
	OlderLink string
	Note      string
}

// moment is one entry of a history.
type moment struct {
	status.Entry
	// Link leads to its set, and is "" on the page of that.
	Link string
	// BeginsDay is set for the newest of each day in UTC. The script works that out again for the viewer's zone.
	BeginsDay bool
}

// Why has no values.
func (m moment) Why() string { return shareable(m.Failure) }

// State has the sign and the tone of the outcome.
func (m moment) State() state {
	switch {
	case m.Failure != "", m.Result == string(inventory.Failed), m.Health == inventory.NotReady:
		return failed
	case m.Result == string(inventory.Left), m.Repeats >= manyRepeats:
		return drifted
	case m.Health == inventory.BecameReady, m.Kind == status.Correction:
		return healthy
	}
	return state{Tone: "plain"}
}

// Find is what the filter searches.
func (m moment) Find() string {
	words := []string{m.Namespace + "/" + m.Set, string(m.Kind), m.What(), m.Who(), m.Outcome(), m.Subject, m.Reason, m.Commit}
	for _, change := range m.Changes {
		words = append(append(words, change.String()), change.Images...)
	}
	for _, f := range m.Fields {
		words = append(words, f.Path)
	}
	return strings.ToLower(strings.Join(words, " "))
}

func (s *site) momentsOf(r *row) (moments []moment) {
	for _, entry := range r.Entries(s.Time) {
		moments = append(moments, moment{Entry: entry, Link: r.Link})
	}
	return moments
}

func (s *site) timeline(view, query string, skip int) *timeline {
	var moments []moment
	for _, r := range s.rows {
		for _, m := range s.momentsOf(r) {
			isEdit := m.Kind == status.Correction || m.Kind == status.Edited
			if (view == changesView || isEdit) && (query == "" || matches(m.Find(), query)) {
				moments = append(moments, m)
			}
		}
	}
	slices.SortStableFunc(moments, func(a, b moment) int { return status.NewestFirst(a.Entry, b.Entry) })
	skip = max(0, min(skip, len(moments)))
	end := min(len(moments), momentsInAFile)
	if s.Live {
		end = min(len(moments), skip+momentsOnAPage)
	}
	t := &timeline{Moments: inDays(moments[skip:end]), Older: len(moments) - end, Note: s.memoryNote(s.rows)}
	if s.Live {
		t.OlderLink = "?" + url.Values{"view": {view}, "q": {query}, "skip": {fmt.Sprint(end)}}.Encode()
	}
	return t
}

func inDays(moments []moment) []moment {
	for i := range moments {
		moments[i].BeginsDay = i == 0 || moments[i].Time.UTC().Format("2006-01-02") != moments[i-1].Time.UTC().Format("2006-01-02")
	}
	return moments
}

// memoryNote says what the history lacks of the sets that Flux or Helm deploys.
func (s *site) memoryNote(rows []*row) string {
	switch {
	case !slices.ContainsFunc(rows, func(r *row) bool { return r.Owner != "" }):
		return ""
	case s.Live:
		return "Of what Flux and Helm deploy, this has what the daemon has seen since " + s.RemembersSince.UTC().Format("2 January 15:04 UTC") + "."
	}
	return "The history of what Flux and Helm deploy is only on the page of the daemon that guards it."
}
