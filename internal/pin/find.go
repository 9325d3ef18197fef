package pin

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/inventory/secrets"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
)

// find returns the sets that a request names, in order.
func find(ctx context.Context, client *cluster.Client, request Request) (found []Set, err error) {
	var all []Set
	_, err = client.List(ctx, secrets.Heads(request.Namespace, ""), func(u *unstructured.Unstructured, _ cluster.Item) {
		if name, isHead := secrets.SetOf(u); isHead {
			all = append(all, Set{Namespace: u.GetNamespace(), Name: name})
		}
	})
	switch {
	case err != nil:
		return nil, fmt.Errorf("cannot list the inventories, which are Secrets; with rights in one namespace only, name it with -n: %w", err)
	case len(request.Names) == 0 && len(all) == 0:
		return nil, errors.New("no set that trueup deploys was found; what Flux deploys is held back with flux suspend and let go with flux resume, " +
			"and a release of the Helm CLI changes only when somebody runs Helm")
	case len(request.Names) == 0:
		found = all
	}
	for _, name := range slices.Compact(slices.Sorted(slices.Values(request.Names))) {
		switch named := list.Where(all, func(s Set) bool { return s.Name == name }); len(named) {
		case 0:
			return nil, notFound(ctx, client, request, name)
		case 1:
			found = append(found, named[0])
		default:
			return nil, fmt.Errorf("there is a set %s in the namespaces %s and %s; choose one with -n", name, named[0].Namespace, named[1].Namespace)
		}
	}
	slices.SortFunc(found, func(a, b Set) int {
		return cmp.Or(strings.Compare(a.Namespace, b.Namespace), strings.Compare(a.Name, b.Name))
	})
	return found, nil
}

// notFound says what to run instead, if Flux or Helm deploys something of that name.
func notFound(ctx context.Context, client *cluster.Client, request Request, name string) error {
	_ = client.Discover(ctx) // Without it there is only no advice.
	namespaceOf := func(kind schema.GroupKind, query cluster.Query) (namespace string) {
		resource, err := client.Resource(kind.WithVersion(""))
		if err == nil {
			query.Ref, query.MetadataOnly = cluster.Ref{Resource: resource, Namespace: request.Namespace}, true
			_, _ = client.List(ctx, query, func(u *unstructured.Unstructured, _ cluster.Item) { namespace = u.GetNamespace() })
		}
		return namespace
	}
	for _, kind := range []schema.GroupKind{object.HelmRelease, object.Kustomization} {
		if namespace := namespaceOf(kind, cluster.Query{Fields: "metadata.name=" + name}); namespace != "" {
			return fmt.Errorf("the %s %s/%s is Flux's to deploy, so trueup cannot pin it; %s", kind.Kind, namespace, name,
				fluxAdvice(request.Command, kind, strings.ToLower(kind.Kind)+" "+name+" -n "+namespace))
		}
	}
	if namespace := namespaceOf(object.Secret, cluster.Query{Labels: "owner=helm,name=" + name}); namespace != "" {
		return fmt.Errorf("the release %s/%s is Helm's to deploy, so trueup cannot pin it; it changes only when somebody runs Helm, "+
			"and helm rollback %[2]s -n %[1]s takes it back", namespace, name)
	}
	return fmt.Errorf("there is no set named %q; see trueup status", name)
}

func fluxAdvice(command string, kind schema.GroupKind, target string) string {
	switch {
	case command == "resume":
		return "run flux resume " + target
	case command == "freeze":
		return "run flux suspend " + target + ", which also stops the correction of drift"
	case kind == object.HelmRelease:
		return "run flux suspend " + target + " and then helm rollback, or revert the commit and run flux reconcile " + target + " --with-source"
	}
	return "revert the commit and run flux reconcile " + target + " --with-source; until that is merged, pause the object and mend it by hand"
}
