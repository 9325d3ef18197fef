// Command bench times the built trueup beside kubectl and a bare client, on a real API server, and prints Markdown.
package main

import (
	"errors"
	"flag"
	"fmt"
	"log"
	"net/http/httptest"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"time"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
)

var (
	objects = flag.Int("objects", 1000, "objects, besides one Namespace for each 100")
	runs    = flag.Int("runs", 3, "runs of each timing, of which the median counts")
	only    = flag.String("only", "once,latency,kustomize,daemon,trips,sidecar,fleet,proposal,pushback,bulk,monorepo,sets", "parts to run")
	binary  = flag.String("binary", "", "time this trueup instead of building one")
)

func main() {
	flag.Parse()
	log.SetFlags(0)
	dir := must(os.MkdirTemp("", "bench-"))
	defer func() { check(os.RemoveAll(dir)) }()
	if *binary == "" {
		*binary = must(rig.Build(dir, "trueup", "."))
	}
	git := httptest.NewServer(must(rig.GitHandler(dir)))
	defer git.Close()
	fmt.Printf("%d objects, %d cores, median of %d\n", *objects+*objects/perNamespace, runtime.NumCPU(), *runs)
	for name := range strings.SplitSeq(*only, ",") {
		part := map[string]func(*bench){
			"once": func(b *bench) { b.once(0) }, "latency": func(b *bench) { b.once(20 * time.Millisecond) },
			"kustomize": (*bench).kustomize, "daemon": (*bench).daemon, "sidecar": (*bench).sidecar, "proposal": (*bench).proposal, "fleet": (*bench).fleet,
			"trips": (*bench).roundTrips, "pushback": (*bench).pushback, "bulk": (*bench).bulk, "monorepo": (*bench).monorepo, "unchanged": (*bench).unchanged,
			"sets": (*bench).sets, "chart": (*bench).chart,
		}[name]
		if part == nil {
			check(errors.New("-only has the unknown part " + name))
		}
		fmt.Printf("\n### %s\n\n", name)
		b := &bench{dir: dir, gitURL: git.URL}
		func() {
			defer b.stop()
			part(b)
		}()
	}
}

// check panics, so that deferred calls stop the servers.
func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

// bench is one part's control plane and repository.
type bench struct {
	dir, gitURL string
	plane       *rig.Plane
	user        rig.User
	kubeconfig  string
	repository  *rig.Repository
	cleanUps    []func()
}

// start gives b an empty cluster, so that no timing pays for another's objects.
func (b *bench) start(roundTrip time.Duration) {
	b.stop()
	b.plane = must(rig.StartPlane())
	b.user, b.kubeconfig = b.plane.NewUser(), filepath.Join(b.plane.Dir, "kubeconfig")
	b.cleanUps = append(b.cleanUps, b.plane.Stop)
	if roundTrip > 0 {
		address, stop := delay(strings.TrimPrefix(b.plane.Admin.Host, "https://"), roundTrip/2)
		b.user.Config.Host, b.cleanUps = "https://"+address, append(b.cleanUps, stop)
	}
	check(rig.WriteKubeconfig(b.kubeconfig, b.user.Config, "default"))
}

func (b *bench) stop() {
	for _, cleanUp := range slices.Backward(b.cleanUps) {
		cleanUp()
	}
	b.cleanUps = nil
}

// sample is one timed run.
type sample struct {
	took             time.Duration
	requests, writes int
}

func (b *bench) measure(do func()) sample {
	before := len(must(b.plane.Requests(b.user)))
	began := time.Now()
	do()
	s := sample{took: time.Since(began)}
	for _, request := range must(b.plane.Requests(b.user))[before:] {
		if s.requests++; request.IsWrite() {
			s.writes++
		}
	}
	return s
}

func median(samples []sample) sample {
	slices.SortFunc(samples, func(a, b sample) int { return int(a.took - b.took) })
	return samples[len(samples)/2]
}

func (s sample) String() string {
	return fmt.Sprintf("%.2f s, %d requests, %d writes", s.took.Seconds(), s.requests, s.writes)
}
