// Package e2e runs the built binary against a real API server, Git server and registry, all on loopback.
package e2e

import (
	"flag"
	"fmt"
	"os"
	"os/exec"
	"sync"
	"testing"
	"time"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
)

var (
	raceBinary = flag.Bool("race-binary", false, "build trueup with the race detector")
	prebuilt   = flag.String("binary", "", "test this trueup instead of building one")
	seed       = flag.Uint64("seed", 1, "seed of the random tests")

	binary string
	// shared is the control plane of every test that does not disturb a whole cluster.
	shared *rig.Plane

	atExitMu sync.Mutex
	atExit   []func()
)

func TestMain(m *testing.M) {
	flag.Parse()
	status := 1
	if err := setUp(); err != nil {
		fmt.Fprintln(os.Stderr, "e2e:", err)
	} else {
		status = m.Run()
	}
	for i := len(atExit) - 1; i >= 0; i-- {
		atExit[i]()
	}
	os.Exit(status)
}

func onExit(cleanUp func()) {
	atExitMu.Lock()
	defer atExitMu.Unlock()
	atExit = append(atExit, cleanUp)
}

func setUp() (err error) {
	if shared, err = rig.StartPlane(); err != nil {
		return err
	}
	onExit(shared.Stop)
	var flags []string
	if *raceBinary {
		patience *= 4 // Such a binary takes many times as long over a chart.
		flags = append(flags, "-race")
	}
	if binary = *prebuilt; binary == "" {
		binary, err = rig.Build(shared.Dir, "trueup", ".", flags...)
	}
	return err
}

// ownPlane is for a test that disturbs a whole cluster.
func ownPlane(t *testing.T, flags ...string) *rig.Plane {
	t.Helper()
	plane := must(rig.StartPlane(flags...))(t)
	t.Cleanup(plane.Stop)
	return plane
}

// controlled is the control plane of the tests that need Kubernetes' own controllers.
var controlled = sync.OnceValues(func() (*rig.Plane, error) {
	plane, err := rig.StartPlane()
	if err != nil {
		return nil, err
	}
	onExit(plane.Stop)
	manager, _ := rig.Program("kube-controller-manager") // The test has found it.
	return plane, plane.StartControllers(manager, "garbagecollector", "deployment", "replicaset", "statefulset", "serviceaccount", "pvc-protection", "resourcequota",
		"endpoint", "endpointslice", "daemonset")
})

func controlledWorld(t *testing.T) *world {
	t.Helper()
	t.Parallel()
	program(t, "kube-controller-manager")
	return worldOn(t, must(controlled())(t))
}

// program finds a program that users may lack. In CI it must be there.
func program(t *testing.T, name string) string {
	t.Helper()
	path, err := rig.Program(name)
	if err != nil && os.Getenv("CI") == "" {
		t.Skipf("needs %s: %v", name, err)
	}
	check(t, err)
	return path
}

// tool runs a program, with a home of its own.
func tool(t *testing.T, dir string, env []string, name string, args ...string) string {
	t.Helper()
	command := exec.Command(program(t, name), args...)
	command.Dir, command.Env = dir, append([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + t.TempDir()}, env...)
	return must(rig.Run(command))(t)
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		check(t, err)
		return value
	}
}

// patience bounds every wait. It is no measure of speed.
var patience = 100 * time.Second

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(40 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// throughout checks that something stays true for long enough that a wrong write would have come.
func throughout(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(1200 * time.Millisecond); time.Now().Before(deadline); time.Sleep(60 * time.Millisecond) {
		if !holds() {
			t.Fatalf("it did not stay true that %s", what)
		}
	}
}

// repeat calls do until the returned function is called.
func repeat(every time.Duration, do func(n int)) (stop func()) {
	stopping, stopped := make(chan struct{}), make(chan struct{})
	go func() {
		defer close(stopped)
		for n := 0; ; n++ {
			select {
			case <-stopping:
				return
			case <-time.After(every):
				do(n)
			}
		}
	}()
	return func() { close(stopping); <-stopped }
}
