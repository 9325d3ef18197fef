package telemetry

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"net/http"
	"os"
	"regexp"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	eventv1 "github.com/fluxcd/pkg/apis/event/v1beta1"
	"go.uber.org/zap"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/pace"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/web"
)

const (
	component      = "trueup"
	queueLength    = 4096
	maxMessage     = 1800
	deliverTimeout = 10 * time.Second
	drainTimeout   = 5 * time.Second
)

// Event is something that happened to an object.
type Event struct {
	Object          corev1.ObjectReference
	Warning         bool
	Reason, Message string
	// Annotations are for the Event in the cluster.
	Annotations map[string]string
	// OfSet is set if the event is about Set as a whole, for which Object only stands.
	Set   string
	OfSet bool
	// User is the person who wrote the object, if that is known.
	User     string
	Audience Audience
	// Parent, if set, is what Flux's notification-controller is told the event is about.
	Parent   *corev1.ObjectReference
	Revision string

	at time.Time
}

// Audience is who is told of an event.
type Audience int

// The audiences. Team is the receiver of notifications, and Cluster is Kubernetes' Events and Flux's alerts.
const (
	Everyone Audience = iota
	Team
	Cluster
)

// Recorder delivers events in the background, so that no correction waits for one. client-go's recorder is not
// used because it drops an object's events after 25, and cannot be drained before exit.
type Recorder struct {
	log   *zap.Logger
	sinks []*sink
	abort context.CancelFunc
	done  sync.WaitGroup
	// abandoned counts the events that Close has given up on.
	abandoned atomic.Int64

	// gathered has the team's news of deploys, while gathering is set.
	mu        sync.Mutex
	gathering bool
	gathered  []Event
}

type sink struct {
	name     string
	audience Audience
	queue    chan Event
	yieldsTo *pace.Rush
}

// NewRecorder starts a recorder that creates Kubernetes Events, and posts to fluxAddress and receiver if they are set.
func NewRecorder(client *cluster.Client, fluxAddress string, receiver Receiver, corrections *pace.Rush, log *zap.Logger) *Recorder {
	ctx, abort := context.WithCancel(context.Background())
	r := &Recorder{log: log, abort: abort}
	events := r.newSink("a Kubernetes Event", Cluster)
	events.yieldsTo = corrections // Each makes two Events, which would take a third of the API server's time in a burst.
	for range 4 {
		r.start(ctx, events, func(ctx context.Context, e Event) error { return createEvent(ctx, client, e) })
	}
	transport := web.Transport(nil)
	if fluxAddress != "" {
		poster := &http.Client{Transport: transport}
		notify := func(ctx context.Context, e Event) error { return notifyFlux(ctx, poster, fluxAddress, e) }
		r.start(ctx, r.newSink("an event for --events-addr", Cluster), notify)
	}
	if receiver.IsSet() {
		team := r.newSink("a notification", Team)
		r.done.Go(func() {
			for first := range team.queue {
				b := collect(first, team.queue)
				r.deliver(ctx, team, func(ctx context.Context) error { return receiver.send(ctx, transport, b) })
			}
		})
	}
	return r
}

func (r *Recorder) newSink(name string, audience Audience) *sink {
	s := &sink{name: name, audience: audience, queue: make(chan Event, queueLength), yieldsTo: &pace.Rush{}}
	r.sinks = append(r.sinks, s)
	return s
}

func (r *Recorder) start(ctx context.Context, s *sink, send func(context.Context, Event) error) {
	r.done.Go(func() {
		for event := range s.queue {
			s.yieldsTo.Yield(event.at, func() bool { return len(s.queue) > queueLength/2 })
			r.deliver(ctx, s, func(ctx context.Context) error { return send(ctx, event) })
		}
	})
}

func (r *Recorder) deliver(ctx context.Context, s *sink, send func(context.Context) error) {
	attempt, cancel := context.WithTimeout(ctx, deliverTimeout)
	defer cancel()
	switch err := send(attempt); {
	case err == nil:
	case ctx.Err() != nil && s.audience != Team: // Close may give up on a whole queue, but a notification is only one.
		r.abandoned.Add(1)
	default:
		r.log.Warn("cannot deliver "+s.name, zap.String("error", redact.URLs(err.Error())))
	}
}

// Record queues an event. A nil Recorder drops it.
func (r *Recorder) Record(event Event) {
	if r == nil {
		return
	}
	event.at, event.Message = time.Now(), redact.Shorten(redact.Printable(event.Message), maxMessage)
	if r.gathers(event) {
		event.Audience = Cluster
	}
	r.enqueue(event)
}

// These are the reasons of the events that trueup itself looks for.
const (
	Deployed        = "Deployed"
	RevisionRefused = "RevisionRefused"
)

func (r *Recorder) gathers(event Event) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	if !r.gathering || event.Reason != Deployed {
		return false
	}
	event.Audience = Team
	r.gathered = append(r.gathered, event)
	return true
}

// Gather holds the team's news of deploys back until it is called with false, so that many sets make one message.
func (r *Recorder) Gather(on bool) {
	if r == nil {
		return
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.gathering = on
	if on {
		return
	}
	for _, event := range r.gathered {
		r.enqueue(event)
	}
	r.gathered = nil
}

func (r *Recorder) enqueue(event Event) {
	for _, s := range r.sinks {
		if event.Audience != Everyone && event.Audience != s.audience {
			continue
		}
		select {
		case s.queue <- event:
		default:
			r.log.Warn("too many events at once; dropped " + s.name)
		}
	}
}

// Close delivers what is queued, for a few seconds at most. Record must not be called any more.
func (r *Recorder) Close() {
	if r == nil {
		return
	}
	r.Gather(false)
	for _, s := range r.sinks {
		close(s.queue)
	}
	defer time.AfterFunc(drainTimeout, r.abort).Stop()
	r.done.Wait()
	r.abort()
	if count := r.abandoned.Load(); count > 0 {
		r.log.Warn("some events were not delivered before stopping", zap.Int64("events", count))
	}
}

var notInEventName = regexp.MustCompile(`[^a-z0-9]+`)

func createEvent(ctx context.Context, client *cluster.Client, e Event) error {
	// An object's name may have characters that an Event's may not.
	stem := strings.Trim(notInEventName.ReplaceAllString(fmt.Sprintf("%.100s", strings.ToLower(e.Object.Name)), "-"), "-")
	event := &corev1.Event{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Event"},
		ObjectMeta: metav1.ObjectMeta{
			Name:      fmt.Sprintf("%s.%x%s", cmp.Or(stem, component), e.at.UnixNano(), rand.String(3)),
			Namespace: cmp.Or(e.Object.Namespace, metav1.NamespaceDefault),
		},
		InvolvedObject: e.Object, Reason: e.Reason, Message: e.Message, Type: corev1.EventTypeNormal, Count: 1,
		Source: corev1.EventSource{Component: component}, ReportingController: component,
		FirstTimestamp: metav1.NewTime(e.at), LastTimestamp: metav1.NewTime(e.at),
	}
	event.Annotations = e.Annotations
	if e.Warning {
		event.Type = corev1.EventTypeWarning
	}
	_, err := client.Create(ctx, cluster.Ref{Resource: cluster.Core("Event", "events"), Namespace: event.Namespace}, event, cluster.Write{Manager: component})
	if apierrors.IsAlreadyExists(err) {
		return nil
	}
	return err
}

// notifyFlux refers to the Kustomization or HelmRelease, as notification-controller drops events about other objects.
func notifyFlux(ctx context.Context, client *http.Client, address string, e Event) error {
	if e.Parent == nil {
		return nil
	}
	host, _ := os.Hostname()
	subject := strings.Join(strings.Fields(e.Object.Kind+" "+e.Object.Namespace+" "+e.Object.Name), "/")
	event := eventv1.Event{
		InvolvedObject: *e.Parent, Severity: eventv1.EventSeverityInfo, Timestamp: metav1.NewTime(e.at),
		Reason: e.Reason, Message: subject + ": " + e.Message, ReportingController: component, ReportingInstance: host,
		// Under the key "revision" a Git provider would set that commit's status.
		Metadata: map[string]string{e.Parent.GroupVersionKind().Group + "/inForce": e.Revision},
	}
	if e.Warning {
		event.Severity = eventv1.EventSeverityError
	}
	body, err := json.Marshal(event)
	if err != nil {
		return err
	}
	request, err := http.NewRequestWithContext(ctx, http.MethodPost, address, bytes.NewReader(body))
	if err != nil {
		return err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := client.Do(request)
	if err != nil {
		return err
	}
	defer response.Body.Close()
	// 429 is how notification-controller says that it has seen this event already.
	if response.StatusCode >= http.StatusMultipleChoices && response.StatusCode != http.StatusTooManyRequests {
		return fmt.Errorf("HTTP %d", response.StatusCode)
	}
	return nil
}
