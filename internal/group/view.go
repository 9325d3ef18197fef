package group

import (
	"fmt"
	"os"
	"path"
	"path/filepath"
	"regexp"
	"sync"

	"github.com/trueup-gitops/trueup/internal/group/record"
	"github.com/trueup-gitops/trueup/internal/inventory"
	"github.com/trueup-gitops/trueup/internal/object"
	"github.com/trueup-gitops/trueup/internal/render"
	"github.com/trueup-gitops/trueup/internal/setsfile"
	"github.com/trueup-gitops/trueup/internal/tree"
	"github.com/trueup-gitops/trueup/sources"
)

// view is the group at one revision of the source that has its file. It is immutable.
type view struct {
	revision string
	// commit is the revision's label.
	commit string
	// file is the last good sets file. fault says why that is not the one of this revision, or is nil.
	file  []byte
	fault error
	// entries has the sets in the file's order, and byName those of them that have a name of their own.
	entries []*entry
	byName  map[string]*entry
	// needed has the names of the sets that some set depends on, and says whether one of those is another process's.
	needed    map[string]bool
	unmatched []string
	// left has the sets that were on record before this revision was fetched, and that it lacks. A set that came on record
	// later may be from a newer commit.
	left map[string]record.Set
	// formers has what is known of them, once somebody has asked.
	formers        *formers
	readingFormers sync.Mutex
}

// entry is one set at one revision.
type entry struct {
	*slot
	listed setsfile.Set
	// values has the values files of a chart from another source, which lie beside the sets file.
	values map[string]valuesFile
	// digest covers those and the keys.
	digest string
	// listing is the revision of the source that has the sets file, as it can be fetched again.
	listing string
	// listedBy is the authorship of that revision.
	listedBy object.Authorship
}

type valuesFile struct {
	text []byte
	err  error
}

// slot is a set for as long as its keys stay the same.
type slot struct {
	Blueprint
	name, key string
	keys      setsfile.Keys
	// keysDigest covers the keys, and the content of the verifyKeys. feedKey is the same for sets that share a source.
	keysDigest, feedKey string
	verifyKeys          [][]byte

	// member is nil unless this process deploys the set.
	member *member
	// probed is what a rendering for the sake of other sets has shown. probing is nil unless one is under way.
	probed  *outlook
	probing *probing
}

// writesAs reports whether a snapshot of one slot may serve the other, as it carries the client and the manager that write it.
func (s *slot) writesAs(other *slot) bool {
	return s.As == other.As && s.Settings.DryRun == other.Settings.DryRun && s.keys.One("field-manager") == other.keys.One("field-manager")
}

func foldersOf(sets map[string]record.Set) map[string]string {
	folders := map[string]string{}
	for _, set := range sets {
		if !set.Abandoned {
			folders[set.Name] = set.Path
		}
	}
	return folders
}

// newView lists the sets of a file at a revision. It keeps the slots of previous, which may be nil.
func (g *Group) newView(at *revision, file []byte, previous *view, onRecord map[string]record.Set) (*view, error) {
	parsed, err := setsfile.Parse(g.File, file)
	if err != nil {
		return nil, err
	}
	source := render.Options{Files: at.files.View(nil)}
	listing, err := parsed.Expand(source.Files, foldersOf(onRecord))
	if err != nil {
		return nil, err
	}
	v := &view{
		revision: at.name, commit: at.label(), file: file, byName: map[string]*entry{}, needed: map[string]bool{}, unmatched: listing.Unmatched,
	}
	for _, listed := range listing.Sets {
		e, err := g.newEntry(listed, source, previous)
		if err != nil {
			return nil, err
		}
		e.listedBy = at.files.Authorship
		e.listing = inventory.Fetchable(at.name, at.commit)
		v.entries = append(v.entries, e)
		if listed.Fault == nil {
			v.byName[e.name] = e
		}
		for _, name := range listed.Keys[setsfile.DependsOnKey] {
			v.needed[name] = v.needed[name] || !g.picks(e.name)
		}
	}
	v.left = v.lacks(onRecord)
	return v, nil
}

func (v *view) lacks(sets map[string]record.Set) map[string]record.Set {
	left := map[string]record.Set{}
	for key, set := range sets {
		if e := v.byName[set.Name]; e == nil || e.key != key {
			left[key] = set
		}
	}
	return left
}

func (g *Group) newEntry(listed setsfile.Set, source render.Options, previous *view) (e *entry, err error) {
	e = &entry{listed: listed, slot: &slot{name: listed.Name}}
	if listed.Fault != nil {
		e.digest = object.Digest(listed.Keys)
		return e, nil
	}
	if e.slot, err = g.slotFor(listed, source, previous); err != nil {
		return nil, err
	}
	e.listed.Keys = e.keys // They are the same, and are kept only once.
	e.readValues(source)
	return e, nil
}

func (e *entry) readValues(source render.Options) {
	var texts [][]byte
	for _, name := range e.keys["values"] {
		if e.From != nil {
			if e.values == nil {
				e.values = map[string]valuesFile{}
			}
			text, err := source.ReadText(name)
			e.values[name] = valuesFile{text, err}
			texts = append(texts, text)
		}
	}
	e.digest = object.Digest([]any{e.keysDigest, texts})
}

func (g *Group) slotFor(listed setsfile.Set, source render.Options, previous *view) (*slot, error) {
	s := &slot{name: listed.Name, keys: listed.Keys}
	for _, name := range listed.Keys["verify-key"] {
		text, err := source.ReadText(name)
		if err != nil {
			return nil, listed.Errorf("verify-key", "verify-key: %v; name a file of the source that has this file", err)
		}
		s.verifyKeys = append(s.verifyKeys, text)
	}
	s.keysDigest = object.Digest([]any{listed.Keys, listed.Own, s.verifyKeys})
	if previous != nil && previous.byName[s.name] != nil && previous.byName[s.name].keysDigest == s.keysDigest {
		return previous.byName[s.name].slot, nil
	}
	var err error
	if s.Blueprint, err = g.Resolve(listed.Keys, listed.Own); err != nil {
		return nil, listed.Errorf(keyIn(err, listed.Keys), "the set %s: %w", s.name, err)
	}
	if s.From != nil && len(s.From.VerifyKeys) > 0 {
		s.verifyKeys = nil // Those of the command line win.
	}
	s.key = record.Key(s.Settings.Namespace, s.name)
	s.feedKey = object.Digest([]any{s.From, s.verifyKeys})
	return s, nil
}

var flagName = regexp.MustCompile(`--([a-z-]+)`)

// keyIn returns the first key that an error names as a flag, or "".
func keyIn(err error, keys setsfile.Keys) string {
	for _, match := range flagName.FindAllStringSubmatch(err.Error(), -1) {
		if keys[match[1]] != nil {
			return match[1]
		}
	}
	return ""
}

// openSource returns the set's own source. That reads its keys from disk, so they are put there until remove is called.
func (s *slot) openSource() (source sources.Source, remove func(), err error) {
	options, remove := *s.From, func() {}
	if len(s.verifyKeys) > 0 {
		dir, removeDir, err := tree.Scratch(options.CacheDir)
		if err != nil {
			return nil, remove, err
		}
		remove = removeDir
		for i, key := range s.verifyKeys {
			options.VerifyKeys = append(options.VerifyKeys, filepath.Join(dir, fmt.Sprint(i, "-", path.Base(s.keys["verify-key"][i]))))
			if err := os.WriteFile(options.VerifyKeys[i], key, 0o600); err != nil {
				return nil, remove, err
			}
		}
	}
	source, err = sources.New(options)
	return source, remove, err
}
