// Command demo shows the real trueup at work on a control plane of its own, and prints each command.
package main

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/trueup-gitops/trueup/e2e/internal/rig"
)

func main() {
	if err := run(); err != nil {
		fmt.Fprintln(os.Stderr, "demo:", err)
		os.Exit(1)
	}
}

// demo keeps the first error, and does nothing after it.
type demo struct {
	ctx    context.Context
	env    []string
	daemon *rig.Process
	err    error
}

func run() error {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	fmt.Println("# Starting etcd, kube-apiserver and a Git server on loopback. Your kubeconfig is not used.")
	plane, err := rig.StartPlane()
	if err != nil {
		return err
	}
	defer plane.Stop()
	git, err := serveExamples(plane.Dir)
	if err != nil {
		return err
	}
	defer git.Close()
	kubeconfig := filepath.Join(plane.Dir, "kubeconfig")
	kubectl, kubectlErr := rig.Asset("kubectl")
	_, buildErr := rig.Build(plane.Dir, "trueup", ".")
	if err := errors.Join(kubectlErr, buildErr, rig.WriteKubeconfig(kubeconfig, plane.Admin, "default")); err != nil {
		return err
	}
	helm, err := findHelm(plane.Dir)
	if err != nil {
		return err
	}
	path := strings.Join([]string{plane.Dir, filepath.Dir(kubectl), filepath.Dir(helm), os.Getenv("PATH")}, string(os.PathListSeparator))
	d := &demo{ctx: ctx, env: []string{"PATH=" + path, "HOME=" + plane.Dir, "KUBECONFIG=" + kubeconfig, "TRUEUP_LOG_LEVEL=warn", "NO_COLOR=" + os.Getenv("NO_COLOR")}}
	d.scan(filepath.Join(plane.Dir, "git", "examples", "chart"))
	d.tell("trueup --source "+git.URL+"/examples --path shop --name web --override-manager node-fetch", plane.Dir)
	d.sets(filepath.Join(plane.Dir, "git", "examples", "cluster"))
	d.leavePage()
	if d.err == nil {
		fmt.Println("\n# Done. Removing the control plane.")
	}
	return d.err
}

// findHelm builds Helm into dir if there is none.
func findHelm(dir string) (string, error) {
	if helm, err := rig.Program("helm"); err == nil {
		return helm, nil
	}
	fmt.Println("# Building Helm, which takes a few minutes the first time.")
	version, err := rig.Run(exec.Command("go", "list", "-m", "-f", "{{.Version}}", "helm.sh/helm/v4"))
	if err != nil {
		return "", err
	}
	install := exec.Command("go", "install", "helm.sh/helm/v4/cmd/helm@"+strings.TrimSpace(version))
	install.Env = append(os.Environ(), "GOBIN="+dir)
	_, err = rig.Run(install)
	return filepath.Join(dir, "helm"), err
}

func (d *demo) scan(chart string) {
	d.step("Somebody installs a chart with Helm.", 0, "helm install blog "+chart+" --namespace blog --create-namespace >/dev/null")
	d.step("Somebody else edits its Deployment with Lens, whose field manager is node-fetch.", 0,
		`kubectl -n blog patch deployment blog --field-manager node-fetch -p '{"spec":{"template":{"spec":{"containers":[{"name":"app","env":[{"name":"DEBUG","value":"1"}]}]}}}}'`)
	d.step("A scan finds that, with no set-up. Exit status 1 means that there is a hand edit.", 1, "trueup scan")
	d.step("trueup can take it back.", 0, "trueup --helm-release 'blog/*' --override-manager node-fetch --once")
}

func (d *demo) tell(trueup, dir string) {
	const edit = `kubectl -n shop patch deployment web --field-manager node-fetch -p `
	d.step("Apply examples/shop from Git.", 0, trueup+" --once")
	d.step("Edit its Deployment as Lens does.", 0, edit+`'{"metadata":{"labels":{"debug":"on"}},"spec":{"replicas":5}}'`)
	d.step("The preview says who changed what. Exit status 1 means that the cluster differs.", 1, trueup+" --once --dry-run")
	d.step("The apply does just that.", 0, trueup+" --once")
	if d.err != nil {
		return
	}

	address, err := rig.FreeAddress()
	if d.err = err; err != nil {
		return
	}
	line := trueup + " --listen-addr " + address
	fmt.Printf("\n# As a daemon it corrects an edit as it happens.\n$ %s &\n", line)
	daemon, err := rig.Start(d.command("exec "+line), filepath.Join(dir, "trueup.log"))
	defer daemon.Kill()
	d.daemon = daemon
	if d.err = err; err == nil {
		d.err = daemon.Await(func() bool { return rig.Answers(http.DefaultClient, "http://"+address+"/readyz") })
	}
	d.step("", 0, edit+`'{"spec":{"template":{"spec":{"containers":[{"name":"app","image":"nginx:latest"}]}}}}'`)
	const events = `kubectl -n shop get events --field-selector reason=DriftCorrected -o custom-columns=MESSAGE:.message --no-headers`
	if d.err == nil {
		d.err = daemon.Await(func() bool {
			out, _ := rig.Run(d.command(events))
			return strings.Contains(out, "image") || d.ctx.Err() != nil
		})
	}
	d.step("", 0, events)
	d.step("", 0, `kubectl -n shop get deployment web -o 'jsonpath={.spec.template.spec.containers[0].image}{"\n"}'`)
	d.rollBack(filepath.Join(dir, "git", "examples"), trueup)
}

// rollBack needs the daemon to be running.
func (d *demo) rollBack(repository, trueup string) {
	const image = `kubectl -n shop get deployment web -o 'jsonpath={.spec.template.spec.containers[0].image}{"\n"}'`
	awaitImage := func(isBroken bool) {
		if d.err == nil {
			d.err = d.daemon.Await(func() bool {
				out, _ := rig.Run(d.command(image))
				return strings.Contains(out, "broken") == isBroken || d.ctx.Err() != nil
			})
		}
	}
	git := "git -C " + repository + " -c user.name=demo -c user.email=demo@example.com "
	d.step("A bad image is merged, and deployed.", 0, git+"grep -l 'image: ' shop | (cd "+repository+" && xargs perl -pi -e 's/(image: [^:]*):.*/$1:broken/') && "+
		git+"commit -qam 'Try a new image' && "+trueup+" --once")
	awaitImage(true)
	d.step("One command goes back, with no merge. The daemon deploys that, and goes on guarding it.", 0, "trueup rollback web --reason INC-42")
	awaitImage(false)
	d.step("", 0, image)
	d.step("The bad commit waits until another mends it.", 0, "trueup status")
}

func (d *demo) sets(dir string) {
	d.step("One file lists a chart and three apps, and one command deploys them in order.", 0, "trueup --source "+dir+" --sets prod.yaml --name prod --once")
	d.step("How every set stands. No Pod runs here, so no Deployment is ready.", 0, "trueup status")
}

func (d *demo) leavePage() {
	d.step("What has happened to one set, and who did it.", 0, "trueup history web")
	d.step("The page shows the same to a teammate. Open this file in a browser.", 0, "mkdir -p bin && trueup status -o html > bin/demo.html")
}

func serveExamples(dir string) (*httptest.Server, error) {
	root, err := rig.Root()
	if err != nil {
		return nil, err
	}
	repository, err := rig.NewRepository(filepath.Join(dir, "git", "examples"))
	if err != nil {
		return nil, err
	}
	if err := os.CopyFS(repository.Dir, os.DirFS(filepath.Join(root, "examples"))); err != nil {
		return nil, err
	}
	_, commitErr := repository.Commit(nil)
	handler, err := rig.GitHandler(filepath.Dir(repository.Dir))
	if err := errors.Join(commitErr, err); err != nil {
		return nil, err
	}
	return httptest.NewServer(handler), nil
}

func (d *demo) command(line string) *exec.Cmd {
	command := exec.CommandContext(d.ctx, "sh", "-c", line)
	command.Env, command.WaitDelay = d.env, time.Second
	return command
}

func (d *demo) step(comment string, status int, line string) {
	if d.err != nil {
		return
	}
	if comment != "" {
		fmt.Printf("\n# %s\n", comment)
	}
	fmt.Println("$", line)
	command := d.command(line)
	command.Stdout, command.Stderr = os.Stdout, os.Stderr
	if err := command.Run(); command.ProcessState.ExitCode() != status {
		d.err = errors.Join(fmt.Errorf("expected exit status %d", status), err)
	}
}
