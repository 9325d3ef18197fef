package e2e

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/trueup-gitops/trueup/reconcile"
)

var modelSteps = flag.Int("steps", 60, "random steps in each run of the model test")

const modelInterval = "--interval=200ms"

// model drives a daemon at random, and knows what the cluster must come to.
type model struct {
	*world
	random *rand.Rand
	git    *gitServer
	daemon *daemon
	// good has the version of each object in the last good revision, and revision names that.
	good     map[string]int
	revision string
	commits  int
	// others are runs beside the daemon, which anything may overtake.
	others []*run
	// node is set if the source has waves and hooks.
	node *node
}

func TestModel(t *testing.T) {
	for stream := range uint64(4) {
		t.Run(fmt.Sprint(stream), func(t *testing.T) {
			w := newWorld(t)
			m := &model{world: w, random: rand.New(rand.NewPCG(*seed, stream)), git: w.git(), good: map[string]int{}}
			w.flags = append(w.flags, "--recreate")
			if stream%2 == 1 {
				m.node = w.node()
			}
			m.commit()
			m.daemon = w.daemon(modelInterval)
			w.await("ServiceAccount/anchor", "kind", "ServiceAccount")
			untouched := m.addForeigners()
			steps := []func(){
				m.commit, m.commit, m.commitInvalid, m.commitFailing, m.commitWithRival,
				m.edit, m.edit, m.edit, m.delete, m.pause, m.kill, m.runBeside,
			}
			for step := 1; step <= *modelSteps; step++ {
				steps[m.random.IntN(len(steps))]()
				time.Sleep(time.Duration(m.random.IntN(120)) * time.Millisecond)
				if step%20 == 0 || step == *modelSteps {
					m.comeToRest()
					untouched()
				}
			}
		})
	}
}

// addForeigners adds what is not trueup's, and returns a check that it is as it was.
func (m *model) addForeigners() func() {
	m.create("somebody", secret("bystander", "a: x"))
	m.create("trueup", secret("neighbour, labels: {trueup.gitops/name: other, trueup.gitops/namespace: $NS}", "a: x"))
	m.world.edit("operator", "ServiceAccount/anchor", `{metadata: {labels: {operated: x}}}`)
	state := func() string {
		return m.value("Secret/bystander", "metadata") + m.value("Secret/neighbour", "metadata") +
			m.value("ServiceAccount/anchor", "metadata uid") + m.value("ServiceAccount/anchor", "metadata labels operated")
	}
	before := state()
	return func() {
		if after := state(); after != before {
			m.Fatalf("something foreign was touched:\n%s\n%s", before, after)
		}
	}
}

func (m *model) anyName() string { return fmt.Sprint("n", m.random.IntN(8)) }

func (m *model) documents(versions map[string]int) []string {
	documents := []string{manifest("ServiceAccount", fmt.Sprintf("anchor, labels: {commit: c%d}", m.commits), "")}
	for _, name := range slices.Sorted(maps.Keys(versions)) {
		meta := name
		if m.node != nil {
			meta += fmt.Sprintf(", labels: {%s: '%d'}", waveKey, versions[name]%3)
		}
		documents = append(documents, configMap(meta, fmt.Sprintf("version: v%d", versions[name])))
	}
	// A Secret's type is immutable, so each version of n0 recreates the Secret. With n1 a whole kind comes and goes.
	documents = append(documents, secret("typed", "a: x")+fmt.Sprintf("\ntype: example.com/v%d", versions["n0"]))
	if version, exists := versions["n1"]; exists {
		documents = append(documents, widgetCRD(""), widget("w", fmt.Sprint("size: ", version)))
	}
	if m.node != nil {
		documents = append(documents, running(keyed("db", waveKey, "-1"), fmt.Sprint(m.commits)),
			job(keyed("before", argoHook, "PreSync", argoPolicy, "HookSucceeded"), "", "1"), job(keyed("after", helmHook, "post-install,post-upgrade"), "", "1"))
	}
	return documents
}

// next returns the good revision with a few objects changed, added or dropped.
func (m *model) next() map[string]int {
	m.commits++
	versions := maps.Clone(m.good)
	for range 4 {
		versions[m.anyName()] = m.commits
	}
	for range 2 {
		delete(versions, m.anyName())
	}
	return versions
}

func (m *model) commit() {
	m.good = m.next()
	m.revision = m.git.manifests(m.documents(m.good)...)
}

func (m *model) commitInvalid() {
	// A good commit that nobody saw would not be the last good revision. It need only have begun.
	m.awaitOthers()
	eventually(m.T, "the good revision is in force", func() bool { return strings.HasSuffix(m.stored().Revision(), m.revision) })
	const unknownKind = "{apiVersion: v1, kind: Unknown, metadata: {name: bad, annotations: {argocd.argoproj.io/hook: PreSync, argocd.argoproj.io/sync-wave: '-9'}}}"
	fault := []string{"a: [", service("bad", "ports: []"), unknownKind}[m.random.IntN(3)]
	m.git.manifests(append(m.documents(m.next()), fault)...)
	m.once("--dry-run").exits(2)
}

// commitWithRival has CI and the daemon deploy one commit at once. CI must succeed, and each hook must run once.
func (m *model) commitWithRival() {
	m.comeToRest()
	if m.node != nil {
		m.node.forget()
	}
	m.commit()
	m.once().exits(0)
	m.comeToRest()
	if m.node != nil && (m.node.count("before") != 1 || m.node.count("after") != 1) {
		m.Fatalf("the hooks ran %d and %d times", m.node.count("before"), m.node.count("after"))
	}
}

// commitFailing is a revision whose first hook fails. None of it is written before the next replaces it.
func (m *model) commitFailing() {
	if m.node == nil {
		return
	}
	versions := m.next()
	versions["unreached"] = m.commits
	failing := m.git.manifests(append(m.documents(versions), job(keyed("doomed", argoHook, "PreSync", argoWave, "-1"), "", failingImage))...)
	eventually(m.T, "the hook has failed", func() bool {
		return strings.HasSuffix(m.stored().Revision(), failing) && m.value("Job/doomed", "status failed") == "1"
	})
	m.edit()
	m.expectGone("ConfigMap/unreached")
	m.commit()
}

// The object of an edit, a deletion or a pause may not exist, which is as good a step as any.
func (m *model) edit() {
	edit := []string{`{data: {version: edited}}`, `{data: {added: x}}`, `{data: null}`}[m.random.IntN(3)]
	_ = m.tryEdit([]string{"node-fetch", "kubectl-edit"}[m.random.IntN(2)], "ConfigMap/"+m.anyName(), edit)
}

func (m *model) delete() { _ = m.tryRemove("ConfigMap/" + m.anyName()) }

func (m *model) pause() {
	_ = m.tryEdit("kubectl-annotate", "ConfigMap/"+m.anyName(), `{metadata: {annotations: {trueup.gitops/pause: 1s}}}`)
}

func (m *model) kill() {
	m.daemon.kill()
	m.daemon = m.launch(modelInterval)
}

func (m *model) runBeside() {
	m.others = append(m.others, m.rollOut())
}

func (m *model) awaitOthers() {
	for _, other := range m.others {
		m.checkExit(other)
	}
	m.others = nil
}

// checkExit checks that a run's exit status is the one that its report calls for.
func (m *model) checkExit(r *run) {
	m.Helper()
	r.status()
	switch report := r.neverSays("internal error").report(); {
	case len(report.Errors) > 0 || report.Summary[reconcile.Failed] > 0:
		r.exits(2)
	case report.Summary[reconcile.Paused] > 0 || report.Summary[reconcile.Drifted] > 0:
		r.exits(1)
	default:
		r.exits(0)
	}
}

func (m *model) comeToRest() {
	m.Helper()
	m.awaitOthers()
	want := map[string]string{}
	for name, version := range m.good {
		want[name] = fmt.Sprintf(`{"version":"v%d"} %s`, version, absent)
	}
	matches := func() bool {
		got := map[string]string{}
		for _, u := range m.list("ConfigMap") {
			got[u.GetName()] = textAt(u.Object, "data") + " " + textAt(u.Object, "metadata annotations")
		}
		return maps.Equal(got, want) && m.hasTheRest()
	}
	defer func() {
		if m.Failed() {
			m.Logf("want %v\n%s\n%+v\n%+v", want, m.kubectl("get", "configmaps", "-o=yaml"), m.stored().Revisions(), m.stored().All())
		}
	}()
	eventually(m.T, "the cluster equals the last good revision", matches)
	if m.node != nil {
		eventually(m.T, "the rollout is complete", func() bool {
			return m.stored().Revisions().Earlier == "" && m.gone("Job/before") && m.gone("Job/doomed")
		})
		m.expect("Job/after", "status succeeded", "1")
	}
	m.daemon.pass()
	throughout(m.T, "the cluster equals the last good revision", matches)
	m.daemon.neverSays("internal error")
}

// hasTheRest reports whether the Secret, the CRD and the Widget are those of the last good revision.
func (m *model) hasTheRest() bool {
	if m.value("Secret/typed", "type") != fmt.Sprint("example.com/v", m.good["n0"]) {
		return false
	}
	version, exists := m.good["n1"]
	if !exists {
		return m.gone(widgetCRDAddress)
	}
	return m.value("Widget/w", "spec size") == fmt.Sprint(version)
}
