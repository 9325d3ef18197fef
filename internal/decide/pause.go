package decide

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
)

// Annotations is a change to an object's annotations, in which nil removes one.
type Annotations map[string]*string

// Pause is what a pause annotation means at one moment.
type Pause struct {
	// Until is zero unless the pause is in force.
	Until  time.Time
	Reason string
	OfSet  bool
	// Record is the pause as the inventory is to keep it.
	Record inventory.Pause
	// Edit is the change that the annotations need: the time written out, or their removal.
	Edit Annotations
	// Fault says why the annotation has no effect.
	Fault string
	// Shortened says that the pause ends earlier than was asked for, or is "".
	Shortened string
}

// PauseCanEnd is said of a paused object whose edits the source has taken up.
const PauseCanEnd = "the source has its edits, so the pause can end"

// Active reports whether the pause is in force.
func (p Pause) Active() bool { return !p.Until.IsZero() }

func (p Pause) String() string {
	text := "paused until " + Timestamp(p.Until)
	if p.OfSet {
		text = "the whole set is " + text
	}
	if p.Reason != "" {
		text += ": " + p.Reason
	}
	return text
}

// Longer returns own, or the pause of the whole set if that lasts longer.
func Longer(own, whole Pause) Pause {
	if whole.Until.After(own.Until) {
		return whole
	}
	return own
}

// OwnPause returns an object's own pause. It outlasts the object, and any write that drops or replaces the annotation
// along with other changes, as kubectl rollout undo, replace and apply do from an old copy.
func OwnPause(seen *live.Sighting, record inventory.Pause, now time.Time, limit time.Duration) Pause {
	var running Pause
	if limit > 0 && now.Before(record.PausedUntil) {
		running = Pause{Until: record.PausedUntil, Reason: record.PauseReason}
	}
	if seen == nil {
		return running.recorded(record, record.PausedUID, record.PausedContent, now)
	}
	stated := readPause(seen, record.PausedUntil, now, limit).orRunning(running, now)
	switch {
	case isDeliberate(seen, record):
	case running.Active() && (stated.Until.Before(running.Until) || hasEnded(record, stated.Until)):
		// The object gets the annotations back, so that the pause can be seen, and ended.
		running.Edit = Annotations{object.PauseKey: new(Timestamp(running.Until))}
		if running.Reason != "" {
			running.Edit[object.PauseReasonKey] = new(running.Reason)
		}
		return running.recorded(record, record.PausedUID, record.PausedContent, now)
	case hasEnded(record, stated.Until):
		stated = Pause{Edit: Annotations{object.PauseKey: nil, object.PauseReasonKey: nil}}
	}
	return stated.recorded(record, seen.UID, seen.Content, now)
}

// isDeliberate reports whether somebody meant the annotation to be as it is, or to be gone.
func isDeliberate(seen *live.Sighting, record inventory.Pause) bool {
	value, annotated := seen.Annotations[object.PauseKey]
	// A copy has a time, as trueup writes a duration out at once.
	typed := annotated && (!isTime(value) || seen.PauseSetBy == "kubectl-annotate" || seen.PauseSetBy == object.PauseManager)
	// Earlier releases kept no digest.
	nothingElseChanged := seen.UID == record.PausedUID && (seen.Content == record.PausedContent || record.PausedContent == "")
	return typed || nothingElseChanged
}

func isTime(value string) bool {
	_, err := time.Parse(time.RFC3339, strings.TrimSpace(value))
	return err == nil
}

func hasEnded(record inventory.Pause, until time.Time) bool {
	return slices.ContainsFunc(record.EndedPauses, until.Equal)
}

const (
	maxEndedPauses = 8
	// roundingSlack is how much the end of a duration may move until it is written out.
	roundingSlack = 2 * time.Second
)

// recorded returns the pause with the record that follows before.
func (p Pause) recorded(before inventory.Pause, uid types.UID, content string, now time.Time) Pause {
	var ended []time.Time
	for _, until := range append(slices.Clip(before.EndedPauses), before.PausedUntil) {
		if until.After(now) && until.Sub(p.Until).Abs() > roundingSlack {
			ended = append(ended, until)
		}
	}
	p.Record = inventory.Pause{EndedPauses: ended[max(0, len(ended)-maxEndedPauses):]}
	switch {
	case p.Active():
		p.Record.PausedUntil = p.Until
		p.Record.PauseReason = p.Reason
		p.Record.PausedUID = uid
		p.Record.PausedContent = content
	case len(ended) > 0:
		p.Record.PausedUID = before.PausedUID
		p.Record.PausedContent = before.PausedContent
	}
	return p
}

// SetPause returns the pause of a whole set, from the object that carries it. before is the pause of its last version.
// granted is the end of a pause that is on record.
func SetPause(carrier *live.Sighting, before Pause, granted, now time.Time, limit time.Duration) Pause {
	p := readPause(carrier, granted, now, limit).orRunning(before, now)
	p.OfSet = true
	return p
}

// orRunning lets a running pause outlast an unreadable value that was meant to extend it, and writes its end back.
func (p Pause) orRunning(running Pause, now time.Time) Pause {
	if p.Fault == "" || !running.Until.After(now) {
		return p
	}
	return Pause{Until: running.Until, Reason: running.Reason, Fault: p.Fault, Edit: Annotations{object.PauseKey: new(Timestamp(running.Until))}}
}

// readPause reads the annotations. A duration, and the limit, count from when the server says they were written.
// The limit does not apply to a pause that some run has granted, by writing its end out or by putting that on record.
func readPause(seen *live.Sighting, granted, now time.Time, limit time.Duration) Pause {
	annotations, setAt := seen.Annotations, seen.PauseSetAt
	value, annotated := annotations[object.PauseKey]
	if !annotated {
		return Pause{}
	}
	if limit == 0 {
		return Pause{Fault: object.PauseKey + " has no effect, as --max-pause is 0"}
	}
	start := now
	// The server keeps whole seconds, so the annotation may be up to one younger.
	if !setAt.IsZero() && setAt.Add(time.Second).Before(now) {
		start = setAt.Add(time.Second)
	}
	until, err := time.Parse(time.RFC3339, strings.TrimSpace(value))
	written := err == nil
	if !written {
		length, err := time.ParseDuration(strings.TrimSpace(value))
		if err != nil || length < 0 {
			return Pause{Fault: fmt.Sprintf("%s=%q cannot be read, and has no effect; write a duration such as 30m or 2h, or an RFC 3339 time such as %s",
				object.PauseKey, redact.Shorten(value, 64), Timestamp(start.Truncate(time.Hour).Add(time.Hour)))}
		}
		until = start.Add(length)
	}
	shortened := ""
	isGranted := written && (seen.PauseSetBy == object.PauseManager || until.Equal(granted))
	if latest := start.Add(limit); until.After(latest) && !isGranted {
		until = latest.Truncate(time.Second)
		shortened = fmt.Sprintf("%s=%s is longer than --max-pause %s allows, so the pause ends at %s",
			object.PauseKey, redact.Shorten(strings.TrimSpace(value), 64), limit, Timestamp(until))
		written = false
	} else if !written && until.After(start) {
		until = Earliest(until.Add(time.Second-1).Truncate(time.Second), latest.Truncate(time.Second))
	}
	if !until.After(now) {
		return Pause{Edit: Annotations{object.PauseKey: nil, object.PauseReasonKey: nil}}
	}
	p := Pause{Until: until.UTC(), Reason: redact.Shorten(annotations[object.PauseReasonKey], 256), Shortened: shortened}
	if !written {
		p.Edit = Annotations{object.PauseKey: new(Timestamp(until))}
	}
	return p
}
