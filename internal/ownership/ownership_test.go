package ownership

import (
	"math/rand/v2"
	"testing"

	"sigs.k8s.io/structured-merge-diff/v6/fieldpath"

	"github.com/trueup-gitops/trueup/internal/field"
	"github.com/trueup-gitops/trueup/internal/object"
)

func TestRules(t *testing.T) {
	rules := NewRules("trueup", []string{"node", "kube", "helm-controller", "t"})
	for _, c := range []struct {
		manager       string
		apply, update bool
	}{
		{"kubectl", true, true}, {"kubectl-edit", true, true}, {"node-fetch", true, true}, {"helm-controller", true, true},
		{"before-first-apply", false, true}, {"trueup", false, true},
		{"kube-controller-manager", false, false}, {"kubelet", false, false}, {"kustomize-controller", false, false}, {"a-node", false, false},
	} {
		apply, update := rules.Overrides(Owner{Manager: c.manager, Operation: opApply}), rules.Overrides(Owner{Manager: c.manager, Operation: opUpdate})
		if apply != c.apply || update != c.update {
			t.Errorf("%s: Apply %v, Update %v", c.manager, apply, update)
		}
	}
}

func TestTakeoverMovesOnlyWhatItMay(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	ignored := field.Named("spec", "ignored")
	free := []field.Path{field.Named("spec", "a"), field.Named("spec", "b"), field.Label("l"), field.Annotation("a")}
	left := []field.Path{
		ignored, field.Named("metadata", "finalizers"), field.Named("status", "x"), field.Annotation(object.PauseKey), field.Label(object.PruneKey),
		field.Named("spec", "template", "metadata", "annotations", object.RestartedAtKey),
	}
	takeover := Takeover{Rules: NewRules("trueup", []string{"lens"}), Leave: []field.Path{ignored}}
	for range 2000 {
		var before Owners
		mayMove := &fieldpath.Set{}
		for _, owner := range []Owner{
			{Manager: "trueup", Operation: opApply}, {Manager: "lens", Operation: opUpdate}, {Manager: "kubectl", Operation: opApply},
			{Manager: "kubectl", Operation: opUpdate, Subresource: "scale"}, {Manager: "operator", Operation: opApply},
		} {
			owner.Fields = &fieldpath.Set{}
			for i, path := range append(free[:len(free):len(free)], left...) {
				if random.IntN(3) > 0 {
					continue
				}
				if owner.Fields.Insert(path); i < len(free) && owner.Subresource == "" && (owner.Manager == "lens" || owner.Manager == "kubectl") {
					mayMove.Insert(path)
				}
			}
			before = append(before, owner)
		}
		after, moved := takeover.Apply(before)
		untouched := func(o Owner) bool { return o.Manager == "operator" || o.Subresource != "" }
		_, again := takeover.Apply(after)
		if !moved.Equals(mayMove) || !after.Fields().Equals(before.Fields()) || !again.Empty() ||
			!after.AppliedBy("trueup").Equals(before.AppliedBy("trueup").Union(moved)) || !after.Where(untouched).Fields().Equals(before.Where(untouched).Fields()) {
			t.Fatalf("before %v\nafter %v\nmoved %v", before, after, moved)
		}
	}
}
