package flux

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/owner"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

// unverifiedGrace is how long Flux's status may lag a rollout before a render that does not match is worth a warning.
const unverifiedGrace = 3 * time.Second

var principal = &apply.Principal{Name: "Flux", TakesIgnored: true, Spares: suspendField}

// suspendField returns the field by which one of Flux's own objects is suspended.
func suspendField(kind schema.GroupKind) []field.Path {
	if strings.HasSuffix(kind.Group, ".toolkit.fluxcd.io") {
		return []field.Path{field.Named("spec", "suspend")}
	}
	return nil
}

// Current returns what Flux last applied.
func (g *Guard) Current(ctx context.Context) (owner.Offer, error) {
	render, err := g.awaitRender(ctx)
	if err != nil {
		return owner.Offer{}, err
	}
	phase := g.LastVerdict()
	var offer owner.Offer
	if phase.Status != decide.Failing { // Edits are then handed to Flux.
		offer.Unguarded = phase.Reason
	}
	if render == nil || phase.Status == decide.Suspended {
		offer.Warnings = []string{"skipped: " + phase.Reason}
	}
	if render == nil {
		return offer, nil
	}
	if offer.Snapshot, err = g.snapshotOf(ctx, render); err != nil {
		return owner.Offer{}, err
	}
	offer.Revision = render.Revision
	if phase.Status != decide.Suspended {
		offer.Fault = render.Fault
		g.addCaveats(&offer, render, phase, time.Now())
	}
	return offer, nil
}

// addCaveats says why drift may go unseen or uncorrected.
func (g *Guard) addCaveats(offer *owner.Offer, render *Render, phase decide.Verdict, now time.Time) {
	if phase.Status == decide.Failing || phase.Status == decide.Blocked {
		offer.Warnings = append(offer.Warnings, phase.Reason+"; trueup corrects nothing itself until it is")
	}
	if g.warnsOfHelm(render) {
		offer.Warnings = append(offer.Warnings, "what HelmReleases deploy is not guarded; add --flux-helmrelease-selector '*' to guard it")
	}
	offer.AskAgainAt = g.renderer.retryAt
	if render.Unverified == "" || (len(render.Manifests) == 0 && render.Fault == nil && phase.Status == decide.Blocked) {
		g.unverifiedSince = time.Time{}
		return
	}
	g.unverifiedSince = cmp.Or(g.unverifiedSince, now)
	if render.Fault == nil && g.fleet.continuous && now.Sub(g.unverifiedSince) < unverifiedGrace {
		offer.AskAgainAt = now.Add(unverifiedGrace)
		return
	}
	offer.Unverified = render.Unverified
	switch k := g.Latest(); {
	case render.Fault != nil:
		offer.Unguarded = render.Unverified
	case phase.Status == decide.Blocked, k != nil && k.waits():
		offer.Unguarded = cmp.Or(offer.Unguarded, "Flux waits for a health check or a dependency, and "+render.Unverified)
		offer.Warnings = append(offer.Warnings, render.Unverified+"; drift is judged by ownership alone, and stands until Flux runs")
	case phase.Status != decide.Busy:
		offer.Warnings = append(offer.Warnings, render.Unverified+"; drift is judged by ownership alone, and its correction is handed to Flux")
	}
}

// warnsOfHelm reports whether this is the one set whose report warns of unguarded HelmReleases.
func (g *Guard) warnsOfHelm(render *Render) bool {
	f := g.fleet
	hasOne := slices.ContainsFunc(render.Manifests, func(m *object.Manifest) bool { return m.GroupKind() == object.HelmRelease })
	if !f.GuardsHelm && (hasOne || f.hasHelmReleases.Load()) {
		f.helmWarner.CompareAndSwap(nil, g)
	}
	return f.helmWarner.Load() == g
}

// awaitRender returns nil if there is nothing to do. A single pass waits for Flux to end its run.
func (g *Guard) awaitRender(ctx context.Context) (render *Render, err error) {
	look := func() (verdict decide.Verdict, err error) {
		render, verdict, err = g.render(ctx)
		return verdict, err
	}
	if g.fleet.continuous {
		_, err = look()
	} else {
		err = owner.AwaitIdle(ctx, g.Log, "Flux", g.fleet.Timeout, look)
	}
	return render, err
}

func (g *Guard) render(ctx context.Context) (*Render, decide.Verdict, error) {
	err := g.Refresh(ctx)
	k := g.Latest()
	if err != nil || k == nil {
		return nil, decide.Verdict{}, err
	}
	// A daemon keeps pauses going through a suspension, or Flux's first run after it would revert the fix.
	verdict := k.phase()
	if verdict.Status == decide.Withdrawn || (verdict.Halts() && !g.fleet.continuous) {
		return nil, verdict, nil
	}
	render, err := g.renderer.render(ctx, k)
	if err == nil && !g.fleet.continuous && render.Fault == nil {
		verdict, err = k.judge(render, func() (artifact, error) { return k.artifact(ctx, g.Cluster) })
	}
	return render, verdict, err
}

func (g *Guard) snapshotOf(ctx context.Context, render *Render) (*desired.Snapshot, error) {
	if !g.Cluster.UpToDate() || !g.Cluster.ServesAll(render.Manifests) {
		if err := g.Cluster.Discover(ctx); err != nil {
			return nil, err
		}
	}
	held := g.fleet.heldBy(g.Name)
	if known := g.snapshot.Load(); known != nil && known.Basis == render && !known.Unplaced &&
		!slices.ContainsFunc(held, func(m *object.Manifest) bool { return known.ByID[m.ID] == nil }) {
		return known, nil
	}
	planner := &apply.Planner{Cluster: g.Cluster, Rules: ownership.NewRules(Manager, g.fleet.OverrideManagers), Principal: principal}
	var err error
	if render.User != "" {
		if planner.Cluster, err = g.Cluster.As(render.User); err != nil {
			return nil, err
		}
	}
	snap, err := desired.New(render.Revision, render.Manifests, g.fleet.Namespace, planner)
	if err != nil {
		return nil, err
	}
	snap.Inputs = render.stamp // Manifests that are unknown look alike from one run of Flux to the next.
	snap.Basis = render
	snap.OutOfReach = render.Fault != nil
	keepDeparted(snap, held)
	g.snapshot.Store(snap)
	return snap, nil
}
