package inventory

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/trueup-gitops/trueup/internal/object"
)

var noon = time.Date(2026, 1, 1, 12, 0, 0, 0, time.UTC)

func editOf(name, manager string, fate Fate, after time.Duration) Edit {
	return Edit{Object: object.ID{Kind: "ConfigMap", Name: name}, Time: noon.Add(after), Fate: fate, Fields: []EditedField{{".data.a", manager}}}
}

func TestFightPushesOutNoDeployAndNobodyElsesEdit(t *testing.T) {
	for seed := range uint64(5) {
		random, inv := rand.New(rand.NewPCG(seed, 0)), InMemory()
		for n := range keptDeploys {
			inv.NoteDeploy(Deploy{Revision: fmt.Sprint(n), Time: noon, Result: Complete, Objects: map[string]int{"configured": 1}})
		}
		people := 0
		for n := range 2000 {
			manager := "operator"
			if random.IntN(100) == 0 {
				people++
				manager = "kubectl-edit"
			}
			inv.NoteEdit(editOf(fmt.Sprint(n), manager, Corrected, time.Duration(n)*time.Second), time.Time{})
		}
		byPeople := slices.DeleteFunc(slices.Clone(inv.Edits()), func(e Edit) bool { return e.Managers()[0] == "operator" })
		if len(inv.History()) != keptDeploys || len(inv.Edits()) != keptEdits || len(byPeople) < min(people, keptEdits/2) {
			t.Errorf("seed %d: %d deploys, %d edits, %d of %d by people", seed, len(inv.History()), len(inv.Edits()), len(byPeople), people)
		}
	}
}

func TestWhenAnEditIsNews(t *testing.T) {
	inv := InMemory()
	for _, step := range []struct {
		edit    Edit
		drifted time.Duration
		isNew   bool
	}{
		{editOf("a", "lens", Corrected, 0), 0, true},
		{editOf("a", "lens", Corrected, 9*time.Minute), 0, false},
		{editOf("a", "lens", Corrected, 18*time.Minute), 0, false},
		{editOf("a", "k9s", Corrected, 19*time.Minute), 0, true},
		{editOf("a", "lens", Corrected, time.Hour), 0, true},
		{editOf("a", "lens", Left, 2*time.Hour), 2 * time.Hour, true},
		{editOf("a", "lens", Left, 9*time.Hour), 2 * time.Hour, false},
		{editOf("a", "lens", Left, 10*time.Hour), 10 * time.Hour, true},
	} {
		if got := inv.NoteEdit(step.edit, noon.Add(step.drifted)); got != step.isNew {
			t.Errorf("%+v is new: %t", step.edit, got)
		}
	}
	if first := inv.Edits()[0]; first.Repeats != 2 || !first.Latest().Equal(noon.Add(18*time.Minute)) {
		t.Errorf("%+v", first)
	}
}

func TestEditsThatStayAreNotedOnceHoweverMany(t *testing.T) {
	inv := InMemory()
	for n := range 2 * keptEdits {
		inv.NoteEdit(editOf(fmt.Sprint(n), "lens", Left, 0), time.Time{})
	}
	for n := range 2 * keptEdits {
		if inv.NoteEdit(editOf(fmt.Sprint(n), "lens", Left, 24*time.Hour), noon) {
			t.Fatal("the next run notes it again: ", n)
		}
	}
}

func TestPauseIsOneSpanUntilItEnds(t *testing.T) {
	inv := InMemory()
	note := func(at, until time.Duration) {
		span := PauseSpan{Since: noon.Add(at)}
		if until > 0 {
			span.Until = noon.Add(until)
		}
		inv.NotePause(span, noon.Add(at))
	}
	note(0, 0)
	note(0, time.Hour)
	note(time.Minute, 2*time.Hour)
	note(3*time.Hour, 0)
	note(4*time.Hour, 6*time.Hour)
	note(5*time.Hour, 0)
	want := []PauseSpan{{Since: noon, Until: noon.Add(2 * time.Hour)}, {Since: noon.Add(4 * time.Hour), Until: noon.Add(6 * time.Hour), Lifted: noon.Add(5 * time.Hour)}}
	if !slices.Equal(inv.Pauses(), want) {
		t.Fatalf("%+v", inv.Pauses())
	}
}

func TestTwoRunsKeepEachOthersEditsAndPauses(t *testing.T) {
	shared, pause := editOf("shared", "lens", Corrected, 0), PauseSpan{Since: noon, Until: noon.Add(time.Hour)}
	repeated, seenLater := shared, pause
	repeated.Repeats, seenLater.Since = 3, noon.Add(time.Second)
	merged := merge(
		contents{account: account{Edits: []Edit{shared}}},
		contents{account: account{Edits: []Edit{repeated, editOf("ours", "lens", Left, time.Hour)}, Pauses: []PauseSpan{seenLater}}},
		contents{account: account{Edits: []Edit{shared, editOf("theirs", "lens", Left, time.Minute)}, Pauses: []PauseSpan{pause}}}, nil)
	var got []string
	for _, edit := range merged.Edits {
		got = append(got, fmt.Sprint(edit.Object.Name, edit.Repeats))
	}
	if !slices.Equal(got, []string{"shared3", "theirs0", "ours0"}) || !slices.Equal(merged.Pauses, []PauseSpan{pause}) {
		t.Fatal(got, merged.Pauses)
	}
}
