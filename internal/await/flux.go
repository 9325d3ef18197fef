package await

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/fluxcd/pkg/apis/meta"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/flux"
	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/helm"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
)

// maxMessage bounds what a controller says.
const maxMessage = 600

// fluxWatch follows Kustomizations, and those and the HelmReleases that they deploy.
type fluxWatch struct {
	client  *cluster.Client
	request Request
	goal    *goal
	objects *objectsWatch

	// The rest is of one look.
	sets    []Standing
	visited map[object.ID]bool
	// fed says of each source whether the goal comes from it.
	fed map[object.ID]bool
	// roots has the sources of the Kustomizations that were named.
	roots []*unstructured.Unstructured
}

func newFluxWatch(client *cluster.Client, request Request, goal *goal) *fluxWatch {
	return &fluxWatch{client: client, request: request, goal: goal, objects: newObjectsWatch(client, request.Status.HealthRules)}
}

func (w *fluxWatch) look(ctx context.Context) ([]Standing, []string, error) {
	_ = w.goal.refresh() // There may be no checkout.
	w.sets, w.roots = nil, nil
	w.visited, w.fed = map[object.ID]bool{}, map[object.ID]bool{}
	for _, name := range w.request.Kustomizations {
		if namespace, _, isWhole := strings.Cut(name, "/"); !isWhole || namespace == "" {
			return nil, nil, fmt.Errorf("--flux-kustomization %q must be written namespace/name", name)
		}
		k, err := flux.Get(ctx, w.client, name)
		if err != nil {
			return nil, nil, err
		}
		w.fed[k.SourceID()] = true
		if source, _, _ := w.client.Find(ctx, k.SourceID()); source != nil { // It matters only to tell other sources by.
			w.roots = append(w.roots, source)
		}
		if err := w.visitKustomization(ctx, k); err != nil {
			return nil, nil, err
		}
	}
	return w.sets, w.objects.warnings, nil
}

// visit takes a Kustomization or HelmRelease of an inventory.
func (w *fluxWatch) visit(ctx context.Context, id object.ID) error {
	u, _, err := w.client.Find(ctx, id)
	switch {
	case err != nil:
		return fmt.Errorf("cannot read %s: %w", id, err)
	case u == nil:
		w.sets = append(w.sets, Standing{Kind: id.Kind, Namespace: id.Namespace, Name: id.Name}.as(Waiting, "it does not exist"))
		return nil
	case id.GroupKind() == object.HelmRelease:
		release, err := helm.ParseSpec(u)
		if err != nil {
			return err
		}
		return w.visitRelease(ctx, release)
	}
	k, err := flux.Parse(u)
	if err != nil {
		return err
	}
	return w.visitKustomization(ctx, k)
}

func (w *fluxWatch) visitKustomization(ctx context.Context, k *flux.Kustomization) error {
	id := object.ID{Group: object.Kustomization.Group, Kind: object.Kustomization.Kind, Namespace: k.Namespace, Name: k.Name}
	if w.visited[id] { // flux-system deploys itself.
		return nil
	}
	w.visited[id] = true
	applied := []string{k.Status.LastAppliedRevision, k.Status.LastAppliedOriginRevision}
	isFed, err := w.isFed(ctx, k.SourceID())
	if err != nil {
		return err
	}
	run := fluxRun{conditions: k.Status.Conditions, generation: k.Generation, suspended: k.Spec.Suspend}
	if isFed && !w.goal.isIn(applied...) {
		run.lacks = w.goal.whyNotIn(applied[0], applied...)
		run.isTried = w.goal.isIn(k.Status.LastAttemptedRevision) || w.isOffered(ctx, k.SourceID(), k.Status.LastAttemptedRevision)
	} else if !isFed {
		run.lacks = w.whyBehind(ctx, k.SourceID(), func(revision string) bool { return revision == k.Status.LastAttemptedRevision })
	}
	standing := run.judge(Standing{Kind: id.Kind, Namespace: id.Namespace, Name: id.Name, Revision: k.Status.LastAppliedRevision})
	// What waits for its health checks has applied its objects, whose failure may be the cause.
	isApplied := standing.State == Ready || (standing.State == Waiting && k.IsChecking() && (run.isTried || run.lacks == ""))
	var nested, plain []object.ID
	for _, listed := range k.Inventory() {
		switch {
		case !isApplied || k.Spec.KubeConfig != nil:
		case listed.GroupKind() == object.Kustomization || listed.GroupKind() == object.HelmRelease:
			nested = append(nested, listed)
		default:
			plain = append(plain, listed)
		}
	}
	w.sets = append(w.sets, w.objects.judge(ctx, standing, plain, gotk.HealthSpecs(k.Spec.HealthCheckExprs)))
	for _, child := range nested {
		if err := w.visit(ctx, child); err != nil {
			return err
		}
	}
	return nil
}

func (w *fluxWatch) visitRelease(ctx context.Context, release *helm.Spec) error {
	run := fluxRun{conditions: release.Status.Conditions, generation: release.Generation, suspended: release.Spec.Suspend}
	standing := Standing{Kind: object.HelmRelease.Kind, Namespace: release.Namespace, Name: release.Name, Revision: release.Status.LastAttemptedRevision}
	// A chart in the repository itself changes without its HelmRelease.
	if template := release.Spec.Chart; template != nil && template.Spec.SourceRef.Kind == "GitRepository" {
		from := template.Spec.SourceRef
		isFed, err := w.isFed(ctx, object.ID{Group: gotk.SourceGroup, Kind: from.Kind, Namespace: cmp.Or(from.Namespace, release.Namespace), Name: from.Name})
		if err == nil && isFed {
			run.lacks, err = w.whyChartLacks(ctx, release)
		}
		if err != nil {
			return err
		}
	}
	if from := release.Spec.ChartRef; from != nil {
		source := object.ID{Group: gotk.SourceGroup, Kind: from.Kind, Namespace: cmp.Or(from.Namespace, release.Namespace), Name: from.Name}
		run.lacks = w.whyBehind(ctx, source, func(revision string) bool {
			digest := release.Status.LastAttemptedRevisionDigest
			return revision == release.Status.LastAttemptedRevision || (digest != "" && strings.HasSuffix(revision, digest))
		})
	}
	w.sets = append(w.sets, run.judge(standing))
	return nil
}

// fluxRun is what the status of a Kustomization or HelmRelease says.
type fluxRun struct {
	conditions []metav1.Condition
	generation int64
	suspended  bool
	// lacks says why it is not known to have the goal, or is "". isTried is set if its last run was for the goal all the same.
	lacks   string
	isTried bool
}

// passing are the reasons for not being ready that end without anybody's help.
var passing = []string{meta.DependencyNotReadyReason, meta.ArtifactFailedReason, meta.ProgressingReason, "SourceNotReady", "HealthCheckCanceled"}

func (r fluxRun) judge(standing Standing) Standing {
	ready := apimeta.FindStatusCondition(r.conditions, meta.ReadyCondition)
	isCurrent := ready != nil && ready.ObservedGeneration == r.generation
	isStalled := apimeta.IsStatusConditionTrue(r.conditions, meta.StalledCondition)
	switch {
	case r.suspended && r.lacks != "":
		return standing.as(Failed, "it is suspended; "+r.lacks)
	case r.suspended && (!isCurrent || ready.Status != metav1.ConditionTrue):
		return standing.as(Failed, "it is suspended, and Flux has not found its latest spec ready")
	case r.lacks != "" && !r.isTried && ready != nil && ready.Status == metav1.ConditionFalse:
		return standing.as(Waiting, r.lacks+"; "+messageOf(ready))
	case r.lacks != "" && !r.isTried:
		return standing.as(Waiting, r.lacks)
	case !isCurrent:
		return standing.as(Waiting, "Flux has not reconciled its latest spec yet")
	case ready.Status == metav1.ConditionFalse && (!slices.Contains(passing, ready.Reason) || isStalled):
		return standing.as(Failed, messageOf(ready))
	case ready.Status != metav1.ConditionTrue:
		return standing.as(Waiting, messageOf(ready))
	case r.lacks != "":
		return standing.as(Waiting, r.lacks)
	}
	return standing.as(Ready, "")
}

func messageOf(c *metav1.Condition) string {
	return strings.TrimSuffix(c.Reason+": "+redact.Abridge(strings.Join(strings.Fields(redact.Values(c.Message)), " "), maxMessage), ": ")
}
