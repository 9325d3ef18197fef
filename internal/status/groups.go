package status

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/group/record"
	"github.com/trueup-gitops/trueup/internal/setsfile"
)

// readGroups adds what the records of groups say of their sets, and the sets that have no inventory yet.
// A record lies in its group's namespace, and not in those of its sets.
func (r *Report) readGroups(ctx context.Context, client *cluster.Client, options Options) {
	var records []*unstructured.Unstructured
	take := func(u *unstructured.Unstructured, _ cluster.Item) { records = append(records, u) }
	if _, err := client.List(ctx, record.Query("", ""), take); err != nil && options.Namespace != "" {
		_, _ = client.List(ctx, record.Query(options.Namespace, ""), take) // The inventories, which are Secrets too, have the same error.
	}
	indexOf := map[string]int{}
	for i, set := range r.Sets {
		indexOf[record.Key(set.Namespace, set.Name)] = i
	}
	for _, u := range records {
		stored, err := record.Read(u)
		if err != nil {
			r.Warnings = append(r.Warnings, err.Error())
		}
		if stored.Fault != "" {
			r.Warnings = append(r.Warnings, "the group "+record.GroupOf(u)+" goes on with its last good sets file, and prunes nothing: "+stored.Fault)
		}
		for key, member := range stored.Sets {
			i, hasInventory := indexOf[key]
			isWanted := cmp.Or(options.Namespace, member.Namespace) == member.Namespace && cmp.Or(options.Name, member.Name) == member.Name
			if !hasInventory && (member.Abandoned || member.Current != "" || !isWanted) {
				continue
			}
			if !hasInventory {
				i = len(r.Sets)
				r.Sets = append(r.Sets, Set{Namespace: member.Namespace, Name: member.Name, undeployed: true})
			}
			r.Sets[i].takeGroup(record.GroupOf(u), member)
			r.Sets[i].Obstacle = obstacleOf(stored, member)
		}
	}
	slices.SortFunc(r.Sets, func(a, b Set) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
	})
}

func obstacleOf(group record.Record, member record.Set) *Obstacle {
	if group.Fault != "" {
		return &Obstacle{Commit: member.Seen, LastGood: group.Revision, Reason: "the sets file is not in force: " + group.Fault}
	}
	if member.BlockedBy == "" {
		return nil
	}
	for _, other := range group.Sets {
		if other.Name == member.BlockedBy && other.Failed && other.Seen == member.Seen {
			return &Obstacle{Commit: member.Seen, Reason: "it depends on the set " + other.Name + ", and " + other.Waiting}
		}
	}
	return nil
}

func (s *Set) takeGroup(name string, member record.Set) {
	s.Group = name
	s.Abandoned = member.Abandoned
	s.Current = member.Current
	s.OwnSource = member.OwnSource
	s.DependsOn = member.Keys[setsfile.DependsOnKey]
	s.InGroup = member
}

// noteGroupsWait says what a set waits for whose own rollout has not begun.
func (s *Set) noteGroupsWait() {
	if member := s.InGroup; s.Waiting == nil && !s.Abandoned && (member.Waiting != "" || s.undeployed) {
		s.Waiting = &Waiting{Revision: "sha1:" + member.Seen, Commit: member.Seen, Reason: cmp.Or(member.Waiting, "its first pass has yet to end")}
		if s.Waiting.Failed = member.Failed; member.Failed && len(s.Failures) == 0 && s.Refused == nil {
			s.Failures = []string{member.Waiting}
		}
		if strings.Contains(member.Seen, ":") || member.Seen == "" { // It is no commit, but a digest.
			s.Waiting.Revision, s.Waiting.Commit = cmp.Or(member.Seen, member.Since), ""
		}
	}
}
