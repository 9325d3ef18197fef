package object

import (
	"maps"
	"slices"
	"strings"
	"sync/atomic"
)

// APIVersion is that of the documents that trueup writes and reads.
const APIVersion = "trueup.gitops/v1"

// trueup's own labels and annotations.
const (
	prefix = "trueup.gitops/"

	SetNameLabel      = prefix + "name"
	SetNamespaceLabel = prefix + "namespace"
	DriftKey          = prefix + "drift"
	PruneKey          = prefix + "prune"
	RecreateKey       = prefix + "recreate"
	WaveKey           = prefix + "wave"
	WaitKey           = prefix + "wait"
	PauseKey          = prefix + "pause"
	PauseReasonKey    = prefix + "pause-reason"
	// EditedByKey is the stamp of the optional admission policy.
	EditedByKey = prefix + "edited-by"
	// EditedAfterKey comes with it when it replaces another person's, and lists the managers that had written by then.
	EditedAfterKey = prefix + "edited-after"
	// HeldSinceKey marks a hold on Flux as trueup's, and keeps the time of first detection across restarts.
	HeldSinceKey = prefix + "held-since"
)

// IsSetLabel reports whether key is one of the labels that name the owning set.
func IsSetLabel(key string) bool { return key == SetNameLabel || key == SetNamespaceLabel }

// Keys of other tools that trueup honours.
const (
	fluxPrefix = "kustomize.toolkit.fluxcd.io/"

	FluxNameLabel      = fluxPrefix + "name"
	FluxNamespaceLabel = fluxPrefix + "namespace"
	FluxReconcileKey   = fluxPrefix + "reconcile"
	FluxSSAKey         = fluxPrefix + "ssa"
	FluxPruneKey       = fluxPrefix + "prune"
	FluxForceKey       = fluxPrefix + "force"
	FluxSubstituteKey  = fluxPrefix + "substitute"
	FluxDecryptKey     = fluxPrefix + "decrypt"

	helmPrefix = "meta.helm.sh/"

	HelmNameKey      = helmPrefix + "release-name"
	HelmNamespaceKey = helmPrefix + "release-namespace"
	HelmHookKey      = "helm.sh/hook"
	HelmWeightKey    = "helm.sh/hook-weight"
	HelmDeleteKey    = "helm.sh/hook-delete-policy"
	HelmPolicyKey    = "helm.sh/resource-policy"

	helmReleasePrefix = "helm.toolkit.fluxcd.io/"

	HelmReleaseNameLabel      = helmReleasePrefix + "name"
	HelmReleaseNamespaceLabel = helmReleasePrefix + "namespace"
	HelmDriftKey              = helmReleasePrefix + "driftDetection"

	argoPrefix = "argocd.argoproj.io/"

	ArgoTrackingKey = argoPrefix + "tracking-id"
	ArgoOptionsKey  = argoPrefix + "sync-options"
	ArgoHookKey     = argoPrefix + "hook"
	ArgoDeleteKey   = argoPrefix + "hook-delete-policy"
	ArgoWaveKey     = argoPrefix + "sync-wave"

	DependsOnKey = "config.kubernetes.io/depends-on"

	LastAppliedKey = "kubectl.kubernetes.io/last-applied-configuration"
	RestartedAtKey = "kubectl.kubernetes.io/restartedAt"
)

// PauseKeys are the annotations that come and go with a pause.
var PauseKeys = []string{PauseKey, PauseReasonKey, HeldSinceKey, FluxReconcileKey, HelmDriftKey}

// RequestKeys are annotations by which people ask a controller to act now. Removing one would lose the request.
var RequestKeys = []string{
	"reconcile.fluxcd.io/requestedAt", "reconcile.fluxcd.io/forceAt", "reconcile.fluxcd.io/resetAt", "force-sync", "external-secrets.io/force-sync",
}

// Values of the switch keys.
const (
	Enabled  = "enabled"
	Disabled = "disabled"
)

// PauseManager is the field manager of trueup's pause and hold annotations. It differs from the applying
// manager, so that neither trueup's apply nor Flux's removes them.
const PauseManager = "trueup-pause"

// Meta is an object's labels and annotations.
type Meta struct {
	Labels      map[string]string
	Annotations map[string]string
}

// Is reports whether a label or an annotation gives key this value, in any letter case, as Flux reads its keys.
func (m Meta) Is(key, value string) bool {
	return strings.EqualFold(m.Labels[key], value) || strings.EqualFold(m.Annotations[key], value)
}

// Value returns the annotation key, or else the label.
func (m Meta) Value(key string) string {
	if value, ok := m.Annotations[key]; ok {
		return value
	}
	return m.Labels[key]
}

// Steering returns only the keys that trueup acts on. The maps must not be changed.
func (m Meta) Steering() Meta {
	labels := steering(m.Labels)
	if last := lastLabels.Load(); last != nil && maps.Equal(*last, labels) {
		labels = *last
	} else {
		lastLabels.Store(&labels)
	}
	return Meta{Labels: labels, Annotations: steering(m.Annotations)}
}

// lastLabels lets the objects of a set share one map, which is half of what is kept of each.
var lastLabels atomic.Pointer[map[string]string]

func steering(all map[string]string) map[string]string {
	var kept map[string]string
	for key, value := range all {
		if strings.HasPrefix(key, prefix) || strings.HasPrefix(key, fluxPrefix) || strings.HasPrefix(key, helmPrefix) ||
			key == HelmPolicyKey || key == HelmDriftKey || key == ArgoTrackingKey || key == ArgoOptionsKey {
			if kept == nil {
				kept = map[string]string{}
			}
			kept[key] = value
		}
	}
	return kept
}

// OptOut returns the key and value by which the object asks not to be applied, or "".
func (m Meta) OptOut() string {
	switch {
	case m.Is(FluxReconcileKey, Disabled):
		return FluxReconcileKey + ": disabled"
	case m.Is(FluxSSAKey, "ignore"):
		return FluxSSAKey + ": Ignore"
	}
	return ""
}

// listHas reports whether a list with commas has one of the items, in any letter case.
func listHas(list string, items ...string) bool {
	for entry := range strings.SplitSeq(list, ",") {
		if slices.ContainsFunc(items, func(item string) bool { return strings.EqualFold(item, strings.TrimSpace(entry)) }) {
			return true
		}
	}
	return false
}

// Protection returns the key by which the object asks never to be deleted, or "".
// Any value but "enabled" protects: a typo must not cost the object.
func (m Meta) Protection() string {
	if value := m.Value(PruneKey); value != "" && !strings.EqualFold(value, Enabled) {
		return PruneKey
	}
	if m.Is(FluxPruneKey, Disabled) {
		return FluxPruneKey
	}
	if m.Is(HelmPolicyKey, "keep") {
		return HelmPolicyKey
	}
	if listHas(m.Annotations[ArgoOptionsKey], "Prune=false", "Prune=confirm", "Delete=false", "Delete=confirm") {
		return ArgoOptionsKey
	}
	return ""
}
