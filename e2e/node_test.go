package e2e

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
)

// The images that a node does not simply run to success.
const failingImage, hangingImage = "failing", "hanging"

const (
	jobCompleted = `startTime: '2020-01-01T00:00:00Z', succeeded: 1, completionTime: '2020-01-01T00:01:00Z',
	  conditions: [{type: SuccessCriteriaMet, status: 'True'}, {type: Complete, status: 'True'}]`
	jobFailed = `startTime: '2020-01-01T00:00:00Z', failed: 1,
	  conditions: [{type: FailureTarget, status: 'True'}, {type: Failed, status: 'True', reason: BackoffLimitExceeded}]`
)

// node stands in for the controllers and kubelets that run a namespace's Jobs and Deployments.
type node struct {
	w  *world
	mu sync.Mutex
	// ran has the name of each Job, and name:image of each Deployment, in the order in which they were first seen.
	ran  []string
	seen map[string]bool
	// overlapped is set if a Job was created while an earlier one had yet to end.
	overlapped bool
	// failsJobs has every Job fail, whatever its image.
	failsJobs atomic.Bool
	// hangsDeployments does the like for Deployments.
	hangsDeployments atomic.Bool
	// delaysVanishing gives Helm time to begin its watch of a Job that deletes itself. It would else wait for ever.
	delaysVanishing atomic.Bool
}

func (w *world) node() *node {
	n := &node{w: w, seen: map[string]bool{}}
	w.Cleanup(repeat(40*time.Millisecond, func(int) { n.work() }))
	return n
}

func (n *node) work() {
	n.mu.Lock()
	defer n.mu.Unlock()
	running := 0
	for _, kind := range []string{"Deployment", "Job"} {
		resource, _ := n.w.at(kind + "/")
		list, err := resource.List(context.Background(), metav1.ListOptions{})
		if err != nil {
			continue
		}
		for _, u := range list.Items {
			if run := fmt.Sprint(u.GetUID(), u.GetGeneration()); !n.seen[run] {
				n.seen[run] = true
				n.run(&u)
				if kind == "Job" {
					running++
				}
			}
		}
	}
	n.overlapped = n.overlapped || running > 1
}

func (n *node) run(u *unstructured.Unstructured) {
	image := textAt(u.Object, container+"image")
	if u.GetKind() == "Deployment" {
		n.ran = append(n.ran, u.GetName()+":"+image)
		if image != hangingImage && !n.hangsDeployments.Load() {
			n.w.setAvailable(u, 1)
		}
		return
	}
	n.ran = append(n.ran, u.GetName())
	if n.failsJobs.Load() {
		image = failingImage
	}
	if n.delaysVanishing.Load() && textAt(u.Object, "spec ttlSecondsAfterFinished") != absent {
		time.Sleep(2 * time.Second)
	}
	switch image {
	case hangingImage:
	case failingImage:
		n.w.endJob(u, jobFailed)
	default:
		n.w.endJob(u, jobCompleted)
	}
}

// endJob deletes a Job with a TTL at once. A Job that has been replaced meanwhile is left alone.
func (w *world) endJob(job *unstructured.Unstructured, status string) {
	address := "Job/" + job.GetName()
	patch := fmt.Sprintf(`{metadata: {uid: %s}, status: {%s}}`, job.GetUID(), status)
	err := w.tryEdit("node", address, patch, "status")
	if err != nil { // Kubernetes 1.30 refuses the condition that later versions demand.
		err = w.tryEdit("node", address, strings.Replace(patch, "{type: SuccessCriteriaMet, status: 'True'}, ", "", 1), "status")
	}
	if err == nil && textAt(job.Object, "spec ttlSecondsAfterFinished") != absent {
		resource, name := w.at(address)
		_ = resource.Delete(context.Background(), name, metav1.DeleteOptions{
			Preconditions: &metav1.Preconditions{UID: new(job.GetUID())}, PropagationPolicy: new(metav1.DeletePropagationBackground),
		})
	}
}

func (w *world) setAvailable(u *unstructured.Unstructured, replicas int) {
	_ = w.tryEdit("node", "Deployment/"+u.GetName(), fmt.Sprintf(`{status: {observedGeneration: %d, replicas: 1, updatedReplicas: 1, readyReplicas: %d, availableReplicas: %[2]d,
	  conditions: [{type: Available, status: 'True'}, {type: Progressing, status: 'True', reason: NewReplicaSetAvailable}]}}`, u.GetGeneration(), replicas), "status")
}

// hasRun checks what has run since the last check.
func (n *node) hasRun(want ...string) {
	n.w.Helper()
	n.work()
	n.mu.Lock()
	defer n.mu.Unlock()
	if !slices.Equal(n.ran, want) {
		n.w.Fatalf("these have run: %s\nwant: %s", strings.Join(n.ran, " "), strings.Join(want, " "))
	}
	n.ran = nil
}

// takeJobs returns the Jobs that have run since the last check.
func (n *node) takeJobs() []string {
	n.work()
	n.mu.Lock()
	defer n.mu.Unlock()
	jobs := slices.DeleteFunc(n.ran, func(name string) bool { return strings.Contains(name, ":") })
	n.ran = nil
	return jobs
}

// forget first catches up, or what was written just now would count for the next check.
func (n *node) forget() {
	n.work()
	n.mu.Lock()
	defer n.mu.Unlock()
	n.ran = nil
}

func (n *node) count(name string) int {
	n.mu.Lock()
	defer n.mu.Unlock()
	return len(slices.DeleteFunc(slices.Clone(n.ran), func(ran string) bool { return ran != name }))
}

// keyed returns a name with annotations, given as keys and values in turn.
func keyed(name string, pairs ...string) string {
	var entries []string
	for pair := range slices.Chunk(pairs, 2) {
		entries = append(entries, fmt.Sprintf("%s: %q", pair[0], pair[1]))
	}
	return name + ", annotations: {" + strings.Join(entries, ", ") + "}"
}

const (
	waveKey      = "trueup.gitops/wave"
	dependsOnKey = "config.kubernetes.io/depends-on"
	helmHook     = "helm.sh/hook"
	helmWeight   = "helm.sh/hook-weight"
	helmPolicy   = "helm.sh/hook-delete-policy"
	argoHook     = "argocd.argoproj.io/hook"
	argoWave     = "argocd.argoproj.io/sync-wave"
	argoPolicy   = "argocd.argoproj.io/hook-delete-policy"
)

func running(meta, image string) string { return deployment(meta, "", "image: '"+image+"',") }

// rollOut starts a single pass, and does not wait for it.
func (w *world) rollOut(args ...string) *run {
	return w.start(binary, slices.Concat(w.flags, []string{"--once", "--output=json"}, args)...)
}

func (r *run) awaitOutput(parts ...string) *run {
	r.w.Helper()
	eventually(r.w.T, fmt.Sprintf("the output has %q", parts), func() bool { return hasLine(r.output(), parts...) })
	return r
}
