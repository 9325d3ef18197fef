package chart

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"helm.sh/helm/v4/pkg/chart/common"

	"github.com/trueup-gitops/trueup/internal/generated"
)

// checkUnavailableAPIs fails if the chart asks whether the cluster has an API that is down. The answer would be no, and
// the objects under that condition would be pruned.
func (r *rendering) checkUnavailableAPIs() error {
	if len(r.Cluster.Unavailable) == 0 {
		return nil
	}
	_, _, err := generated.Draw(r.templates(variant{strict: true}))
	r.cluster.failed = false // The real run meets any other fault again.
	for _, group := range r.Cluster.Unavailable {
		if down := errGroupDown(group); err != nil && strings.Contains(err.Error(), down.Error()) { // Helm keeps only the text of an error.
			return down
		}
	}
	return nil
}

var errUnavailable = errors.New("is unavailable")

func errGroupDown(group string) error {
	return fmt.Errorf("the API group %s %w; see kubectl get apiservices", group, errUnavailable)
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
		return false, errGroupDown(group)
	}
	return false, nil
}
