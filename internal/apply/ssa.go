package apply

import (
	"context"
	"errors"
	"net/http"
	"sync"

	"github.com/fluxcd/pkg/ssa"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/controller-runtime/pkg/client"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/web"
)

// exchange is the client of one ssa.ResourceManager for one call. It turns that call into exactly one request,
// adds the preconditions that ssa lacks, and keeps the server's answer, which ssa does not hand back whole.
type exchange struct {
	// Client fails every call but Get and Patch, which are all that ssa makes here today.
	client.Client

	cluster *cluster.Client
	ref     cluster.Ref
	meant   precondition
	// validated is set when the plan has made the dry-run that ssa would repeat before it writes.
	validated bool

	answer *unstructured.Unstructured
	err    error
}

func newExchange(through *cluster.Client, ref cluster.Ref, meant precondition) *exchange {
	return &exchange{Client: unsupported(), cluster: through, ref: ref, meant: meant}
}

// Get hides the live object, as the planner has read it and decides by itself what to skip and what differs.
func (e *exchange) Get(_ context.Context, key client.ObjectKey, _ client.Object, _ ...client.GetOption) error {
	return apierrors.NewNotFound(schema.GroupResource{}, key.Name)
}

func (e *exchange) Patch(ctx context.Context, payload client.Object, patch client.Patch, opts ...client.PatchOption) error {
	options := (&client.PatchOptions{}).ApplyOptions(opts)
	write := cluster.Write{Manager: options.FieldManager, DryRun: len(options.DryRun) > 0}
	if write.DryRun && e.validated {
		return nil
	}
	// With only a resourceVersion, an apply would recreate an object that was deleted meanwhile.
	payload.SetUID(e.meant.uid)
	payload.SetResourceVersion(e.meant.version)
	e.answer, e.err = e.cluster.Patch(ctx, e.ref, patch.Type(), payload, write)
	return e.err
}

// call has ssa make one request for a plan, and returns the server's answer.
func (p *Planner) call(
	ctx context.Context, plan *Plan, meant *precondition, validated bool, do func(*ssa.ResourceManager) error,
) (answer *unstructured.Unstructured, err error) {
	err = p.despiteStatus(ctx, plan.ref, meant, func() error {
		e := newExchange(p.Cluster, plan.ref, *meant)
		e.validated = validated
		err := do(ssa.NewResourceManager(e, nil, ssa.Owner{Field: plan.Manager}))
		if answer = e.answer; answer != nil {
			return nil
		}
		return firstError(e.err, err)
	})
	return answer, err
}

// dryRun returns the object as a forced apply of payload would leave it.
func (w *planning) dryRun(ctx context.Context, payload *unstructured.Unstructured) (*unstructured.Unstructured, error) {
	for {
		answer, err := w.call(ctx, w.plan, &w.plan.meant, false, func(manager *ssa.ResourceManager) error {
			_, _, _, err := manager.Diff(ctx, payload, ssa.DefaultDiffOptions())
			return err
		})
		switch misfit := asMisfit(err); {
		case misfit != nil && w.DropUnknown && w.drop(payload, misfit.fault.Unknown):
		case misfit != nil:
			misfit.forAnother = w.Principal != nil
			return nil, misfit
		case !w.dropNulls(payload, err):
			return answer, err
		}
	}
}

// write applies payload for real, to the object that is meant.
func (p *Planner) write(ctx context.Context, plan *Plan, payload *unstructured.Unstructured, meant precondition) (*unstructured.Unstructured, error) {
	return p.call(ctx, plan, &meant, true, func(manager *ssa.ResourceManager) error {
		_, err := manager.Apply(ctx, payload, ssa.DefaultApplyOptions())
		return err
	})
}

// firstError prefers the server's own error to ssa's wrapping of it, which repeats the object's name.
func firstError(fromServer, fromSSA error) error {
	switch {
	case fromServer != nil:
		return fromServer
	case fromSSA != nil:
		return fromSSA
	}
	return errors.New("fluxcd/pkg/ssa made no request")
}

var errUnexpectedCall = errors.New("fluxcd/pkg/ssa made a call that trueup does not serve")

// unsupported is a whole client whose every request fails before it leaves the process.
var unsupported = sync.OnceValue(func() client.Client {
	refuse := web.Func(func(*http.Request) (*http.Response, error) { return nil, errUnexpectedCall })
	refusing, _ := client.New(&rest.Config{Transport: refuse}, client.Options{}) // Only a faulty configuration is an error.
	return refusing
})
