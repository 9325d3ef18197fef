package health

import (
	"strings"
	"testing"

	"sigs.k8s.io/yaml"

	"github.com/trueup-gitops/trueup/internal/object"
)

func TestOf(t *testing.T) {
	const (
		job     = "apiVersion: batch/v1, kind: Job, "
		pod     = "apiVersion: v1, kind: Pod, "
		hookPod = pod + "metadata: {annotations: {helm.sh/hook: pre-install}}, spec: {restartPolicy: Never}, "
		web     = "apiVersion: apps/v1, kind: Deployment, "
		widget  = "apiVersion: example.com/v1, kind: Widget, metadata: {generation: 2}, "
	)
	for name, c := range map[string]struct {
		object string
		state  State
		reason string
	}{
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
		"unreadable status": {widget + "status: {observedGeneration: abc}", Dormant, "cannot be read"},
		"API that is down": {
			"apiVersion: apiregistration.k8s.io/v1, kind: APIService, " +
				"status: {conditions: [{type: Available, status: 'False', reason: MissingEndpoints}]}",
			Progressing, "MissingEndpoints",
		},
	} {
		u, err := yaml.YAMLToJSON([]byte("{" + c.object + "}"))
		if err != nil {
			t.Fatal(name, err)
		}
		decoded, _ := object.Decode(u)
		if got := Of(decoded); got.State != c.state || !strings.Contains(got.Reason, c.reason) {
			t.Errorf("%s: %+v", name, got)
		}
	}
}
