package proposal

import (
	"errors"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/trueup-gitops/trueup/internal/apierror"
	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/object"
)

// merge is all that the sets would write.
type merge struct {
	// coming has the objects that are created or changed, and definitions the CRDs among them.
	coming      map[object.ID]*Object
	definitions map[schema.GroupKind]*Object
	// appliedBy names the set of each object that is in one.
	appliedBy map[object.ID]string
	// mayDefine names a set that could bring kinds of which nothing is known.
	mayDefine string
}

// reconsider corrects the results that depend on other sets. Flux retries a refused object, so the refusal ends once
// another set has created what the object needs.
func reconsider(sets []*Set) {
	m := merge{coming: map[object.ID]*Object{}, definitions: map[schema.GroupKind]*Object{}, appliedBy: map[object.ID]string{}}
	for _, set := range sets {
		for _, o := range set.Objects {
			m.note(set, o)
		}
		if set.keepsObjects && set.Unverified != "" {
			m.mayDefine = set.Name
		}
	}
	for _, set := range sets {
		for _, o := range set.Objects {
			if name := m.appliedBy[o.ID]; o.Deleted && name != "" && name != set.Name {
				o.Reason = fmt.Sprintf("it moves to %s, and is deleted if this set runs first; protect it from pruning in an earlier commit", name)
			} else if awaited := m.awaitedBy(o); awaited != "" {
				o.estimate("not validated by the server, as it depends on " + awaited)
			}
		}
		if slices.ContainsFunc(set.Objects, func(o *Object) bool { return o.Err != nil && o.Manifest != nil }) {
			set.Warnings = append(set.Warnings, "as an object is refused, Flux will fail before it has made all of these changes")
		}
	}
}

func (m *merge) note(set *Set, o *Object) {
	if o.Manifest == nil {
		return
	}
	m.appliedBy[o.ID] = set.Name
	if o.Action() == apply.None {
		return
	}
	m.coming[o.ID] = o
	if o.ID.GroupKind() == object.CRD {
		kind, _ := object.DefinedBy(o.Manifest.Object())
		m.definitions[kind] = o
	}
	if o.ID.GroupKind() == object.HelmRelease && o.Live == nil { // Its operator may install CRDs.
		m.mayDefine = o.ID.String()
	}
}

// awaitedBy names what in the merge may end an object's refusal, or "".
func (m *merge) awaitedBy(o *Object) string {
	if o.Err == nil || o.Manifest == nil || o.planner == nil {
		return ""
	}
	home := m.coming[object.ID{Kind: object.Namespace.Kind, Name: o.ID.Namespace}]
	switch definition := m.definitions[o.ID.GroupKind()]; {
	case definition != nil:
		return definition.ID.String()
	case home != nil && apierror.Of(o.Err).Namespace != "":
		return home.ID.String()
	case errors.Is(o.Err, cluster.ErrUnknownKind) && m.mayDefine != "" && !scheme.Scheme.IsGroupRegistered(o.ID.Group):
		return "a kind that the cluster does not serve, and " + m.mayDefine + " may bring"
	}
	return ""
}
