package e2e

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
	"github.com/trueup-gitops/trueup/reconcile"
)

type lockedBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *lockedBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(data)
}

func (b *lockedBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}

// run is one process of trueup.
type run struct {
	w              *world
	command        *exec.Cmd
	stdout, stderr lockedBuffer
	exited         chan struct{}
}

func (w *world) start(program string, args ...string) *run {
	w.Helper()
	r := &run{w: w, command: exec.Command(program), exited: make(chan struct{})}
	for _, arg := range args {
		r.command.Args = append(r.command.Args, w.expand(arg))
	}
	check(w.T, os.MkdirAll(filepath.Join(w.home, "tmp"), 0o700))
	r.command.Env = slices.Concat([]string{"PATH=" + os.Getenv("PATH"), "HOME=" + w.home, "TMPDIR=" + filepath.Join(w.home, "tmp"), "KUBECONFIG=" + w.kubeconfig}, w.env)
	r.command.Dir, r.command.Stdout, r.command.Stderr = w.home, &r.stdout, &r.stderr
	rig.DieWithParent(r.command)
	check(w.T, r.command.Start())
	go func() {
		_ = r.command.Wait() // Tests read the exit status.
		close(r.exited)
	}()
	w.Cleanup(func() {
		r.kill()
		if log := r.stderr.String(); strings.Contains(log, "DATA RACE") || strings.Contains(log, "panic:") || strings.Contains(log, "internal error (") {
			w.Errorf("trueup crashed or raced:\n%s", log)
		}
	})
	return r
}

func (r *run) kill() {
	_ = r.command.Process.Kill() // It may have ended by itself.
	<-r.exited
}

func (r *run) status() int {
	r.w.Helper()
	select {
	case <-r.exited:
	case <-time.After(2 * patience):
		r.w.Fatalf("trueup does not end:\n%s", r.output())
	}
	return r.command.ProcessState.ExitCode()
}

func (r *run) output() string { return r.stdout.String() + r.stderr.String() }

func (r *run) exits(want int) *run {
	r.w.Helper()
	if got := r.status(); got != want {
		r.w.Fatalf("exit status %d, want %d: %v\n%.6000s", got, want, r.command.Args[1:], r.output())
	}
	return r
}

// says checks that each part is in the output.
func (r *run) says(parts ...string) *run {
	r.w.Helper()
	for _, part := range parts {
		if !strings.Contains(r.output(), r.w.expand(part)) {
			r.w.Fatalf("the output lacks %q:\n%.6000s", part, r.output())
		}
	}
	return r
}

func (r *run) neverSays(parts ...string) *run {
	r.w.Helper()
	for _, part := range parts {
		if strings.Contains(r.output(), part) {
			r.w.Fatalf("the output has %q:\n%.6000s", part, r.output())
		}
	}
	return r
}

func (r *run) report() reconcile.Report {
	r.w.Helper()
	var report reconcile.Report
	if err := json.Unmarshal([]byte(r.stdout.String()), &report); err != nil {
		r.w.Fatalf("no report: %v\n%s", err, r.output())
	}
	return report
}

// entryIn returns the entry of Kind/name. An object that is not listed is unchanged only if it exists, and the report
// counts an unchanged object that it does not list. Else its entry has no action.
func (w *world) entryIn(report reconcile.Report, address string) reconcile.Object {
	w.Helper()
	unlisted := report.Summary[reconcile.Unchanged]
	for _, entry := range report.Objects {
		if entry.Kind+"/"+entry.Name == address {
			return entry
		}
		if entry.Action == reconcile.Unchanged {
			unlisted--
		}
	}
	if unlisted == 0 || w.get(address) == nil {
		return reconcile.Object{}
	}
	return reconcile.Object{Action: reconcile.Unchanged}
}

// did checks the action on Kind/name, and returns its entry.
func (r *run) did(action reconcile.Action, address string) reconcile.Object {
	r.w.Helper()
	entry := r.w.entryIn(r.report(), r.w.expand(address))
	if entry.Action != action {
		r.w.Fatalf("%s is %s, want %s:\n%.6000s", address, entry.Action, action, r.output())
	}
	return entry
}

// expectFields checks an entry's fields, each written "change path manager".
func (w *world) expectFields(entry reconcile.Object, want ...string) {
	w.Helper()
	var got []string
	for _, f := range entry.Fields {
		got = append(got, strings.TrimSpace(f.Change+" "+f.Path+" "+f.Manager))
	}
	if !slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(want))) {
		w.Fatalf("fields are\n%s\nwant\n%s", strings.Join(got, "\n"), strings.Join(want, "\n"))
	}
}

func (w *world) once(args ...string) *run {
	w.Helper()
	r := w.start(binary, slices.Concat(w.flags, []string{"--once", "--output=json"}, args)...)
	r.status()
	return r
}

func (w *world) deploy(documents ...string) {
	w.Helper()
	w.manifests(documents...)
	w.once().exits(0)
}

// converge checks the contract of every run that succeeds: the preview writes nothing, the apply does just what
// the preview said, and after it even a full check finds nothing to write. It returns the apply.
func (w *world) converge(args ...string) *run {
	w.Helper()
	var preview *run
	w.withoutWrites(func() { preview = w.once(append(slices.Clone(args), "--dry-run")...) })
	applied := w.once(args...).exits(0)
	said, done := preview.report(), applied.report()
	for i := range said.Objects {
		if strings.HasPrefix(said.Objects[i].Reason, "not validated") {
			said.Objects[i].Reason, said.Objects[i].Warnings = "", nil
		}
	}
	if wrote := said.Differs(); !reflect.DeepEqual(said.Objects, done.Objects) || (wrote != (preview.status() == 1) && said.Pin == nil) {
		w.Fatalf("the preview (exit %d) and the apply differ:\n%.5000s\n%.5000s", preview.status(), preview.output(), applied.output())
	}
	w.settled(args...)
	return applied
}

func (w *world) settled(args ...string) {
	w.Helper()
	w.withoutWrites(func() { w.once(append(slices.Clone(args), "--full-check")...).exits(0) })
}

// refuses checks that a run fails, says why, and writes nothing.
func (w *world) refuses(args []string, why ...string) *run {
	w.Helper()
	var r *run
	for _, write := range w.writesDuring(func() { r = w.once(args...).exits(2).says(why...) }) {
		if !strings.HasSuffix(write.RequestURI, "/events?fieldManager=trueup") {
			w.Fatalf("expected no write but an Event, got %v", write)
		}
	}
	return r
}

// daemon is a running trueup.
type daemon struct {
	*run
	url string
}

var listening = regexp.MustCompile(`"msg":"listening","address":"([^"]+)"`)

// launch starts a daemon that makes no pass unless it is asked to, or args set an interval.
func (w *world) launch(args ...string) *daemon {
	w.Helper()
	d := &daemon{run: w.start(binary, slices.Concat(w.flags, []string{"--interval=1h", "--listen-addr=127.0.0.1:0", "--output=json"}, args)...)}
	w.Cleanup(func() {
		if log := d.stderr.String(); w.Failed() {
			w.Logf("the daemon's log ends:\n%s", log[max(0, len(log)-5000):])
		}
	})
	w.daemons = append(w.daemons, d)
	d.awaitLog("listening")
	d.url = "http://" + listening.FindStringSubmatch(d.stderr.String())[1]
	return d
}

// daemon is launch, and returns once the daemon is ready.
func (w *world) daemon(args ...string) *daemon {
	w.Helper()
	d := w.launch(args...)
	eventually(w.T, "the daemon is ready", func() bool { return rig.Answers(http.DefaultClient, d.url+"/readyz") })
	return d
}

func (d *daemon) awaitLog(parts ...string) {
	d.w.Helper()
	eventually(d.w.T, fmt.Sprintf("a log line has %q", parts), func() bool { return hasLine(d.stderr.String(), parts...) })
}

func (d *daemon) ended() bool {
	select {
	case <-d.exited:
		return true
	default:
		return false
	}
}

func (d *daemon) passes() int { return strings.Count(d.stdout.String(), "\n") }

// trigger asks the daemon for a pass, in which it also retries a hook that has failed.
func (d *daemon) trigger() {
	d.w.Helper()
	check(d.w.T, d.command.Process.Signal(syscall.SIGHUP))
}

// pass makes the daemon run a pass, and waits for it.
func (d *daemon) pass() {
	d.w.Helper()
	before := d.passes()
	d.trigger()
	eventually(d.w.T, "a pass has ended", func() bool { return d.passes() > before })
}

func (d *daemon) stop() {
	d.w.Helper()
	check(d.w.T, d.command.Process.Signal(syscall.SIGTERM))
	d.exits(0)
}

func (d *daemon) get(path string) string {
	d.w.Helper()
	response, err := http.Get(d.url + path)
	check(d.w.T, err)
	defer response.Body.Close()
	return string(must(io.ReadAll(response.Body))(d.w.T))
}

// metric sums the samples whose line has all parts.
func (d *daemon) metric(name string, parts ...string) (sum float64) {
	d.w.Helper()
	for line := range strings.Lines(d.get("/metrics")) {
		if (strings.HasPrefix(line, name+"{") || strings.HasPrefix(line, name+" ")) && hasLine(line, parts...) {
			sum += must(strconv.ParseFloat(strings.TrimSpace(line[strings.LastIndex(line, " "):]), 64))(d.w.T)
		}
	}
	return sum
}

// awaitAction waits until /report has this action for Kind/name.
func (d *daemon) awaitAction(action reconcile.Action, address string) (entry reconcile.Object) {
	d.w.Helper()
	eventually(d.w.T, fmt.Sprintf("/report has %s as %s", address, action), func() bool {
		var report reconcile.Report
		err := json.NewDecoder(strings.NewReader(d.get("/report"))).Decode(&report)
		entry = d.w.entryIn(report, address)
		return err == nil && entry.Action == action
	})
	return entry
}
