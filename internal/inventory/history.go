package inventory

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/trueup-gitops/trueup/internal/object"
)

// keptDeploys is the length of a set's history.
const keptDeploys = 30

// Deploy is one revision's rollout, which may have taken several passes.
type Deploy struct {
	Revision string `json:"revision"`
	object.Authorship
	// Time is when it first wrote an object.
	Time time.Time `json:"time"`
	// Result is how its last pass ended.
	Result Outcome `json:"result"`
	// Failure says why it has Failed, without values.
	Failure string `json:"failure,omitempty"`
	// Health is "" unless some run has seen how the set fared while this was its last deploy.
	Health Readiness `json:"health,omitempty"`
	// Objects counts its writes, by action.
	Objects map[string]int `json:"objects,omitempty"`
	// Changes names the most telling of those.
	Changes []Change `json:"changes,omitempty"`
	// Rendering is zero for a deploy of an earlier release. Restored is set for that of a rollback.
	Rendering Rendering `json:"rendering,omitzero"`
	Restored  bool      `json:"restored,omitempty"`
	// Alike has the marks of the last revisions that came after it and rendered the same.
	Alike []string `json:"alike,omitempty"`
}

const keptAlike = 10

// Covers reports whether the set has had a revision in force during this deploy.
func (d Deploy) Covers(r Rendering) bool {
	isSame := d.Rendering.Inputs == r.Inputs || d.Rendering.Recipe.Digest == r.Recipe.Digest
	return isSame && (d.Rendering.mark() == r.mark() || slices.Contains(d.Alike, r.mark()))
}

// mark tells the commits of a source apart, whatever ref leads to them.
func (r Rendering) mark() string {
	listedAt := r.Recipe.Listing[strings.LastIndex(r.Recipe.Listing, ":")+1:]
	return object.Digest([]string{cmp.Or(r.Commit, r.Revision), listedAt})[:12]
}

// Summary says what it wrote.
func (d Deploy) Summary() string {
	var parts []string
	for _, action := range slices.Sorted(maps.Keys(d.Objects)) {
		parts = append(parts, fmt.Sprint(d.Objects[action], " ", action))
	}
	return strings.Join(parts, ", ")
}

// Outcome is how a rollout stands.
type Outcome string

// The outcomes.
const (
	Complete Outcome = "complete"
	Waiting  Outcome = "waiting"
	Failed   Outcome = "failed"
)

// Readiness says whether a deploy became ready.
type Readiness string

// Only NoteRelapse takes BecameReady back.
const (
	BecameReady Readiness = "ready"
	NotReady    Readiness = "not ready"
)

// NoteReadiness takes how the set fares after its last deploy, and reports whether that is news.
func (inv *Inventory) NoteReadiness(now Readiness) bool {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	history := slices.Clone(inv.current.History)
	if len(history) == 0 {
		return false
	}
	last := &history[len(history)-1]
	if last.Health == BecameReady || last.Health == now || (now == BecameReady && last.Result != Complete) {
		return false
	}
	last.Health = now
	inv.current.History = history
	return true
}

// NoteRelapse is for a last deploy that was ready only for a moment. It reports whether that is news.
func (inv *Inventory) NoteRelapse() bool {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	last := len(inv.current.History) - 1
	if last < 0 || inv.current.History[last].Health != BecameReady {
		return false
	}
	inv.current.History = slices.Clone(inv.current.History)
	inv.current.History[last].Health = NotReady
	return true
}

// LastDeploy returns the zero Deploy if there is none.
func (inv *Inventory) LastDeploy() (last Deploy) {
	if history := inv.History(); len(history) > 0 {
		last = history[len(history)-1]
	}
	return last
}

// History returns the last deploys, the oldest first.
func (inv *Inventory) History() []Deploy {
	inv.mu.RLock()
	defer inv.mu.RUnlock()
	return inv.current.History
}

// NoteDeploy adds a pass to the history. One that wrote nothing is no deploy, unless it ends one, fails, or has other
// manifests than the last, as when a fix is merged that the cluster has already.
// It returns the whole deploy, and whether its result is news.
func (inv *Inventory) NoteDeploy(pass Deploy) (deploy Deploy, news bool) {
	inv.mu.Lock()
	defer inv.mu.Unlock()
	history := slices.Clone(inv.current.History)
	var last Deploy
	if len(history) > 0 {
		last = history[len(history)-1]
	}
	switch idle := len(pass.Objects) == 0 && pass.Result != Failed; {
	case last.goesOnWith(pass):
		deploy = last.continued(pass)
		history[len(history)-1] = deploy
		news = last.Result != deploy.Result
	case len(pass.Objects) > 0 && last.Rendering.Content == inv.current.Content && pass.Rendering.Content != inv.current.Content && last.Result != "":
		pass.Time = last.Time // Another run has overtaken it, and the last deploy must be the one in force.
		history = slices.Insert(history, len(history)-1, pass)
		deploy, news = pass, true
	case !idle:
		history = append(history, pass)
		deploy, news = pass, true
	case pass.Result != Complete || last.Covers(pass.Rendering) || pass.Rendering.Recipe.Digest == "":
		return pass, false
	case last.Rendering.Recipe.Digest == pass.Rendering.Recipe.Digest && pass.Rendering.Recipe.Listing != "":
		return pass, false // One commit must not cost a write for each set of a sets file.
	case last.Rendering.Recipe.Digest == pass.Rendering.Recipe.Digest:
		history[len(history)-1].Alike = lastOf(append(slices.Clip(last.Alike), pass.Rendering.mark()), keptAlike)
	case last.Result == Complete && last.Rendering == Rendering{}: // An earlier release has deployed just this.
		history[len(history)-1].Rendering = pass.Rendering
	default:
		history = append(history, pass)
	}
	inv.current.History = lastOf(history, keptDeploys)
	return deploy, news
}

func (d Deploy) goesOnWith(pass Deploy) bool {
	isSame := d.Revision == pass.Revision && d.Restored == pass.Restored && cmp.Or(d.Rendering.Content, pass.Rendering.Content) == pass.Rendering.Content
	return isSame && d.Result != "" && d.Result != Complete
}

func (d Deploy) continued(pass Deploy) Deploy {
	if d.Result == Failed && pass.Result != Complete { // Another try is no news until it succeeds.
		return d
	}
	d.Result = pass.Result
	d.Failure = pass.Failure
	d.Rendering = pass.Rendering
	d.Changes = MostTelling(slices.Concat(d.Changes, pass.Changes))
	objects := map[string]int{}
	maps.Copy(objects, d.Objects)
	for action, count := range pass.Objects {
		objects[action] += count
	}
	if len(objects) > 0 {
		d.Objects = objects
	}
	return d
}

func lastOf[T any](log []T, count int) []T { return log[max(0, len(log)-count):] }

// mergeHistory takes two new entries for one if they are of the same revision and second, as two runs may share a deploy.
func mergeHistory(base, ours, theirs []Deploy) []Deploy {
	isNew := func(d Deploy) bool {
		return !slices.ContainsFunc(base, func(known Deploy) bool { return known.Revision == d.Revision && known.Time.Equal(d.Time) })
	}
	merged := mergeLog(base, ours, theirs, func(a, b Deploy) bool {
		contents := []string{a.Rendering.Content, b.Rendering.Content}
		sameTime := a.Time.Equal(b.Time) || (a.Time.Unix() == b.Time.Unix() && isNew(a) && isNew(b))
		return a.Revision == b.Revision && sameTime && (contents[0] == contents[1] || slices.Contains(contents, ""))
	})
	slices.SortStableFunc(merged, func(a, b Deploy) int { return a.Time.Compare(b.Time) })
	return lastOf(merged, keptDeploys)
}
