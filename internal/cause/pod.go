package cause

import (
	"cmp"
	"slices"

	corev1 "k8s.io/api/core/v1"
)

// trouble is how much a Pod or a container has to say about a failure.
type trouble int

const (
	none trouble = iota
	// leftover is a Pod that is going, or that the kubelet has ended. It is seldom why a workload is unready now.
	leftover
	unready
	broken
)

// isWorse reports whether a Pod explains more than the worst so far, which may be nil. A newer one has the newer spec.
func isWorse(pod, worst *corev1.Pod) bool {
	if worst == nil {
		return troubleOf(pod) > none
	}
	return cmp.Or(cmp.Compare(troubleOf(pod), troubleOf(worst)), pod.CreationTimestamp.Compare(worst.CreationTimestamp.Time)) > 0
}

func troubleOf(pod *corev1.Pod) trouble {
	_, ofContainer := worstContainer(pod)
	switch {
	case pod.Status.Phase == corev1.PodSucceeded, ofContainer < broken && conditionOf(pod, corev1.PodReady).Status == corev1.ConditionTrue:
		return none
	case pod.DeletionTimestamp != nil, pod.Status.Phase == corev1.PodFailed && pod.Spec.RestartPolicy == corev1.RestartPolicyAlways:
		return leftover
	case pod.Status.Phase == corev1.PodFailed, conditionOf(pod, corev1.PodScheduled).Status == corev1.ConditionFalse:
		return broken
	}
	return max(ofContainer, unready)
}

func conditionOf(pod *corev1.Pod, kind corev1.PodConditionType) corev1.PodCondition {
	for _, condition := range pod.Status.Conditions {
		if condition.Type == kind {
			return condition
		}
	}
	return corev1.PodCondition{}
}

// worstContainer returns the first that is in most trouble. Init containers come first, as the others wait for them.
func worstContainer(pod *corev1.Pod) (worst corev1.ContainerStatus, most trouble) {
	for _, container := range slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses) {
		if t := troubleOfContainer(container); t > most {
			worst, most = container, t
		}
	}
	return worst, most
}

func troubleOfContainer(c corev1.ContainerStatus) trouble {
	switch waiting, ended := c.State.Waiting, c.State.Terminated; {
	case ended != nil && ended.ExitCode == 0, c.Ready:
		return none
	case ended != nil, c.LastTerminationState.Terminated != nil:
		return broken
	case waiting != nil && waiting.Reason != "ContainerCreating" && waiting.Reason != "PodInitializing":
		return broken
	}
	return unready
}

// secretsUsedBy returns the Secrets whose values the Pod's programs have, and so may print.
func secretsUsedBy(pod *corev1.Pod) (names []string) {
	for _, container := range slices.Concat(pod.Spec.InitContainers, pod.Spec.Containers) {
		for _, variable := range container.Env {
			if from := variable.ValueFrom; from != nil && from.SecretKeyRef != nil {
				names = append(names, from.SecretKeyRef.Name)
			}
		}
		for _, from := range container.EnvFrom {
			if from.SecretRef != nil {
				names = append(names, from.SecretRef.Name)
			}
		}
	}
	for _, volume := range pod.Spec.Volumes {
		if volume.Secret != nil {
			names = append(names, volume.Secret.SecretName)
		}
		for _, source := range cmp.Or(volume.Projected, &corev1.ProjectedVolumeSource{}).Sources {
			if source.Secret != nil {
				names = append(names, source.Secret.Name)
			}
		}
	}
	return slices.Compact(slices.Sorted(slices.Values(names)))
}
