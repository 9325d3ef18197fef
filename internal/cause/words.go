package cause

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/trueup-gitops/trueup/internal/redact"
)

const (
	// maxQuote bounds each message of another program.
	maxQuote = 360
	// sameEnding is how many characters two messages must end in to count as one. A runtime puts its verdict last.
	sameEnding = 40
	// logTail is about the size at which the kubelet cuts a log that stands in for a termination message.
	logTail = 2000
)

// evidence is what was found. Any part may be missing.
type evidence struct {
	pod     *corev1.Pod
	warning *corev1.Event
	// refusal is why no Pod can be created.
	refusal string
	secrets redact.Secrets
	// unmaskable is set if the Pod has a Secret that could not be read. Nothing that its programs wrote is shown then.
	unmaskable bool
	// hidden is set if the object's own values are secret and not known. Only reasons and exit codes are shown then.
	hidden bool
}

func (e evidence) String() string {
	var parts []string
	if e.refusal != "" {
		parts = append(parts, e.because("it cannot create Pods", e.refusal))
	}
	if e.pod != nil {
		parts = append(parts, e.describePod())
	}
	if warning := e.describeWarning(); warning != "" && !repeats(strings.Join(parts, ""), e.quote(e.warning.Message)) {
		parts = append(parts, "last warning: "+warning)
	}
	if e.pod != nil {
		return strings.Join(parts, "; ") + CommandMark + nextCommand(e.pod)
	}
	return strings.Join(parts, "; ")
}

func repeats(said, message string) bool {
	return message != "" && strings.Contains(said, message[max(0, len(message)-sameEnding):])
}

// quote masks first, as a secret that is cut short would not be found.
func (e evidence) quote(text string) string {
	if e.hidden {
		return ""
	}
	return redact.Abridge(strings.Join(strings.Fields(redact.URLs(e.secrets.Text(text))), " "), maxQuote)
}

func (e evidence) because(reason, message string) string {
	return strings.Trim(reason+": "+e.quote(message), ": ")
}

func (e evidence) describePod() string {
	pod := e.pod
	container, trouble := worstContainer(pod)
	switch scheduled := conditionOf(pod, corev1.PodScheduled); {
	case scheduled.Status == corev1.ConditionFalse:
		return fmt.Sprintf("Pod %s cannot be scheduled: %s", pod.Name, cmp.Or(e.quote(scheduled.Message), scheduled.Reason))
	case pod.Status.Reason != "":
		return fmt.Sprintf("Pod %s is %s (%s)", pod.Name, pod.Status.Phase, e.because(pod.Status.Reason, pod.Status.Message))
	case trouble == none:
		return fmt.Sprintf("Pod %s is %s, and not ready", pod.Name, pod.Status.Phase)
	}
	return fmt.Sprintf("in Pod %s, container %s %s", pod.Name, container.Name, e.describeContainer(container))
}

func (e evidence) describeContainer(c corev1.ContainerStatus) string {
	waiting, last := c.State.Waiting, c.LastTerminationState.Terminated
	state := "is running, and not ready"
	switch {
	case c.State.Terminated != nil:
		return e.describeExit(c.State.Terminated)
	case waiting == nil:
	case waiting.Reason == "CrashLoopBackOff": // Its message only names the Pod again.
		state = "is in CrashLoopBackOff"
	case e.unmaskable && last != nil:
		state = "is waiting (" + waiting.Reason + ")"
	default:
		state = "is waiting (" + e.because(waiting.Reason, waiting.Message) + ")"
	}
	if last != nil {
		state += ", and last " + e.describeExit(last)
	}
	return state
}

func (e evidence) describeExit(end *corev1.ContainerStateTerminated) string {
	message := end.Message
	if e.unmaskable {
		message = ""
	} else if len(message) >= logTail { // Its first line may be cut anywhere, even within a secret.
		_, message, _ = strings.Cut(message, "\n")
	}
	return strings.TrimSuffix(fmt.Sprintf("exited with code %d (%s)", end.ExitCode, e.because(end.Reason, message)), " ()")
}

func (e evidence) describeWarning() string {
	switch {
	case e.warning == nil:
		return ""
	case e.unmaskable && hasRun(e.pod): // The output of a probe or a lifecycle hook goes into Events.
		return e.warning.Reason
	}
	return e.because(e.warning.Reason, e.warning.Message)
}

func hasRun(pod *corev1.Pod) bool {
	return slices.ContainsFunc(slices.Concat(pod.Status.InitContainerStatuses, pod.Status.ContainerStatuses), hasLog)
}

func hasLog(c corev1.ContainerStatus) bool {
	return c.State.Running != nil || c.State.Terminated != nil || c.LastTerminationState.Terminated != nil
}

// nextCommand is for the person who wants to know more.
func nextCommand(pod *corev1.Pod) string {
	container, _ := worstContainer(pod)
	logs := fmt.Sprintf("kubectl logs -n %s %s -c %s", pod.Namespace, pod.Name, container.Name)
	switch {
	case container.State.Terminated == nil && container.LastTerminationState.Terminated != nil:
		return logs + " --previous"
	case hasLog(container), container.State.Waiting != nil && container.State.Waiting.Reason == "CrashLoopBackOff":
		return logs
	}
	return fmt.Sprintf("kubectl describe pod -n %s %s", pod.Namespace, pod.Name)
}

// saysMore reports whether an Event is to be shown in place of the last so far, which may be nil.
// The kubelet follows each failure with Events that only say that it is backing off.
func saysMore(event, last *corev1.Event) bool {
	if last == nil {
		return true
	}
	if isEcho(event) != isEcho(last) {
		return isEcho(last)
	}
	return !timeOf(event).Before(timeOf(last))
}

func isEcho(event *corev1.Event) bool {
	return event.Reason == "BackOff" || event.Message == "Error: ImagePullBackOff" || event.Message == "Error: ErrImagePull"
}

func timeOf(event *corev1.Event) time.Time {
	times := []time.Time{event.LastTimestamp.Time, event.EventTime.Time, event.FirstTimestamp.Time}
	if event.Series != nil {
		times = append(times, event.Series.LastObservedTime.Time)
	}
	return slices.MaxFunc(times, time.Time.Compare)
}
