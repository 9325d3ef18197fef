package proposal

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/trueup-gitops/trueup/internal/apierror"
	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/desired"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/gotk"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
	"github.com/trueup-gitops/trueup/internal/secrecy"
)

// applier is how one set's objects are applied.
type applier struct {
	planner *apply.Planner
	// user is whom the controller impersonates, or "".
	user    string
	ignores gotk.Ignores
	// leaves says why the controller does not apply an object, or "".
	leaves func(*Object) string
	// plan has the server judge an object. It is the planner's apply, unless the controller writes in another way.
	plan func(context.Context, apply.Request) (*apply.Plan, error)
}

// newApplier returns the applier of a controller, for an object in namespace that names this service account, or none.
func (p *preview) newApplier(program string, controller gotk.Controller, rules ownership.Rules, namespace, account string) *applier {
	principal := &apply.Principal{Name: program, TakesIgnored: true, Spares: func(schema.GroupKind) []field.Path { return nil }}
	planner := &apply.Planner{Cluster: p.Cluster, Rules: rules, Principal: principal}
	account = cmp.Or(account, p.DefaultServiceAccount, controller.Value("default-service-account"))
	return &applier{planner: planner, user: gotk.User(namespace, account), plan: planner.Plan}
}

// checkReference fails if the controller does not let an object refer to a source in another namespace.
func checkReference(controller gotk.Controller, from, to object.ID) error {
	if to.Name != "" && to.Namespace != from.Namespace && controller.Has("no-cross-namespace-refs") {
		return fluxFault{fmt.Errorf("%s is in another namespace, and Flux runs with --no-cross-namespace-refs", to)}
	}
	return nil
}

// objectsOf places manifests in their namespaces.
func (a *applier) objectsOf(manifests []*object.Manifest, namespace string) ([]*Object, error) {
	snap, err := desired.New("", manifests, namespace, a.planner)
	if err != nil {
		return nil, fluxFault{err}
	}
	objects := make([]*Object, len(snap.Manifests))
	for i, m := range snap.Manifests {
		objects[i] = &Object{
			ID: m.ID, Version: m.Version, Manifest: m, Will: secrecy.Partial{Secrecy: m.Secrecy},
			Manager: a.planner.Rules.Self, planner: a.planner,
		}
	}
	return objects, nil
}

// plan has the server judge the set's objects.
func (p *preview) plan(ctx context.Context, set *Set, a *applier) {
	if a.user != "" {
		p.impersonate(ctx, set, a)
	}
	parallel(len(set.Objects), p.Concurrency, func(i int) {
		p.slots <- struct{}{}
		defer func() { <-p.slots }()
		set.Objects[i].Err = p.planOne(ctx, set.Objects[i], a)
	})
	var unknown []string
	for _, o := range set.Objects {
		// The controller's account may have a right that the preview's own account lacks.
		if apierror.Is(o.Err, apierror.Denied) && (a.planner.Cluster == p.Cluster || o.planner == nil) {
			o.Reason = notVerified + "this account may not read it, or try it in a dry run"
			o.Err = nil
		}
		if strings.HasPrefix(o.Reason, notVerified) {
			unknown = append(unknown, o.ID.String())
		}
	}
	if len(unknown) > 0 {
		set.doubt(object.Few(unknown) + " cannot be decrypted or read")
	}
}

const notVerified = "not verified: "

// impersonate has the dry runs made as the controller's user, if this account may.
func (p *preview) impersonate(ctx context.Context, set *Set, a *applier) {
	if !p.Cluster.MayImpersonate(ctx, a.user) {
		set.Warnings = append(set.Warnings, "the rights of "+a.user+" are not checked, as this account may not impersonate it")
	} else if client, err := p.Cluster.As(a.user); err == nil {
		a.planner.Cluster = client
	}
}

func (p *preview) planOne(ctx context.Context, o *Object, a *applier) (err error) {
	if o.Live, err = p.live.get(ctx, o.ID, o.Version); err != nil {
		o.planner = nil
		return err
	}
	if o.Reason = a.leaves(o); o.Reason != "" {
		return nil
	}
	if o.Unchanged && o.Live != nil && a.planner.IsSettled(o.Manifest, o.Live) {
		o.Plan = &apply.Plan{}
		return nil
	}
	ref, err := p.Cluster.Ref(o.ID, o.Version)
	if err == nil && ref.Namespaced && o.ID.Namespace == "" {
		return errors.New("it has no namespace; give it one, or set spec.targetNamespace")
	}
	for attempt := 1; err == nil; attempt++ {
		request := o.request()
		request.Ignore.Paths = a.ignores.For(o.Manifest)
		if o.Plan, err = a.plan(ctx, request); !errors.Is(err, apply.ErrStale) || attempt == maxAttempts {
			return err
		}
		o.Live, err = p.Cluster.Get(ctx, ref)
	}
	return err
}

const maxAttempts = 10

func (o *Object) request() apply.Request {
	request := apply.Request{Manifest: o.Manifest, Live: o.Live, Deployment: !o.Unchanged, History: apply.History{Adopt: true}}
	request.Anew = o.Hook != "" && o.Live != nil
	return request
}

// estimate replaces the server's verdict.
func (o *Object) estimate(reason string) {
	o.Plan, o.Err = o.planner.Estimate(o.request())
	o.Reason = reason
}

// departed reads the objects that have left a set. whyKept says why one is not deleted, or "".
func (p *preview) departed(ctx context.Context, ids []object.ID, manager string, whyKept func(*Object) string) []*Object {
	objects := make([]*Object, len(ids))
	parallel(len(ids), p.Concurrency, func(i int) {
		p.slots <- struct{}{}
		defer func() { <-p.slots }()
		o := &Object{ID: ids[i], Was: allHidden, Manager: manager}
		if o.Live, o.Err = p.live.get(ctx, o.ID, ""); o.Live != nil {
			o.Version = o.Live.GroupVersionKind().Version
			o.Reason = whyKept(o)
			o.pruned = o.Reason == ""
		}
		if o.pruned && (o.ID.GroupKind() == object.Namespace || o.ID.GroupKind() == object.CRD) {
			o.Warnings = []string{"all the objects that it holds are deleted with it"}
		}
		objects[i] = o
	})
	return slices.DeleteFunc(objects, func(o *Object) bool { return o.Live == nil && o.Err == nil })
}

// without returns the ids that none of objects has.
func without(ids []object.ID, objects []*Object) []object.ID {
	has := map[object.ID]bool{}
	for _, o := range objects {
		has[o.ID] = true
	}
	return slices.DeleteFunc(ids, func(id object.ID) bool { return has[id] })
}
