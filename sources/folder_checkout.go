package sources

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strings"

	"github.com/go-git/go-git/v5/plumbing"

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
