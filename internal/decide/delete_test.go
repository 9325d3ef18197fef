package decide

import (
	"math/rand/v2"
	"strings"
	"testing"

	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
)

var (
	claimID  = object.ID{Kind: object.Claim.Kind, Name: "data"}
	jobID    = object.ID{Group: "batch", Kind: "Job", Name: "migrate"}
	customID = object.ID{Group: "example.com", Kind: "Database", Name: "db"}
)

func TestDelete(t *testing.T) {
	protect := func(d *Deletion) { d.Seen.Meta = annotated(object.PruneKey, "disabled") }
	owns := func(found Dependents) func(*Deletion) { return func(d *Deletion) { d.Dependents.Value = found } }
	for name, c := range map[string]struct {
		purpose Purpose
		id      object.ID
		change  func(*Deletion)
		do      DeleteVerb
		says    string
	}{
		"an object that is gone":          {Tidying, jobID, func(d *Deletion) { d.Seen = nil }, Forget, ""},
		"another object of its name":      {Tidying, jobID, func(d *Deletion) { d.UID = "other" }, Forget, ""},
		"a policy spares data":            {Tidying, claimID, func(*Deletion) {}, Keep, "no delete policy"},
		"and what is protected":           {Tidying, jobID, protect, Keep, object.PruneKey},
		"a Job always makes way":          {Rerunning, jobID, protect, Remove, ""},
		"but no claim does":               {Rerunning, claimID, func(*Deletion) {}, Keep, "no delete policy"},
		"a recreate needs consent":        {Recreating, jobID, func(d *Deletion) { d.Consent = NoConsent }, Keep, "--recreate"},
		"the flag does not cover data":    {Recreating, claimID, func(*Deletion) {}, Keep, "does not cover"},
		"its own annotation does":         {Recreating, claimID, func(d *Deletion) { d.Consent = ByManifest }, Remove, ""},
		"no consent beats protection":     {Recreating, jobID, protect, Keep, "even to recreate"},
		"a replacement inherits the data": {Recreating, customID, owns(Dependents{Owned: []string{"Secret/s"}}), Remove, "left in place"},
		"unless it cannot be listed":      {Recreating, customID, owns(Dependents{Forbidden: errAny}), KeepInDoubt, "cannot find out"},
		"an owner takes its data along":   {Pruning, customID, owns(Dependents{Owned: []string{"Secret/s"}}), Remove, "also deletes Secret/s"},
		"a forbidden kind is a warning":   {Pruning, customID, owns(Dependents{Forbidden: errAny}), Remove, "cannot find out"},
		"and hides no other kind":         {Pruning, customID, owns(Dependents{Precious: []string{"Claim/c"}, Forbidden: errAny}), Keep, "Claim/c"},
		"an undone create may be data":    {Undoing, claimID, protect, Remove, ""},
	} {
		d := Deletion{Purpose: c.purpose, ID: c.id, Seen: &live.Sighting{UID: "u"}, Consent: ByFlag, Dependents: &Answer[Dependents]{}}
		c.change(&d)
		if got := Delete(d); got.Do != c.do || !strings.Contains(got.Reason+got.Warning, c.says) {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func TestNoPermitWithoutEvidence(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	sometimes := func() bool { return random.IntN(4) == 0 }
	permitted := map[Purpose]bool{}
	for range 20_000 {
		d := Deletion{Purpose: Pruning + Purpose(random.IntN(5)), Consent: Consent(random.IntN(3)), Seen: &live.Sighting{UID: "u", ResourceVersion: "7"}}
		d.ID = []object.ID{claimID, jobID, customID}[random.IntN(3)]
		answer := Answer[Dependents]{}
		if sometimes() {
			answer.Err = errAny
		}
		if sometimes() {
			answer.Value.Owned, answer.Value.Precious = []string{"a"}, []string{"a"}
		}
		if sometimes() {
			d.Pause.Until = inAHour
		}
		if !sometimes() {
			d.Dependents = &answer
		}
		ruling := Delete(d)
		permit := ruling.Permit
		if (ruling.Do == Remove) != (permit.UID() == "u" && permit.ResourceVersion == "7") {
			t.Fatalf("%+v has the permit %+v", d, ruling)
		}
		unsafe := d.Dependents == nil || answer.Err != nil || d.Pause.Active() || (len(answer.Value.Precious) > 0 && !permit.Orphans())
		if ruling.Do == Remove && unsafe {
			t.Fatalf("%+v with %+v is permitted", d, answer)
		}
		permitted[d.Purpose] = permitted[d.Purpose] || ruling.Do == Remove
	}
	for purpose := Pruning; purpose <= Undoing; purpose++ {
		if !permitted[purpose] {
			t.Errorf("purpose %d never got a permit", purpose)
		}
	}
}
