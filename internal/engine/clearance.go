package engine

import (
	"context"
	"time"

	"github.com/trueup-gitops/trueup/internal/apply"
	"github.com/trueup-gitops/trueup/internal/decide"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/owner"
)

// earlyQuestion asks the owner whether a write is safe while the dry run is still under way, which saves a round trip.
// That is sound, as both come after the object was read, and the write holds only for that version of the object.
type earlyQuestion struct {
	about  *live.Sighting
	at     time.Time
	answer chan *decide.Answer[decide.Verdict]
}

func (st *Step) askOwnerEarly(ctx context.Context) {
	question := &earlyQuestion{about: st.seen, at: time.Now(), answer: make(chan *decide.Answer[decide.Verdict], 1)}
	intent := owner.Intent{Snapshot: st.snap, Manifest: st.manifest, Seen: st.seen, ReadAt: question.at}
	go func() { question.answer <- answered(st.set.Owner.Clear(ctx, intent)) }()
	st.asked = question
}

// renewQuestion is called before a further dry run. Over a slow link the first answer would be too old by its end.
func (st *Step) renewQuestion(ctx context.Context) {
	if st.asked != nil && time.Since(st.asked.at) > decide.VerdictLife/2 {
		st.askOwnerEarly(ctx)
	}
}

// askOwner returns whether the plan may be carried out. An early answer serves once.
func (st *Step) askOwner(ctx context.Context) *decide.Answer[decide.Verdict] {
	question := st.asked
	st.asked = nil
	if question != nil && question.about == st.seen {
		return <-question.answer // The decision asks again if it is too old.
	}
	return answered(st.set.Owner.Clear(ctx, st.intent()))
}

func (st *Step) intent() owner.Intent {
	return owner.Intent{Snapshot: st.snap, Manifest: st.manifest, Seen: st.seen, Creates: st.plan.Action == apply.Create, ReadAt: st.assessedAt}
}
