package helm

import (
	"cmp"
	"slices"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"

	"github.com/trueup-gitops/trueup/internal/chart"
	"github.com/trueup-gitops/trueup/internal/gotk"
)

// Action is an installation or an upgrade, with the settings that helm-controller makes it with.
type Action struct {
	Installs, ServerSide bool
	// Replaces is set if a client-side upgrade puts whole objects in place.
	Replaces bool
	// TakesOwnership is set if it may take an object that is not the release's.
	TakesOwnership, CreatesNamespace bool
	OnFailure                        Remedy

	release     chart.Release
	crds        helmv2.CRDsPolicy
	postRenders helmv2.PostRenderStrategy
	// events are those of the hooks that run, and test says which of the tests do.
	events []string
	test   helmv2.Test
}

// Remedy is what helm-controller does once an action has failed.
type Remedy int

// The remedies. CleanUp deletes the objects that the upgrade has created.
const (
	LeaveFailed Remedy = iota
	CleanUp
	RollBack
	Uninstall
)

// Action returns the upgrade of current, or the installation if that is nil.
func (s *Spec) Action(current *Current, controller gotk.Controller) Action {
	asHelm3 := controller.Gate("UseHelm3Defaults", controller.IsBefore(5))
	action := s.installation(asHelm3)
	if current != nil {
		action = s.upgrade(current)
	}
	action.release.Name = s.ReleaseName()
	action.release.Namespace = s.GetReleaseNamespace()
	action.release.SkipCRDs = action.crds == helmv2.Skip
	action.test = s.GetTest()
	action.postRenders = s.GetPostRenderStrategy()
	if action.postRenders == "" && asHelm3 {
		action.postRenders = helmv2.PostRenderStrategyNoHooks
	}
	retries := controller.Gate("DefaultToRetryOnFailure", false)
	retry, remediation := s.GetInstall().GetRetry(retries), s.GetInstall().GetRemediation()
	if current != nil {
		retry, remediation = s.GetUpgrade().GetRetry(retries), s.GetUpgrade().GetRemediation()
	}
	uninstalls := remediation.GetStrategy() == helmv2.UninstallRemediationStrategy
	// Of the remedies between two attempts only an uninstall after an upgrade lasts, as an installation follows it.
	uninstallsMidway := uninstalls && current != nil && remediation.GetRetries() != 0
	switch {
	case retry != nil || (!remediation.MustRemediateLastFailure() && !uninstallsMidway):
	case uninstalls:
		action.OnFailure = Uninstall
	default:
		action.OnFailure = RollBack
	}
	return action
}

func (s *Spec) installation(asHelm3 bool) Action {
	install := s.GetInstall()
	action := Action{
		Installs: true, ServerSide: !asHelm3, TakesOwnership: !install.DisableTakeOwnership,
		CreatesNamespace: install.CreateNamespace && s.Spec.TargetNamespace != "",
		release:          chart.Release{Number: 1, SkipSchema: install.DisableSchemaValidation}, crds: cmp.Or(install.CRDs, helmv2.Create),
	}
	if install.ServerSideApply != nil {
		action.ServerSide = *install.ServerSideApply
	}
	if !install.DisableHooks {
		action.events = []string{"pre-install", "post-install"}
	}
	return action
}

func (s *Spec) upgrade(current *Current) Action {
	upgrade := s.GetUpgrade()
	action := Action{
		ServerSide: current.serverSide, TakesOwnership: !upgrade.DisableTakeOwnership, crds: cmp.Or(upgrade.CRDs, helmv2.Create),
		release: chart.Release{Number: current.newest.number + 1, Upgrade: true, SkipSchema: upgrade.DisableSchemaValidation},
	}
	if mode := upgrade.ServerSideApply; mode == helmv2.ServerSideApplyEnabled || mode == helmv2.ServerSideApplyDisabled {
		action.ServerSide = mode == helmv2.ServerSideApplyEnabled
	}
	action.Replaces = upgrade.Force && !action.ServerSide
	if upgrade.CleanupOnFail {
		action.OnFailure = CleanUp
	}
	if !upgrade.DisableHooks {
		action.events = []string{"pre-upgrade", "post-upgrade"}
	}
	return action
}

// runs reports whether an object is a hook that the action runs, or a test that follows it.
func (a Action) runs(o chart.Object) bool {
	if !a.test.Enable || !hasEvent(o, "test", "test-success") {
		return hasEvent(o, a.events...)
	}
	filters := a.test.GetFilters()
	if at := slices.IndexFunc(filters, func(filter helmv2.Filter) bool { return filter.Name == o.GetName() }); at >= 0 {
		return !filters[at].Exclude
	}
	return !slices.ContainsFunc(filters, func(filter helmv2.Filter) bool { return !filter.Exclude })
}
