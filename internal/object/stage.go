package object

import (
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"
)

// AdmissionGroup has the webhook configurations and the admission policies.
const AdmissionGroup = "admissionregistration.k8s.io"

const rbacGroup = "rbac.authorization.k8s.io"

// Kinds that get special treatment.
var (
	Secret        = schema.GroupKind{Kind: "Secret"}
	ConfigMap     = schema.GroupKind{Kind: "ConfigMap"}
	Claim         = schema.GroupKind{Kind: "PersistentVolumeClaim"}
	Volume        = schema.GroupKind{Kind: "PersistentVolume"}
	StatefulSet   = schema.GroupKind{Group: "apps", Kind: "StatefulSet"}
	Service       = schema.GroupKind{Kind: "Service"}
	Namespace     = schema.GroupKind{Kind: "Namespace"}
	Job           = schema.GroupKind{Group: "batch", Kind: "Job"}
	ClusterRole   = schema.GroupKind{Group: rbacGroup, Kind: "ClusterRole"}
	Pod           = schema.GroupKind{Kind: "Pod"}
	Workflow      = schema.GroupKind{Group: "argoproj.io", Kind: "Workflow"}
	StorageClass  = schema.GroupKind{Group: "storage.k8s.io", Kind: "StorageClass"}
	Kustomization = schema.GroupKind{Group: "kustomize.toolkit.fluxcd.io", Kind: "Kustomization"}
	HelmRelease   = schema.GroupKind{Group: "helm.toolkit.fluxcd.io", Kind: "HelmRelease"}
	CRD           = schema.GroupKind{Group: "apiextensions.k8s.io", Kind: "CustomResourceDefinition"}
)

// HoldsData reports whether deleting an object of this kind takes data or other objects with it.
func HoldsData(kind schema.GroupKind) bool {
	return kind == Namespace || kind == CRD || kind == Claim || kind == Volume
}

// RunsOnce reports whether an object of this kind runs to an end, and runs again only by being created again.
func RunsOnce(kind schema.GroupKind) bool { return kind == Job || kind == Pod || kind == Workflow }

// Stage is an object's place in the order of writing. Pruning goes the other way.
type Stage int

// The stages, first to last.
const (
	StageDefinitions Stage = iota
	StageClasses
	StageRoles
	StageConfiguration
	// StagePolicies has no kinds of its own. It is for a policy that must change before it lets the rest through.
	StagePolicies
	StageRest
	StageAdmission
)

// StageOf returns the stage in which objects of a kind are written.
func StageOf(kind schema.GroupKind) Stage {
	switch {
	case kind == CRD, kind == Namespace, kind == ClusterRole:
		return StageDefinitions
	case strings.HasSuffix(kind.Kind, "Class"):
		return StageClasses
	// Kubernetes deletes a token Secret whose account does not exist.
	case kind.Group == rbacGroup && kind.Kind == "Role", kind == schema.GroupKind{Kind: "ServiceAccount"}:
		return StageRoles
	case kind.Group == rbacGroup:
		return StageConfiguration
	case kind.Group == AdmissionGroup, kind.Group == "apiregistration.k8s.io":
		return StageAdmission
	case kind.Group == "":
		switch kind.Kind {
		case "ConfigMap", "Secret", "LimitRange", "ResourceQuota":
			return StageConfiguration
		}
	}
	return StageRest
}

// ReplacesPods reports whether an object of this kind may keep old Pods running until its new ones are ready.
// Any custom resource may.
func ReplacesPods(kind schema.GroupKind) bool {
	return kind.Group == StatefulSet.Group || (!IsBuiltIn(kind.Group) && kind != CRD)
}
