package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/trueup-gitops/trueup/internal/apierror"
	"github.com/trueup-gitops/trueup/internal/cascade"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
)

// planRecreate plans to delete and create an object whose update was refused as immutable.
func (w *planning) planRecreate(ctx context.Context) error {
	w.carryOverIgnored()
	if err := cmp.Or(w.dryRunCreate(ctx), w.checkAddressIsFree(ctx)); err != nil {
		return fmt.Errorf("an immutable field changed, but the object is kept because its replacement is refused: %w", err)
	}
	return w.planReplacement(ctx)
}

// planAnew plans another run of a hook or a Job.
func (w *planning) planAnew(ctx context.Context) error {
	wasHook := object.Meta{Annotations: w.Live.GetAnnotations()}.Hook() != nil
	if !wasHook && !w.History.Labelled && !w.History.Adopt {
		return errors.New("running the hook would delete an object of its name that is no hook, and not this set's; rename the hook, or pass --adopt")
	}
	if _, err := w.dryRun(ctx, w.source); isMisfit(err) { // A create would only warn of that.
		return err
	}
	if err := w.dryRunCreate(ctx); err != nil {
		return err
	}
	return w.planReplacement(ctx)
}

func (w *planning) planReplacement(ctx context.Context) error {
	w.plan.Action = Recreate
	w.plan.Changes = w.compareLocally(w.source, func(path field.Path) bool { return len(w.owners.At(path)) > 0 })
	if err := errors.Join(w.checkConflicts(w.source, w.plan.Changes), w.checkEvidence(w.source, w.plan.Changes)); err != nil {
		return err
	}
	if err := errors.Join(w.checkOthersKeys(), w.askPermit(ctx)); err != nil {
		return err
	}
	return w.seal(w.source)
}

// carryOverIgnored gives the replacement the live values that an update would have kept, such as an autoscaler's replicas.
func (w *planning) carryOverIgnored() {
	for _, path := range w.plan.ignored {
		item := field.Item(path)
		if field.Has(w.Live.Object, path) && (item == nil || field.Has(w.source.Object, item)) && !field.HasPrefix(path, field.Named("status")) {
			field.Copy(w.source.Object, w.Live.Object, path)
		}
	}
}

// checkOthersKeys keeps --recreate from taking the keys that another program added to a Secret or a ConfigMap.
func (w *planning) checkOthersKeys() error {
	if kind := w.Manifest.GroupKind(); (kind != object.Secret && kind != object.ConfigMap) || w.asksToBeRecreated() {
		return nil
	}
	var lost []string
	for _, change := range w.plan.Changes {
		isData := field.HasPrefix(change.Path, field.Named("data")) || field.HasPrefix(change.Path, field.Named("binaryData"))
		for _, owner := range w.owners.At(change.Path) {
			if isData && change.Op == field.OpRemove && !owner.Is(w.Rules.Self) && !w.takeover.Rules.Overrides(owner) {
				lost = append(lost, fmt.Sprintf("%s (set by %s)", change.Path, owner.Manager))
			}
		}
	}
	if len(lost) == 0 {
		return nil
	}
	return fmt.Errorf("it must be recreated, but is kept because that would lose %s; add that to the source", object.Few(lost))
}

// askPermit has the guard rule on the delete.
func (w *planning) askPermit(ctx context.Context) error {
	ruling := (&cascade.Finder{Cluster: w.Cluster}).Rule(ctx, w.deletion(), w.Live)
	if ruling.Do != decide.Remove {
		return errors.New(ruling.Reason)
	}
	if ruling.Warning != "" {
		w.plan.warn(ruling.Warning)
	}
	w.plan.permit = ruling.Permit
	return nil
}

// deletion describes the delete that a replacement needs. A paused object is never planned for a write.
func (w *planning) deletion() decide.Deletion {
	d := decide.Deletion{Purpose: decide.Recreating, ID: w.Manifest.ID, Seen: live.Sight(w.Live, live.View{}), Manifest: w.Manifest.Meta, Pinned: w.Pinned}
	switch {
	case w.Anew:
		d.Purpose = decide.Rerunning
	case w.isForeseen():
		d.Consent = decide.ByOwner
	case w.asksToBeRecreated():
		d.Consent = decide.ByManifest
	case w.Recreate:
		d.Consent = decide.ByFlag
	}
	return d
}

func (w *planning) asksToBeRecreated() bool {
	found := object.MetaOf(w.Live)
	forced := w.Manifest.Is(object.FluxForceKey, object.Enabled) || found.Is(object.FluxForceKey, object.Enabled)
	return forced || w.Manifest.Is(object.RecreateKey, object.Enabled)
}

// dryRunCreate has the source judged as a new object. The server validates and admits a create before it notices
// that the name is taken.
func (w *planning) dryRunCreate(ctx context.Context) error {
	_, err := w.Cluster.Create(ctx, w.plan.ref, w.withoutHeldAddresses().Object, cluster.Write{Manager: w.Rules.Self, DryRun: true})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// whyNotRecreate says what to do about an immutable field in place of recreating the object, or "".
func (w *planning) whyNotRecreate() string {
	switch {
	case w.isForeseen() && (w.Recreate || w.Manifest.Is(object.FluxForceKey, object.Enabled)):
		return ""
	case w.isForeseen():
		return w.Principal.Name + " will fail on it; change it back, or give the object another name"
	case w.Principal != nil:
		return "only " + w.Principal.Name + " can recreate it"
	case !w.asksToBeRecreated() && w.growsUnbound():
		return "a claim can grow only once it is bound, and this one is not yet; see kubectl describe pvc"
	}
	return decide.Protection(w.deletion())
}

func (w *planning) growsUnbound() bool {
	phase, _ := field.Get(w.Live.Object, field.Named("status", "phase"))
	if w.Manifest.GroupKind() != object.Claim || phase == "Bound" {
		return false
	}
	return !slices.ContainsFunc(w.compareLocally(w.source, w.owners.AppliedBy(w.Rules.Self).Has), func(change Change) bool {
		return field.HasPrefix(change.Path, field.Named("spec")) && !field.HasPrefix(change.Path, field.Named("spec", "resources"))
	})
}

// immutable replaces the server's message, which would quote the whole of a pod template.
func (w *planning) immutable(refusal error, remedy string) error {
	refused := slices.Compact(apierror.Of(refusal).Fields)
	return fmt.Errorf("%s %w%s; %s", strings.Join(refused, ", "), ErrImmutable, w.differencesWithin(refused), remedy)
}

var (
	// ErrImmutable means that the object would have to be deleted before its manifest can be applied.
	ErrImmutable = errors.New("is immutable and differs from the source")
	// ErrLingering means that time ran out after the delete, and before the create was tried.
	ErrLingering = errors.New("deleted to be recreated, but still held by finalizers")
)

// differencesWithin narrows down a refusal that names no more than, say, .spec.
func (w *planning) differencesWithin(refused []string) string {
	const most = 5
	var paths []string
	for _, change := range w.compareLocally(w.source, w.owners.AppliedBy(w.Rules.Self).Has) {
		if path := change.Path.String(); slices.ContainsFunc(refused, func(above string) bool { return strings.HasPrefix(path, above+".") }) {
			paths = append(paths, path)
		}
	}
	if len(paths) > most {
		paths = append(paths[:most], "and more")
	} else if len(paths) == 0 {
		return ""
	}
	return " (in " + strings.Join(paths, ", ") + ")"
}
