package reconcile

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"

	"k8s.io/client-go/kubernetes/scheme"

	"github.com/trueup-gitops/trueup/internal/apierror"
	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/rollout"
)

// isRefusedByCluster reports whether the step's error is about the cluster's state, and no fault of the manifest.
func (st *step) isRefusedByCluster() bool {
	if errors.Is(st.err, cluster.ErrUnknownKind) { // No operator adds a kind to a built-in group.
		return !scheme.Scheme.IsGroupRegistered(st.manifest.Group)
	}
	return errors.Is(st.err, cluster.ErrUnavailable) || apierror.Of(st.err).Circumstantial
}

// cures finds, for an object that the server refuses, what in the revision may end that.
type cures struct {
	pass *pass
	// coming has the objects that are yet to change.
	coming []*step
	// texts has the policies and bindings that were read, as JSON.
	texts map[object.ID][]byte
}

func (p *pass) newCures() *cures {
	coming := where(p.steps, func(st *step) bool { return st.pending() && st.changes() && (st.awaits == nil || !st.awaits.last) })
	return &cures{pass: p, coming: coming, texts: map[object.ID][]byte{}}
}

// prerequisiteOf returns nil if the refusal stands.
func (c *cures) prerequisiteOf(ctx context.Context, st *step) *prerequisite {
	p := c.pass
	if st.err == nil {
		return writingOf(p.changingDefinition(st))
	}
	if cure := c.visibleFor(ctx, st); cure != nil {
		return writingOf(cure)
	}
	switch {
	case !st.deployment || !st.isRefusedByCluster() || st.isPaused():
		return nil
	case p.progress.State == rollout.Validating && p.isLater(st):
		return &prerequisite{name: "an earlier wave", refusal: st.err}
	case p.set.settings.Partial && (len(c.coming) > 0 || !p.set.settings.DryRun):
		return &prerequisite{name: "the rest of the revision", refusal: st.err, last: true}
	}
	return nil
}

// isLater reports whether the object is in a later wave than one that is yet to have its effect.
func (p *pass) isLater(st *step) bool {
	return p.order.HasPredecessor(st.key, func(id object.ID) bool {
		earlier := p.byID[id]
		return earlier != nil && (p.resumes || earlier.hasWork() || earlier.started || (earlier.seen != nil && earlier.seen.Health.IsUnready()))
	})
}

// visibleFor returns the object that the refusal names or implies, and has it written in time.
func (c *cures) visibleFor(ctx context.Context, st *step) *step {
	p, cause := c.pass, apierror.Of(st.err)
	inTime := func(cure *step) bool { return cure != st && cure.pending() && p.order.Compare(cure.key, st.key) <= 0 }
	// A webhook that is down must not block the revision that repairs it.
	if cause.Kind == apierror.WebhookDown && cause.Check == apierror.Webhook && st.deployment {
		if configuration := p.configurationOf(cause.CheckName); configuration != nil && inTime(configuration) {
			return configuration
		}
		return nil
	}
	unreadable := st.screening.Reach == decide.Untouchable && st.ref.Name != "" && cause.Check != apierror.Conversion
	if cause.Kind == apierror.Denied || unreadable {
		return nil
	}
	for _, candidate := range c.coming {
		id := candidate.manifest.ID
		defines := candidate == p.definitionOf(st) && p.snap.Defines(st.manifest)
		needed := object.StageOf(id.GroupKind()) < object.StageOf(st.manifest.GroupKind()) && apierror.Blames(st.err, st.manifest.Name, id.Kind, id.Name)
		if (defines || needed) && inTime(candidate) {
			return candidate
		}
	}
	// What waits for something itself could wait for this very object.
	gates := where(c.changingGates(ctx, st, cause), func(gate *step) bool { return gate.awaits == nil && inTime(gate) })
	for _, gate := range gates {
		gate.stage = min(gate.stage, object.StagePolicies)
	}
	if len(gates) == 0 {
		return nil
	}
	return slices.MaxFunc(gates, func(a, b *step) int { return int(a.stage - b.stage) })
}

// changingGates returns the objects that the revision changes, and that the refusing check goes by.
func (c *cures) changingGates(ctx context.Context, st *step, cause apierror.Cause) []*step {
	ofKind := func(kinds ...string) []*step {
		return where(c.coming, func(gate *step) bool {
			return slices.Contains(kinds, gate.manifest.Kind) && (gate.manifest.Namespace == "" || gate.manifest.Namespace == st.manifest.Namespace)
		})
	}
	named := func(steps []*step, name string) []*step {
		return where(steps, func(gate *step) bool { return gate.manifest.Name == name })
	}
	relabelled := func(matters func(label string) bool) []*step {
		return where(named(ofKind(object.Namespace.Kind), st.manifest.Namespace), func(home *step) bool { return home.changesLabel(matters) })
	}
	switch cause.Check {
	case apierror.PodSecurity:
		return relabelled(func(label string) bool { return strings.HasPrefix(label, "pod-security.kubernetes.io/enforce") })
	case apierror.Quota:
		return named(ofKind("ResourceQuota"), cause.CheckName)
	case apierror.LimitRange:
		return ofKind("LimitRange")
	case apierror.Expansion:
		return where(ofKind(object.StorageClass.Kind), func(class *step) bool { return st.manifest.Mentions(class.manifest.Name) })
	case apierror.Webhook:
		configuration := c.pass.configurationOf(cause.CheckName)
		if configuration == nil {
			return nil
		}
		return slices.Concat(where(c.coming, func(gate *step) bool { return gate == configuration }), relabelled(configuration.manifest.Mentions))
	case apierror.Policy:
		const policyKind, bindingKind = "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"
		text := slices.Concat(c.textOf(ctx, policyKind, cause.CheckName), c.textOf(ctx, bindingKind, cause.Binding))
		mentions := func(word string) bool { return bytes.Contains(text, []byte(word)) }
		parameters := where(c.coming, func(gate *step) bool {
			return mentions(`"kind":"`+gate.manifest.Kind+`"`) && (mentions(`"name":"`+gate.manifest.Name+`"`) || mentions(`"selector":`))
		})
		return slices.Concat(named(ofKind(policyKind), cause.CheckName), named(ofKind(bindingKind), cause.Binding), parameters, relabelled(mentions))
	}
	return nil
}

func (st *step) changesLabel(matters func(label string) bool) bool {
	return slices.ContainsFunc(st.plan.Changes, func(change apply.Change) bool {
		path := change.Path
		return len(path) == 3 && field.HasPrefix(path, field.Named("metadata", "labels")) && matters(*path[2].FieldName)
	})
}

// textOf returns the spec of a policy or binding as it is in force, or nothing if it cannot be read.
func (c *cures) textOf(ctx context.Context, kind, name string) []byte {
	id := object.ID{Group: object.AdmissionGroup, Kind: kind, Name: name}
	if _, asked := c.texts[id]; !asked {
		c.texts[id] = nil
		if u, _, _ := c.pass.set.engine.cluster.Find(ctx, id); u != nil {
			c.texts[id] = object.JSON(u.Object["spec"])
		}
	}
	return c.texts[id]
}

func (p *pass) configurationOf(webhook string) *step {
	for _, st := range p.steps {
		if st.manifest.Group != object.AdmissionGroup {
			continue
		}
		hooks, _ := st.manifest.Object().Object["webhooks"].([]any)
		if slices.ContainsFunc(hooks, func(hook any) bool { name, _ := field.Get(hook, field.Named("name")); return name == webhook }) {
			return st
		}
	}
	return nil
}
