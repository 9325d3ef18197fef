package await

import (
	"testing"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

func TestWhatFluxsStatusMeans(t *testing.T) {
	ready := func(status metav1.ConditionStatus, reason string, generation int64) []metav1.Condition {
		return []metav1.Condition{{Type: "Ready", Status: status, Reason: reason, ObservedGeneration: generation}}
	}
	stalled := metav1.Condition{Type: "Stalled", Status: "True"}
	for name, c := range map[string]struct {
		run  fluxRun
		want State
	}{
		"ready":                                {fluxRun{conditions: ready("True", "", 0)}, Ready},
		"never run":                            {fluxRun{}, Waiting},
		"ready with an old spec":               {fluxRun{conditions: ready("True", "", 1), generation: 2}, Waiting},
		"failed with an old spec":              {fluxRun{conditions: ready("False", "UpgradeFailed", 1), generation: 2}, Waiting},
		"ready at an old commit":               {fluxRun{conditions: ready("True", "", 0), lacks: "old"}, Waiting},
		"failed at an old commit":              {fluxRun{conditions: ready("False", "BuildFailed", 0), lacks: "old"}, Waiting},
		"failed at the commit":                 {fluxRun{conditions: ready("False", "BuildFailed", 0), lacks: "old", isTried: true}, Failed},
		"ready, with the revision yet to come": {fluxRun{conditions: ready("True", "", 0), lacks: "old", isTried: true}, Waiting},
		"waits for a dependency":               {fluxRun{conditions: ready("False", "DependencyNotReady", 0)}, Waiting},
		"has given up on its source":           {fluxRun{conditions: append(ready("False", "SourceNotReady", 0), stalled)}, Failed},
		"suspended before the commit":          {fluxRun{conditions: ready("True", "", 0), suspended: true, lacks: "old"}, Failed},
		"suspended, with nothing to do":        {fluxRun{conditions: ready("True", "", 0), suspended: true}, Ready},
	} {
		if got := c.run.judge(Standing{}); got.State != c.want {
			t.Errorf("%s: %+v, want %s", name, got, c.want)
		}
	}
}
