package ownership

import (
	"slices"
	"strings"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
)

var (
	statusPath      = field.Named("status")
	labelsPath      = field.Named("metadata", "labels")
	annotationsPath = field.Named("metadata", "annotations")
)

// alwaysLeft stay with their owners in every takeover.
var alwaysLeft = func() []field.Path {
	paths := []field.Path{
		statusPath,
		field.Named("metadata", "finalizers"),
		field.Named("metadata", "ownerReferences"),
		field.Annotation(object.PauseKey),
		field.Annotation(object.PauseReasonKey),
		field.Annotation(object.HeldSinceKey),
		field.Annotation(object.EditedByKey),
		field.Annotation(object.EditedAfterKey),
	}
	for _, key := range []string{
		object.PruneKey, object.FluxPruneKey, object.FluxReconcileKey, object.FluxSSAKey,
		object.HelmPolicyKey, object.HelmDriftKey, object.ArgoOptionsKey,
	} {
		paths = append(paths, field.Label(key), field.Annotation(key))
	}
	for _, key := range object.RequestKeys {
		paths = append(paths, field.Annotation(key))
	}
	return paths
}()

// isShell recognises the map that an owner keeps after its keys have gone to others.
func isShell(path field.Path) bool { return path.Equals(labelsPath) || path.Equals(annotationsPath) }

// NeverDrift reports whether path is no drift, whoever owns it.
func NeverDrift(path field.Path) bool { return isShell(path) || under(alwaysLeft, path) }

// Restored is the manager of the fields that nobody is known to have written.
const Restored = "trueup-restored"

// Takeover moves fields to the applying manager, so that its next apply removes those that it does not send.
type Takeover struct {
	Rules Rules
	// APIVersion is the version of the next apply, and Live the object in that version.
	APIVersion string
	Live       map[string]any
	// Leave stays with its owners.
	Leave []field.Path
	// Claim is taken from any owner, and also when it has none.
	Claim []field.Path
	// Unproven is set if the overridden managers restored the object, or had it before the set. What is left to them
	// then goes to Restored, or a later takeover would take it for their addition.
	Unproven bool
}

// Apply returns the owners after the takeover, and the fields that moved.
func (t Takeover) Apply(owners Owners) (Owners, *fieldpath.Set) {
	self := Owner{Manager: t.Rules.Self, Operation: opApply, Fields: &fieldpath.Set{}}
	restored := Owner{Manager: Restored, Operation: opUpdate, APIVersion: t.APIVersion, Fields: &fieldpath.Set{}}
	moved := &fieldpath.Set{}
	var after Owners
	for _, owner := range owners {
		if owner.Is(t.Rules.Self) {
			self = owner
			continue
		}
		taken := t.takenFrom(owner)
		moved = moved.Union(taken)
		owner.Fields = owner.Fields.Difference(taken)
		if t.Unproven && owner.Subresource == "" && t.Rules.Overrides(owner) {
			restored.Fields = restored.Fields.Union(owner.Fields)
		} else if !owner.Fields.Empty() {
			after = append(after, owner)
		}
	}
	if !restored.Fields.Empty() {
		after = append(after, restored)
	}
	for _, path := range t.Claim {
		if !self.Fields.Has(path) {
			moved.Insert(path)
		}
	}
	if moved.Empty() {
		return owners, moved
	}
	self.Fields = self.Fields.Union(moved)
	self.APIVersion = t.APIVersion
	return append(after, self), moved
}

func (t Takeover) takenFrom(owner Owner) *fieldpath.Set {
	taken := &fieldpath.Set{}
	if owner.Subresource != "" {
		return taken
	}
	overridden := t.Rules.Overrides(owner)
	left := &fieldpath.Set{}
	owner.Fields.Iterate(func(path field.Path) {
		switch {
		case under(t.Claim, path):
			taken.Insert(path.Copy())
		case !overridden:
		// A field that only another version has could be taken, but never removed.
		case t.leaves(path), owner.APIVersion != t.APIVersion && !field.Has(t.Live, path):
			left.Insert(path.Copy())
		default:
			taken.Insert(path.Copy())
		}
	})
	// The maps that merely hold a field that is left stay too, or there would be a write with nothing to gain.
	left.Iterate(func(path field.Path) {
		for n := len(path) - 1; n > 0 && path[n-1].FieldName != nil; n-- {
			taken = taken.Difference(fieldpath.NewSet(path[:n].Copy()))
		}
	})
	return taken
}

func (t Takeover) leaves(path field.Path) bool {
	return under(t.Leave, path) || isKept(path)
}

func isKept(path field.Path) bool {
	last := path[len(path)-1].FieldName
	return under(alwaysLeft, path) || (last != nil && *last == object.RestartedAtKey) || isControllersNote(path)
}

// IsLeftAlone reports whether no takeover would remove a value at path.
func IsLeftAlone(path field.Path) bool { return isShell(path) || isKept(path) }

// controllerPrefixes begin the annotations by which Kubernetes' controllers keep their state. After a restore they
// seem to be kubectl's.
var controllerPrefixes = []string{
	"deployment.kubernetes.io/", "deprecated.daemonset.template.generation", "pv.kubernetes.io/", "volume.kubernetes.io/", "volume.beta.kubernetes.io/",
}

func isControllersNote(path field.Path) bool {
	if len(path) != len(annotationsPath)+1 || !field.HasPrefix(path, annotationsPath) || path[len(path)-1].FieldName == nil {
		return false
	}
	return slices.ContainsFunc(controllerPrefixes, func(prefix string) bool { return strings.HasPrefix(*path[len(path)-1].FieldName, prefix) })
}

func under(prefixes []field.Path, path field.Path) bool {
	return slices.ContainsFunc(prefixes, func(prefix field.Path) bool { return field.HasPrefix(path, prefix) })
}
