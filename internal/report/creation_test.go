package report

import (
	"reflect"
	"slices"
	"testing"

	"github.com/trueup-gitops/trueup/drift"
	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
)

func TestCompactEntryShowsWhatAWholeOneDoes(t *testing.T) {
	const pod = `{"apiVersion":"v1","kind":"Pod","metadata":{"name":"p"},"spec":{"containers":[{"image":"shop:1"}],"hostname":"h-g3n3rat3d"}}`
	for hidden, hostname := range map[object.Secrecy]string{object.Public: "h-(generated)", object.SecretValues: redact.Mask} {
		u, _ := object.Decode([]byte(pod))
		manifest, _ := object.NewManifest(u, "", hidden)
		manifest.Unforeseeable = []string{"g3n3rat3d"}
		plan, err := (&apply.Planner{Labels: map[string]string{"set": "shop"}}).Estimate(apply.Request{Manifest: manifest})
		if err != nil {
			t.Fatal(err)
		}
		var whole, compact Entry
		whole.Show(plan, manifest, hidden)
		compact.ShowCompactly(plan, manifest, hidden)
		has := func(path string, value any) bool {
			return slices.ContainsFunc(whole.Fields, func(f drift.Field) bool { return f.Path == path && (value == nil || f.Desired == value) })
		}
		if !has(".spec.hostname", hostname) || !has(".metadata.labels.set", nil) {
			t.Errorf("the fields are %+v", whole.Fields)
		}
		if compact.Fields != nil || !reflect.DeepEqual(compact.AllFields(), whole.Fields) || !reflect.DeepEqual(whole.AllFields(), whole.Fields) {
			t.Errorf("%+v and %+v", compact.AllFields(), whole.AllFields())
		}
		if _, images := compact.Images(); slices.Contains(images, "shop:1") == hidden.Sensitive {
			t.Errorf("the images are %v", images)
		}
		for action, paths := range map[Action]int{Created: 0, Skipped: len(whole.Fields)} {
			compact.Action = action
			shown := compact.withoutValues().AllFields()
			if len(shown) != paths || slices.ContainsFunc(shown, func(f drift.Field) bool { return f.Desired != nil }) {
				t.Errorf("/report would have %+v of an object that is %s", shown, action)
			}
		}
	}
}
