package page

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/trueup-gitops/trueup/internal/cause"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/scan"
	"github.com/trueup-gitops/trueup/internal/status"
)

// This file decides what is wrong with a set. Whatever another program wrote goes through redact.Values.

// state has a sign and a word, so that it reads without colour. A lower rank is worse.
type state struct {
	Sign, Word, Tone string
	rank             int
}

var (
	failed     = state{"✕", "Failed", "bad", 0}
	notReady   = state{"✕", "Not ready", "bad", 1}
	drifted    = state{"≠", "Drifted", "warn", 2}
	unguarded  = state{"!", "Unguarded", "warn", 3}
	abandoned  = state{"!", "Abandoned", "warn", 4}
	unknown    = state{"?", "Unknown", "warn", 5}
	rolledBack = state{"↩", "Rolled back", "warn", 6}
	frozen     = state{"■", "Frozen", "warn", 7}
	paused     = state{"‖", "Paused", "warn", 8}
	rollingOut = state{"→", "Rolling out", "busy", 9}
	waiting    = state{"…", "Waiting", "busy", 10}
	healthy    = state{"✓", "Healthy", "good", 11}
)

// rolloutTime is how long after a deploy it is normal for an object not to be ready.
const rolloutTime = time.Minute

// problem is one thing to know of a set.
type problem struct {
	State  state
	Object string
	Text   string
	// Command shows more.
	Command string
	// Reason is a person's, and Until the end of a pause or a freeze.
	Reason string
	Until  time.Time
	Edits  []scan.Write
}

// problemsOf returns the worst first.
func problemsOf(s status.Set, now time.Time) []problem {
	problems := slices.Concat(objectProblems(s, now), pinProblems(s), pauseProblems(s))
	problems = append(failures(s, problems), problems...)
	add := func(state state, text string) {
		problems = append(problems, problem{State: state, Text: shareable(text)})
	}
	switch {
	case s.Abandoned:
		add(abandoned, "it has left the sets file, so its objects stay and are not guarded")
	case s.Unguarded != "":
		add(unguarded, s.Unguarded)
	case s.Unjudged > 0:
		add(unknown, object.Count(s.Unjudged, "object")+" cannot be seen, for lack of rights or of a connection")
	}
	switch w := s.Waiting; {
	case w != nil && !w.Failed && w.Since.IsZero():
		add(waiting, cmp.Or(status.RevisionName(w.Revision, w.Commit), "its source")+" is not deployed, as "+w.Reason)
	case w != nil && !w.Failed:
		add(rollingOut, status.RevisionName(w.Revision, w.Commit)+": "+w.Reason)
	case w == nil && s.Unfinished:
		add(rollingOut, "its rollout has not ended")
	}
	slices.SortStableFunc(problems, func(a, b problem) int { return a.State.rank - b.State.rank })
	return problems
}

func shareable(text string) string { return status.ShortRevisions(redact.Values(text)) }

// failures leaves out those that only say again what is known of an object.
func failures(s status.Set, known []problem) (problems []problem) {
	texts := slices.Clone(s.Failures)
	if r := s.Refused; r != nil {
		p := problem{State: failed, Text: status.ShortRevisions(r.Revision) + " was refused, and nothing of it was written", Reason: r.Subject}
		if r.Author != "" {
			p.Text = r.Author + "'s commit " + p.Text
		}
		problems = append(problems, p)
		if len(texts) == 0 {
			texts = []string{r.Cause}
		}
	}
	if s.Error != "" {
		texts = append(texts, s.Error)
	}
	for _, text := range texts {
		// The error of a gate begins with the object and a verb, and that of a write has a colon there.
		if !slices.ContainsFunc(known, func(p problem) bool { return p.State.Tone == failed.Tone && strings.HasPrefix(text, p.Object+" ") }) {
			problems = append(problems, withCommand(problem{State: failed}, text))
		}
	}
	return problems
}

func withCommand(p problem, text string) problem {
	p.Text, p.Command, _ = strings.Cut(shareable(text), cause.CommandMark)
	return p
}

func objectProblems(s status.Set, now time.Time) (problems []problem) {
	for _, o := range s.Attention {
		p := problem{Object: o.ID().String()}
		if o.Unready {
			p.State = notReady
			if o.Failed {
				p.State = failed
			} else if now.Sub(s.Deployed) < rolloutTime && !o.Drifted {
				p.State = rollingOut
			}
			problems = append(problems, withCommand(p, strings.TrimPrefix(strings.TrimPrefix(o.Problems[0], "not ready: "), "failed: ")))
		}
		if o.Drifted && (len(o.Edits) > 0 || !o.Unready) {
			p.State, p.Text = drifted, "differs from its manifest"
			if o.Fight {
				p.Text = "a fight: another writer keeps changing it back, so corrections are spaced out"
			}
			for _, edit := range o.Edits {
				edit.Paths = slices.Clone(edit.Paths)
				for i, path := range edit.Paths {
					edit.Paths[i] = redact.Path(path)
				}
				p.Edits = append(p.Edits, edit)
			}
			problems = append(problems, p)
		}
	}
	return problems
}

func pinProblems(s status.Set) (problems []problem) {
	pin := s.Pin
	if pin == nil {
		return nil
	}
	by := ""
	if pin.By != "" {
		by = " by " + pin.By
	}
	if pin.Failure != "" {
		problems = append(problems, problem{State: failed, Text: "the rollback cannot be deployed: " + shareable(pin.Failure)})
	}
	if pin.RolledBackTo != "" {
		text := "rolled back to " + status.ShortRevisions(pin.RolledBackTo) + by
		if pin.Pending {
			text = "to be " + text
		}
		problems = append(problems, problem{State: rolledBack, Text: text, Reason: pin.Reason})
		by = "" // The author and the reason are the rollback's.
	}
	if p := (problem{State: frozen, Text: "frozen" + by, Until: pin.Until}); pin.Frozen {
		if pin.RolledBackTo == "" {
			p.Reason = pin.Reason
		}
		problems = append(problems, p)
	}
	return problems
}

func pauseProblems(s status.Set) (problems []problem) {
	for _, pause := range s.Pauses {
		p := problem{State: paused, Text: "the whole set is paused", Reason: pause.Reason, Until: pause.Until}
		if !pause.WholeSet {
			p.Object, p.Text = pause.ID().String(), "paused"
		}
		if pause.CanEnd {
			p.Text += " (" + decide.PauseCanEnd + ")"
		}
		problems = append(problems, p)
	}
	return problems
}

// heldBack says why each object waits that the newest revision has not reached.
func heldBack(s status.Set) (problems []problem) {
	for _, o := range list.Where(s.Attention, func(o status.Attention) bool { return o.Held != "" }) {
		problems = append(problems, problem{State: waiting, Object: o.ID().String(), Text: shareable(o.Held)})
	}
	return problems
}

// notesOf returns what is worth knowing, and no problem.
func notesOf(s status.Set) (notes []string) {
	if s.Unverified != "" {
		notes = append(notes, "Values are not compared, as "+shareable(s.Unverified)+".")
	}
	var names []string
	for _, target := range s.Unknown {
		names = append(names, target.ID().String())
	}
	if len(names) > 0 {
		notes = append(notes, "trueup cannot tell whether these are ready: "+object.Few(names)+".")
	}
	if s.Unchecked > 0 {
		notes = append(notes, "Something has written "+object.Count(s.Unchecked, "object")+" since the last run, so there may be more drift.")
	}
	return notes
}
