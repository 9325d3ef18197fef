package status

import (
	"cmp"
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/report"
)

// log is what an inventory has of a set's past. Each part has the oldest first.
type log struct {
	deploys []inventory.Deploy
	pins    []inventory.PinChange
	pauses  []inventory.PauseSpan
	edits   []inventory.Edit
	// refusals are from Events, or from a daemon's memory.
	refusals []report.Refusal
}

// History is the result of trueup history. Its JSON is trueup's output.
type History struct {
	APIVersion string `json:"apiVersion"`
	Kind       string `json:"kind"`
	// Entries has the newest first.
	Entries  []Entry  `json:"entries"`
	Warnings []string `json:"warnings,omitempty"`
}

// EntryKind says what has happened.
type EntryKind string

// The kinds. A pin is Ended if nobody has resumed it, and an edit that trueup has taken back is a Correction.
const (
	Deployed   EntryKind = "deploy"
	Refused    EntryKind = "refusal"
	RolledBack EntryKind = "rollback"
	Frozen     EntryKind = "freeze"
	Resumed    EntryKind = "resume"
	Ended      EntryKind = "pin-end"
	Paused     EntryKind = "pause"
	PauseEnded EntryKind = "pause-end"
	Correction EntryKind = "correction"
	Edited     EntryKind = "edit"
)

// Entry is one thing that has happened to a set. docs/reference/history.md describes the fields.
type Entry struct {
	Time      time.Time `json:"time"`
	Namespace string    `json:"namespace"`
	Set       string    `json:"set"`
	Kind      EntryKind `json:"kind"`
	// By is the commit's author, or the person.
	By       string    `json:"by,omitempty"`
	Managers []string  `json:"managers,omitempty"`
	Reason   string    `json:"reason,omitempty"`
	Until    time.Time `json:"until,omitzero"`
	// Result is a deploy's inventory.Outcome, or an edit's inventory.Fate.
	Result string `json:"result,omitempty"`

	Revision     string              `json:"revision,omitempty"`
	Commit       string              `json:"commit,omitempty"`
	Subject      string              `json:"subject,omitempty"`
	ChartVersion string              `json:"chartVersion,omitempty"`
	Restored     bool                `json:"restored,omitempty"`
	Health       inventory.Readiness `json:"health,omitempty"`
	Failure      string              `json:"failure,omitempty"`
	Objects      map[string]int      `json:"objects,omitempty"`
	Changes      []inventory.Change  `json:"changes,omitempty"`

	Object     object.ID               `json:"object,omitzero"`
	Deleted    bool                    `json:"deleted,omitempty"`
	Fields     []inventory.EditedField `json:"fields,omitempty"`
	MoreFields int                     `json:"moreFields,omitempty"`
	// Repeats counts how often an edit came again. Time is then that of the last, and First that of the first.
	Repeats int       `json:"repeats,omitempty"`
	First   time.Time `json:"first,omitzero"`
	// Settled is when an edit that was left at first was taken back.
	Settled time.Time `json:"settled,omitzero"`
}

// History returns what has happened since then, which may be zero.
func (r Report) History(since time.Time) History {
	h := History{APIVersion: object.APIVersion, Kind: "History", Entries: []Entry{}, Warnings: r.Warnings}
	now := time.Now()
	for _, s := range r.Sets {
		h.Entries = append(h.Entries, s.Entries(now)...)
		if s.Error != "" {
			h.Warnings = append(h.Warnings, s.Namespace+"/"+s.Name+": "+s.Error)
		}
	}
	h.Entries = slices.DeleteFunc(h.Entries, func(e Entry) bool { return e.Time.Before(since) })
	slices.SortStableFunc(h.Entries, NewestFirst)
	for i := range h.Entries {
		e := &h.Entries[i]
		for _, at := range []*time.Time{&e.Time, &e.First, &e.Until, &e.Settled} {
			*at = at.Truncate(time.Second)
		}
	}
	return h
}

// NewestFirst orders entries.
func NewestFirst(a, b Entry) int { return b.Time.Compare(a.Time) }

// Entries returns the set's history, the newest first.
func (s Set) Entries(now time.Time) []Entry {
	entries := slices.Concat(s.deployEntries(), pinEntries(s.log.pins), pauseEntries(s.log.pauses, now), editEntries(s.log.edits))
	for _, r := range s.log.refusals {
		entries = append(entries, Entry{Time: r.Time, Kind: Refused, Revision: r.Revision, By: r.Author, Subject: r.Subject, Failure: r.Cause})
	}
	for i := range entries {
		entries[i].Namespace, entries[i].Set = s.Namespace, s.Name
	}
	slices.Reverse(entries)
	slices.SortStableFunc(entries, NewestFirst)
	return entries
}

func (s Set) deployEntries() (entries []Entry) {
	for _, d := range s.log.deploys {
		entries = append(entries, Entry{
			Time: d.Time, Kind: Deployed, By: d.Author, Subject: d.Subject, Revision: d.Revision, Commit: d.Rendering.Commit,
			ChartVersion: d.Rendering.ChartVersion, Restored: d.Restored, Result: string(d.Result), Health: d.Health, Failure: d.Failure,
			Objects: d.Objects, Changes: d.Changes,
		})
	}
	if len(entries) > 0 { // The last deploy may have been judged just now.
		entries[len(entries)-1].Health = s.Deploys[0].Health
	}
	return entries
}

func pinEntries(changes []inventory.PinChange) (entries []Entry) {
	kinds := map[inventory.PinChangeKind]EntryKind{
		inventory.RolledBack: RolledBack, inventory.Frozen: Frozen, inventory.Resumed: Resumed, inventory.Ended: Ended,
	}
	for _, c := range changes {
		entries = append(entries, Entry{
			Time: c.Since, Kind: cmp.Or(kinds[c.Kind], EntryKind(c.Kind)), By: c.By, Reason: c.Reason, Revision: c.Revision, Until: c.Until,
		})
	}
	return entries
}

func pauseEntries(pauses []inventory.PauseSpan, now time.Time) (entries []Entry) {
	for _, p := range pauses {
		begin := Entry{Time: p.Since, Kind: Paused, Object: p.Object, By: p.User, Reason: p.Reason, Until: p.Until}
		if p.Manager != "" {
			begin.Managers = []string{p.Manager}
		}
		entries = append(entries, begin)
		if !p.Lifted.IsZero() {
			entries = append(entries, Entry{Time: p.Lifted, Kind: PauseEnded, Object: p.Object, Result: "lifted"})
		} else if !p.Until.After(now) {
			entries = append(entries, Entry{Time: p.Until, Kind: PauseEnded, Object: p.Object, Result: "ran out"})
		}
	}
	return entries
}

func editEntries(edits []inventory.Edit) (entries []Entry) {
	for _, edit := range edits {
		entry := Entry{
			Time: edit.Latest(), Kind: Edited, Object: edit.Object, By: edit.User, Managers: edit.Managers(), Result: string(edit.Fate),
			Deleted: edit.Deleted, Fields: edit.Fields, MoreFields: edit.MoreFields, Repeats: edit.Repeats, Settled: edit.Settled,
		}
		if edit.Fate == inventory.Corrected {
			entry.Kind = Correction
		}
		if edit.Repeats > 0 {
			entry.First = edit.Time
		}
		entries = append(entries, entry)
	}
	return entries
}
