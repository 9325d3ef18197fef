// Package cause finds out why an object is not ready, from its Pods and Events. It only reads.
package cause

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	apimeta "k8s.io/apimachinery/pkg/api/meta"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
)

const (
	// Most is how many objects of a set are looked into at one time. When many fail at once, they mostly share a cause.
	Most = 10
	// CommandMark comes before the command that shows more, which ends a cause.
	CommandMark = "; run: "
	// timeLimit keeps a slow server from holding up the error that the cause is for.
	timeLimit = 4 * time.Second
)

var (
	pods    = cluster.Core("Pod", "pods")
	events  = cluster.Core("Event", "events")
	secrets = cluster.Core("Secret", "secrets")
)

// Cause is what the Pods and Events of an object say. The zero value says nothing.
type Cause struct {
	Text string
	// HasPod is set if a Pod was found that is in trouble.
	HasPod bool
}

// After returns the object's own reason, followed by the cause.
func (c Cause) After(reason string) string { return strings.TrimSuffix(reason+"; "+c.Text, "; ") }

// Secrets is what the caller knows must not be shown.
type Secrets struct {
	Values redact.Secrets
	// InObject is set if the object itself has secret values that are not among those.
	InObject bool
}

// Of looks into the object with this UID, or if that is "", into whichever has the name.
// It masks the known secrets, and those that the Pod uses.
// What cannot be read is left out, as the caller has the object's own status to go by.
func Of(ctx context.Context, client *cluster.Client, id object.ID, uid types.UID, known Secrets) Cause {
	ctx, cancel := context.WithTimeout(ctx, timeLimit)
	defer cancel()
	u, _, _ := client.Find(ctx, id)
	if u != nil && uid == "" {
		uid = u.GetUID()
	} else if u != nil && u.GetUID() != uid {
		u = nil
	}
	found := evidence{secrets: slices.Clip(known.Values), hidden: known.InObject, pod: worstPod(ctx, client, id, uid, u)}
	if found.pod == nil {
		found.warning = lastWarning(ctx, client, id, uid)
		found.refusal = replicaFailure(u)
		return Cause{Text: found.String()}
	}
	found.warning = lastWarning(ctx, client, object.ID{Kind: "Pod", Namespace: found.pod.Namespace, Name: found.pod.Name}, found.pod.UID)
	for _, name := range secretsUsedBy(found.pod) {
		secret, err := client.Get(ctx, cluster.Ref{Resource: secrets, Namespace: id.Namespace, Name: name})
		found.unmaskable = found.unmaskable || err != nil
		if secret != nil {
			found.secrets.AddObject(map[string]any{"data": secret.Object["data"]})
		}
	}
	return Cause{Text: found.String(), HasPod: true}
}

// worstPod returns nil if the object has no Pod that is in trouble. u is nil if the object is gone.
func worstPod(ctx context.Context, client *cluster.Client, id object.ID, uid types.UID, u *unstructured.Unstructured) (worst *corev1.Pod) {
	consider := func(u *unstructured.Unstructured, _ cluster.Item) {
		pod := &corev1.Pod{}
		if runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, pod) == nil && belongsTo(pod, id, uid) && isWorse(pod, worst) {
			worst = pod
		}
	}
	if id.GroupKind() == object.Pod && u != nil {
		consider(u, cluster.Item{})
	} else if selector := selectorOf(id, uid, u); selector != "" {
		_, _ = client.List(ctx, cluster.Query{Ref: cluster.Ref{Resource: pods, Namespace: id.Namespace}, Labels: selector}, consider)
	}
	return worst
}

// selectorOf returns "" for an object that makes no Pods.
func selectorOf(id object.ID, uid types.UID, u *unstructured.Unstructured) string {
	if u == nil && id.GroupKind() == object.Job { // Its Pods outlast it for a moment.
		return batchv1.ControllerUidLabel + "=" + string(uid)
	}
	var workload struct {
		Spec struct {
			Selector *metav1.LabelSelector `json:"selector"`
			Template *struct{}             `json:"template"`
		} `json:"spec"`
	}
	if u == nil || id.Namespace == "" || runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, &workload) != nil || workload.Spec.Template == nil {
		return ""
	}
	selector, err := metav1.LabelSelectorAsSelector(workload.Spec.Selector)
	if err != nil {
		return ""
	}
	return selector.String()
}

// belongsTo leaves out the Pods of other workloads. In many charts a hook's Pods have the Deployment's labels.
func belongsTo(pod *corev1.Pod, id object.ID, uid types.UID) bool {
	controller := metav1.GetControllerOfNoCopy(pod)
	if controller == nil || controller.UID == uid || pod.UID == uid {
		return true
	}
	hash, isNamedAfter := strings.CutPrefix(controller.Name, id.Name+"-")
	return controller.Kind == "ReplicaSet" && isNamedAfter && !strings.Contains(hash, "-")
}

func lastWarning(ctx context.Context, client *cluster.Client, id object.ID, uid types.UID) (last *corev1.Event) {
	about := fields.Set{"type": corev1.EventTypeWarning, "involvedObject.kind": id.Kind, "involvedObject.name": id.Name}
	query := cluster.Query{Ref: cluster.Ref{Resource: events, Namespace: cmp.Or(id.Namespace, metav1.NamespaceDefault)}, Fields: about.AsSelector().String()}
	_, _ = client.List(ctx, query, func(u *unstructured.Unstructured, _ cluster.Item) {
		event := &corev1.Event{}
		if runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, event) != nil || event.Source.Component == "trueup" {
			return
		}
		if cmp.Or(event.InvolvedObject.UID, uid) == uid && saysMore(event, last) {
			last = event
		}
	})
	return last
}

// replicaFailure returns why a Deployment cannot create Pods. The Event for that is on its ReplicaSet.
func replicaFailure(u *unstructured.Unstructured) string {
	var workload struct {
		Status struct {
			Conditions []metav1.Condition `json:"conditions"`
		} `json:"status"`
	}
	if u == nil || runtime.DefaultUnstructuredConverter.FromUnstructured(u.Object, &workload) != nil {
		return ""
	}
	if failure := apimeta.FindStatusCondition(workload.Status.Conditions, "ReplicaFailure"); failure != nil && failure.Status == metav1.ConditionTrue {
		return failure.Message
	}
	return ""
}
