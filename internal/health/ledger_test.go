package health

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/trueup-gitops/trueup/internal/object"
)

// play takes one letter for each five seconds: r for ready, u for unready, n for unready with a new manifest, and j for
// a Job that runs. It returns what is told, and when.
func play(t *testing.T, script string) (told []string) {
	var ledger Ledger
	id, start, manifest := object.ID{Kind: "Deployment", Name: "web"}, time.Unix(1e9, 0), ""
	var next time.Time
	for i, letter := range script {
		now := start.Add(time.Duration(i) * 5 * time.Second)
		changed := i == 0 || script[i-1] != script[i] || letter == 'n'
		if letter == 'n' {
			manifest += "n"
		}
		seen := Observation{Manifest: manifest, Routine: letter == 'j'}
		if letter != 'r' {
			seen.Health = Progressing.Because("it is down")
		}
		ledger.Note(id, seen, now)
		news := ledger.Take(now)
		if len(news.Unready)+len(news.Recovered) > 0 && !changed && !next.Equal(now) {
			t.Errorf("%s: the news at %d was announced for %v", script, 5*i, next)
		}
		if len(news.Unready) > 0 && ledger.Tell(id, "why") {
			told = append(told, fmt.Sprint("unready@", 5*i))
		}
		if len(news.Recovered) > 0 {
			told = append(told, fmt.Sprint("ready@", 5*i))
		}
		next = news.Next
	}
	return told
}

func TestLedger(t *testing.T) {
	u, r := func(n int) string { return strings.Repeat("u", n) }, func(n int) string { return strings.Repeat("r", n) }
	for name, c := range map[string]struct{ script, want string }{
		"a normal rollout":          {u(12) + r(20), ""},
		"one rollout after another": {u(9) + "n" + u(9) + "n" + u(9) + r(3), ""},
		"an outage":                 {u(40) + r(20), "unready@60 ready@210"},
		"a Pod that keeps crashing": {strings.Repeat(u(4)+r(1), 20), "unready@60"},
		"a fix that does not work":  {u(14) + "n" + u(30), "unready@60 unready@130"},
		"a fix that works":          {u(14) + "n" + u(3) + r(5), "unready@60 ready@100"},
		"a long Job":                {strings.Repeat("j", 40) + r(3), ""},
	} {
		if got := strings.Join(play(t, c.script), " "); got != c.want {
			t.Errorf("%s: %q, want %q", name, got, c.want)
		}
	}
}

func TestLedgerTellsOfEachOutageOnceAndOfItsEnd(t *testing.T) {
	for seed := range uint64(500) {
		random, script := rand.New(rand.NewPCG(seed, 0)), ""
		for range 12 {
			script += strings.Repeat(string("ru"[random.IntN(2)]), 1+random.IntN(16))
		}
		told := play(t, script+"rrr")
		for i, message := range told {
			if strings.HasPrefix(message, "unready") != (i%2 == 0) || len(told)%2 == 1 {
				t.Fatalf("seed %d: %s: %v", seed, script, told)
			}
		}
		if strings.Contains(script, strings.Repeat("u", 13)) && len(told) == 0 {
			t.Fatalf("seed %d: %s: nothing is told", seed, script)
		}
	}
}

func TestTrial(t *testing.T) {
	// Each letter is five seconds of being ready or unready, and in want, of being on record as ready.
	for script, want := range map[string]string{"uurr": "--++", "urururrru": "-+-----+-", "rrrrrrrrrrrruu": "++++++++++++++"} {
		var trial Trial
		got := ""
		for i, letter := range script {
			hasBecomeReady, _ := trial.Note(letter == 'r', time.Unix(int64(1e9+5*i), 0))
			got += map[bool]string{true: "+", false: "-"}[hasBecomeReady]
		}
		if got != want {
			t.Errorf("%s: %s, want %s", script, got, want)
		}
	}
}
