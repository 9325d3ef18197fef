package setsfile

import (
	"cmp"
	"io/fs"
	"maps"
	"path"
	"regexp"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/trueup-gitops/trueup/internal/document"
	"github.com/trueup-gitops/trueup/internal/list"
)

// MaxSets keeps the group's record well within one Secret.
const MaxSets = 5000

// Set is one set of the file.
type Set struct {
	Name string
	// Keys have the defaults and the name in them. Own has the keys that the set's entry gives itself.
	Keys Keys
	Own  []string
	// Fault is what is wrong with this set alone. It comes from a folder, which whoever writes the file may not control.
	Fault error

	file    string
	lines   map[string]int
	matched bool
}

// Errorf returns an error at the line of a key, or if the set lacks that, of its entry.
func (s Set) Errorf(key, format string, args ...any) error {
	return document.InFile(s.file, document.Errorf(cmp.Or(s.lines[key], s.lines[""]), format, args...))
}

// Listing is the sets of a file at one revision.
type Listing struct {
	Sets []Set
	// Unmatched has a warning for each glob that matches nothing.
	Unmatched []string
}

// Expand matches the globs against the source that the file is in. deployed has the folder of each set that runs already.
func (f *File) Expand(source fs.FS, deployed map[string]string) (listing Listing, err error) {
	for _, own := range f.entries {
		e := own.over(f.defaults)
		template := Set{Keys: e.keys, Own: slices.Sorted(maps.Keys(own.keys)), file: f.name, lines: e.lines}
		sets, err := template.expand(source)
		if err != nil {
			return listing, err
		}
		if len(sets) == 0 {
			fault := template.Errorf("path", "path %s matches no folder; correct it, or take the entry out", e.keys.One("path"))
			listing.Unmatched = append(listing.Unmatched, fault.Error())
		}
		listing.Sets = append(listing.Sets, sets...)
		if len(listing.Sets) > MaxSets {
			return listing, template.Errorf("", "there are more than %d sets; split the file, and give each part a --name of its own", MaxSets)
		}
	}
	if listing.Sets, err = distinct(listing.Sets, deployed); err != nil {
		return listing, err
	}
	return listing, checkDependencies(listing.Sets)
}

// placeholder matches {name}, and what is likely meant for another substitution.
var placeholder = regexp.MustCompile(`\{+ *\.?\w+ *\}+`)

func (s Set) expand(source fs.FS) ([]Set, error) {
	for _, key := range []string{"name", "source", "ref", "chart", "path", "release-name", "namespace", "as", "values", DependsOnKey} {
		for _, found := range placeholder.FindAllString(strings.Join(s.Keys[key], " "), -1) {
			if found != "{name}" {
				return nil, s.Errorf(key, "%s: %s is not replaced; the only substitution is {name}", key, found)
			}
		}
	}
	pattern, name := cleanPath(s.Keys.One("path")), s.Keys.One("name")
	if !strings.Contains(pattern, "*") {
		if name == "" || len(validation.IsDNS1123Label(name)) > 0 {
			return nil, s.Errorf("name", "a set needs a name of at most 63 lower-case letters, digits and hyphens, or a path with a *")
		}
		return []Set{s.named(name, name)}, nil
	}
	switch {
	case s.Keys["source"] != nil, s.Keys["ref"] != nil, s.Keys["semver"] != nil, s.Keys["chart"] != nil:
		return nil, s.Errorf("path", "a path with a * is matched in the source that has this file; for another source, list each set")
	case strings.Contains(pattern, "**"), strings.ContainsAny(pattern, `?[\`), strings.Contains(pattern, "{name}"):
		return nil, s.Errorf("path", "path %s: the only pattern is *, which matches within one folder's name", pattern)
	case name != "" && !strings.Contains(name, "{name}"):
		return nil, s.Errorf("name", `a path with a * makes several sets; leave name out, or write it like "{name}-prod"`)
	}
	return s.match(source, pattern)
}

func cleanPath(name string) string { return path.Clean(strings.TrimLeft(name, "/")) }

func (s Set) match(source fs.FS, pattern string) (sets []Set, err error) {
	matches, err := fs.Glob(source, pattern)
	if err != nil {
		return nil, s.Errorf("path", "path %s: %v", pattern, err)
	}
	stars := regexp.MustCompile("^" + strings.ReplaceAll(regexp.QuoteMeta(pattern), `\*`, `([^/]*)`) + "$")
	for _, dir := range matches {
		parts := stars.FindStringSubmatch(dir)[1:]
		info, err := fs.Stat(source, dir)
		if (err == nil && !info.IsDir()) || slices.ContainsFunc(parts, func(part string) bool { return strings.HasPrefix(part, ".") }) {
			continue
		}
		matched := strings.Join(parts, "-")
		set := s.named(strings.ReplaceAll(cmp.Or(s.Keys.One("name"), "{name}"), "{name}", matched), matched)
		set.Keys["path"] = []string{dir}
		set.matched = true
		if len(validation.IsDNS1123Label(set.Name)) > 0 {
			set.Fault = s.Errorf("path", "the folder %s gives the name %q, which must be at most 63 lower-case letters, digits and hyphens; "+
				"rename the folder, or give it an entry with a name", dir, set.Name)
		} else if namespace := set.Keys.One("namespace"); namespace != s.Keys.One("namespace") && len(validation.IsDNS1123Label(namespace)) > 0 {
			set.Fault = s.Errorf("namespace", "the folder %s gives the namespace %q, which must be at most 63 lower-case letters, digits and hyphens; "+
				"rename the folder, or give it an entry of its own", dir, namespace)
		}
		sets = append(sets, set)
	}
	return sets, nil
}

// named returns a copy of the set in which {name} has become substitute.
func (s Set) named(name, substitute string) Set {
	keys := Keys{}
	for key, values := range s.Keys {
		keys[key] = make([]string, len(values))
		for i, value := range values {
			keys[key][i] = strings.ReplaceAll(value, "{name}", substitute)
		}
	}
	keys["name"] = []string{name}
	// What all sets depend on does not depend on itself.
	if !slices.Contains(s.Own, DependsOnKey) || strings.Contains(s.Keys.One("path"), "*") {
		keys[DependsOnKey] = slices.DeleteFunc(keys[DependsOnKey], func(other string) bool { return other == name })
	}
	if len(keys[DependsOnKey]) == 0 {
		delete(keys, DependsOnKey)
	}
	s.Name, s.Keys = name, keys
	return s
}

// distinct lets an entry of its own take a folder out of a glob. A folder cannot take the name of another set.
func distinct(sets []Set, deployed map[string]string) (kept []Set, err error) {
	byName, listedPaths := map[string]Set{}, map[string]bool{}
	for _, s := range list.Where(sets, func(s Set) bool { return !s.matched }) {
		if first, twice := byName[s.Name]; twice {
			return nil, s.Errorf("name", "the set %s is listed twice, also on line %d", s.Name, first.lines[""])
		}
		byName[s.Name] = s
		if s.Keys["source"] == nil {
			listedPaths[cleanPath(s.Keys.One("path"))] = true
		}
	}
	places := map[string]int{}
	for _, s := range sets {
		dir := s.Keys.One("path")
		first, taken := byName[s.Name]
		switch {
		case !s.matched:
		case listedPaths[dir]:
			continue
		case taken && first.matched:
			clash := s.Errorf("path", `the folders %s and %s both give the name %s; rename one, or give this entry a name like "{name}-prod"`,
				first.Keys.One("path"), dir, s.Name)
			if deployed[s.Name] != dir {
				s.Fault = clash
			}
			if deployed[s.Name] != first.Keys.One("path") {
				kept[places[s.Name]].Fault = clash
			}
		case taken:
			s.Fault = s.Errorf("path", "the folder %s gives the name %s, which the set on line %d has; rename the folder", dir, s.Name, first.lines[""])
		default:
			byName[s.Name] = s
			places[s.Name] = len(kept)
		}
		kept = append(kept, s)
	}
	return kept, nil
}

// checkDependencies refuses a cycle.
func checkDependencies(sets []Set) error {
	byName := map[string]Set{}
	for _, s := range list.Where(sets, func(s Set) bool { return s.Fault == nil }) {
		byName[s.Name] = s
	}
	finished := map[string]bool{}
	var chain []string
	onChain := map[string]bool{}
	var visit func(name string) error
	visit = func(name string) error {
		if onChain[name] {
			cycle := append(chain[slices.Index(chain, name):], name)
			return byName[name].Errorf(DependsOnKey, "%s is a cycle: %s", DependsOnKey, strings.Join(cycle, " → "))
		}
		if finished[name] {
			return nil
		}
		chain = append(chain, name)
		onChain[name] = true
		for _, needed := range byName[name].Keys[DependsOnKey] {
			if err := visit(needed); err != nil {
				return err
			}
		}
		chain = chain[:len(chain)-1]
		onChain[name] = false
		finished[name] = true
		return nil
	}
	for _, s := range sets {
		if err := visit(s.Name); err != nil {
			return err
		}
	}
	return nil
}
