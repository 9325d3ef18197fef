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

// unownedScale is what is known of replicas that have no manager on record. A scale to zero leaves none, and so does each
// scale after it. Only the autoscalers that name the workload can then tell whose it is.
type unownedScale struct {
	// byScaler is set if an autoscaler may have done it.
	byScaler bool
	// turnsOff is the HorizontalPodAutoscaler that does nothing from then on, and minimum the least that it scales to.
	turnsOff object.ID
	minimum  int64
}

// examineScale reads the namespace's autoscalers if another program's workload has been scaled by nobody on record.
func (w *planning) examineScale(ctx context.Context) error {
	replicas, _ := field.Get(w.Live.Object, replicasPath)
	wanted, _ := field.Get(w.source.Object, replicasPath)
	atZero := field.Equal(replicas, int64(0))
	differs := replicas != nil && !field.Equal(replicas, wanted) && (atZero || wanted != nil)
	if w.Principal == nil || w.Deployment || !differs || len(w.owners.At(replicasPath)) > 0 {
		return nil
	}
	w.scale.byScaler = w.Targeted // The set may have an autoscaler of a kind that is not read here.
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
			case !atZero:
				w.scale.byScaler = true
			case kind == kedaScaler:
				keda = true
				w.scale = zeroScaleUnderKEDA(u)
			case !keda: // KEDA has an autoscaler of its own, which says nothing about zero.
				w.scale = zeroScaleUnderHPA(u)
			}
		})
		if apierror.Is(err, apierror.Denied) {
			w.scale.byScaler = true
			w.plan.warn("its replicas have no field manager, and are left as they are, as this account may not list " + resource.Plural)
		} else if err != nil {
			return err
		}
	}
	return nil
}

func zeroScaleUnderKEDA(scaler *unstructured.Unstructured) unownedScale {
	minimum := object.IntAt(scaler, "spec", "minReplicaCount")
	idles := field.Has(scaler.Object, field.Named("spec", "idleReplicaCount"))
	return unownedScale{byScaler: minimum == 0 || idles || scaler.GetAnnotations()["autoscaling.keda.sh/paused-replicas"] == "0"}
}

// zeroScaleUnderHPA gives a minimum of 1 the benefit of the doubt. Programs that scale from 1 to 0 and back rely on such an autoscaler.
func zeroScaleUnderHPA(scaler *unstructured.Unstructured) unownedScale {
	minimum := object.IntAt(scaler, "spec", "minReplicas")
	return unownedScale{byScaler: minimum <= 1, turnsOff: object.IDOf(scaler), minimum: minimum}
}

// isScaledByAController recognises an autoscaler at work on a chart that sets replicas all the same.
func (w *planning) isScaledByAController() bool {
	if w.Principal == nil || !w.Principal.Tolerant {
		return false
	}
	isScaler := func(o ownership.Owner) bool { return o.Subresource == "scale" && w.isController(o) }
	return w.scale.byScaler || slices.ContainsFunc(w.owners.At(replicasPath), isScaler)
}

// noteZeroScale is for a plan that changes nothing. It says so if the workload stays at zero with its autoscaler off.
func (w *planning) noteZeroScale() {
	if w.scale.minimum == 0 {
		return
	}
	problem := fmt.Sprintf("it is scaled to zero, which turns %s off; to turn that on again, run kubectl scale -n %s %s/%s --replicas=%d",
		w.scale.turnsOff, w.Manifest.Namespace, strings.ToLower(w.Manifest.Kind), w.Manifest.Name, w.scale.minimum)
	if w.scale.byScaler {
		w.plan.warn(problem)
		return
	}
	w.plan.Action = Update
	w.plan.Changes = []Change{{Change: field.Change{Path: replicasPath, Op: field.OpReplace, Before: int64(0), After: w.scale.minimum}}}
	w.plan.Obstacle = problem
}
