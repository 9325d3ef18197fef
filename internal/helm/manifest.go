package helm

import (
	"slices"

	"github.com/fluxcd/pkg/ssa/utils"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/chart"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/secrecy"
)

const (
	managedByLabel = "app.kubernetes.io/managed-by"
	managedByHelm  = "Helm"
)

// manifests returns the objects just as Helm sends them, as any other form would change what it owns.
// If allSensitive is not set, an object is sensitive if it repeats a secret of the release.
func (r record) manifests(name string, allSensitive bool) ([]*object.Manifest, error) {
	objects, err := chart.Parse(r.Manifest)
	if err != nil {
		return nil, err
	}
	secrets := r.secrets(objects)
	for i, o := range objects {
		objects[i].Secrecy = secrecy.Judge(o.Unstructured, secrets).Or(object.Secrecy{Sensitive: allSensitive})
	}
	return asSent(objects, name, r.Namespace)
}

// secrets returns the likely secrets of the release, its hooks' included.
func (r record) secrets(objects []chart.Object) []string {
	for _, hook := range r.Hooks {
		made, _ := chart.Parse(hook.Manifest) // Hooks are not guarded, so a faulty one is skipped.
		objects = slices.Concat(objects, made)
	}
	return secrecy.Likely(chart.Contents(objects), r.Values, r.Chart.Values)
}

// asSent adds the marks of the release.
func asSent(objects []chart.Object, name, namespace string) ([]*object.Manifest, error) {
	var manifests []*object.Manifest
	// Helm lets a later definition of an object replace an earlier one.
	defined := map[object.ID]bool{}
	for _, o := range slices.Backward(objects) {
		u := o.Unstructured
		utils.SetCommonMetadata([]*unstructured.Unstructured{u}, map[string]string{managedByLabel: managedByHelm},
			map[string]string{object.HelmNameKey: name, object.HelmNamespaceKey: namespace})
		id := object.IDOf(u)
		if id.Namespace == "" {
			id.Namespace = namespace
		}
		if defined[id] {
			continue
		}
		defined[id] = true
		manifest, err := object.NewManifest(u, o.File, o.Or(secrecy.OfKind(id)))
		if err != nil {
			return nil, err
		}
		manifest.Volatile = o.Volatile
		manifests = append(manifests, manifest)
	}
	return manifests, nil
}
