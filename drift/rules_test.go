package drift

import (
	"os"
	"slices"
	"strings"
	"testing"
	"time"
)

const header = "apiVersion: trueup.gitops/v1\nkind: DriftRules\n"

func TestExampleRules(t *testing.T) {
	example, err := os.ReadFile("../examples/drift-rules.yaml")
	if err != nil {
		t.Fatal(err)
	}
	rules, err := ParseRules("rules.yaml", []byte("\ufeff"+strings.ReplaceAll(string(example)+"  - {match: {group: '', labels: 'tier in (db)'}, action: report}", "\n", "\r\n")))
	if err != nil {
		t.Fatal(err)
	}
	by := func(managers ...string) (fields []Field) {
		for _, manager := range managers {
			fields = append(fields, Field{Manager: manager})
		}
		return fields
	}
	database := map[string]string{"tier": "db"}
	for i, c := range []struct {
		drift  Drift
		action Action
		after  time.Duration
	}{
		{Drift{Kind: "NetworkPolicy", Namespace: "dev-1", Fields: by("kubectl-edit", "kubectl/v1")}, Correct, 30 * time.Minute},
		{Drift{Kind: "NetworkPolicy", Fields: by("kubectl-edit", "lens")}, "", 0},
		{Drift{Kind: "NetworkPolicy", Fields: by("kubectl-edit", "")}, "", 0},
		{Drift{Kind: "NetworkPolicy", Namespace: "dev-1", Deleted: true}, Report, 0},
		{Drift{APIVersion: "v1", Labels: database}, Report, 0},
		{Drift{APIVersion: "apps/v1", Labels: database}, "", 0},
	} {
		if got, err := rules.Decide(t.Context(), c.drift); err != nil || got.Action != c.action || got.After != c.after {
			t.Errorf("case %d: %+v, %v", i, got, err)
		}
	}
	if paths, _ := rules.Ignored(Drift{Kind: "deployment"}); len(paths) != 1 {
		t.Error("the letter case of a kind must not matter")
	}
	if paths, managers := rules.Ignored(Drift{Kind: "Deployment"}); !slices.Equal(paths, []string{".spec.replicas"}) || !slices.Equal(managers, []string{"vpa-updater"}) {
		t.Error(paths, managers)
	}
}

func TestBadRulesAreRefusedWithTheirLine(t *testing.T) {
	for text, want := range map[string]string{
		"":                                 "r:1: expected one DriftRules document",
		"kind: Rules":                      "r:1: the file must start with",
		header + "rule: []":                `r:3: unknown key "rule"`,
		header + "rules: {}":               "r:3: expected a list",
		header + "rules: []\nrules: []":    "r:4: duplicate key",
		header + "rules:\n- match: {}":     "r:4: a rule needs action",
		header + "ignore:\n- match: {}":    "r:4: an ignore entry needs",
		header + "ignore:\n- paths: [a.b]": `r:4: path "a.b"`,
		header + "rules:\n- action: correct\n  after: 30":            `r:5: after "30"`,
		header + "rules:\n- {action: report, after: 1m}":             "r:4: after delays",
		header + "rules:\n- {action: report, match: {name: '['}}":    "r:4: \"[\" is not a valid glob",
		header + "rules:\n- {action: report, match: {labels: {}}}":   "r:4: labels is a selector",
		header + "rules:\n- action: report\n  match:\n    kind:\n\n": "r:6: expected a single value",
	} {
		if _, err := ParseRules("r", []byte(text)); err == nil || !strings.HasPrefix(err.Error(), want) {
			t.Errorf("%q: got %v, want %s", text, err, want)
		}
	}
}
