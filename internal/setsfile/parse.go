// Package setsfile reads the file that lists the sets of a group. docs/reference/sets.md describes it. It does no I/O of its own.
package setsfile

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"github.com/trueup-gitops/trueup/internal/document"
	"github.com/trueup-gitops/trueup/internal/object"
)

// The keys that are no flags.
const (
	DependsOnKey  = "depends-on"
	RecipientsKey = "sops-recipients"
)

// SingleKeys and ListKeys are all that an entry may have. A flag is left out if it is the process's, reaches its disk or
// credentials, or loosens what its operator has set.
var (
	SingleKeys = strings.Fields(`name source ref semver chart path release-name crds namespace as field-manager force-conflicts adopt validate
		prune max-prune orphan allow-empty create-namespace recreate partial wait timeout interval full-check dry-run drift`)
	ListKeys = append(strings.Fields("var values set set-string verify-key override-manager"), DependsOnKey, RecipientsKey)
)

// Keys has the values of each key, as they would be given to the flag of that name.
type Keys map[string][]string

// One returns the value of a single key, or "".
func (k Keys) One(key string) string { return strings.Join(k[key], "") }

// entry is an item of sets, or the defaults.
type entry struct {
	keys Keys
	// lines has the line of each key, and under "" that of the entry.
	lines map[string]int
}

// File is a sets file whose globs have yet to be matched.
type File struct {
	name     string
	defaults entry
	entries  []entry
}

// Parse reads a sets file. Errors begin with name and the line.
func Parse(name string, data []byte) (*File, error) {
	f := &File{name: name, defaults: entry{keys: Keys{}}}
	err := document.ReadKind(name, data, object.APIVersion, "Sets", map[string]document.Reader{
		"defaults": func(node *yaml.Node) (err error) {
			if node.ShortTag() != "!!null" {
				f.defaults, err = readEntry(node)
			}
			if err == nil && f.defaults.keys["name"] != nil {
				err = document.Errorf(f.defaults.lines["name"], "name cannot be a default, as each set needs its own")
			}
			return err
		},
		"sets": document.Sequence(func(node *yaml.Node) error {
			next, err := readEntry(node)
			f.entries = append(f.entries, next)
			return err
		}),
	})
	if err == nil && len(f.entries) == 0 {
		err = fmt.Errorf("%s:1: it lists no sets; add one under sets", name)
	}
	if err != nil {
		return nil, err
	}
	return f, nil
}

func readEntry(node *yaml.Node) (entry, error) {
	e := entry{keys: Keys{}, lines: map[string]int{"": node.Line}}
	if node.Kind != yaml.MappingNode {
		return e, document.Errorf(node.Line, "expected a mapping with keys such as name and path")
	}
	for _, pair := range document.Pairs(node) {
		key, isList := pair.Key.Value, slices.Contains(ListKeys, pair.Key.Value)
		if !isList && !slices.Contains(SingleKeys, key) {
			return e, document.Errorf(pair.Key.Line, "unknown key %q; the keys are %s; other flags are the process's, and go on its command line",
				key, strings.Join(slices.Sorted(slices.Values(slices.Concat(SingleKeys, ListKeys))), ", "))
		}
		e.lines[key] = pair.Key.Line
		e.keys[key] = []string{}
		read := readValue(key, func(text string) { e.keys[key] = append(e.keys[key], text) })
		if isList && pair.Value.Kind == yaml.SequenceNode {
			read = document.Sequence(read)
		}
		if err := read(pair.Value); err != nil {
			return e, err
		}
	}
	return e, nil
}

func readValue(key string, take func(string)) document.Reader {
	return func(node *yaml.Node) error {
		switch {
		case node.Kind == yaml.MappingNode && len(node.Content) == 2 && node.Content[0].Value == "name" && node.Content[1].Value == "":
			return document.Errorf(node.Line, `%s: YAML takes {name} for a mapping; write "{name}" in quotes`, key)
		case node.Kind == yaml.MappingNode && slices.Contains(ListKeys, key):
			return document.Errorf(node.Line, "%s: expected a list, each item as on the command line, such as [a=b]", key)
		case node.Kind != yaml.ScalarNode || node.ShortTag() == "!!null":
			return document.Errorf(node.Line, "%s: expected a single value", key)
		}
		take(node.Value)
		return nil
	}
}

// over returns the entry with those defaults that it has no key for.
func (e entry) over(defaults entry) entry {
	merged := entry{keys: maps.Clone(defaults.keys), lines: map[string]int{}}
	maps.Copy(merged.lines, defaults.lines)
	if e.keys["source"] != nil { // These say where something is in the default source.
		for _, key := range []string{"ref", "semver", "chart", "path"} {
			delete(merged.keys, key)
		}
	}
	maps.Copy(merged.keys, e.keys)
	maps.Copy(merged.lines, e.lines)
	return merged
}
