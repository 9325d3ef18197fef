package prune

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

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/cascade"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/engine"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/secrecy"
)

func (p *Pruning) lockAndRemove(ctx context.Context, finder *cascade.Finder, r *Removal) {
	p.Set.WhilePruning(r.record.ID, func() (paused bool) {
		err := p.removeOne(ctx, finder, r)
		for attempt := 1; apierrors.IsConflict(err) && attempt < engine.MaxAttempts; attempt++ {
			err = p.removeOne(ctx, finder, r)
		}
		if err != nil {
			r.conclude(report.Failed, "cannot prune it: "+err.Error())
		}
		return r.paused
	})
}

// removeOne reads one object, has the decision about it made, and carries that out.
func (p *Pruning) removeOne(ctx context.Context, finder *cascade.Finder, r *Removal) error {
	id := r.record.ID
	u, ref, err := p.Set.Cluster.Find(ctx, id)
	if err != nil {
		return err
	}
	r.Entry = p.entryFor(id)
	facts := p.facts(r.record, u)
	ruling := decide.Prune(facts)
	if ruling.Do == decide.AskDependents {
		facts.Dependents = finder.Dependents(ctx, decide.Pruning, u)
		ruling = decide.Prune(facts)
	}
	if ruling.Warning != "" {
		r.Entry.Warnings = []string{ruling.Warning}
	}
	switch ruling.Do {
	case decide.Forget:
		p.forget(id)
	case decide.Release:
		if err := p.unlabel(ctx, ref, u); err != nil {
			return err
		}
		r.conclude(report.Skipped, ruling.Reason)
		p.forget(id)
	case decide.Keep:
		r.conclude(report.Skipped, ruling.Reason)
	case decide.KeepPaused:
		r.conclude(report.Paused, ruling.Reason)
		r.paused = true
		r.PausedUntil = facts.Pause.Until
	case decide.Remove:
		return p.delete(ctx, r, ref, u, ruling.Permit)
	default:
		return errors.New(ruling.Reason)
	}
	return nil
}

// facts takes the object as it was just read, or nil.
func (p *Pruning) facts(record inventory.Record, u *unstructured.Unstructured) decide.Stale {
	if u == nil {
		return decide.Stale{Record: record}
	}
	s := p.Set
	seen := live.Sight(u, s.Identity.View)
	return decide.Stale{
		Record: record, Inputs: p.Snap.Inputs, Seen: seen, Wanted: p.Wanted[seen.UID], Controller: metav1.GetControllerOf(u),
		Rival: s.Owner.Rival(record.ID, withoutOwnMarks(u, seen.Meta, s.Manager()), nil).Name, Labelled: s.Deployer.Labelled(seen.Meta),
		Pause: s.CoveringPause(record.ID, seen, time.Now()), PausedDeployment: p.PausedDeployment, Unready: p.Unready[record.ID],
		InUse: slices.Contains(p.InUse, record.ID), Pinned: p.Pinned,
		Orphan: s.Settings.Orphan, Home: record.ID == s.Home(), Ending: len(p.Snap.Manifests) == 0,
	}
}

// unlabel takes the set's labels off an object that stays, so that another set can take it.
func (p *Pruning) unlabel(ctx context.Context, ref cluster.Ref, u *unstructured.Unstructured) error {
	if p.Set.Settings.DryRun || !p.Set.Deployer.Labelled(object.Meta{Labels: u.GetLabels()}) {
		return nil
	}
	labels := map[string]*string{object.SetNameLabel: nil, object.SetNamespaceLabel: nil}
	_, err := p.Set.Cluster.PatchMetadata(ctx, ref, u.GetResourceVersion(), map[string]any{"labels": labels}, p.Set.Manager())
	if err == nil || apierrors.IsConflict(err) {
		return err
	}
	// The message is left out, as a webhook may quote a Secret in it.
	return fmt.Errorf("it is kept, but the server refuses to take the set's labels off it (%s)", apierrors.ReasonForError(err))
}

func (p *Pruning) delete(ctx context.Context, r *Removal, ref cluster.Ref, u *unstructured.Unstructured, permit decide.Permit) error {
	hidden := secrecy.Judge(u, nil).Or(r.record.Secrecy)
	if err := cascade.Delete(ctx, p.Set.Cluster, ref, permit, p.Set.Settings.DryRun); err != nil {
		var secrets redact.Secrets
		if hidden.Sensitive {
			secrets.AddObject(u.Object)
		}
		return secrets.Error(err)
	}
	r.deleted = u
	r.conclude(report.Deleted, "")
	r.Entry.Fields = report.Fields(r.record.ID, apply.Deletion(u, p.Set.Manager()), hidden)
	p.forget(r.record.ID)
	return nil
}

// withoutOwnMarks returns meta without the keys that trueup alone applied. If another tool's mark is among those,
// it came from a manifest, and does not show that the tool has taken the object.
func withoutOwnMarks(u *unstructured.Unstructured, meta object.Meta, self string) object.Meta {
	owners, _ := ownership.Of(u) // Without them every mark counts, which keeps the object.
	others := func(values map[string]string, at func(string) field.Path) map[string]string {
		kept := maps.Clone(values)
		maps.DeleteFunc(kept, func(key, _ string) bool {
			authors := owners.At(at(key))
			return !object.IsSetLabel(key) && len(authors) == 1 && authors[0].Is(self)
		})
		return kept
	}
	return object.Meta{Labels: others(meta.Labels, field.Label), Annotations: others(meta.Annotations, field.Annotation)}
}
