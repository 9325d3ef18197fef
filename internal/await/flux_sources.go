package await

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/helm"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
)

// This file tells from Flux's sources whether what uses them has had the chance to take the goal up.

// isFed reports whether the goal is to come from a source. What has another source only needs to be ready.
func (w *fluxWatch) isFed(ctx context.Context, source object.ID) (bool, error) {
	if isFed, known := w.fed[source]; known {
		return isFed, nil
	}
	u, _, err := w.client.Find(ctx, source)
	if err != nil {
		return false, fmt.Errorf("cannot tell whether %s has this repository: %w", source, err)
	} else if u == nil {
		return false, nil
	}
	offered := []string{object.StringAt(u, "status", "artifact", "revision"), object.StringAt(u, "status", "artifact", "metadata", originKey)}
	w.fed[source] = w.goal.isIn(offered...) || slices.ContainsFunc(w.roots, func(root *unstructured.Unstructured) bool { return followsTheSame(root, u) })
	return w.fed[source], nil
}

// followsTheSame reports whether two sources have one repository and one branch or tag.
func followsTheSame(a, b *unstructured.Unstructured) bool {
	address := func(u *unstructured.Unstructured) string { return redact.GitURL(object.StringAt(u, "spec", "url")) }
	ref := func(u *unstructured.Unstructured) string {
		return cmp.Or(strings.TrimPrefix(object.StringAt(u, "spec", "ref", "name"), "refs/heads/"), object.StringAt(u, "spec", "ref", "commit"),
			object.StringAt(u, "spec", "ref", "semver"), object.StringAt(u, "spec", "ref", "tag"), object.StringAt(u, "spec", "ref", "branch"))
	}
	return address(a) != "" && inventory.SameRepository(address(a), address(b)) && ref(a) == ref(b)
}

// isOffered is for an artifact, whose own revision is a digest. It reports whether that is the one made from the goal.
func (w *fluxWatch) isOffered(ctx context.Context, source object.ID, revision string) bool {
	u, _, _ := w.client.Find(ctx, source) // Without it a failure only shows later.
	return u != nil && object.StringAt(u, "status", "artifact", "revision") == revision &&
		w.goal.isIn(object.StringAt(u, "status", "artifact", "metadata", originKey))
}

// originKey names the commit that an artifact was made from.
const originKey = "org.opencontainers.image.revision"

// whyChartLacks says why the release has yet to get the chart as the goal has it, or is "".
func (w *fluxWatch) whyChartLacks(ctx context.Context, release *helm.Spec) (string, error) {
	namespace, name, _ := strings.Cut(release.Status.HelmChart, "/")
	if name == "" {
		return "its chart has yet to be built", nil
	}
	chart, _, err := w.client.Find(ctx, object.ID{Group: gotk.SourceGroup, Kind: "HelmChart", Namespace: namespace, Name: name})
	switch {
	case err != nil:
		return "", fmt.Errorf("cannot read the HelmChart %s: %w", release.Status.HelmChart, err)
	case chart == nil || !w.goal.isIn(object.StringAt(chart, "status", "observedSourceArtifactRevision")):
		return "its chart has yet to be built from that commit", nil
	case object.StringAt(chart, "status", "artifact", "revision") != release.Status.LastAttemptedRevision:
		return "Flux has yet to release its new chart", nil
	}
	return "", nil
}

// whyBehind is for another source than the goal's, whose tag the goal may have changed. What uses it keeps its generation, and its
// old conditions, until it has tried the new artifact. The result is "" if it has, or the source cannot be read.
func (w *fluxWatch) whyBehind(ctx context.Context, source object.ID, hasTried func(revision string) bool) string {
	u, _, _ := w.client.Find(ctx, source)
	if u == nil {
		return ""
	}
	if observed, _, _ := unstructured.NestedInt64(u.Object, "status", "observedGeneration"); observed != u.GetGeneration() {
		return "Flux has yet to fetch " + source.String() + " with its latest spec"
	}
	if !hasTried(object.StringAt(u, "status", "artifact", "revision")) {
		return "Flux has not yet reconciled the latest artifact of " + source.String()
	}
	return ""
}
