package group

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path"
	"slices"

	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/group/record"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/inventory/secrets"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/owner"
)

// This file lets a new set take the place of one that has left the file.

// former is a set that has left the file, with its inventory.
type former struct {
	record.Set
	key    string
	origin inventory.Origin
	// objects leaves out hooks and the set's Namespace, which a new name may rightly change.
	objects []object.ID
}

type formers struct {
	byObject map[object.ID]*former
	// byChart has those of a namespace and chart, written as a key.
	byChart map[string][]*former
}

// formersOf reads the inventories of the sets that have left, until that has succeeded once for the view.
func (g *Group) formersOf(ctx context.Context, v *view) (*formers, error) {
	v.readingFormers.Lock()
	defer v.readingFormers.Unlock()
	if v.formers != nil {
		return v.formers, nil
	}
	found := &formers{byObject: map[object.ID]*former{}, byChart: map[string][]*former{}}
	for _, key := range slices.Sorted(maps.Keys(v.left)) {
		f := &former{Set: v.left[key], key: key}
		stored := secrets.Open(g.Engine.Cluster, f.Namespace, f.Name, true)
		if err := stored.Refresh(ctx); err != nil {
			return nil, fmt.Errorf("cannot tell whether it takes the place of the set %s, which has left the file: %w", f.Name, err)
		}
		f.origin = stored.Revisions().Origin
		for _, r := range list.Where(stored.All(), func(r inventory.Record) bool { return !r.Hook && r.ID != object.NamespaceID(f.Namespace) }) {
			f.objects = append(f.objects, r.ID)
			found.byObject[r.ID] = f
		}
		if chart := record.Key(f.Namespace, f.origin.Chart); f.origin.Chart != "" {
			found.byChart[chart] = append(found.byChart[chart], f)
		}
	}
	v.formers = found
	return found, nil
}

// mayBeRenamed reports whether the set is new, and some set has left that no other has replaced.
func (r *reader) mayBeRenamed() (*view, bool) {
	g := r.group
	g.mu.Lock()
	defer g.mu.Unlock()
	if r.Inventory().Head() != nil {
		return nil, false
	}
	for key := range g.view.left {
		if r.mayReplace(key) {
			return g.view, true
		}
	}
	return nil, false
}

// mayReplace is called with mu held.
func (r *reader) mayReplace(key string) bool {
	heir := r.group.onRecord(key).RenamedTo
	return heir == "" || heir == r.slot.key
}

// renderAsRenamed is Render for a probe. It also returns the key of the set whose place this one takes, or "".
func (r *reader) renderAsRenamed(ctx context.Context, offer owner.Offer) (_ owner.Offer, renames string) {
	v, may := r.mayBeRenamed()
	if !may {
		return r.Render(ctx, offer), ""
	}
	known, err := r.group.formersOf(ctx, v)
	if err != nil { // It would be installed afresh, with its hooks and new passwords.
		offer.Fault = err
		return offer, ""
	}
	_, origin := r.source.Fetched()
	if origin.Chart == "" {
		offer = r.Render(ctx, offer)
		return offer, r.formerOfFolder(v, offer.Snapshot, known)
	}
	f := r.formerOfChart(v, known.byChart[record.Key(r.slot.Settings.Namespace, origin.Chart)], origin.ReleaseName)
	if f == nil {
		return r.Render(ctx, offer), ""
	}
	if offer.Fault = r.takeOver(ctx, f.key, true); offer.Fault == nil {
		offer = r.Render(ctx, offer)
	}
	if snap := offer.Snapshot; snap != nil && f.origin.ReleaseName != origin.ReleaseName {
		if lost := list.Where(f.objects, func(id object.ID) bool { return snap.ByID[id] == nil && snap.Kept[id] == "" }); len(lost) > 0 {
			offer.Snapshot = nil
			offer.Fault = fmt.Errorf("it takes the place of the set %s, but objects such as %s would get new names; give it release-name: %s, "+
				"or if it is a new installation, add it in another commit than the one that takes %[1]s out", f.Name, lost[0], f.origin.ReleaseName)
		}
	}
	return offer, f.key
}

// formerOfFolder returns the key of a set most of whose objects the rendering has, or "". One that left
// earlier counts only if it has them all, as the rest would be pruned. snap may be nil.
func (r *reader) formerOfFolder(v *view, snap *desired.Snapshot, known *formers) string {
	if snap == nil {
		return ""
	}
	r.group.mu.Lock()
	defer r.group.mu.Unlock()
	for _, f := range known.byObject {
		if r.isHeirOf(f) {
			return f.key
		}
	}
	shared := map[*former]int{}
	for _, m := range snap.Manifests {
		if f := known.byObject[m.ID]; f != nil && r.mayReplace(f.key) {
			shared[f]++
			if shared[f] == len(f.objects) || (2*shared[f] > len(f.objects) && r.cameAsItLeft(v, f)) {
				return f.key
			}
		}
	}
	return ""
}

// formerOfChart prefers the set with the same release name. Any other counts only if it left as this one came.
func (r *reader) formerOfChart(v *view, candidates []*former, releaseName string) (found *former) {
	g := r.group
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, f := range list.Where(candidates, func(f *former) bool { return r.mayReplace(f.key) }) {
		isKept := slices.ContainsFunc(v.entries, func(e *entry) bool { return e.keys.One("release-name") == f.origin.ReleaseName })
		if f.origin.ReleaseName == releaseName || r.isHeirOf(f) {
			return f
		} else if r.cameAsItLeft(v, f) && !isKept {
			found = f
		}
	}
	return found
}

// isHeirOf reports whether a run has put the rename on record. It must then be carried out, however the set has changed
// since, as f drops its records once this set has an inventory. The caller holds mu.
func (r *reader) isHeirOf(f *former) bool { return r.group.onRecord(f.key).RenamedTo == r.slot.key }

// cameAsItLeft reports whether one commit has brought this set and taken f out. The caller holds mu.
func (r *reader) cameAsItLeft(v *view, f *former) bool {
	left := v.commit
	if stored := r.group.onRecord(f.key); stored.Abandoned {
		left = stored.Since
	}
	return left == cmp.Or(r.group.onRecord(r.slot.key).Since, v.commit)
}

// takeOver gives the set the inventory and the generated values of the one with this key. It reads them with the set's own
// rights. With inMemory set it stores nothing.
func (r *reader) takeOver(ctx context.Context, key string, inMemory bool) error {
	namespace, name := path.Dir(key), path.Base(key)
	stored := secrets.Open(r.client, namespace, name, true)
	if err := stored.Refresh(ctx); err != nil {
		return err
	}
	if r.group.isPaused(ctx, namespace, name, r.slot.Settings.MaxPause) {
		return fmt.Errorf("it takes the place of the set %s, which is paused; it is deployed when that pause ends", name)
	}
	generated := secrets.Generated{Cluster: r.client, Namespace: namespace, Set: name}
	if inMemory {
		r.source.Memory = generated
		r.Inventory().Inherit(stored)
		return nil
	}
	if err := r.group.noteRename(ctx, key, r.slot.key); err != nil {
		return err
	}
	var values json.RawMessage
	version, err := generated.Load(ctx, &values)
	if err == nil && version != "" {
		err = r.source.Memory.Save(ctx, values, "")
	}
	if err != nil && !errors.Is(err, inventory.ErrOutdated) { // A run that was killed may have come this far.
		return err
	}
	r.Inventory().Inherit(stored)
	if err := r.Inventory().Save(ctx); !apierrors.IsNotFound(err) {
		return err
	}
	return nil // The pass creates the namespace and then stores the inventory, or says what is missing.
}

// inherit carries a rename out, before the set's first rendering. It returns the key of the former set, or "".
func (m *member) inherit(ctx context.Context) (renames string, err error) {
	if m.renames != "" && m.slot.Settings.DryRun {
		return m.renames, nil
	}
	if _, may := m.mayBeRenamed(); !may {
		return "", nil
	}
	seen := m.group.probe(ctx, m.slot)
	if seen.fault != nil || seen.renames == "" {
		return seen.renames, seen.fault
	}
	if err := m.takeOver(ctx, seen.renames, m.slot.Settings.DryRun); err != nil {
		return seen.renames, err
	}
	m.renames = seen.renames
	m.group.Log.Info(fmt.Sprintf("the set %s takes the place of %s", m.slot.name, path.Base(seen.renames)))
	return seen.renames, nil
}
