package inventory

import (
	"cmp"
	"slices"

	"github.com/trueup-gitops/trueup/internal/object"
)

// These bound what the history says of one deploy.
const maxChanges, maxImages = 20, 6

// Change is what a deploy did to one object. It has no values but the names of images.
type Change struct {
	object.ID
	Action string `json:"action"`
	Hook   bool   `json:"hook,omitempty"`
	// FormerImages are those that the object has lost, and Images those that it has gained.
	FormerImages []string `json:"formerImages,omitempty"`
	Images       []string `json:"images,omitempty"`
}

// IsRun reports whether the deploy started a Job or the like, which may be a migration.
func (c Change) IsRun() bool { return object.RunsOnce(c.GroupKind()) && c.Action != "deleted" }

// MostTelling returns one change for each object, within the limits. Runs come first, then images, then deletions.
func MostTelling(changes []Change) []Change {
	rank := func(c Change) int {
		return slices.Index([]bool{c.IsRun(), len(c.Images) > 0, c.Action == "deleted", !c.Hook, true}, true)
	}
	var kept []Change
	for _, c := range slices.SortedStableFunc(slices.Values(changes), func(a, b Change) int { return cmp.Or(rank(a)-rank(b), object.Compare(a.ID, b.ID)) }) {
		if len(kept) < maxChanges && !slices.ContainsFunc(kept, func(other Change) bool { return other.ID == c.ID }) {
			c.FormerImages = c.FormerImages[:min(len(c.FormerImages), maxImages)]
			c.Images = c.Images[:min(len(c.Images), maxImages)]
			kept = append(kept, c)
		}
	}
	return kept
}
