package pass

import (
	"cmp"
	"slices"

	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/owner"
)

// ownersRules are Flux's healthCheckExprs, as they were last compiled.
type ownersRules struct {
	specs []health.Spec
	rules health.Rules
	fault error
}

// assignRules gives the pass's objects their health rules, before any of them is read.
func (p *pass) assignRules() {
	s := p.set
	if checker, checks := s.Owner.(owner.HealthChecker); checks {
		if specs := checker.HealthChecks(); !slices.Equal(specs, p.ownersRules.specs) {
			p.ownersRules.specs = specs
			p.ownersRules.rules, p.ownersRules.fault = health.Compile(specs)
		}
	}
	if fault := p.ownersRules.fault; fault != nil {
		p.report.Warnings = append(p.report.Warnings, "spec.healthCheckExprs is not followed: "+fault.Error())
	}
	usersRules := s.Engine.HealthRules.Value()
	p.rules = map[object.ID]*health.Rule{}
	for id := range p.byID {
		if rule := cmp.Or(p.ownersRules.rules.For(id.GroupKind()), usersRules.For(id.GroupKind())); rule != nil {
			p.rules[id] = rule
		}
	}
	changed := s.Engine.Judge.Assign(p.claimant, p.rules)
	if s.Daemon != nil {
		s.Daemon.Watcher().Rejudge(changed)
	}
}
