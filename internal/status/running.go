package status

import (
	"cmp"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/trueup-gitops/trueup/internal/cause"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/group/record"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/scan"
)

// Running is what a daemon has in memory of one set.
type Running struct {
	Namespace, Name string
	// Guarded is set beside Flux and Helm. Name is then as in a report, and Verdict is the state of Flux or Helm.
	Guarded bool
	Verdict decide.Verdict
	// Group is "" without a sets file.
	Group  string
	Member record.Set

	Inventory *inventory.Inventory
	Pause     decide.Pause
	MaxPause  time.Duration
	// Report is the latest, with the corrections since. It has no Name before the first pass has ended.
	Report report.Report
	// Refusals has the oldest first. RefusalStands is set if the last is the newest revision.
	Refusals      []report.Refusal
	RefusalStands bool
	// Findings lack most of their Drift, which is in the report. Unwatched counts the objects that have none.
	Findings  []Finding
	Unwatched int
}

// Set returns how the set stands.
func (r Running) Set(now time.Time) Set {
	s := Set{Namespace: r.Namespace, Name: r.Name, Unjudged: r.Unwatched}
	a := newAccount(&s, now, r.MaxPause)
	a.takeInventory(r.Inventory)
	a.takeWholePause(r.Pause)
	s.log.refusals = r.Refusals
	if r.RefusalStands {
		s.Refused = refusalOf(r.Refusals[len(r.Refusals)-1])
	}
	entries := map[object.ID]report.Entry{}
	for _, entry := range r.Report.Entries {
		entries[entry.ID] = entry
	}
	for _, f := range r.Findings {
		entry := entries[f.Record.ID]
		if f.Seen == nil && entry.Action == report.Skipped && f.Record.UID == "" {
			continue // It is not to exist, or not yet.
		}
		f.Drift = driftOf(entry, r.Report.DryRun, f.Drift.Fight)
		a.add(f)
	}
	a.end(func(id object.ID) scan.Target { return scan.TargetOf(id, entries[id].Version) })
	if len(r.Report.Errors) > 0 {
		s.Failures = r.Report.Causes()
	}
	s.Unguarded, s.Unverified = r.Report.Unguarded, r.Report.Unverified
	if r.Guarded {
		r.takeOwner(&s)
	}
	if r.Group != "" {
		s.takeGroup(r.Group, r.Member)
		s.Abandoned = r.Report.Abandoned
		s.noteGroupsWait()
	}
	switch {
	case s.Waiting != nil:
	case r.Report.Name == "":
		s.Waiting = &Waiting{Reason: "its first pass has yet to end"}
	case r.Report.Waiting != "":
		s.Waiting = &Waiting{Revision: r.Report.Revision, Reason: "it waits for " + r.Report.Waiting}
	}
	return s
}

func (r Running) takeOwner(s *Set) {
	s.Owner, s.Namespace, s.Name = splitGuarded(r.Name)
	s.Revision = r.Report.Revision
	if len(s.Deploys) > 0 {
		s.Deployed = s.Deploys[0].Time
	}
	if r.Verdict.HasFailed() {
		s.takeOwnersFailure(r.Verdict.Reason)
	} else if r.Verdict.Status == decide.Busy {
		s.Waiting = &Waiting{Revision: s.Revision, Reason: r.Verdict.Reason}
		s.Unguarded = ""
	}
}

// takeOwnersFailure does not quote Flux or Helm, as their messages may have secrets that trueup does not know of.
func (s *Set) takeOwnersFailure(reason string) {
	command := "helm history " + s.Name
	if s.Owner != helmRelease {
		command = "flux events --for " + s.Owner + "/" + s.Name
	}
	s.Failures = append(s.Failures, reason+cause.CommandMark+command+" -n "+s.Namespace)
	if s.Unguarded == reason {
		s.Unguarded = ""
	}
}

const helmRelease = "Helm release"

// splitGuarded takes apart the name that a report has for a set beside Flux or Helm.
func splitGuarded(full string) (owner, namespace, name string) {
	owner = object.Kustomization.Kind
	if parts := strings.Split(full, "/"); len(parts) > 2 {
		owner = cmp.Or(map[string]string{"helm": helmRelease}[parts[0]], parts[0])
	}
	return owner, path.Base(path.Dir(full)), path.Base(full)
}

func driftOf(entry report.Entry, dryRun, fight bool) (d Drift) {
	isCorrected := entry.Action.Applies() && !dryRun
	d.Fight = fight
	d.Differs = fight || (entry.Cause == report.CauseDrift && !isCorrected && entry.Action != report.Unchanged)
	for _, f := range entry.Fields {
		at := slices.IndexFunc(d.Edits, func(edit scan.Write) bool { return edit.Manager == f.Manager })
		if at < 0 {
			at = len(d.Edits)
			d.Edits = append(d.Edits, scan.Write{Manager: f.Manager, Time: f.Time, User: entry.User})
		}
		d.Edits[at].Paths = append(d.Edits[at].Paths, f.Path)
	}
	return d
}
