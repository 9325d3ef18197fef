package e2e

import (
	"cmp"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"testing"
	"time"
)

// TestSetsModel has sets come, go, break, change their names and trade objects, under daemons that are killed at random.
// No object that the source has all along may ever be made anew, and each must end in the set that has it.
func TestSetsModel(t *testing.T) {
	t.Parallel()
	for round, picks := range [][][]string{{nil}, {{"--only=*[02468]"}, {"--only=*[13579]"}}} {
		t.Run(fmt.Sprint(len(picks), " processes"), func(t *testing.T) {
			s := newSetsWorld(t)
			s.flags = append(s.flags, "--prune-sets", "--max-prune=100%")
			m := &setsModel{setsWorld: s, random: rand.New(rand.NewPCG(*seed, uint64(round))), holder: map[string]string{}, uids: map[string]string{}}
			for range 8 {
				m.holder[m.newName("o")] = fmt.Sprint("s", m.random.IntN(3))
			}
			m.publish()
			daemons := make([]*daemon, len(picks))
			for i := range daemons {
				daemons[i] = s.daemon(append(picks[i], "--interval=150ms")...)
			}
			for step := range 24 {
				if step%6 == 0 {
					m.comeToRest()
				}
				m.change()
				time.Sleep(time.Duration(m.random.IntN(400)) * time.Millisecond)
				if i := m.random.IntN(3 * len(picks)); i < len(picks) {
					daemons[i].kill()
					daemons[i] = s.launch(append(picks[i], "--interval=150ms")...)
				}
			}
			m.comeToRest()
		})
	}
}

type setsModel struct {
	*setsWorld
	random *rand.Rand
	names  int
	// holder has the set of each object, and uids the UID that it was first seen with. dropped have left the source.
	holder, uids map[string]string
	dropped      []string
	// broken is a set that fails to render, or "".
	broken string
}

func (m *setsModel) newName(prefix string) string {
	m.names++
	return fmt.Sprint(prefix, 10+m.names)
}

func (m *setsModel) publish() {
	content := files{"trueup.yaml": setsFile(everyApp)}
	for name, set := range m.holder {
		content["apps/"+set+"/"+name+".yaml"] = configMap(name, "a: x")
	}
	if m.broken != "" {
		content["apps/"+m.broken+"/broken.yaml"] = "a: ["
	}
	m.Log(m.push(content)[:7], m.holder, "broken:", m.broken)
}

func (m *setsModel) change() {
	names := slices.Sorted(maps.Keys(m.holder))
	pick := func() string { return names[m.random.IntN(len(names))] }
	switch name, other := pick(), m.holder[pick()]; m.random.IntN(7) {
	case 0:
		m.holder[name] = other
	case 1:
		m.holder[name] = m.newName("s")
	case 2:
		renamed := m.newName("s")
		for name, set := range m.holder {
			if set == other {
				m.holder[name] = renamed
			}
		}
	case 3:
		m.holder[name], m.broken = other, other
	case 4:
		m.broken = ""
		m.holder[m.newName("o")] = other
	case 5:
		delete(m.holder, name)
		m.dropped = append(m.dropped, name)
		m.holder[m.newName("o")] = other
	default:
		m.holder[name] = m.newName("s")
		m.broken = m.holder[name]
	}
	m.publish()
}

func (m *setsModel) comeToRest() {
	m.broken = ""
	m.publish()
	for name, set := range m.holder {
		m.await("ConfigMap/"+name, setLabel, set)
		uid := m.uidOf("ConfigMap/" + name)
		if first := cmp.Or(m.uids[name], uid); uid != first {
			m.Fatalf("%s was deleted and made anew", name)
		}
		m.uids[name] = uid
	}
	for _, name := range m.dropped {
		m.awaitGone("ConfigMap/" + name)
	}
	sets := slices.Compact(slices.Sorted(maps.Values(m.holder)))
	eventually(m.T, "only the sets of the file have an inventory", func() bool { return len(m.list("Secret")) == len(sets)+1 })
}
