package pass

import (
	"bytes"
	"context"
	"errors"
	"slices"
	"strings"

	"github.com/trueup-gitops/trueup/internal/apierror"
	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/rollout"
)

// search finds, for an object that the server refuses, what in the revision may end that refusal.
type search struct {
	*pass
	// coming has the objects that are yet to change.
	coming []*item
	// policies has the specs of the admission policies and bindings that were read, as JSON.
	policies map[object.ID][]byte
}

func (s *search) prerequisiteOf(ctx context.Context, it *item) (_ prerequisite, found bool) {
	if it.Err() == nil { // Its plan drops fields that the new CRD may have.
		return writingOf(s.changingDefinition(it)), true
	}
	if needed := s.impliedBy(ctx, it); needed != nil {
		return writingOf(needed), true
	}
	if hook := s.hookThatMayDelete(it); hook != nil {
		return prerequisite{name: "the hook " + hook.id.String(), refusal: it.Err()}, true
	}
	switch settings := s.set.Settings; {
	case !it.IsDeployment() || !it.IsRefusedByCluster() || it.IsPaused():
	case s.after != "":
		return prerequisite{name: s.after, refusal: it.Err()}, true
	case s.board.Progress().Status == rollout.Validating && s.board.IsLater(it.id):
		return prerequisite{name: "an earlier wave", refusal: it.Err()}, true
	case settings.Partial && (len(s.coming) > 0 || !settings.DryRun):
		return restOfRevision(it), true
	}
	return prerequisite{}, false
}

// hookThatMayDelete returns a hook that is yet to run, if the object's only fault is that a field of it cannot change.
// Charts have hooks that delete such an object, and Helm looks at it only after them.
func (s *search) hookThatMayDelete(it *item) *item {
	if s.board.Progress().Status != rollout.Validating || it.isHook || !it.IsDeployment() || !errors.Is(it.Err(), apply.ErrImmutable) {
		return nil
	}
	for _, id := range s.revision.Order.HelmJobsBefore() {
		if hook := s.byID[id]; s.isPending(hook) {
			return hook
		}
	}
	return nil
}

func restOfRevision(it *item) prerequisite {
	return prerequisite{name: "the rest of the revision", refusal: it.Err(), last: true}
}

// impliedBy returns the object that an item's refusal names or implies, if that is written no later than the item.
func (s *search) impliedBy(ctx context.Context, it *item) *item {
	cause := apierror.Of(it.Err())
	inTime := func(other *item) bool {
		return other != it && s.isPending(other) && s.revision.Order.Compare(other.id, it.id) <= 0
	}
	// A webhook that is down must not block the revision that repairs it.
	if cause.Kind == apierror.WebhookDown && cause.Check == apierror.Webhook && it.IsDeployment() {
		if configuration := s.configurationOf(cause.CheckName); configuration != nil && inTime(configuration) {
			return configuration
		}
		return nil
	}
	if cause.Kind == apierror.Denied || (it.IsUnreadable() && cause.Check != apierror.Conversion) {
		return nil
	}
	for _, candidate := range s.coming {
		id := candidate.id
		defines := candidate == s.definitionOf(it) && s.snap.Defines(it.Manifest())
		earlier := object.StageOf(id.GroupKind()) < object.StageOf(it.id.GroupKind())
		if (defines || (earlier && apierror.Blames(it.Err(), it.id.Name, id.Kind, id.Name))) && inTime(candidate) {
			return candidate
		}
	}
	// Skip candidates that have a prerequisite of their own, to avoid a cycle.
	inputs := list.Where(s.inputsOf(ctx, it, cause), func(input *item) bool { return !input.IsEstimate() && inTime(input) })
	if len(inputs) == 0 {
		return nil
	}
	for _, input := range inputs {
		input.stage = min(input.stage, object.StagePolicies)
	}
	return slices.MaxFunc(inputs, func(a, b *item) int { return int(a.stage - b.stage) })
}

// inputsOf returns the objects that the revision changes, and that the refusing check reads.
func (s *search) inputsOf(ctx context.Context, it *item, cause apierror.Cause) []*item {
	namespace := it.Manifest().Namespace
	ofKind := func(kind string) []*item {
		return list.Where(s.coming, func(other *item) bool {
			return other.id.Kind == kind && (other.id.Namespace == "" || other.id.Namespace == namespace)
		})
	}
	named := func(kind, name string) []*item {
		return list.Where(ofKind(kind), func(other *item) bool { return other.id.Name == name })
	}
	relabelled := func(matters func(label string) bool) []*item {
		return list.Where(named(object.Namespace.Kind, namespace), func(home *item) bool { return home.ChangesLabel(matters) })
	}
	switch cause.Check {
	case apierror.PodSecurity:
		return relabelled(func(label string) bool { return strings.HasPrefix(label, "pod-security.kubernetes.io/enforce") })
	case apierror.Quota:
		return named("ResourceQuota", cause.CheckName)
	case apierror.LimitRange:
		return ofKind("LimitRange")
	case apierror.Expansion:
		return list.Where(ofKind(object.StorageClass.Kind), func(class *item) bool { return it.Manifest().Mentions(class.id.Name) })
	case apierror.Webhook:
		configuration := s.configurationOf(cause.CheckName)
		if configuration == nil {
			return nil
		}
		changed := list.Where(s.coming, func(other *item) bool { return other == configuration })
		return slices.Concat(changed, relabelled(configuration.Manifest().Mentions))
	case apierror.Policy:
		const policyKind, bindingKind = "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"
		specs := slices.Concat(s.specOf(ctx, policyKind, cause.CheckName), s.specOf(ctx, bindingKind, cause.Binding))
		mentions := func(word string) bool { return bytes.Contains(specs, []byte(word)) }
		parameters := list.Where(s.coming, func(other *item) bool {
			return mentions(`"kind":"`+other.id.Kind+`"`) && (mentions(`"name":"`+other.id.Name+`"`) || mentions(`"selector":`))
		})
		return slices.Concat(named(policyKind, cause.CheckName), named(bindingKind, cause.Binding), parameters, relabelled(mentions))
	}
	return nil
}

// specOf returns the spec of a policy or binding as it is in force, or nothing if it cannot be read.
func (s *search) specOf(ctx context.Context, kind, name string) []byte {
	id := object.ID{Group: object.AdmissionGroup, Kind: kind, Name: name}
	if _, asked := s.policies[id]; !asked {
		s.policies[id] = nil
		if u, _, _ := s.set.Cluster.Find(ctx, id); u != nil {
			s.policies[id] = object.JSON(u.Object["spec"])
		}
	}
	return s.policies[id]
}

// configurationOf returns the item that configures the webhook of this name, if the source has it.
func (s *search) configurationOf(webhook string) *item {
	isNamed := func(entry any) bool {
		name, _ := field.Get(entry, field.Named("name"))
		return name == webhook
	}
	for _, it := range list.Where(s.items, func(it *item) bool { return it.id.Group == object.AdmissionGroup }) {
		if webhooks, _ := it.Manifest().Object().Object["webhooks"].([]any); slices.ContainsFunc(webhooks, isNamed) {
			return it
		}
	}
	return nil
}
