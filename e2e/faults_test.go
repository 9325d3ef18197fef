package e2e

import (
	"fmt"
	"math/rand/v2"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"k8s.io/client-go/rest"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
	"github.com/trueup-gitops/trueup/reconcile"
)

// generation has ten objects that last, and ten that only it has.
func generation(n int) []string {
	lasting := numbered(10, func(name string) string { return configMap(name, fmt.Sprintf("version: v%d", n)) })
	return append(lasting, numbered(10, func(name string) string {
		return configMap(fmt.Sprint("g", n, "-", name), fmt.Sprintf("version: v%d", n))
	})...)
}

// withBystander adds an object that is not trueup's, and checks that neither it nor a lasting one is ever deleted.
func (w *world) withBystander() {
	w.Helper()
	w.create("somebody", configMap("bystander", ""))
	w.deploy(generation(0)...)
	w.keeps(append(numbered(10, func(name string) string { return "ConfigMap/" + name }), "ConfigMap/bystander")...)
}

func (w *world) hasGeneration(n int) bool {
	w.Helper()
	all := w.list("ConfigMap")
	current := 0
	for _, u := range all {
		if textAt(u.Object, "data") == fmt.Sprintf(`{"version":"v%d"}`, n) {
			current++
		}
	}
	return len(all) == 21 && current == 20
}

func (w *world) expectGeneration(n int) {
	w.Helper()
	if !w.hasGeneration(n) {
		w.Fatalf("the cluster is not at generation %d: %v", n, w.kubectl("get", "configmaps"))
	}
}

func TestKillAtAnyPointOrphansNothing(t *testing.T) {
	w := newWorld(t)
	w.withBystander()
	random := rand.New(rand.NewPCG(*seed, 0))
	var writesLeft atomic.Int64
	due := make(chan struct{}, 1)
	w.proxy(func(_ http.ResponseWriter, in *http.Request) bool {
		if !isWrite(in) {
			return false
		}
		left := writesLeft.Add(-1)
		if left == 0 {
			due <- struct{}{}
		} else if left < 0 {
			<-in.Context().Done()
		}
		return left < 0
	})
	killed := 0
	for n := 1; n <= 24; n++ {
		w.manifests(generation(n)...)
		// A run writes the inventory, 20 objects, 10 deletions and the inventory again.
		writesLeft.Store(1 + random.Int64N(32))
		r := w.start(binary, append(w.flags, "--once")...)
		select {
		case <-due:
			time.Sleep(time.Duration(random.IntN(10)) * time.Millisecond)
			r.kill()
			killed++
		case <-r.exited:
		}
		if n%3 == 0 {
			writesLeft.Store(1 << 30)
			w.deploy(generation(100 + n)...)
			w.expectGeneration(100 + n)
		}
	}
	if killed < 20 {
		t.Fatalf("only %d runs were killed", killed)
	}
}

func TestUnreliableNetwork(t *testing.T) {
	w := newWorld(t)
	w.withBystander()
	var mu sync.Mutex
	random, faults := rand.New(rand.NewPCG(*seed, 1)), map[int]int{}
	w.proxy(func(out http.ResponseWriter, in *http.Request) bool {
		mu.Lock()
		fault := random.IntN(24)
		faults[fault]++
		mu.Unlock()
		switch fault {
		case 0:
			out.Header().Set("Retry-After", "1")
			out.WriteHeader(http.StatusTooManyRequests)
		case 1:
			out.WriteHeader(http.StatusInternalServerError)
		case 2:
			panic(http.ErrAbortHandler)
		case 3: // A stall.
			select {
			case <-in.Context().Done():
			case <-time.After(time.Second):
			}
			panic(http.ErrAbortHandler)
		case 4: // The write is made, and its answer lost.
			in.Header.Set(loseAnswer, "yes")
		}
		return fault < 2
	})
	d := w.daemon("--interval=300ms")
	for n := 1; n <= 3; n++ {
		w.manifests(generation(n)...)
		eventually(t, "the revision is deployed", func() bool { return w.hasGeneration(n) })
		w.edit("node-fetch", "ConfigMap/n1", `{data: {added: x}}`)
		eventually(t, "the edit is corrected", func() bool { return w.hasGeneration(n) })
	}
	d.stop()
	mu.Lock()
	defer mu.Unlock()
	for fault := range 5 {
		if faults[fault] == 0 {
			t.Errorf("fault %d never came", fault)
		}
	}
}

func TestStalledServerEndsAtTheTimeout(t *testing.T) {
	w := newWorld(t)
	w.withBystander()
	var stalling atomic.Bool
	stalling.Store(true)
	w.proxy(func(_ http.ResponseWriter, in *http.Request) bool {
		stalls := stalling.Load() && isWrite(in) && strings.HasSuffix(in.URL.Path, "/g1-n3")
		if stalls {
			<-in.Context().Done()
		}
		return stalls
	})
	w.manifests(generation(1)...)
	w.once("--timeout=5s").exits(2).says("g1-n3", "--timeout")
	stalling.Store(false)
	w.deploy(generation(2)...)
	w.expectGeneration(2)
}

func TestFaultsOfTheWholeCluster(t *testing.T) {
	t.Parallel()
	plane := ownPlane(t)
	t.Run("Flux is absent", func(t *testing.T) {
		w := worldOn(t, plane)
		w.flags = nil
		w.refuses([]string{"--flux-kustomization=flux-system/apps"}, "Flux is not installed")
	})
	t.Run("the API server restarts", func(t *testing.T) {
		w := worldOn(t, plane)
		w.withBystander()
		d := w.daemon("--interval=500ms")
		plane.KillAPIServer()
		w.manifests(generation(1)...)
		d.awaitLog(`"level":"error"`)
		check(t, plane.StartAPIServer())
		eventually(t, "the revision is deployed", func() bool { return w.hasGeneration(1) })
		d.stop()

		w.daemon() // It makes no more passes, so only its watches can mend this.
		plane.KillAPIServer()
		check(t, plane.StartAPIServer())
		w.remove("ConfigMap/g1-n0")
		eventually(t, "the object is back", func() bool { return w.hasGeneration(1) })
	})
	t.Run("an aggregated API is down", func(t *testing.T) {
		w := worldOn(t, plane)
		w.withBystander()
		w.deploy(append(generation(0), namespace("$NS-x"))...)
		w.create("test", manifest("APIService", "v1.down.example.com", `spec: {group: down.example.com, version: v1, groupPriorityMinimum: 1,
		  versionPriority: 1, insecureSkipTLSVerify: true, service: {name: none, namespace: $NS}}`))
		w.manifests(append(generation(0), namespace("$NS-x"), "{apiVersion: down.example.com/v1, kind: Thing, metadata: {name: x}}")...)
		eventually(t, "the API is known to be down", func() bool { return strings.Contains(w.once().exits(2).output(), "down.example.com is unavailable") })
		w.deploy(append(generation(1), namespace("$NS-x"))...)
		w.expectGeneration(1)

		w.manifests(generation(2)...)
		w.once().exits(2).says("it is kept", "down.example.com").did(reconcile.Failed, "Namespace/$NS-x")
		w.remove("APIService/v1.down.example.com")
		eventually(t, "a run succeeds", func() bool { return w.once().status() == 0 })
		w.expectGone("Namespace/$NS-x")
		w.expectGeneration(2)
	})
}

func TestOneKindIsForbidden(t *testing.T) {
	w := newWorld(t)
	w.withBystander()
	const everything, notAccounts = `[{apiGroups: [""], resources: ["*"], verbs: ["*"]}]`, `[{apiGroups: [""], resources: [configmaps, secrets, events], verbs: ["*"]}]`
	w.deploy(append(generation(0), manifest("ServiceAccount", "old", ""))...)
	w.restrict(notAccounts)
	w.manifests(append(generation(1), manifest("ServiceAccount", "new", ""))...)
	eventually(t, "only the account is refused", func() bool { return w.once().exits(2).report().Summary[reconcile.Failed] == 1 })
	w.expectGeneration(0)

	w.manifests(generation(2)...)
	w.once().exits(2).says("forbidden").did(reconcile.Failed, "ServiceAccount/old")
	w.expectGeneration(2)
	w.restrict(everything)
	eventually(t, "a run succeeds", func() bool { return w.once().status() == 0 })
	w.expectGone("ServiceAccount/old", "ServiceAccount/new")
}

// useToken has trueup read its token from a file, as in a Pod.
func (w *world) useToken(token string) {
	w.Helper()
	config := rest.CopyConfig(w.plane.Admin)
	config.BearerToken, config.BearerTokenFile = "", w.file("token", token)
	check(w.T, rig.WriteKubeconfig(w.kubeconfig, config, w.ns))
}

func TestRotatedToken(t *testing.T) {
	w := newWorld(t)
	w.withBystander()
	w.restrict(`[{apiGroups: [""], resources: ["*"], verbs: ["*"]}]`)
	w.flags = w.flags[:len(w.flags)-1]
	rotate := func() {
		w.create("test", manifest("ServiceAccount", "limited", ""))
		w.useToken(w.kubectl("create", "token", "limited"))
	}
	rotate()
	d := w.daemon("--interval=300ms")
	w.remove("ServiceAccount/limited")
	generations := 0
	eventually(t, "the old token is refused", func() bool {
		generations++
		w.manifests(generation(generations)...)
		d.pass()
		return strings.Contains(d.stderr.String(), "Unauthorized")
	})
	rotate()
	eventually(t, "the revision is deployed", func() bool { return w.hasGeneration(generations) })
}

func TestCacheThatCannotBeWritten(t *testing.T) {
	w := newWorld(t)
	w.withBystander()
	g := w.git()
	readOnly := filepath.Join(w.home, "read-only")
	check(t, os.Mkdir(readOnly, 0o500))
	// Permissions do not stop root, but a file in the way does.
	for n, dir := range []string{readOnly, filepath.Join(w.file("file", ""), "cache")} {
		g.manifests(generation(n + 1)...)
		w.once("--cache-dir", dir).exits(0)
		w.expectGeneration(n + 1)
	}

	// Under a limit on file size, the pack and each file fit, and the cache's archive runs out of room.
	padding := files{}
	for i := range 40 {
		padding[fmt.Sprint("padding", i)] = strings.Repeat("x", 16<<10)
	}
	g.commit(padding)
	g.manifests(generation(3)...)
	full := filepath.Join(w.home, "full")
	w.start("sh", slices.Concat([]string{"-c", `ulimit -f 200 && exec "$@"`, "sh", binary, "--once", "--cache-dir", full}, w.flags)...).exits(0)
	w.expectGeneration(3)
	if left := downloadsIn(t, full); len(left) > 0 {
		t.Fatal(left)
	}

	g.manifests(generation(4)...)
	w.env = append(w.env, "TMPDIR="+filepath.Join(w.home, "file"))
	w.once().exits(0)
	w.expectGeneration(4)
}

func TestLeaderElection(t *testing.T) {
	w := newWorld(t)
	w.manifests(configMap("c", "a: x"))
	w.flags = append(w.flags, "--enable-leader-election")
	first := w.daemon()
	second := w.daemon()
	second.awaitLog("standing by")
	corrects := func() {
		t.Helper()
		w.edit("node-fetch", "ConfigMap/c", `{data: {a: edited}}`)
		w.await("ConfigMap/c", "data a", "x")
	}
	corrects()
	second.neverSays("drift")

	holder := w.value("Lease/trueup-app", "spec holderIdentity")
	first.stop()
	if w.value("Lease/trueup-app", "spec holderIdentity") == holder {
		t.Fatal("the Lease was not released, so the standby has to wait for it to expire")
	}
	corrects()

	w.edit("test", "Lease/trueup-app", `{spec: {holderIdentity: usurper, leaseDurationSeconds: 3600}}`)
	second.awaitLog("lost the Lease")
	w.edit("node-fetch", "ConfigMap/c", `{data: {a: edited}}`)
	// That line is logged once all its work has stopped.
	throughout(t, "the edit stands", func() bool { return w.value("ConfigMap/c", "data a") == "edited" })
	w.expect("Lease/trueup-app", "spec holderIdentity", "usurper")
	w.remove("Lease/trueup-app")
	w.await("ConfigMap/c", "data a", "x")
}
