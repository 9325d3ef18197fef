package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"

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

// AwaitsPruning ends a message about an object that is in another's way.
const AwaitsPruning = "which has left the source but is pruned only once all else is applied; " +
	"delete that by hand, or remove it in one revision and make this change in the next"

// ErrClaimExpired ends the start of a hook or a Job before another run may take over its claim.
var ErrClaimExpired = errors.New("it took too long to start, and is left to the next pass")

// Explain replaces the message of the step's error.
func (st *Step) Explain(message string) { st.err = explained{st.err, message} }

// ExplainFailure returns the message of the step's error, with the remedy where the server's own words do not suggest one.
func (st *Step) ExplainFailure(ctx context.Context) string {
	err := st.err
	var done explained
	switch cause := apierror.Of(err); {
	case errors.As(err, &done):
	case errors.Is(context.Cause(ctx), ErrClaimExpired):
		return ErrClaimExpired.Error() + ": " + err.Error()
	case errors.Is(err, context.DeadlineExceeded) && ctx.Err() != nil:
		return fmt.Sprintf("not done within --timeout %s", st.set.Settings.Timeout)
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
			return fmt.Sprintf("nodePort %s is held by %s, %s", cause.NodePort, holder, AwaitsPruning)
		}
	}
	return err.Error()
}

func (st *Step) staleServiceOn(ctx context.Context, nodePort string) (object.ID, bool) {
	for _, record := range st.set.Inventory.All() {
		if record.GroupKind() != object.Service || st.snap.ByID[record.ID] != nil {
			continue
		}
		service, _ := st.set.Cluster.Get(ctx, cluster.Ref{Resource: st.ref.Resource, Namespace: record.Namespace, Name: record.Name})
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
