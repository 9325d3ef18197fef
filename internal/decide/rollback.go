package decide

import (
	"slices"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
)

// This file says where a rollback goes, and what it leaves alone.

// Spared says why a rollback does not prune an object that its revision lacks, or is "".
func Spared(record inventory.Record) string {
	switch kind := record.GroupKind(); {
	case record.Hook || object.RunsOnce(kind):
		return "a rollback leaves hooks and Jobs as they are"
	case record.Received:
		return "it has come from another set or tool, so a rollback leaves it as it is"
	case outlastsRollback(kind):
		return "a rollback deletes no " + record.Kind
	}
	return ""
}

func outlastsRollback(kind schema.GroupKind) bool {
	return object.HoldsData(kind) || kind == object.Secret
}

// RollbackTarget returns the index of the deploy that a rollback goes to by default, or -1. That is the last one that
// differs and became ready, else the last that differs. What an earlier rollback has undone does not count.
func RollbackTarget(history []inventory.Deploy, inForce inventory.Revisions) int {
	found, undoneBackTo := -1, ""
	for i, deploy := range slices.Backward(history) {
		digest := deploy.Rendering.Recipe.Digest
		if undoneBackTo != "" && digest != undoneBackTo {
			continue
		}
		undoneBackTo = ""
		if deploy.Restored {
			undoneBackTo = digest
		}
		switch {
		case deploy.Result != inventory.Complete || !RollsBack(deploy, inForce):
		case deploy.Health == inventory.BecameReady:
			return i
		case found < 0:
			found = i
		}
	}
	return found
}

// RollsBack reports whether a rollback to a deploy would change anything. It also ends a rollout that is stuck at a hook.
func RollsBack(to inventory.Deploy, inForce inventory.Revisions) bool {
	then := to.Rendering
	if then.Recipe.Digest == inForce.Recipe.Digest {
		return inForce.Earlier != "" && then.Content != inForce.Content
	}
	return then.Recipe.Digest != ""
}

// IsRerun reports whether a revision is one that the set has deployed before, as when an old pipeline is started again.
// It says nothing of what the source has now.
func IsRerun(newest inventory.Rendering, history []inventory.Deploy) bool {
	return slices.ContainsFunc(history, func(d inventory.Deploy) bool { return d.Covers(newest) })
}
