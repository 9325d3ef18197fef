package sources

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"

	"github.com/go-git/go-git/v5"

	"github.com/trueup-gitops/trueup/internal/tree"
)

// openCommit returns the folder as an earlier commit of the checkout around it has it.
func (f *folder) openCommit(ctx context.Context, request tree.Request) (files *tree.Files, err error) {
	_, hash, isCommit := strings.Cut(request.Earlier, "sha1:")
	c, err := f.checkout()
	if err != nil || !isCommit {
		return nil, errors.New("a folder keeps no earlier revisions unless it is part of a Git checkout")
	}
	commit, err := c.CommitObject(plumbing.NewHash(hash))
	if err != nil {
		return nil, fmt.Errorf("the checkout lacks the commit %.7s; fetch its history, as with git fetch --unshallow", hash)
	}
	dir, err := filepath.Rel(c.worktree.Filesystem.Root(), c.folder)
	if err != nil {
		return nil, err
	}
	top, err := commit.Tree()
	if err == nil && dir != "." {
		top, err = top.Tree(filepath.ToSlash(dir))
	}
	if err != nil {
		return nil, fmt.Errorf("the folder %s at the commit %.7s: %w", dir, hash, err)
	}
	out := tree.NewWriter(f.maxSize, cmp.Or(request.ScratchDir, f.cacheDir))
	out.Files.Authorship = authorshipOf(commit)
	job := &gitCheckout{writer: out, isLocal: true}
	if err = job.writeFolder(ctx, gitTree{objects: c.Storer, root: top}, top, "", tree.Ignored{}); err == nil {
		err = out.Files.DropIgnored()
	}
	if err != nil {
		return nil, errors.Join(err, out.Files.Close())
	}
	return out.Files, nil
}

// checkout is the Git checkout that a folder is part of.
type checkout struct {
	*git.Repository
	worktree *git.Worktree
	// folder is where the folder really is.
	folder string
}

func (f *folder) checkout() (c checkout, err error) {
	if c.folder, err = f.root(); err != nil {
		return c, err
	}
	if c.Repository, err = git.PlainOpenWithOptions(c.folder, &git.PlainOpenOptions{DetectDotGit: true, EnableDotGitCommonDir: true}); err != nil {
		return c, err
	}
	c.worktree, err = c.Worktree()
	return c, err
}

// Submodules returns where the checkout that the folder is part of has its submodules, relative to the folder.
func (f *folder) Submodules() (paths []string) {
	c, err := f.checkout()
	if err != nil {
		return nil
	}
	submodules, _ := c.worktree.Submodules() // Git itself would find none in a damaged list.
	for _, submodule := range submodules {
		if name, err := filepath.Rel(c.folder, filepath.Join(c.worktree.Filesystem.Root(), submodule.Config().Path)); err == nil && filepath.IsLocal(name) {
			paths = append(paths, filepath.ToSlash(name))
		}
	}
	return paths
}
