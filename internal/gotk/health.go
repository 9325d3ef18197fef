package gotk

import (
	"github.com/fluxcd/pkg/apis/kustomize"

	"github.com/trueup-gitops/trueup/internal/health"
)

// HealthSpecs returns the rules in healthCheckExprs.
func HealthSpecs(checks []kustomize.CustomHealthCheck) (specs []health.Spec) {
	for _, c := range checks {
		specs = append(specs, health.Spec{APIVersion: c.APIVersion, Kind: c.Kind, InProgress: c.InProgress, Failed: c.Failed, Current: c.Current})
	}
	return specs
}
