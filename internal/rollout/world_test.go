package rollout

import (
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/types"

	"github.com/trueup-gitops/trueup/internal/health"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/live"
	"github.com/trueup-gitops/trueup/internal/object"
)

// world is a cluster in memory. It holds real inventories' bytes, and checks each write against what it knows to be true.
type world struct {
	t      *testing.T
	random *rand.Rand
	now    time.Time
	trace  []string

	objects   map[object.ID]*thing
	uids      int
	processes []*process

	packed   []byte
	version  int
	observer *inventory.Inventory
	// content is in force, and epoch counts its changes.
	content string
	epoch   int
	// starts has every Job that was created as a hook or an awaited Job, in order.
	starts []*thing
	// seen counts the situations that the checks are about, so that none passes for lack of one.
	seen map[string]int
}

// thing is a live object.
type thing struct {
	manifest *object.Manifest
	uid      types.UID
	health   health.Health
	// The rest is for a Job that was started: for which rollout, with which scripts in place, and when it ended.
	epoch            int
	phase            object.Phase
	scripts          map[object.ID]string
	endedAt          time.Time
	vanished, stored bool
	// byFlaky is set if its process may have failed to record that it was started.
	byFlaky bool
}

func (th *thing) sight() *live.Sighting {
	if th == nil {
		return nil
	}
	return &live.Sighting{UID: th.uid, State: th.manifest.Digest, Health: th.health}
}

func (w *world) note(format string, args ...any) {
	w.trace = append(w.trace, fmt.Sprintf(format, args...))
}

func (w *world) fail(format string, args ...any) {
	w.t.Helper()
	w.t.Fatalf("%s\n%s", strings.Join(w.trace[max(0, len(w.trace)-400):], "\n"), fmt.Sprintf(format, args...))
}

func (w *world) head() inventory.Head {
	if w.version == 0 {
		return inventory.Head{}
	}
	metadata := &unstructured.Unstructured{}
	metadata.SetResourceVersion(fmt.Sprint(w.version))
	return inventory.Head{Metadata: metadata}
}

func (w *world) Load(context.Context) ([]byte, inventory.Head, error)  { return w.packed, w.head(), nil }
func (w *world) Version(context.Context) (string, error)               { return w.head().Version(), nil }
func (w *world) Remove(context.Context, inventory.Head) error          { return nil }
func (w *world) Sweep(context.Context, inventory.Head, inventory.Head) {}
func (w *world) Damaged(cause error) error                             { return cause }

func (w *world) Replace(_ context.Context, packed inventory.Packed, previous inventory.Head) (inventory.Head, error) {
	if previous.Version() != w.head().Version() {
		w.seen["a conflict"]++
		return inventory.Head{}, inventory.ErrConflict
	}
	w.packed = slices.Concat(packed.Summary, packed.Objects)
	w.version++
	stored := w.stored()
	if content := stored.Revisions().Content; content != w.content {
		w.content = content
		w.epoch++
		w.note("%s is in force", content)
	}
	for _, th := range w.starts {
		th.stored = th.stored || (!th.endedAt.IsZero() && recordOf(stored, th.manifest.ID).Run.Spent == th.uid)
	}
	return w.head(), nil
}

func (w *world) stored() *inventory.Inventory {
	if w.observer == nil {
		w.observer = inventory.Open(w, true)
	}
	if err := w.observer.Refresh(context.Background()); err != nil {
		w.fail("%v", err)
	}
	return w.observer
}

// The keys by which a manifest tells the world how it behaves.
const failsKey, vanishesKey = "fails", "vanishes"

// put writes an object, and makes it anew if asked to.
func (w *world) put(m *object.Manifest, anew bool) *thing {
	th := w.objects[m.ID]
	if th == nil || anew {
		if th != nil {
			w.remove(m.ID)
		}
		w.uids++
		th = &thing{uid: types.UID(fmt.Sprint("u", w.uids))}
		w.objects[m.ID] = th
	}
	th.manifest = m
	if m.GroupKind() == object.Job && th.endedAt.IsZero() {
		th.health = health.Progressing.Because("it runs")
	}
	return th
}

func (w *world) remove(id object.ID) {
	for _, p := range w.processes {
		p.ended[id] = w.objects[id].sight()
	}
	delete(w.objects, id)
}

// endJob ends one of the Jobs that run, and reports whether there was one.
func (w *world) endJob() bool {
	ids := slices.SortedFunc(maps.Keys(w.objects), object.Compare)
	ids = slices.DeleteFunc(ids, func(id object.ID) bool { return w.objects[id].health.State != health.Progressing })
	if len(ids) == 0 {
		return false
	}
	th := w.objects[ids[w.random.IntN(len(ids))]]
	th.endedAt = w.now
	th.health = health.Health{}
	if th.manifest.Annotations[failsKey] != "" {
		th.health = health.Failed.Because("it has failed")
	}
	w.note("%s %s ends: %v", th.manifest.Name, th.uid, th.health.Reason)
	if th.manifest.Annotations[vanishesKey] != "" {
		th.vanished = true
		w.remove(th.manifest.ID)
	}
	return true
}

// elapse moves the clock on. Whoever waits for a Job has recorded its end by then.
func (w *world) elapse(d time.Duration) {
	for _, p := range w.processes {
		if p.board != nil && p.board.Next().Do == Wait {
			p.judge(p.board.Next().Gate)
		}
	}
	w.now = w.now.Add(d)
	w.note("%s pass", d)
}

// checkStart checks that a Job may be started now, and notes that it is.
func (w *world) checkStart(p *process, started *thing, phase object.Phase) {
	started.epoch, started.phase, started.scripts = p.epochOfClaim, phase, map[object.ID]string{}
	if phase != object.SyncFail && p.board.Task(started.manifest.ID).run.Rollout == "" {
		started.epoch = -w.uids // It was left due by an earlier rollout, and counts for no other.
	}
	started.byFlaky = p.flaky
	w.note("%s starts %s as %s in %s", p.settings.Claimant, started.manifest.Name, started.uid, phase)
	for id, th := range w.objects {
		started.scripts[id] = th.manifest.Digest
	}
	for _, earlier := range w.starts {
		if earlier.manifest.ID != started.manifest.ID || earlier.epoch != started.epoch || earlier.phase != phase {
			continue
		}
		resultLost := earlier.vanished && !earlier.stored && (earlier.byFlaky || w.now.Sub(earlier.endedAt) >= resultGrace)
		switch {
		case phase == object.SyncFail:
			w.fail("%s runs twice for one failed rollout", started.manifest.Name)
		case resultLost:
			w.seen["a lost result"]++
		case earlier.health.State != health.Failed:
			w.fail("%s runs again as %s, though %s is %+v", started.manifest.Name, started.uid, earlier.uid, earlier.health)
		case p.settings.BacksOff && w.now.Sub(earlier.endedAt) < firstRetry && w.lastStart(started.manifest.ID) == earlier:
			w.fail("%s is tried again with no back-off", started.manifest.Name)
		default:
			w.seen["another try"]++
		}
	}
	w.seen["a start in "+string(phase)]++
	w.starts = append(w.starts, started)
}

func (w *world) lastStart(id object.ID) *thing {
	for _, th := range slices.Backward(w.starts) {
		if th.manifest.ID == id {
			return th
		}
	}
	return nil
}

// checkDeployment checks that an ordinary object may get a new manifest now.
func (w *world) checkDeployment(p *process, m *object.Manifest) {
	if _, recorded := w.stored().Get(m.ID); !recorded && w.content == p.revision.Content && p.epochOfBegin == w.epoch {
		w.fail("%s is written, and a crash would orphan it", m.Name)
	}
	if p.epochOfBegin != w.epoch {
		return // A newer rollout has begun, and the run learns of that at its next gate.
	}
	for _, hook := range p.catalog.Manifests {
		if hook.GroupKind() != object.Job || hook.Hook() == nil || !slices.Contains(hook.Hook().Upgrade, object.PreSync) {
			continue
		}
		succeeded := func(th *thing) bool {
			return th.manifest.Digest == hook.Digest && th.phase == object.PreSync && th.health.State == health.Ready && p.hadItsScripts(th)
		}
		if !slices.ContainsFunc(w.starts, succeeded) {
			w.fail("%s is written before %s has succeeded with the scripts of this revision", m.Name, hook.Name)
		}
		w.seen["a deployment after a migration"]++
	}
}
