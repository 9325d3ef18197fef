package apply

import (
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

// History is what the set knows of a live object, apart from its managedFields.
type History struct {
	// Known is set if this very object once matched its manifest, and Labelled if it is marked as the set's.
	Known, Labelled bool
	// Adopt is set if the user accepts that values are lost.
	Adopt bool
}

// contact says what an object's managedFields are evidence of.
type contact int

const (
	// established means that they go back to the set's own write, so that a manager's field is that manager's addition.
	established contact = iota
	// first means that the set never applied the object.
	first
	// recordLost means that it did, but that they no longer show it: whoever restored the object owns all of it.
	recordLost
)

func (w *planning) contact() contact {
	applied := slices.ContainsFunc(w.owners, func(o ownership.Owner) bool { return w.Rules.IsOwn(o) || o.Is(w.formerSelf()) })
	cleared := slices.ContainsFunc(w.owners, func(o ownership.Owner) bool { return o.Manager == ownership.BeforeFirstApply })
	// A principal that cleans nothing up may have adopted an object that was made by hand, with all its values.
	adopted := w.Principal != nil && w.Principal.Manager != nil && slices.ContainsFunc(w.owners, w.isMaker)
	switch h := w.History; {
	case adopted, !h.Adopt && h.Labelled && slices.ContainsFunc(w.owners, w.isRestorer):
		return recordLost
	case h.Adopt, h.Known && !cleared, applied && (h.Known || h.Labelled):
		return established
	case h.Known, h.Labelled:
		return recordLost
	}
	return first
}

// isRestorer reports whether the entry is from a copy of the object, as nothing else brings the set's label with it.
func (w *planning) isRestorer(o ownership.Owner) bool {
	return len(w.Labels) > 0 && w.Rules.Overrides(o) && !o.Is(o.Manager) && o.Fields.Has(field.Label(object.SetNameLabel))
}

// isMaker reports whether the entry is from the making of the object by hand.
func (w *planning) isMaker(o ownership.Owner) bool {
	created := w.Live.GetCreationTimestamp().Time
	ownSinceThen := slices.ContainsFunc(w.owners, func(own ownership.Owner) bool { return w.Rules.IsOwn(own) && !own.Time.After(created) })
	createdByApply := o.Manager == "kubectl-client-side-apply" && o.Time.Equal(created) && !ownSinceThen
	return createdByApply || o.Manager == "kubectl-create" || o.Manager == ownership.BeforeFirstApply
}

// formerSelf returns the manager that applied the object before --field-manager changed, or "".
func (w *planning) formerSelf() string {
	if len(w.Labels) == 0 || (!w.History.Known && !w.History.Adopt) || !w.owners.AppliedBy(w.Rules.Self).Empty() {
		return ""
	}
	appliers := w.owners.At(field.Label(object.SetNameLabel)).Where(func(o ownership.Owner) bool { return o.Is(o.Manager) && !w.Rules.Overrides(o) })
	if len(appliers) != 1 {
		return ""
	}
	return appliers[0].Manager
}

// checkEvidence refuses to remove a value unless managedFields show that an overridden manager added it.
func (w *planning) checkEvidence(payload *unstructured.Unstructured, changes []Change) error {
	contact := w.contact()
	if contact == established {
		return nil
	}
	var lastApplied map[string]any
	if contact == first {
		lastApplied = w.lastApplied()
	}
	var lost []string
	for _, change := range changes {
		if change.Op == field.OpAdd || sends(payload, change.Path) || field.Has(lastApplied, change.Path) ||
			slices.ContainsFunc(w.takeover.Claim, change.Path.Equals) || (change.Op == field.OpRemove && isEmptyMap(change.Before)) {
			continue
		}
		for _, owner := range w.owners.At(change.Path) {
			// Part of an atomic value that the source sets is the source's to replace.
			replaced := field.InsideLeaf(owner.Fields, change.Path) && field.Has(payload.Object, change.Path[:len(change.Path)-1])
			// At first contact, what kubectl apply left came from a manifest, and naming a manager gives its fields up.
			givenUp := contact == first && (w.Rules.Names(owner) || isAppliedDefault(owner, change.Path, lastApplied))
			if w.Rules.Overrides(owner) && !replaced && !givenUp {
				lost = append(lost, fmt.Sprintf("%s (set by %s)", change.Path, owner.Manager))
				break
			}
		}
	}
	if len(lost) == 0 {
		return nil
	}
	return w.wouldLose(contact, strings.Join(lost, ", "))
}

func (w *planning) wouldLose(contact contact, values string) error {
	text := "it exists with values that the source lacks and that would be lost: " + values
	if contact == recordLost {
		text += "; it was restored or made by hand, so nothing shows who added them"
	}
	text += "; to keep them, add them to the source or ignore their paths in --drift-rules for one run"
	if w.Principal != nil {
		return fmt.Errorf("%s; else %s's next run decides", text, w.Principal.Name)
	}
	return fmt.Errorf("%s; --adopt removes them", text)
}

func isEmptyMap(value any) bool {
	fields, ok := value.(map[string]any)
	return ok && len(fields) == 0
}

// isAppliedDefault recognises a default that the server filled into a spec that kubectl apply sent.
func isAppliedDefault(owner ownership.Owner, path field.Path, lastApplied map[string]any) bool {
	return owner.Manager == "kubectl-client-side-apply" && field.HasPrefix(path, field.Named("spec")) && lastApplied["spec"] != nil
}

func (w *planning) lastApplied() map[string]any {
	applied, err := object.Decode([]byte(w.Live.GetAnnotations()[object.LastAppliedKey]))
	if err != nil {
		return nil
	}
	written, _ := applied.Object["stringData"].(map[string]any)
	for key, value := range written {
		field.Set(applied.Object, field.Named("data", key), value)
	}
	return applied.Object
}
