package redact

import "testing"

func TestValues(t *testing.T) {
	for message, want := range map[string]string{
		`Service "web" is invalid: spec.ports[0].port: Invalid value: 70000: must be between 1 and 65535`: `Service "web" is invalid: spec.ports[0].port: Invalid value: …: must be between 1 and 65535`,
		`spec.type: Unsupported value: "a \"b\": c": supported values: "X", "Y"`:                          `spec.type: Unsupported value: …: supported values: "X", "Y"`,
		`spec.selector: Invalid value: {"matchLabels":{"app":"internal"}}: field is immutable`:            `spec.selector: Invalid value: …: field is immutable`,
		`spec: Invalid value: v1.Selector{Labels:map[string]string{"a":"b"}}: field is immutable`:         `spec: Invalid value: …: field is immutable`,
		`Failed to pull image "shop:v2": not found`:                                                       `Failed to pull image "shop:v2": not found`,
		`admission webhook "a.example.com" denied the request: host 'db.internal' isn't allowed`:          `admission webhook "a.example.com" denied the request: host … isn't allowed`,
		"line 3: cannot unmarshal !!str `hunter` into int":                                                "line 3: cannot unmarshal !!str … into int",
		`.spec.containers[name="app"].env: got {"name":"TOKEN","value":"abc"}`:                            `.spec.containers[name="app"].env: got {…:…,…:…}`,
		`the set's file isn't there`:                         `the set's file isn't there`,
		`GET https://user:pass@example.com/a?token=x failed`: `GET https://example.com/a failed`,
	} {
		if got := Values(message); got != want {
			t.Errorf("got  %s\nwant %s", got, want)
		}
	}
}

func TestPath(t *testing.T) {
	for path, want := range map[string]string{
		`.spec.hosts[="a]b"]`:           `.spec.hosts[…]`,
		`.spec.ports[=80].x`:            `.spec.ports[…].x`,
		`.spec.env[name="DEBUG"].value`: `.spec.env[name="DEBUG"].value`,
	} {
		if got := Path(path); got != want {
			t.Errorf("got %s, want %s", got, want)
		}
	}
}
