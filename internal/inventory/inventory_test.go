package inventory

import (
	"reflect"
	"testing"
	"time"

	"github.com/trueup-gitops/trueup/internal/object"
)

func TestMergeNeverLosesAnObjectThatEitherRunWrote(t *testing.T) {
	id := object.ID{Kind: "ConfigMap", Name: "c"}
	with := func(state string) contents {
		if state == "-" {
			return contents{records: map[object.ID]Record{}}
		}
		return contents{records: map[object.ID]Record{id: {ID: id, State: state}}}
	}
	for _, c := range [][4]string{ // base, ours, theirs, merged
		{"-", "a", "-", "a"}, {"-", "a", "b", "b"}, {"a", "b", "a", "b"}, {"a", "b", "-", "b"}, {"a", "-", "a", "-"}, {"a", "-", "b", "b"}, {"a", "-", "-", "-"},
	} {
		if got := merge(with(c[0]), with(c[1]), with(c[2]), map[object.ID]struct{}{id: {}}); !reflect.DeepEqual(got, with(c[3])) {
			t.Errorf("%v: got %v", c, got)
		}
	}
}

func TestMergeKeepsTheRevisionThatWasBegunLast(t *testing.T) {
	for _, c := range [][4]revisions{ // base, ours, theirs, merged
		{{"1", ""}, {"2", ""}, {"3", ""}, {"2", ""}},
		{{"2", "1"}, {"2", ""}, {"3", "1"}, {"3", "1"}},
		{{"2", ""}, {"2", "1"}, {"2", ""}, {"2", "1"}},
		{{"2", "1"}, {"2", "1"}, {"2", ""}, {"2", ""}},
	} {
		if got := merge(contents{revisions: c[0]}, contents{revisions: c[1]}, contents{revisions: c[2]}, nil); got.revisions != c[3] {
			t.Errorf("%v: got %v", c, got)
		}
	}
}

func TestEveryFieldSurvivesAndEveryCutIsNoticed(t *testing.T) {
	at := time.Date(2030, 1, 2, 3, 4, 5, 0, time.UTC)
	record := Record{
		ID: object.ID{Group: "g", Kind: "k", Namespace: "n", Name: "a_b:c"}, UID: "u", Manifest: "m", State: "s", Rules: "r",
		Deploying: true, Protected: true, Sensitive: true, DriftedSince: at, PausedUntil: at, PauseReason: "why", PausedUID: "p",
		Admission: Admission{Unstable: true, Fields: []Admitted{{Path: ".a", Sent: "1", Returned: "2"}}},
	}
	want := contents{revisions: revisions{Revision: "v1", Earlier: "v0"}, records: map[object.ID]Record{record.ID: record}}
	packed, err := encode(want)
	if got, decodeErr := decode(packed); err != nil || decodeErr != nil || !reflect.DeepEqual(got, want) {
		t.Fatalf("%v, %v, %+v", err, decodeErr, got)
	}
	for length := range packed {
		if _, err := decode(packed[:length]); err == nil {
			t.Fatalf("%d of %d bytes were accepted", length, len(packed))
		}
	}
}
