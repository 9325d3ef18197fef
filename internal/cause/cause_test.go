package cause

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/trueup-gitops/trueup/internal/object"
)

func parse[T any](t *testing.T, fields string) *T {
	t.Helper()
	value := new(T)
	if err := yaml.UnmarshalStrict([]byte("{"+fields+"}"), value); err != nil {
		t.Fatal(err)
	}
	return value
}

const (
	named    = "metadata: {name: web-1, namespace: shop}, "
	crashing = `containerStatuses: [{name: proxy, ready: true}, {name: app, state: {waiting: {reason: CrashLoopBackOff, message: back-off}},
	  lastState: {terminated: {exitCode: 3, reason: Error, message: "cannot log in with hunter2-hunter2\n  ^\n"}}}]`
	unschedulable = "phase: Pending, conditions: [{type: PodScheduled, status: 'False', message: '0/3 nodes are available: 3 Insufficient cpu.'}]"
)

func TestWords(t *testing.T) {
	pull := strings.Repeat("failed to resolve registry.example.com/shop/web:9: ", 12) + "401 Unauthorized"
	for name, c := range map[string]struct {
		status, warning    string
		unmaskable, hidden bool
		want               string
	}{
		"a crash": {
			status: crashing,
			want: "in Pod web-1, container app is in CrashLoopBackOff, and last exited with code 3 (Error: cannot log in with *** ^); " +
				"run: kubectl logs -n shop web-1 -c app --previous",
		},
		"a Secret that may not be read": {
			status: crashing, warning: "reason: Unhealthy, message: 'probe failed: t0ken'", unmaskable: true,
			want: "exited with code 3 (Error); last warning: Unhealthy; run:",
		},
		"a bad image": {
			status:  "containerStatuses: [{name: app, state: {waiting: {reason: ImagePullBackOff, message: pulling web:9}}}]",
			warning: "reason: Failed, message: 'https://bot:pw@r.example.com/web: not found'",
			want:    "is waiting (ImagePullBackOff: pulling web:9); last warning: Failed: https://r.example.com/web: not found; run: kubectl describe pod -n shop web-1",
		},
		"a long message from the runtime": {
			status:  "containerStatuses: [{name: app, state: {waiting: {reason: ErrImagePull, message: '" + pull + "'}}}]",
			warning: "reason: Failed, message: 'Failed to pull image: " + pull + "'",
			want:    "401 Unauthorized); run: kubectl describe",
		},
		"a log that is cut within a secret": {
			status: `containerStatuses: [{name: app, state: {terminated: {exitCode: 1, message: "ter2-hunter2\n` + strings.Repeat("x", logTail) + `\nthe end"}}}]`,
			want:   "xx the end); run:",
		},
		"an object whose values are secret": {
			status: crashing, warning: "reason: Unhealthy, message: 'probe failed: ter2'", hidden: true,
			want: "CrashLoopBackOff, and last exited with code 3 (Error); last warning: Unhealthy; run: kubectl logs",
		},
		"an init container": {
			status: "initContainerStatuses: [{name: a, state: {terminated: {exitCode: 0}}}, {name: b, state: {terminated: {exitCode: 137, reason: OOMKilled}}}], " +
				"containerStatuses: [{name: app, state: {waiting: {reason: PodInitializing}}}]",
			want: "container b exited with code 137 (OOMKilled); run: kubectl logs -n shop web-1 -c b",
		},
		"no room": {
			status: unschedulable, warning: "reason: FailedScheduling, message: '0/3 nodes are available: 3 Insufficient cpu.'",
			want: "cannot be scheduled: 0/3 nodes are available: 3 Insufficient cpu.; run: kubectl describe",
		},
		"a failing probe": {
			status: "containerStatuses: [{name: app, state: {running: {}}}]", warning: "reason: Unhealthy, message: " + strings.Repeat("x", maxQuote-5) + "hunter2-hunter2",
			want: "is running, and not ready; last warning: Unhealthy: " + strings.Repeat("x", maxQuote-5) + "***; run: kubectl logs",
		},
	} {
		e := evidence{pod: parse[corev1.Pod](t, named+"status: {"+c.status+"}"), secrets: []string{"hunter2-hunter2"}, unmaskable: c.unmaskable, hidden: c.hidden}
		if c.warning != "" {
			e.warning = parse[corev1.Event](t, c.warning)
		}
		if got := e.String(); !strings.Contains(got, c.want) || strings.Contains(got, "ter2") {
			t.Errorf("%s: %s", name, got)
		}
	}
}

func TestWorstPod(t *testing.T) {
	const old, young = "metadata: {creationTimestamp: '2030-01-01T00:00:00Z'}, ", "metadata: {creationTimestamp: '2030-01-02T00:00:00Z'}, "
	var worst *corev1.Pod
	for i, fields := range []string{
		young + "spec: {restartPolicy: Always}, status: {phase: Failed, reason: Evicted}",
		young + "status: {containerStatuses: [{name: app, state: {waiting: {reason: ContainerCreating}}}]}",
		old + "status: {" + crashing + "}",
		young + "status: {" + unschedulable + "}",
	} {
		pod := parse[corev1.Pod](t, fields)
		if !isWorse(pod, worst) || (worst != nil && isWorse(worst, pod)) {
			t.Errorf("Pod %d does not explain more than the one before", i)
		}
		worst = pod
	}
	if isWorse(parse[corev1.Pod](t, "status: {conditions: [{type: Ready, status: 'True'}]}"), nil) {
		t.Error("a ready Pod is taken for a cause")
	}
}

func TestOnlyItsOwnPodsCount(t *testing.T) {
	for owner, want := range map[string]bool{
		"kind: StatefulSet, name: web, uid: own": true, "kind: ReplicaSet, name: web-5d9c, uid: x": true,
		"kind: ReplicaSet, name: web-admin-5d9c, uid: x": false, "kind: Job, name: web-migrate, uid: x": false,
	} {
		pod := parse[corev1.Pod](t, "metadata: {uid: p, ownerReferences: [{controller: true, "+owner+"}]}")
		if belongsTo(pod, object.ID{Name: "web"}, "own") != want {
			t.Errorf("%s: want %t", owner, want)
		}
	}
}
