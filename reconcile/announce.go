package reconcile

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"go.uber.org/zap"
	"go.uber.org/zap/zapcore"
	corev1 "k8s.io/api/core/v1"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/telemetry"
)

// announceDetection logs and counts drift once for each state of the object, and sends an Event once for each
// set of fields and managers.
func (st *step) announceDetection(decision string, left bool) {
	if st.plan.Action == apply.Reassign {
		return
	}
	fields := st.drift().Fields
	detected, announced := []any{fields}, []any{decision}
	for _, f := range fields {
		announced = append(announced, f.Path, f.Manager)
	}
	isNew, isNews := object.Digest(detected) != st.track.detected, object.Digest(announced) != st.track.announced
	st.track.detected, st.track.announced = object.Digest(detected), object.Digest(announced)
	if isNew {
		for _, manager := range managersOf(fields) {
			st.metrics.Detected(st.name, st.manifest.Kind, manager)
		}
	}
	if isNew || isNews {
		st.logDrift("drift detected", decision)
	}
	if isNews {
		st.event(st.ref, st.seen, left, "DriftDetected", fmt.Sprintf("drift detected: %s; decision: %s", st.summarise(), decision))
	}
}

func (st *step) announceCorrection() {
	fields := st.driftedFields()
	st.metrics.Corrected(st.name, st.manifest.Kind, managersOf(fields), time.Since(st.began))
	st.logDrift("drift corrected", string(drift.Correct))
	st.event(st.ref, st.seen, false, "DriftCorrected", "drift corrected: "+st.summarise())
}

// driftedFields returns the entry's fields, unless they are merely all of an object that was deleted.
func (st *step) driftedFields() []drift.Field {
	if st.plan.Action == apply.Create {
		return nil
	}
	return st.entry.Fields
}

func (st *step) logDrift(message, decision string) {
	level := zapcore.InfoLevel
	if st.daemon == nil && st.options.DryRun {
		level = zapcore.DebugLevel // The report is all that a preview is for.
	}
	fields := st.driftedFields()
	line := []zap.Field{
		zap.String("decision", decision), zap.Reflect("fields", fields), zap.Strings("managers", where(managersOf(fields), func(name string) bool { return name != "" })),
		zap.Bool("deleted", st.plan.Action == apply.Create), zap.String("revision", st.snap.revision),
	}
	if st.entry.RestorePatch != nil {
		line = append(line, zap.Reflect("restorePatch", st.entry.RestorePatch))
	}
	st.objectLog().Log(level, message, line...)
}

func (st *step) objectLog() *zap.Logger {
	return st.log.With(zap.String("kind", st.manifest.Kind), zap.String("namespace", st.manifest.Namespace), zap.String("name", st.manifest.Name))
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
func (st *step) summarise() string {
	const most = 5
	fields := st.driftedFields()
	var parts []string
	for _, f := range fields[:min(len(fields), most)] {
		if f.Manager == "" {
			parts = append(parts, f.Path+" (no manager on record)")
		} else {
			parts = append(parts, fmt.Sprintf("%s by %s at %s", f.Path, f.Manager, timestamp(f.Time)))
		}
	}
	if len(fields) > most {
		parts = append(parts, fmt.Sprintf("and %d more", len(fields)-most))
	}
	if st.plan.Action == apply.Create {
		return "the object was deleted"
	}
	return cmp.Or(strings.Join(parts, ", "), "the ownership of its fields")
}

// announce puts something in the log and in an Event on the object.
func (st *step) announce(warning bool, reason, message string) {
	level := zapcore.InfoLevel
	if warning {
		level = zapcore.WarnLevel
	}
	st.objectLog().Log(level, redact.Printable(message))
	st.event(st.ref, st.seen, warning, reason, message)
}

func (s *set) event(ref cluster.Ref, seen *live.Sighting, warning bool, reason, message string) {
	event := telemetry.Event{Warning: warning, Reason: reason, Message: message, Object: corev1.ObjectReference{
		APIVersion: ref.GVK.GroupVersion().String(), Kind: ref.GVK.Kind, Namespace: ref.Namespace, Name: ref.Name,
	}}
	if seen != nil {
		event.Object.UID = seen.UID
	}
	if s.flux != nil {
		event.Kustomization, event.Revision = s.flux.reference()
	}
	s.events.Record(event)
}

// logProblems logs a report's errors, and those of its warnings that are not in said. It returns all its warnings.
func logProblems(log *zap.Logger, report Report, said map[string]bool) map[string]bool {
	warnings := slices.Clone(report.Warnings)
	for _, entry := range report.Objects {
		for _, warning := range entry.Warnings {
			warnings = append(warnings, entry.id().String()+": "+warning)
		}
	}
	current := map[string]bool{}
	for _, warning := range warnings {
		if current[warning] = true; !said[warning] {
			log.Warn(redact.Printable(warning))
		}
	}
	for _, message := range report.Errors {
		log.Error(redact.Printable(message))
	}
	return current
}
