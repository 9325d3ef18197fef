package secrecy

import (
	"slices"
	"testing"

	"sigs.k8s.io/yaml"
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
