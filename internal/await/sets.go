package await

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/scan"
	"github.com/trueup-gitops/trueup/internal/status"
)

// setsWatch follows the sets that trueup deploys.
type setsWatch struct {
	client  *cluster.Client
	request Request
	// mu guards goal while the sets are read.
	mu   sync.Mutex
	goal *goal
	// done has the sets that have been found ready. They are not read again.
	done map[string]Standing
	// fedGroups has the groups whose sets file is in the checkout's repository.
	fedGroups map[string]bool
}

func newSetsWatch(client *cluster.Client, request Request, goal *goal) *setsWatch {
	return &setsWatch{client: client, request: request, goal: goal, done: map[string]Standing{}, fedGroups: map[string]bool{}}
}

func (w *setsWatch) look(ctx context.Context) (sets []Standing, warnings []string, err error) {
	_ = w.goal.refresh() // There may be no checkout.
	names, options := w.request.Names, w.request.Status
	options.Wants = func(s status.Set) bool {
		_, isDone := w.done[standingOf(s).String()]
		return !isDone && (slices.Contains(names, s.Name) || (len(names) == 0 && !s.Abandoned))
	}
	options.Judges = func(s status.Set) bool {
		w.mu.Lock()
		defer w.mu.Unlock()
		return hasLanded(s, w.goal)
	}
	report, err := status.Read(ctx, w.client, options)
	if err != nil && !errors.Is(err, status.ErrNoSet) {
		return nil, nil, err
	}
	for _, unseen := range report.Unseen {
		warnings = append(warnings, "cannot read "+unseen.Resource+": "+unseen.Reason)
	}
	for _, s := range report.Sets {
		hasItsFile := w.goal.knows(s.InGroup.Seen, s.InGroup.Since, s.Current) || (!s.OwnSource && w.goal.comesFrom(s.Source))
		if s.Group != "" && hasItsFile {
			w.fedGroups[s.Group] = true
		}
	}
	sets = slices.Collect(maps.Values(w.done))
	for _, s := range report.Sets {
		standing := judge(s, w.goal, report.Unseen, time.Now())
		if len(names) == 0 && standing.State != Ready && !w.isFed(s) {
			standing = standing.as(Skipped, "it comes from another repository")
		}
		if standing.State == Ready && ctx.Err() == nil {
			w.done[standing.String()] = standing
		}
		sets = append(sets, standing)
	}
	slices.SortFunc(sets, func(a, b Standing) int { return strings.Compare(a.String(), b.String()) })
	sets, err = w.complete(ctx, sets)
	return sets, warnings, err
}

// isFed holds for a set that cannot be read too, as nothing shows that it is another repository's.
func (w *setsWatch) isFed(s status.Set) bool {
	return w.fedGroups[s.Group] || w.goal.knows(s.Commit, s.Revision) || w.goal.comesFrom(s.Source) || s.Error != ""
}

// complete adds the named sets that do not exist, as the commit may be the one that brings them.
func (w *setsWatch) complete(ctx context.Context, sets []Standing) ([]Standing, error) {
	if len(w.request.Names) == 0 && len(sets) == 0 { // A daemon may be just starting.
		return []Standing{Standing{Name: "any set"}.as(Waiting, "trueup has deployed none so far")}, nil
	}
	if len(w.request.Names) == 0 && !slices.ContainsFunc(sets, func(s Standing) bool { return s.State != Skipped }) {
		return nil, errors.New("no set is known to come from this checkout's repository; name the sets, or for Flux give --flux-kustomization")
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(w.request.Names))) {
		switch named := list.Where(sets, func(s Standing) bool { return s.Name == name }); len(named) {
		case 0:
			standing := Standing{Namespace: w.request.Status.Namespace, Name: name}
			standing = standing.as(Waiting, "trueup has deployed no set of that name so far; trueup status lists the sets")
			for _, refusal := range status.ReadRefusals(ctx, w.client, standing.Namespace, name) {
				if w.goal.isIn(refusal.Revision) {
					standing = standing.as(Failed, status.ShortRevisions(refusal.Message()))
				}
			}
			sets = append(sets, standing)
		case 1:
		default:
			return nil, fmt.Errorf("there is a set %s in the namespaces %s and %s; choose one with -n", name, named[0].Namespace, named[1].Namespace)
		}
	}
	return sets, nil
}

func standingOf(s status.Set) Standing {
	return Standing{Namespace: s.Namespace, Name: s.Name, Revision: s.RevisionName()}
}

// hasLanded reports whether the goal has reached all of the set's objects.
func hasLanded(s status.Set, g *goal) bool {
	if w := s.Waiting; w != nil && !w.Since.IsZero() && w.Revision == s.Revision && !g.isIn(s.Current) {
		return false // The revision that the set is said to have is still on its way.
	}
	if pin := s.Pin; pin != nil && pin.Pending && !g.isIn(pin.To) {
		return false
	}
	if o := s.Obstacle; o != nil && o.LastGood != "" && g.isIn(o.Commit) && !g.isIn(o.LastGood) {
		return false
	}
	// A commit that changes nothing of a group's set is only in the group's record, which a rollback does not take back.
	return g.isIn(s.Revision, s.Commit) || (g.isIn(s.Current) && !s.Restored)
}

// judge needs the objects only of a set for which hasLanded holds.
func judge(s status.Set, g *goal, unseen []scan.Unseen, now time.Time) Standing {
	standing := standingOf(s)
	switch {
	case s.Error != "":
		return standing.as(Waiting, s.Error)
	case !hasLanded(s, g):
		if cause := whyNever(s, g); cause != "" {
			return standing.as(Failed, status.ShortRevisions(cause))
		}
		return standing.as(Waiting, whyNotYet(s, g))
	}
	return readinessOf(s, unseen, now)
}

// readinessOf judges a set that has the wanted revision.
func readinessOf(s status.Set, unseen []scan.Unseen, now time.Time) Standing {
	standing := standingOf(s)
	unready := list.Where(s.Attention, func(o status.Attention) bool { return o.Unready })
	describe := func(o status.Attention) string { return o.ID().String() + ": " + o.Problems[0] }
	forbidden := slices.IndexFunc(unseen, func(u scan.Unseen) bool { return u.Reason == scan.Forbidden && u.Resource != "events" })
	switch failed := slices.IndexFunc(unready, func(o status.Attention) bool { return o.Failed }); {
	case failed >= 0:
		return standing.as(Failed, describe(unready[failed]))
	case s.Unjudged > 0 && forbidden >= 0:
		return standing.as(Failed, "it is deployed, but to tell whether it is ready takes the right to read "+unseen[forbidden].Resource)
	case s.Unjudged > 0:
		return standing.as(Waiting, "some of its objects cannot be read")
	case len(unready) > 0:
		return standing.as(Waiting, describe(unready[0]))
	case s.Unfinished && (s.Waiting == nil || s.Waiting.Since.IsZero()):
		return standing.as(Waiting, "its rollout has not ended")
	case s.Untouched > 0 && now.Sub(s.Deployed) <= health.FirstStatusTime+time.Second: // Deployed has whole seconds.
		return standing.as(Waiting, "an object is new, and its controller has yet to see it")
	}
	return standing.as(Ready, "")
}

// whyNever says why the goal will not land unless somebody acts, or is "".
func whyNever(s status.Set, g *goal) string {
	w, pin := s.Waiting, s.Pin
	switch {
	case s.Abandoned:
		return "it has left the sets file"
	case s.Obstacle != nil && g.isIn(s.Obstacle.Commit):
		return s.Obstacle.Reason
	case pin != nil && (g.isIn(pin.Holds) || (pin.Pending && g.isIn(s.Commit, s.Current))):
		return "the set is " + pin.Text + "; trueup resume " + s.Name + " ends that"
	case s.Refused != nil && g.isIn(s.Refused.Revision):
		return s.Refused.Message
	case s.InGroup.Failed && g.isIn(s.InGroup.Seen):
		return s.InGroup.Waiting
	case w != nil && w.Failed && !w.Since.IsZero() && g.isIn(w.Revision, w.Commit):
		return cmp.Or(object.Few(s.Failures), w.Reason)
	}
	return ""
}

func whyNotYet(s status.Set, g *goal) string {
	if w := s.Waiting; w != nil && g.isIn(w.Revision, w.Commit) {
		return status.ShortRevisions(w.Reason)
	}
	why := g.whyNotIn(s.RevisionName(), s.Revision, s.Commit, s.Current)
	if s.Pin != nil {
		why += ", and is " + status.ShortRevisions(s.Pin.Text)
	}
	return why
}
