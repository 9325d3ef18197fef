package sources

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/Masterminds/semver/v3"
	"github.com/go-git/go-git/v5/plumbing"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp"
	"github.com/go-git/go-git/v5/plumbing/protocol/packp/capability"

	"github.com/trueup-gitops/trueup/internal/tree"
	"github.com/trueup-gitops/trueup/internal/web"
)

// gitSource fetches a single commit into a fresh store each time. It keeps no clone, so rewritten history and
// moved tags are nothing special.
type gitSource struct {
	options  Options
	address  gitAddress
	versions *semver.Constraints
	app      appToken
}

func newGit(options Options, versions *semver.Constraints) (*gitSource, error) {
	address, err := parseGitAddress(options.URL)
	if err != nil {
		return nil, fmt.Errorf("--source %w", err)
	}
	if _, err := readGitKeys(options.VerifyKeys); err != nil {
		return nil, err
	}
	return &gitSource{options: options, address: address, versions: versions}, nil
}

// gitTarget is what to fetch.
type gitTarget struct {
	// name is the ref as the revision shows it, or "" for a bare commit.
	name string
	// commit is a hash, which may be abbreviated until it is fetched.
	commit string
	// tag is the annotated tag that leads to the commit, if any.
	tag plumbing.Hash
}

func (t gitTarget) revision() string {
	if t.name == "" {
		return "sha1:" + t.commit
	}
	return t.name + "@sha1:" + t.commit
}

func (g *gitSource) download(ctx context.Context, have string, out *tree.Writer) (string, error) {
	return g.fetch(ctx, have, out, g.choose)
}

func (g *gitSource) downloadRevision(ctx context.Context, revision string, out *tree.Writer) error {
	name, commit, ok := strings.Cut(revision, "sha1:")
	if !ok || !plumbing.IsHash(commit) {
		return fmt.Errorf("%q is not a Git revision", revision)
	}
	_, err := g.fetch(ctx, "", out, func(refs *packp.AdvRefs) (gitTarget, error) {
		if current, err := findRef(refs, strings.TrimSuffix(name, "@")); err == nil && current.commit == commit {
			return current, nil
		}
		return gitTarget{commit: commit}, nil
	})
	return err
}

// gitChooser picks what to fetch from the refs that a server has.
type gitChooser func(*packp.AdvRefs) (gitTarget, error)

func (g *gitSource) fetch(ctx context.Context, have string, out *tree.Writer, choose gitChooser) (revision string, err error) {
	scratch, remove, err := tree.Scratch(out.ScratchDir)
	if err != nil {
		return "", err
	}
	defer remove()
	auth, err := g.options.credentials()
	if err != nil {
		return "", err
	}
	auth = auth.withURL(g.address.user)
	defer func() { err = auth.explain(g.options.URL, err) }()
	if auth, err = g.app.loggedIn(ctx, auth); err != nil {
		return "", err
	}
	remote, err := dialGit(ctx, g.address, auth)
	if err != nil {
		return "", err
	}
	defer remote.close()
	target, err := choose(remote.refs)
	if err != nil {
		return "", err
	}
	if have == target.revision() || (target.name == "" && strings.HasPrefix(have, target.revision())) {
		return have, nil
	}
	job := &gitCheckout{home: g.address, auth: auth, maxSize: g.options.MaxSize, scratch: scratch, writer: out}
	store, commit, err := job.download(ctx, remote, target)
	if err != nil {
		return "", err
	}
	defer store.close()
	target.commit = commit.Hash.String()
	if err := verifyGit(g.options.VerifyKeys, store, commit, target); err != nil {
		return "", err
	}
	out.Files.Authorship = authorshipOf(commit)
	return target.revision(), job.write(ctx, gitTree{address: g.address, objects: store}, commit, tree.Ignored{})
}

var commitLike = regexp.MustCompile(`^[0-9a-fA-F]{7,40}$`)

func (g *gitSource) choose(refs *packp.AdvRefs) (gitTarget, error) {
	switch ref := g.options.Ref; {
	case g.versions != nil:
		tag, err := highest(refNames(refs, "refs/tags/"), g.versions)
		return refTarget(refs, tag, "refs/tags/"+tag), err
	case ref == "" || ref == "HEAD":
		return defaultBranch(refs)
	default:
		target, err := findRef(refs, ref)
		if plumbing.IsHash(ref) || (errors.Is(err, errNoRef) && commitLike.MatchString(ref)) {
			return gitTarget{commit: strings.ToLower(ref)}, nil
		}
		return target, err
	}
}

const errNoRef = web.NoMatch("no branch or tag")

func findRef(refs *packp.AdvRefs, name string) (gitTarget, error) {
	var found []string
	for _, full := range []string{name, "refs/heads/" + name, "refs/tags/" + name} {
		if _, ok := refs.References[full]; ok {
			found = append(found, full)
		}
	}
	switch len(found) {
	case 0:
		return gitTarget{}, fmt.Errorf("it has %w %q; set --ref to one it has, such as %s", errNoRef, name, someBranches(refs))
	case 1:
		return refTarget(refs, name, found[0]), nil
	}
	return gitTarget{}, fmt.Errorf("%q is both a branch and a tag; set --ref to %s", name, strings.Join(found, " or "))
}

func refTarget(refs *packp.AdvRefs, name, full string) gitTarget {
	if commit, annotated := refs.Peeled[full]; annotated {
		return gitTarget{name: name, commit: commit.String(), tag: refs.References[full]}
	}
	return gitTarget{name: name, commit: refs.References[full].String()}
}

func defaultBranch(refs *packp.AdvRefs) (gitTarget, error) {
	if refs.Head == nil {
		return gitTarget{}, fmt.Errorf("its default branch does not exist; set --ref to one it has, such as %s", someBranches(refs))
	}
	target := gitTarget{name: "HEAD", commit: refs.Head.String()}
	for _, symref := range refs.Capabilities.Get(capability.SymRef) {
		if branch, ok := strings.CutPrefix(symref, "HEAD:refs/heads/"); ok {
			target.name = branch
		}
	}
	return target, nil
}

func refNames(refs *packp.AdvRefs, prefix string) []string {
	var names []string
	for _, full := range slices.Sorted(maps.Keys(refs.References)) {
		if name, ok := strings.CutPrefix(full, prefix); ok {
			names = append(names, name)
		}
	}
	return names
}

func someBranches(refs *packp.AdvRefs) string {
	names := append(refNames(refs, "refs/heads/"), refNames(refs, "refs/tags/")...)
	return strings.Join(names[:min(len(names), 5)], ", ")
}
