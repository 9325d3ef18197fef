package engine

import (
	"bytes"
	"context"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"go.uber.org/zap"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/pace"
)

// rulesPollInterval is how often the rules file is read. Polling also sees the link swap of a mounted ConfigMap.
const rulesPollInterval = 500 * time.Millisecond

// Policy is the chain of all drift policies, with the rules file as it last was valid.
type Policy struct {
	chain drift.Policy
	// fallback is the action if the chain has no answer.
	fallback drift.Action
	rules    atomic.Pointer[drift.Rules]
	// mayDelay is set if there is a policy that can answer with a delay.
	mayDelay bool

	file    string
	content []byte
	log     *zap.Logger
}

// NewPolicy reads the rules in file, which may be "". custom may be nil.
func NewPolicy(file string, custom drift.Policy, fallback drift.Action, log *zap.Logger) (*Policy, error) {
	p := &Policy{file: file, log: log, fallback: fallback, mayDelay: file != "" || custom != nil}
	p.rules.Store(&drift.Rules{})
	policies := []drift.Policy{
		drift.PolicyFunc(byAnnotation),
		drift.PolicyFunc(func(ctx context.Context, d drift.Drift) (drift.Decision, error) { return p.rules.Load().Decide(ctx, d) }),
	}
	if custom != nil {
		policies = append(policies, aside(custom))
	}
	p.chain = drift.Chain(policies...)
	if p.file == "" {
		return p, nil
	}
	_, err := p.reload()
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
func (p *Policy) decide(ctx context.Context, d drift.Drift, advice string) (drift.Decision, error) {
	fallback := drift.Fixed(p.fallback)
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

func (p *Policy) reload() (changed bool, err error) {
	content, err := os.ReadFile(p.file)
	if err != nil {
		return false, fmt.Errorf("--drift-rules: %w", err)
	}
	if p.content != nil && bytes.Equal(content, p.content) {
		return false, nil
	}
	rules, err := drift.ParseRules(p.file, content)
	if err != nil {
		return false, fmt.Errorf("--drift-rules %w", err)
	}
	p.content = content
	p.rules.Store(rules)
	return true, nil
}

// Follow reloads the rules until ctx ends.
func (p *Policy) Follow(ctx context.Context, onChange func()) {
	for complaint := ""; p.file != "" && cluster.Sleep(ctx, rulesPollInterval) == nil; {
		changed, err := p.reload()
		switch {
		case err == nil:
			complaint = ""
		case err.Error() != complaint:
			complaint = err.Error()
			p.log.Error("the drift rules cannot be reloaded; the old ones stay", zap.Error(err))
		}
		if changed {
			p.log.Info("drift rules reloaded")
			onChange()
		}
	}
}
