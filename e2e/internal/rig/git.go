package rig

import (
	"io"
	"log"
	"net/http"
	"net/http/cgi"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
)

// gitEnvironment keeps the user's own configuration out.
var gitEnvironment = []string{
	"GIT_CONFIG_GLOBAL=" + os.DevNull, "GIT_CONFIG_NOSYSTEM=1",
	"GIT_AUTHOR_NAME=trueup", "GIT_AUTHOR_EMAIL=trueup@example.com", "GIT_COMMITTER_NAME=trueup", "GIT_COMMITTER_EMAIL=trueup@example.com",
}

// Repository is a Git work tree.
type Repository struct {
	Dir string
	// Env is added to git's environment.
	Env []string
}

// NewRepository makes an empty repository in dir, on the branch main.
func NewRepository(dir string) (*Repository, error) {
	r := &Repository{Dir: dir}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return nil, err
	}
	_, err := r.Git("init", "--quiet", "--initial-branch=main")
	return r, err
}

// Git runs git in the repository.
func (r *Repository) Git(args ...string) (string, error) {
	command := exec.Command("git", append([]string{"-c", "gc.auto=0"}, args...)...)
	command.Dir, command.Env = r.Dir, append(append(os.Environ(), gitEnvironment...), r.Env...)
	out, err := Run(command)
	return strings.TrimSpace(out), err
}

// Commit writes files, commits all that is in the work tree, and returns the commit.
func (r *Repository) Commit(files map[string]string, flags ...string) (string, error) {
	if err := WriteFiles(r.Dir, files); err != nil {
		return "", err
	}
	if _, err := r.Git("add", "--all"); err != nil {
		return "", err
	}
	if _, err := r.Git(append([]string{"commit", "--quiet", "--allow-empty", "--message=change"}, flags...)...); err != nil {
		return "", err
	}
	return r.Git("rev-parse", "HEAD")
}

// GitHandler serves the repositories in root through git http-backend.
func GitHandler(root string) (http.Handler, error) {
	git, err := exec.LookPath("git")
	if err != nil {
		return nil, err
	}
	root, err = filepath.Abs(root)
	return &cgi.Handler{Path: git, Args: []string{"http-backend"}, Stderr: io.Discard, Logger: log.New(io.Discard, "", 0),
		Env: append([]string{"GIT_PROJECT_ROOT=" + root, "GIT_HTTP_EXPORT_ALL=1"}, gitEnvironment...)}, err
}
