package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"path/filepath"
	"slices"
	"time"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
)

const (
	singleEdits = 200
	burstEdits  = 500
)

// running is a daemon under measurement.
type running struct {
	*bench
	process *rig.Process
	url     string
	began   time.Time
	admin   client
	// corrected gets the name of each object that a correction was seen for.
	corrected chan string
	// Edits go to the apps in turn, from firstApp on.
	firstApp, apps int
}

func (b *bench) launch(flags ...string) *running {
	address := must(rig.FreeAddress())
	r := &running{bench: b, url: "http://" + address, admin: newClient(b.plane.Admin), corrected: make(chan string, 4*burstEdits), apps: *objects / 4}
	r.began = time.Now()
	r.process = must(rig.Start(b.command(*binary, append(flags, "--listen-addr", address, "--interval=2s")...), filepath.Join(b.plane.Dir, "trueup.log")))
	b.cleanUps = append(b.cleanUps, r.process.Kill)
	ready := func() bool { return rig.Answers(http.DefaultClient, r.url+"/readyz") }
	err := r.process.Await(ready)
	for more := *objects / 3000; err != nil && more > 0; more-- { // A large set takes longer than a start may.
		err = r.process.Await(ready)
	}
	check(err)
	fmt.Printf("- Ready after %.1f s\n", time.Since(r.began).Seconds())
	return r
}

func (b *bench) daemon() {
	b.publish(load())
	b.start(0)
	r := b.launch(b.sourceFlags()...)
	r.exercise()
	r.besideBareClient()
	b.scan()
	fmt.Printf("- Peak memory of a daemon that starts on this cluster: %s\n", b.launch(b.sourceFlags()...).memory())
}

// edit is a change to the nth object, and where it goes. Half change a value, and half add a field, which takes a takeover.
func (r *running) edit(n int) (path, patch string) {
	namespace, name := placeOf((r.firstApp + n/2) % r.apps)
	path, patch = collection("v1", "ConfigMap", namespace), `{"data":{"version":"edited"}}`
	if n%2 == 1 {
		path, patch = collection("apps/v1", "Deployment", namespace), `{"spec":{"replicas":9}}`
	}
	if addsField(n) {
		patch = `{"metadata":{"labels":{"debug":"on"}}}`
	}
	return path + "/" + name, patch
}

func addsField(n int) bool { return n%4 >= 2 }

func (r *running) send(n int) error {
	path, patch := r.edit(n)
	_, err := r.admin.send(http.MethodPatch, path+"?fieldManager=node-fetch", "application/merge-patch+json", patch)
	return err
}

// watch reports each object that is modified into a state without the edit, until the API server stops.
// The server ends a watch that falls behind, so it goes on from where that one ended.
func (r *running) watch(apiVersion, kind string) {
	for version := "0"; ; {
		response, err := r.admin.http.Get(r.admin.host + collection(apiVersion, kind, "") + "?watch=true&resourceVersion=" + version)
		if err != nil {
			return
		}
		for decoder := json.NewDecoder(response.Body); ; {
			var event struct {
				Type   string
				Object struct {
					Metadata struct {
						Name, ResourceVersion string
						Labels                map[string]string
					}
					Data map[string]string
					Spec struct{ Replicas int }
				}
			}
			if decoder.Decode(&event) != nil {
				break
			}
			o := event.Object
			version = o.Metadata.ResourceVersion
			if event.Type == "MODIFIED" && o.Metadata.Labels["debug"] == "" && o.Data["version"] != "edited" && o.Spec.Replicas != 9 {
				r.corrected <- o.Metadata.Name
			}
		}
		check(response.Body.Close())
	}
}

func (r *running) awaitCorrection() {
	select {
	case <-r.corrected:
	case <-time.After(time.Minute):
		check(errors.New("an edit was not corrected"))
	}
}

func (r *running) watchCorrections() {
	go r.watch("v1", "ConfigMap")
	go r.watch("apps/v1", "Deployment")
	time.Sleep(3*time.Second + time.Duration(*objects)*200*time.Microsecond) // Each begins with all objects.
}

func (r *running) timeEdit(n int) time.Duration {
	defer time.Sleep(20 * time.Millisecond)
	began := time.Now()
	check(r.send(n))
	r.awaitCorrection()
	return time.Since(began).Round(100 * time.Microsecond)
}

// editOneByOne returns the latencies of the edits that change a value, and of those that add a field.
func (r *running) editOneByOne(count int) (values, added []time.Duration) {
	for n := 0; n < count; n += 4 {
		values = append(values, r.timeEdit(n), r.timeEdit(n+1))
		added = append(added, r.timeEdit(n+2), r.timeEdit(n+3))
	}
	return values, added
}

func percentile(latencies []time.Duration, percent int) time.Duration {
	return slices.Sorted(slices.Values(latencies))[len(latencies)*percent/100-1]
}

func (r *running) burst() []int {
	burst := make([]int, min(burstEdits, *objects/2))
	for n := range burst {
		burst[n] = n
	}
	return burst
}

func (r *running) awaitQuiet() {
	for r.measure(func() { time.Sleep(time.Second) }).requests > 0 {
		continue
	}
}

// outlastAlarms waits until the daemon has looked into every Deployment, as it does after a minute without Pods.
func (r *running) outlastAlarms() {
	for began := time.Now(); r.measure(func() { time.Sleep(10 * time.Second) }).requests > 0 || time.Since(began) < time.Minute; {
		continue
	}
}

func (r *running) exercise() {
	r.watchCorrections()
	if time.Since(r.began) > 30*time.Second { // Else the edits are over before that begins.
		r.outlastAlarms()
	}
	fmt.Printf("- Idle for 10 s at --interval 2s: %d requests\n", r.measure(func() { time.Sleep(10 * time.Second) }).requests)

	var values, added []time.Duration
	fmt.Printf("- The single edits: %s\n", r.cost(func() { values, added = r.editOneByOne(singleEdits) }))
	all := slices.Concat(values, added)
	fmt.Printf("- From an edit to its correction, of %d: p50 %s (a changed value %s, an added field %s), p99 %s, most %s\n",
		singleEdits, percentile(all, 50), percentile(values, 50), percentile(added, 50), percentile(all, 99), percentile(all, 100))
	fmt.Printf("- Peak memory so far: %s\n", r.memory())

	burst := r.burst()
	cost := r.cost(func() {
		inParallel(burst, r.send)
		for range burst {
			r.awaitCorrection()
		}
	})
	fmt.Printf("- %d objects edited at once, until all are corrected: %s\n- Peak memory after that: %s\n", len(burst), cost, r.memory())
}
