package main

import (
	"bytes"
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
)

// setsLoad is the usual load with four times as many apps, each in a folder of its own.
func setsLoad() map[string]string {
	files := map[string]string{}
	for n := range *objects {
		namespace, _ := placeOf(n)
		files["namespaces/"+namespace+".yaml"] = "apiVersion: v1\nkind: Namespace\nmetadata:\n  name: " + namespace + "\n"
		name, content := setFile(n, 0)
		files[name] = content
	}
	files["trueup.yaml"] = "apiVersion: trueup.gitops/v1\nkind: Sets\nsets:\n- {name: namespaces, path: namespaces}\n- {path: apps/*, depends-on: [namespaces]}\n"
	return files
}

func setFile(n, version int) (name, content string) {
	_, app := placeOf(n)
	_, content = appFile(n, version)
	return "apps/" + app + "/app.yaml", content
}

// sets compares one set for each app with the same objects as one set.
func (b *bench) sets() {
	files := setsLoad()
	b.publish(files)
	many := append(b.sourceFlags(), "--sets=trueup.yaml")
	b.start(0)
	once := b.measure(b.trueup("--sets=trueup.yaml"))
	again := b.measure(b.trueup("--sets=trueup.yaml"))
	fmt.Printf("- %d sets under --once: first deploy %s; nothing changed %s\n", *objects, once, again)

	b.start(0)
	var r *running
	fmt.Printf("- %d sets under the daemon: first deploy %s\n", *objects, b.measure(func() {
		r = b.launch(append(many, "--web")...)
		check(r.process.Await(r.hasDeployedAll))
	}))
	r.apps = *objects
	r.watchCorrections()
	fmt.Printf("- Idle for 10 s at --interval 2s: %d requests\n", r.measure(func() { time.Sleep(10 * time.Second) }).requests)
	for version := 1; version <= *runs; version++ {
		name, content := setFile(version, version)
		must(b.repository.Commit(map[string]string{name: content}))
		var took time.Duration
		requests := b.measure(func() {
			began := time.Now()
			check(must(os.FindProcess(r.process.PID())).Signal(syscall.SIGHUP))
			r.awaitCorrection()
			took = time.Since(began)
			time.Sleep(3 * time.Second)
		}).requests
		fmt.Printf("- A commit that changes one set: in the cluster after %.2f s; %d requests in all\n", took.Seconds(), requests)
	}
	values, added := r.editOneByOne(singleEdits)
	all := slices.Concat(values, added)
	fmt.Printf("- From an edit to its correction, of %d: p50 %s, p99 %s\n- Peak memory: %s\n", singleEdits, percentile(all, 50), percentile(all, 99), r.memory())
	r.viewPage()

	delete(files, "trueup.yaml")
	b.publish(files)
	b.start(0)
	fmt.Printf("- The same objects as one set: first deploy %s\n", b.measure(b.trueup()))
}

// viewPage waits between the views, or they would share one look at the sets.
func (r *running) viewPage() {
	r.outlastAlarms()
	for _, view := range []string{"sets", "changes"} {
		var samples []sample
		for range *runs {
			time.Sleep(time.Second)
			samples = append(samples, r.measure(func() { must(client{http.DefaultClient, r.url}.send(http.MethodGet, "/?view="+view, "", "")) }))
		}
		fmt.Printf("- The page's view of the %s: %s\n", view, median(samples))
	}
	fmt.Printf("- Peak memory after that: %s\n", r.memory())
	for _, command := range [][]string{{"history"}, {"status", "--output=html"}} {
		fmt.Printf("- `trueup %s`: %s\n", command[0], r.measure(func() { must(rig.Run(r.command(*binary, command...))) }))
	}
}

// hasDeployedAll goes by the daemon's log, as a request would take time from what is measured.
func (r *running) hasDeployedAll() bool {
	return bytes.Count(must(os.ReadFile(filepath.Join(r.plane.Dir, "trueup.log"))), []byte(`"summary":{"created":4}`)) >= *objects
}
