package proposal

import (
	"maps"
	"reflect"
	"slices"
	"strings"
	"testing"

	helmv2 "github.com/fluxcd/helm-controller/api/v2"
	kustomizev1 "github.com/fluxcd/kustomize-controller/api/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"
)

// A newer version of Flux's API fails this test until each of its new fields has a treatment.
func TestEveryFieldOfFluxHasATreatment(t *testing.T) {
	for kind, spec := range map[string]any{"Kustomization": kustomizev1.KustomizationSpec{}, "HelmRelease": helmv2.HelmReleaseSpec{}} {
		unused := maps.Clone(fieldTables[kind])
		var visit func(keys []string, of reflect.Type)
		visit = func(keys []string, of reflect.Type) {
			for of.Kind() == reflect.Pointer || of.Kind() == reflect.Slice {
				of = of.Elem()
			}
			switch path, how := fieldTables[kind].treatmentOf(keys); {
			case how != 0:
				delete(unused, path)
			case of.Kind() != reflect.Struct:
				t.Errorf("%s: spec.%s has no treatment", kind, path)
			default:
				for member := range of.Fields() {
					name, _, _ := strings.Cut(member.Tag.Get("json"), ",")
					visit(append(slices.Clip(keys), name), member.Type)
				}
			}
		}
		visit(nil, reflect.TypeOf(spec))
		if len(unused) > 0 {
			t.Errorf("%s has no fields %v", kind, unused)
		}
	}
}

func TestDoubtsAboutASource(t *testing.T) {
	source := func(spec string) *unstructured.Unstructured {
		u := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte("{kind: GitRepository, metadata: {name: a}, spec: {"+spec+"}}"), &u.Object); err != nil {
			t.Fatal(err)
		}
		return u
	}
	for _, tc := range []struct {
		before, after string
		newRevision   bool
		want          string
	}{
		{before: "url: a", after: "url: b, provider: generic, suspend: false", newRevision: true},
		{before: "ref: {future: x}", after: "ref: {future: x}", want: "does not know spec.ref.future"},
		{before: "proxySecretRef: {name: a}", after: "proxySecretRef: {name: a}", newRevision: true},
		{before: "proxySecretRef: {name: a}", after: "proxySecretRef: {name: b}", want: "spec.proxySecretRef"},
		{before: "verify: {mode: HEAD}", after: "verify: {mode: HEAD}"},
		{before: "verify: {mode: HEAD}", after: "verify: {mode: HEAD}", newRevision: true, want: "signature"},
	} {
		got := strings.Join(fieldTables[gitRepository].doubts(source(tc.before), source(tc.after), tc.newRevision), "; ")
		if (got == "") != (tc.want == "") || !strings.Contains(got, tc.want) {
			t.Errorf("%+v: got %q", tc, got)
		}
	}
}
