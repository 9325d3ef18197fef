package desired

import (
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/trueup-gitops/trueup/internal/chart"
	"github.com/trueup-gitops/trueup/internal/generated"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/render"
)

// This file renders a chart as the next revision of its release.

// MemoryStore keeps what a set's chart has generated.
type MemoryStore interface {
	// Load returns the version of what it has decoded into content, or "" if there is nothing.
	Load(ctx context.Context, content any) (version string, err error)
	// Save fails with inventory.ErrOutdated unless previous is still the stored version.
	Save(ctx context.Context, content any, previous string) error
	Remove(ctx context.Context) error
}

// Release is what a snapshot of a chart has beyond its manifests.
type Release struct {
	inventory.Release
	// Basis is the inventory that it was rendered on.
	Basis inventory.Basis
	// OutdatedCRDs has the kinds whose CRD in crds/ is newer than the cluster's, and is not going to be written.
	OutdatedCRDs map[schema.GroupKind]bool
	Expiries     []generated.Expiry
}

// chartRendering is one rendering of an openChart.
type chartRendering struct {
	*chart.Rendered
	as      chart.Release
	release Release
	result  render.Result
	// unsaved is set until Memory has been stored in the place of the version memoryVersion.
	unsaved       bool
	memoryVersion string
}

// renderChart renders a revision's chart, unless that was done on the inventory as it is now.
func (s *Source) renderChart(ctx context.Context, r *rendering) error {
	if r.chart == nil || (r.chart.last != nil && s.isCurrent(r)) {
		return nil
	}
	r.chart.last = nil
	r.snapshot = nil
	if r == &s.newest {
		s.missed.Store(false)
	}
	stored := s.Inventory.Revisions()
	damage, err := r.chart.checkValuesFiles(stored.Release)
	if err != nil {
		return err
	}
	made, err := s.renderRelease(ctx, r, stored)
	if errors.Is(err, chart.ErrLimit) {
		r.err = err // It stands until the revision changes.
	}
	if err != nil {
		return err
	}
	made.result.Damage = slices.Concat(r.chart.Damage, damage)
	if err := s.unlessEmpty(made.result, nil); err != nil {
		return err
	}
	made.release.Basis = stored.Basis()
	made.release.Values = r.chart.valuesFiles()
	made.release.Expiries = made.Expiries
	warnings := s.checkCRDs(ctx, made)
	r.result = made.result
	r.result.Warnings = slices.Concat(warnings, made.result.Warnings, r.chart.warnings)
	made.Objects = nil // The manifests have taken their place.
	r.chart.last = made
	if r == &s.newest {
		s.readBack.Store(&made.ReadBack)
	}
	return nil
}

// isCurrent reports whether nothing that a rendering depends on is known to have changed. Another run may have generated
// values, or found newer ones by a lookup.
func (s *Source) isCurrent(r *rendering) bool {
	last, stored := r.chart.last, s.Inventory.Revisions()
	if s.missed.Load() {
		return false
	}
	if r.snapshot != nil && stored.Identity == r.snapshot.Identity && stored.Release.Number == last.release.Number {
		last.release.Basis = stored.Basis()
	}
	return stored.Basis() == last.release.Basis
}

// HasMissed reports whether the chart reads this object back, and was rendered before this version of it. The next call of
// Newest then renders it again. It is safe for concurrent use.
func (s *Source) HasMissed(id object.ID, resourceVersion string) bool {
	versions := s.readBack.Load()
	if versions == nil {
		return false
	}
	seen, readsBack := (*versions)[id]
	if readsBack && seen != resourceVersion {
		s.missed.Store(true)
	}
	return readsBack && seen != resourceVersion
}

// renderRelease works out which revision of the release the chart is, and renders it as that.
func (s *Source) renderRelease(ctx context.Context, r *rendering, stored inventory.Revisions) (*chartRendering, error) {
	past, version, err := s.pastOf(ctx, stored)
	if err != nil {
		return nil, err
	}
	renderAs := func(release inventory.Release) (*chartRendering, error) {
		return s.renderAs(ctx, r.chart, release, past, version)
	}
	switch {
	case stored.Revision == "":
		return s.renderFirst(ctx, r.chart, renderAs)
	case past.Unrecorded:
		// Such an inventory has no digest of the inputs. Only its manifests show whether they have changed.
		made, err := renderAs(inventory.Release{Number: 1})
		if err == nil && s.isAsDeployed(made, r.revision == stored.Revision && stored.Earlier != "") {
			return made, nil
		}
	case r != &s.newest && r.inputs != stored.Inputs && stored.Release.Number > 1:
		// An earlier revision is wanted only to guard the objects that still stand at it.
		return renderAs(inventory.Release{Number: stored.Release.Number - 1, Upgrade: stored.Release.Number > 2})
	}
	return renderAs(stored.NextRelease(r.inputs))
}

func (s *Source) pastOf(ctx context.Context, stored inventory.Revisions) (past *chart.Past, memoryVersion string, err error) {
	past = &chart.Past{Objects: map[object.ID]bool{}, Regenerate: s.Chart.Regenerate, Unrecorded: stored.Revision != "" && stored.Content == ""}
	if memoryVersion, err = s.Memory.Load(ctx, &past.Memory); err != nil {
		return nil, "", err
	}
	past.OnRecord = stored.Release.Number > 0 && (memoryVersion != "" || !stored.Release.Generated)
	for _, record := range s.Inventory.All() {
		past.Objects[chart.Release{Namespace: s.Namespace}.Locate(record.ID)] = true
	}
	// What a pruned object had is dropped from the store with the next change, which spares a write of its own.
	past.Memory.KeepFor(func(id object.ID) bool { return past.Objects[id] })
	return past, memoryVersion, nil
}

func (s *Source) renderAs(ctx context.Context, c *openChart, release inventory.Release, past *chart.Past, memoryVersion string) (*chartRendering, error) {
	made := &chartRendering{memoryVersion: memoryVersion}
	made.as = chart.Release{
		Name: s.Chart.ReleaseName, Namespace: s.Namespace, Number: release.Number, Upgrade: release.Upgrade, SkipCRDs: s.Chart.CRDs == chart.SkipCRDs,
	}
	var err error
	if made.Rendered, err = c.Render(ctx, s.Planner.Cluster, made.as, c.values, past); err != nil {
		return nil, err
	}
	made.result, err = made.Manifests(made.as, c.options, past.Memory.Aliases, s.Chart.CRDs)
	made.unsaved = object.Digest(made.Memory) != object.Digest(past.Memory)
	made.release.Release = release
	made.release.Generated = memoryVersion != "" || made.unsaved
	return made, err
}

// isAsDeployed reports whether a rendering has just the manifests that the inventory has. If resumes is set, it may have
// those that a rollout of the same revision has yet to reach.
func (s *Source) isAsDeployed(made *chartRendering, resumes bool) bool {
	deployed := map[object.ID]inventory.Record{}
	for _, record := range s.Inventory.All() {
		deployed[made.as.Locate(record.ID)] = record
	}
	differs := slices.ContainsFunc(made.result.Manifests, func(m *object.Manifest) bool {
		record := deployed[made.as.Locate(m.ID)]
		delete(deployed, made.as.Locate(m.ID))
		neverWritten := m.InChartCRDs || m.OptOut() != "" || m.IdleHook() != ""
		return record.Manifest != m.Digest && !neverWritten
	})
	for id, record := range deployed {
		differs = differs || (!record.Deploying && made.Kept[id] == "")
	}
	return resumes || !differs
}

// Remember stores what the chart generated for a snapshot. It must succeed before any of the snapshot is written.
func (s *Source) Remember(ctx context.Context, snap *Snapshot) error {
	if s.newest.chart == nil || s.newest.chart.last == nil || !s.newest.chart.last.unsaved || !snap.Is(s.newest.snapshot) {
		return nil
	}
	last := s.newest.chart.last
	if err := s.Memory.Save(ctx, last.Memory, last.memoryVersion); err != nil {
		s.missed.Store(true) // The write may have been made, by another run or by this one.
		return err
	}
	last.unsaved = false
	s.Chart.Regenerate = nil
	return nil
}
