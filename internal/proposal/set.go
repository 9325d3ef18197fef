package proposal

import (
	"errors"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/helm"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/report"
	"github.com/trueup-gitops/trueup/internal/secrecy"
)

// Set is what would become of the objects of one Kustomization or HelmRelease.
type Set struct {
	Name, Revision, Commit string
	// Path is the folder of a Kustomization that is built from the pull request, or "".
	Path string
	// IsDeployed is set for a release whose chart and values are the ones that are installed.
	IsDeployed bool
	// Chart is zero for a Kustomization.
	Chart   report.Chart
	Objects []*Object
	// Unverified says what could not be worked out, and Fault what Flux itself would fail on.
	Unverified string
	Fault      error
	Warnings   []string
	// Secrets are values that may have found their way into a name.
	Secrets []string
	// SecretValues are those of a release's values that have come from a Secret, or were encrypted.
	SecretValues []string

	// id is that of the Kustomization or HelmRelease, and source that of its source. helmChart is set by a chartRef to one.
	id, source, helmChart object.ID
	// inputs is a digest of what the set was worked out from, and takesFrom has the objects with its variables or values.
	inputs    string
	takesFrom []object.ID
	// keepsObjects is set if the objects stay as they are, so that the live inventory tells what is nested in the set.
	keepsObjects bool
	// action is zero for a Kustomization.
	action helm.Action
	// reinstalled says why a release is uninstalled before it is installed again, or is "".
	reinstalled string
	// obstacle says what keeps Flux from starting on the set, and isStuck whether that will last.
	obstacle string
	isStuck  bool
}

// Object is what would become of one object.
type Object struct {
	ID      object.ID
	Version string
	// Manifest is nil if the object has left its set, and Live if it does not exist.
	Manifest *object.Manifest
	Live     *unstructured.Unstructured
	// Plan is nil if nothing is applied. Reason says why, or why the plan is only an estimate.
	Plan   *apply.Plan
	Reason string
	Err    error
	// Unchanged is set if the manifest is the one that was last applied, so that any difference is drift.
	Unchanged bool
	// Was is for the live object, and Will for the manifest.
	Was, Will secrecy.Partial
	Manager   string
	// Hook has the events of a hook that would run.
	Hook     string
	Warnings []string
	Fate

	set     *Set
	planner *apply.Planner
	// pruned is set if the set deletes the object, as it has left.
	pruned bool
	// replaced says why the set deletes the object before it applies it, or is "".
	replaced string
}

// Fate is what other objects and sets make of an object's own plan.
type Fate struct {
	// Withheld says why Flux does not get to make the change.
	Withheld string
	// Move says what it means that the object moves from one set to another.
	Move string
	// lost is set if it is deleted on the way there, and handedOver if the other set takes it in time.
	lost, handedOver bool
}

// Action returns what the set means to do to the object's values.
func (o *Object) Action() apply.Action {
	switch {
	case o.Plan == nil:
		return apply.None
	case o.Live != nil && (o.replaced != "" || o.lost):
		return apply.Recreate
	case o.Plan.Action == apply.Reassign:
		return apply.None
	}
	return o.Plan.Action
}

// Deleted reports whether the set means to delete the object for good.
func (o *Object) Deleted() bool { return o.pruned && !o.handedOver }

// Changes reports whether Flux gets to change the object.
func (o *Object) Changes() bool { return o.Withheld == "" && o.isMeantToChange() }

func (o *Object) isMeantToChange() bool { return o.Deleted() || o.Action() != apply.None }

// isRecreated reports whether the object is deleted and created again, with all that this sets off.
func (o *Object) isRecreated() bool { return o != nil && o.Changes() && o.Action() == apply.Recreate }

// isRefused reports whether the server refuses what Flux would send.
func (o *Object) isRefused() bool { return o.Err != nil && o.Manifest != nil }

// Why says what there is to say of the action.
func (o *Object) Why() string {
	parts := []string{o.Withheld, o.Move, o.Reason}
	if o.Live != nil && o.Plan != nil {
		parts = append(parts, o.replaced)
	}
	return strings.Join(slices.DeleteFunc(parts, func(part string) bool { return part == "" }), "; ")
}

// ID returns that of the Kustomization or HelmRelease.
func (s *Set) ID() object.ID { return s.id }

func (s *Set) isEmpty() bool {
	return len(s.Objects)+len(s.Warnings) == 0 && s.Unverified == "" && s.Fault == nil
}

func (s *Set) isMeantToChange() bool {
	return slices.ContainsFunc(s.Objects, (*Object).isMeantToChange)
}

// fails reports whether the set does not become ready.
func (s *Set) fails() bool {
	return s.Fault != nil || s.isStuck || slices.ContainsFunc(s.Objects, (*Object).isRefused)
}

// doubt adds to what is not verified.
func (s *Set) doubt(what string) {
	if !strings.Contains(s.Unverified, what) {
		s.Unverified = strings.TrimPrefix(s.Unverified+"; "+what, "; ")
	}
}

// fluxFault marks an error on which Flux would fail too. Any other error only leaves its set unverified.
type fluxFault struct{ error }

func (f fluxFault) Unwrap() error { return f.error }

// giveUp ends a set that cannot be worked out.
func (s *Set) giveUp(err error) {
	s.Objects = nil
	s.keepsObjects = true
	s.Unverified = err.Error()
	if errors.As(err, &fluxFault{}) {
		s.Unverified = "Flux would fail on it"
		s.Fault = err
	}
}
