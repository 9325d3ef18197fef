package tree

import (
	"bytes"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/fluxcd/pkg/sourceignore"
	"github.com/fluxcd/pkg/sourceignore/gitignore"

	"github.com/trueup-gitops/trueup/internal/document"
)

// IgnoreFile lists what is no part of a source, as .gitignore does.
const IgnoreFile = sourceignore.IgnoreFile

// Ignored is the rules that hold in one folder. The zero value has none.
type Ignored struct{ rules []rule }

type rule struct {
	gitignore.Pattern
	line   string
	domain []string
}

// With returns the rules for dir, whose own IgnoreFile has this content.
func (i Ignored) With(dir string, content []byte) (Ignored, error) {
	text, err := document.Text(path.Join(dir, IgnoreFile), content)
	var domain []string
	if dir = path.Clean(dir); dir != "." {
		domain = strings.Split(dir, "/")
	}
	rules := slices.Clone(i.rules)
	for line := range bytes.Lines(text) {
		for _, pattern := range sourceignore.ReadPatterns(bytes.NewReader(line), domain) {
			rules = append(rules, rule{Pattern: pattern, line: string(bytes.TrimSpace(line)), domain: domain})
		}
	}
	return Ignored{rules}, err
}

// Has reports whether the rules exclude a slash-separated name. They never exclude the note that a submodule is
// missing, as its objects would then be pruned.
func (i Ignored) Has(name string, isDir bool) bool {
	if len(i.rules) == 0 || path.Base(name) == Unfetched {
		return false
	}
	steps := strings.Split(name, "/")
	for _, r := range slices.Backward(i.rules) {
		if match := r.Match(steps, isDir); match != gitignore.NoMatch {
			return match == gitignore.Exclude
		}
	}
	return false
}

// HasAllOf reports whether the rules exclude a folder, and none of them could include anything in it again.
func (i Ignored) HasAllOf(dir string) bool {
	steps := strings.Split(dir, "/")
	for _, r := range slices.Backward(i.rules) {
		if match := r.Match(steps, true); match != gitignore.NoMatch || r.mayIncludeBelow(steps) {
			return match == gitignore.Exclude
		}
	}
	return false
}

func (r rule) mayIncludeBelow(dir []string) bool {
	pattern, includes := strings.CutPrefix(r.line, "!")
	pattern = strings.TrimSuffix(pattern, "/")
	if !includes || !strings.Contains(pattern, "/") {
		return includes
	}
	steps := strings.Split(strings.TrimPrefix(pattern, "/"), "/")
	for n, name := range dir[len(r.domain):] {
		if n == len(steps) || steps[n] == "**" {
			break
		}
		if matches, _ := path.Match(steps[n], name); !matches {
			return false
		}
	}
	return true
}

// DropIgnored removes .git and the files that .sourceignore lists, as Flux leaves them out of an artifact.
func (f *Files) DropIgnored() error { return f.dropIgnored(".", f.root, Ignored{}) }

func (f *Files) dropIgnored(dir string, folder *node, ignored Ignored) error {
	if rules := folder.children[IgnoreFile]; rules != nil && rules.kind.IsRegular() {
		content, err := fs.ReadFile(f, path.Join(dir, IgnoreFile))
		if err != nil {
			return err
		}
		if ignored, err = ignored.With(dir, content); err != nil {
			return err
		}
	}
	for base, child := range folder.children {
		name := path.Join(dir, base)
		switch {
		case strings.EqualFold(base, ".git"):
			delete(folder.children, base)
		case child.IsDir(): // A later rule may include some of its content again.
			if err := f.dropIgnored(name, child, ignored); err != nil {
				return err
			}
		case ignored.Has(name, false):
			delete(folder.children, base)
		}
	}
	return nil
}
