package group

import (
	"context"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/group/record"
	"github.com/trueup-gitops/trueup/internal/inventory/secrets"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/owner"
	"github.com/trueup-gitops/trueup/internal/setsfile"
)

// leaver is a set that has left the file.
type leaver struct {
	*sibling
	name string
	// gone is set once it has no inventory.
	gone bool
}

var (
	_ owner.Set      = (*leaver)(nil)
	_ owner.Deployer = (*leaver)(nil)
	_ owner.Sibling  = (*leaver)(nil)
)

// keysOfRemoval are those that the record keeps of a set's entry.
var keysOfRemoval = []string{"as", "field-manager", "prune", "orphan", "max-prune", "dry-run", "timeout", setsfile.DependsOnKey}

func (g *Group) newLeaver(ctx context.Context, set record.Set, v *view) (*leaver, error) {
	keys := setsfile.Keys{"name": {set.Name}, "namespace": {set.Namespace}, "prune": {"true"}}
	for _, key := range keysOfRemoval {
		if values := set.Keys[key]; values != nil {
			keys[key] = values
		}
	}
	blueprint, err := g.Resolve(keys, nil)
	if err != nil {
		return nil, fmt.Errorf("the set %s in the group's record: %w", set.Name, err)
	}
	s := &slot{Blueprint: blueprint, name: set.Name, key: record.Key(set.Namespace, set.Name), keys: keys}
	base, err := g.newSibling(ctx, s)
	if err != nil {
		return nil, err
	}
	base.busy = false
	return &leaver{sibling: base, name: v.nameOfLeaver(set)}, nil
}

// nameOfLeaver has the namespace too, if the file has a set of the same name in another.
func (v *view) nameOfLeaver(set record.Set) string {
	if v.byName[set.Name] != nil {
		return record.Key(set.Namespace, set.Name)
	}
	return set.Name
}

// Identity implements owner.Owner.
func (l *leaver) Identity() owner.Identity {
	identity := l.Set.Identity()
	identity.Name = l.name
	return identity
}

// Revisit implements owner.Deployer. The set has no source any more.
func (l *leaver) Revisit(context.Context, string) (*desired.Snapshot, error) { return nil, nil }

// Current offers a revision with no objects if the set is to be removed, and else nothing.
func (l *leaver) Current(ctx context.Context) (owner.Offer, error) {
	g, stored := l.group, l.Inventory()
	g.mu.Lock()
	v, heir := g.view, g.onRecord(l.slot.key).RenamedTo
	g.mu.Unlock()
	idle := owner.Offer{Idle: true, Revision: v.revision}
	if err := stored.Refresh(ctx); err != nil || stored.Head() == nil {
		return idle, err
	}
	outlooks := l.survey(ctx, v)
	if i := slices.IndexFunc(outlooks, func(o *outlook) bool { return o.renames == l.slot.key }); i >= 0 && heir == "" {
		heir = v.entries[i].key
	}
	if e := v.byName[path.Base(heir)]; e != nil && e.key == heir {
		return l.giveWay(ctx, e, idle)
	}
	var ids []object.ID
	for _, r := range stored.All() {
		ids = append(ids, r.ID)
	}
	moving := l.Whereabouts(ctx, ids).Moving
	if len(moving) == len(ids) {
		idle.Warnings = []string{"it has left " + g.File + ", and its objects move to other sets"}
		return idle, l.store(ctx)
	}
	if why, fault := g.whyKept(l, v, outlooks); why != "" || fault != nil {
		idle.Abandoned = true
		idle.AskAgainAt = stored.Pin().At(time.Now()).Freeze.Until
		idle.Fault = fault
		idle.Warnings = []string{fmt.Sprintf("it has left %s, so its objects stay, and are not guarded; %s", g.File, why)}
		return idle, l.store(ctx)
	}
	snap, err := desired.New(v.revision, nil, l.slot.Settings.Namespace, l.source.Planner)
	snap.Origin = stored.Revisions().Origin
	snap.Inputs = object.Digest("it has left the file")
	return owner.Offer{Idle: true, Revision: v.revision, Snapshot: snap}, err
}

// giveWay deletes the records of a renamed set, once its heir has copies.
func (l *leaver) giveWay(ctx context.Context, heir *entry, idle owner.Offer) (owner.Offer, error) {
	g := l.group
	g.mu.Lock()
	g.await(l.sibling, heir.name)
	g.mu.Unlock()
	idle.Warnings = []string{"it is renamed to " + heir.name}
	head, err := g.Engine.Cluster.GetMetadata(ctx, secrets.Ref(heir.Settings.Namespace, heir.name))
	if err != nil || head == nil {
		return idle, err
	}
	// A rename is on record before the heir has an inventory, so the record is read after that.
	if err := g.load(ctx); err != nil || !l.confirmRename(heir) {
		return idle, err
	}
	for _, r := range l.Inventory().All() {
		l.Inventory().Drop(r.ID)
	}
	return idle, l.store(ctx)
}

// confirmRename is for an heir that has an inventory. If that is no copy, the probe that foresaw the rename is out of date.
func (l *leaver) confirmRename(heir *entry) bool {
	l.group.mu.Lock()
	defer l.group.mu.Unlock()
	if l.group.stored.Sets[l.slot.key].RenamedTo == heir.key {
		return true
	}
	if heir.probed != nil && heir.probed.renames == l.slot.key {
		heir.probed = nil
		l.requestPass()
	}
	return false
}

// store saves the inventory, or removes it if no object is left.
func (l *leaver) store(ctx context.Context) error {
	generated := l.Inventory().Revisions().Release.Generated
	removed, err := l.Inventory().Remove(ctx)
	switch {
	case err != nil:
		return err
	case !removed:
		return l.Inventory().Save(ctx)
	case generated:
		return l.Forget(ctx)
	}
	return nil
}

// whyKept says why a set that has left is not removed now, or is "".
func (g *Group) whyKept(l *leaver, v *view, outlooks []*outlook) (why string, fault error) {
	g.mu.Lock()
	defer g.mu.Unlock()
	leaving, before := g.countLeavers(v, outlooks)
	_, isNeeded := v.needed[l.slot.name]
	var daemons record.Set
	if g.DryRun { // A preview shows what the daemon will do.
		daemons = g.onRecord(l.slot.key)
	}
	switch {
	case !g.PruneSets && !daemons.Removable:
		return "put it back, or pass --prune-sets to delete them", nil
	case l.Inventory().Pin().At(time.Now()).IsSet():
		return "it is pinned; to have it deleted, run trueup resume " + l.slot.name, nil
	case !l.slot.Settings.Prune:
		return "its entry had prune: false; to have it deleted, put it back with prune: true, and then take it out", nil
	case v.fault != nil:
		return "no set is removed while the file cannot be read", nil
	case len(v.unmatched) > 0 || len(v.byName) < len(v.entries):
		return "no set is removed while a path with a * matches nothing, or a folder that cannot be a set", nil
	case 2*leaving > before && !g.RemovesAny && !daemons.Unlimited:
		return "nothing is deleted", fmt.Errorf("%d of the group's %d sets have left %s, which is more than half; if that is meant, pass --max-prune 100%%",
			leaving, before, g.File)
	case isNeeded && v.byName[l.slot.name] == nil:
		return "it is removed once no set depends on it", nil
	}
	for key, other := range v.left {
		stored, onRecord := g.stored.Sets[key]
		isThere := onRecord && stored.RenamedTo == "" && (g.leavers[key] == nil || !g.leavers[key].gone)
		if isThere && !g.DryRun && slices.Contains(other.Keys[setsfile.DependsOnKey], l.slot.name) {
			g.await(l.sibling, other.Name)
			return "it is removed after the set " + other.Name + ", which depends on it", nil
		}
	}
	return "", nil
}

// countLeavers leaves renames out. before leaves out the sets that came as those left. The caller holds mu.
func (g *Group) countLeavers(v *view, outlooks []*outlook) (leaving, before int) {
	renamed, commits := map[string]bool{}, map[string]bool{v.commit: true}
	for _, o := range outlooks {
		renamed[o.renames] = true
	}
	for key := range v.left {
		stored := g.onRecord(key)
		before++
		if !renamed[key] && stored.RenamedTo == "" {
			leaving++
			commits[stored.Since] = commits[stored.Since] || stored.Abandoned
		}
	}
	for _, e := range v.byName {
		if since := g.onRecord(e.key).Since; since != "" && !commits[since] {
			before++
		}
	}
	return leaving, before
}

// NotePass implements owner.Sibling.
func (l *leaver) NotePass(outcome owner.Outcome) {
	g := l.group
	g.mu.Lock()
	defer g.mu.Unlock()
	l.outcome = outcome
	l.gone = l.Inventory().Head() == nil && outcome.Fault == ""
	if l.gone {
		g.wakeWaitersOf(l.slot.name)
		g.unsaved.Raise()
	}
}

// NoteHealth implements owner.Sibling.
func (l *leaver) NoteHealth(string) {}
