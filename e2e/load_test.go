package e2e

import (
	"bytes"
	"compress/gzip"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"filippo.io/age"
	admissionv1 "k8s.io/api/admission/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
	"github.com/trueup-gitops/trueup/reconcile"
)

func plainConfigMap(name string) string { return configMap(name, "a: x") }

func TestNarrowsWhenTheServerPushesBack(t *testing.T) {
	w := newWorld(t)
	var inFlight, refused atomic.Int64
	w.proxy(func(out http.ResponseWriter, in *http.Request) bool {
		defer inFlight.Add(-1)
		if inFlight.Add(1) <= 2 {
			time.Sleep(5 * time.Millisecond)
			return false
		}
		refused.Add(1)
		out.Header().Set("Retry-After", "3600") // Whoever waits for that does not finish.
		out.WriteHeader(http.StatusTooManyRequests)
		return true
	})
	w.manifests(numbered(200, plainConfigMap)...)
	if created := w.once().exits(0).report().Summary[reconcile.Created]; created != 200 || refused.Load() > 200 {
		t.Fatalf("%d were created, and %d requests refused", created, refused.Load())
	}
}

func TestHungDeciderHoldsUpNoOtherCorrection(t *testing.T) {
	w := newWorld(t)
	const stuck = 12
	var waiting, mostWaiting atomic.Int64
	decider := w.serve(http.HandlerFunc(func(out http.ResponseWriter, in *http.Request) {
		if body, _ := io.ReadAll(in.Body); strings.Contains(string(body), `"free"`) {
			mostWaiting.Store(waiting.Load())
			_, _ = io.WriteString(out, `{}`)
			return
		}
		waiting.Add(1)
		defer waiting.Add(-1)
		<-in.Context().Done()
	}))
	w.deploy(append(numbered(stuck, plainConfigMap), plainConfigMap("free"))...)
	w.daemon("--drift-decider", decider.URL, "--concurrency=4")
	for i := range stuck {
		w.edit("node-fetch", fmt.Sprint("ConfigMap/n", i), `{data: {a: edited}}`)
	}
	w.edit("node-fetch", "ConfigMap/free", `{data: {a: edited}}`)
	w.await("ConfigMap/free", "data a", "x")
	if mostWaiting.Load() < 4 {
		t.Fatalf("it was corrected only when all but %d had timed out", mostWaiting.Load())
	}
}

func TestConcurrencyHoldsUnderSlowWrites(t *testing.T) {
	w := newWorld(t)
	const edited, limit = 8, 2
	var slow atomic.Bool
	var inFlight, excess atomic.Int64
	w.proxy(func(_ http.ResponseWriter, in *http.Request) bool {
		if slow.Load() && isWrite(in) && strings.Contains(in.URL.Path, "/configmaps/") {
			if inFlight.Add(1) > limit {
				excess.Add(1)
			}
			time.Sleep(1500 * time.Millisecond)
			inFlight.Add(-1)
		}
		return false
	})
	w.manifests(numbered(edited, plainConfigMap)...)
	w.daemon(fmt.Sprint("--concurrency=", limit))
	slow.Store(true)
	for i := range edited {
		w.edit("node-fetch", fmt.Sprint("ConfigMap/n", i), `{data: {a: edited}}`)
	}
	for i := range edited {
		w.await(fmt.Sprint("ConfigMap/n", i), "data a", "x")
	}
	if excess.Load() > 0 {
		t.Fatalf("%d writes began while %d were in flight", excess.Load(), limit)
	}
}

func TestHungWebhookHoldsUpNoOtherKind(t *testing.T) {
	w := newWorld(t)
	const stuck = 12
	var hanging atomic.Bool
	var waiting atomic.Int64
	w.webhook(func(_ *admissionv1.AdmissionRequest, u *unstructured.Unstructured) error {
		if hanging.Load() && textAt(u.Object, "data a") == "x" {
			waiting.Add(1)
			<-t.Context().Done()
		}
		return nil
	})
	w.manifests(append(numbered(stuck, plainConfigMap), running("web", "1"))...)
	d := w.daemon("--concurrency=2")
	hanging.Store(true)
	for i := range stuck {
		w.edit("node-fetch", fmt.Sprint("ConfigMap/n", i), `{data: {a: edited}}`)
	}
	eventually(t, "the webhook hangs", func() bool { return waiting.Load() > 0 })
	w.edit("node-fetch", "Deployment/web", `{spec: {minReadySeconds: 5}}`)
	w.await("Deployment/web", "spec minReadySeconds", absent)
	d.neverSays("failed calling webhook")
}

func TestCorrectionReadsNothingThatTheWatchHolds(t *testing.T) {
	w := newWorld(t)
	w.deploy(plainConfigMap("c"))
	w.daemon()
	requests := w.requestsDuring(func() {
		w.edit("node-fetch", "ConfigMap/c", `{data: {a: edited}}`)
		w.await("ConfigMap/c", "data a", "x")
		w.quiet()
	})
	ofObject := slices.DeleteFunc(requests, func(r rig.Request) bool { return !strings.Contains(r.RequestURI, "/configmaps/c") })
	if len(ofObject) != 2 || ofObject[0].IsWrite() || !ofObject[1].IsWrite() {
		t.Fatal("want a dry run and a write, got ", ofObject)
	}
}

func TestStdoutThatNobodyReads(t *testing.T) {
	for _, pipe := range []string{"stuck", "closed"} {
		t.Run(pipe, func(t *testing.T) {
			w := newWorld(t)
			version := func(v string) { w.manifests(configMap("c", "version: '"+v+"', bulk: '"+noise(200<<10)+"'")) }
			version("1")
			reader, writer, err := os.Pipe()
			check(t, err)
			var log lockedBuffer
			command := exec.Command(binary, append(w.flags, "--interval=200ms", "--output=json", "--kubeconfig", w.kubeconfig, "--listen-addr=127.0.0.1:0")...)
			command.Env = []string{"HOME=" + w.home}
			command.Stdout = writer
			command.Stderr = &log
			rig.DieWithParent(command)
			check(t, command.Start())
			defer func() { _ = command.Process.Kill() }() // It has ended if all went well.
			if pipe == "closed" {
				check(t, reader.Close())
			} else {
				t.Cleanup(func() { check(t, reader.Close()) })
			}
			eventually(t, "it says so", func() bool { return strings.Contains(log.String(), "cannot write the report") })
			version("2")
			w.await("ConfigMap/c", "data version", "2")
			check(t, command.Process.Signal(syscall.SIGTERM))
			check(t, command.Wait())
		})
	}
}

func TestLocalRepositoryAboveTheLimit(t *testing.T) {
	w := newWorld(t)
	g := w.git()
	g.commit(files{"app.yaml": plainConfigMap("c"), "large": noise(8 << 20)})
	w.refuses([]string{"--source=file://" + g.Dir, "--max-source-size=1Mi"}, "--max-source-size")
}

func TestInputBeyondWhatAnyObjectHas(t *testing.T) {
	w := newWorld(t)
	w.manifests(manifest("ConfigMap", "c", "tiny: ["+strings.Repeat("1,", 7<<20)+"1]"))
	w.refuses(nil, "more than 1600000 lines and items")
	w.manifests(plainConfigMap("c"))
	rules := w.file("rules.yaml", "apiVersion: trueup.gitops/v1\nkind: DriftRules\nignore: [{paths: ['"+strings.Repeat(".a", 100_000)+"']}]")
	w.refuses([]string{"--drift-rules", rules}, "1000 steps deep")
}

func TestIgnoredFilesDoNotCount(t *testing.T) {
	w := newWorld(t)
	content := files{"app.yaml": configMap("c", "version: '1'"), "media/film": strings.Repeat("x", 4<<20), ".sourceignore": "media/"}
	w.write(content)
	w.deploys("1", "", "--max-source-size=1Mi")
	w.git().commit(content)
	w.deploys("1", "", "--max-source-size=1Mi")
}

func TestLargeValuesArriveWhole(t *testing.T) {
	w := newWorld(t)
	for range 2 {
		value := noise(900 << 10)
		w.manifests(configMap("c", "a: '"+value+"'"))
		w.converge()
		if w.value("ConfigMap/c", "data a") != value {
			t.Fatal("the value differs")
		}
	}
}

func TestPruningNamespacesListsEachKindOnce(t *testing.T) {
	t.Parallel()
	w := worldOn(t, ownPlane(t))
	const count = 20
	w.deploy(append(numbered(count, namespace), plainConfigMap("c"))...)
	for _, kept := range []string{"n0", "n1", "n2"} {
		w.create("test", configMap("theirs, namespace: "+kept, ""))
	}
	d := w.daemon("--max-prune=100%")
	lists := func() (lists int) {
		for _, request := range w.requestsDuring(d.pass) {
			if request.Verb == "list" && strings.Contains(request.RequestURI, "/pods") {
				lists++
			}
		}
		return lists
	}
	w.manifests(plainConfigMap("c"))
	if first, idle := lists(), lists(); first == 0 || first > count/4 || idle != 0 {
		t.Fatalf("Pods were listed %d times, and %d when idle", first, idle)
	}
	w.expect("Namespace/n5", "status phase", "Terminating")
	w.expect("Namespace/n0", "status phase", "Active")
	w.remove("ConfigMap/n0/theirs")
	d.pass()
	w.expect("Namespace/n0", "status phase", "Terminating")
	w.expect("Namespace/n1", "status phase", "Active")
}

func TestSecretMadeDuringALongPruningKeepsItsNamespace(t *testing.T) {
	w := newWorld(t)
	names := []string{w.ns + "-a", w.ns + "-b", w.ns + "-c"}
	w.deploy(namespace(names[0]), namespace(names[1]), namespace(names[2]), plainConfigMap("c"))
	began := time.Now()
	var first sync.Once
	w.proxy(func(_ http.ResponseWriter, in *http.Request) bool {
		if in.Method == http.MethodDelete {
			first.Do(func() {
				w.create("test", secret("late, namespace: "+names[1], "a: x"))
				time.Sleep(time.Second + time.Since(began)) // A list counts as fresh for as long as it took.
			})
		}
		return false
	})
	w.manifests(plainConfigMap("c"))
	w.once("--concurrency=1").did(reconcile.Skipped, "Namespace/"+names[1])
}

func TestLaterRunRemovesTheScratchOfAKilledOne(t *testing.T) {
	w := newWorld(t)
	g := w.git()
	g.version("1")
	var asked atomic.Bool
	hanging := w.serve(http.HandlerFunc(func(_ http.ResponseWriter, in *http.Request) {
		asked.Store(true)
		<-in.Context().Done()
	}))
	scratches := func() int { return len(must(os.ReadDir(filepath.Join(w.home, "tmp")))(t)) }
	killed := w.start(binary, append(w.flags, "--once", "--source", hanging.URL+"/shop")...)
	eventually(t, "it fetches", asked.Load)
	if w.deploys("1", ""); scratches() == 0 {
		t.Fatal("the folder of a run that lives was removed")
	}
	killed.kill()
	if w.deploys("1", ""); scratches() != 0 {
		t.Fatal("the folder stays")
	}
}

func TestKustomizeCacheFollowsItsInputsAndHoldsNothingDecrypted(t *testing.T) {
	w := newWorld(t)
	g := w.git()
	key := must(age.GenerateX25519Identity())(t)
	const plaintext = "pl41nt3xt"
	w.flags = append(w.flags, "--path=overlay", "--sops-age-key-file", w.file("key", key.String()), "--cache-dir", filepath.Join(w.home, "cache"))
	g.commit(files{
		"overlay/kustomization.yaml": "resources: [../base]", "base/kustomization.yaml": "resources: [app.yaml, s.yaml]",
		"base/app.yaml": configMap("c", "version: 'v${V}'"), "base/s.yaml": w.encrypt(key, "s.yaml", secret("s", "a: "+plaintext), onlyData),
	})
	w.deploys("v1", "", "--var=V=1")
	w.deploys("v2", "", "--var=V=2")
	g.commit(files{"base/app.yaml": configMap("c", "version: v3")})
	w.deploys("v3", "")
	g.commit(files{"base/kustomization.yaml": "resources: [app.yaml, s.yaml]\nsecretGenerator: [{name: g, envs: [a.env]}]", "base/a.env": w.encrypt(key, "a.env", "A="+plaintext+"\n")})
	w.converge()
	builds := 0
	check(t, filepath.WalkDir(filepath.Join(w.home, "cache"), func(path string, entry fs.DirEntry, err error) error {
		if err != nil || entry.IsDir() {
			return err
		}
		content := must(os.ReadFile(path))(t)
		if filepath.Ext(path) == ".gz" {
			content = must(io.ReadAll(must(gzip.NewReader(bytes.NewReader(content)))(t)))(t)
			builds++
		}
		if stored := string(content); strings.Contains(stored, plaintext) || strings.Contains(stored, encoded(plaintext)) {
			t.Error(path, " has the plaintext")
		}
		return nil
	}))
	if builds == 0 {
		t.Fatal("no build was searched")
	}
}
