package sources

import (
	"path"
	"path/filepath"
	"strings"

	"github.com/go-git/go-git/v5"

	"github.com/trueup-gitops/trueup/internal/redact"
)

// The Locate methods say where a revision came from, for the inventory. They are no part of Source, which others
// implement. address has no credentials, and dir is the folder within it at which the source begins.

func (g *gitSource) Locate(revision string) (address, dir, commit string) {
	_, commit, _ = strings.Cut(revision, "sha1:")
	return redact.GitURL(g.options.URL), "", commit
}

func (o *ociSource) Locate(string) (address, dir, commit string) {
	return "oci://" + o.reference.Context().Name(), "", ""
}

// Locate names a checkout by its remote, as CI checks every repository out at the same path, or each time at another.
func (f *folder) Locate(string) (address, dir, commit string) {
	address, _ = filepath.Abs(f.path) // It fails only without a working directory, and then so has the fetch.
	c, err := f.checkout()
	if err != nil {
		return address, "", ""
	}
	if head, err := c.Head(); err == nil {
		commit = head.Hash().String()
	}
	remote, err := c.Remote(git.DefaultRemoteName)
	if err != nil || len(remote.Config().URLs) == 0 {
		return address, "", commit
	}
	if dir, err = filepath.Rel(c.worktree.Filesystem.Root(), c.folder); err != nil {
		return address, "", commit
	}
	return redact.GitURL(remote.Config().URLs[0]), path.Clean(filepath.ToSlash(dir)), commit
}
