package redact

import "testing"

func TestSecrets(t *testing.T) {
	var secrets Secrets
	secrets.AddObject(map[string]any{"kind": "Secret", "data": map[string]any{"long": "aHVudGVyMgoidHdvIg==", "short": "eA=="}})
	for text, want := range map[string]string{
		"got aHVudGVyMgoidHdvIg==":  "got ***",
		`got "hunter2\n\"two\""`:    `got "***"`,
		"first line hunter2":        "first line ***",
		`Secret example: value "x"`: `Secret example: value "***"`,
	} {
		if got := secrets.Text(text); got != want {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestURLs(t *testing.T) {
	for text, want := range map[string]string{
		`Get "https://user:p@ss/w0rd@example.com/a?token=x": failed`: `Get "https://example.com/a": failed`,
		"https://token@example.com":                                  "https://example.com",
		"oci://u:p@example.com/shop@sha256:abc":                      "oci://example.com/shop@sha256:abc",
		"git@example.com:shop.git":                                   "git@example.com:shop.git",
	} {
		if got := URLs(text); got != want {
			t.Errorf("%q became %q", text, got)
		}
	}
}

func TestPrintable(t *testing.T) {
	if got, want := Printable("a\x1b[2J\n\u202e\u009bé"), `a\x1b[2J\n\u202e\u009bé`; got != want {
		t.Errorf("got %s", got)
	}
}
