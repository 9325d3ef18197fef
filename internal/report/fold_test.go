package report

import (
	"reflect"
	"testing"

	"github.com/trueup-gitops/trueup/drift"
)

func TestFoldingLosesNothing(t *testing.T) {
	entry := func() Entry {
		spec := map[string]any{"replicas": int64(1 << 60), "ratio": 0.5, "containers": []any{map[string]any{"image": "shop:1"}}}
		return Entry{Action: Created, Fields: []drift.Field{{Path: ".spec", Desired: spec}, {Path: ".data", Desired: "***"}, {Path: ".none"}}}
	}
	whole := entry()
	folded := whole.Folded().Folded()
	if folded.Fields[0].Desired != nil || !reflect.DeepEqual(whole, entry()) || !reflect.DeepEqual(folded.Unfolded(), entry()) {
		t.Fatalf("%+v gives %+v, and then %+v", whole, folded, folded.Unfolded())
	}
	if _, images := folded.Images(); !reflect.DeepEqual(images, []string{"shop:1"}) {
		t.Errorf("the images are %v", images)
	}
	if shown := folded.withoutValues().Unfolded(); len(shown.Fields) > 0 {
		t.Errorf("/report would have %+v", shown.Fields)
	}
}
