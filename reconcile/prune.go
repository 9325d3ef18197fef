package reconcile

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
	"github.com/trueup-gitops/trueup/internal/redact"
)

// removal is the work on one object that has left the source.
type removal struct {
	record inventory.Record
	// entry has no action if the object was gone already.
	entry Object
	// deleted is set if the object is deleted, or in a dry run would be.
	deleted *unstructured.Unstructured
}

// pruning is the last phase of a pass.
type pruning struct {
	*pass
	// wanted has the UIDs of the snapshot's objects: some objects can be read under two API groups.
	wanted map[types.UID]bool
	// heldDeployment is a paused deployment, whose live version may still use what the new one does not.
	heldDeployment *step
	// going has the objects that earlier rounds deleted.
	going    map[object.ID]bool
	goingUID map[types.UID]bool
}

// prune deletes what has left the source, in the reverse order of writing, and returns the entries.
func (p *pass) prune(ctx context.Context) []Object {
	if len(p.stale) == 0 || p.driftOnly || p.flux != nil {
		return nil
	}
	obstacle := p.pruneObstacle(ctx)
	removals := make([]*removal, len(p.stale))
	for i, record := range p.stale {
		ref, _ := p.cluster.Ref(record.ID, "")
		removals[i] = &removal{record: record, entry: entryFor(record.ID, ref.GVK.Version)}
		removals[i].entry.Cause = CauseSource
	}
	if obstacle != "" {
		p.listUnpruned(ctx, removals, obstacle)
	} else {
		p.remove(ctx, removals)
	}
	var entries []Object
	for _, r := range removals {
		if r.entry.Action != "" {
			entries = append(entries, r.entry)
		}
	}
	return entries
}

// pruneObstacle says why nothing may be pruned in this pass, or "".
func (p *pass) pruneObstacle(ctx context.Context) string {
	switch {
	case !p.options.Prune:
		return "it has left the source, and --prune would delete it"
	case len(p.report.Errors) > 0 || p.withheld != "" || slices.ContainsFunc(p.steps, func(st *step) bool { return st.entry.Action == Failed }):
		return "it awaits pruning, which needs a pass without errors"
	}
	// A kind that seems gone must really be gone, and no other run may have moved on to another revision.
	err := p.inventory.Refresh(ctx)
	if err == nil && p.daemon != nil {
		err = p.cluster.Discover(ctx)
	}
	if err == nil && !p.options.DryRun && p.inventory.Revision() != p.snap.revision {
		err = fmt.Errorf("another run of this set has begun to apply revision %s; pruning is left to it", p.inventory.Revision())
	}
	if p.report.fail(err); err != nil {
		return "it awaits pruning, which needs a pass without errors"
	}
	return ""
}

// listUnpruned reports objects that stay for now. Once for each revision it forgets those that are gone.
func (p *pass) listUnpruned(ctx context.Context, removals []*removal, obstacle string) {
	check := !p.options.Prune && p.checkedStale != p.snap
	p.checkedStale = p.snap
	each(p.engine, "pruning", removals, func(r *removal) {
		if ref, err := p.cluster.Ref(r.record.ID, ""); err == nil && check {
			if found, err := p.cluster.GetMetadata(ctx, ref); err == nil && found == nil {
				p.forget(r.record.ID)
				return
			}
		}
		r.entry.Action, r.entry.Reason = Skipped, obstacle
	})
}

func (s *set) forget(id object.ID) {
	if !s.options.DryRun {
		s.inventory.Drop(id)
	}
}

func (p *pass) remove(ctx context.Context, removals []*removal) {
	pr := &pruning{pass: p, wanted: map[types.UID]bool{}, going: map[object.ID]bool{}, goingUID: map[types.UID]bool{}}
	for _, st := range p.steps {
		if st.seen != nil {
			pr.wanted[st.seen.UID] = true
		}
		if st.deployment && st.entry.Action == Paused {
			pr.heldDeployment = st
		}
	}
	rounds := make([][]*removal, 2*(object.StageAdmission+1))
	for _, r := range removals {
		round := 2 * int(object.StageAdmission-object.StageOf(r.record.GroupKind()))
		// Custom resources go before the operator that must finalize them, and CRDs before Namespaces.
		if scheme.Scheme.IsGroupRegistered(r.record.Group) {
			round++
		}
		rounds[round] = append(rounds[round], r)
	}
	var finalizing []*removal
	for _, round := range rounds {
		if len(round) > 0 {
			p.awaitFinalizers(ctx, finalizing)
			finalizing = nil
		}
		each(p.engine, "pruning", round, func(r *removal) {
			t := p.track(r.record.ID)
			t.Lock()
			defer t.Unlock()
			err := pr.removeOne(ctx, r, t)
			for attempt := 1; apierrors.IsConflict(err) && attempt < maxAttempts; attempt++ {
				err = pr.removeOne(ctx, r, t)
			}
			if err != nil {
				r.entry.Action, r.entry.Reason = Failed, "cannot prune it: "+err.Error()
			}
		})
		for _, r := range round {
			if r.deleted != nil {
				pr.going[r.record.ID], pr.goingUID[r.deleted.GetUID()] = true, true
				if len(r.deleted.GetFinalizers()) > 0 && !p.options.DryRun && !scheme.Scheme.IsGroupRegistered(r.record.Group) {
					finalizing = append(finalizing, r)
				}
			}
		}
	}
}

// finalizerGrace is how long an operator gets to finalize its objects before it may be pruned itself.
const finalizerGrace = 15 * time.Second

func (p *pass) awaitFinalizers(ctx context.Context, removals []*removal) {
	deadline := time.Now().Add(min(finalizerGrace, timeLeft(ctx)/2))
	each(p.engine, "pruning", removals, func(r *removal) {
		ref, _ := p.cluster.Ref(r.record.ID, "") // It has just been deleted by this address.
		for {
			if found, err := p.cluster.GetMetadata(ctx, ref); err == nil && found == nil {
				return
			}
			if time.Now().After(deadline) || cluster.Sleep(ctx, 200*time.Millisecond) != nil {
				r.entry.Warnings = append(r.entry.Warnings, fmt.Sprintf("it is still held by the finalizers %v", r.deleted.GetFinalizers()))
				return
			}
		}
	})
}

func (p *pruning) removeOne(ctx context.Context, r *removal, t *track) error {
	id := r.record.ID
	ref, err := p.cluster.Ref(id, "")
	var u *unstructured.Unstructured
	if err == nil {
		u, err = p.cluster.Get(ctx, ref)
	}
	if err != nil && !errors.Is(err, cluster.ErrUnknownKind) {
		return err
	}
	if u == nil || u.GetDeletionTimestamp() != nil || p.wanted[u.GetUID()] {
		p.forget(id)
		return nil
	}
	seen := live.Sight(u, p.self)
	if reason := p.neverDeleted(r.record, seen, u); reason != "" {
		r.entry.Action, r.entry.Reason = Skipped, "kept, and dropped from the inventory: "+reason
		p.forget(id)
		return nil
	}
	if pause := p.pauseOfPruning(id, seen); pause != "" {
		r.entry.Action, r.entry.Reason, t.paused = Paused, pause, true
		return nil
	}
	var reason string
	if key := seen.OptOut(); key != "" {
		reason = "it has " + key
	} else if reason, err = p.dependents(ctx, u); err != nil {
		return fmt.Errorf("it is kept, as what depends on it cannot be told: %w", err)
	}
	if reason != "" {
		r.entry.Action, r.entry.Reason = Skipped, "kept for now: "+reason
		return nil
	}
	secret := id.GroupKind() == object.Secret
	sensitive := secret || r.record.Sensitive
	if err := p.cluster.Delete(ctx, ref, u.GetUID(), u.GetResourceVersion(), p.options.DryRun); err != nil {
		var secrets redact.Secrets
		if sensitive {
			secrets.AddObject(u.Object)
		}
		return secrets.Error(err)
	}
	r.deleted, r.entry.Action, r.entry.Fields = u, Deleted, reportFields(apply.Deletion(u, p.self), sensitive, secret)
	p.forget(id)
	return nil
}

// neverDeleted says why the object is not this set's to delete, or "".
func (p *pruning) neverDeleted(record inventory.Record, seen *live.Sighting, u *unstructured.Unstructured) string {
	owner, _ := p.otherOwner(withoutOwnMarks(u, seen.Meta, p.self), nil)
	switch controller := metav1.GetControllerOf(u); {
	case owner != "":
		return "it now belongs to " + owner
	case !p.labelled(seen.Meta):
		return "it does not carry this set's labels"
	case controller != nil && seen.UID != record.UID:
		return fmt.Sprintf("it was made anew by %s %s", controller.Kind, controller.Name)
	case seen.Protection() != "":
		return "it has " + seen.Protection() + ": " + seen.Value(seen.Protection())
	case record.Protected:
		return "its manifest disabled pruning"
	case record.GroupKind() == object.Namespace && slices.Contains([]string{metav1.NamespaceDefault, metav1.NamespaceSystem, metav1.NamespacePublic, "kube-node-lease"}, record.Name):
		return "Kubernetes needs it"
	}
	return ""
}

// pauseOfPruning says what pause holds back the deletion, or "".
func (p *pruning) pauseOfPruning(id object.ID, seen *live.Sighting) string {
	if pause := p.withSetPause(p.ownPause(id, seen)); pause.active() {
		p.triggerIn(time.Until(pause.until))
		return pause.String()
	}
	if p.heldDeployment != nil {
		return fmt.Sprintf("%s may still need it, and its deployment is paused", p.heldDeployment.manifest.ID)
	}
	return ""
}

// withoutOwnMarks returns meta without the marks of other tools that trueup itself applied from a manifest.
func withoutOwnMarks(u *unstructured.Unstructured, meta object.Meta, self string) object.Meta {
	owners, _ := ownership.Of(u) // Without them every mark counts, which keeps the object.
	meta = object.Meta{Labels: maps.Clone(meta.Labels), Annotations: maps.Clone(meta.Annotations)}
	own := func(path field.Path) bool { at := owners.At(path); return len(at) == 1 && at[0].Is(self) }
	if own(field.Label(object.FluxNameLabel)) {
		delete(meta.Labels, object.FluxNameLabel)
	}
	if own(field.Annotation(object.HelmNameKey)) {
		delete(meta.Annotations, object.HelmNameKey)
	}
	return meta
}
