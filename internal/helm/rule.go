package helm

import (
	"context"
	"errors"
	"fmt"
	"time"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"golang.org/x/sync/errgroup"
	rbacv1 "k8s.io/api/rbac/v1"

	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/owner"
)

// abandonedAfter is when a pending version is taken for one whose Helm has died. Helm's own timeout is 5 minutes.
const abandonedAfter = time.Hour

// specGrace is how long helm-controller has to start on a new spec, which may bring the fix for an edit.
const specGrace = 30 * time.Second

// state is all that says whether a release may be written to.
type state struct {
	// managed is set if a HelmRelease is to deploy it, and release is nil unless that exists.
	managed  bool
	release  *release
	versions versions
}

// phase is the part of the write rule that holds for all of the release's objects. It ignores the Ready condition. After
// a remediation a sound release is not Ready, and after helm rollback a version that Flux did not make is Ready.
func (s state) phase(now time.Time) decide.Verdict {
	if verdict := s.specPhase(); verdict.Status != decide.Clear {
		return verdict
	}
	r, newest := s.release, s.versions.newest()
	switch {
	case r != nil && r.reconciling && (r.version == 0 || newest.number == 0):
		return decide.Busy.Because("Helm is installing the release")
	case newest.number == 0 && r != nil && r.waitsFor != "":
		return decide.Withdrawn.Because("the release is not installed (" + r.waitsFor + ")")
	case newest.number == 0, newest.status == uninstalled:
		return decide.Withdrawn.Because("the release is not installed")
	case newest.status == uninstalling:
		return decide.Withdrawn.Because("the release is being uninstalled")
	case newest.status == failed, newest.status == superseded && now.Sub(newest.since) > time.Minute:
		return decide.Blocked.Because(fmt.Sprintf("Helm has left version %d %s", newest.number, newest.status))
	case newest.status != deployed && now.Sub(newest.since) > abandonedAfter:
		return decide.Blocked.Because(fmt.Sprintf("Helm has left version %d %s", newest.number, newest.status))
	case newest.status != deployed:
		return decide.Busy.Because(fmt.Sprintf("Helm is at work on version %d (%s)", newest.number, newest.status))
	case r != nil && r.version != newest.number && r.reconciling:
		return decide.Busy.Because(fmt.Sprintf("helm-controller has yet to record version %d", newest.number))
	case r != nil && r.version != newest.number:
		return decide.Blocked.Because(fmt.Sprintf("helm-controller does not know of version %d", newest.number))
	case r != nil && now.Sub(r.specChangedAt) < specGrace:
		return decide.Busy.Because("helm-controller has not deployed the HelmRelease's latest spec yet")
	case r != nil && r.detection.GetMode() == helmv2.DriftDetectionWarn:
		return decide.ReportOnly.Because("the HelmRelease has driftDetection.mode: warn")
	}
	return decide.Verdict{}
}

func (s state) specPhase() decide.Verdict {
	switch r := s.release; {
	case !s.managed:
	case r == nil:
		return decide.Withdrawn.Because("the HelmRelease does not exist")
	case r.remote:
		return decide.Withdrawn.Because("the HelmRelease applies to a remote cluster (spec.kubeConfig)")
	case r.deleting:
		return decide.Withdrawn.Because("the HelmRelease is being deleted")
	case r.suspended:
		return decide.Suspended.Because("the HelmRelease is suspended")
	}
	return decide.Verdict{}
}

// clear is the write rule for one object of what was loaded.
func (s state) clear(loaded *basis, creates bool, now time.Time) decide.Verdict {
	phase := s.phase(now)
	switch {
	case phase.Halts():
		return phase
	case s.versions.lastDeployed().stamp != loaded.version.stamp, s.release != nil && s.release.at != loaded.at:
		return decide.Busy.Because("Helm has just deployed something else")
	case creates && s.release != nil && s.release.reconciling:
		// A create has no precondition that an upgrade could spoil, so it also heeds the earliest sign of one.
		return decide.Busy.Because("helm-controller is mid-run")
	}
	return phase
}

// Clear applies the write rule, uncached.
func (g *Guard) Clear(ctx context.Context, intent owner.Intent) (decide.Verdict, error) {
	loaded, _ := intent.Snapshot.Basis.(*basis) // The guard made the snapshot.
	if g.AwaitsDelivery(ctx) {
		return decide.Busy.Because(gotk.Undelivered), nil
	}
	current := state{managed: g.managed}
	var reading errgroup.Group
	reading.Go(func() (err error) {
		current.versions, err = loaded.at.versions(ctx, intent.Snapshot.Planner.Cluster)
		return err
	})
	if g.managed {
		reading.Go(func() (err error) {
			current.release, err = g.Get(ctx)
			return err
		})
	}
	if err := reading.Wait(); err != nil && !errors.Is(err, gotk.ErrAbsent) {
		return decide.Verdict{}, err
	}
	verdict := current.clear(loaded, intent.Creates, time.Now())
	switch {
	case verdict.Status != decide.Clear:
	case g.userOf(current.release) != loaded.user:
		return decide.Busy.Because("the HelmRelease's service account has just changed"), nil
	case !g.managed && loaded.user == "" && !g.trustsRecord(loaded, intent):
		return decide.ReportOnly.Because("it grants rights or lies outside the release's namespace, and only the record says how it should be; " +
			"helm upgrade restores it, and so does trueup with --default-service-account"), nil
	}
	return verdict, nil
}

// trustsRecord reports whether the record may be believed about an object. Anybody who can write a Secret in a namespace
// can forge a record, and must not gain rights by that.
func (g *Guard) trustsRecord(loaded *basis, intent owner.Intent) bool {
	m := intent.Manifest
	if m.Namespace == loaded.at.namespace && m.Group != rbacv1.GroupName {
		return true
	}
	// Any other object must have been seen to match this very manifest, marks included.
	record, _ := g.Inventory().Get(m.ID)
	return record.StandsAt(m) && loaded.namespace == loaded.at.namespace
}

// Wants returns the manifest that Helm's newest version has for an object that trueup has just created.
func (g *Guard) Wants(ctx context.Context, intent owner.Intent) (*object.Manifest, error) {
	loaded, _ := intent.Snapshot.Basis.(*basis) // The guard made the snapshot.
	planner := intent.Snapshot.Planner
	all, err := loaded.at.versions(ctx, planner.Cluster)
	switch newest := all.newest(); {
	case err != nil:
		return nil, err
	case newest.number == 0, newest.status == uninstalling, newest.status == uninstalled:
		return nil, nil
	case newest.stamp == loaded.version.stamp:
		return intent.Manifest, nil
	}
	// If the new version has it too, Helm may be waiting for it.
	next, err := readRecord(ctx, planner.Cluster, loaded.at.secret(all.newest().number))
	if err != nil {
		return nil, err
	}
	manifests, err := next.manifests(loaded.at.name, true)
	id := intent.Manifest.ID
	for _, m := range manifests {
		samePlace := id.Namespace == "" || m.Namespace == id.Namespace || (m.Namespace == "" && next.Namespace == id.Namespace)
		if m.GroupKind() == id.GroupKind() && m.Name == id.Name && samePlace {
			return m, nil
		}
	}
	return nil, err
}
