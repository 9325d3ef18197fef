package reconcile

import (
	"net/http"
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/page"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/scan"
	"github.com/trueup-gitops/trueup/internal/status"
)

// Page returns the handler of the page that shows the sets under Run. It only reads, sends the API server no request,
// and has no login. It may be served at any path.
func (r *Reconciler) Page() http.Handler {
	images := imageCache{}
	return page.Handler(func() (page.Overview, bool) { // The calls never overlap.
		d := r.daemon.Load()
		if d == nil {
			return page.Overview{}, false
		}
		defer images.forgetUnused()
		return d.overview(images), true
	})
}

func (d *daemon) overview(images imageCache) page.Overview {
	o := page.Overview{Time: time.Now(), RemembersSince: d.began}
	if d.options.Source != nil {
		o.Name = d.options.Name
	}
	for _, s := range d.allServices() {
		running := s.running(images, o.Time)
		// A set that has left its file is served for a moment after its inventory has gone.
		if isGone := running.Member.Abandoned && s.set.Inventory.Head() == nil; !isGone {
			o.Sets = append(o.Sets, running.Set(o.Time))
		}
	}
	if own := d.groupReport.Load(); own != nil {
		o.Problems = own.Causes()
	}
	if !d.engine.Cluster.Discovered() {
		o.Problems = append(o.Problems, "trueup has yet to reach the API server")
	}
	return o
}

func (s *service) running(images imageCache, now time.Time) status.Running {
	set := s.set
	r := status.Running{
		Namespace: set.Settings.Namespace, Name: set.Identity.Name, Guarded: !set.Deploys(), Verdict: set.Owner.LastVerdict(),
		Inventory: set.Inventory, Pause: set.WholePause(now), MaxPause: set.Settings.MaxPause,
	}
	r.Report, _ = s.latest.Report(nil)
	r.Refusals, r.RefusalStands = s.runner.Refusals()
	if set.Sibling != nil {
		r.Group, r.Member = s.daemon.options.Name, s.daemon.group.Standing(set.Owner)
	}
	records := set.Inventory.All()
	if target := set.Target(); r.Guarded && target != nil { // Only what has matched its manifest has a record.
		records = nil
		for _, m := range target.Manifests {
			records = append(records, set.Record(m.ID))
		}
	}
	slices.SortFunc(records, func(a, b inventory.Record) int { return object.Compare(a.ID, b.ID) })
	for _, record := range records {
		_, manifest := set.InForce().Lookup(record)
		if manifest == nil {
			continue
		}
		seen, watched := set.Watched(manifest)
		if !watched {
			r.Unwatched++
			continue
		}
		finding := status.Finding{Record: record, Target: scan.TargetOf(record.ID, manifest.Version), Seen: seen, Health: s.runner.HealthOf(manifest)}
		finding.Drift.Fight = set.IsFoughtOver(record.ID)
		if !record.Sensitive {
			finding.Images = images.of(manifest)
		}
		r.Findings = append(r.Findings, finding)
	}
	return r
}

// imageCache has the images of each manifest by its digest, as decoding them all for each view would take too long.
type imageCache map[string]*cachedImages

type cachedImages struct {
	names []string
	used  bool
}

func (c imageCache) of(m *object.Manifest) []string {
	if m.Sensitive {
		return nil
	}
	if c[m.Digest] == nil {
		c[m.Digest] = &cachedImages{names: report.ImagesOf(m)}
	}
	c[m.Digest].used = true
	return c[m.Digest].names
}

func (c imageCache) forgetUnused() {
	for digest, cached := range c {
		if !cached.used {
			delete(c, digest)
		}
		cached.used = false
	}
}
