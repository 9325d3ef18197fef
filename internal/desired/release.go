package desired

import (
	"cmp"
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
	if r.recalled != nil { // Its files are as they were when it was deployed.
		damage, err = nil, nil
	}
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
	h, err := s.historyOf(ctx, stored)
	if err != nil {
		return nil, err
	}
	switch {
	case r.recalled != nil:
		return s.renderRecalled(ctx, r, stored, h)
	case stored.Revision == "":
		return s.renderFirst(ctx, r.chart, h)
	case h.FromEarlierTrueup:
		// Such an inventory has no digest of the inputs. Only its manifests show whether they have changed.
		if r == &s.newest && r.revision != stored.Revision {
			s.recoverAtRevision(ctx, stored, h)
		}
		made, err := s.renderAs(ctx, r.chart, inventory.Release{Number: 1}, h)
		if err == nil && s.isAsDeployed(made, r.revision == stored.Revision && stored.Earlier != "") {
			return made, nil
		}
	case r != &s.newest && r.inputs != stored.Inputs && stored.Release.Number > 1:
		// An earlier revision is wanted only to guard the objects that still stand at it.
		return s.renderAs(ctx, r.chart, inventory.Release{Number: stored.Release.Number - 1, Upgrade: stored.Release.Number > 2}, h)
	}
	made, err := s.renderAs(ctx, r.chart, stored.NextRelease(r.inputs), h)
	if err == nil && stored.Release.Generated && h.memoryVersion == "" {
		made.result.Warnings = append(made.result.Warnings, "the record of the chart's generated values is missing, so they are read from the live objects")
	}
	return made, err
}

// history is what a set has stored of its chart.
type history struct {
	chart.Past
	// memoryVersion is "" if no memory is stored. memoryDigest covers the stored one.
	memoryVersion, memoryDigest string
}

func (s *Source) historyOf(ctx context.Context, stored inventory.Revisions) (h *history, err error) {
	h = &history{Past: chart.Past{Objects: map[object.ID]bool{}, Regenerate: s.Chart.Regenerate}}
	if h.memoryVersion, err = s.Memory.Load(ctx, &h.Memory); err != nil {
		return nil, err
	}
	h.FromEarlierTrueup = stored.Revision != "" && stored.Content == ""
	h.OnRecord = stored.Release.Number > 0 && (h.memoryVersion != "" || !stored.Release.Generated)
	for _, record := range s.Inventory.All() {
		h.Objects[chart.Release{Namespace: s.Namespace}.Locate(record.ID)] = true
	}
	// What a pruned object had is dropped from the store with the next change, which spares a write of its own.
	h.Memory.KeepFor(func(id object.ID) bool { return h.Objects[id] })
	h.memoryDigest = object.Digest(h.Memory)
	return h, nil
}

// recoverAtRevision reads the generated values from the live objects by the revision that deployed them, if the source
// still has that. So the change of the source is not mistaken for part of a value.
func (s *Source) recoverAtRevision(ctx context.Context, stored inventory.Revisions, h *history) {
	var earlier rendering
	if !s.HasHistory || s.fetch(ctx, &earlier, cmp.Or(stored.Path, s.Render.Path), stored.Revision) != nil {
		return
	}
	if earlier.err == nil && earlier.chart != nil {
		s.recoverBy(ctx, earlier.chart, inventory.Release{Number: 1}, h)
	}
}

// recoverBy takes the generated values from a rendering that is closer to the live objects than the one that is wanted.
// If that fails, the wanted one recovers what it can.
func (s *Source) recoverBy(ctx context.Context, c *openChart, release inventory.Release, h *history) {
	keeping := *h
	keeping.Regenerate = nil
	if made, err := s.renderAs(ctx, c, release, &keeping); err == nil {
		h.Memory = made.Memory
	}
}

func (s *Source) renderAs(ctx context.Context, c *openChart, release inventory.Release, h *history) (*chartRendering, error) {
	made := &chartRendering{memoryVersion: h.memoryVersion}
	made.as = chart.Release{
		Name: s.Chart.ReleaseName, Namespace: s.Namespace, Number: release.Number, Upgrade: release.Upgrade, SkipCRDs: s.Chart.CRDs == chart.SkipCRDs,
	}
	var err error
	if made.Rendered, err = c.Render(ctx, s.Planner.Cluster, made.as, c.values, &h.Past); err != nil {
		return nil, err
	}
	made.result, err = made.Manifests(made.as, c.options, h.Memory.Aliases, s.Chart.CRDs)
	made.unsaved = object.Digest(made.Memory) != h.memoryDigest
	made.release.Release = release
	made.release.Generated = h.memoryVersion != "" || made.unsaved
	return made, err
}

// keptOf returns the objects that a rendering keeps, by their true IDs. One that is gone is left for pruning to forget.
func (s *Source) keptOf(ctx context.Context, made *chartRendering, snap *Snapshot) map[object.ID]string {
	kept := map[object.ID]string{}
	for _, record := range s.Inventory.All() {
		reason := made.Kept[made.as.Locate(record.ID)]
		if reason == "" || snap.ByID[record.ID] != nil {
			continue
		}
		if found, _, err := s.Planner.Cluster.Find(ctx, record.ID); found != nil || err != nil {
			kept[record.ID] = reason
		}
	}
	return kept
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
