package apply

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	autoscalingv2 "k8s.io/api/autoscaling/v2"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/trueup-gitops/trueup/internal/apierror"
	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/ownership"
)

var (
	replicasPath = field.Named("spec", "replicas")

	horizontalScaler = autoscalingv2.SchemeGroupVersion.WithKind("HorizontalPodAutoscaler")
	kedaScaler       = schema.GroupVersionKind{Group: "keda.sh", Kind: "ScaledObject"}
)

// zeroScale is what is known of a workload with no replicas. A scale to zero leaves no manager on record, so only the
// autoscalers that name the workload can tell whose it is.
type zeroScale struct {
	// byScaler is set if an autoscaler may have done it.
	byScaler bool
	// turnsOff is the HorizontalPodAutoscaler that does nothing from then on, and minimum the least that it scales to.
	turnsOff object.ID
	minimum  int64
}

// examineZeroScale reads the namespace's autoscalers if another program's workload has been scaled to zero.
func (w *planning) examineZeroScale(ctx context.Context) error {
	replicas, _ := field.Get(w.Live.Object, replicasPath)
	wanted, _ := field.Get(w.source.Object, replicasPath)
	if w.Principal == nil || w.Deployment || !field.Equal(replicas, int64(0)) || field.Equal(wanted, int64(0)) || len(w.owners.At(replicasPath)) > 0 {
		return nil
	}
	w.zero.byScaler = w.Targeted // The set may have an autoscaler of a kind that is not read here.
	keda := false
	for _, kind := range []schema.GroupVersionKind{kedaScaler, horizontalScaler} {
		resource, err := w.Cluster.Resource(kind)
		if err != nil {
			continue
		}
		query := cluster.Query{Ref: cluster.Ref{Resource: resource, Namespace: w.Manifest.Namespace}}
		_, err = w.Cluster.List(ctx, query, func(u *unstructured.Unstructured, _ cluster.Item) {
			target := cmp.Or(object.StringAt(u, "spec", "scaleTargetRef", "kind"), "Deployment") + "/" + object.StringAt(u, "spec", "scaleTargetRef", "name")
			switch {
			case target != w.Manifest.Kind+"/"+w.Manifest.Name:
			case kind == kedaScaler:
				keda = true
				w.zero = zeroScaleUnderKEDA(u)
			case !keda: // KEDA has an autoscaler of its own, which says nothing about zero.
				w.zero = zeroScaleUnderHPA(u)
			}
		})
		if apierror.Is(err, apierror.Denied) {
			w.zero.byScaler = true
			w.plan.warn("it is scaled to zero, and is left so, as the account may not list " + resource.Plural)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func zeroScaleUnderKEDA(scaler *unstructured.Unstructured) zeroScale {
	minimum := object.IntAt(scaler, "spec", "minReplicaCount")
	idles := field.Has(scaler.Object, field.Named("spec", "idleReplicaCount"))
	return zeroScale{byScaler: minimum == 0 || idles || scaler.GetAnnotations()["autoscaling.keda.sh/paused-replicas"] == "0"}
}

// zeroScaleUnderHPA gives a minimum of 1 the benefit of the doubt. Programs that scale from 1 to 0 and back rely on such an autoscaler.
func zeroScaleUnderHPA(scaler *unstructured.Unstructured) zeroScale {
	minimum := object.IntAt(scaler, "spec", "minReplicas")
	return zeroScale{byScaler: minimum <= 1, turnsOff: object.IDOf(scaler), minimum: minimum}
}

// isScaledByAController recognises an autoscaler at work on a chart that sets replicas all the same.
func (w *planning) isScaledByAController() bool {
	if w.Principal == nil || !w.Principal.Tolerant {
		return false
	}
	isScaler := func(o ownership.Owner) bool { return o.Subresource == "scale" && w.isController(o) }
	return w.zero.byScaler || slices.ContainsFunc(w.owners.At(replicasPath), isScaler)
}

// noteZeroScale is for a plan that changes nothing. It says so if the workload stays at zero with its autoscaler off.
func (w *planning) noteZeroScale() {
	if w.zero.minimum == 0 {
		return
	}
	problem := fmt.Sprintf("it is scaled to zero, which turns %s off; to turn that on again, run kubectl scale -n %s %s/%s --replicas=%d",
		w.zero.turnsOff, w.Manifest.Namespace, strings.ToLower(w.Manifest.Kind), w.Manifest.Name, w.zero.minimum)
	if w.zero.byScaler {
		w.plan.warn(problem)
		return
	}
	w.plan.Action = Update
	w.plan.Changes = []Change{{Change: field.Change{Path: replicasPath, Op: field.OpReplace, Before: int64(0), After: w.zero.minimum}}}
	w.plan.Obstacle = problem
}
