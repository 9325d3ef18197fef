package chart

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/chart/common"
)

// checkUnavailableAPIs fails if the chart asks whether the cluster has an API that is down. The answer would be no, and
// the objects under that condition would be pruned.
func (r *rendering) checkUnavailableAPIs(ctx context.Context) error {
	_, groups := r.cluster.client.Stored()
	if len(groups) == 0 {
		return nil
	}
	_, err := r.run(ctx, variant{probe: true, unavailable: groups})
	r.cluster.fault = nil // The real run meets any other fault again.
	if err == nil {
		return nil
	}
	for _, group := range groups {
		if down := errUnavailable(group); strings.Contains(err.Error(), down.Error()) { // Helm keeps only the text of an error.
			return fmt.Errorf("what the chart %s asks about the cluster %w: %w", r.chart.Name, ErrFetch, down)
		}
	}
	return nil
}

func errUnavailable(group string) error {
	return fmt.Errorf("the API group %s is unavailable; see kubectl get apiservices", group)
}

// strictCapabilities is .Capabilities with an APIVersions.Has that can fail.
type strictCapabilities struct {
	*common.Capabilities
	APIVersions strictVersions
}

// strictVersions must be a list, as templates range over it. So it holds the unavailable groups as items too, behind
// unavailableMark, and is fit only for a run whose output is not used.
type strictVersions []string

const unavailableMark = "unavailable:"

func withUnavailable(capabilities *common.Capabilities, groups []string) strictCapabilities {
	versions := strictVersions(slices.Clone(capabilities.APIVersions))
	for _, group := range groups {
		versions = append(versions, unavailableMark+group)
	}
	return strictCapabilities{Capabilities: capabilities, APIVersions: versions}
}

// Has takes a group and version, with or without a kind.
func (v strictVersions) Has(apiVersion string) (bool, error) {
	if slices.Contains(v, apiVersion) {
		return true, nil
	}
	if group, _, _ := strings.Cut(apiVersion, "/"); slices.Contains(v, unavailableMark+group) {
		return false, errUnavailable(group)
	}
	return false, nil
}
