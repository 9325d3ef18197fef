package helm

import (
	"fmt"
	"testing"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/trueup-gitops/trueup/internal/decide"
)

func TestWriteRule(t *testing.T) {
	now := time.Now()
	at := place{"shop", "web"}
	stored := func(age time.Duration, statuses ...string) (all versions) {
		for i, status := range statuses {
			all = all.with(version{number: i + 1, status: status, stamp: fmt.Sprint(i+1, status), since: now.Add(-age)})
		}
		return all
	}
	loaded := &basis{at: at, version: stored(0, deployed)[0]}
	managed := func(r release, all versions) state {
		if r.at == (place{}) {
			r.at = at
		}
		return state{managed: true, release: &r, versions: all}
	}
	for name, tc := range map[string]struct {
		state   state
		creates bool
		want    decide.Verdict
	}{
		"deployed":                    {state: state{versions: stored(0, deployed)}},
		"not installed":               {state: state{}, want: decide.Withdrawn.Because("")},
		"uninstalling":                {state: state{versions: stored(0, uninstalling)}, want: decide.Withdrawn.Because("")},
		"the old record is deployed":  {state: state{versions: stored(0, deployed, "pending-upgrade")}, want: decide.Busy.Because("")},
		"Helm has died":               {state: state{versions: stored(2*time.Hour, deployed, "pending-upgrade")}, want: decide.Blocked.Because("")},
		"failed":                      {state: state{versions: stored(0, deployed, failed)}, want: decide.Blocked.Because("")},
		"upgraded since":              {state: state{versions: stored(0, superseded, deployed)}, want: decide.Busy.Because("")},
		"in the history":              {state: managed(release{version: 1}, stored(0, deployed))},
		"no HelmRelease":              {state: state{managed: true, versions: stored(0, deployed)}, want: decide.Withdrawn.Because("")},
		"suspended":                   {state: managed(release{version: 1, suspended: true}, stored(0, deployed)), want: decide.Suspended.Because("")},
		"being deleted":               {state: managed(release{version: 1, deleting: true}, stored(0, deployed)), want: decide.Withdrawn.Because("")},
		"not in the history":          {state: managed(release{version: 2}, stored(0, deployed)), want: decide.Blocked.Because("")},
		"moved":                       {state: managed(release{version: 1, at: place{"other", "web"}}, stored(0, deployed)), want: decide.Busy.Because("")},
		"an update mid-run":           {state: managed(release{version: 1, reconciling: true}, stored(0, deployed))},
		"a new spec":                  {state: managed(release{version: 1, specChangedAt: now}, stored(0, deployed)), want: decide.Busy.Because("")},
		"a spec that is not taken up": {state: managed(release{version: 1, specChangedAt: now.Add(-time.Minute)}, stored(0, deployed))},
		"a create mid-run": {
			state: managed(release{version: 1, reconciling: true}, stored(0, deployed)), creates: true, want: decide.Busy.Because(""),
		},
		"mode: warn": {
			state: managed(release{version: 1, detection: helmv2.DriftDetection{Mode: helmv2.DriftDetectionWarn}}, stored(0, deployed)),
			want:  decide.ReportOnly.Because(""),
		},
	} {
		if got := tc.state.clear(loaded, tc.creates, now); got.Status != tc.want.Status {
			t.Errorf("%s: %+v, want status %v", name, got, tc.want.Status)
		}
	}
}
