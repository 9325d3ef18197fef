package flux

import (
	"errors"
	"testing"

	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"github.com/fluxcd/pkg/apis/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/owner"
)

// situation is all that the write rule reads.
type situation struct {
	k       *Kustomization
	render  *Render
	intent  owner.Intent
	offered string
}

func idle(t *testing.T) situation {
	t.Helper()
	manifest, err := object.NewManifest(&unstructured.Unstructured{Object: map[string]any{
		"apiVersion": "v1", "kind": "ConfigMap", "metadata": map[string]any{"namespace": "n", "name": "c"},
	}}, "", object.Public)
	if err != nil {
		t.Fatal(err)
	}
	k := &Kustomization{}
	k.Generation = 1
	k.Status = kustomizev1.KustomizationStatus{
		ObservedGeneration: 1, LastAppliedRevision: "r1", LastAttemptedRevision: "r1",
		Conditions: []metav1.Condition{{Type: meta.ReadyCondition, Status: metav1.ConditionTrue}},
		History:    meta.History{{Digest: "d1", LastReconciledStatus: meta.ReconciliationSucceededReason}},
		Inventory:  &kustomizev1.ResourceInventory{Entries: []kustomizev1.ResourceRef{{ID: inventoryID(manifest.ID), Version: "v1"}}},
	}
	return situation{k: k, render: &Render{Revision: "r1", stamp: k.stamp(false)}, intent: owner.Intent{Manifest: manifest}, offered: "r1"}
}

func (s *situation) conditions(ready metav1.ConditionStatus, reason, reconciling string) {
	s.k.Status.Conditions = []metav1.Condition{{Type: meta.ReadyCondition, Status: ready, Reason: reason}}
	if reconciling != "" {
		s.k.Status.Conditions = append(s.k.Status.Conditions, metav1.Condition{
			Type: meta.ReconcilingCondition, Status: metav1.ConditionTrue, Reason: reconciling,
		})
	}
}

func (s *situation) running(message string) {
	s.conditions("Unknown", "Progressing", "Progressing")
	s.k.Status.Conditions[1].Message = message
	s.k.Status.Conditions[1].ObservedGeneration = s.k.Generation
	s.k.Status.Conditions = append(s.k.Status.Conditions, metav1.Condition{Type: meta.HealthyCondition, Status: metav1.ConditionUnknown})
	s.render.stamp = s.k.stamp(false)
}

func (s *situation) unverified(fault error) {
	s.render = &Render{Revision: "r1", Unverified: "it cannot be built", Fault: fault, stamp: s.k.stamp(true)}
}

func TestWriteRule(t *testing.T) {
	for name, c := range map[string]struct {
		change func(*situation)
		want   decide.Status
	}{
		"idle":                     {func(*situation) {}, decide.Clear},
		"remote":                   {func(s *situation) { s.k.Spec.KubeConfig = &meta.KubeConfigReference{} }, decide.Withdrawn},
		"being deleted":            {func(s *situation) { s.k.DeletionTimestamp = &metav1.Time{} }, decide.Withdrawn},
		"not in the inventory":     {func(s *situation) { s.k.Status.Inventory = nil }, decide.Withdrawn},
		"suspended":                {func(s *situation) { s.k.Spec.Suspend = true }, decide.Suspended},
		"never run":                {func(s *situation) { s.k.Status.Conditions = nil }, decide.Busy},
		"mid-run":                  {func(s *situation) { s.conditions("Unknown", "Progressing", "Progressing") }, decide.Busy},
		"ready, and starting":      {func(s *situation) { s.conditions("True", "", "Progressing") }, decide.Busy},
		"failed, and starting":     {func(s *situation) { s.conditions("False", "ReconciliationFailed", "Progressing") }, decide.Busy},
		"a new spec":               {func(s *situation) { s.k.Generation++ }, decide.Busy},
		"a new artifact":           {func(s *situation) { s.offered = "r2" }, decide.Busy},
		"another revision tried":   {func(s *situation) { s.k.Status.LastAttemptedRevision = "r2" }, decide.Busy},
		"another revision applied": {func(s *situation) { s.k.Status.LastAppliedRevision = "r0" }, decide.Busy},
		"another build applied":    {func(s *situation) { s.k.Status.History[0].Digest = "d2" }, decide.Busy},
		"another revision built":   {func(s *situation) { s.render.Revision = "r0" }, decide.Busy},
		"inputs out of reach":      {func(s *situation) { s.unverified(errors.New("503")) }, decide.Busy},
		"stuck":                    {func(s *situation) { s.conditions("False", "ReconciliationFailed", "ProgressingWithRetry") }, decide.Failing},
		"the last run failed":      {func(s *situation) { s.k.Status.History[0].LastReconciledStatus = "PruneFailed" }, decide.Failing},
		"the build fails":          {func(s *situation) { s.conditions("False", "BuildFailed", "ProgressingWithRetry") }, decide.Blocked},
		"a health check waits":     {func(s *situation) { s.running("Running health checks for revision r1 with a timeout of 1h") }, decide.Clear},
		"and the source moves on": {func(s *situation) {
			s.running("Running health checks for revision r1 with a timeout of 1h")
			s.offered = "r2"
		}, decide.Clear},
		"for another revision":           {func(s *situation) { s.running("Running health checks for revision r2 with a timeout of 1h") }, decide.Busy},
		"an apply after a cancelled one": {func(s *situation) { s.running("Detecting drift for revision r1 with a timeout of 1h") }, decide.Busy},
		"a dependency is not ready": {func(s *situation) {
			s.conditions("False", "DependencyNotReady", "ProgressingWithRetry")
			s.offered = "r2"
		}, decide.Clear},
		"and the last build is lost": {func(s *situation) { s.conditions("False", "DependencyNotReady", ""); s.unverified(nil) }, decide.Blocked},
		"and the spec has changed": {
			func(s *situation) { s.conditions("False", "DependencyNotReady", ""); s.k.Status.ObservedGeneration = 0 }, decide.Blocked,
		},
		"not reproduced":        {func(s *situation) { s.unverified(nil) }, decide.Reserved},
		"the object is missing": {func(s *situation) { s.intent.Creates = true }, decide.Reserved},
		"encrypted":             {func(s *situation) { s.intent.Manifest = object.Opaque(s.intent.Manifest.ID, "v1") }, decide.Reserved},
	} {
		s := idle(t)
		c.change(&s)
		got, err := s.k.clear(s.render, s.intent, func() (artifact, error) { return artifact{Revision: s.offered}, nil })
		if err != nil || got.Status != c.want || (got.Reason == "") != (c.want == decide.Clear) {
			t.Errorf("%s: %+v, %v", name, got, err)
		}
	}
}
