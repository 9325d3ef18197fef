package keep

import (
	"errors"
	"fmt"
	"slices"

	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/flux"
	"github.com/trueup-gitops/trueup/internal/helm"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/owner"
	"github.com/trueup-gitops/trueup/internal/proposal"
	"github.com/trueup-gitops/trueup/internal/secrecy"
)

// OfSource returns a set that trueup deploys. inCheckout is set if it is rendered from the checkout.
func OfSource(name string, source *desired.Source, offer owner.Offer, inCheckout bool) *Set {
	set := &Set{Name: name, Fault: offer.Fault}
	_, origin := source.Fetched()
	if set.IsChart = origin.Chart != ""; inCheckout && !set.IsChart {
		set.Path = source.Render.Start()
	}
	if set.Fault == nil && source.Inventory.Head() == nil {
		set.Fault = fmt.Errorf("it is not deployed in the namespace %s; give the --name and --namespace that deploy it", source.Namespace)
	}
	if set.Fault != nil || offer.Snapshot == nil {
		return set
	}
	set.Secrets = offer.Snapshot.Secrets()
	for _, m := range offer.Snapshot.Manifests {
		record, _ := source.Inventory.Get(m.ID)
		set.Objects = append(set.Objects, &Object{Manifest: m, Manager: source.Planner.Rules.Self, IsDeployed: record.Manifest == m.Digest})
	}
	return set
}

// OfFlux returns a Kustomization or a HelmRelease.
func OfFlux(foreseen *proposal.Set) *Set {
	set := &Set{Name: foreseen.Name, Path: foreseen.Path, Carrier: foreseen.ID(), Fault: foreseen.Fault}
	set.Secrets = secrecy.Long(slices.Concat(foreseen.Secrets, foreseen.SecretValues))
	set.IsChart = set.Carrier.GroupKind() == object.HelmRelease
	for _, o := range list.Where(foreseen.Objects, func(o *proposal.Object) bool { return o.Manifest != nil }) {
		manager := flux.Manager
		if set.IsChart {
			manager = helm.Manager
		}
		set.Objects = append(set.Objects, &Object{Manifest: o.Manifest, Manager: manager, IsDeployed: o.Unchanged || foreseen.IsDeployed, Public: o.Will})
		if o.ID.GroupKind() == object.Secret && !o.Manifest.IsOpaque() {
			set.Secrets = append(set.Secrets, secrecy.Long(secrecy.HeldBy(o.Manifest.Object()))...)
		}
	}
	switch {
	case set.Fault != nil || len(set.Objects) > 0:
	case foreseen.Unverified != "":
		set.Fault = errors.New(foreseen.Unverified)
	case !set.IsChart && set.Path == "":
		set.Fault = errors.New("it is built from another source than this checkout")
	}
	return set
}
