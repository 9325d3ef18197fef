package scan

import (
	"cmp"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

// Deployer is what deploys an object.
type Deployer struct {
	object.Claimant
	// managers are the names under which it may write, and mark a field that it sets.
	managers []string
	mark     field.Path
	// takesOverKubectl is set if it takes over what kubectl left when it adopts an object.
	takesOverKubectl bool
}

var (
	helmManagers = []string{"helm", "helm.exe", "helm-controller"}
	argoManagers = []string{"argocd-controller", "argocd-application-controller"}
)

// DeployerOf returns the deployer that an object's marks name, or nil. Controllers copy such marks to what they make.
func DeployerOf(id object.ID, meta *metav1.ObjectMeta) *Deployer {
	switch claimant := claimantOf(id, meta); claimant.By {
	case object.BySet:
		return &Deployer{Claimant: claimant, managers: []string{"trueup"}, mark: field.Label(object.SetNameLabel), takesOverKubectl: true}
	case object.ByKustomization:
		merges := strings.EqualFold(meta.Annotations[object.FluxSSAKey], "Merge")
		return &Deployer{Claimant: claimant, managers: []string{"kustomize-controller"}, takesOverKubectl: !merges}
	case object.ByHelmRelease, object.ByHelm:
		return &Deployer{Claimant: claimant, managers: helmManagers, mark: field.Annotation(object.HelmNameKey)}
	case object.ByArgo:
		return &Deployer{Claimant: claimant, managers: argoManagers, mark: field.Annotation(object.ArgoTrackingKey)}
	}
	return nil
}

// claimantOf also recognises an Argo CD that tracks its objects by a label, which other programs set too.
func claimantOf(id object.ID, meta *metav1.ObjectMeta) object.Claimant {
	marks := object.Meta{Labels: meta.Labels, Annotations: meta.Annotations}
	claimant := marks.Claimant(id, object.BySet, object.ByHelmRelease, object.ByKustomization, object.ByArgo, object.ByHelm)
	if claimant.By == nil && hasManager(meta, argoManagers...) {
		application := cmp.Or(meta.Labels["argocd.argoproj.io/instance"], meta.Labels["app.kubernetes.io/instance"])
		return object.Claimant{By: object.ByArgo, Name: application}
	}
	return claimant
}

func hasManager(meta *metav1.ObjectMeta, managers ...string) bool {
	return slices.ContainsFunc(meta.ManagedFields, func(entry metav1.ManagedFieldsEntry) bool { return slices.Contains(managers, entry.Manager) })
}

// wrote reports whether an entry is the deployer's own. A program that embeds Helm, or trueup under another
// --field-manager, shows by having set the mark.
func (d *Deployer) wrote(o ownership.Owner, meta *metav1.ObjectMeta) bool {
	if o.Subresource != "" {
		return false
	}
	if slices.Contains(d.managers, o.Manager) {
		return true
	}
	copied := metav1.GetControllerOfNoCopy(meta) != nil || ownership.IsTool(o.Manager, nil) || (d.takesOverKubectl && !o.Is(o.Manager))
	return d.mark != nil && o.Fields.Has(d.mark) && !copied
}

// isAdoptionMark recognises what people set by hand so that Helm takes an object over.
func isAdoptionMark(path field.Path) bool {
	return slices.ContainsFunc([]field.Path{
		field.Annotation(object.HelmNameKey), field.Annotation(object.HelmNamespaceKey), field.Label("app.kubernetes.io/managed-by"),
		field.Annotation(object.LastAppliedKey),
	}, path.Equals)
}

// cameBefore reports whether a tool's entry is from making the object, which the deployer adopted later.
func (d *Deployer) cameBefore(o ownership.Owner, own ownership.Owners, meta *metav1.ObjectMeta) bool {
	if d.takesOverKubectl || o.Subresource != "" || o.Time.After(own.Latest().Time) {
		return false
	}
	// Helm and Argo CD give each object an annotation, so whoever made the map was there first.
	madeIt := o.Fields.Has(field.Named("metadata", "annotations")) && (o.Manager == "kubectl-client-side-apply" || o.Time.Equal(meta.CreationTimestamp.Time))
	// A patch of a few fields stays an edit after the next upgrade. A whole manifest has many, or the deployer's too.
	isPatch := o.Fields.Leaves().Intersection(own.Fields()).Empty() && o.Fields.Size() < own.Fields().Size() && !o.Time.Equal(meta.CreationTimestamp.Time)
	appliedEarlier := o.Is("kubectl") && o.Time.Before(own.Latest().Time) && !isPatch
	return madeIt || appliedEarlier || o.Manager == "kubectl-create"
}
