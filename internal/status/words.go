package status

import (
	"cmp"
	"fmt"
	"regexp"
	"strings"

	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
)

// This file has the words that the commands and the page share.

var longDigest = regexp.MustCompile(`sha\d+:([0-9a-f]{7})[0-9a-f]+\b`)

// ShortRevisions shortens every revision in a text.
func ShortRevisions(text string) string { return longDigest.ReplaceAllString(text, "$1") }

// RevisionName prefers the commit of a checkout, whose own digest tells nobody anything.
func RevisionName(revision, commit string) string {
	if strings.HasPrefix(revision, "sha256:") && commit != "" {
		revision = "sha1:" + commit
	}
	return ShortRevisions(revision)
}

// RevisionName names the revision that the set has. A set of a group is at a later commit than the last that changed it.
func (s Set) RevisionName() string {
	name := RevisionName(s.Revision, s.Commit)
	if len(s.Commit) > 7 && len(s.Current) == len(s.Commit) && !s.OwnSource && !s.Restored {
		name = strings.TrimSuffix(name, s.Commit[:7]) + s.Current[:7]
	}
	return name
}

// Location returns the source and the path in it.
func (s Set) Location() string {
	if s.Path != "" && s.Path != "." {
		return s.Source + "//" + s.Path
	}
	return s.Source
}

// Who names the person or else the tools, or is "".
func (e Entry) Who() string {
	tools := strings.Join(e.Managers, ", ")
	if e.Restored { // It is not the commit's author who has brought it back.
		return ""
	}
	if e.By != "" && tools != "" {
		return e.By + " (" + tools + ")"
	}
	if e.Kind == Correction || e.Kind == Edited {
		return cmp.Or(e.By, tools, "somebody")
	}
	return cmp.Or(e.By, tools)
}

// What says in a few words what has happened.
func (e Entry) What() string {
	revision, subject := RevisionName(e.Revision, e.Commit), "the whole set"
	if e.Object != (object.ID{}) {
		subject = e.Object.String()
	}
	if e.ChartVersion != "" && !strings.Contains(revision, e.ChartVersion) {
		revision += " (chart " + e.ChartVersion + ")"
	}
	switch {
	case e.Kind == Deployed && e.Restored:
		return "deployed " + revision + " again"
	case e.Kind == Deployed:
		return "deployed " + revision
	case e.Kind == Refused:
		return "committed " + revision
	case e.Kind == RolledBack:
		return "rolled back to " + revision
	case e.Kind == Frozen:
		return "froze the set"
	case e.Kind == Resumed:
		return "resumed the set"
	case e.Kind == Ended && revision != "":
		return "the rollback ended, as " + revision + " mends it"
	case e.Kind == Ended:
		return "the freeze ran out"
	case e.Kind == Paused:
		return "paused " + subject
	case e.Kind == PauseEnded:
		return "the pause of " + subject + " ended"
	case e.Deleted:
		return "deleted " + subject
	case e.Kind == Correction, e.Kind == Edited:
		return "edited " + subject
	}
	return string(e.Kind)
}

// Outcome says how it ended, or is "".
func (e Entry) Outcome() string {
	switch {
	case e.Kind == Refused:
		return "refused"
	case e.Kind == Deployed && e.Result == string(inventory.Complete):
		return cmp.Or(string(e.Health), "applied")
	case e.Result == string(inventory.Waiting):
		return "unfinished"
	case !e.Settled.IsZero():
		return "left, and later " + e.Result
	case e.Result == string(inventory.Left):
		return "left as it is"
	case e.Result == string(inventory.Overwritten):
		return "overwritten by a deploy"
	case e.Repeats > 0:
		return fmt.Sprintf("%s %d times", e.Result, e.Repeats+1)
	}
	return e.Result
}

// Unlisted counts the writes of a deploy that its Changes do not name.
func (e Entry) Unlisted() int {
	count := -len(e.Changes)
	for _, written := range e.Objects {
		count += written
	}
	return max(count, 0)
}
