package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/flux"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

const (
	// nudgeInterval is the least time between two requests that Flux reconcile.
	nudgeInterval = 2 * time.Second
	// blindGrace is how long Flux's status may lag a rollout before a render that does not match is worth a warning.
	blindGrace = 3 * time.Second
)

// fluxProvider gives a set the desired state of a Flux Kustomization.
type fluxProvider struct {
	*set
	renderer flux.Renderer
	// latest is nil if the Kustomization is not known. watched is set while a watch keeps it up to date.
	latest  atomic.Pointer[flux.Kustomization]
	watched atomic.Bool
	nudged  chan struct{}
	// blindSince is since when the render has not matched Flux's.
	blindSince time.Time
}

func (e *engine) newFluxSet(name string) *set {
	o := e.options
	s := e.newSet(name, inventory.InMemory())
	namespace, short, _ := strings.Cut(name, "/")
	s.self, s.selector = flux.Manager, object.FluxNameLabel+"="+short+","+object.FluxNamespaceLabel+"="+namespace
	s.flux = &fluxProvider{set: s, nudged: make(chan struct{}, 1), renderer: flux.Renderer{
		Cluster: e.cluster, DefaultServiceAccount: o.Flux.DefaultServiceAccount, AllowRemoteBases: o.AllowRemoteBases,
		MaxSize: o.Flux.MaxArtifactSize, ScratchDir: o.ScratchDir,
	}}
	s.provider = s.flux
	return s
}

// objectSelector matches the objects of every Kustomization that may be guarded, so that they can share watches.
func (f FluxOptions) objectSelector() string {
	if f.Selector != "" {
		return object.FluxNameLabel
	}
	var names []string
	for _, name := range f.Kustomizations {
		_, short, _ := strings.Cut(name, "/")
		names = append(names, short)
	}
	return object.FluxNameLabel + " in (" + strings.Join(names, ",") + ")"
}

// phase judges the Kustomization as last seen. It can rule a write out, but never in.
func (p *fluxProvider) phase() flux.Verdict {
	if k := p.latest.Load(); k != nil {
		return k.Phase()
	}
	return flux.Verdict{Course: flux.Abstain, Reason: "the Kustomization does not exist"}
}

func (p *fluxProvider) pauseCarrier() (cluster.Ref, *unstructured.Unstructured) {
	ref, err := flux.Ref(p.cluster, p.name)
	if k := p.latest.Load(); k != nil && err == nil {
		return ref, k.Metadata
	}
	return ref, nil
}

// shareInPause makes trueup an owner of the Kustomization's pause annotations. While kubectl alone owns them, the
// next run of the Kustomization that manages this one removes them.
func (p *fluxProvider) shareInPause(ctx context.Context) error {
	ref, carrier := p.pauseCarrier()
	if carrier == nil {
		return nil
	}
	owners, err := ownership.Of(carrier)
	annotations, shared := map[string]string{}, true
	for _, key := range []string{object.PauseKey, object.PauseReasonKey} {
		if value, ok := carrier.GetAnnotations()[key]; ok {
			annotations[key] = value
			shared = shared && slices.ContainsFunc(owners.At(field.Annotation(key)), func(o ownership.Owner) bool { return o.Manager == object.PauseManager })
		}
	}
	if err != nil || shared {
		return err
	}
	share := &unstructured.Unstructured{}
	share.SetGroupVersionKind(ref.GVK)
	share.SetName(ref.Name)
	share.SetUID(carrier.GetUID())
	share.SetResourceVersion(carrier.GetResourceVersion())
	share.SetAnnotations(annotations)
	if _, err = p.cluster.Patch(ctx, ref, types.ApplyPatchType, share.Object, cluster.Write{Manager: object.PauseManager}); apierrors.IsConflict(err) {
		return nil // That change brings another pass.
	}
	return err
}

func (p *fluxProvider) reference() (*corev1.ObjectReference, string) {
	k := p.latest.Load()
	if k == nil {
		return nil, ""
	}
	return &corev1.ObjectReference{APIVersion: k.APIVersion, Kind: k.Kind, Namespace: k.Namespace, Name: k.Name, UID: k.UID}, k.Status.LastAppliedRevision
}

func (p *fluxProvider) refresh(ctx context.Context) error {
	if p.watched.Load() && p.latest.Load() != nil {
		return nil
	}
	k, err := flux.Get(ctx, p.cluster, p.name)
	if err == nil || errors.Is(err, flux.ErrNoKustomization) {
		p.latest.Store(k)
	}
	return err
}

func (p *fluxProvider) pass(ctx context.Context, full bool) Report {
	report := newReport(p.name, p.options.DryRun)
	snap, err := p.current(ctx)
	if report.fail(err); snap == nil {
		if err == nil {
			report.Warnings = append(report.Warnings, "skipped: "+p.phase().Reason)
		}
		return report
	}
	report = p.newPass(snap, full).run(ctx)
	if phase := p.phase(); phase.Suspended {
		report.Warnings = append(report.Warnings, "skipped: "+phase.Reason)
	} else {
		report.fail(snap.render.Fault)
		report.Warnings = append(report.Warnings, p.caveats(snap.render, phase)...)
	}
	if p.daemon == nil && len(p.nudged) > 0 {
		report.fail(flux.Request(ctx, p.cluster, p.name))
	}
	return report
}

// caveats says why drift may go unseen or uncorrected.
func (p *fluxProvider) caveats(render *flux.Render, phase flux.Verdict) (warnings []string) {
	if phase.Failing {
		warnings = append(warnings, phase.Reason+"; trueup corrects nothing itself until it is")
	}
	if render.Blind == "" || render.Fault != nil || phase.Course == flux.Wait {
		p.blindSince = time.Time{}
		return warnings
	}
	if p.blindSince = cmp.Or(p.blindSince, time.Now()); p.daemon != nil && time.Since(p.blindSince) < blindGrace {
		p.triggerIn(blindGrace)
		return warnings
	}
	return append(warnings, render.Blind+"; drift is judged by ownership alone, and its correction is handed to Flux")
}

// current returns the snapshot to guard, or nil if there is nothing to do. Once waits for Flux to end its run.
func (p *fluxProvider) current(ctx context.Context) (*snapshot, error) {
	for waiting := false; ; waiting = true {
		if err := p.refresh(ctx); err != nil {
			return nil, err
		}
		k := p.latest.Load()
		if k == nil {
			return nil, nil
		}
		verdict := k.Phase()
		// A daemon keeps pauses going through a suspension, or Flux's first run after it would revert the fix.
		if verdict.Course == flux.Abstain && (!verdict.Suspended || p.daemon == nil) {
			return nil, nil
		}
		if p.daemon != nil || verdict.Course != flux.Wait {
			render, err := p.renderer.Render(ctx, k)
			if err == nil && p.daemon == nil && render.Fault == nil {
				verdict, err = k.Judge(ctx, p.cluster, render)
			}
			if err != nil {
				return nil, err
			}
			if p.daemon != nil || verdict.Course != flux.Wait {
				return p.snapshotOf(ctx, render)
			}
		}
		if !waiting {
			p.log.Info("waiting for Flux", zap.String("reason", verdict.Reason))
		}
		if cluster.Sleep(ctx, 250*time.Millisecond) != nil || timeLeft(ctx) < 100*time.Millisecond {
			return nil, fmt.Errorf("%s, still after --timeout %s", verdict.Reason, p.options.Timeout)
		}
	}
}

func (p *fluxProvider) snapshotOf(ctx context.Context, render *flux.Render) (*snapshot, error) {
	before := p.inForce.Load()
	if !p.servesAll(render.Manifests) {
		if err := p.cluster.Discover(ctx); err != nil {
			return nil, err
		}
	}
	held := p.daemon.heldFor(p.name)
	if before != nil && before.render == render && !before.unplaced && !slices.ContainsFunc(held, func(m *object.Manifest) bool { return before.byID[m.ID] == nil }) {
		return before, nil
	}
	planner := &apply.Planner{Cluster: p.cluster, Rules: ownership.NewRules(flux.Manager, p.options.OverrideManagers), BesideFlux: true}
	var err error
	if render.User != "" {
		if planner.Cluster, err = p.cluster.As(render.User); err != nil {
			return nil, err
		}
	}
	snap, err := p.newSnapshot(render.Revision, render.Manifests, planner)
	if err != nil {
		return nil, err
	}
	snap.render = render
	if before != nil {
		for _, m := range before.manifests {
			if p.track(m.ID).held.Load() {
				held = append(held, object.Opaque(m.ID, m.Version))
			} else if snap.byID[m.ID] == nil {
				p.inventory.Drop(m.ID)
			}
		}
	}
	snap.keepDeparted(held)
	return snap, nil
}

// nudge has Flux asked to reconcile.
func (p *fluxProvider) nudge() {
	select {
	case p.nudged <- struct{}{}:
	default:
	}
}

func (p *fluxProvider) follow(ctx context.Context) {
	for {
		select {
		case <-ctx.Done():
			return
		case <-p.nudged:
		}
		if err := flux.Request(ctx, p.cluster, p.name); err != nil && ctx.Err() == nil {
			p.log.Error("cannot hand work to Flux", zap.Error(err))
		}
		if cluster.Sleep(ctx, nudgeInterval) != nil {
			return
		}
	}
}

// observe takes a Kustomization from its watch. A pass follows whenever Flux is not mid-run, and so catches up
// with the drift that had to wait.
func (p *fluxProvider) observe(u *unstructured.Unstructured, deleted bool) {
	k, err := flux.Parse(u)
	if deleted || err != nil {
		k = nil
	}
	before := p.latest.Swap(k)
	if p.phase().Course != flux.Wait || (before != nil && k != nil && before.Annotations[object.PauseKey] != k.Annotations[object.PauseKey]) {
		p.trigger()
	}
	if deleted {
		for _, m := range p.daemon.heldFor(p.name) {
			p.log.Warn(fmt.Sprintf("%s is held, and its Kustomization is deleted or no longer selected; unless another trueup guards it, remove its %s annotation or delete it", m.ID, object.FluxReconcileKey))
		}
	}
}
