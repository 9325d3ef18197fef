package e2e

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"strconv"
	"strings"
	"testing"
	"time"
)

// TestPinsModel rolls back, freezes and resumes at random moments of a rollout, among commits, force-pushes, kills and
// rival runs. Each version must come to rest as the pin says, and no commit may bring a bad one back.
func TestPinsModel(t *testing.T) {
	w := newWorld(t)
	m := &pinsModel{world: w, random: rand.New(rand.NewPCG(*seed, 7)), git: w.git(), versionOf: map[string]string{}, bad: map[string]bool{}}
	w.node()
	m.commit()
	m.daemon = w.daemon(modelInterval)
	m.comeToRest()
	w.keeps("Secret/kept")
	steps := []func(){m.commit, m.commit, m.relabel, m.forcePush, m.rollBack, m.rollBack, m.freeze, m.resume, m.kill, m.rival, m.edit}
	for step := 1; step <= *modelSteps; step++ {
		steps[m.random.IntN(len(steps))]()
		time.Sleep(time.Duration(m.random.IntN(300)) * time.Millisecond)
		if step%6 == 0 {
			m.comeToRest()
		}
	}
}

type pinsModel struct {
	*world
	random *rand.Rand
	git    *gitServer
	daemon *daemon
	others []*run
	// version and labels count up. versionOf has the version of each commit.
	version, labels int
	versionOf       map[string]string
	// bad has the versions that were rolled back since the last resume. frozenAt is the last version before a freeze, or 0.
	bad      map[string]bool
	frozenAt int
}

func (m *pinsModel) head() string { return fmt.Sprint("v", m.version) }

func (m *pinsModel) publish(flags ...string) {
	m.labels++
	data := "version: " + m.head()
	documents := []string{
		job(keyed("migrate", argoHook, "PreSync"), "", m.head()), configMap(keyed("early", waveKey, "-2"), data), running(keyed("db", waveKey, "-1"), m.head()),
		configMap(fmt.Sprintf("late, labels: {commit: c%d}", m.labels), data), secret("kept", "a: x"),
	}
	commit := m.git.commit(files{"app.yaml": strings.Join(documents, "\n---\n")}, flags...)
	m.versionOf[commit] = m.head()
	m.Log(commit[:7], m.head(), flags)
}

func (m *pinsModel) commit() {
	m.version++
	m.publish()
}

func (m *pinsModel) relabel() { m.publish() }

func (m *pinsModel) forcePush() {
	m.version += m.random.IntN(2)
	m.publish("--amend")
	m.git.run("reflog", "expire", "--expire=now", "--all")
	m.git.run("prune", "--expire=now")
}

func (m *pinsModel) rollBack() {
	r := m.pin("rollback", "app")
	m.Log(r.output())
	if r.status() != 0 && !strings.Contains(r.output(), "already") {
		r.says("no earlier deploy")
	}
}

func (m *pinsModel) freeze() {
	m.Log(m.pin("freeze", "app").exits(0).output())
	m.frozenAt = cmp.Or(m.frozenAt, m.version)
}

func (m *pinsModel) resume() {
	m.Log(m.pin("resume", "app").exits(0).output())
	m.frozenAt = 0
	clear(m.bad)
}

func (m *pinsModel) kill() {
	m.daemon.kill()
	m.daemon = m.launch(modelInterval)
}

func (m *pinsModel) rival() { m.others = append(m.others, m.rollOut()) }

func (m *pinsModel) edit() { m.world.edit("node-fetch", "ConfigMap/late", "{data: {added: x}}") }

func (m *pinsModel) comeToRest() {
	m.Helper()
	for _, other := range m.others {
		other.status()
	}
	m.others = nil
	defer func() {
		if m.Failed() {
			m.Logf("%+v\n%+v\n%s", m.stored().Pin(), m.stored().Revisions(), m.kubectl("get", "configmaps", "-o=yaml"))
		}
	}()
	eventually(m.T, "the cluster is as the pin says", m.isAtRest)
	for _, name := range []string{"ConfigMap/early", "ConfigMap/late"} {
		version := m.value(name, "data version")
		number, _ := strconv.Atoi(version[1:])
		if m.bad[version] || (m.frozenAt > 0 && number > m.frozenAt) {
			m.Fatalf("%s has %s, though %v are bad and the set was frozen at v%d", name, version, m.bad, m.frozenAt)
		}
	}
	stored := m.stored()
	if rollback := stored.Pin().Rollback; rollback.IsRestored(stored.Revisions()) && m.versionOf[rollback.From.Commit] != m.versionOf[rollback.To.Commit] {
		m.bad[m.versionOf[rollback.From.Commit]] = true
	} else {
		clear(m.bad)
	}
}

func (m *pinsModel) isAtRest() bool {
	stored := m.stored()
	pin, want := stored.Pin(), m.head()
	switch {
	case pin.Rollback.IsSet() && pin.Rollback.Failure == "":
		want = m.versionOf[pin.Rollback.To.Commit]
	case pin.IsSet(): // The set stays wherever it is.
		return pin.Told
	}
	data := fmt.Sprintf(`{"version":%q}`, want)
	return m.value("ConfigMap/early", "data") == data && m.value("ConfigMap/late", "data") == data && !stored.Revisions().Underway
}
