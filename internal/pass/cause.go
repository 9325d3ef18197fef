package pass

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"

	"k8s.io/apimachinery/pkg/types"

	"github.com/trueup-gitops/trueup/internal/cause"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/engine"
	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/report"
)

// maxReason bounds a controller's message, which may hold a whole log.
const maxReason = 400

// secretsFor returns what is masked in the words about an object. manifest may be nil.
func secretsFor(snap *desired.Snapshot, manifest *object.Manifest) redact.Secrets {
	secrets := slices.Clip(snap.Secrets())
	if manifest != nil && manifest.Sensitive {
		u := manifest.Object()
		secrets.AddObject(u.Object)
		for _, image := range report.ImagesIn(u) { // A runtime quotes an image in parts, such as without its tag.
			parts := strings.FieldsFunc(image, func(r rune) bool { return strings.ContainsRune("/:@", r) })
			secrets = append(secrets, redact.Secrets(parts).Long()...)
		}
	}
	return secrets
}

// reasonOf returns a controller's words about an object, which may quote it or a Secret.
func reasonOf(snap *desired.Snapshot, manifest *object.Manifest, h health.Health) string {
	return redact.Abridge(redact.URLs(secretsFor(snap, manifest).Text(h.Reason)), maxReason)
}

// causeOf reads the Pods and Events of an object. uid is "" for whichever object has the name now.
func causeOf(ctx context.Context, snap *desired.Snapshot, manifest *object.Manifest, id object.ID, uid types.UID) cause.Cause {
	return cause.Of(ctx, snap.Planner.Cluster, id, uid, cause.Secrets{Values: secretsFor(snap, manifest)})
}

// findCauses looks into the first objects that keep the gate shut and have failed, or with all set, into any.
// It goes on for a moment after --timeout, as that is when the cause is wanted.
func (w *waiting) findCauses(ctx context.Context, all bool) {
	if errors.Is(ctx.Err(), context.Canceled) {
		return
	}
	ctx, cancel := engine.WithGrace(ctx)
	defer cancel()
	var reading sync.WaitGroup
	looked := 0
	for _, id := range w.verdict.Blocking {
		a, hasFailed := w.objects[id], w.healthOf[id].State == health.Failed
		if a.seen == nil || a.causeIsFinal || (!hasFailed && !all) || w.recordedFailure(a) != "" || looked == cause.Most {
			continue
		}
		looked++
		a.causeIsFinal = hasFailed
		reading.Go(func() {
			found := causeOf(ctx, w.snap, a.manifest, id, a.seen.UID)
			// A Job deletes its Pods when it gives up, so an earlier look may have found more.
			if !hasFailed || !a.isRun || !a.cause.HasPod || found.HasPod {
				a.cause = found
			}
		})
	}
	reading.Wait()
}

// recordedFailure returns why this very Job has failed, if the inventory has that. Its Pods may be gone by now.
func (w *waiting) recordedFailure(a *awaited) string {
	if run := w.set.Record(a.id).Run; a.seen != nil && a.seen.UID == run.Spent && w.healthOf[a.id].State == health.Failed {
		return run.Failure
	}
	return ""
}

// reason says why an object keeps the gate shut, in short.
func (w *waiting) reason(id object.ID) string {
	reason, _, _ := strings.Cut(w.recordedFailure(w.objects[id]), "; ")
	return cmp.Or(reason, reasonOf(w.snap, w.objects[id].manifest, w.healthOf[id]))
}

// why is the reason with its cause, as far as that has been looked for.
func (w *waiting) why(id object.ID) string {
	a := w.objects[id]
	return cmp.Or(w.recordedFailure(a), a.cause.After(w.reason(id)))
}

// logCauses spares whoever watches a pipeline the wait for its --timeout.
func (w *waiting) logCauses(ctx context.Context) {
	w.findCauses(ctx, true)
	for _, id := range w.verdict.Blocking {
		if w.objects[id].cause.Text != "" {
			w.set.Log.Info(redact.Printable(fmt.Sprintf("still waiting for %s: %s", id, w.why(id))))
		}
	}
}
