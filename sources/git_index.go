package sources

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/trueup-gitops/trueup/internal/tree"
)

// gitIndex tells whether Git has worked on the checkout that a folder is part of. Git deletes a file before it writes
// the new one, and may pause in between for longer than two looks at the folder take.
type gitIndex struct {
	// path is "" if the folder is in no checkout.
	path string
	// wasLocked and before are the state in which watchGitIndex found the index. before is nil if there was none.
	wasLocked bool
	before    os.FileInfo
}

func watchGitIndex(folder string) gitIndex {
	dir := gitDirOf(folder)
	if dir == "" {
		return gitIndex{}
	}
	index := gitIndex{path: filepath.Join(dir, "index")}
	index.before, _ = os.Stat(index.path) // A new repository has no index.
	index.wasLocked = index.isLocked()
	return index
}

// isLocked looks for an empty lock. Git fills the lock when it is done with the files, as before it runs a commit's hook.
func (g gitIndex) isLocked() bool {
	lock, err := os.Stat(g.path + ".lock")
	return err == nil && lock.Size() == 0
}

// checkAtRest fails if Git may have changed files since watchGitIndex.
func (g gitIndex) checkAtRest() error {
	if g.path == "" {
		return nil
	}
	if g.wasLocked || g.isLocked() {
		return fmt.Errorf("it %w, or Git is changing it; if no git command is running, remove %s.lock", tree.ErrChanged, g.path)
	}
	after, err := os.Stat(g.path)
	if err == nil && (g.before == nil || !after.ModTime().Equal(g.before.ModTime())) {
		return fmt.Errorf("its Git checkout %w while it was read", tree.ErrChanged)
	}
	return nil
}

// gitDirOf returns the Git directory of the checkout that holds a folder, or "". It does not ask go-git, which refuses
// a repository with an extension that it does not know.
func gitDirOf(folder string) string {
	dotGit := filepath.Join(folder, ".git")
	if info, err := os.Stat(dotGit); err == nil && info.IsDir() {
		return dotGit
	}
	// In a linked worktree and in a submodule, .git is a file that names the directory.
	text, _ := os.ReadFile(dotGit)
	if dir, isLinked := strings.CutPrefix(strings.TrimSpace(string(text)), "gitdir: "); isLinked {
		if filepath.IsAbs(dir) {
			return dir
		}
		return filepath.Join(folder, dir)
	}
	if parent := filepath.Dir(folder); parent != folder {
		return gitDirOf(parent)
	}
	return ""
}
