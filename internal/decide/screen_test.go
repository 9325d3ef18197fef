package decide

import (
	"errors"
	"strings"
	"testing"

	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
)

func annotated(key, value string) object.Meta {
	return object.Meta{Annotations: map[string]string{key: value}}
}

func TestScreen(t *testing.T) {
	plain := object.Opaque(object.ID{Kind: "ConfigMap", Name: "c"}, "v1")
	job := object.Opaque(object.ID{Group: "batch", Kind: "Job", Name: "j"}, "v1")
	seen, optedOut := &live.Sighting{}, &live.Sighting{Meta: annotated(object.FluxReconcileKey, "disabled")}
	for name, c := range map[string]struct {
		subject Subject
		reach   Reach
		fails   bool
	}{
		"ordinary":                      {Subject{Manifest: plain, Seen: seen}, Open, false},
		"absent":                        {Subject{Manifest: plain}, Open, false},
		"seeded":                        {Subject{Manifest: plain.WithMeta(annotated(object.FluxSSAKey, "IfNotPresent")), Seen: seen}, Untouchable, false},
		"another's, for a guard":        {Subject{Manifest: plain, Seen: seen, Rival: "r"}, Untouchable, false},
		"another's, for a deployment":   {Subject{Manifest: plain, Seen: seen, Rival: "r", Deploys: true}, Untouchable, true},
		"adopted":                       {Subject{Manifest: plain, Seen: seen, Rival: "r", Deploys: true, Adopt: true}, Open, false},
		"held by somebody else":         {Subject{Manifest: plain, Seen: optedOut, HoldKey: object.FluxReconcileKey}, Exempt, false},
		"pruned by its owner":           {Subject{Manifest: plain, Seen: &live.Sighting{Deleting: true}}, Exempt, false},
		"deleted though wanted":         {Subject{Manifest: plain, Seen: &live.Sighting{Deleting: true}, Deploys: true}, Open, true},
		"a Job that may have run":       {Subject{Manifest: job}, Exempt, false},
		"a Job that has yet to":         {Subject{Manifest: job, Deployment: true}, Open, false},
		"overtaken":                     {Subject{Manifest: plain, Seen: seen, Overtaken: true}, Exempt, false},
		"mid-run and changed":           {Subject{Manifest: plain, Seen: seen, LastVerdict: Busy.Because("b"), NeedsPlan: true}, Postponed, false},
		"mid-run and known to be right": {Subject{Manifest: plain, Seen: seen, LastVerdict: Busy.Because("b")}, Open, false},
		"suspended":                     {Subject{Manifest: plain, Seen: seen, LastVerdict: Suspended.Because("s")}, Postponed, false},
	} {
		if got, err := Screen(c.subject); got.Reach != c.reach || (err != nil) != c.fails {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
	}
}

func TestPrune(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*Stale)
		do     DeleteVerb
		says   string
	}{
		"ours, and alone":        {func(*Stale) {}, Remove, ""},
		"gone":                   {func(s *Stale) { s.Seen = nil }, Forget, ""},
		"wanted by another name": {func(s *Stale) { s.Wanted = true }, Forget, ""},
		"another's":              {func(s *Stale) { s.Rival = "a rival" }, Release, "a rival"},
		"unlabelled":             {func(s *Stale) { s.Labelled = false }, Release, "labels"},
		"protected live":         {func(s *Stale) { s.Seen.Meta = annotated(object.PruneKey, "disable") }, Release, object.PruneKey},
		"protected on record":    {func(s *Stale) { s.Record.Protected = true }, Release, "its manifest"},
		"kube-system":            {func(s *Stale) { s.Record.ID = object.ID{Kind: "Namespace", Name: "kube-system"} }, Release, "Kubernetes"},
		"paused":                 {func(s *Stale) { s.Pause.Until = inAHour }, KeepPaused, "paused until"},
		"perhaps still used":     {func(s *Stale) { s.PausedDeployment = "Deployment/web" }, KeepPaused, "Deployment/web"},
		"opted out":              {func(s *Stale) { s.Seen.Meta = annotated(object.FluxSSAKey, "Ignore") }, Keep, "Ignore"},
		"dependents unknown":     {func(s *Stale) { s.Dependents = nil }, AskDependents, ""},
		"dependents untold":      {func(s *Stale) { s.Dependents.Err = errors.New("forbidden") }, KeepInDoubt, "forbidden"},
		"dependents":             {func(s *Stale) { s.Dependents.Value.Held = []string{"a Secret"} }, Keep, "a Secret"},
		"the same inputs":        {func(s *Stale) { s.Inputs, s.Record.Inputs = "1", "1" }, KeepInDoubt, "never prune"},
		"other inputs":           {func(s *Stale) { s.Inputs, s.Record.Inputs = "2", "1" }, Remove, ""},
		"old Pods need it":       {func(s *Stale) { s.Unready = []string{"Deployment/web"} }, Keep, "Deployment/web"},
	} {
		stale := Stale{Seen: &live.Sighting{}, Labelled: true, Dependents: &Answer[Dependents]{}}
		c.change(&stale)
		if got := Prune(stale); got.Do != c.do || !strings.Contains(got.Reason, c.says) {
			t.Errorf("%s: %+v", name, got)
		}
	}
}
