package helm

import (
	"context"
	"crypto/sha256"
	"fmt"
	"slices"
	"strings"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	"github.com/fluxcd/pkg/apis/meta"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/trueup-gitops/trueup/internal/chart"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Spec is a HelmRelease, whole.
type Spec struct{ helmv2.HelmRelease }

// ParseSpec reads a HelmRelease.
func ParseSpec(u *unstructured.Unstructured) (*Spec, error) {
	spec := &Spec{}
	if runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, &spec.HelmRelease) != nil { // The message may quote a value.
		return nil, fmt.Errorf("cannot read HelmRelease %s/%s", u.GetNamespace(), u.GetName())
	}
	return spec, nil
}

// ReleaseName is shortened as helm-controller does it.
func (s *Spec) ReleaseName() string {
	const longest = 53
	name := s.GetReleaseName()
	if len(name) <= longest {
		return name
	}
	suffix := fmt.Sprintf("-%.6x", sha256.Sum256([]byte(name)))
	return name[:longest-len(suffix)] + suffix
}

// Corrects reports whether helm-controller corrects drift.
func (s *Spec) Corrects() bool {
	return s.GetDriftDetection().GetMode() == helmv2.DriftDetectionEnabled
}

// Ignores returns the paths that helm-controller's drift correction leaves alone.
func (s *Spec) Ignores() (ignores gotk.Ignores) {
	for _, rule := range s.GetDriftDetection().Ignore {
		_ = ignores.Add(rule.Paths, rule.Target) // A rule that cannot be read ignores nothing.
	}
	return ignores
}

// HasGivenUp reports whether helm-controller has stopped trying to deploy this spec with this version of its chart.
func (s *Spec) HasGivenUp(chartVersion string) bool {
	stalled := apimeta.IsStatusConditionTrue(s.Status.Conditions, meta.StalledCondition)
	return stalled && s.Status.LastAttemptedGeneration == s.Generation && s.Status.LastAttemptedRevision == chartVersion
}

// Proposed is what helm-controller would apply.
type Proposed struct {
	Action
	Manifests []*object.Manifest
	// Hooks are those that would run.
	Hooks []*object.Manifest
	// Public has the values that no secret has made, for the sensitive objects of which that is known.
	Public   map[object.ID]map[string]any
	Warnings []string
}

// Propose renders the release for an installation or an upgrade.
func (s *Spec) Propose(ctx context.Context, client *cluster.Client, c *chart.Chart, values chart.Values, action Action) (Proposed, error) {
	rendered, err := c.Render(ctx, client, action.release, values, nil)
	if err != nil {
		return Proposed{}, err
	}
	proposed := Proposed{Action: action, Public: map[object.ID]map[string]any{}}
	objects, err := s.postRenderBy(action.postRenders, list.Where(rendered.Objects, func(o chart.Object) bool { return !o.InCRDs }), values.Secrets)
	if err != nil {
		return Proposed{}, err
	}
	for _, o := range objects {
		proposed.Public[action.release.Locate(object.IDOf(o.Unstructured))] = o.Public
	}
	name, namespace := action.release.Name, action.release.Namespace
	if proposed.Hooks, err = asSent(list.Where(objects, action.runs), name, namespace); err != nil {
		return Proposed{}, err
	}
	if proposed.Manifests, err = asSent(slices.DeleteFunc(objects, isHook), name, namespace); err != nil {
		return Proposed{}, err
	}
	return proposed, s.addDefinitions(&proposed, list.Where(rendered.Objects, func(o chart.Object) bool { return o.InCRDs }))
}

// addDefinitions adds what is in crds/. helm-controller creates by an apply, if it can, and so updates what exists.
func (s *Spec) addDefinitions(proposed *Proposed, definitions []chart.Object) error {
	for _, o := range definitions {
		if id := object.IDOf(o.Unstructured); id.GroupKind() != object.CRD {
			proposed.Warnings = append(proposed.Warnings, fmt.Sprintf("%s is in crds/ and is no CRD, so Flux leaves it out", id))
			continue
		}
		s.addOrigin(o.Unstructured)
		manifest, err := object.NewManifest(o.Unstructured, o.File, object.Public)
		if err != nil {
			return err
		}
		manifest.InChartCRDs = true
		manifest.CreateOnly = proposed.crds == helmv2.Create && !proposed.ServerSide
		proposed.Manifests = append(proposed.Manifests, manifest)
	}
	return nil
}

// isHook goes by Helm's annotation alone, as Helm knows none of Argo CD's.
func isHook(o chart.Object) bool {
	_, annotated := o.GetAnnotations()[object.HelmHookKey]
	return annotated
}

func hasEvent(o chart.Object, events ...string) bool {
	for event := range strings.SplitSeq(o.GetAnnotations()[object.HelmHookKey], ",") {
		if slices.Contains(events, strings.ToLower(strings.TrimSpace(event))) {
			return true
		}
	}
	return false
}
