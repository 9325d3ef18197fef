package inventory

import (
	"reflect"
	"slices"
	"testing"
	"time"

	"github.com/trueup-gitops/trueup/internal/object"
)

func TestMergeNeverLosesAnObjectThatEitherRunWrote(t *testing.T) {
	id := object.ID{Kind: "ConfigMap", Name: "c"}
	with := func(state string) contents {
		if state == "-" {
			return contents{records: records{}}
		}
		return contents{records: recordsOf(Record{ID: id, Applied: Applied{State: state}})}
	}
	for _, c := range [][4]string{ // base, ours, theirs, merged
		{"-", "a", "-", "a"}, {"-", "a", "b", "b"}, {"a", "b", "a", "b"}, {"a", "b", "-", "b"}, {"a", "-", "a", "-"}, {"a", "-", "b", "b"}, {"a", "-", "-", "-"},
	} {
		if got := merge(with(c[0]), with(c[1]), with(c[2]), map[object.ID]struct{}{id: {}}); !reflect.DeepEqual(got, with(c[3])) {
			t.Errorf("%v: got %v", c, got)
		}
	}
}

func TestPruneLeavesAMarkThatANewerRevisionReliesOn(t *testing.T) {
	id := object.ID{Kind: "ConfigMap", Name: "c"}
	marked := recordsOf(Record{ID: id, Deploying: true})
	base := contents{Revisions: Revisions{Revision: "1"}, records: marked}
	pruned := contents{Revisions: base.Revisions}
	for revision, want := range map[string]int{"1": 0, "2": 1} {
		theirs := contents{Revisions: Revisions{Revision: revision}, records: marked}
		if got := merge(base, pruned, theirs, map[object.ID]struct{}{id: {}}); len(got.records) != want {
			t.Errorf("with revision %s in force: %v", revision, got.records)
		}
	}
}

func TestRecordsMergeFieldByField(t *testing.T) {
	at := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	one, corrected, two := Applied{Manifest: "1", State: "a"}, Applied{Manifest: "1", State: "b"}, Applied{Manifest: "2", State: "c"}
	pause := Pause{PausedUntil: at, PausedUID: "u"}
	for name, c := range map[string]struct{ base, one, other, want Record }{
		"drift is noted while a deployment begins": {
			Record{Applied: one}, Record{Applied: one, DriftedSince: at}, Record{Applied: one, Deploying: true},
			Record{Applied: one, Deploying: true, DriftedSince: at},
		},
		"drift is noted while a deployment ends": {
			Record{Applied: one, Deploying: true}, Record{Applied: one, Deploying: true, DriftedSince: at}, Record{Applied: two}, Record{Applied: two},
		},
		"a correction and a deployment": {Record{Applied: one}, Record{Applied: corrected}, Record{Applied: two}, Record{Applied: two}},
		"a correction and a mark": {
			Record{Applied: one}, Record{Applied: corrected}, Record{Applied: one, Deploying: true}, Record{Applied: corrected, Deploying: true},
		},
		"a pause and a deployment": {
			Record{Applied: one}, Record{Applied: one, Pause: pause}, Record{Applied: two, Protected: true}, Record{Applied: two, Protected: true, Pause: pause},
		},
	} {
		for _, got := range []Record{mergeRecord(c.base, c.one, c.other, false), mergeRecord(c.base, c.other, c.one, false)} {
			if !reflect.DeepEqual(got, c.want) {
				t.Errorf("%s: %+v", name, got)
			}
		}
	}
	marked := Record{Applied: one, Deploying: true}
	if got := mergeRecord(marked, Record{Applied: two}, marked, true); !got.Deploying || got.Manifest != "2" {
		t.Errorf("the run that has begun another revision lost its mark: %+v", got)
	}
	if got := revived(Record{Applied: one}, Record{Applied: one, DriftedSince: at}); got.Manifest != "" {
		t.Errorf("what another run pruned would be brought back: %+v", got)
	}
}

func TestMergeKeepsTheRevisionThatWasBegunLast(t *testing.T) {
	for _, c := range [][4]Revisions{ // base, ours, theirs, merged
		{{Revision: "1"}, {Revision: "2"}, {Revision: "3"}, {Revision: "2"}},
		{{Revision: "2", Earlier: "1"}, {Revision: "2"}, {Revision: "3", Earlier: "1"}, {Revision: "3", Earlier: "1"}},
		{{Revision: "2"}, {Revision: "2", Earlier: "1"}, {Revision: "2"}, {Revision: "2", Earlier: "1"}},
		{{Revision: "2", Earlier: "1"}, {Revision: "2", Earlier: "1"}, {Revision: "2"}, {Revision: "2"}},
	} {
		if got := merge(contents{Revisions: c[0]}, contents{Revisions: c[1]}, contents{Revisions: c[2]}, nil); !got.Equal(c[3]) {
			t.Errorf("%v: got %v", c, got)
		}
	}
}

func TestEveryFieldSurvivesAndEveryCutIsNoticed(t *testing.T) {
	at := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	record := Record{
		ID: object.ID{Group: "g", Kind: "k", Namespace: "n", Name: "a_b:c"}, Deploying: true, Protected: true, DriftedSince: at,
		Pause: Pause{PausedUntil: at, PauseReason: "why", PausedUID: "p", PausedContent: "c", EndedPauses: []time.Time{at}}, Place: Place{File: "f", Cluttered: true},
		Applied: Applied{
			UID: "u", Manifest: "m", State: "s", Rules: "r", Secrecy: object.SecretThroughout,
			Admission: Admission{Unstable: true, Mutated: true, Dropped: []string{".d"}, Fields: []Admitted{{Path: ".a", Sent: "1", Returned: "2"}}},
		},
	}
	origin := Origin{Source: "s", Path: "p", Commit: "c"}
	want := contents{Revisions: Revisions{Revision: "v1", Earlier: "v0", Underway: true, Origin: origin, Time: at, Former: Former{Origin: origin, Objects: 2}}, records: recordsOf(record)}
	pieces, err := encode(new(want))
	packed := slices.Concat(pieces.Summary, pieces.Objects)
	if got, decodeErr := decode(packed); err != nil || decodeErr != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("%v, %v, %+v", err, decodeErr, got)
	}
	for length := range packed {
		if _, err := decode(packed[:length]); err == nil {
			t.Fatalf("%d of %d bytes were accepted", length, len(packed))
		}
	}
}

func TestHistoryTellsADeployFromARollbackToItInTheSameSecond(t *testing.T) {
	at := func(revision string, milliseconds int64) Deploy {
		return Deploy{Revision: revision, Time: time.UnixMilli(milliseconds)}
	}
	base := []Deploy{at("1", 100), at("2", 300)}
	ours := append(slices.Clone(base), at("1", 900))
	if got := mergeHistory(base, ours, base); !reflect.DeepEqual(got, ours) {
		t.Errorf("the history is %+v", got)
	}
	if got := mergeHistory(nil, ours, nil); !reflect.DeepEqual(got, ours) {
		t.Errorf("none was stored, and the history is %+v", got)
	}
	theirs := append(slices.Clone(base), at("1", 800))
	if got := mergeHistory(base, ours, theirs); !reflect.DeepEqual(got, theirs) {
		t.Errorf("two runs have made one deploy, and the history is %+v", got)
	}
}
