package apply

import (
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

// isController reports whether an entry is a program's, as far as can be told: it is no person's, and not the deployer's.
func (w *planning) isController(o ownership.Owner) bool {
	return !w.Rules.IsOwn(o) && !w.Rules.Overrides(o) && !ownership.IsTool(o.Manager, nil)
}

// leftToControllers returns the fields whose value in a chart is only there until an operator or a hook has set it.
func (w *planning) leftToControllers() []field.Path {
	var left []field.Path
	if w.Manifest.GroupKind() == object.ClusterRole && w.source.Object["aggregationRule"] != nil {
		left = append(left, field.Named("rules"))
	}
	for _, owner := range w.owners {
		if w.Rules.IsOwn(owner) || owner.Subresource != "" {
			continue
		}
		for _, path := range field.Paths(owner.Fields.Leaves()) {
			if w.setsFailurePolicy(owner, path) || (w.fillsBlank(path) && w.isController(owner)) {
				left = append(left, path)
			}
		}
	}
	return left
}

// fillsBlank reports whether the live object has a text where the manifest leaves one out. An empty list or map is no
// blank: it is what makes a selector match all, and a role allow nothing.
func (w *planning) fillsBlank(path field.Path) bool {
	wanted, inSource := field.Get(w.source.Object, path)
	live, _ := field.Get(w.Live.Object, path)
	_, isText := live.(string)
	return inSource && isText && (wanted == nil || wanted == "")
}

// setsFailurePolicy recognises the program that closes a webhook once that can answer. It is a controller, or else has
// injected the webhook's certificate, as a hook that runs kubectl does.
func (w *planning) setsFailurePolicy(owner ownership.Owner, path field.Path) bool {
	if w.Manifest.Group != object.AdmissionGroup || len(path) != 3 || !path[2:].Equals(field.Named("failurePolicy")) {
		return false
	}
	policy, _ := field.Get(w.Live.Object, path)
	injected := owner.Fields.Has(slices.Concat(path[:2], field.Named("clientConfig", bundleKey)))
	return (w.isController(owner) && (injected || policy == "Fail")) || (injected && policy == "Fail")
}

// injectorKeys have cert-manager or OpenShift fill in a caBundle whenever it is missing.
var injectorKeys = []string{
	"cert-manager.io/inject-ca-from", "cert-manager.io/inject-ca-from-secret", "cert-manager.io/inject-apiserver-ca",
	"service.beta.openshift.io/inject-cabundle",
}

// refuseBareEndpoints keeps a correction from having the API server call a server whose certificate something else
// injects, perhaps only once.
func (w *planning) refuseBareEndpoints() {
	isInjected := slices.ContainsFunc(injectorKeys, func(key string) bool { return w.Manifest.Annotations[key] != "" })
	if w.Principal == nil || !w.Principal.Tolerant || isInjected {
		return
	}
	existing := endpointsOf(w.Live)
	for name, endpoint := range endpointsOf(w.source) {
		if _, exists := existing[name]; !exists && !isCertificate(bundleAt(endpoint, field.Named(bundleKey))) {
			w.plan.Obstacle = "its manifest lacks the caBundle, which a hook or an operator injects; without that it would refuse every request, " +
				"so upgrade the release to restore it"
		}
	}
}

// endpointsOf returns the settings of each server that an object has the API server call. u may be nil.
func endpointsOf(u *unstructured.Unstructured) map[string]map[string]any {
	endpoints := map[string]map[string]any{}
	add := func(name string, root any, path ...string) {
		if client, has := field.Get(root, field.Named(path...)); has {
			endpoints[name], _ = client.(map[string]any)
		}
	}
	switch {
	case u == nil:
	case u.GroupVersionKind().Group == object.AdmissionGroup:
		webhooks, _ := u.Object["webhooks"].([]any)
		for _, webhook := range webhooks {
			name, _ := field.Get(webhook, field.Named("name"))
			add(fmt.Sprint(name), webhook, "clientConfig")
		}
	case u.GroupVersionKind().GroupKind() == object.CRD:
		add("", u.Object, "spec", "conversion", "webhook", "clientConfig")
	case u.GetKind() == "APIService" && object.StringAt(u, "spec", "service", "name") != "" && !object.BoolAt(u, "spec", "insecureSkipTLSVerify"):
		add("", u.Object, "spec")
	}
	return endpoints
}
