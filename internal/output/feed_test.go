package output

import (
	"strings"
	"testing"

	"github.com/trueup-gitops/trueup/reconcile"
)

func TestFeedSaysOnlyOnceThatASetIsAbandoned(t *testing.T) {
	var out strings.Builder
	feed := Printer{Out: &out, Format: "text"}.Feed(func(err error) { t.Error(err) })
	feed(reconcile.Report{Name: "shop", Revision: "1", Summary: map[reconcile.Action]int{reconcile.Unchanged: 1}})
	for _, revision := range []string{"2", "3"} {
		feed(reconcile.Report{Name: "shop", Revision: revision, Abandoned: true, Warnings: []string{"it has left"}})
	}
	if want := "shop at 1: 1 unchanged\nshop at 2: abandoned (it has left)\n"; out.String() != want {
		t.Errorf("it says %q", out.String())
	}
}
