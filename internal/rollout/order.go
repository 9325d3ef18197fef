package rollout

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/list"
	"github.com/trueup-gitops/trueup/internal/object"
)

// Order says what is written after what. It has no waves if the source has none of the keys for that.
type Order struct {
	Waves []Wave
	// Needs has what each object depends on, which may be outside the source.
	Needs map[object.ID][]object.ID

	// formerContent is the digest by which an earlier release told one rollout from another.
	formerContent string
	// first is the index of each object's first wave, and depth the length of its chain of dependencies.
	first, depth map[object.ID]int
	// awaited has the objects that some other waits for.
	awaited map[object.ID]bool
}

// Wave is written once those before it are ready.
type Wave struct {
	Phase  object.Phase
	Number int
	// Solo is the one Helm hook that the wave is for. Helm runs them one at a time, and after the other objects
	// are written, though not yet ready.
	Solo    object.ID
	Members []object.ID
}

// IsEager reports whether the wave waits only for hooks, and not for the other objects before it to be ready.
func (w Wave) IsEager() bool { return w.Solo.Name != "" && w.Phase == object.PostSync }

// slot names a wave.
type slot struct {
	phase  object.Phase
	number int
	solo   object.ID
	// kind is the place of solo's kind in Helm's order.
	kind int
}

func (a slot) compare(b slot) int {
	return cmp.Or(
		cmp.Compare(slices.Index(object.Phases, a.phase), slices.Index(object.Phases, b.phase)), cmp.Compare(a.number, b.number),
		cmp.Compare(a.solo.Name, b.solo.Name), cmp.Compare(a.kind, b.kind), cmp.Compare(a.solo.Kind, b.solo.Kind), object.Compare(a.solo, b.solo))
}

var orderKeys = []string{object.WaveKey, object.ArgoWaveKey, object.DependsOnKey, object.HelmHookKey, object.ArgoHookKey}

func hasOrderKey(m *object.Manifest) bool {
	return slices.ContainsFunc(orderKeys, func(key string) bool { return m.Value(key) != "" }) && m.IdleHook() == ""
}

// Arrange reads the order of a revision. helmKinds is the order of Helm's hooks that have one weight and name.
// The error joins all faults that it finds.
func Arrange(catalog object.Catalog, helmKinds []string) (Order, error) {
	if !slices.ContainsFunc(catalog.Manifests, hasOrderKey) {
		return Order{}, nil
	}
	slots := map[object.ID][]slot{}
	var digests []string
	var faults []error
	for _, m := range catalog.Manifests {
		var err error
		if slots[m.ID], err = slotsOf(m, helmKinds); err != nil {
			faults = append(faults, fmt.Errorf("%s: %s: %w", m.Origin, m.ID, err))
		}
		digests = append(digests, m.Namespace+m.Digest)
	}
	hoistHomes(catalog, slots)
	order := fill(catalog, slots)
	order.formerContent = object.Digest(digests)
	if err := errors.Join(faults...); err != nil {
		return Order{}, err
	}
	if err := order.link(catalog); err != nil {
		return Order{}, err
	}
	return order, nil
}

// slotsOf returns the waves of an object, in order. Only a hook can have several, or none.
func slotsOf(m *object.Manifest, helmKinds []string) ([]slot, error) {
	hook := cmp.Or(m.Hook(), m.Early)
	at := slot{phase: object.Sync}
	if hook != nil {
		at.number = hook.Weight
	}
	for _, key := range []string{object.ArgoWaveKey, object.WaveKey} {
		if value := strings.TrimSpace(m.Value(key)); value != "" {
			var err error
			if at.number, err = strconv.Atoi(value); err != nil {
				return nil, fmt.Errorf(`%s is %q; it must be a whole number, such as "-1"`, key, value)
			}
		}
	}
	if hook == nil {
		return []slot{at}, nil
	}
	if hook.Helm {
		at.solo = m.ID
		at.kind = slices.Index(append(slices.Clip(helmKinds), m.Kind), m.Kind) // A kind that Helm does not know comes last.
	}
	if hook == m.Early {
		at.phase = object.PreSync
		return []slot{at}, nil
	}
	var slots []slot
	for _, at.phase = range object.Phases {
		if slices.Contains(hook.Install, at.phase) || slices.Contains(hook.Upgrade, at.phase) {
			slots = append(slots, at)
		}
	}
	return slots, nil
}

// homesOf returns the Namespace and the CRD of an object, as far as the revision has them as ordinary objects.
func homesOf(catalog object.Catalog, m *object.Manifest) []object.ID {
	return slices.DeleteFunc(catalog.HomesOf(m), func(id object.ID) bool { return catalog.ByID[id] == nil || catalog.ByID[id].Hook() != nil })
}

// hoistHomes moves each Namespace and CRD to the first wave that needs it, which could never be written otherwise.
// As in Helm, every hook may need a chart's crds/.
func hoistHomes(catalog object.Catalog, slots map[object.ID][]slot) {
	var chartCRDs []object.ID
	for _, m := range list.Where(catalog.Manifests, func(m *object.Manifest) bool { return m.InChartCRDs }) {
		chartCRDs = append(chartCRDs, m.ID)
	}
	for _, m := range catalog.Manifests {
		homes := homesOf(catalog, m)
		if m.Hook() != nil {
			homes = append(homes, chartCRDs...)
		}
		for _, home := range homes {
			if own := slots[m.ID]; len(own) > 0 && len(slots[home]) > 0 && own[0].compare(slots[home][0]) < 0 {
				slots[home] = own[:1]
			}
		}
	}
}

func fill(catalog object.Catalog, slots map[object.ID][]slot) Order {
	members := map[slot][]object.ID{}
	for _, m := range catalog.Manifests {
		for _, at := range slots[m.ID] {
			members[at] = append(members[at], m.ID)
		}
	}
	order := Order{first: map[object.ID]int{}, awaited: map[object.ID]bool{}}
	var unawaited []object.ID
	for index, at := range slices.SortedFunc(maps.Keys(members), slot.compare) {
		wave := Wave{Phase: at.phase, Number: at.number, Solo: at.solo, Members: members[at]}
		order.Waves = append(order.Waves, wave)
		if !wave.IsEager() {
			for _, id := range unawaited {
				order.awaited[id] = true
			}
			unawaited = nil
		}
		unawaited = append(unawaited, wave.Members...)
		for _, id := range wave.Members {
			if _, placed := order.first[id]; !placed {
				order.first[id] = index
			}
		}
	}
	return order
}

// IsPlain reports whether all is written at once, with no wait.
func (o Order) IsPlain() bool { return len(o.Waves) == 0 }

// Compare orders objects as they are written, as far as waves and dependencies say.
func (o Order) Compare(a, b object.ID) int {
	return cmp.Or(cmp.Compare(o.first[a], o.first[b]), cmp.Compare(o.depth[a], o.depth[b]))
}

// WaveOf returns the first wave of an object, if it has one.
func (o Order) WaveOf(id object.ID) (Wave, bool) {
	index, placed := o.first[id]
	if !placed {
		return Wave{}, false
	}
	return o.Waves[index], true
}

// IsAwaited reports whether some other object is written only once this one is ready.
func (o Order) IsAwaited(id object.ID) bool { return o.awaited[id] }

// HasPredecessor reports whether matches holds for a dependency of the object, or for an object of an earlier wave.
// PreSync hooks do not count for an ordinary object, as its refusal must keep them from running.
func (o Order) HasPredecessor(id object.ID, matches func(object.ID) bool) bool {
	own, _ := o.WaveOf(id)
	return slices.ContainsFunc(o.Needs[id], matches) || slices.ContainsFunc(o.Waves[:o.first[id]], func(wave Wave) bool {
		return (own.Phase != object.Sync || wave.Phase == object.Sync) && slices.ContainsFunc(wave.Members, matches)
	})
}

// HelmJobsBefore returns the Jobs and Pods that Helm would run before it looks at any ordinary object.
func (o Order) HelmJobsBefore() (ids []object.ID) {
	for _, wave := range o.Waves {
		if wave.Phase == object.PreSync && object.RunsOnce(wave.Solo.GroupKind()) {
			ids = append(ids, wave.Solo)
		}
	}
	return ids
}

// RankOf returns an object's place, for pruning it in reverse once it has left the source.
func (o Order) RankOf(id object.ID) inventory.Rank {
	wave, _ := o.WaveOf(id)
	rank := inventory.Rank{Wave: wave.Number, Depth: o.depth[id]}
	if wave.Phase != object.Sync {
		rank.Phase = wave.Phase
	}
	return rank
}

// ComparePruning orders objects for pruning, in the reverse of their writing. Equal ones may go together.
func ComparePruning(a, b inventory.Record) int {
	place := func(record inventory.Record) []int {
		stage := object.StageOf(record.GroupKind())
		// Custom resources go before the operator that must finalize them, and CRDs before Namespaces.
		custom := 1
		if object.IsBuiltIn(record.Group) {
			custom = 0
		}
		if kind := record.GroupKind(); kind == object.Namespace || kind == object.CRD {
			return []int{-1, custom} // Whatever their wave, they hold the others.
		}
		return []int{slices.Index(object.Phases, cmp.Or(record.Phase, object.Sync)), record.Wave, record.Depth, int(stage), custom}
	}
	return slices.Compare(place(b), place(a))
}
