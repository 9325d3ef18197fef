package rollout

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/trueup-gitops/trueup/internal/object"
)

var (
	firstSeed = flag.Uint64("seed", 1, "first seed of the property test")
	histories = flag.Uint64("histories", 300, "random histories in the property test")
)

// source has the keys of each object, by its name. Names that begin with j are Jobs, and the others ConfigMaps.
type source map[string]keys

func (s source) catalog() object.Catalog {
	catalog := object.Catalog{ByID: map[object.ID]*object.Manifest{}}
	for _, name := range slices.Sorted(maps.Keys(s)) {
		m := &object.Manifest{ID: id(name), Meta: object.Meta{Annotations: s[name]}}
		if name[0] == 'j' {
			m.Group, m.Kind = object.Job.Group, object.Job.Kind
		}
		m.Digest = fmt.Sprint(name, slices.Collect(func(yield func(string) bool) {
			for _, key := range slices.Sorted(maps.Keys(s[name])) {
				yield(s[name][key])
			}
		}))
		catalog.ByID[m.ID] = m
		catalog.Manifests = append(catalog.Manifests, m)
	}
	return catalog
}

// changed returns the source with a few objects added, dropped or changed, also in their roles.
func (s source) changed(random *rand.Rand) source {
	next := maps.Clone(s)
	pick := func(choices ...string) string { return choices[random.IntN(len(choices))] }
	for range 1 + random.IntN(3) {
		name := pick("c1", "c2", "c3", "j1", "j2", "j3")
		annotations := keys{"version": fmt.Sprint("v", random.IntN(3)), object.WaveKey: pick("-1", "0", "0", "1")}
		if events := pick("", "", "", "PreSync", "PreSync", "PostSync", "PreSync,PostSync", "Sync", "SyncFail"); events != "" {
			annotations[object.ArgoHookKey] = events
			annotations[object.ArgoDeleteKey] = pick("", "", "HookSucceeded", "HookFailed")
		}
		if name[0] == 'j' {
			annotations[failsKey] = pick("", "", "", "", failsKey)
			annotations[vanishesKey] = pick("", "", vanishesKey)
		}
		next[name] = annotations
		if random.IntN(8) == 0 {
			delete(next, name)
		}
	}
	return next
}

func (s source) mended() source {
	next := source{"last": nil}
	for name, annotations := range s {
		next[name] = maps.Clone(annotations)
		delete(next[name], failsKey)
	}
	return next
}

func newWorld(t *testing.T, seed uint64, seen map[string]int) *world {
	return &world{
		t: t, random: rand.New(rand.NewPCG(seed, 0)), now: time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC),
		objects: map[object.ID]*thing{}, seen: seen, trace: []string{fmt.Sprint("seed ", seed)},
	}
}

// TestBoardUnderRandomHistories interleaves the moves of several runs with commits, kills, failures and the ends of Jobs.
// The world checks each write as it is made.
func TestBoardUnderRandomHistories(t *testing.T) {
	seen := map[string]int{}
	for seed := *firstSeed; seed < *firstSeed+*histories; seed++ {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) { // The inventory sleeps after a conflict.
				w := newWorld(t, seed, seen)
				commits := w.live(source{}.changed(w.random).changed(w.random))
				w.checkComesToRest(commits.mended())
			})
		})
	}
	for _, situation := range []string{
		"a conflict", "another's claim", "another try", "a lost result", "a hook tidied", "a prune", "a deployment after a migration",
		"a start in PreSync", "a start in Sync", "a start in PostSync", "a start in SyncFail",
	} {
		if seen[situation] == 0 && *histories >= 300 {
			t.Errorf("no history had %s", situation)
		}
	}
}

// live makes a random history, and returns its last commit.
func (w *world) live(current source) source {
	previous := current
	for range 700 {
		switch dice := w.random.IntN(200); {
		case len(w.processes) == 0, dice < 8 && len(w.processes) < 3:
			p := w.launch(w.random.IntN(2) == 0)
			p.flaky = w.random.IntN(3) == 0
			p.settings.Wait = w.random.IntN(4) == 0
		case dice < 10:
			w.processes[w.random.IntN(len(w.processes))].kill()
		case dice < 12:
			previous, current = current, current.changed(w.random)
		case dice < 13:
			previous, current = current, previous // It is a revert.
		case dice < 18:
			w.elapse(time.Duration(1+w.random.IntN(30)) * time.Second)
		case dice < 32:
			w.endJob()
		default:
			p := w.processes[w.random.IntN(len(w.processes))]
			if p.board == nil {
				p.beginPass(current.catalog())
			}
			if p.step(); p.board == nil && !p.settings.Daemon {
				p.kill()
			}
		}
	}
	return current
}

// pass makes a whole pass of a daemon.
func (p *process) pass(s source) *Board {
	p.beginPass(s.catalog())
	board := p.board
	for p.board != nil {
		p.step()
	}
	return board
}

// checkComesToRest checks that, whatever came before, a daemon deploys a sound revision and then does nothing more.
func (w *world) checkComesToRest(sound source) {
	w.processes = nil
	daemon := w.launch(true)
	for passes := 0; daemon.pass(sound).Progress().Status != Complete; passes++ {
		if passes == 40 {
			w.fail("the rollout never completes")
		}
		if !w.endJob() {
			w.elapse(time.Hour)
		}
	}
	for w.endJob() {
	}
	daemon.pass(sound)
	version, uids := w.version, w.uids
	if daemon.pass(sound); w.version != version || w.uids != uids {
		w.fail("a pass with nothing to do has written")
	}
	stored := w.stored()
	for id, m := range sound.catalog().ByID {
		record, th := recordOf(stored, id), w.objects[id]
		if m.Hook() == nil && (!record.StandsAt(m) || (th == nil && m.Annotations[vanishesKey] == "") || (th != nil && th.manifest.Digest != m.Digest)) {
			w.fail("%s is not deployed: %+v", id, record)
		}
		if m.Hook() != nil && len(record.Run.Due) > 0 {
			w.fail("%s is still due: %+v", id, record)
		}
	}
}

func TestHookRunsOnceInEachPhaseOfARollout(t *testing.T) {
	w := newWorld(t, 1, map[string]int{})
	daemon := w.launch(true)
	expect := func(when string, s source, want string) {
		t.Helper()
		before := len(w.starts)
		for daemon.pass(s); w.endJob(); daemon.pass(s) {
		}
		var phases []object.Phase
		for _, started := range w.starts[before:] {
			phases = append(phases, started.phase)
		}
		if fmt.Sprint(phases) != want {
			w.fail("%s: it ran in %v", when, phases)
		}
	}
	revision := func(version, fails string) source {
		return source{"j": {object.ArgoHookKey: "PreSync,PostSync", failsKey: fails}, "c": {"version": version}, "other": nil}
	}
	expect("a manifest is new", revision("1", ""), "[PreSync PostSync]")
	expect("nothing is written", revision("1", ""), "[]")
	pruned := revision("1", "")
	delete(pruned, "other")
	expect("an object is only pruned", pruned, "[]")
	expect("the content before that comes back", revision("1", ""), "[PreSync PostSync]")
	expect("it fails", revision("2", "yes"), "[PreSync]")
	for _, wait := range []time.Duration{10 * time.Second, 20 * time.Second, 40 * time.Second} {
		w.elapse(wait - time.Second)
		expect("it backs off", revision("2", "yes"), "[]")
		w.elapse(time.Second)
		expect("its wait is over", revision("2", "yes"), "[PreSync]")
	}
	expect("a changed rendering is tried at once", revision("3", "yes"), "[PreSync]")
	for range 12 {
		w.elapse(time.Hour)
		expect("no wait is longer than an hour", revision("3", "yes"), "[PreSync]")
	}
	expect("a newer revision comes", revision("3", ""), "[PreSync PostSync]")
}
