package standalone

import (
	"testing"

	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/object"
)

func TestRival(t *testing.T) {
	type keys = map[string]string
	id := object.ID{Kind: "ConfigMap", Namespace: "n", Name: "c"}
	set := &Set{name: "app", source: &desired.Source{Namespace: "home"}}
	argo := keys{object.ArgoTrackingKey: "shop:/ConfigMap:n/c"}
	copiedArgo := keys{object.ArgoTrackingKey: "shop:/ConfigMap:n/other"}
	helm := keys{object.HelmNameKey: "web", object.HelmNamespaceKey: "shop"}
	flux := keys{object.FluxNameLabel: "web", object.FluxNamespaceLabel: "shop"}
	for name, tc := range map[string]struct {
		labels, annotations, inManifest keys
		left                            bool
		want                            string
		marks                           int
	}{
		"nobody":                 {},
		"this set":               {labels: Labels("app", "home")},
		"this set, by name only": {labels: Labels("app", "")},
		"another set":            {labels: Labels("app", "away"), want: "another trueup set (--name app --namespace away)"},
		"Helm":                   {annotations: helm, want: "the Helm release shop/web", marks: 2},
		"Flux and Helm":          {labels: flux, annotations: helm, want: "the Flux Kustomization shop/web", marks: 4},
		"the manifest's mark":    {annotations: helm, inManifest: helm},
		"Argo CD":                {annotations: argo, want: "the Argo CD application shop", marks: 1},
		"a copied mark":          {annotations: copiedArgo},
		"taken from Argo CD":     {labels: Labels("app", "home"), annotations: argo},
		"taken, and left":        {labels: Labels("app", "home"), annotations: argo, left: true, want: "the Argo CD application shop", marks: 1},
	} {
		manifest := &object.Manifest{ID: id, Meta: object.Meta{Annotations: tc.inManifest}}
		if tc.left {
			manifest = nil
		}
		got := set.Rival(id, object.Meta{Labels: tc.labels, Annotations: tc.annotations}, manifest)
		if got.Name != tc.want || len(got.Marks) != tc.marks {
			t.Errorf("%s: got %q with the marks %v, want %q with %d", name, got.Name, got.Marks, tc.want, tc.marks)
		}
	}
}
