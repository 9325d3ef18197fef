package page

import (
	"cmp"
	"fmt"
	"net/url"
	"slices"
	"strings"

	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/status"
)

// The views are named so in links.
const setsName, changesView, editsView = "sets", "changes", "edits"

// These keep a set with thousands of problems readable.
const problemsInARow, imagesInARow, problemsInAll = 2, 2, 200

// site is the sets at one moment, the worst first. It is immutable.
type site struct {
	Overview
	// Live is set for a daemon's page, and not for a file.
	Live  bool
	rows  []*row
	byKey map[string]*row
}

// row is one set.
type row struct {
	status.Set
	Key, Link string
	State     state
	problems  []problem
	// Last is its last deploy, or zero. Shown is the revision of that, or else of the set.
	Last  inventory.Deploy
	Shown string
	// Find is what the filter searches.
	Find string
}

func newSite(o Overview, live bool) *site {
	s := &site{Overview: o, Live: live, byKey: map[string]*row{}}
	s.Problems = nil
	for _, text := range o.Problems {
		s.Problems = append(s.Problems, shareable(text))
	}
	for _, set := range o.Sets {
		r := &row{Set: set, State: healthy, problems: problemsOf(set, o.Time)}
		r.Key = strings.TrimPrefix(strings.ReplaceAll(set.Owner, " ", "-")+"/"+set.Namespace+"/"+set.Name, "/")
		r.Link = s.link("set", r.Key)
		r.Shown = set.RevisionName()
		if len(set.Deploys) > 0 {
			r.Last = set.Deploys[0]
			r.Shown = status.RevisionName(r.Last.Revision, r.Last.Rendering.Commit)
		}
		words := slices.Concat([]string{r.Key, r.Shown, set.RevisionName(), set.Commit, set.Chart, r.Last.Author, r.Last.Subject}, set.Images)
		if len(r.problems) > 0 {
			r.State = r.problems[0].State
		}
		words = append(words, r.State.Word)
		for _, p := range r.problems[:min(len(r.problems), problemsInAll)] {
			words = append(words, p.State.Word, p.Object, p.Text, p.Reason)
			for _, edit := range p.Edits {
				words = append(words, edit.User, edit.Manager)
			}
		}
		r.Find = strings.ToLower(strings.Join(words, " "))
		s.rows = append(s.rows, r)
		s.byKey[r.Key] = r
	}
	slices.SortFunc(s.rows, func(a, b *row) int {
		return cmp.Or(a.State.rank-b.State.rank, cmp.Compare(a.Name, b.Name), cmp.Compare(a.Key, b.Key))
	})
	return s
}

// link is relative. In a file it leads to a fragment.
func (s *site) link(key, value string) string {
	if !s.Live {
		return "#" + value
	}
	return "?" + key + "=" + strings.ReplaceAll(url.QueryEscape(value), "%2F", "/")
}

// ViewLink leads to one of the views.
func (s *site) ViewLink(view string) string { return s.link("view", view) }

// IsPartial reports whether the last deploy has yet to reach all objects.
func (r *row) IsPartial() bool {
	return r.Waiting != nil && !r.Waiting.Since.IsZero() && r.Last.Result != "" && r.Last.Result != inventory.Complete
}

// Also returns the set's other states.
func (r *row) Also() (states []state) {
	for _, p := range r.problems {
		if p.State != r.State && p.State.Tone != waiting.Tone && !slices.Contains(states, p.State) {
			states = append(states, p.State)
		}
	}
	return states
}

// FirstProblems and MoreProblems are for the list.
func (r *row) FirstProblems() []problem { return r.problems[:min(len(r.problems), problemsInARow)] }
func (r *row) MoreProblems() int        { return max(len(r.problems)-problemsInARow, 0) }

// ShortImages leaves out registries and digests.
func (r *row) ShortImages() string {
	var names []string
	for _, image := range r.Images[:min(len(r.Images), imagesInARow)] {
		names = append(names, status.ShortRevisions(image[strings.LastIndex(image, "/")+1:]))
	}
	if more := len(r.Images) - imagesInARow; more > 0 {
		names = append(names, fmt.Sprint(more, " more"))
	}
	return strings.Join(names, ", ")
}

func (r *row) needsAttention() bool { return r.State.rank < rollingOut.rank }

// matches reports whether a text has every word of a query.
func matches(find, query string) bool {
	return !slices.ContainsFunc(strings.Fields(strings.ToLower(query)), func(word string) bool { return !strings.Contains(find, word) })
}

type setsView struct {
	Headline string
	State    state
	Counts   []tally
	Sections []section
	// Matches counts the rows of all sections.
	Matches int
}

type tally struct {
	State state
	Count int
}

type section struct {
	Title string
	Rows  []*row
}

// headline answers whether anything is wrong.
func (s *site) headline() string {
	ailing := len(list.Where(s.rows, (*row).needsAttention))
	switch all := len(s.rows); {
	case ailing == 1 && all == 1:
		return s.rows[0].Name + " needs attention"
	case ailing == 1:
		return fmt.Sprintf("1 of %d sets needs attention", all)
	case ailing > 0:
		return fmt.Sprintf("%d of %d sets need attention", ailing, all)
	case len(s.Problems) > 0:
		return "trueup needs attention"
	case all == 0:
		return "No sets yet"
	case s.rows[0].State != healthy:
		return "Changes are on their way"
	}
	return "Nothing is wrong"
}

func (s *site) list(query string) *setsView {
	v := &setsView{Headline: s.headline(), Sections: []section{{Title: "Needs attention"}, {Title: "In progress"}, {Title: "Healthy"}}}
	switch {
	case len(s.rows) > 0 && s.rows[0].needsAttention():
		v.State = s.rows[0].State
	case len(s.Problems) > 0:
		v.State = unguarded
	case len(s.rows) == 0:
		v.State = waiting
	default:
		v.State = s.rows[0].State
	}
	for _, r := range s.rows {
		if len(v.Counts) == 0 || v.Counts[len(v.Counts)-1].State != r.State {
			v.Counts = append(v.Counts, tally{State: r.State})
		}
		v.Counts[len(v.Counts)-1].Count++
		if matches(r.Find, query) {
			in := &v.Sections[slices.Index([]bool{r.needsAttention(), r.State != healthy, true}, true)]
			in.Rows = append(in.Rows, r)
			v.Matches++
		}
	}
	v.Sections = list.Where(v.Sections, func(in section) bool { return len(in.Rows) > 0 })
	return v
}

// detail is the page of one set.
type detail struct {
	*row
	Problems []problem
	Omitted  int
	Notes    []string
	// Needs has the sets that it depends on. One that another process deploys has only a name.
	Needs, NeededBy []*row
	Timeline        *timeline
}

func (s *site) detail(r *row) detail {
	problems := slices.Concat(r.problems, heldBack(r.Set))
	d := detail{row: r, Problems: problems[:min(len(problems), problemsInAll)], Omitted: max(len(problems)-problemsInAll, 0), Notes: notesOf(r.Set)}
	if s.Live && r.Drifted > 0 && len(r.Images) > 0 {
		d.Notes = append(d.Notes, "The images are those of the manifests. An object that has drifted may have another.")
	}
	for _, name := range r.DependsOn {
		needed := &row{Set: status.Set{Name: name}}
		if at := slices.IndexFunc(s.rows, func(other *row) bool { return other.Group == r.Group && other.Name == name }); at >= 0 {
			needed = s.rows[at]
		}
		d.Needs = append(d.Needs, needed)
	}
	d.NeededBy = list.Where(s.rows, func(other *row) bool { return other.Group == r.Group && slices.Contains(other.DependsOn, r.Name) })
	d.Timeline = &timeline{Moments: inDays(s.momentsOf(r)), Note: s.memoryNote([]*row{r})}
	for i := range d.Timeline.Moments {
		d.Timeline.Moments[i].Link = ""
	}
	return d
}
