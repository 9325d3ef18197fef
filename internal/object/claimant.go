package object

import "strings"

// Marking is the labels or annotations by which one kind of deployer claims its objects.
type Marking struct {
	// NamespaceKey is "" if the one key says all.
	NameKey, NamespaceKey string
	InLabels              bool
	// title names the kind of deployer in a list, and phrase in a sentence.
	title, phrase string
}

// The markings that trueup knows.
var (
	BySet           = &Marking{SetNameLabel, SetNamespaceLabel, true, "trueup set", "the trueup set"}
	ByKustomization = &Marking{FluxNameLabel, FluxNamespaceLabel, true, "Kustomization", "the Flux Kustomization"}
	ByHelmRelease   = &Marking{HelmReleaseNameLabel, HelmReleaseNamespaceLabel, true, "HelmRelease", "the HelmRelease"}
	ByHelm          = &Marking{HelmNameKey, HelmNamespaceKey, false, "Helm release", "the Helm release"}
	ByArgo          = &Marking{ArgoTrackingKey, "", false, "Argo CD application", "the Argo CD application"}
)

// In returns the labels or the annotations, whichever has the marks.
func (by *Marking) In(meta Meta) map[string]string {
	if by.InLabels {
		return meta.Labels
	}
	return meta.Annotations
}

// Claimant is the deployer that an object's marks name. By is nil if there is none.
type Claimant struct {
	By              *Marking
	Namespace, Name string
}

// Claimant returns the claimant of the first of these markings that the object has.
func (m Meta) Claimant(id ID, markings ...*Marking) Claimant {
	for _, by := range markings {
		marks := by.In(m)
		claimant := Claimant{By: by, Namespace: marks[by.NamespaceKey], Name: marks[by.NameKey]}
		if by == ByArgo {
			claimant.Name = argoApplication(marks[by.NameKey], id)
		}
		if claimant.Name != "" {
			return claimant
		}
	}
	return Claimant{}
}

// Kustomization returns namespace/name of the Flux Kustomization whose labels the object has, or "".
func (m Meta) Kustomization() string { return m.Claimant(ID{}, ByKustomization).FullName() }

// argoApplication returns the application in a tracking ID, if the ID is about this very object. Controllers copy the
// annotation to what they make, and it then names another object.
func argoApplication(trackingID string, id ID) string {
	application, tracked, _ := strings.Cut(trackingID, ":")
	kind, place, _ := strings.Cut(tracked, ":")
	namespace, name, _ := strings.Cut(place, "/")
	// An object without a namespace is tracked under the application's.
	if kind != id.Group+"/"+id.Kind || name != id.Name || (id.Namespace != "" && namespace != id.Namespace) {
		return ""
	}
	return application
}

// FullName returns namespace/name, or only the name if the marking has no namespace. It is "" for no claimant.
func (c Claimant) FullName() string {
	if c.By == nil || c.By.NamespaceKey == "" {
		return c.Name
	}
	return c.Namespace + "/" + c.Name
}

// Title names the claimant in a list, as in "Kustomization shop/web".
func (c Claimant) Title() string { return strings.TrimSpace(c.By.title + " " + c.FullName()) }

// Phrase names the claimant in a sentence, as in "the Flux Kustomization shop/web".
func (c Claimant) Phrase() string { return c.By.phrase + " " + c.FullName() }
