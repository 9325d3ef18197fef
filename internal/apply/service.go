package apply

import (
	"context"
	"fmt"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
)

// This file has what recreating a Service needs, as the old one holds its addresses until it is gone.

// checkAddressIsFree finds what the dry run of a Service does not: that another has its address.
func (w *planning) checkAddressIsFree(ctx context.Context) (taken error) {
	addressOf := func(u *unstructured.Unstructured) string {
		address, _, _ := unstructured.NestedString(u.Object, "spec", "clusterIP")
		return address
	}
	wanted := addressOf(w.source)
	if w.Manifest.GroupKind() != object.Service || wanted == "" || wanted == "None" || wanted == addressOf(w.Live) {
		return nil
	}
	// Whoever may not list all Services finds out when the replacement is created.
	_, _ = w.Cluster.List(ctx, cluster.Query{Ref: cluster.Ref{Resource: w.plan.ref.Resource}}, func(u *unstructured.Unstructured, _ cluster.Item) {
		if addressOf(u) == wanted {
			taken = fmt.Errorf("%s has the address %s", object.IDOf(u), wanted)
		}
	})
	return taken
}

// withoutHeldAddresses returns the source without the address and ports that the live Service will give up.
// The server would refuse them as allocated before it validates the rest.
func (w *planning) withoutHeldAddresses() *unstructured.Unstructured {
	trial := w.source.DeepCopy()
	if w.Manifest.GroupKind() != object.Service || w.Live == nil {
		return trial
	}
	for _, printed := range []string{".spec.clusterIP", ".spec.clusterIPs", ".spec.healthCheckNodePort", ".spec.ports[*].nodePort"} {
		for _, path := range locate(printed, trial) {
			wanted, _ := field.Get(trial.Object, path)
			for _, livePath := range locate(printed, w.Live) {
				if held, _ := field.Get(w.Live.Object, livePath); field.Equal(held, wanted) && wanted != "None" {
					field.Remove(trial.Object, path)
				}
			}
		}
	}
	return trial
}
