package sources

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"
	"time"

	gitconfig "github.com/go-git/go-git/v5/config"
	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/filemode"
	"github.com/go-git/go-git/v5/plumbing/object"
	"github.com/go-git/go-git/v5/plumbing/storer"

	"github.com/trueup-gitops/trueup/internal/tree"
)

const (
	maxSubmoduleDepth = 5
	maxSubmodules     = 100
)

// gitCheckout writes the files of a commit and of its submodules.
type gitCheckout struct {
	// home is the one server that gets auth.
	home    gitAddress
	auth    credentials
	maxSize int64
	// scratch is the folder for the downloaded packs.
	scratch    string
	writer     *tree.Writer
	submodules int
	// isLocal is set if nothing may be downloaded.
	isLocal bool
}

// gitTree is one repository's part of a checkout.
type gitTree struct {
	address gitAddress
	objects storer.EncodedObjectStorer
	root    *object.Tree
	// prefix is where it goes, and depth counts the submodules around it.
	prefix string
	depth  int
}

func (c *gitCheckout) write(ctx context.Context, t gitTree, commit *object.Commit, ignored tree.Ignored) (err error) {
	if t.root, err = commit.Tree(); err != nil {
		return err
	}
	return c.writeFolder(ctx, t, t.root, "", ignored)
}

// writeFolder is not go-git's own walker, which takes a missing folder for the end of the tree. Those objects would be pruned.
func (c *gitCheckout) writeFolder(ctx context.Context, t gitTree, folder *object.Tree, dir string, ignored tree.Ignored) error {
	if file, err := folder.File(tree.IgnoreFile); err == nil && file.Mode != filemode.Symlink && file.Size <= packAllowance {
		rules, err := file.Contents()
		if err != nil {
			return err
		}
		if ignored, err = ignored.With(path.Join(t.prefix, dir), []byte(rules)); err != nil {
			return err
		}
	}
	for _, entry := range folder.Entries {
		name := path.Join(dir, entry.Name)
		whole := path.Join(t.prefix, name)
		var err error
		switch {
		case ctx.Err() != nil:
			err = ctx.Err()
		case entry.Name == "." || entry.Name == ".." || strings.Contains(entry.Name, "/"):
			err = fmt.Errorf("the path %q leads out of the source", dir+"/"+entry.Name)
		case entry.Mode == filemode.Dir:
			var below *object.Tree
			if below, err = object.GetTree(t.objects, entry.Hash); err == nil {
				err = c.writer.Folder(whole)
			}
			if err == nil {
				err = c.writeFolder(ctx, t, below, name, ignored)
			}
		case entry.Mode == filemode.Submodule:
			if !ignored.HasAllOf(whole) {
				err = c.writeSubmodule(ctx, t, name, entry.Hash, ignored)
			}
		case entry.Name == tree.IgnoreFile || !ignored.Has(whole, false):
			err = c.writeBlob(t.objects, entry, whole)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (c *gitCheckout) writeBlob(store storer.EncodedObjectStorer, entry object.TreeEntry, name string) error {
	blob, err := store.EncodedObject(plumbing.BlobObject, entry.Hash)
	if err != nil {
		return fmt.Errorf("%s: %w", name, err)
	}
	content, err := blob.Reader()
	if err != nil {
		return err
	}
	defer content.Close()
	if entry.Mode != filemode.Symlink {
		return c.writer.File(name, blob.Size(), content)
	}
	target, err := io.ReadAll(io.LimitReader(content, maxLinkTarget))
	if err != nil {
		return err
	}
	return c.writer.Link(name, string(target))
}

// writeSubmodule leaves a note in the place of one that cannot be fetched. That fails only a rendering that reads there.
func (c *gitCheckout) writeSubmodule(ctx context.Context, parent gitTree, name string, hash plumbing.Hash, ignored tree.Ignored) error {
	t := gitTree{prefix: path.Join(parent.prefix, name), depth: parent.depth + 1}
	if err := c.writer.Folder(t.prefix); err != nil {
		return err
	}
	store, commit, err := c.fetchSubmodule(ctx, parent, &t, name, hash)
	if err != nil {
		return c.writer.File(path.Join(t.prefix, tree.Unfetched), int64(len(err.Error())), strings.NewReader(err.Error()))
	}
	defer store.close()
	t.objects = store
	return c.write(ctx, t, commit, ignored)
}

// fetchSubmodule fills in the address of into.
func (c *gitCheckout) fetchSubmodule(
	ctx context.Context, parent gitTree, into *gitTree, name string, hash plumbing.Hash,
) (store *gitStore, commit *object.Commit, err error) {
	if c.isLocal {
		return nil, nil, errors.New("an earlier commit of a checkout is read without its submodules; give the repository's URL as --source")
	}
	c.submodules++
	if into.depth > maxSubmoduleDepth || c.submodules > maxSubmodules {
		return nil, nil, fmt.Errorf("there are more than %d submodules, or they nest more than %d deep", maxSubmodules, maxSubmoduleDepth)
	}
	if into.address, err = submoduleAddress(parent.address, parent.root, name); err != nil {
		return nil, nil, err
	}
	if deadline, limited := ctx.Deadline(); limited { // One that hangs must leave time for the rest.
		var cancel func()
		ctx, cancel = context.WithTimeout(ctx, time.Until(deadline)/2)
		defer cancel()
	}
	auth := c.auth
	if !into.address.sameServer(c.home) {
		auth = auth.forOtherHost()
	}
	auth = auth.withURL(into.address.user)
	remote, err := dialGit(ctx, into.address, auth)
	if err == nil {
		defer remote.close()
		store, commit, err = c.download(ctx, remote, gitTarget{commit: hash.String()})
	}
	return store, commit, auth.explain(into.address.endpoint.String(), err)
}

func submoduleAddress(parent gitAddress, root *object.Tree, name string) (gitAddress, error) {
	modules := gitconfig.NewModules()
	if file, err := root.File(".gitmodules"); err == nil {
		text, err := file.Contents()
		if err == nil {
			err = modules.Unmarshal([]byte(text))
		}
		if err != nil {
			return gitAddress{}, fmt.Errorf(".gitmodules: %w", err)
		}
	}
	for _, module := range modules.Submodules {
		if path.Clean(module.Path) != name {
			continue
		}
		if strings.HasPrefix(module.URL, "./") || strings.HasPrefix(module.URL, "../") {
			parent.endpoint.Path = path.Join(parent.endpoint.Path, module.URL)
			return parent, nil
		}
		address, err := parseGitAddress(module.URL)
		if err == nil && address.endpoint.Protocol == "file" && parent.endpoint.Protocol != "file" {
			err = errors.New("is a path on this machine, which leads out of the source")
		}
		if err != nil {
			return gitAddress{}, fmt.Errorf("its URL %w", err)
		}
		return address, nil
	}
	return gitAddress{}, errors.New("it is not in .gitmodules; add it there, or remove it with git rm --cached")
}
