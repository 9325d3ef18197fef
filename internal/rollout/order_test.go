package rollout

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
)

type keys = map[string]string

func annotated(objects map[string]keys) object.Catalog {
	snap := object.Catalog{ByID: map[object.ID]*object.Manifest{}}
	for name, annotations := range objects {
		snap.ByID[id(name)] = &object.Manifest{ID: id(name), Meta: object.Meta{Annotations: annotations}}
		snap.Manifests = append(snap.Manifests, snap.ByID[id(name)])
	}
	slices.SortFunc(snap.Manifests, func(a, b *object.Manifest) int { return object.Compare(a.ID, b.ID) })
	return snap
}

func TestArrange(t *testing.T) {
	const helm, argo, weight = object.HelmHookKey, object.ArgoHookKey, object.HelmWeightKey
	for want, objects := range map[string]map[string]keys{
		"":            {"a": nil, "b": {helm: "test"}, "c": {weight: "1"}},
		"c | b d | a": {"a": {object.ArgoWaveKey: "+2"}, "b": nil, "c": {object.WaveKey: " -1 ", object.ArgoWaveKey: "9"}, "d": {weight: "5"}},
		"z | a | b | m | p": {
			"a": {helm: "pre-install"}, "b": {helm: "pre-upgrade"}, "z": {helm: "pre-install", weight: "-1"}, "m": nil, "p": {helm: "post-install", weight: "-9"},
		},
		"a b | m s | b": {"a": {argo: "PreSync"}, "b": {argo: "PreSync,PostSync"}, "m": nil, "s": {argo: "Sync"}, "f": {argo: "SyncFail"}},
		"m | a":         {"a": {argo: "PostSync", helm: "pre-install"}, "m": {helm: "crd-install"}},
	} {
		order, err := Arrange(annotated(objects), nil)
		var waves []string
		for _, wave := range order.Waves {
			waves = append(waves, strings.ReplaceAll(joined(wave.Members, " "), "ConfigMap/", ""))
		}
		if got := strings.Join(waves, " | "); got != want || err != nil {
			t.Errorf("got %q, %v; want %q", got, err, want)
		}
	}
}

func TestDependenciesComeFirstAndArePrunedLast(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for range 200 {
		names := random.Perm(12)
		objects := map[string]keys{}
		var links [][2]string
		for i, name := range names {
			var needs []string
			for _, earlier := range names[:i] {
				if random.IntN(4) == 0 {
					needs = append(needs, fmt.Sprint("/ConfigMap/", earlier))
					links = append(links, [2]string{fmt.Sprint(earlier), fmt.Sprint(name)})
				}
			}
			objects[fmt.Sprint(name)] = keys{object.WaveKey: fmt.Sprint(i / 5), object.DependsOnKey: strings.Join(needs, ", ")}
		}
		order, err := Arrange(annotated(objects), nil)
		if err != nil {
			t.Fatal(err)
		}
		record := func(name string) inventory.Record {
			return inventory.Record{ID: id(name), Place: inventory.Place{Rank: order.RankOf(id(name))}}
		}
		for _, link := range links {
			need, needy := link[0], link[1]
			if order.Compare(id(need), id(needy)) >= 0 || ComparePruning(record(needy), record(need)) >= 0 || !order.IsAwaited(id(need)) {
				t.Fatalf("%s does not come before %s in %v", need, needy, objects)
			}
		}
		if len(links) > 0 {
			objects[links[0][0]][object.DependsOnKey] += ",/ConfigMap/" + links[0][1]
			if _, err := Arrange(annotated(objects), nil); err == nil || !strings.Contains(err.Error(), "cycle") {
				t.Fatalf("a cycle gave %v", err)
			}
		}
	}
}

func TestGate(t *testing.T) {
	of := map[object.ID]health.Health{}
	for name, state := range map[string]health.State{"d": health.Dormant, "s": health.Suspended, "p": health.Progressing, "f": health.Failed} {
		of[id(name)] = state.Because("")
	}
	for ways, want := range map[string]Verdict{
		"r d":     {State: health.Ready, Open: []int{0}},
		"r s":     {State: health.Progressing, Blocking: []object.ID{id("s")}},
		"p f":     {State: health.Failed, Blocking: []object.ID{id("p"), id("f")}},
		"f|p|p":   {State: health.Progressing, Blocking: []object.ID{id("f"), id("p")}},
		"f|r|p r": {State: health.Ready, Open: []int{1}, Blocking: []object.ID{id("f"), id("p")}},
	} {
		var gate Gate
		for way := range strings.SplitSeq(ways, "|") {
			var ids []object.ID
			for name := range strings.FieldsSeq(way) {
				ids = append(ids, id(name))
			}
			gate = append(gate, ids)
		}
		if got := gate.Judge(of); fmt.Sprint(got) != fmt.Sprint(want) {
			t.Errorf("%s: %+v", ways, got)
		}
	}
}
