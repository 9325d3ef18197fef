package decide

import (
	"testing"

	"github.com/trueup-gitops/trueup/internal/object"
)

var (
	moved, stayed = object.ID{Kind: "ConfigMap", Name: "moved"}, object.ID{Kind: "ConfigMap", Name: "stayed"}
	wantsIt       = map[object.ID]bool{moved: true}
	wantsOthers   = map[object.ID]bool{stayed: true}
)

func TestReceive(t *testing.T) {
	for name, c := range map[string]struct {
		holder     Sibling
		deployment bool
		want       TransferKind
	}{
		"the holder has dropped it":              {Sibling{Wants: wantsOthers}, true, Yielded},
		"the holder has it too":                  {Sibling{Wants: wantsIt}, true, Contested},
		"the holder fails to render":             {Sibling{}, true, Contested},
		"the holder is paused":                   {Sibling{Wants: wantsOthers, Paused: true}, true, Contested},
		"the holder may be at a newer commit":    {Sibling{Wants: wantsOthers}, false, Taken},
		"it went there and back, and was missed": {Sibling{Wants: wantsOthers, InStep: true}, false, Yielded},
		"this set's pass has yet to drop it":     {Sibling{Wants: wantsIt, InStep: true}, false, Taken},
	} {
		if got := Receive(moved, c.holder, c.deployment); got.Is != c.want {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestGive(t *testing.T) {
	for name, c := range map[string]struct {
		siblings     []Sibling
		moves, doubt bool
	}{
		"nobody wants it":                       {siblings: []Sibling{{Name: "b", Wants: wantsOthers}}},
		"another wants it":                      {siblings: []Sibling{{Name: "b", Wants: wantsIt}, {Name: "c"}}, moves: true},
		"another has changed and is empty":      {siblings: []Sibling{{Name: "b", Mark: "new", Wants: map[object.ID]bool{}}}, doubt: true},
		"another has changed and is broken":     {siblings: []Sibling{{Name: "b", Mark: "new"}}, doubt: true},
		"another fails with what it deployed":   {siblings: []Sibling{{Name: "b", Mark: "new", Unchanged: true}}},
		"another was broken before it was gone": {siblings: []Sibling{{Name: "b", Mark: "old"}}},
	} {
		got := Give([]object.ID{moved}, c.siblings, []string{"old"})
		if (got.Moving[moved] == "b") != c.moves || (got.Doubt != "") != c.doubt || (len(got.Awaited) == 1) != (c.moves || c.doubt) {
			t.Errorf("%s: %+v", name, got)
		}
	}
}
