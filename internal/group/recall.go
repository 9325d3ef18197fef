package group

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/render"
	"github.com/trueup-gitops/trueup/internal/setsfile"
)

// keysOfRendering say what a set's manifests are made from. A rollback takes only these from the entry that the set had,
// so that it brings back no user, key or limit that has been changed since.
var keysOfRendering = []string{"source", "ref", "semver", "chart", "path", "crds", "var", "values", "set", "set-string"}

// Recall implements owner.Deployer.
func (m *member) Recall(ctx context.Context, then inventory.Rendering) (*desired.Snapshot, error) {
	g := m.group
	e, err := m.formerEntry(ctx, then)
	if err != nil {
		return nil, err
	}
	r, err := g.newReader(ctx, e.slot, m.slot.Settings.DryRun)
	if err != nil {
		return nil, err
	}
	r.entry, r.feed = e, g.main
	r.source.Inventory, r.source.Memory = m.Inventory(), m.source.Memory
	if e.From != nil {
		source, remove, err := e.openSource()
		defer remove()
		if err != nil {
			return nil, err
		}
		r.feed = newFeed(source, g.ScratchDir)
		defer r.feed.close()
	}
	return r.source.Recall(ctx, then, "")
}

// formerEntry returns the set's entry with what it was rendered from at an earlier deploy.
func (m *member) formerEntry(ctx context.Context, then inventory.Rendering) (*entry, error) {
	g := m.group
	if then.Recipe.Listing == "" { // It was deployed before it joined the file.
		return m.entry, nil
	}
	at, err := g.main.revisit(ctx, then.Recipe.Listing)
	if err != nil {
		return nil, fmt.Errorf("its sets file cannot be fetched: %w", err)
	}
	defer at.done()
	files := render.Options{Files: at.files.View(nil)}
	listed, err := g.findListed(files, then)
	if err != nil {
		return nil, fmt.Errorf("its entry cannot be read again: %w", err)
	}
	e := &entry{slot: &slot{name: m.slot.name, key: m.slot.key, keys: maps.Clone(m.slot.keys), verifyKeys: m.slot.verifyKeys}}
	for _, key := range keysOfRendering {
		delete(e.keys, key)
		if values := listed.Keys[key]; values != nil {
			e.keys[key] = values
		}
	}
	if then.ReleaseName != "" {
		e.keys["release-name"] = []string{then.ReleaseName}
	}
	if e.Blueprint, err = g.Resolve(e.keys, listed.Own); err != nil {
		return nil, err
	}
	e.readValues(files)
	return e, nil
}

func (g *Group) findListed(files render.Options, then inventory.Rendering) (setsfile.Set, error) {
	text, err := files.ReadText(g.File)
	if err != nil {
		return setsfile.Set{}, err
	}
	parsed, err := setsfile.Parse(g.File, text)
	if err != nil {
		return setsfile.Set{}, err
	}
	listing, err := parsed.Expand(files.Files, map[string]string{then.Recipe.Set: then.Path})
	if at := slices.IndexFunc(listing.Sets, func(s setsfile.Set) bool { return s.Name == then.Recipe.Set && s.Fault == nil }); at >= 0 && err == nil {
		return listing.Sets[at], nil
	}
	return setsfile.Set{}, cmp.Or(err, fmt.Errorf("%s had no set %s", g.File, then.Recipe.Set))
}
