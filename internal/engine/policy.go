package engine

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/pace"
	"github.com/trueup-gitops/trueup/internal/reload"
)

// Policy is the chain of all drift policies, with the rules file as it last was valid.
type Policy struct {
	chain drift.Policy
	// mayDelay is set if there is a policy that can answer with a delay.
	mayDelay bool

	Rules *reload.File[*drift.Rules]
}

// NewPolicy reads the rules in file, which may be "". custom may be nil.
func NewPolicy(file string, custom drift.Policy) (*Policy, error) {
	p := &Policy{mayDelay: file != "" || custom != nil}
	p.Rules = reload.DriftRules(file)
	policies := []drift.Policy{
		drift.PolicyFunc(byAnnotation),
		drift.PolicyFunc(func(ctx context.Context, d drift.Drift) (drift.Decision, error) {
			return p.currentRules().Decide(ctx, d)
		}),
	}
	if custom != nil {
		policies = append(policies, aside(custom))
	}
	p.chain = drift.Chain(policies...)
	_, err := p.Rules.Load()
	return p, err
}

// aside has a correction give its slot up while it waits for a policy, so that a hung decider holds up no other.
func aside(policy drift.Policy) drift.Policy {
	return drift.PolicyFunc(func(ctx context.Context, d drift.Drift) (decision drift.Decision, err error) {
		pace.Aside(ctx, func() { decision, err = policy.Decide(ctx, d) })
		return decision, err
	})
}

func byAnnotation(_ context.Context, d drift.Drift) (drift.Decision, error) {
	value := object.Meta{Labels: d.Labels, Annotations: d.Annotations}.Value(object.DriftKey)
	return drift.Decision{Action: drift.Action(strings.ToLower(value)), Reason: "the manifest's " + object.DriftKey}, nil
}

// decide asks the chain. Without an answer, drift that comes with advice is only reported.
func (p *Policy) decide(ctx context.Context, d drift.Drift, advice string, otherwise drift.Action) (drift.Decision, error) {
	fallback := drift.Fixed(otherwise)
	if advice != "" {
		fallback = drift.PolicyFunc(func(context.Context, drift.Drift) (drift.Decision, error) {
			return drift.Decision{Action: drift.Report, Reason: advice}, nil
		})
	}
	decision, err := drift.Chain(p.chain, fallback).Decide(ctx, d)
	if err == nil && decision.Action != drift.Correct && decision.Action != drift.Report {
		err = fmt.Errorf("the drift policy answered %q, which is neither correct nor report", decision.Action)
	}
	return decision, err
}

// currentRules returns empty rules if there is no file.
func (p *Policy) currentRules() *drift.Rules { return cmp.Or(p.Rules.Value(), noRules) }

var noRules = &drift.Rules{}
