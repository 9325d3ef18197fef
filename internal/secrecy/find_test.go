package secrecy

import (
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"sigs.k8s.io/yaml"

	"github.com/trueup-gitops/trueup/internal/object"
)

func TestLikelySecretsGoByTheNameOfAValue(t *testing.T) {
	for values, want := range map[string][]string{
		`{db: {password: hunter22, user: somebody}}`: {"hunter22"},
		`{token: [hunter22]}`:                        {"hunter22"},
		`{token: 12345678}`:                          {"12345678"},
		`{password: {value: hunter22}}`:              {"hunter22"},
		`{env: [{name: API_KEY, value: hunter22}, {name: REGION, value: far-east}]}`: {"hunter22"},
		`{secret: {name: some-name, value: harmless}}`:                               nil,
		`{existingSecret: some-name, password: short}`:                               nil,
	} {
		var tree map[string]any
		if err := yaml.Unmarshal([]byte(values), &tree); err != nil {
			t.Fatal(err)
		}
		if got := Likely(nil, tree); !slices.Equal(got, want) {
			t.Errorf("%s: got %q, want %q", values, got, want)
		}
	}
}

func TestJudge(t *testing.T) {
	const secret = "hunter-22"
	for manifest, want := range map[string]object.Secrecy{
		`{kind: ConfigMap, data: {a: harmless}}`:                                                object.Public,
		`{kind: ConfigMap, data: {a: 'db://hunter-22@host'}}`:                                   object.SecretValues,
		`{kind: ConfigMap, data: {a: aHVudGVyLTIy}}`:                                            object.SecretValues,
		`{kind: ConfigMap, data: {hunter-22: x}}`:                                               object.SecretThroughout,
		`{kind: Pod, spec: {env: [{name: hunter-22}]}}`:                                         object.SecretThroughout,
		`{kind: ConfigMap, metadata: {name: hunter-22}}`:                                        object.Public,
		`{kind: Secret, stringData: {password: password}}`:                                      object.SecretValues,
		`{kind: Secret, metadata: {labels: {a: its-own-1}}, stringData: {password: its-own-1}}`: object.SecretThroughout,
	} {
		u := &unstructured.Unstructured{}
		if err := yaml.Unmarshal([]byte(manifest), &u.Object); err != nil {
			t.Fatal(err)
		}
		if got := Judge(u, []string{secret}); got != want {
			t.Errorf("%s: got %+v, want %+v", manifest, got, want)
		}
	}
}
