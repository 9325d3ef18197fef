package desired

import (
	"slices"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Unverified is what a preview leaves out of a snapshot, as no key opens it.
type Unverified struct {
	// Objects are those that are encrypted, or that name a generated one which is.
	Objects []*object.Manifest
	// Nameless has the places of the objects whose very names are encrypted.
	Nameless []string
}

// Covers reports whether an object of the set may be among those that are left out, and so must not be shown as deleted.
func (u Unverified) Covers(id object.ID) bool {
	return len(u.Nameless) > 0 || slices.ContainsFunc(u.Objects, func(m *object.Manifest) bool { return m.ID == id || object.Succeeds(m.ID, id) })
}

// String is "" if nothing is left out.
func (u Unverified) String() string {
	names := slices.Clone(u.Nameless)
	for _, m := range u.Objects {
		if m.IsOpaque() {
			names = append(names, m.String())
		}
	}
	if len(names) == 0 {
		return ""
	}
	return "no key opens " + object.Few(names)
}

// newWithUnopened is New for a rendering that has passed over some objects.
func newWithUnopened(revision string, manifests, unopened []*object.Manifest, namespace string, planner *apply.Planner) (*Snapshot, error) {
	if len(unopened) == 0 {
		return New(revision, manifests, namespace, planner)
	}
	var left Unverified
	for _, m := range unopened {
		if m.Name == "" {
			left.Nameless = append(left.Nameless, m.Origin)
		} else {
			manifests = append(slices.Clip(manifests), m)
		}
	}
	whole, err := New(revision, manifests, namespace, planner)
	if err != nil {
		return nil, err
	}
	naming := object.NamingOpaque(whole.Manifests)
	isLeft := func(m *object.Manifest) bool { return m.IsOpaque() || naming[m.ID] != object.ID{} }
	left.Objects = list.Where(whole.Manifests, isLeft)
	snap, err := New(revision, slices.DeleteFunc(whole.Manifests, isLeft), namespace, planner)
	snap.Unverified = left
	return snap, err
}
