package sources

import (
	"strings"

	gitobject "github.com/go-git/go-git/v5/plumbing/object"

	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/redact"
)

// These bound what a history keeps of a commit.
const maxAuthor, maxSubject = 64, 160

// authorshipOf leaves out the author's address, as more people can read a history than the repository.
func authorshipOf(commit *gitobject.Commit) object.Authorship {
	subject, _, _ := strings.Cut(strings.TrimSpace(commit.Message), "\n")
	return object.Authorship{
		Author:  redact.Shorten(strings.ToValidUTF8(commit.Author.Name, "?"), maxAuthor),
		Subject: redact.Shorten(redact.URLs(strings.ToValidUTF8(strings.TrimSpace(subject), "?")), maxSubject),
	}
}

// authorship is that of the commit that is checked out, if there is one.
func (f *folder) authorship() (found object.Authorship) {
	c, err := f.checkout()
	if err != nil {
		return found
	}
	head, err := c.Head()
	if err != nil {
		return found
	}
	if commit, err := c.CommitObject(head.Hash()); err == nil {
		found = authorshipOf(commit)
	}
	return found
}
