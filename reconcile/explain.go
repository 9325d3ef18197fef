package reconcile

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/apierror"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
)

// explained is an error with a fuller message.
type explained struct {
	error
	message string
}

func (e explained) Error() string { return e.message }
func (e explained) Unwrap() error { return e.error }

const (
	awaitsPruning = "which has left the source but is pruned only once all else is applied; " +
		"delete that by hand, or remove it in one revision and make this change in the next"
	waysOut = "put this object in a later wave (" + object.WaveKey + ") or pass --partial"
)

// explainRefusal is explainFailure with what the rest of the revision shows.
func (p *pass) explainRefusal(ctx context.Context, st *step) string {
	message := st.explainFailure(ctx, st.err)
	if crd := p.definitionOf(st); crd != nil && crd.err != nil && crd.deployment && p.snap.Defines(st.manifest) {
		if errors.Is(st.err, cluster.ErrUnknownKind) {
			return fmt.Sprintf("it needs the update of %s, which is refused; mend that first", crd.manifest.ID)
		}
		return fmt.Sprintf("it may need the update of %s, which is refused; mend that first: %s", crd.manifest.ID, st.err)
	}
	if !st.deployment || !st.isRefusedByCluster() || strings.Contains(message, awaitsPruning) {
		return message
	}
	if obstacles := p.staleObstacles(st); len(obstacles) > 0 {
		message += fmt.Sprintf("; the cause may be %s, %s", object.Few(obstacles), awaitsPruning)
	}
	if p.set.settings.Partial {
		return message
	}
	return message + "; if other objects of this revision end the refusal, " + waysOut
}

// staleObstacles returns the objects that have left the source, and that a refusal names, or else that the new
// object may be meant to replace.
func (p *pass) staleObstacles(st *step) []string {
	cause := apierror.Of(st.err)
	var named, alike []string
	for _, record := range p.stale {
		isGate := record.Group == object.AdmissionGroup || record.Kind == "ResourceQuota"
		sameKind := record.GroupKind() == st.manifest.GroupKind()
		switch {
		case cause.Check == apierror.NoCheck || cause.Kind == apierror.WebhookDown:
		case isGate && (record.Name == cause.CheckName || record.Name == cause.Binding), sameKind && apierror.Names(st.err, record.Name):
			named = append(named, record.String())
		case record.Kind == "LimitRange" && cause.Check == apierror.LimitRange && record.Namespace == st.manifest.Namespace:
			named = append(named, record.String())
		case sameKind && st.seen == nil && (cause.Check == apierror.Webhook || cause.Check == apierror.Quota):
			alike = append(alike, record.String())
		}
	}
	if len(named) > 0 {
		return named
	}
	return alike
}

// reasonFor leaves the server's message out, as a webhook may quote a Secret in it.
func reasonFor(err error) string { return cmp.Or(string(apierrors.ReasonForError(err)), "no answer") }

// explainFailure returns err's message, with the remedy where the server's own words do not suggest one.
func (st *step) explainFailure(ctx context.Context, err error) string {
	var done explained
	switch cause := apierror.Of(err); {
	case errors.As(err, &done):
	case errors.Is(err, context.DeadlineExceeded) && ctx.Err() != nil:
		return fmt.Sprintf("not done within --timeout %s", st.set.settings.Timeout)
	case cause.Namespace != "":
		return err.Error() + "; create the namespace, or add it to the source"
	case cause.Check == apierror.Conversion:
		return "the server cannot convert it between API versions, as the conversion webhook of its CRD is down; mend the service behind that: " + err.Error()
	case cause.Check == apierror.Expansion:
		return "the claim cannot grow, as it is not of a StorageClass with allowVolumeExpansion: true; set that there, or change the size back"
	case st.manifest.GroupKind() == object.Claim && slices.Equal(cause.Fields, []string{".spec.resources.requests.storage"}) && st.seen != nil:
		return "a claim cannot shrink, and this one may have been grown by hand; give the source its present size: " + err.Error()
	case cause.NodePort != "":
		if holder, ok := st.staleServiceOn(ctx, cause.NodePort); ok {
			return fmt.Sprintf("nodePort %s is held by %s, %s", cause.NodePort, holder, awaitsPruning)
		}
	}
	return err.Error()
}

func (st *step) staleServiceOn(ctx context.Context, nodePort string) (object.ID, bool) {
	for _, record := range st.set.inventory.All() {
		if record.GroupKind() != object.Service || st.snap.ByID[record.ID] != nil {
			continue
		}
		service, _ := st.set.engine.cluster.Get(ctx, cluster.Ref{Resource: st.ref.Resource, Namespace: record.Namespace, Name: record.Name})
		if service == nil {
			continue
		}
		ports, _, _ := unstructured.NestedSlice(service.Object, "spec", "ports")
		if slices.ContainsFunc(ports, func(port any) bool {
			held, _ := field.Get(port, field.Named("nodePort"))
			return fmt.Sprint(held) == nodePort
		}) {
			return record.ID, true
		}
	}
	return object.ID{}, false
}
