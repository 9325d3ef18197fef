package await

import (
	"strings"
	"testing"
	"time"

	"github.com/trueup-gitops/trueup/internal/scan"
	"github.com/trueup-gitops/trueup/internal/status"
)

func TestWhenASetHasLanded(t *testing.T) {
	now, old, wanted := time.Now(), strings.Repeat("a", 40), strings.Repeat("b", 40)
	ailing := func(failed bool) []status.Attention {
		return []status.Attention{{Problems: []string{"not ready"}, Unready: true, Failed: failed}}
	}
	at := func(commit string, s status.Set) status.Set {
		s.Revision, s.Commit = "main@sha1:"+commit, commit
		return s
	}
	underway := func(commit string, failed bool) *status.Waiting {
		return &status.Waiting{Revision: "main@sha1:" + commit, Commit: commit, Since: now, Failed: failed, Reason: "held"}
	}
	for name, c := range map[string]struct {
		set  status.Set
		want State
	}{
		"ready":                          {at(wanted, status.Set{}), Ready},
		"ready at an old commit":         {at(old, status.Set{}), Waiting},
		"failed at an old commit":        {at(old, status.Set{Attention: ailing(true)}), Waiting},
		"an old commit was refused":      {at(old, status.Set{Refused: &status.Refusal{Revision: "sha1:" + old, Message: "no"}}), Waiting},
		"not ready":                      {at(wanted, status.Set{Attention: ailing(false)}), Waiting},
		"failed":                         {at(wanted, status.Set{Attention: ailing(true)}), Failed},
		"its first rollout is under way": {at(wanted, status.Set{Waiting: underway(wanted, false)}), Waiting},
		"its rollout has failed":         {at(old, status.Set{Waiting: underway(wanted, true)}), Failed},
		"its last hooks run":             {at(wanted, status.Set{Unfinished: true}), Waiting},
		"unchanged by the commit":        {at(old, status.Set{Current: wanted}), Ready},
		"rolled back and just resumed":   {at(old, status.Set{Current: wanted, Restored: true}), Waiting},
		"about to be rolled back":        {at(wanted, status.Set{Pin: &status.Pin{Pending: true, To: old}}), Failed},
		"new, and yet to get a status":   {at(wanted, status.Set{Untouched: 1, Deployed: now}), Waiting},
		"has never got a status":         {at(wanted, status.Set{Untouched: 1, Deployed: now.Add(-time.Minute)}), Ready},
		"may not be read":                {at(wanted, status.Set{Unjudged: 1}), Failed},
	} {
		unseen := []scan.Unseen{{Resource: "deployments", Reason: scan.Forbidden}}
		if got := judge(c.set, &goal{name: wanted}, unseen, now); got.State != c.want {
			t.Errorf("%s: %+v, want %s", name, got, c.want)
		}
	}
}
