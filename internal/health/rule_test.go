package health

import (
	"strings"
	"testing"
)

const header = "apiVersion: trueup.gitops/v1\nkind: HealthRules\nrules:\n"

func TestUsersRules(t *testing.T) {
	rules, err := Parse("rules.yaml", []byte(header+`
- apiVersion: example.com/v1
  kind: Database
  suspended: spec.?asleep.orValue(false)
  inProgress: status.?busy.orValue(false)
  failed: status.phase == 'Broken'
  current: status.phase == 'Up'
  message: status.detail
- {apiVersion: example.com/v1, current: self.extra == 1}
- {apiVersion: example.com/v1, kind: Costly, current: "spec.l.all(a, spec.l.all(b, spec.l.all(c, a + b + c >= 0)))"}
- {apiVersion: example.com/v1, kind: Vague, current: status.phase}
- {apiVersion: "*.example.org/v1", current: "false"}
- {apiVersion: cert-manager.io/v1, kind: Certificate, current: "true"}
- {apiVersion: v1, kind: Service, current: "has(spec.clusterIP)"}`))
	if err != nil {
		t.Fatal(err)
	}
	const database = "apiVersion: example.com/v2, kind: Database, metadata: {generation: 2}, spec: {}, "
	expectAll(t, rules, map[string]expectation{
		"current":                   {database + "status: {phase: Up, conditions: [{type: Ready, status: 'False'}]}", Ready, ""},
		"failed":                    {database + "status: {phase: Broken, detail: disk full}", Failed, "disk full"},
		"in progress comes first":   {database + "status: {phase: Broken, busy: true}", Progressing, "its phase is Broken"},
		"neither":                   {database + "status: {phase: Down}", Progressing, "its phase is Down"},
		"an earlier generation":     {database + "status: {phase: Up, observedGeneration: 1}", Progressing, "generation 1, not 2"},
		"no status":                 {database, Progressing, "no status yet"},
		"a missing field":           {database + "status: {other: 1}", Progressing, "failed: no such key: phase"},
		"suspended":                 {"apiVersion: example.com/v1, kind: Database, spec: {asleep: true}", Dormant, "suspended is true"},
		"the group's rule":          {"apiVersion: example.com/v1, kind: Other, extra: 2", Progressing, "current is false"},
		"a pattern":                 {"apiVersion: a.b.example.org/v1, kind: Other", Progressing, "current is false"},
		"past the limit":            {"apiVersion: example.com/v1, kind: Costly, status: {a: 1}, spec: {l: [" + strings.Repeat("1,", 2000) + "]}", Progressing, "cost limit"},
		"no boolean":                {"apiVersion: example.com/v1, kind: Vague, status: {phase: Up}", Progressing, "type string, and must give a bool"},
		"over a built-in rule":      {"apiVersion: cert-manager.io/v1, kind: Certificate", Ready, ""},
		"over a kind of Kubernetes": {"apiVersion: v1, kind: Service, spec: {}, status: {loadBalancer: {}}", Progressing, "current is false"},
	})
}

func TestBadRuleIsRefusedWithItsLine(t *testing.T) {
	const start = "- apiVersion: example.com/v1\n  kind: Database\n"
	for rule, want := range map[string]string{
		start:                                                            "rules.yaml:4: a rule needs current",
		start + "  current: status.phase ==":                             "rules.yaml:6: current: Syntax error",
		start + "  current: staus.phase == 'Up'":                         "rules.yaml:6: current: undeclared reference to 'staus'",
		start + "  current: status.phase == Up":                          "a text needs quotes",
		start + "  current: size(status.items)":                          "rules.yaml:6: current: it gives a value of type int",
		start + "  current: true\n  message: 1 + 1":                      "rules.yaml:7: message: it gives a value of type int",
		start + "  current: status.a.matches('(')":                       "rules.yaml:6: current: error parsing regexp",
		start + "  current: ! has(status.error)":                         "rules.yaml:6: current: YAML takes a leading !",
		start + "  current: !status.broken":                              "rules.yaml:6: a value has an unknown YAML tag",
		start + "  ready: true":                                          `rules.yaml:6: unknown key "ready"`,
		"- {apiVersion: example.com, current: true}":                     "rules.yaml:4: apiVersion:",
		"- {apiVersion: example.com/v1, kind: databases, current: true}": "rules.yaml:4: kind:",
		start + "  current: true\n" + start + "  current: false":         "rules.yaml:7: there is a rule for Database already",
	} {
		if _, err := Parse("rules.yaml", []byte(header+rule)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: %v, want %s", rule, err, want)
		}
	}
}
