package health

import (
	"fmt"
	"strings"
	"testing"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"sigs.k8s.io/yaml"

	"github.com/trueup-gitops/trueup/internal/object"
)

func TestOf(t *testing.T) {
	const (
		job      = "apiVersion: batch/v1, kind: Job, "
		pod      = "apiVersion: v1, kind: Pod, "
		hookPod  = pod + "metadata: {annotations: {helm.sh/hook: pre-install}}, spec: {restartPolicy: Never}, "
		web      = "apiVersion: apps/v1, kind: Deployment, "
		onDelete = "apiVersion: apps/v1, kind: StatefulSet, metadata: {generation: 1}, spec: {replicas: 1, updateStrategy: {type: OnDelete}}, "
		widget   = "apiVersion: example.com/v1, kind: Widget, metadata: {generation: 2}, "
	)
	expectAll(t, nil, map[string]expectation{
		"without a status":     {"apiVersion: v1, kind: ConfigMap", Ready, ""},
		"being deleted":        {"apiVersion: v1, kind: ConfigMap, metadata: {deletionTimestamp: '2030-01-01T00:00:00Z'}", Progressing, "deleted"},
		"running Job":          {job + "status: {active: 1, startTime: '2030-01-01T00:00:00Z'}", Progressing, "1 active"},
		"complete Job":         {job + "status: {conditions: [{type: Complete, status: 'True'}]}", Ready, ""},
		"failed Job":           {job + "status: {conditions: [{type: Failed, status: 'True', reason: DeadlineExceeded}]}", Failed, "DeadlineExceeded"},
		"suspended Job":        {job + "spec: {suspend: true}", Suspended, "suspended"},
		"Job that is exempt":   {job + "metadata: {annotations: {trueup.gitops/wait: disabled}}", Ready, ""},
		"failed Pod":           {pod + "status: {phase: Failed, reason: Evicted}", Failed, "Evicted"},
		"running hook Pod":     {hookPod + "status: {phase: Running, conditions: [{type: Ready, status: 'True'}]}", Progressing, "not completed"},
		"finished hook Pod":    {hookPod + "status: {phase: Succeeded}", Ready, ""},
		"unobserved rollout":   {web + "metadata: {generation: 2}, status: {observedGeneration: 1}", Progressing, "generation"},
		"paused rollout":       {web + "spec: {paused: true}, status: {}", Dormant, "paused"},
		"rollout past its end": {web + "status: {conditions: [{type: Progressing, status: 'False', reason: ProgressDeadlineExceeded}]}", Failed, "deadline"},
		"stale Ready":          {widget + "status: {conditions: [{type: Ready, status: 'True', observedGeneration: 1}]}", Progressing, "generation 1, not 2"},
		"stale failure":        {widget + "status: {conditions: [{type: Stalled, status: 'True', observedGeneration: 1}]}", Progressing, "generation 1, not 2"},
		"fresh Ready": {
			widget + "status: {conditions: [{type: Ready, status: 'True', observedGeneration: 2}, {type: Old, observedGeneration: 1}]}", Ready, "",
		},
		"not Ready":         {widget + "status: {conditions: [{type: Ready, status: 'False', message: no quorum}]}", Progressing, "no quorum"},
		"unreadable status": {widget + "status: {observedGeneration: abc}", Unknown, "nothing that trueup understands"},
		"API that is down": {
			"apiVersion: apiregistration.k8s.io/v1, kind: APIService, " +
				"status: {conditions: [{type: Available, status: 'False', reason: MissingEndpoints}]}",
			Progressing, "MissingEndpoints",
		},
		"OnDelete StatefulSet that is down":  {onDelete + "status: {observedGeneration: 1, replicas: 1}", Progressing, "Ready: 0/1"},
		"OnDelete StatefulSet with old Pods": {onDelete + "status: {observedGeneration: 1, readyReplicas: 1, currentRevision: a, updateRevision: b}", Ready, ""},
	})
}

// expectation is an object in YAML's flow style without its braces, with its state and a part of the reason.
type expectation struct {
	object string
	state  State
	reason string
}

func parseObject(t *testing.T, fields string) *unstructured.Unstructured {
	t.Helper()
	encoded, err := yaml.YAMLToJSON([]byte("{" + fields + "}"))
	if err != nil {
		t.Fatal(fields, err)
	}
	u, err := object.Decode(encoded)
	if err != nil {
		t.Fatal(fields, err)
	}
	return u
}

func expectAll(t *testing.T, rules Rules, cases map[string]expectation) {
	t.Helper()
	for name, c := range cases {
		u := parseObject(t, c.object)
		judge := &Judge{HasStatus: func(kind schema.GroupVersionKind) bool { return kind.Kind != "Setting" }}
		if rule := rules.For(u.GroupVersionKind().GroupKind()); rule != nil {
			judge.Assign("set", map[object.ID]*Rule{object.IDOf(u): rule})
		}
		if got := judge.Of(u); got.State != c.state || !strings.Contains(got.Reason, c.reason) {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestConventions(t *testing.T) {
	status := func(fields string) string {
		return "apiVersion: example.com/v1, kind: Widget, metadata: {generation: 2}, status: {" + fields + "}"
	}
	conditions := func(items string) string { return status("conditions: [" + items + "]") }
	parent := func(name, accepted string, generation int) string {
		return fmt.Sprintf("{parentRef: {name: %s}, conditions: [{type: Accepted, status: '%s', reason: Why, observedGeneration: %d}]}", name, accepted, generation)
	}
	const ready = "{type: Ready, status: 'True'}, "
	expectAll(t, nil, map[string]expectation{
		"no status yet":           {status(""), Unknown, "no status yet"},
		"no status ever":          {"apiVersion: example.com/v1, kind: Setting", Ready, ""},
		"nothing understood":      {status("users: 3, phase: Hibernating"), Unknown, "nothing that trueup understands"},
		"available":               {conditions("{type: Available, status: 'True'}"), Ready, ""},
		"not available":           {conditions("{type: Available, status: 'False', message: no quorum}"), Progressing, "Available is False: no quorum"},
		"ready, and not synced":   {conditions(ready + "{type: Synced, status: 'False', reason: Denied}"), Progressing, "Synced is False: Denied"},
		"ready, and degraded":     {conditions(ready + "{type: Degraded, status: 'True'}"), Progressing, "Degraded is True"},
		"ready after a failure":   {conditions(ready + "{type: BackupFailed, status: 'True'}"), Ready, ""},
		"not degraded":            {conditions("{type: Available, status: 'True'}, {type: Degraded, status: 'False', reason: NoError}"), Ready, ""},
		"no upgrade available":    {conditions("{type: Available, status: 'True'}, {type: UpgradeAvailable, status: 'False'}"), Ready, ""},
		"a part is unhealthy":     {conditions("{type: StoreHealthy, status: 'False'}"), Progressing, "StoreHealthy"},
		"a part is turned off":    {conditions("{type: Available, status: 'True'}, {type: StoreHealthy, status: Unknown}"), Ready, ""},
		"a failure by its reason": {conditions("{type: Applied, status: 'False', reason: ApplyFailed}"), Progressing, "ApplyFailed"},
		"a log of conditions":     {conditions("{type: Ready, status: 'False', lastTransitionTime: a}, {type: Ready, status: 'True', lastTransitionTime: b}"), Ready, ""},
		"a boolean for a status":  {conditions("{type: Ready, status: false}"), Progressing, "Ready is false"},
		"stalled":                 {conditions("{type: Stalled, status: 'True', message: bad spec}"), Failed, "bad spec"},
		"a failing phase":         {status("state: ConfigError, message: no such key"), Progressing, "its state is ConfigError: no such key"},
		"a sentence for a phase":  {status("status: synced with no error"), Unknown, ""},
		"a good phase":            {status("phase: Running"), Ready, ""},
		"a flag":                  {status("readyToUse: false"), Progressing, "readyToUse"},
		"one parent rejects it":   {status("parents: [" + parent("a", "True", 2) + "," + parent("b", "False", 2) + "]"), Progressing, "parent b, Accepted is False: Why"},
		"a former parent did":     {status("parents: [" + parent("a", "True", 2) + "," + parent("b", "False", 1) + "]"), Ready, ""},
		"no parent has looked":    {status("parents: [" + parent("a", "True", 1) + "]"), Progressing, "generation 1, not 2"},
		"scaled to zero":          {conditions("{type: Available, status: 'False'}") + ", spec: {replicas: 0}", Dormant, "zero"},
	})
}

func TestClaimUnderItsClass(t *testing.T) {
	claim := func(annotations string) Health {
		return (*Judge)(nil).Of(parseObject(t, "apiVersion: v1, kind: PersistentVolumeClaim, metadata: {annotations: {"+annotations+"}}, "+
			"spec: {storageClassName: fast}, status: {phase: Pending}"))
	}
	idle, provisioning, selected := claim(""), claim("volume.kubernetes.io/storage-provisioner: x"), claim("volume.kubernetes.io/selected-node: x")
	for name, c := range map[string]struct {
		health Health
		ready  bool
	}{
		"it lacks only a Pod": {idle.Under(BindsForAPod), true}, "it has a Pod": {selected.Under(BindsForAPod), false},
		"it is to bind at once": {idle.Under(BindsAtOnce), false},
		"nobody provisions it":  {idle.Under(BindingUnread), true}, "somebody provisions it": {provisioning.Under(BindingUnread), false},
	} {
		if (c.health.State == Ready) != c.ready {
			t.Errorf("%s: %+v", name, c.health)
		}
	}
}

func TestObjectKeepsItsRuleWhenItChangesSets(t *testing.T) {
	u := parseObject(t, "apiVersion: example.com/v1, kind: Widget, metadata: {name: w}")
	rule := &Rule{}
	rules := map[object.ID]*Rule{object.IDOf(u): rule}
	judge := &Judge{}
	for _, set := range []string{"giver", "receiver", "giver"} {
		judge.Assign(set, rules)
	}
	if changed := judge.Assign("giver", nil); len(changed) > 0 || judge.ruleOf(u) != rule {
		t.Fatalf("the receiver has lost its rule, and %v changed", changed)
	}
	if changed := judge.Assign("receiver", nil); len(changed) != 1 || judge.ruleOf(u) != nil {
		t.Fatalf("the rule has outlasted both sets, and %v changed", changed)
	}
}
