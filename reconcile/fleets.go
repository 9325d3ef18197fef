package reconcile

import (
	"context"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/chart"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/flux"
	"github.com/trueup-gitops/trueup/internal/helm"
	"github.com/trueup-gitops/trueup/internal/owner"
	"github.com/trueup-gitops/trueup/internal/ownership"
	"github.com/trueup-gitops/trueup/internal/render"
	"github.com/trueup-gitops/trueup/internal/standalone"
	"github.com/trueup-gitops/trueup/internal/tree"
	"github.com/trueup-gitops/trueup/sources"
)

// fleets returns the owners that the options name. It is the one place that knows them apart.
// A group is none of them, as a single run takes its sets in an order.
func (o Options) fleets(client *cluster.Client) []owner.Fleet {
	var fleets []owner.Fleet
	if o.Source != nil && o.Sets.File == "" {
		fleets = append(fleets, o.standalone(client))
	}
	if o.Flux.guardsKustomizations() {
		fleets = append(fleets, o.kustomizations(client))
	}
	releases := helm.Config{
		Cluster: client, OverrideManagers: o.OverrideManagers, DefaultServiceAccount: o.Flux.DefaultServiceAccount, Timeout: o.Timeout, Log: o.Logger,
	}
	if o.Flux.guardsHelmReleases() {
		fleets = append(fleets, helm.NewHelmReleases(releases, o.Flux.HelmReleases, o.Flux.HelmReleaseSelector))
	}
	if len(o.HelmReleases) > 0 {
		fleets = append(fleets, helm.NewReleases(releases, o.HelmReleases))
	}
	return fleets
}

func (o Options) standalone(client *cluster.Client) owner.Fleet {
	source := o.source(client)
	source.Origin = tree.OpenerOf(o.Source)
	_, source.HasHistory = o.Source.(sources.History)
	return standalone.New(o.Name, source, o.DryRun)
}

// source returns the source of one set, without its origin.
func (o Options) source(client *cluster.Client) *desired.Source {
	planner := &apply.Planner{
		Cluster: client, Rules: ownership.NewRules(o.FieldManager, o.OverrideManagers), Labels: standalone.Labels(o.Name, o.Namespace),
		ReportConflicts: o.ReportConflicts, Recreate: o.Recreate, DropUnknown: o.DropUnknownFields,
	}
	source := &desired.Source{
		Render:     render.Options{Path: o.Path, Vars: o.Vars, AllowRemoteBases: o.AllowRemoteBases},
		AgeKeyFile: o.AgeKeyFile, AgeKeys: o.AgeKeys, KeyServices: o.keyServices,
		AllowEmpty: o.AllowEmpty, SkipEncrypted: o.SkipEncrypted, CreateNamespace: o.CreateNamespace,
		ScratchDir: o.ScratchDir, Timeout: o.Timeout, Namespace: o.Namespace, Planner: planner,
		Chart: o.Chart.settings(), Dependencies: chart.Dependencies{Source: o.Chart.Dependency, ScratchDir: o.ScratchDir},
	}
	if o.Adopt {
		overridingHelm := *planner
		overridingHelm.Rules = planner.Rules.With("helm")
		source.Adoption = &desired.Adoption{Planner: &overridingHelm, FindRelease: func(ctx context.Context) (*desired.HelmRelease, error) {
			return helm.FindRelease(ctx, client, o.Namespace, o.Chart.ReleaseName)
		}}
	}
	return source
}

func (o Options) kustomizations(client *cluster.Client) owner.Fleet {
	return flux.NewFleet(flux.Config{
		Names: o.Flux.Kustomizations, Selector: o.Flux.Selector, OverrideManagers: o.OverrideManagers,
		Namespace: o.Namespace, Timeout: o.Timeout, Log: o.Logger,
		Cluster: client, DefaultServiceAccount: o.Flux.DefaultServiceAccount, AllowRemoteBases: o.AllowRemoteBases,
		Keys: o.fluxKeys(), MaxSize: o.Flux.MaxArtifactSize, ScratchDir: o.ScratchDir, GuardsHelm: o.Flux.guardsHelmReleases(),
	})
}

func (o Options) fluxKeys() flux.Keys {
	return flux.Keys{AgeFile: o.AgeKeyFile, Services: o.keyServices}
}
