package sources

import (
	"context"
	"errors"
	"fmt"
	"io"
	"path"
	"strings"

	gitconfig "github.com/go-git/go-git/v5/config"
	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/filemode"
	"github.com/go-git/go-git/v5/plumbing/object"

	"github.com/trueup-gitops/trueup/internal/tree"
)

const (
	maxSubmoduleDepth = 5
	maxSubmodules     = 100
)

// gitCheckout writes a commit and its submodules into a folder.
type gitCheckout struct {
	// home is the one server that gets auth.
	home       gitAddress
	auth       credentials
	maxSize    int64
	scratchIn  string
	writer     *tree.Writer
	submodules int
}

// write puts the commit of the repository at address under prefix. depth counts the submodules around it.
func (c *gitCheckout) write(ctx context.Context, address gitAddress, store *gitStore, commit *object.Commit, prefix string, depth int) error {
	root, err := commit.Tree()
	if err != nil {
		return err
	}
	// go-git's own walker takes a missing folder for the end of the tree, and those objects would be pruned.
	var writeFolder func(folder *object.Tree, dir string) error
	writeFolder = func(folder *object.Tree, dir string) error {
		for _, entry := range folder.Entries {
			name := path.Join(dir, entry.Name)
			var err error
			switch {
			case ctx.Err() != nil:
				err = ctx.Err()
			case entry.Name == "." || entry.Name == ".." || strings.Contains(entry.Name, "/"):
				err = fmt.Errorf("the path %q leads out of the source", dir+"/"+entry.Name)
			case entry.Mode == filemode.Dir:
				var below *object.Tree
				if below, err = object.GetTree(store, entry.Hash); err == nil {
					err = c.writer.Folder(path.Join(prefix, name))
				}
				if err == nil {
					err = writeFolder(below, name)
				}
			case entry.Mode == filemode.Submodule:
				if err = c.writeSubmodule(ctx, address, root, name, entry.Hash, prefix, depth); err != nil {
					err = fmt.Errorf("submodule %s: %w", name, err)
				}
			default:
				err = c.writeBlob(store, entry, path.Join(prefix, name))
			}
			if err != nil {
				return err
			}
		}
		return nil
	}
	return writeFolder(root, "")
}

func (c *gitCheckout) writeBlob(store *gitStore, entry object.TreeEntry, name string) error {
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

func (c *gitCheckout) writeSubmodule(ctx context.Context, parent gitAddress, root *object.Tree, name string, hash plumbing.Hash, prefix string, depth int) error {
	if c.submodules++; depth >= maxSubmoduleDepth || c.submodules > maxSubmodules {
		return fmt.Errorf("there are more than %d submodules, or they nest more than %d deep", maxSubmodules, maxSubmoduleDepth)
	}
	address, err := submoduleAddress(parent, root, name)
	if err != nil {
		return err
	}
	auth := c.auth
	if !address.sameServer(c.home) {
		auth = auth.forOtherHost()
	}
	auth = auth.withURL(address.user)
	remote, err := dialGit(ctx, address, auth)
	if err != nil {
		return auth.explain(address.endpoint.String(), err)
	}
	defer remote.close()
	store, commit, err := c.download(ctx, remote, gitTarget{commit: hash.String()})
	if err != nil {
		return auth.explain(address.endpoint.String(), err)
	}
	defer store.close()
	return c.write(ctx, address, store, commit, path.Join(prefix, name), depth+1)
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
