package await

import (
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/go-git/go-git/v5"
	"github.com/go-git/go-git/v5/plumbing"

	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/redact"
	"github.com/trueup-gitops/trueup/internal/status"
)

// goal is the revision that is waited for. It is not safe for concurrent use.
type goal struct {
	// name is a commit, the beginning of one, or a digest.
	name   string
	folder string
	// checkout is nil if there is none.
	checkout  *git.Repository
	isShallow bool
	// descends has the commits that have been walked.
	descends map[plumbing.Hash]bool
	// missing has those that the checkout lacked at the last refresh.
	missing map[string]bool
}

var (
	literal = regexp.MustCompile(`^(sha1:)?([0-9a-f]{7,40})$|(sha256:[0-9a-f]{64})$`)
	// identifier finds the commits and digests in the name of a revision.
	identifier = regexp.MustCompile(`sha256:[0-9a-f]{64}|\b[0-9a-f]{40}\b`)
)

func findGoal(folder, revision string) (*goal, error) {
	g := &goal{folder: folder, descends: map[plumbing.Hash]bool{}}
	err := g.refresh()
	if err == nil {
		var hash *plumbing.Hash
		if hash, err = g.checkout.ResolveRevision(plumbing.Revision(revision)); err == nil {
			g.name = hash.String()
			return g, nil
		}
	}
	if match := literal.FindStringSubmatch(strings.ToLower(revision)); match != nil {
		g.name = match[2] + match[3]
		return g, nil
	}
	if g.checkout == nil {
		return nil, fmt.Errorf("--revision %s needs a Git checkout around the working folder (%w); run it in one, or give the commit's hash", revision, err)
	}
	return nil, fmt.Errorf("--revision %s is no commit of this checkout; fetch it, or give its hash", revision)
}

// refresh opens the checkout again, as somebody may have fetched since.
func (g *goal) refresh() error {
	g.missing = map[string]bool{}
	checkout, err := git.PlainOpenWithOptions(g.folder, &git.PlainOpenOptions{DetectDotGit: true, EnableDotGitCommonDir: true})
	if err != nil {
		return err
	}
	if g.isShallow { // A fetch may have brought commits that an earlier walk lacked.
		clear(g.descends)
	}
	edge, _ := checkout.Storer.Shallow() // A list that cannot be read is none.
	g.checkout, g.isShallow = checkout, len(edge) > 0
	return nil
}

func (g *goal) String() string {
	if strings.Contains(g.name, ":") {
		return status.ShortRevisions(g.name)
	}
	return g.name[:7]
}

// isIn reports whether any of these revisions is the goal, or descends from it.
func (g *goal) isIn(revisions ...string) bool {
	return slices.ContainsFunc(identifiersIn(revisions), func(id string) bool {
		return strings.HasPrefix(id, g.name) || (g.has(id) && g.isAncestorOf(plumbing.NewHash(id)))
	})
}

// knows reports whether any of these revisions is of the goal's repository.
func (g *goal) knows(revisions ...string) bool {
	return g.isIn(revisions...) || slices.ContainsFunc(identifiersIn(revisions), g.has)
}

func identifiersIn(revisions []string) []string {
	return identifier.FindAllString(strings.Join(revisions, " "), -1)
}

func (g *goal) has(id string) bool {
	if g.checkout == nil || g.missing[id] || !plumbing.IsHash(id) {
		return false
	}
	g.missing[id] = g.checkout.Storer.HasEncodedObject(plumbing.NewHash(id)) != nil
	return !g.missing[id]
}

// isAncestorOf walks each commit once, however many sets ask. go-git's own walk fails at the edge of a shallow clone.
func (g *goal) isAncestorOf(hash plumbing.Hash) bool {
	if descends, walked := g.descends[hash]; walked {
		return descends
	}
	if strings.HasPrefix(hash.String(), g.name) {
		return true
	}
	commit, err := g.checkout.CommitObject(hash)
	g.descends[hash] = err == nil && slices.ContainsFunc(commit.ParentHashes, g.isAncestorOf)
	return g.descends[hash]
}

// comesFrom reports whether an address is that of one of the checkout's remotes.
func (g *goal) comesFrom(address string) bool {
	if g.checkout == nil || address == "" {
		return false
	}
	remotes, _ := g.checkout.Remotes() // One that cannot be read is no match.
	return slices.ContainsFunc(remotes, func(remote *git.Remote) bool {
		return slices.ContainsFunc(remote.Config().URLs, func(url string) bool { return inventory.SameRepository(redact.GitURL(url), redact.GitURL(address)) })
	})
}

// whyNotIn is for something that has these revisions, the first of which is shown.
func (g *goal) whyNotIn(shown string, revisions ...string) string {
	switch {
	case shown == "":
		return "nothing is deployed yet"
	case g.knows(revisions...) && g.isShallow:
		return "it is at " + status.ShortRevisions(shown) + "; if that is a later commit, git fetch --unshallow lets it count"
	case g.knows(revisions...) || strings.Contains(g.name, ":"):
		return "it is still at " + status.ShortRevisions(shown)
	case g.checkout == nil:
		return "it is at " + status.ShortRevisions(shown) + ", and without a checkout trueup cannot tell a later commit from an earlier one"
	}
	return "it is at " + status.ShortRevisions(shown) + ", which this checkout lacks; if that is a later commit, git fetch lets it count"
}
