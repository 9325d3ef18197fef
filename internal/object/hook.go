package object

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Phase is a part of a rollout. Inventories store these values.
type Phase string

// The phases. Ordinary objects are written in Sync.
const (
	PreSync  Phase = "PreSync"
	Sync     Phase = "Sync"
	PostSync Phase = "PostSync"
	SyncFail Phase = "SyncFail"
)

// Phases are those of a rollout that succeeds, in order.
var Phases = []Phase{PreSync, Sync, PostSync}

// Hook is an object that is run as part of a rollout, and not kept true to its manifest.
type Hook struct {
	// Events are as the manifest has them.
	Events string
	// Install and Upgrade are the phases in which it runs, in a set's first rollout and in a later one.
	Install, Upgrade []Phase
	OnFailure        bool
	// Helm is set if Helm's rules hold for it, and not Argo CD's.
	Helm   bool
	Weight int
	// The rest is its delete policy.
	DeleteBefore, DeleteSucceeded, DeleteFailed bool
}

// Hook returns how the object is to run, or nil if it is an ordinary one. Argo CD's key beats Helm's, as in Argo CD.
func (m Meta) Hook() *Hook {
	argo, helm := m.Annotations[ArgoHookKey], m.Annotations[HelmHookKey]
	var hook *Hook
	switch {
	case strings.TrimSpace(argo) != "":
		hook = argoHook(argo)
	case strings.TrimSpace(helm) != "" && helm != "crd-install": // That is how Helm 2 marked a CRD.
		hook = helmHook(helm)
	default:
		return nil
	}
	hook.Weight, _ = strconv.Atoi(m.Annotations[HelmWeightKey]) // Both take anything else for 0.
	policies := m.Annotations[ArgoDeleteKey] + "," + m.Annotations[HelmDeleteKey]
	hook.DeleteSucceeded = listHas(policies, "HookSucceeded", "hook-succeeded")
	hook.DeleteFailed = listHas(policies, "HookFailed", "hook-failed")
	hook.DeleteBefore = listHas(policies, "BeforeHookCreation", "before-hook-creation") || (!hook.DeleteSucceeded && !hook.DeleteFailed)
	return hook
}

func argoHook(events string) *Hook {
	hook := &Hook{Events: events}
	if listHas(events, "Skip") {
		return hook
	}
	hook.Install = slices.DeleteFunc(slices.Clone(Phases), func(phase Phase) bool { return !listHas(events, string(phase)) })
	hook.Upgrade = hook.Install
	hook.OnFailure = listHas(events, string(SyncFail))
	return hook
}

func helmHook(events string) *Hook {
	around := func(action string) (phases []Phase) {
		if listHas(events, "pre-"+action) {
			phases = append(phases, PreSync)
		}
		if listHas(events, "post-"+action) {
			phases = append(phases, PostSync)
		}
		return phases
	}
	return &Hook{Events: events, Helm: true, Install: around("install"), Upgrade: around("upgrade")}
}

// PhasesOf returns the phases of a rollout in which the hook runs.
func (h *Hook) PhasesOf(installing bool) []Phase {
	if installing {
		return h.Install
	}
	return h.Upgrade
}

// IdleHook says why the object is a hook that no rollout runs, or "".
func (m Meta) IdleHook() string {
	switch hook := m.Hook(); {
	case hook == nil || hook.OnFailure || len(hook.Install)+len(hook.Upgrade) > 0:
		return ""
	case hook.Helm:
		return fmt.Sprintf("Helm creates it only for %s; remove %s to have it applied", hook.Events, HelmHookKey)
	default:
		return fmt.Sprintf("Argo CD does not create it in a sync, as its hook is %s; remove %s to have it applied", hook.Events, ArgoHookKey)
	}
}

// ActiveHook returns the settings of a hook that rollouts run, or nil.
func (m Meta) ActiveHook() *Hook {
	if m.IdleHook() != "" {
		return nil
	}
	return m.Hook()
}
