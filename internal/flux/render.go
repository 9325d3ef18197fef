package flux

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/sops"
)

// Render is a Kustomization's desired state. It is immutable.
type Render struct {
	Revision  string
	Manifests []*object.Manifest
	// Unverified says why Flux's build could not be reproduced. The manifests are then Flux's inventory, without content.
	Unverified string
	// Fault is set if that was for a reason that may pass.
	Fault error
	// User is whom Flux impersonates, or "".
	User string

	ignores gotk.Ignores
	stamp   string
}

// stamp changes whenever Flux has applied, or tried to apply, something else.
func (k *Kustomization) stamp(withInventory bool) string {
	digest, _ := k.lastRun()
	parts := []any{k.UID, k.Generation, k.Status.LastAttemptedRevision, digest}
	if check := k.checking(); check != nil { // Flux adds this run to the history only after the check.
		parts = append(parts, check.since)
	}
	if withInventory {
		parts = append(parts, k.inventory())
	}
	return object.Digest(parts)
}

func (r *Render) isOf(k *Kustomization) bool { return r.stamp == k.stamp(r.Unverified != "") }

// Ignored returns the JSON pointers that spec.ignore gives for an object.
func (r *Render) Ignored(manifest *object.Manifest) []string { return r.ignores.For(manifest) }

// Exemption is always "", as spec.ignore has no way to name a whole object.
func (r *Render) Exemption(*object.Manifest) string { return "" }

// A build that fetches remote bases or asks a key service may fail by chance, and is tried again this often.
const firstRetry, lastRetry = 2 * time.Second, 5 * time.Minute

// renderer renders one Kustomization, once for each change of its inputs.
type renderer struct {
	fleet  *Fleet
	latest *Render
	built  *build
	// differed is set if the last build that could be compared was not the same as Flux's.
	differed bool
	// variablesWritten is when a source of the build's variables was last written.
	variablesWritten time.Time
	// retryAt is when a failed build is tried again, if ever.
	retryAt    time.Time
	retryDelay time.Duration
}

// render returns the desired state. While Flux is mid-run or suspended, that is still the one from before.
func (r *renderer) render(ctx context.Context, k *Kustomization) (*Render, error) {
	due := !r.retryAt.IsZero() && !time.Now().Before(r.retryAt)
	if due {
		r.retryAt = time.Time{}
		r.built = nil
	}
	current := r.latest != nil && r.latest.Fault == nil && r.latest.isOf(k)
	if (current && r.built != nil) || (r.latest != nil && k.phase().Halts()) {
		return r.latest, nil
	}
	render := &Render{Revision: k.Status.LastAttemptedRevision, User: gotk.User(k.Namespace, cmp.Or(k.Spec.ServiceAccountName, r.fleet.DefaultServiceAccount))}
	for _, rule := range k.Spec.Ignore {
		if err := render.ignores.Add(rule.Paths, rule.Target); err != nil {
			return nil, fmt.Errorf("spec.ignore of Kustomization %s: %w", k.FullName(), err)
		}
	}
	render.Fault = r.rebuild(ctx, k)
	if errors.Is(render.Fault, errArtifactGone) {
		render.Fault = r.rebuild(ctx, k) // The source has moved on since it was read.
	}
	render.Unverified = r.whyUnverified(k, render.Fault)
	switch {
	case render.Unverified != "":
		render.Manifests = k.opaqueInventory()
	case k.awaitsDependency(): // The same build may be on offer under a later revision.
		render.Manifests = r.built.manifests
	default:
		render.Revision = r.built.revision
		render.Manifests = r.built.manifests
	}
	render.stamp = k.stamp(render.Unverified != "")
	// A retry that fails in the same way keeps the old render, so that the plans cached for it stay valid.
	if !current || render.Unverified != r.latest.Unverified {
		r.latest = render
	}
	return r.latest, nil
}

// whyUnverified says why the build may not be what Flux applied, or "".
func (r *renderer) whyUnverified(k *Kustomization, fault error) string {
	const differs = "trueup's build differs from the one that Flux last applied"
	applied, _ := k.lastRun()
	switch check := k.checking(); {
	case fault != nil:
		return "trueup could not get Flux's inputs"
	case r.built.err != nil:
		return "trueup cannot reproduce Flux's build: " + r.built.err.Error()
	// Flux records the digest only once the check has ended. Until then only the inputs can be compared.
	case check != nil && (r.built.revision != check.revision || (r.differed && r.built.digest != applied)):
		return differs
	case check != nil && !r.variablesWritten.IsZero() && !r.variablesWritten.Before(check.runBegan):
		return "a variable may have changed since Flux read it"
	case check != nil:
		return ""
	case applied == "" && k.Status.LastAppliedRevision == "":
		return "Flux has not applied it yet"
	case applied == "":
		return "the Kustomization has no status.history, which Flux writes from 2.7 on"
	}
	if r.built.revision == k.Status.History[0].Metadata["revision"] || r.built.digest == applied {
		r.differed = r.built.digest != applied
	}
	if r.built.digest != applied {
		return differs
	}
	return ""
}

// rebuild builds again if an input has changed.
func (r *renderer) rebuild(ctx context.Context, k *Kustomization) error {
	artifact, err := k.artifact(ctx, r.fleet.Cluster)
	if err != nil {
		return err
	}
	// The source has moved on, but Flux has not, so the last build still says what should exist.
	if artifact.Revision != k.Status.LastAttemptedRevision && r.hasBuiltLastRun(k) {
		return nil
	}
	var in Inputs
	read := readerOf(r.fleet.Cluster)
	if err := cmp.Or(in.ReadKeys(ctx, k, read, r.fleet.Keys), in.ReadVariables(ctx, k, read, nil)); err != nil {
		return err
	}
	r.variablesWritten = in.written
	key := object.Digest([]any{k.UID, k.Spec, artifact.Digest, in.Digest()})
	if r.built != nil && r.built.key == key {
		r.built.revision = artifact.Revision
		return nil
	}
	built := &build{key: key, revision: artifact.Revision, generation: k.Generation}
	err = r.fleet.artifacts.with(ctx, artifact, r.fleet.Config, func(root string) error {
		err := preserving(root, k.path(), func() { built.err = in.secrets.Error(built.run(ctx, k, in, root, r.fleet.AllowRemoteBases)) })
		return cmp.Or(err, ctx.Err())
	})
	if err != nil {
		return err
	}
	r.built = built
	r.scheduleRetry()
	return nil
}

// hasBuiltLastRun reports whether the last build is the one that Flux made in its last run.
func (r *renderer) hasBuiltLastRun(k *Kustomization) bool {
	applied, _ := k.lastRun()
	return r.built != nil && r.built.revision == k.Status.LastAttemptedRevision && r.built.generation == k.Generation && r.built.digest == applied
}

func (r *renderer) scheduleRetry() {
	if r.built.err == nil || (!r.fleet.AllowRemoteBases && !errors.Is(r.built.err, sops.ErrService)) {
		r.retryAt = time.Time{}
		r.retryDelay = 0
		return
	}
	r.retryDelay = min(max(2*r.retryDelay, firstRetry), lastRetry)
	r.retryAt = time.Now().Add(r.retryDelay)
}
