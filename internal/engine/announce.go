package engine

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/telemetry"
)

// announcements keeps the same thing from being said twice of an object.
type announcements struct {
	// detected is a digest of the drift. evented is a digest of its paths, its managers and the decision.
	detected, evented string
	// pause is what was said of the object's own pause, and ownPause is set while that is in force.
	pause    string
	ownPause bool
	// pauseEnds is the end of the pause that was last warned of.
	pauseEnds time.Time
}

func (s *announcements) forgetDrift() {
	s.detected = ""
	s.evented = ""
}

// announceDetection logs and counts drift once for each state of the object, and sends an Event once for each
// set of fields and managers. An empty decision means that no drift is established. left is "" if it is to be corrected.
func (st *Step) announceDetection(decision string, left report.Action) {
	if decision == "" || st.plan.Action == apply.Reassign {
		return
	}
	fields := st.drift().Fields
	if left != "" && st.plan.IfLeft != "" {
		decision += "; " + st.plan.IfLeft
	}
	news := []string{decision}
	for _, f := range fields {
		news = append(news, f.Path, f.Manager)
	}
	announced, before := &st.state.past.announced, st.state.past.announced
	announced.detected = object.Digest(fields)
	announced.evented = object.Digest(news)
	if announced.detected != before.detected {
		for _, manager := range managersOf(fields) {
			st.set.Engine.Metrics.Detected(st.set.Identity.Name, st.manifest.Kind, manager)
		}
	}
	if *announced != before {
		st.logDrift("drift detected", decision)
	}
	if announced.evented != before.evented && (left == report.Drifted || left == report.Paused) {
		st.noteEdit(inventory.Left, st.driftedFields())
	}
	if announced.evented != before.evented {
		// An edit under a pause is what the pause is for.
		event := telemetry.Event{Warning: left != "" && left != report.Paused, Reason: "DriftDetected"}
		event.Message = fmt.Sprintf("drift detected: %s; decision: %s", st.summarise(), decision)
		if left == "" { // The team is told of the correction.
			event.Audience = telemetry.Cluster
		}
		st.driftEvent(event)
	}
}

// announceWrite logs a correction, or the edits that a deployment took away.
func (st *Step) announceWrite() {
	st.state.past.left = nil
	edited := list.Where(st.entry.Fields, func(f drift.Field) bool { return f.Manager != "" && f.Manager != st.plan.Manager })
	switch {
	case !st.deployment && st.plan.Action != apply.Reassign:
		st.announceCorrection()
	case len(edited) > 0:
		st.logDrift("edit overwritten by a deployment", "deploy")
		if st.record().UID != "" && st.plan.Action != apply.Reassign { // What an object had before it was adopted is no edit.
			st.noteEdit(inventory.Overwritten, edited)
		}
	}
}

// noteOverwritten logs the edits that trueup left alone, if a deployment by Flux or Helm has overwritten them since.
func (st *Step) noteOverwritten() {
	before := st.state.past.left
	if before == nil || st.set.Deploys() || st.seen == nil || st.screening.Reach != decide.Open || st.err != nil {
		return
	}
	// A person who takes an edit back by hand still owns the field, which tells that from a deployment.
	// But the editor of a Secret's key still owns it after a new manifest's stringData has overwritten it.
	newSecret := st.manifest.GroupKind() == object.Secret && st.manifest.Digest != st.state.past.leftAt
	overwritten := list.Where(before.Fields, func(f drift.Field) bool {
		differs := slices.ContainsFunc(st.entry.Fields, func(now drift.Field) bool { return now.Path == f.Path })
		owned := slices.ContainsFunc(st.seen.Others, func(other ownership.Other) bool {
			return slices.ContainsFunc(other.Paths, func(path string) bool { return strings.HasPrefix(f.Path, path) })
		})
		return f.Manager != "" && f.Change == string(field.OpReplace) && !differs && (!owned || newSecret) && !st.hasTakenUp(f)
	})
	if len(overwritten) > 0 {
		st.logFields("edit overwritten by a deployment", "deploy", overwritten, before.RestorePatch)
		st.noteEdit(inventory.Overwritten, overwritten)
	}
	if len(overwritten) > 0 || !st.Changes() {
		st.state.past.left = nil
	}
}

// hasTakenUp reports whether the manifest has come to have an edit's value, as it does when a fix is merged.
func (st *Step) hasTakenUp(edit drift.Field) bool {
	pattern, err := field.ParsePattern(edit.Path)
	if err != nil {
		return false
	}
	desired := st.manifest.Object().Object
	return slices.ContainsFunc(pattern.Resolve(desired, nil), func(path field.Path) bool {
		value, _ := field.Get(desired, path)
		return field.Equal(value, edit.Live)
	})
}

func (st *Step) announceFight(began bool) {
	if !began {
		st.set.Engine.Metrics.Fights(st.set.Identity.Name, -1)
		st.announce(false, "DriftFightEnded", "the other writer has stopped; corrections are immediate again")
		return
	}
	st.set.Engine.Metrics.Fights(st.set.Identity.Name, 1)
	st.announce(true, "DriftFight", fmt.Sprintf("fight: another writer keeps changing the object back (%s); corrections are spaced out until it stops; "+
		"stop that writer, or ignore the field in --drift-rules", st.summarise()))
}

func (st *Step) announceCorrection() {
	fields := st.driftedFields()
	st.set.Engine.Metrics.Corrected(st.set.Identity.Name, st.manifest.Kind, managersOf(fields), time.Since(st.began))
	st.logDrift("drift corrected", string(drift.Correct))
	st.noteEdit(inventory.Corrected, fields)
	event := telemetry.Event{Reason: "DriftCorrected", Message: "drift corrected: " + st.summarise()}
	if st.state.past.memory.Fight.Active() { // The team has been told of the fight.
		event.Audience = telemetry.Cluster
	}
	st.driftEvent(event)
}

// driftedFields returns the fields that differ. It returns none for a deleted object, which lacks them all.
func (st *Step) driftedFields() []drift.Field {
	if st.plan.Action == apply.Create {
		return nil
	}
	return st.entry.Fields
}

func (st *Step) logDrift(message, decision string) {
	st.logFields(message, decision, st.driftedFields(), st.entry.RestorePatch)
}

func (st *Step) logFields(message, decision string, fields []drift.Field, restorePatch json.RawMessage) {
	level := zapcore.InfoLevel
	if !st.set.Settings.Continuous && st.set.Settings.DryRun {
		level = zapcore.DebugLevel // The report is all that a preview is for.
	}
	line := []zap.Field{
		zap.String("decision", decision), zap.Reflect("fields", fields),
		zap.Strings("managers", list.Where(managersOf(fields), func(name string) bool { return name != "" })),
		zap.Bool("deleted", st.plan != nil && st.plan.Action == apply.Create), zap.String("revision", st.snap.Revision), telemetry.Reported,
	}
	if st.entry.User != "" {
		line = append(line, zap.String("user", st.entry.User))
	}
	if restorePatch != nil {
		line = append(line, zap.Reflect("restorePatch", restorePatch))
	}
	st.objectLog().Log(level, message, line...)
}

func (st *Step) objectLog() *zap.Logger {
	return st.set.Log.With(zap.String("kind", st.manifest.Kind), zap.String("namespace", st.manifest.Namespace), zap.String("name", st.manifest.Name))
}

// managersOf returns the managers that wrote fields, or just "" if the server knows of none.
func managersOf(fields []drift.Field) []string {
	var managers []string
	for _, f := range fields {
		if f.Manager != "" && !slices.Contains(managers, f.Manager) {
			managers = append(managers, f.Manager)
		}
	}
	if managers == nil {
		return []string{""}
	}
	return managers
}

// summarise says what drifted, without values.
func (st *Step) summarise() string {
	const most = 5
	fields := st.driftedFields()
	var parts []string
	for _, f := range fields[:min(len(fields), most)] {
		switch {
		case f.Manager == "":
			parts = append(parts, f.Path+" (no manager on record)")
		case f.Time.IsZero(): // A scale leaves none.
			parts = append(parts, f.Path+" by "+f.Manager)
		default:
			parts = append(parts, fmt.Sprintf("%s by %s at %s", f.Path, f.Manager, decide.Timestamp(f.Time)))
		}
	}
	if len(fields) > most {
		parts = append(parts, fmt.Sprintf("and %d more", len(fields)-most))
	}
	if st.plan.Action == apply.Create {
		return "the object was deleted"
	}
	text := cmp.Or(strings.Join(parts, ", "), "the ownership of its fields")
	if st.entry.User != "" {
		return "last written by " + st.entry.User + ": " + text
	}
	return text
}

// announce puts something in the log and in an Event on the object.
func (st *Step) announce(warning bool, reason, message string) {
	level := zapcore.InfoLevel
	if warning {
		level = zapcore.WarnLevel
	}
	st.objectLog().Log(level, redact.Printable(message))
	st.event(warning, reason, message)
}

func (st *Step) event(warning bool, reason, message string) {
	st.set.Emit(st.ref, st.seen, telemetry.Event{Warning: warning, Reason: reason, Message: message})
}

// driftEvent records an event about the entry's fields, with the person who edited them.
func (st *Step) driftEvent(event telemetry.Event) {
	event.User = st.entry.User
	st.set.Emit(st.ref, st.seen, event)
}
