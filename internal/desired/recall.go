package desired

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Recall renders an earlier deploy again, at a path within the source or with "" at the source's own. It fails unless the
// result is just what was deployed.
func (s *Source) Recall(ctx context.Context, then inventory.Rendering, within string) (*Snapshot, error) {
	if then.Recipe.Digest == "" {
		return nil, errors.New("an earlier release of trueup has deployed it, and kept no digest of it")
	}
	var earlier rendering
	if err := s.fetch(ctx, &earlier, cmp.Or(within, s.Render.Path), inventory.Fetchable(then.Revision, then.Commit)); err != nil {
		return nil, fmt.Errorf("it cannot be fetched: %w", err)
	}
	earlier.recalled = &then
	snap, err := (*Snapshot)(nil), earlier.err
	if err == nil {
		snap, err = s.place(ctx, &earlier)
	}
	switch {
	case err != nil:
		return nil, fmt.Errorf("it no longer renders: %w", err)
	case snap.Recipe.Digest != then.Recipe.Digest:
		return nil, errors.New("it would now render differently, as a flag, a file outside the source, or what a chart generates or looks up has changed")
	}
	snap.Revision, snap.Identity, snap.Origin, snap.Recipe = then.Revision, then.Identity, then.Origin, then.Recipe
	return snap, nil
}

// renderRecalled shows the templates the release that they saw then. As in Helm, the set's own release goes on counting.
func (s *Source) renderRecalled(ctx context.Context, r *rendering, stored inventory.Revisions, h *history) (*chartRendering, error) {
	then := r.recalled
	h.Regenerate = nil
	made, err := s.renderAs(ctx, r.chart, inventory.Release{Number: then.Recipe.Release, Upgrade: then.Recipe.Upgrade}, h)
	if err == nil {
		made.release.Release = stored.NextRelease(then.Inputs)
		made.release.Generated = stored.Release.Generated
	}
	return made, err
}

// recipeOf counts an object that a chart keeps as it was applied, since only the chart's first rendering has it.
func (s *Source) recipeOf(snap *Snapshot) inventory.Recipe {
	digests := make([]string, 0, len(snap.Manifests))
	for _, m := range snap.Manifests {
		if m.IsLasting() && m.Origin != createNamespace {
			digests = append(digests, m.Digest)
		}
	}
	for id := range snap.Kept {
		if record, _ := s.Inventory.Get(id); !record.Hook && !object.RunsOnce(id.GroupKind()) {
			digests = append(digests, record.Manifest)
		}
	}
	slices.Sort(digests)
	return inventory.Recipe{Digest: object.Digest(digests), Release: snap.Release.Number, Upgrade: snap.Release.Upgrade}
}
