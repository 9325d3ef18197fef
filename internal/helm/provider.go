package helm

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/owner"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

// basis is one deployed version, as one user reads it under one HelmRelease spec. It is immutable.
type basis struct {
	at      place
	version version
	user    string
	// settings is a digest of what the HelmRelease says about drift and secrets.
	settings string
	// secretValues is set if any object may hold a value from a Secret.
	secretValues bool

	// namespace is the release's, which its records need not be in.
	namespace string
	ignores   gotk.Ignores
	// snapshot is nil if there is a fault, or if the release belongs to a HelmRelease that was not asked for.
	snapshot *desired.Snapshot
	fault    error
	// managedBy names that HelmRelease.
	managedBy string
}

// Ignored implements desired.Basis.
func (b *basis) Ignored(manifest *object.Manifest) []string { return b.ignores.For(manifest) }

// Exemption implements desired.Basis.
func (b *basis) Exemption(manifest *object.Manifest) string {
	if b.ignores.Exempts(manifest) {
		return "the HelmRelease's spec.driftDetection.ignore exempts it"
	}
	return ""
}

func (b *basis) revision() string { return fmt.Sprintf("%s.v%d", b.at.name, b.version.number) }

// Current returns the manifest of the version that was last deployed.
func (g *Guard) Current(ctx context.Context) (owner.Offer, error) {
	current, err := g.awaitState(ctx)
	if err != nil {
		return owner.Offer{}, err
	}
	phase := current.phase(time.Now())
	offer := owner.Offer{Unguarded: phase.Reason}
	if r := current.release; r != nil && phase.Status == decide.Busy && time.Since(r.specChangedAt) < specGrace {
		offer.AskAgainAt = r.specChangedAt.Add(specGrace)
	}
	last := current.versions.lastDeployed()
	// A daemon keeps pauses going through a suspension.
	if phase.Status == decide.Withdrawn || last.number == 0 || (phase.Halts() && !g.continuous) {
		offer.Warnings = []string{"skipped: " + phase.Reason}
		return offer, nil
	}
	loaded := g.load(ctx, current.release, last)
	offer.Revision = loaded.revision()
	switch {
	case loaded.fault != nil:
		offer.Fault = loaded.fault
		offer.Unguarded = "the release's record cannot be read"
	case loaded.managedBy != "":
		offer.Unguarded = "it belongs to the HelmRelease " + loaded.managedBy + "; guard it with --flux-helmrelease"
		offer.Warnings = []string{"skipped: " + offer.Unguarded}
	case phase.Status == decide.Suspended:
		offer.Warnings = []string{"skipped: " + phase.Reason}
	case phase.Status == decide.Blocked && !g.mayCatchUp(current):
		offer.Warnings = []string{phase.Reason + "; trueup only reports drift until a later version is deployed"}
	}
	offer.Snapshot = loaded.snapshot
	return offer, nil
}

// mayCatchUp reports whether helm-controller may be just about to record a version, as it writes its history last.
func (g *Guard) mayCatchUp(current state) bool {
	newest := current.versions.newest()
	return g.continuous && newest.status == deployed && newest.byController
}

func (g *Guard) awaitState(ctx context.Context) (current state, err error) {
	look := func() (decide.Verdict, error) {
		current, err = g.readState(ctx)
		return current.phase(time.Now()), err
	}
	if g.continuous {
		_, err = look()
		return current, err
	}
	err = owner.AwaitIdle(ctx, g.Log, "Helm", g.config.Timeout, look)
	return current, err
}

// readState reads what no watch keeps up to date.
func (g *Guard) readState(ctx context.Context) (state, error) {
	if err := g.Refresh(ctx); err != nil {
		return state{}, err
	}
	current := g.state()
	at := g.placeOf(current.release)
	if _, watched := g.storage.versions(at); watched || at.name == "" || current.specPhase().Status == decide.Withdrawn {
		return current, nil
	}
	client, err := g.clientOf(current.release)
	if err != nil {
		return state{}, err
	}
	if current.versions, err = at.versions(ctx, client); err != nil {
		return state{}, err
	}
	g.listed.Store(&current.versions)
	return current, nil
}

func (g *Guard) clientOf(r *release) (*cluster.Client, error) {
	if user := g.userOf(r); user != "" {
		return g.Cluster.As(user)
	}
	return g.Cluster, nil
}

// load reads a version's record, unless the last basis was made from the same.
func (g *Guard) load(ctx context.Context, r *release, v version) *basis {
	next := &basis{at: g.placeOf(r), version: v, user: g.userOf(r)}
	known := g.loaded.Load()
	sameRecord := known != nil && known.at == next.at && known.version.stamp == v.stamp
	if r != nil {
		next.secretValues = r.secretValues || (sameRecord && known.secretValues)
		next.settings = object.Digest([]any{r.detection.Ignore, next.secretValues})
	}
	if sameRecord && known.user == next.user && known.settings == next.settings {
		placed := known.snapshot == nil || !known.snapshot.Unplaced
		if (known.fault == nil && placed && g.Cluster.UpToDate()) || errors.Is(known.fault, errDamaged) {
			return known
		}
	}
	next.fault = g.read(ctx, r, next)
	g.loaded.Store(next)
	return next
}

// read reads the record, and fills in a new basis from it.
func (g *Guard) read(ctx context.Context, r *release, into *basis) error {
	client, err := g.clientOf(r)
	if err != nil {
		return err
	}
	ref := into.at.secret(into.version.number)
	stored, err := readRecord(ctx, client, ref)
	if err != nil {
		return err
	}
	manifests, err := stored.manifests(into.at.name, into.secretValues)
	if err != nil {
		return damaged(ref, err)
	}
	if r == nil {
		if into.managedBy = helmReleaseOf(manifests); into.managedBy != "" {
			return nil
		}
	} else {
		for _, rule := range r.detection.Ignore {
			if err := into.ignores.Add(rule.Paths, rule.Target); err != nil {
				return fmt.Errorf("spec.driftDetection.ignore of HelmRelease %s: %w", g.Name, err)
			}
		}
	}
	if !client.UpToDate() || !client.ServesAll(manifests) {
		if err := client.Discover(ctx); err != nil {
			return err
		}
	}
	snap, err := desired.New(into.revision(), manifests, stored.Namespace, g.planner(client, stored, into.version))
	if err != nil {
		return damaged(ref, err)
	}
	snap.Basis = into
	snap.Warnings = nil // They are advice on a chart, which the user may not own.
	into.namespace = stored.Namespace
	into.snapshot = snap
	return nil
}

// helmReleaseOf returns the HelmRelease whose labels all the manifests have, or "".
func helmReleaseOf(manifests []*object.Manifest) string {
	labelled := func(m *object.Manifest) string { return m.Claimant(m.ID, object.ByHelmRelease).FullName() }
	if len(manifests) == 0 || slices.ContainsFunc(manifests, func(m *object.Manifest) bool { return labelled(m) == "" }) {
		return ""
	}
	return labelled(manifests[0])
}

func (g *Guard) planner(client *cluster.Client, stored record, v version) *apply.Planner {
	return &apply.Planner{
		Cluster: client, Rules: ownership.NewRules(cliManager, g.config.OverrideManagers),
		// A client-side apply drops what the schema lacks.
		DropUnknown: !stored.serverSide(),
		Principal: &apply.Principal{
			Name: "Helm", Spares: func(schema.GroupKind) []field.Path { return nil },
			Manager: func(markers ownership.Owners) string { return g.managerOf(markers, v) },
			Updates: !stored.serverSide(), Tolerant: true, Unforced: stored.serverSide() && !g.managed,
		},
	}
}

// managerOf returns the manager that owns Helm's marks. For an object that is gone, it returns the manager
// of the release's other objects.
func (g *Guard) managerOf(markers ownership.Owners, v version) string {
	known := *g.writer.Load()
	// A manager of another name embeds Helm only if it wrote before the record was done. Else it restored the object.
	markers = markers.Where(func(o ownership.Owner) bool {
		return o.Manager == known || o.Manager == cliManager || o.Manager == Manager || (!g.managed && !o.Time.After(v.written))
	})
	if slices.ContainsFunc(markers, func(o ownership.Owner) bool { return o.Manager == known }) || len(markers) == 0 {
		return known
	}
	latest := markers.Latest().Manager
	g.writer.Store(&latest)
	return latest
}
