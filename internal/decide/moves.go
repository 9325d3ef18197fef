package decide

import (
	"fmt"
	"maps"
	"slices"

	"github.com/trueup-gitops/trueup/internal/object"
)

// This file decides about objects that move between the sets of a group.

// Sibling is another set of the group, as it renders at the latest commit.
type Sibling struct {
	Name string
	// Wants has the objects of its rendering. It is nil if the set fails to render, and empty if it has left the group.
	Wants map[object.ID]bool
	// Mark stands for its name and inputs if it fails to render or renders nothing, and is "" otherwise.
	// Unchanged is set if it was deployed in full with just these inputs.
	Mark      string
	Unchanged bool
	// InStep is set if whoever deploys it is known to have seen the same commit.
	InStep         bool
	Paused, Pinned bool
}

// TransferKind is what may become of an object that another set has labelled.
type TransferKind int

const (
	// Foreign objects belong to no set of the group.
	Foreign TransferKind = iota
	// Yielded objects may be taken, as their set no longer has them.
	Yielded
	// Taken objects were this set's, and have gone to the other at a commit that this set may not have seen yet.
	Taken
	// Contested objects are an error until the other set lets go.
	Contested
)

// Transfer is a TransferKind and the reason for it.
type Transfer struct {
	Is     TransferKind
	Reason string
}

// Receive decides about an object that a set wants, and that has the labels of holder. deployment is set unless the
// set has applied this very manifest before.
func Receive(id object.ID, holder Sibling, deployment bool) Transfer {
	switch {
	case !deployment && (holder.Wants == nil || holder.Wants[id] || !holder.InStep || holder.Paused || holder.Pinned):
		return Transfer{Taken, "it has moved to the set " + holder.Name}
	case holder.Wants == nil:
		return Transfer{Contested, fmt.Sprintf("it belongs to the set %s, which fails to render; it moves here once that set is seen to lack it", holder.Name)}
	case holder.Wants[id]:
		return Transfer{Contested, fmt.Sprintf("the set %s has it too; take it out of one of the two", holder.Name)}
	case holder.Paused:
		return Transfer{Contested, fmt.Sprintf("it belongs to the set %s, which is paused; it moves here when that pause ends", holder.Name)}
	case holder.Pinned:
		return Transfer{Contested, fmt.Sprintf("it belongs to the set %s, which is pinned; it moves here when that pin ends", holder.Name)}
	}
	return Transfer{Is: Yielded}
}

// Whereabouts says where the objects have gone that a set has dropped.
type Whereabouts struct {
	// Moving names the set that wants an object now. The giver keeps it until that set has applied it.
	Moving map[object.ID]string
	// InUse has the generated objects that those may still use.
	InUse []object.ID
	// Doubt says why none of the others may be pruned yet, or is "".
	Doubt string
	// Awaited has the sets on which either depends.
	Awaited []string
}

// Give decides about the objects that a set has dropped. A set that fails to render may be where they went, unless its
// inputs have not changed since before the drop. despite has the marks of those that failed while the giver had dropped nothing.
func Give(dropped []object.ID, siblings []Sibling, despite []string) Whereabouts {
	found := Whereabouts{Moving: map[object.ID]string{}}
	isDropped := make(map[object.ID]bool, len(dropped))
	for _, id := range dropped {
		isDropped[id] = true
	}
	var unknown []string
	for _, sibling := range siblings {
		if sibling.Mark != "" && !sibling.Unchanged && !slices.Contains(despite, sibling.Mark) {
			unknown = append(unknown, sibling.Name)
		}
		fewer, more := isDropped, sibling.Wants
		if len(more) < len(fewer) {
			fewer, more = more, fewer
		}
		for id := range fewer {
			if more[id] {
				found.Moving[id] = sibling.Name
			}
		}
	}
	found.Awaited = slices.Compact(slices.Sorted(maps.Values(found.Moving)))
	for _, id := range dropped {
		if _, generated := object.Stem(id); generated && len(found.Moving) > 0 && found.Moving[id] == "" {
			found.InUse = append(found.InUse, id)
		}
	}
	if len(unknown) > 0 && len(found.Moving) < len(dropped) {
		found.Doubt = "not pruned, as it may have moved to a set that has changed and fails to render: " + object.Few(unknown)
		found.Awaited = append(found.Awaited, unknown...)
	}
	return found
}
