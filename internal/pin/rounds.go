package pin

import (
	"context"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/internal/cluster"
	"github.com/trueup-gitops/trueup/internal/group/record"
	"github.com/trueup-gitops/trueup/internal/setsfile"
)

// inRounds returns the sets in the order in which they are changed. A set is resumed only after those that it depends on,
// since they count as deployed for as long as they are pinned.
func inRounds(ctx context.Context, client *cluster.Client, request Request, sets []Set) (rounds [][]*Set) {
	depths := map[string]int{}
	if request.Command == "resume" && len(sets) > 1 {
		// A record that cannot be read only leaves its sets unordered.
		_, _ = client.List(ctx, record.Query("", ""), func(u *unstructured.Unstructured, _ cluster.Item) {
			if group, err := record.Read(u); err == nil {
				noteDepths(group, depths)
			}
		})
	}
	for i, set := range sets {
		depth := depths[record.Key(set.Namespace, set.Name)]
		for len(rounds) <= depth {
			rounds = append(rounds, nil)
		}
		rounds[depth] = append(rounds[depth], &sets[i])
	}
	return rounds
}

// noteDepths stores the length of each set's longest chain of dependencies.
func noteDepths(group record.Record, depths map[string]int) {
	keys := map[string]string{}
	for key, set := range group.Sets {
		keys[set.Name] = key
	}
	var depthOf func(key string) int
	depthOf = func(key string) int {
		if _, known := depths[key]; !known {
			depths[key] = 0
			for _, name := range group.Sets[key].Keys[setsfile.DependsOnKey] {
				depths[key] = max(depths[key], depthOf(keys[name])+1)
			}
		}
		return depths[key]
	}
	for key := range group.Sets {
		depthOf(key)
	}
}
