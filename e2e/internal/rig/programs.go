// Package rig starts, on loopback, the real parts that the tests, the demo and the benchmark run trueup against.
package rig

import (
	"cmp"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
)

const setupEnvtest = "sigs.k8s.io/controller-runtime/tools/setup-envtest@v0.25.3"

var kubernetesVersion = cmp.Or(os.Getenv("KUBERNETES_VERSION"), "1.34")

// HasMutatingPolicies reports whether the API server can have MutatingAdmissionPolicy in v1beta1.
func HasMutatingPolicies() bool { return kubernetesVersion >= "1.34" }

var (
	controlPlanePackages = []string{"kubernetes-server=" + kubernetesVersion, "kubernetes-client=" + kubernetesVersion, "etcd"}
	// otherPrograms maps a program to its conda-forge package.
	otherPrograms = map[string]string{
		"flux": "flux=2.8", "cosign": "cosign=3", "cosign2": "cosign=2", "oras": "oras", "crane": "crane", "helm": "kubernetes-helm", "sops": "go-sops",
		"vault": "vault",
	}
	installing sync.Mutex
)

// assets is the folder with etcd, kube-apiserver and kubectl.
var assets = sync.OnceValues(func() (string, error) {
	if dir := os.Getenv("KUBEBUILDER_ASSETS"); dir != "" {
		return dir, nil
	}
	if _, err := exec.LookPath("micromamba"); err == nil {
		return install(controlPlanePackages...)
	}
	fmt.Fprintln(os.Stderr, "getting etcd and kube-apiserver with setup-envtest")
	dir, err := Run(exec.Command("go", "run", setupEnvtest, "use", kubernetesVersion+".x", "--print", "path"))
	if err != nil {
		return "", fmt.Errorf("no control plane; set KUBEBUILDER_ASSETS to a folder with etcd, kube-apiserver and kubectl, or install micromamba: %w", err)
	}
	return strings.TrimSpace(dir), nil
})

// Asset returns the path of etcd, kube-apiserver or kubectl, and installs them if need be.
func Asset(name string) (string, error) {
	dir, err := assets()
	if err != nil {
		return "", err
	}
	return exec.LookPath(filepath.Join(dir, name))
}

// Program returns the path of another program: the one beside kube-apiserver, else conda-forge's where micromamba is
// present, else the one on PATH.
func Program(name string) (string, error) {
	if path, err := Asset(name); err == nil {
		return path, nil
	}
	if _, err := exec.LookPath("micromamba"); err != nil || otherPrograms[name] == "" {
		return exec.LookPath(name)
	}
	dir, err := install(otherPrograms[name])
	return filepath.Join(dir, strings.TrimRight(name, "0123456789")), err
}

// install returns the bin folder of an environment with these packages, in the user's cache.
func install(packages ...string) (string, error) {
	installing.Lock()
	defer installing.Unlock()
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	prefix := filepath.Join(cache, "trueup-test", fmt.Sprintf("%.6x", sha256.Sum256([]byte(strings.Join(packages, " ")))))
	complete := filepath.Join(prefix, "complete")
	if _, err := os.Stat(complete); err != nil {
		fmt.Fprintln(os.Stderr, "installing from conda-forge:", strings.Join(packages, " "))
		args := slices.Concat([]string{"create", "--yes", "--quiet", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"}, packages)
		if err := os.RemoveAll(prefix); err != nil {
			return "", err
		}
		if _, err := Run(exec.Command("micromamba", args...)); err != nil {
			return "", err
		}
		if err := os.WriteFile(complete, nil, 0o600); err != nil {
			return "", err
		}
	}
	return filepath.Join(prefix, "bin"), nil
}

// Run returns a command's output. Its error has what the command wrote to stderr.
func Run(command *exec.Cmd) (string, error) {
	out, err := command.Output()
	var exit *exec.ExitError
	if errors.As(err, &exit) {
		err = fmt.Errorf("%s: %w\n%s%s", command, err, out, exit.Stderr)
	}
	return string(out), err
}

// Root returns the folder of the repository.
func Root() (string, error) {
	module, err := Run(exec.Command("go", "env", "GOMOD"))
	return filepath.Dir(strings.TrimSpace(module)), err
}

// Build compiles a package of the repository into dir, and returns the program's path.
func Build(dir, name, pkg string, flags ...string) (string, error) {
	root, err := Root()
	if err != nil {
		return "", err
	}
	program := filepath.Join(dir, name)
	build := exec.Command("go", slices.Concat([]string{"build", "-ldflags=-s -w", "-o", program}, flags, []string{pkg})...)
	build.Dir = root
	_, err = Run(build)
	return program, err
}

// WriteFiles writes files, by their slash-separated names, below dir.
func WriteFiles(dir string, files map[string]string) error {
	for name, content := range files {
		path := filepath.Join(dir, filepath.FromSlash(name))
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(content), 0o600)); err != nil {
			return err
		}
	}
	return nil
}
