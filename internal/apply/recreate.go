package apply

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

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
	found := object.Meta{Labels: w.Live.GetLabels(), Annotations: w.Live.GetAnnotations()}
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

// checkAddressIsFree finds what the dry run of a Service does not: that another has its address.
func (w *planning) checkAddressIsFree(ctx context.Context) (taken error) {
	addressOf := func(u *unstructured.Unstructured) string {
		address, _, _ := unstructured.NestedString(u.Object, "spec", "clusterIP")
		return address
	}
	wanted := addressOf(w.source)
	if w.Manifest.GroupKind() != object.Service || wanted == "" || wanted == "None" || wanted == addressOf(w.Live) {
		return nil
	}
	// Whoever may not list all Services finds out when the replacement is created.
	_, _ = w.Cluster.List(ctx, cluster.Query{Ref: cluster.Ref{Resource: w.plan.ref.Resource}}, func(u *unstructured.Unstructured, _ cluster.Item) {
		if addressOf(u) == wanted {
			taken = fmt.Errorf("%s has the address %s", object.IDOf(u), wanted)
		}
	})
	return taken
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

// withoutHeldAddresses returns the source without the address and ports that the live Service will give up.
// The server would refuse them as allocated before it validates the rest.
func (w *planning) withoutHeldAddresses() *unstructured.Unstructured {
	trial := w.source.DeepCopy()
	if w.Manifest.GroupKind() != object.Service || w.Live == nil {
		return trial
	}
	for _, printed := range []string{".spec.clusterIP", ".spec.clusterIPs", ".spec.healthCheckNodePort", ".spec.ports[*].nodePort"} {
		for _, path := range locate(printed, trial) {
			wanted, _ := field.Get(trial.Object, path)
			for _, livePath := range locate(printed, w.Live) {
				if held, _ := field.Get(w.Live.Object, livePath); field.Equal(held, wanted) && wanted != "None" {
					field.Remove(trial.Object, path)
				}
			}
		}
	}
	return trial
}

// awaitGone returns once the name of the deleted object is free.
func (p *Planner) awaitGone(ctx context.Context, plan *Plan) error {
	var finalizers []string
	for {
		found, err := p.Cluster.GetMetadata(ctx, plan.ref)
		switch {
		case ctx.Err() != nil && finalizers != nil:
			return fmt.Errorf("%w %v", ErrLingering, finalizers)
		case err != nil || found == nil:
			return err
		case found.GetUID() != plan.meant.uid:
			return ErrStale
		}
		finalizers = append([]string{}, found.GetFinalizers()...)
		_ = cluster.Sleep(ctx, 200*time.Millisecond) // The next request fails if the time is up.
	}
}
