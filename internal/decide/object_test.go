package decide

import (
	"errors"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/trueup-gitops/trueup/drift"
)

var (
	now     = time.Date(2030, 1, 1, 12, 0, 0, 0, time.UTC)
	inAHour = now.Add(time.Hour)
	errAny  = errors.New("it failed")
)

// A change alters the facts of a held object whose value somebody edited under a daemon.
type change func(*Facts, *Memory)

func edited(changes ...change) (Facts, Memory) {
	facts := Facts{
		Settings: Settings{Continuous: true, MayAnnotate: true, MaxPause: 4 * time.Hour}, Screening: Screening{Reach: Open},
		Exists: true, Difference: InValues, Edited: true, DriftedSince: now, Hold: HoldFacts{Holding: HoldsAlways, Ours: true},
	}
	var memory Memory
	for _, apply := range changes {
		apply(&facts, &memory)
	}
	return facts, memory
}

func ownerIs(status Status) change {
	return func(f *Facts, _ *Memory) { f.Owner = &Answer[Verdict]{Value: status.Because("so it is"), At: now} }
}

func policyIs(action drift.Action, after time.Duration) change {
	return func(f *Facts, _ *Memory) {
		f.Policy = &Answer[drift.Decision]{Value: drift.Decision{Action: action, After: after}, At: now}
	}
}

func reach(r Reach) change           { return func(f *Facts, _ *Memory) { f.Screening.Reach = r } }
func differs(how Difference) change  { return func(f *Facts, _ *Memory) { f.Difference = how } }
func holdEndsAt(at time.Time) change { return func(_ *Facts, m *Memory) { m.HoldEnd = at } }
func deployment(f *Facts, _ *Memory) { f.Deployment = true }
func dryRun(f *Facts, _ *Memory)     { f.DryRun = true }
func once(f *Facts, _ *Memory)       { f.Continuous = false }
func failed(f *Facts, _ *Memory)     { f.Err = errAny }
func remembered(f *Facts, _ *Memory) { f.Cached = true }
func committed(f *Facts, _ *Memory)  { f.Committed = true }
func unedited(f *Facts, _ *Memory)   { f.Edited = false }
func awaiting(f *Facts, _ *Memory)   { f.Awaits = "Namespace/n" }
func newOwners(f *Facts, _ *Memory)  { f.Hold.NewOwners = true }
func departed(f *Facts, _ *Memory)   { f.Hold.Departed = true }
func unverified(f *Facts, _ *Memory) { f.Hold.Unverified = true }
func paused(f *Facts, _ *Memory)     { f.Pause = Pause{Until: inAHour} }
func setPaused(f *Facts, _ *Memory)  { f.SetPause = Pause{Until: inAHour, OfSet: true} }
func unwritten(f *Facts, _ *Memory)  { f.Pause.Edit = Annotations{} }
func wasPaused(_ *Facts, m *Memory)  { m.Paused = true }
func fighting(_ *Facts, m *Memory)   { m.Fight = Fight{last: now, delay: 2 * time.Second} }
func policyFails(f *Facts, _ *Memory) {
	f.Policy = &Answer[drift.Decision]{Err: errAny, At: now}
}
func mayDelay(f *Facts, _ *Memory)    { f.Hold.MayDelay = true }
func ahead(f *Facts, _ *Memory)       { f.Ahead = true }
func awaited(f *Facts, _ *Memory)     { f.Hold.Holding = HoldsForPauses }
func ownerFails(f *Facts, _ *Memory)  { f.LastVerdict.Status = Failing }
func unheld(f *Facts, _ *Memory)      { f.Hold.Ours = false }
func replaces(f *Facts, _ *Memory)    { f.Replaces = true }
func justPlanned(f *Facts, _ *Memory) { f.JustPlanned = true }
func withheld(f *Facts, _ *Memory)    { f.Withheld = "not now" }
func slowPolicy(f *Facts, _ *Memory)  { f.Policy.At = now.Add(time.Second) }

func TestObject(t *testing.T) {
	clear, correct := ownerIs(Clear), policyIs(drift.Correct, 0)
	const never = time.Duration(0)
	for name, c := range map[string]struct {
		changes []change
		do      Verb
		hold    Hold
		wake    time.Duration
		says    string
	}{
		"a match is remembered":              {[]change{differs(Same)}, Converge, LiftHold, never, ""},
		"a deployment asks nobody":           {[]change{deployment}, Write, LiftHold, never, ""},
		"a dry run previews":                 {[]change{deployment, dryRun}, Preview, LiftHold, never, ""},
		"an estimate is never written":       {[]change{deployment, awaiting}, Replan, KeepHold, never, ""},
		"an estimate is previewed as such":   {[]change{deployment, awaiting, dryRun}, Preview, LiftHold, never, "not validated"},
		"a recreate is planned again":        {[]change{deployment, replaces}, Reread, KeepHold, never, ""},
		"and then written":                   {[]change{deployment, replaces, justPlanned}, Write, LiftHold, never, ""},
		"a withheld deployment waits":        {[]change{deployment, withheld, unheld}, Skip, KeepHold, never, "not now"},
		"drift asks the owner first":         {nil, AskOwner, KeepHold, never, ""},
		"then the policy":                    {[]change{clear}, AskPolicy, KeepHold, never, ""},
		"and is corrected":                   {[]change{clear, correct}, Write, LiftHold, never, ""},
		"a slow policy spoils the check":     {[]change{clear, correct, slowPolicy}, AskOwner, KeepHold, never, ""},
		"a takeover is finished":             {[]change{clear, committed, fighting}, Write, LiftHold, never, ""},
		"known drift costs no check":         {[]change{remembered, policyIs(drift.Report, 0)}, LeaveDrifted, LiftHold, never, "reported"},
		"an old plan is never written":       {[]change{remembered, correct}, Reread, KeepHold, never, ""},
		"a delay holds":                      {[]change{clear, policyIs(drift.Correct, time.Hour)}, LeaveDrifted, SetHold, time.Hour, "13:00:00Z"},
		"ownership alone holds nothing":      {[]change{clear, differs(InOwnership), policyIs(drift.Correct, time.Hour)}, Rest, LiftHold, time.Hour, ""},
		"a fight is waited out":              {[]change{clear, correct, fighting}, LeaveDrifted, LiftHold, 2 * time.Second, "fight"},
		"a match in a fight waits for calm":  {[]change{differs(Same), fighting}, Converge, LiftHold, fightCalm, ""},
		"no decision, no write":              {[]change{clear, policyFails, holdEndsAt(inAHour)}, Fail, KeepHold, time.Hour, ""},
		"a busy owner is waited for":         {[]change{ownerIs(Busy), holdEndsAt(inAHour)}, Doubt, KeepHold, time.Hour, "so it is"},
		"a single pass cannot wait":          {[]change{ownerIs(Busy), once, holdEndsAt(inAHour)}, LeaveDrifted, KeepHold, time.Hour, "so it is"},
		"a failing owner gets edits":         {[]change{ownerIs(Failing), correct}, HandOver, LiftHold, never, "so it is"},
		"but not its own changes":            {[]change{ownerIs(Failing), unedited}, Doubt, LiftHold, never, "yet to deploy"},
		"a blocked owner gets nothing":       {[]change{ownerIs(Blocked), correct}, LeaveDrifted, LiftHold, never, "applies nothing"},
		"a pause is written out first":       {[]change{paused, unwritten}, Annotate, KeepHold, never, ""},
		"but not on another's object":        {[]change{reach(Untouchable), paused, unwritten}, Skip, KeepHold, never, ""},
		"a pause holds":                      {[]change{paused}, LeavePaused, SetHold, time.Hour - warningTime, "paused until"},
		"even before the edit":               {[]change{paused, differs(Same)}, Rest, SetHold, time.Hour, "paused until"},
		"a pause holds back a deployment":    {[]change{paused, deployment, failed}, LeavePaused, SetHold, time.Hour, "paused until"},
		"a removal is warned of too":         {[]change{paused, unedited}, LeavePaused, SetHold, time.Hour - warningTime, "paused until"},
		"a set's pause holds what differs":   {[]change{setPaused}, LeavePaused, SetHold, time.Hour - warningTime, "whole set"},
		"and nothing else":                   {[]change{setPaused, differs(Same)}, Rest, LiftHold, never, ""},
		"and mid-run what was edited":        {[]change{setPaused, reach(Postponed), newOwners}, Skip, SetHold, time.Hour, ""},
		"a hold outlasts a failed plan":      {[]change{failed, holdEndsAt(inAHour)}, Fail, KeepHold, time.Hour, ""},
		"but not its own end":                {[]change{failed, holdEndsAt(now)}, Fail, LiftHold, never, ""},
		"nor a restart by more than a pause": {[]change{failed}, Fail, KeepHold, 4 * time.Hour, ""},
		"it ends with its pause mid-run":     {[]change{reach(Postponed), wasPaused}, Skip, LiftHold, never, ""},
		"unless a policy has yet to speak":   {[]change{reach(Postponed), wasPaused, mayDelay}, Skip, KeepHold, 4 * time.Hour, ""},
		"another run's write is not undone":  {[]change{ahead}, Doubt, LiftHold, never, "another run"},
		"no delay hides a sick object":       {[]change{clear, awaited, policyIs(drift.Correct, time.Hour)}, LeaveDrifted, LiftHold, time.Hour, "health check"},
		"a person's pause may":               {[]change{awaited, paused}, LeavePaused, SetHold, time.Hour - warningTime, "paused"},
		"an undeployed change is not held":   {[]change{setPaused, ownerFails, unedited, unheld}, LeavePaused, KeepHold, never, "whole set"},
		"the owner may want only a report":   {[]change{ownerIs(ReportOnly)}, LeaveDrifted, LiftHold, never, "so it is"},
		"a match by ownership proves little": {[]change{differs(Same), unverified, holdEndsAt(inAHour)}, Converge, KeepHold, time.Hour, ""},
		"a departed object is let go":        {[]change{reach(Exempt), departed}, Skip, LiftHold, never, ""},
	} {
		facts, memory := edited(c.changes...)
		got := Object(facts, memory, now)
		var wake time.Duration
		if !got.WakeAt.IsZero() {
			wake = got.WakeAt.Sub(now)
		}
		if got.Do != c.do || got.Hold != c.hold || wake != c.wake || !strings.Contains(got.Reason, c.says) {
			t.Errorf("%s: %+v", name, got)
		}
	}
}

func randomFacts(random *rand.Rand) (Facts, Memory) {
	changes := []change{reach([]Reach{Untouchable, Exempt, Postponed, Open, Open, Open, Open, Open}[random.IntN(8)]), differs(Difference(random.IntN(3)))}
	for _, optional := range []change{
		deployment, dryRun, once, failed, remembered, committed, unedited, awaiting, newOwners, departed, unverified, paused, setPaused, unwritten, wasPaused, fighting, mayDelay, ahead, awaited, ownerFails, unheld,
		replaces, justPlanned, withheld,
		holdEndsAt(now.Add(time.Duration(random.IntN(5)-2) * time.Hour)),
		func(f *Facts, _ *Memory) { f.MayAnnotate = false },
		func(f *Facts, _ *Memory) { f.LastVerdict.Status = Blocked },
	} {
		if random.IntN(5) == 0 {
			changes = append(changes, optional)
		}
	}
	return edited(changes...)
}

// answering decides as the executor does, with random answers to the questions.
func answering(t *testing.T, random *rand.Rand, facts *Facts, memory Memory, at time.Time) Outcome {
	t.Helper()
	for questions := range 4 {
		answeredAt := at.Add(time.Duration(questions*random.IntN(2)) * time.Second)
		switch outcome := Object(*facts, memory, at); outcome.Do {
		case AskOwner:
			facts.Owner = &Answer[Verdict]{Value: Status(random.IntN(14) % 8).Because("so it is"), At: at.Add(time.Duration(questions) * time.Second)}
		case AskPolicy:
			decision := drift.Decision{Action: []drift.Action{drift.Correct, drift.Report}[random.IntN(2)], After: time.Duration(random.IntN(2)) * time.Hour}
			facts.Policy = &Answer[drift.Decision]{Value: decision, At: answeredAt}
			if random.IntN(8) == 0 {
				facts.Policy.Err = errAny
			}
		default:
			return outcome
		}
	}
	t.Fatalf("the questions never end: %+v", facts)
	return Outcome{}
}

func TestInvariants(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	decided := map[Verb]bool{}
	for range 50_000 {
		facts, memory := randomFacts(random)
		got := answering(t, random, &facts, memory, now)
		decided[got.Do] = true
		writes := got.Do == Write || got.Do == HandOver
		corrects := writes && !facts.Deployment && !facts.DryRun
		held := got.Hold == SetHold || (got.Hold == KeepHold && facts.Hold.Ours)
		touchable := facts.Screening.Reach != Untouchable
		for invariant, broken := range map[string]bool{
			"nothing is written to a paused object":  writes && facts.covering().Active(),
			"nor is a paused object remembered":      got.Do == Converge && facts.covering().Active(),
			"only what is planned is written":        writes && (facts.Screening.Reach != Open || facts.Err != nil || facts.Difference == Same),
			"nothing is deleted on an old plan":      got.Do == Write && facts.Replaces && !facts.JustPlanned,
			"nothing withheld is written":            writes && facts.Withheld != "",
			"a dry run does not write":               got.Do == Write && facts.DryRun,
			"a correction has the owner's word":      corrects && (facts.Owner == nil || facts.Owner.Value.Halts() || (got.Do == Write && facts.Owner.Value.Status != Clear)),
			"a correction has the policy's word":     corrects && !facts.Committed && (facts.Policy.Err != nil || facts.Policy.Value != drift.Decision{Action: drift.Correct}),
			"an untouchable object is not annotated": !touchable && (got.Do == Annotate || got.Hold != KeepHold),
			"a hold always has an end":               held && touchable && got.Do.IsFinal() && !got.WakeAt.After(now),
			"no hold is lifted during its pause":     got.Hold == LiftHold && facts.Pause.Active(),
			"a failure has its error":                (got.Do == Fail) != (got.Err != nil),
		} {
			if broken {
				t.Fatalf("%s:\n%+v\n%+v\n%+v", invariant, facts, memory, got)
			}
		}
	}
	for verb := Annotate; verb <= HandOver; verb++ {
		if !decided[verb] {
			t.Errorf("verb %d never came", verb)
		}
	}
}

// Whatever the owner and the policy go on to answer, looking again at each WakeAt leads to the end of the hold.
func TestEveryHoldEnds(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 20_000 {
		facts, memory := randomFacts(random)
		if facts.Screening.Reach == Untouchable || facts.Cached || facts.Awaits != "" {
			continue
		}
		facts.Pause.Edit = nil
		facts.JustPlanned = true
		at := now
		for looks := 0; facts.Hold.Ours; looks++ {
			facts.Owner, facts.Policy = nil, nil
			if !at.Before(inAHour) {
				facts.Pause, facts.SetPause = Pause{}, Pause{}
			}
			got := answering(t, random, &facts, memory, at)
			if looks > 10 || at.Sub(now) > 2*facts.MaxPause {
				t.Fatalf("still held at %s:\n%+v\n%+v", at, facts, got)
			}
			facts.Hold.Ours = got.Hold != LiftHold
			memory = got.Memory
			at = got.WakeAt
		}
	}
}
