package reconcile

import (
	"context"

	"go.uber.org/zap"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/proposal"
	"github.com/trueup-gitops/trueup/internal/report"
)

func (o Options) proposal(client *cluster.Client) proposal.Config {
	return proposal.Config{
		Cluster: client, Source: o.Source, Kustomizations: o.Flux.Kustomizations,
		OverrideManagers: o.OverrideManagers, DefaultServiceAccount: o.Flux.DefaultServiceAccount, Keys: o.fluxKeys(),
		MaxSize: o.Flux.MaxArtifactSize, ScratchDir: o.ScratchDir, Concurrency: o.Concurrency,
	}
}

// preview previews a pull request against Flux. It needs none of the engine, as it decides and remembers nothing.
func (r *Reconciler) preview(ctx context.Context) []report.Report {
	o := r.options
	sets, err := proposal.Foresee(ctx, o.proposal(r.cluster))
	if err != nil {
		return []report.Report{r.failure(o.Flux.Kustomizations[0], err)}
	}
	reports := proposal.Reports(sets)
	for i := range reports {
		if o.Strict {
			reports[i].FailIfUnverified()
		}
		reports[i].LogProblems(o.Logger.With(zap.String("set", reports[i].Name)), nil)
	}
	return reports
}
